// HTML from Python, and the links, buttons and menus in it.

const FIELDS = "select, input, textarea";

/** Call `ask(action, value)` when an element with `data-action` inside `root` is clicked or changed. */
export function listenForActions(root, ask) {
  root.addEventListener("click", (event) => {
    const element = event.target.closest("[data-action]");
    if (element && !element.matches(FIELDS)) ask(element.dataset.action, element.dataset.value);
  });
  root.addEventListener("change", ({ target }) => {
    if (!target.matches("[data-action]")) return;
    const value = target.type === "checkbox" ? target.checked : target.value;
    // A field that has a `data-key` is one of several with the same action.
    ask(target.dataset.action, "key" in target.dataset ? [target.dataset.key, value] : value);
  });
  // Otherwise Jupyter takes the keys for its own shortcuts, and "dd" in a search deletes the cell.
  root.dataset.lmSuppressShortcuts = "true";
}

/** Replace an element's HTML. The keyboard focus stays on the control that had it. */
export function setHtml(element, html) {
  const focused = element.contains(document.activeElement) ? document.activeElement.dataset : {};
  element.innerHTML = html;
  if (!focused.action) return;
  const alike = [...element.querySelectorAll("[data-action]")].filter((e) => e.dataset.action === focused.action);
  alike.find((e) => e.dataset.value === focused.value)?.focus({ preventScroll: true });
}
