// HTML from Python, and the links, buttons and menus in it.

const FIELDS = "select, input, textarea";

/** Call `ask(action, value)` when an element with `data-action` inside `root` is clicked or changed. */
export function listenForActions(root, ask) {
  root.addEventListener("click", (event) => {
    const element = event.target.closest("[data-action]");
    if (element && !element.matches(FIELDS)) ask(element.dataset.action, element.dataset.value);
  });
  const commit = (field) => {
    if (!field.matches("[data-action]")) return;
    if (field.type === "text") field.defaultValue = field.value; // so that leaving it after Enter sends nothing more
    const value = field.type === "checkbox" ? field.checked : field.value;
    // A field that has a `data-key` is one of several with the same action.
    ask(field.dataset.action, "key" in field.dataset ? [field.dataset.key, value] : value);
  };
  root.addEventListener("change", ({ target }) => {
    if (target.type !== "text" || target.value !== target.defaultValue) commit(target);
  });
  root.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.type === "text") {
      commit(event.target);
      if (event.target.dataset.enter) ask(event.target.dataset.enter);
    }
    // Otherwise Jupyter takes plain keys for its own shortcuts, and "x" on the canvas cuts the cell.
    const isJupyters = event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter");
    if (!isJupyters) event.stopPropagation();
  });
}

/** Replace an element's HTML. The focus, text that is being typed and the scroll of a `data-scrolled` part stay. */
export function setHtml(element, html) {
  const old = element.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = () => element.querySelector("[data-scrolled]");
  const { dataset, scrollTop, scrollLeft } = scrolled() ?? {};
  const typed = old?.type === "text" && { text: old.value, isNew: old.value !== old.defaultValue };
  const caret = typed && [old.selectionStart, old.selectionEnd];
  if (typed) old.defaultValue = old.value; // or its removal would send the unfinished text
  element.innerHTML = html;
  if (dataset && dataset.scrolled === scrolled()?.dataset.scrolled) Object.assign(scrolled(), { scrollTop, scrollLeft });
  if (!old?.dataset.action) return;
  const isSame = (other) => ["action", "value", "key"].every((name) => other.dataset[name] === old.dataset[name]);
  const field = [...element.querySelectorAll("[data-action]")].find(isSame);
  field?.focus({ preventScroll: true });
  if (!typed || field?.type !== "text") return;
  if (typed.isNew) field.value = typed.text;
  field.setSelectionRange(...caret);
}
