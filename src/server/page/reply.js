const FINISH_NOTES = { length: "cut off at the length limit", repetition: "ended for repeating itself", abort: "stopped" };

// Gathers a stream's chunks into `reply`, which is plain data and can be stored at any moment.
class ReplyBuilder {
  #tracker = new DraftTracker();
  #meter = new Meter();
  #waiting = []; // Pieces of text that wait for their tokens.
  #finishNote = "";

  constructor(model) {
    const marked = () => ({ text: "", flags: "" });
    // The note stays if the page is closed before the end.
    this.reply = { model, reasoning: marked(), content: marked(), calls: [], stats: [], note: "interrupted" };
  }

  get hasBegun() {
    return this.#meter.tokens > 0;
  }

  // Takes the choice of one chunk.
  add(choice) {
    const drafted = choice.drafted ?? [];
    const tokens = choice.logprobs?.content ?? [];
    // The token that ends a reply has bytes, but no text.
    const spoken = choice.finish_reason === "stop" ? tokens.slice(0, -1) : tokens;
    spoken.forEach((token, index) => this.#tracker.addToken(token.bytes ?? [], drafted[index] === true));
    for (const name of ["reasoning", "content"]) {
      if (choice.delta[name]) this.#waiting.push({ name, text: choice.delta[name] });
    }
    choice.delta.tool_calls?.forEach((piece) => this.#addToCall(piece));
    // A step that ends the reasoning comes as several chunks, and the last has all of its tokens.
    if (tokens.length > 0) this.#markText();
    this.#meter.add(drafted);
    this.reply.stats = this.#meter.describe();
    if (choice.finish_reason) this.#finishNote = FINISH_NOTES[choice.finish_reason] ?? "";
  }

  end(note = this.#finishNote) {
    this.#markText();
    this.reply.note = note;
  }

  #addToCall({ index, id, function: piece }) {
    const call = (this.reply.calls[index] ??= { id, name: "", arguments: "" });
    call.name += piece?.name ?? "";
    call.arguments += piece?.arguments ?? "";
  }

  #markText() {
    while (this.#waiting.length > 0) {
      const { name, text } = this.#waiting.shift();
      for (const run of this.#tracker.split(text, { isLatest: this.#waiting.length === 0 })) {
        this.reply[name].text += run.text;
        this.reply[name].flags += (run.drafted ? "1" : "0").repeat(run.text.length);
      }
    }
  }
}
