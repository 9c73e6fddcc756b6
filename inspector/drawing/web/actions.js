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
    if (event.key === "Enter" && event.target.type === "text") commit(event.target);
    // Otherwise Jupyter takes plain keys for its own shortcuts, and "x" on the canvas cuts the cell.
    const isJupyters = event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter");
    if (!isJupyters) event.stopPropagation();
  });
}

/** Replace an element's HTML. The keyboard focus stays on the control that had it. */
export function setHtml(element, html) {
  const focused = element.contains(document.activeElement) ? document.activeElement.dataset : {};
  element.innerHTML = html;
  if (!focused.action) return;
  const alike = [...element.querySelectorAll("[data-action]")].filter((e) => e.dataset.action === focused.action);
  alike.find((e) => e.dataset.value === focused.value)?.focus({ preventScroll: true });
}
