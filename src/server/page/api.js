// The server's routes lie below the page's own path, so a proxy may put any prefix before both.
const BASE_URL = location.origin + location.pathname.replace(/\/?$/, "/");

class Api {
  #key = "";
  #askForKey;

  // `askForKey(wasRefused)` resolves to a key, or to "" if the user gives none.
  constructor(askForKey) {
    this.#askForKey = askForKey;
  }

  async models() {
    return (await (await this.#fetch("v1/models")).json()).data;
  }

  // Needs no key.
  async metrics(signal) {
    const response = await fetch(`${BASE_URL}metrics`, { signal, cache: "no-store" });
    if (!response.ok) throw await errorOf(response);
    return response.text();
  }

  // Yields the chunks of a reply. Aborting `signal` closes the connection, which ends the request on the server.
  async *chat(request, signal) {
    const response = await this.#fetch("v1/chat/completions", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...request, stream: true }),
      signal,
    });
    for await (const line of linesOf(response)) {
      if (!line.startsWith("data:")) continue;
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
    connectionLost();
  }

  async #fetch(path, options = {}) {
    for (;;) {
      const headers = { ...options.headers, ...(this.#key && { Authorization: `Bearer ${this.#key}` }) };
      const response = await fetch(BASE_URL + path, { ...options, headers }).catch(unreachable);
      if (response.ok) return response;
      if (response.status !== 401) throw await errorOf(response);
      this.#key = asHeaderBytes(await this.#askForKey(this.#key !== ""));
      if (!this.#key) throw new Error("This server needs an API key. Send a message to be asked for it again.");
    }
  }
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(connectionLost);
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}

// A header takes one character for each byte, and the server compares keys as UTF-8.
function asHeaderBytes(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}

// A proxy's errors need not be JSON.
async function errorOf(response) {
  const body = await response.json().catch(() => null);
  return new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

function unreachable() {
  throw new Error("The server could not be reached. Check that it is running, then send again.");
}

function connectionLost() {
  throw new Error("The connection was lost before the reply ended.");
}
