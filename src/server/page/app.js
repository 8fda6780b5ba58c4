// Ties the controls to the conversation.
const $ = (id) => document.getElementById(id);
const api = new Api(askForKey);
let messages = []; // The conversation so far. A new chat gets a new array.
let attached = []; // The data URLs of the next question's images.
let running = null; // The AbortController of the reply in progress.

function askForKey(wasRefused) {
  const dialog = $("key-dialog");
  $("key-refused").hidden = !wasRefused;
  $("key").value = dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => {
    const answer = () => resolve(dialog.returnValue === "use" ? $("key").value.trim() : "");
    dialog.addEventListener("close", answer, { once: true });
  });
}

async function loadModels() {
  const models = await api.models();
  const chosen = $("model").value;
  const groupOf = (label, members) => {
    const group = Object.assign(document.createElement("optgroup"), { label });
    group.append(...members.map(({ id }) => new Option(id, id, false, id === chosen)));
    return group;
  };
  const groups = [
    groupOf("Model", models.filter((model) => !model.parent)),
    groupOf("Adapters", models.filter((model) => model.parent)),
  ];
  $("model").replaceChildren(...groups.filter((group) => group.hasChildNodes()));
}

function contentOf(question, images) {
  if (images.length === 0) return question;
  return [...images.map((url) => ({ type: "image_url", image_url: { url } })), { type: "text", text: question }];
}

function requestFor(content) {
  const system = $("system").value.trim() ? [{ role: "system", content: $("system").value }] : [];
  return {
    model: $("model").value,
    messages: [...system, ...messages, { role: "user", content }],
    temperature: $("temperature").value === "" ? undefined : $("temperature").valueAsNumber,
    return_drafted: true,
    logprobs: true, // For each token's bytes.
  };
}

async function send() {
  if (running || (!$("message").value.trim() && attached.length === 0)) return;
  showError(null);
  setRunning(new AbortController());
  try {
    if (!$("model").value) await loadModels();
    await converse($("message").value, running.signal);
  } catch (error) {
    if (!running.signal.aborted) showError(error);
  } finally {
    running.abort(); // No failure may leave the server generating.
    setRunning(null);
  }
}

// A reply that has begun is kept, however it ends. Otherwise the question goes back to the composer.
async function converse(question, signal) {
  const conversation = messages;
  const images = attached;
  const content = contentOf(question, images);
  const request = requestFor(content);
  const turn = new Turn(question, images, request.model);
  $("transcript").append(turn.element);
  $("scroller").scrollTop = $("scroller").scrollHeight;
  setDraft("");
  setAttached([]);
  try {
    for await (const chunk of api.chat(request, signal)) chunk.choices.forEach((choice) => turn.add(choice));
    turn.end();
  } catch (error) {
    turn.end(signal.aborted ? "stopped" : "interrupted");
    throw error;
  } finally {
    if (turn.hasBegun) {
      conversation.push({ role: "user", content }, { role: "assistant", content: turn.content });
    } else {
      turn.element.remove();
      setDraft([question, $("message").value].filter(Boolean).join("\n\n"));
      setAttached([...images, ...attached]);
    }
  }
}

// Also lists the models again, because adapters come and go.
function newChat() {
  running?.abort();
  messages = [];
  $("transcript").replaceChildren();
  showError(null);
  $("message").focus();
  loadModels().catch(showError);
}

function setRunning(controller) {
  running = controller;
  if ($("composer").contains(document.activeElement)) $("message").focus(); // A hidden button would drop the focus.
  $("send").hidden = Boolean(running);
  $("stop").hidden = !running;
}

function setDraft(text) {
  $("message").value = text;
  fitComposer();
}

function setAttached(images) {
  attached = images;
  const buttons = images.map((url, index) => {
    const button = Object.assign(document.createElement("button"), { type: "button", title: "Remove this image" });
    button.append(thumbnail(url));
    button.addEventListener("click", () => setAttached(images.filter((_, other) => other !== index)));
    return button;
  });
  $("attached").replaceChildren(...buttons);
}

async function attach(files) {
  for (const file of [...files].filter(({ type }) => type.startsWith("image/"))) {
    const reader = new FileReader();
    await new Promise((resolve) => Object.assign(reader, { onloadend: resolve }).readAsDataURL(file));
    reader.error ? showError(reader.error) : setAttached([...attached, reader.result]);
  }
}

function fitComposer() {
  $("message").style.height = "auto";
  $("message").style.height = `${$("message").scrollHeight}px`;
}

function showError(error) {
  $("error").textContent = error?.message ?? "";
  $("error").hidden = !error;
}

// Keeps the end of the transcript in view, except while the user has scrolled up.
function followTranscript() {
  const scroller = $("scroller");
  let following = true;
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
    following = atEnd || (following && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  });
  const observer = new ResizeObserver(() => {
    if (following) scroller.scrollTop = scroller.scrollHeight;
  });
  observer.observe($("transcript"));
  observer.observe(scroller);
}

$("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
$("message").addEventListener("input", fitComposer);
$("message").addEventListener("keydown", (event) => {
  // A phone's keyboard has no Shift+Enter, so there Enter starts a line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  send();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && !$("key-dialog").open) running?.abort();
});
$("key-dialog").addEventListener("close", () => {
  // After a click in the dialog, Chromium gives the focus back without a caret, and typing would be lost.
  $("message").blur();
  $("message").focus();
});
$("attach").addEventListener("click", () => $("files").click());
$("files").addEventListener("change", () => attach($("files").files).then(() => ($("files").value = "")));
// Office programs copy a picture of the text along with it.
$("message").addEventListener("paste", ({ clipboardData }) => {
  if (!clipboardData.types.includes("text/plain")) attach(clipboardData.files);
});
for (const type of ["dragover", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (type === "drop") attach(event.dataTransfer.files);
  });
}
$("stop").addEventListener("click", () => running?.abort());
$("new-chat").addEventListener("click", newChat);
$("toggle-settings").addEventListener("click", () => {
  $("settings").hidden = !$("settings").hidden;
  $("toggle-settings").setAttribute("aria-expanded", !$("settings").hidden);
});
followTranscript();
loadModels().catch(showError);
