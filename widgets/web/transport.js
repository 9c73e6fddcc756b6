// The page's half of widgets.stepper.transport.Transport.

const ICONS = {
  first: "M3 3h2v10H3zM13 3v10L6 8z",
  back: "M10.6 2.6 5.2 8l5.4 5.4 1.4-1.4L8 8l4-4z",
  play: "M4 2.5v11L13.5 8z",
  pause: "M4 3h3v10H4zM9 3h3v10H9z",
  next: "M5.4 2.6 10.8 8l-5.4 5.4L4 12l4-4-4-4z",
  last: "M11 3h2v10h-2zM3 3v10l7-5z",
};
const PLAY_MS = 1200;
const PATIENCE_MS = 3000; // An answer is lost when the kernel is interrupted or the page loses its connection.
const MAX_MARKS = 400;

const iconButton = (name, label) =>
  `<button class="gi-button gi-icon" data-move="${name}" title="${label}" aria-label="${label}">
     <svg viewBox="0 0 16 16" aria-hidden="true"><path d="${ICONS[name]}"/></svg></button>`;

function render({ model, el }) {
  el.classList.add("gi", "gi-transport");
  el.innerHTML = `
    <span class="gi-keys">${iconButton("first", "First")}${iconButton("back", "Back")}${iconButton("play", "Play")}${iconButton("next", "Next")}${iconButton("last", "Last")}</span>
    <select aria-label="Speed" title="Speed"><option value="1">1×</option><option value="3">3×</option><option value="12">12×</option></select>
    <span class="gi-track"><input type="range" min="0" aria-label="Step"><span class="gi-marks"></span></span>
    <output></output>
    <button class="gi-button" data-move="failure">Next blocker or mismatch</button>`;
  const buttons = Object.fromEntries([...el.querySelectorAll("[data-move]")].map((b) => [b.dataset.move, b]));
  const [speed, slider, marks, counter] = ["select", "input", ".gi-marks", "output"].map((s) => el.querySelector(s));
  // Otherwise the notebook takes the arrow keys and Enter for its own shortcuts.
  for (const control of [speed, slider, ...Object.values(buttons)]) control.dataset.lmSuppressShortcuts = "true";

  buttons.failure.hidden = !model.get("jumps");

  let wanted = model.get("step");
  let asked = null; // The request that the kernel has not answered yet.
  let timer = null;

  const isWaiting = () => asked !== null && performance.now() - asked.at < PATIENCE_MS;

  function go(step) {
    wanted = Math.max(0, Math.min(model.get("last"), step));
    if (!isWaiting()) {
      asked = { step: wanted, at: performance.now() };
      model.send({ action: "go", value: wanted });
    }
    update();
  }

  function answered() {
    const isStale = asked !== null && asked.step !== wanted;
    asked = null;
    if (isStale) go(wanted);
    else follow();
  }

  function follow() {
    if (!isWaiting()) wanted = model.get("step");
    update();
  }

  function tick() {
    if (!el.offsetParent) return pause(); // Another tab of the view was opened.
    if (!isWaiting()) go(wanted + 1);
    if (wanted === model.get("last") || model.get("failures").includes(wanted)) return pause();
    timer = setTimeout(tick, PLAY_MS / speed.value);
  }

  function play() {
    if (wanted === model.get("last")) go(0);
    timer = setTimeout(tick, 0);
    update();
  }

  function pause() {
    clearTimeout(timer);
    timer = null;
    update();
  }

  function update() {
    const last = model.get("last");
    slider.max = last;
    slider.value = wanted;
    counter.textContent = `Step ${wanted} of ${last}`;
    counter.style.minWidth = `${8 + 2 * String(last).length}ch`;
    // These stay focusable at the ends, or the keyboard would fall back to the notebook.
    for (const name of ["first", "back"]) buttons[name].ariaDisabled = wanted === 0;
    for (const name of ["next", "last"]) buttons[name].ariaDisabled = wanted === last;
    buttons.failure.disabled = !model.get("failures").length;
    const state = timer === null ? "Play" : "Pause";
    buttons.play.title = buttons.play.ariaLabel = state;
    buttons.play.querySelector("path").setAttribute("d", ICONS[state.toLowerCase()]);
  }

  function markFailures() {
    const places = model.get("failures").map((step) => Math.round((MAX_MARKS * step) / (model.get("last") || 1)));
    marks.innerHTML = [...new Set(places)].map((place) => `<i style="left:${(100 * place) / MAX_MARKS}%"></i>`).join("");
    update();
  }

  const destinations = {
    first: () => 0,
    back: () => wanted - 1,
    next: () => wanted + 1,
    last: () => model.get("last"),
    failure: () => model.get("failures").find((step) => step > wanted) ?? model.get("failures")[0],
  };
  for (const [name, destination] of Object.entries(destinations)) {
    buttons[name].addEventListener("click", () => {
      pause();
      go(destination());
    });
  }
  buttons.play.addEventListener("click", () => (timer === null ? play() : pause()));
  slider.addEventListener("input", () => {
    const step = Number(slider.value);
    pause();
    go(step);
  });

  model.on("msg:custom", answered);
  model.on("change:step", follow);
  model.on("change:last", markFailures);
  model.on("change:failures", markFailures);
  markFailures();
  return pause;
}

export default { render };
