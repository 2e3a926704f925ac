// What can be done by a key, and by a button that shows that key.

const commands = new Map();

/** `keys` are values of `event.key`, after "Ctrl+" where that is held. Returns its button. */
function command(keys, text, run, isPossible = () => true, meaning = text) {
  const button = make("button", { title: `${meaning} (${keys[0]})`, "aria-label": meaning, onclick: () => run() }, text);
  for (const key of keys) commands.set(key, { run, isPossible, button });
  return button;
}

function updateCommands() {
  for (const { isPossible, button } of commands.values()) button.disabled = !isPossible();
}

document.onkeydown = (event) => {
  const { key, target } = event;
  if (target.closest("dialog") || event.altKey) return;
  if (target.matches("input:not([type=range]), select")) {
    if (key === "Escape" || key === "Enter") target.blur();
    return;
  }
  if ((key === " " || key === "Enter") && target.matches("button")) return; // it was reached by Tab
  const found = commands.get((event.ctrlKey || event.metaKey ? "Ctrl+" : "") + key);
  if (!found) return;
  event.preventDefault();
  if (found.isPossible()) found.run();
};

// After a click, the keys are the page's again, wherever they were before.
document.addEventListener("pointerdown", ({ target }) => target.closest("input, select, dialog") || document.activeElement?.blur(), true);
document.addEventListener("click", ({ target, detail }) => detail && target.closest("button")?.blur(), true);
