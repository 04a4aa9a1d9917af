// Drawing the whole page from the state, the keys, and the start.

function render() {
  const focused = document.activeElement;
  const views = filterFrames();
  const shown = views[currentView()];
  const isOpen = (frame) => frame?.id === state.frame;
  const frame = state.frame === null ? undefined : ([large.chosen].find(isOpen) ?? frames.find(isOpen));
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
  // The focus stays in the view when what had it is gone.
  const now = document.activeElement;
  if (focused !== document.body && (now === document.body || now.disabled || !now.checkVisibility()))
    (frame ? ($("rows").querySelector(".pinned") ?? $("stage")) : $("grid").firstChild)?.focus({ preventScroll: true });
}

const STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
const ROW_STEPS = { ArrowUp: -1, ArrowDown: 1 };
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
  const typing =
    target.matches("[type=search], [type=number]") || (target === $("score") && (key in STEPS || key in ROW_STEPS));
  if (event.altKey || event.ctrlKey || event.metaKey || (typing && key !== "Escape")) return;
  const pressed = $(BUTTON_KEYS[key.toLowerCase()]);
  if (pressed?.checkVisibility()) pressed.click();
  else if (key in STEPS && large.frame) stepFrame(STEPS[key]);
  else if (key in STEPS && !($("previous-page").disabled && $("next-page").disabled)) turnPage(STEPS[key]);
  else if (key in ROW_STEPS && large.frame) stepRow(ROW_STEPS[key]);
  else if (key === "Escape" && $("close-classes").checkVisibility()) showClasses(false);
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
    await loadIndex(() => !compared && state.frame === null && state.page === 1 && render());
    render();
  } catch (error) {
    Object.assign($("nothing"), { hidden: false, textContent: error.message });
  }
}

start();
