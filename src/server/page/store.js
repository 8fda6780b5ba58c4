const STORES = ["summaries", "chats"];

// A chat is { id, title, updated, revision, settings, turns }.
function emptyChat() {
  return { id: randomId(), revision: 0, turns: [] };
}

// crypto.randomUUID() would need HTTPS.
function randomId() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
}

// Chats in IndexedDB, since a few images would fill localStorage. Summaries lie apart, so that a list reads no image.
class ChatStore {
  #database = null;

  list() {
    return this.#transact("readonly", (summaries) => summaries.getAll());
  }

  read(id) {
    return this.#transact("readonly", (_, chats) => chats.get(id));
  }

  // If another tab has changed the chat meanwhile, this one gets a new id, and both are kept.
  async write(chat) {
    const revision = chat.revision + 1;
    await this.#transact("readwrite", async (summaries, chats) => {
      const stored = await resultOf(summaries.get(chat.id));
      if (stored && stored.revision !== chat.revision) chat.id = randomId();
      chats.put({ ...chat, revision });
      summaries.put({ id: chat.id, title: chat.title, updated: chat.updated, revision });
    });
    chat.revision = revision;
  }

  remove(id) {
    return this.#transact("readwrite", (...stores) => stores.forEach((store) => store.delete(id)));
  }

  async #transact(mode, work) {
    this.#database ??= await this.#open();
    const transaction = this.#database.transaction(STORES, mode);
    const committed = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    const [request] = await Promise.all([work(...STORES.map((name) => transaction.objectStore(name))), committed]);
    return request?.result;
  }

  // Servers behind one proxy share an origin, so the name has the prefix.
  async #open() {
    const request = indexedDB.open(`outrider ${BASE_URL}`, 1);
    request.onupgradeneeded = () => {
      for (const name of STORES) request.result.createObjectStore(name, { keyPath: "id" });
    };
    const database = await resultOf(request);
    database.onclose = () => (this.#database = null); // As when the user clears the site's data.
    return database;
  }
}

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
