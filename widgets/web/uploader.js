// The page's half of widgets.uploader.Uploader. Each piece waits for the kernel to have kept the one before.

const PIECE_BYTES = 3 * 2 ** 20;

function asBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

function render({ model, el }) {
  el.classList.add("gi");
  el.innerHTML = `<input type="file" multiple hidden>
    <button class="gi-button">Upload…</button>`;
  const [input, button] = el.children;
  button.title = model.get("tip");
  model.on("change:tip", () => (button.title = model.get("tip")));
  let answered = () => {};
  model.on("msg:custom", ({ kept }) => answered(kept));

  async function upload(files) {
    const total = files.reduce((sum, file) => sum + file.size, 0) || 1;
    let sent = 0;
    model.send({ action: "begin" });
    for (const file of files) {
      for (let start = 0; start === 0 || start < file.size; start += PIECE_BYTES) {
        const piece = file.slice(start, start + PIECE_BYTES);
        const value = { name: file.name, base64: await asBase64(piece) };
        const answer = new Promise((resolve) => (answered = resolve));
        model.send({ action: "piece", value });
        if (!(await answer)) return;
        button.textContent = `Uploading ${Math.floor((100 * (sent += piece.size)) / total)}%`;
      }
    }
    model.send({ action: "end" });
  }

  button.addEventListener("click", () => input.click());
  input.addEventListener("change", async () => {
    if (!input.files.length) return;
    button.disabled = true;
    try {
      await upload([...input.files]);
    } finally {
      Object.assign(button, { disabled: false, textContent: "Upload…" });
      input.value = "";
    }
  });
}

export default { render };
