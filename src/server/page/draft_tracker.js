// Finds which characters of a reply were drafted.
//
// The server marks tokens, but the text is not simply their bytes: it may lag behind them, and it leaves out special
// tokens and the marks around reasoning. So the tokens only lend their flags to the text, and never change it.
class DraftTracker {
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #characterDrafted = true; // A character that is split over tokens counts only if all of them were drafted.
  #pending = ""; // What the tokens spell beyond the text so far.
  #flags = []; // One for each code unit of #pending.

  addToken(bytes, drafted) {
    for (const byte of bytes) {
      const startsCharacter = (byte & 0xc0) !== 0x80;
      if (startsCharacter) this.#addCharacter(this.#decoder.decode());
      this.#characterDrafted &&= drafted;
      this.#addCharacter(this.#decoder.decode(Uint8Array.of(byte), { stream: true }));
    }
  }

  // Cuts the next piece of text into runs of { text, drafted }.
  split(text, { isLatest }) {
    const runs = [];
    let next = this.#startOf(text, isLatest);
    for (const character of text) {
      const found = this.#pending.indexOf(character, next);
      if (found >= 0) next = found + character.length;
      const drafted = found >= 0 && this.#flags[found];
      if (runs.at(-1)?.drafted !== drafted) runs.push({ text: "", drafted });
      runs.at(-1).text += character;
    }
    this.#pending = this.#pending.slice(next);
    this.#flags.splice(0, next);
    return runs;
  }

  // The latest text is most often the end of what the tokens spell, and then all before it was left out.
  #startOf(text, isLatest) {
    if (isLatest && this.#pending.endsWith(text)) return this.#pending.length - text.length;
    return Math.max(0, this.#pending.indexOf(text));
  }

  #addCharacter(character) {
    if (!character) return;
    this.#pending += character;
    this.#flags.push(...Array(character.length).fill(this.#characterDrafted));
    this.#characterDrafted = true;
  }
}
