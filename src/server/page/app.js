// Ties the controls to the open chat.
const CHECKPOINT_MS = 2000;
const api = new Api(askForKey);
const composer = new Composer(send);
const chatList = new ChatList({ open: openChat, remove: removeChat });
const live = new LiveView(api);
const views = new WeakMap(); // Of turns.
let chat = emptyChat();
let running = null; // The AbortController of the reply in progress.

async function loadModels() {
  showModels(await api.models(), $("model").value || chat.settings?.model);
}

async function send() {
  if (!running) await ask(chat.turns.length, composer.take(), (question) => composer.putBack(question));
}

// Asks in place of the turns from `index` on. They come back if no reply begins, and `onUnanswered` gets the question.
async function ask(index, question, onUnanswered) {
  if (running) return;
  const asked = chat;
  const before = asked.turns;
  showError(null);
  setRunning(new AbortController());
  try {
    if (!$("model").value) await loadModels();
    running.signal.throwIfAborted();
    await converse(asked, before.slice(0, index), question, running.signal);
  } catch (error) {
    if (!running.signal.aborted) showError(error);
  } finally {
    if (asked.turns === before) onUnanswered?.(question);
    running.abort(); // No failure may leave the server generating.
    setRunning(null);
  }
}

// A reply that has begun is kept, however it ends.
async function converse(asked, earlier, question, signal) {
  const settings = readSettings();
  const request = requestFor(settings, earlier, question);
  const builder = new ReplyBuilder(settings.model);
  const turn = { question, reply: builder.reply };
  const view = viewOf(turn);
  const keep = () => chatList.save(Object.assign(asked, { settings, turns: [...earlier, turn] }));
  let keptAt = -Infinity;
  view.busy = true;
  showTurns([...earlier, turn]);
  try {
    for await (const chunk of api.chat(request, signal)) {
      chunk.choices.forEach((choice) => builder.add(choice));
      view.update();
      if (builder.hasBegun && performance.now() - keptAt > CHECKPOINT_MS) {
        keptAt = performance.now();
        keep();
      }
    }
    builder.end();
  } catch (error) {
    builder.end(signal.aborted ? "stopped" : "interrupted");
    throw error;
  } finally {
    view.busy = false;
    if (builder.hasBegun) keep();
    else if (asked === chat) showTurns(chat.turns);
  }
}

function viewOf(turn) {
  const askAt = (offset) => (question) => ask(chat.turns.indexOf(turn) + offset, question);
  if (!views.has(turn)) views.set(turn, new TurnView(turn, { replace: askAt(0), follow: askAt(1) }));
  return views.get(turn);
}

// Turns that stay are not moved, since a screen reader would read them again.
function showTurns(turns) {
  const elements = turns.map((turn) => viewOf(turn).element);
  for (const old of [...$("transcript").children]) if (!elements.includes(old)) old.remove();
  $("transcript").append(...elements.filter((element) => !element.isConnected));
  $("scroller").scrollTop = $("scroller").scrollHeight;
}

function showChat(next) {
  if (next !== chat) running?.abort();
  chatList.current = chat = next;
  if (chat.settings) showSettings(chat.settings);
  showTurns(chat.turns);
  showError(null);
}

async function openChat(id) {
  setOpen("toggle-chats", false);
  if (id === chat.id) return;
  const found = await chatList.read(id);
  found ? showChat(found) : showError(new Error("That chat is no longer in this browser."));
}

function removeChat(id) {
  chatList.remove(id);
  if (id === chat.id) showChat(emptyChat());
}

// Also lists the models again, because adapters come and go.
function newChat() {
  setOpen("toggle-chats", false);
  showChat(emptyChat());
  $("message").focus();
  loadModels().catch(showError);
}

async function resumeChat() {
  const first = chat;
  const found = location.hash && (await chatList.read(location.hash.slice(1)));
  if (found && chat === first && !running && chat.turns.length === 0) showChat(found);
  else chatList.current = chat;
}

function setRunning(controller) {
  running = controller;
  if ($("composer").contains(document.activeElement)) $("message").focus(); // A hidden button would drop the focus.
  $("send").hidden = Boolean(running);
  $("stop").hidden = !running;
}

function setOpen(toggle, isOpen = $(toggle).ariaExpanded !== "true") {
  $(toggle).ariaExpanded = isOpen;
  $($(toggle).getAttribute("aria-controls")).hidden = !isOpen;
}

document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing || $("key-dialog").open) return;
  $("sidebar").hidden ? running?.abort() : setOpen("toggle-chats", false);
});
$("stop").onclick = () => running?.abort();
$("new-chat").onclick = newChat;
$("toggle-chats").onclick = () => setOpen("toggle-chats");
$("toggle-settings").onclick = () => setOpen("toggle-settings");
$("toggle-live").onclick = () => {
  setOpen("toggle-live");
  live.restart();
};
followTranscript();
resumeChat();
loadModels().catch(showError);
