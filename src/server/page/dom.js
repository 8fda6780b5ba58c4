const $ = (id) => document.getElementById(id);

// Strings among the children become text, never markup.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function button(label, className, onclick) {
  return make("button", { type: "button", className, onclick }, label);
}

// A click is lost if its target is replaced under it.
function replaceIfChanged(parent, children) {
  const old = parent.children;
  const isSame = old.length === children.length && children.every((child, index) => child.isEqualNode(old[index]));
  if (!isSame) parent.replaceChildren(...children);
}

function fromTemplate(id) {
  return $(id).content.firstElementChild.cloneNode(true);
}

function showAlert(id, message) {
  $(id).textContent = message ?? "";
  $(id).hidden = !message;
}

function showError(error) {
  showAlert("error", error?.message);
}

function copyButton(getText) {
  const element = button("Copy", "copy plain", async () => {
    element.textContent = (await copyText(getText())) ? "Copied" : "Could not copy";
    setTimeout(() => (element.textContent = "Copy"), 1500);
  });
  return element;
}

// A page that is served by plain HTTP from another machine has no navigator.clipboard.
async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return copied;
}
