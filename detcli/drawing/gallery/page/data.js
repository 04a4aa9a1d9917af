// What writing.py wrote: the summary in this page, and the pieces beside it. Scores are levels: thousandths.

const ALWAYS = 1e9; // the level of an annotation
const CACHED_PIECES = 200;

const run = JSON.parse($("run").textContent);
const compared = run.subject !== "run";
const classes = new Map(run.classes.map(([id, name, colour, ink]) => [id, { name, colour, ink }]));
const groups = run.groups.map(([classId, kind, steps]) => ({ classId, kind, steps }));
const frames = []; // all of them, in order, once the index has arrived

// The report's "matched" includes the pairs that are past a limit.
const MATCHED = groups.some(({ kind }) => kind === "changed") ? "within limits" : "matched";
const WORDS = {
  run: { heading: "Detections", found: "With detections", empty: "No detections", failed: "Failed", scores: ["Score"] },
  compare: {
    heading: "Comparison",
    found: "Different",
    empty: "Alike",
    failed: "Not in both",
    sides: ["A", "B"],
    scores: ["A", "B"],
    kinds: { lost: "lost", new: "new", changed: "past a limit", matched: MATCHED, excused: "borderline" },
  },
  eval: {
    heading: "Evaluation",
    found: "With mistakes",
    empty: "No mistakes",
    failed: "Failed",
    sides: ["Annotations", "Results"],
    scores: ["Score"],
    kinds: { lost: "missed", new: "false", matched: "correct", excused: "ignored" },
  },
}[run.subject];

const scoreRange = { lowest: 0, highest: 1000 };
for (const [level] of groups.flatMap((group) => group.steps)) {
  scoreRange.lowest = Math.min(scoreRange.lowest, Math.floor(level / 1000) * 1000);
  if (level < ALWAYS) scoreRange.highest = Math.max(scoreRange.highest, Math.ceil(level / 1000) * 1000);
}

const awaited = new Map();
const pieces = new Map();

// Each piece is a script that calls this.
function receive(name, json) {
  awaited.set(name, JSON.parse(json));
}

function loadPiece(name) {
  const src = `gallery-data/${name}.js`;
  return new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src });
    script.onload = script.onerror = () => {
      if (awaited.has(name)) resolve(awaited.get(name));
      else reject(new Error(`${src} is missing or damaged. Unzip or copy the whole folder, not just this page.`));
      awaited.delete(name);
      script.remove();
    };
    document.head.append(script);
  });
}

async function loadIndex(onFirstPiece) {
  for (const piece of run.indexStarts.keys()) {
    for (const [id, spans, more] of await loadPiece(`index-${piece}`)) {
      frames.push({ id, position: frames.length, spans, ...more });
    }
    if (piece === 0) onFirstPiece();
  }
}

const indexLoaded = () => frames.length === run.frames + run.failed;

// Resolve to a frame's size, photo and items. An item is a detection, or a pair of them, and has a row in the table.
async function loadDetail({ position }) {
  const piece = run.frameStarts.findLastIndex((start) => start <= position);
  if (!pieces.has(piece)) {
    if (pieces.size >= CACHED_PIECES) pieces.delete(pieces.keys().next().value);
    pieces.set(piece, loadPiece(`frames-${piece}`));
  }
  const [width, height, photo, sets, pairs, changed, excused] = (await pieces.get(piece))[
    position - run.frameStarts[piece]
  ];
  const sides = sets.map((rows) => rows.map(shapeOf));
  const items = pairs.map((pair) => ({ shapes: pair.map((row, side) => sides[side][row]) }));
  for (const place of changed) items[place].changed = true;
  const paired = new Set(items.flatMap((item) => item.shapes));
  sides.forEach((shapes, side) =>
    shapes.forEach((shape, row) => {
      if (!paired.has(shape))
        items.push({ shapes: side ? [null, shape] : [shape, null], excused: excused[side].includes(row) });
    }),
  );
  const best = ({ shapes }) =>
    Math.max(...shapes.map((shape) => (shape && shape.level < ALWAYS ? shape.level : -ALWAYS)));
  items.sort((one, other) => best(other) - best(one));
  return { width, height, photo, items };
}

function shapeOf([classId, level, x1, y1, x2, y2, optional]) {
  const box = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
  return { classId, level, box, written: [x1, y1, x2, y2], ...optional };
}
