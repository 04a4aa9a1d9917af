// The view, which is kept in the address, so that a reload, a copied link and Back all work.

const numbers = (text) => text.split(",").filter(Boolean).map(Number);
const whole = (text) => (/^\d+$/.test(text) ? Number(text) : undefined);
const flag = (start) => ({ start, read: (text) => text === "1", write: Number });

// For each part of the view: its value at the start, and how it is read from and written to the address.
const PARTS = {
  frame: { start: null },
  score: {
    start: run.threshold ?? scoreRange.lowest,
    read: (text) => (Number.isFinite(parseFloat(text)) ? Math.round(parseFloat(text) * 1000) : undefined),
    write: (level) => level / 1000,
  },
  only: { start: null, read: numbers }, // class ids; null for all
  hide: { start: [], read: (text) => text.split(",") }, // kinds
  show: { start: null, read: (text) => ["all", "found", "empty", "failed"].find((view) => view === text) },
  find: { start: "" },
  page: { start: 1, read: whole },
  row: { start: null, read: whole },
  zoom: {
    start: null,
    read: (text) => (numbers(text).filter(Number.isFinite).length === 3 ? numbers(text) : undefined),
  },
  tags: flag(true),
  masks: flag(true),
  apart: flag(false),
};
const ADDRESS_DELAY = 120; // ms; browsers refuse more than a few changes of address a second

const state = {};
let lastChanged = null;
let addressTimer = null;

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const [name, { start, read = String }] of Object.entries(PARTS)) {
    state[name] = (given.has(name) ? read(given.get(name)) : undefined) ?? start;
  }
  lastChanged = null;
  clearTimeout(addressTimer);
}

function address() {
  const given = new URLSearchParams();
  for (const [name, { start, write = String }] of Object.entries(PARTS)) {
    if (JSON.stringify(state[name]) !== JSON.stringify(start)) given.set(name, write(state[name]));
  }
  return `#${given.toString().replaceAll("%2C", ",")}`;
}

// Change the view without drawing it. One drag of the slider is one step for Back, and so is a stay in the large view.
function remember(changes) {
  const changed = Object.keys(changes)[0];
  const staysLarge = state.frame !== null && changes.frame !== null;
  const goesOn = staysLarge || (changed === lastChanged && (changed === "score" || changed === "find"));
  clearTimeout(addressTimer);
  if (!goesOn && address() !== (location.hash || "#")) history.replaceState(null, "", address());
  Object.assign(state, changes);
  lastChanged = changed;
  if (goesOn) addressTimer = setTimeout(() => history.replaceState(null, "", address()), ADDRESS_DELAY);
  else if (address() !== (location.hash || "#")) history.pushState(null, "", address());
}

function change(changes) {
  remember(changes);
  render();
}

// Change a filter. The grid starts again from its top.
function narrow(changes) {
  change({ ...changes, page: 1 });
  scrollTo(0, 0);
}
