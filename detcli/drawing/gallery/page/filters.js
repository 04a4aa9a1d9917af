// What the score, the classes and the kinds leave in view.

const classShown = (classId) => state.only === null || state.only.includes(classId);
const kindShown = (kind) => !state.hide.includes(kind);

// Choosing classes shows the frames that have them, so it leaves the tabs that do not depend on the classes.
const currentView = () => state.show ?? (state.only === null ? "all" : "found");
const chooseClasses = (only) => narrow({ only, show: ["all", "failed"].includes(state.show) ? null : state.show });

// Return how many of a frame's spans are of the wanted groups, and hold the score.
function countSpans({ spans }, wanted, most = Infinity) {
  let count = 0;
  for (let at = 0; at < spans.length && count < most; at += 3) {
    const above = spans[at + 1] - state.score;
    if (wanted[spans[at]] && above >= 0 && (spans[at + 2] === 0 || above < spans[at + 2])) count += 1;
  }
  return count;
}

// Return the frames of each tab. Between two sets, those with most differences in view come first.
function filterFrames() {
  const ofClasses = groups.map((group) => classShown(group.classId));
  const wanted = groups.map((group, at) => ofClasses[at] && kindShown(group.kind));
  const text = state.find.trim().toLowerCase();
  for (const frame of frames) frame.count = countSpans(frame, wanted, compared ? Infinity : 1);
  const all = frames.filter((frame) => !text || frame.id.toLowerCase().includes(text));
  const views = { all: compared ? all.sort(inOrder) : all, found: [], empty: [], failed: [] };
  for (const frame of all) {
    if (frame.error !== undefined || frame.onlyIn) views.failed.push(frame);
    else if (frame.count) views.found.push(frame);
    else if (!state.hide.length || !countSpans(frame, ofClasses, 1)) views.empty.push(frame); // hidden is not mended
  }
  return views;
}

const inOrder = (one, other) => (compared && other.count - one.count) || one.position - other.position;

// Return how many of each class and kind reach a score, in all frames.
function totals(score) {
  return groups.map(({ classId, kind, steps }) => ({
    classId,
    kind,
    count: steps.reduce((sum, [level, step]) => sum + (level >= score ? step : 0), 0),
  }));
}

// Return a frame's items that reach the score, each with its kind at that score. Scene.spans counts in the same way.
function sortOut(detail) {
  const marks = detail.items
    .map((item, row) => {
      const shapes = item.shapes.map((shape) => (shape && shape.level >= state.score ? shape : null));
      const [a, b] = shapes;
      const paired = item.changed ? "changed" : "matched";
      const kind = !compared ? "found" : a && b ? paired : item.excused ? "excused" : a ? "lost" : "new";
      return { row, item, shapes, shape: b ?? a, classId: (b ?? a)?.classId, kind, count: 1 };
    })
    .filter((mark) => mark.shape);
  const order = ["lost", "new", "changed", "excused", "matched"];
  return marks.sort((one, other) => order.indexOf(one.kind) - order.indexOf(other.kind));
}

const inView = (marks) => marks.filter((mark) => classShown(mark.classId) && kindShown(mark.kind));
