// The line to the kernel that widgets.base.ActionWidget stands at the other end of.

function saveFile(name, bytes) {
  const link = Object.assign(document.createElement("a"), {
    download: name,
    href: URL.createObjectURL(new Blob([bytes])),
  });
  document.body.append(link); // VS Code saves a file only if the click reaches the page's body
  link.click();
  link.remove();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Returns `ask(action, value)`. A widget can be shown in several places; only the one that asked saves a file. */
export function connect(model, el) {
  const asker = Math.random();
  model.on("msg:custom", (message, buffers) => {
    if (message.download && message.asker === asker) saveFile(message.download, buffers[0]);
  });
  return (action, value) => {
    try {
      model.send({ action, value, asker });
    } catch {
      el.dispatchEvent(new Event("gi-gone", { bubbles: true })); // The line was closed with its kernel.
    }
  };
}
