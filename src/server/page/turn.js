// A question and its reply in the transcript.
class TurnView {
  element = fromTemplate("turn");
  #turn;
  #markdown = new MarkdownView(this.#part("content"));
  #reasoningShown = 0;
  #foldsItself = true; // Until the user opens or closes the reasoning.
  #timer = 0;
  #pause = 0;

  // `actions` has replace(question), which asks in place of this turn, and follow(question), which asks after it.
  constructor(turn, actions) {
    const { question, reply } = (this.#turn = turn);
    this.#part("attachments").append(...(question.attachments ?? []).map(previewOf));
    this.#part("question").textContent = question.text ?? question.results.map(describeResult).join("\n");
    this.#part("author").textContent = reply.model;
    this.#part("thoughts summary").addEventListener("click", () => (this.#foldsItself = false));
    this.#part("reply-actions").append(
      copyButton(() => reply.content.text),
      button("Regenerate", "regenerate plain", () => actions.replace(question)),
    );
    this.#part("edit").hidden = Boolean(question.results);
    this.#setUpEditor(actions);
    this.#part("calls").onsubmit = (event) => {
      event.preventDefault();
      const fields = event.target.querySelectorAll("textarea");
      actions.follow({ results: reply.calls.map(({ id, name }, index) => ({ id, name, text: fields[index].value })) });
    };
    this.#show();
  }

  set busy(isBusy) {
    this.element.ariaBusy = isBusy ? "true" : null;
    this.#show();
  }

  // Chunks can come much faster than frames, and a long block is slow to lay out, so drawing gets a fifth of the time.
  update() {
    this.#timer ||= setTimeout(() => {
      const start = performance.now();
      this.#show();
      this.element.getBoundingClientRect();
      this.#pause = Math.max(16, 4 * (performance.now() - start));
    }, this.#pause);
  }

  #show() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    const { content, calls, stats, note } = this.#turn.reply;
    const isBusy = Boolean(this.element.ariaBusy);
    this.#showReasoning(isBusy && !content.text.trim() && calls.length === 0);
    this.#markdown.show(content);
    this.#showCalls();
    this.#part("stats").textContent = [...stats, isBusy ? "" : note].filter(Boolean).join(" · ");
  }

  #showReasoning(isThinking) {
    const { text, flags } = this.#turn.reply.reasoning;
    const from = this.#reasoningShown;
    this.#part("reasoning").append(tintedSpans({ text: text.slice(from), flags: flags.slice(from) }));
    this.#reasoningShown = text.length;
    this.#part("thoughts").hidden = !text;
    if (this.#foldsItself) this.#part("thoughts").open = isThinking;
  }

  #showCalls() {
    const form = this.#part("calls");
    this.#turn.reply.calls.forEach((call, index) => {
      const element = form.querySelectorAll(".call")[index] ?? form.insertBefore(fromTemplate("call"), form.lastChild);
      element.querySelector(".name").textContent = call.name;
      element.querySelector(".arguments").textContent = call.arguments;
      form.hidden = false;
    });
  }

  #setUpEditor(actions) {
    const { question } = this.#turn;
    const editor = this.#part("editor");
    const field = editor.querySelector("textarea");
    const setEditing = (isEditing) => {
      editor.hidden = !isEditing;
      this.#part("asked").hidden = isEditing;
      (isEditing ? field : this.#part("edit")).focus();
    };
    this.#part("edit").onclick = () => {
      field.value = question.text;
      setEditing(true);
    };
    editor.onreset = () => setEditing(false);
    editor.onsubmit = (event) => {
      event.preventDefault();
      if (field.value.trim() || question.attachments.length > 0) actions.replace({ ...question, text: field.value });
    };
    submitOnEnter(field);
  }

  #part(name) {
    return this.element.querySelector(`.${name}`);
  }
}

function describeResult({ name, text }) {
  return `${name} → ${text}`;
}
