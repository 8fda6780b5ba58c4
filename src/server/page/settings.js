// A chat keeps the values of these fields.
const SETTINGS = ["model", "system", "temperature", "tools"];

function readSettings() {
  return Object.fromEntries(SETTINGS.map((name) => [name, $(name).value]));
}

// The chat's model may no longer be served.
function showSettings(settings) {
  for (const name of SETTINGS) $(name).value = settings[name];
  if ($("model").selectedIndex < 0) $("model").selectedIndex = 0;
}

function showModels(models, chosen) {
  const groupOf = (label, members) =>
    make("optgroup", { label }, ...members.map(({ id }) => new Option(id, id, false, id === chosen)));
  const groups = [
    groupOf("Model", models.filter((model) => !model.parent)),
    groupOf("Adapters", models.filter((model) => model.parent)),
  ];
  replaceIfChanged($("model"), groups.filter((group) => group.hasChildNodes()));
}
