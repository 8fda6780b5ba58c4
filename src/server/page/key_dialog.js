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

$("key-dialog").addEventListener("close", () => {
  // After a click in the dialog, Chromium gives the focus back without a caret, and typing would be lost.
  $("message").blur();
  $("message").focus();
});
