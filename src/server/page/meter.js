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
