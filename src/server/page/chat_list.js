// The list of chats. One that cannot be stored stays in memory, and is tried again at each change.
class ChatList {
  #store = new ChatStore();
  #unsaved = new Set();
  #removed = new WeakSet();
  #queue = Promise.resolve();
  #summaries = [];
  #current = null;
  #actions;

  // `actions` has open(id) and remove(id).
  constructor(actions) {
    this.#actions = actions;
    addEventListener("focus", () => this.#sync()); // Another tab may have added some.
    this.#sync();
  }

  set current(chat) {
    this.#current = chat;
    this.#show();
  }

  async read(id) {
    return this.#inMemory(id) ?? this.#store.read(id).catch((error) => this.#report(error));
  }

  save(chat) {
    if (this.#removed.has(chat)) return;
    const { text, attachments } = chat.turns[0].question;
    chat.title = text.trim().slice(0, 80) || attachments[0].name;
    chat.updated = Math.max(Date.now(), (chat.updated ?? 0) + 1); // The clock may be too coarse to tell two saves apart.
    this.#unsaved.add(chat);
    this.#sync();
  }

  remove(id) {
    const chat = this.#inMemory(id);
    if (chat) this.#removed.add(chat);
    this.#unsaved.delete(chat);
    this.#sync(() => this.#store.remove(id));
  }

  #inMemory(id) {
    return [this.#current, ...this.#unsaved].find((chat) => chat?.id === id);
  }

  #sync(first) {
    $("chats").ariaBusy = "true";
    const queue = (this.#queue = this.#queue.then(async () => {
      let failure = null;
      const fail = (error) => (failure = error ?? new Error());
      await first?.().catch(fail);
      for (const chat of [...this.#unsaved]) await this.#write(chat).catch(fail);
      await this.#store.list().then((summaries) => (this.#summaries = summaries), fail);
      this.#report(failure);
      this.#show();
      if (queue === this.#queue) $("chats").ariaBusy = null;
    }));
  }

  async #write(chat) {
    const { updated } = chat;
    await this.#store.write(chat);
    if (chat.updated === updated) this.#unsaved.delete(chat);
  }

  #report(error) {
    const cause = error?.name === "QuotaExceededError" ? "is full. Delete some chats to make room" : "is blocked";
    showAlert("storage", error && `This browser’s storage ${cause}. What is not saved lasts only until you leave the page.`);
  }

  #show() {
    const byId = new Map([...this.#summaries, ...this.#unsaved].map((chat) => [chat.id, chat]));
    const rows = [...byId.values()].sort((a, b) => b.updated - a.updated).map((chat) => this.#rowFor(chat));
    replaceIfChanged($("chats"), rows);
    // The address names the chat, so each tab reloads its own.
    const hash = byId.has(this.#current?.id) ? `#${this.#current.id}` : "";
    if (this.#current && hash !== location.hash) history.replaceState(null, "", location.pathname + location.search + hash);
  }

  #rowFor({ id, title }) {
    const open = button(title, "open plain", () => this.#actions.open(id));
    const remove = button("×", "delete plain", () => confirm(`Delete “${title}”?`) && this.#actions.remove(id));
    Object.assign(open, { value: id, dir: "auto", ariaCurrent: id === this.#current?.id ? "true" : null });
    remove.ariaLabel = `Delete ${title}`;
    return make("li", {}, open, remove);
  }
}
