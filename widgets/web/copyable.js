// The page's half of widgets.copyable.CopyableCode.

function render({ model, el }) {
  el.classList.add("gi", "gi-ready-rule");
  el.innerHTML = `
    <div class="gi-bar">
      <button class="gi-button gi-primary">Copy</button>
      <span class="gi-muted gi-grow"></span>
      <button class="gi-button">Close</button>
    </div>
    <pre class="gi-code"></pre>`;
  const [copy, close] = el.querySelectorAll("button");
  const code = el.querySelector("pre");
  el.querySelector("span").textContent = model.get("hint");
  close.hidden = !model.get("is_closable");

  copy.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(model.get("text"));
      copy.textContent = "Copied";
    } catch {
      // Only pages on localhost or HTTPS may write to the clipboard.
      getSelection().selectAllChildren(code);
      copy.textContent = "Selected: copy it with the keyboard";
    }
  });
  close.addEventListener("click", () => model.send({ action: "hide" }));

  function update() {
    code.textContent = model.get("text");
    copy.textContent = "Copy";
    el.classList.toggle("gi-empty", !model.get("text"));
  }
  model.on("change:text", () => {
    update();
    if (model.get("text")) el.scrollIntoView({ block: "nearest" });
  });
  update();
}

export default { render };
