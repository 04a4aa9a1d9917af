// What the score, the classes and the kinds leave in view.

const classShown = (classId) => state.only === null || state.only.includes(classId);
const kindShown = (kind) => !state.hide.includes(kind);

// Until a tab is chosen, choosing classes shows the frames that have them.
const currentView = () => state.show ?? (state.only === null ? "all" : "found");

// Return the frames of each tab.
function filterFrames() {
  const wanted = groups.map((group) => classShown(group.classId) && kindShown(group.kind));
  const { score } = state;
  const text = state.find.trim().toLowerCase();
  const hasSome = (spans) => {
    for (let at = 0; at < spans.length; at += 3) {
      const above = spans[at + 1] - score;
      if (wanted[spans[at]] && above >= 0 && (spans[at + 2] === 0 || above < spans[at + 2])) return true;
    }
    return false;
  };
  const views = {
    all: text ? frames.filter((frame) => frame.id.toLowerCase().includes(text)) : frames,
    found: [],
    empty: [],
    failed: [],
  };
  for (const frame of views.all)
    views[frame.error !== undefined || frame.onlyIn ? "failed" : hasSome(frame.spans) ? "found" : "empty"].push(frame);
  return views;
}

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
