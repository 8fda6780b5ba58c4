// The question that is being written.
class Composer {
  #attachments = [];

  constructor(onSend) {
    $("composer").onsubmit = (event) => {
      event.preventDefault();
      if ($("message").value.trim() || this.#attachments.length > 0) onSend();
    };
    submitOnEnter($("message"));
    $("message").oninput = () => this.#fit();
    $("attach").onclick = () => $("files").click();
    $("files").onchange = () => {
      this.#attach([...$("files").files]);
      $("files").value = "";
    };
    // Office programs copy a picture of the text along with it.
    $("message").onpaste = ({ clipboardData }) => {
      if (!clipboardData.types.includes("text/plain")) this.#attach([...clipboardData.files]);
    };
    document.ondragover = document.ondrop = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop") this.#attach([...event.dataTransfer.files]);
    };
  }

  take() {
    const question = { text: $("message").value, attachments: this.#attachments };
    this.#setText("");
    this.#setAttachments([]);
    return question;
  }

  // Keeps whatever has been written since.
  putBack({ text, attachments }) {
    this.#setText([text, $("message").value].filter(Boolean).join("\n\n"));
    this.#setAttachments([...attachments, ...this.#attachments]);
  }

  async #attach(files) {
    for (const file of files) {
      await readAttachment(file).then((read) => this.#setAttachments([...this.#attachments, read]), showError);
    }
  }

  #setAttachments(attachments) {
    this.#attachments = attachments;
    const buttons = attachments.map((attachment) => {
      const onclick = () => this.#setAttachments(attachments.filter((other) => other !== attachment));
      return make("button", { type: "button", title: `Remove ${attachment.name}`, onclick }, previewOf(attachment));
    });
    $("attached").replaceChildren(...buttons);
  }

  #setText(text) {
    $("message").value = text;
    this.#fit();
  }

  #fit() {
    $("message").style.height = "auto";
    $("message").style.height = `${$("message").scrollHeight}px`;
  }
}

function submitOnEnter(field) {
  field.addEventListener("keydown", (event) => {
    // A phone's keyboard has no Shift+Enter, so there Enter starts a line.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
}
