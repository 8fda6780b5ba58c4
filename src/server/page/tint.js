// Marked text is { text, flags }, with a "1" in `flags` for each code unit that was drafted and a "0" for any other.

function tintedSpans({ text, flags }) {
  const spans = document.createDocumentFragment();
  for (const { 0: run, index } of flags.matchAll(/0+|1+/g)) {
    spans.append(make("span", { className: run[0] === "1" ? "drafted" : "" }, text.slice(index, index + run.length)));
  }
  return spans;
}

// Carries the flags of a Markdown block over to its rendered text. The parser gives only line numbers, so each piece
// is looked up in the source, in order.
class SourceCursor {
  #source;
  #position = 0;

  constructor(source) {
    this.#source = source;
  }

  skipTo(position) {
    this.#position = Math.max(this.#position, position);
  }

  // Moves to the start of `text`, if it lies ahead.
  seek(text) {
    const found = this.#source.text.indexOf(text, this.#position);
    this.skipTo(found);
    return found >= 0;
  }

  skipLinkTarget() {
    const target = /[*_~`]*\]\([^)]*\)/y;
    target.lastIndex = this.#position;
    if (target.test(this.#source.text)) this.skipTo(target.lastIndex);
  }

  // Escapes and indentation make a piece differ from its source, and then it is followed a character at a time.
  take(text) {
    const ofCharacter = (character) => this.#flagsOf(character) ?? "0".repeat(character.length);
    return { text, flags: this.#flagsOf(text) ?? Array.from(text, ofCharacter).join("") };
  }

  #flagsOf(text) {
    if (!this.seek(text)) return null;
    return this.#source.flags.slice(this.#position, (this.#position += text.length));
  }
}
