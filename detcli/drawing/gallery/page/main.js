// Drawing the whole page from the state, the keys, and the start.

function render() {
  const views = filterFrames();
  const shown = views[currentView()];
  const frame = state.frame === null ? undefined : frames.find(({ id }) => id === state.frame);
  if (!frame && indexLoaded()) state.frame = null; // the address names a frame that is not here
  document.body.classList.toggle("large", frame !== undefined);
  document.title = frame ? `${frame.id} · ${WORDS.heading}` : WORDS.heading;
  renderControls(views);
  if (frame) {
    const passing = renderLarge(frame, shown);
    if (passing)
      renderCounts(passing, new Set(large.detail?.items.map(({ shapes }) => (shapes[0] ?? shapes[1]).classId)));
  } else {
    renderGrid(shown);
    renderCounts(totals(state.score), null);
    if (large.frame) leaveLarge();
  }
}

const STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
const BUTTON_KEYS = {
  t: "tags",
  m: "masks",
  s: "apart",
  "+": "zoom-in",
  "=": "zoom-in",
  "-": "zoom-out",
  0: "zoom-fit",
};

function onKey(event) {
  const { key, target } = event;
  const typing = target.matches("[type=search], [type=number]") || (target === $("score") && key in STEPS);
  if (event.altKey || event.ctrlKey || event.metaKey || (typing && key !== "Escape")) return;
  const pressed = $(BUTTON_KEYS[key.toLowerCase()]);
  if (pressed?.checkVisibility()) pressed.click();
  else if (key in STEPS && large.frame) stepFrame(STEPS[key]);
  else if (key in STEPS && !($("previous-page").disabled && $("next-page").disabled)) turnPage(STEPS[key]);
  else if ((key === "ArrowUp" || key === "ArrowDown") && large.frame) stepRow(key === "ArrowUp" ? -1 : 1);
  else if (key === "Escape" && large.frame) closeFrame();
  else return;
  event.preventDefault();
}

async function start() {
  readAddress();
  startControls();
  startLarge();
  document.onkeydown = onKey;
  window.onresize = () => indexLoaded() && render();
  window.onpopstate = () => {
    readAddress();
    render();
  };
  try {
    await loadIndex(() => state.frame === null && state.page === 1 && render());
    render();
  } catch (error) {
    Object.assign($("nothing"), { hidden: false, textContent: error.message });
  }
}

start();
