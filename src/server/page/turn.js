const FINISH_NOTES = { length: "cut off at the length limit", repetition: "ended for repeating itself", abort: "stopped" };

// Of a data URL.
function thumbnail(src) {
  return Object.assign(new Image(), { src, alt: "An attached image" });
}

// A question and its reply in the transcript. What the user, the model and the server say is only ever set as text.
class Turn {
  element = document.getElementById("turn").content.firstElementChild.cloneNode(true);
  #tracker = new DraftTracker();
  #meter = new Meter();
  #unshown = []; // Pieces of text that wait for their tokens.
  #note = "";

  constructor(question, images, model) {
    this.#part("images").append(...images.map(thumbnail));
    this.#part("question").textContent = question;
    this.#part("author").textContent = model;
    this.element.setAttribute("aria-busy", "true");
  }

  get content() {
    return this.#part("content").textContent;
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
      if (choice.delta[name]) this.#unshown.push({ name, text: choice.delta[name] });
    }
    // A step that ends the reasoning comes as several chunks, and the last has all of its tokens.
    if (tokens.length > 0) this.#showText();
    this.#meter.add(drafted);
    if (choice.finish_reason) this.#note = FINISH_NOTES[choice.finish_reason] ?? "";
    this.#showStats();
  }

  end(note = this.#note) {
    this.#note = note;
    this.#showText();
    this.#showStats();
    this.element.removeAttribute("aria-busy");
  }

  #showText() {
    while (this.#unshown.length > 0) {
      const { name, text } = this.#unshown.shift();
      this.#append(this.#part(name), this.#tracker.split(text, { isLatest: this.#unshown.length === 0 }));
      if (name === "reasoning") this.element.querySelector("details").hidden = false;
    }
  }

  #append(part, runs) {
    for (const run of runs) {
      const className = run.drafted ? "drafted" : "";
      if (part.lastChild?.className === className) {
        part.lastChild.firstChild.appendData(run.text);
      } else {
        part.append(Object.assign(document.createElement("span"), { className, textContent: run.text }));
      }
    }
  }

  #showStats() {
    this.#part("stats").textContent = [...this.#meter.describe(), this.#note].filter(Boolean).join(" · ");
  }

  #part(name) {
    return this.element.querySelector(`.${name}`);
  }
}

// Counts a reply's tokens as they reach the browser.
class Meter {
  tokens = 0;
  #drafted = 0;
  #sent = performance.now();
  #first = null; // The time and count of the first tokens.
  #latest = 0;

  // Takes one flag for each token.
  add(drafted) {
    if (drafted.length === 0) return;
    this.tokens += drafted.length;
    this.#drafted += drafted.filter(Boolean).length;
    this.#latest = performance.now();
    this.#first ??= { time: this.#latest, tokens: this.tokens };
  }

  describe() {
    if (this.tokens === 0) return [];
    return [
      `${this.#tokensPerSecond().toFixed(1)} tokens/s`,
      `${this.tokens} ${this.tokens === 1 ? "token" : "tokens"}`,
      `${Math.round((100 * this.#drafted) / this.tokens)}% drafted`,
      `first token in ${((this.#first.time - this.#sent) / 1000).toFixed(2)} s`,
    ];
  }

  // The wait for the first token is left out, unless the reply came in one burst, which has no rate of its own.
  #tokensPerSecond() {
    const BURST_MS = 100;
    const since = this.#latest - this.#first.time > BURST_MS ? this.#first : { time: this.#sent, tokens: 0 };
    return (1000 * (this.tokens - since.tokens)) / Math.max(1, this.#latest - since.time);
  }
}
