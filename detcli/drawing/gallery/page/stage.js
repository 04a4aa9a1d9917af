// The large picture, or two side by side: zooming, panning, and pointing at a box.

const CLOSEST = 64; // screen pixels for one of the photo's
const SLACK = 5; // screen pixels by which a click may move, or miss a box
const SWIPE = 60; // screen pixels

const stage = { detail: null, marks: [], pointedRow: null, pointers: new Map(), start: null, dragged: false };

const pictures = () => [...$("panes").querySelectorAll(".picture")];
const stagePlace = (zoom = state.zoom) => placement(pictures()[0], stage.detail, zoom);

function renderStage(detail, marks) {
  const sides = compared && state.apart ? [0, 1] : [undefined];
  if (detail !== stage.detail || pictures().length !== sides.length) {
    const caption = (side) =>
      side === undefined
        ? []
        : [element("span", "caption", WORDS.sides[side], element("span", "", `: ${run.sources[side]}`))];
    $("panes").replaceChildren(...sides.map((side) => element("div", "pane", pictureOf(detail), ...caption(side))));
    stage.pointedRow = null;
  }
  Object.assign(stage, { detail, marks });
  $("zoom").hidden = false;
  paintStage();
}

function showOnStage(message) {
  Object.assign(stage, { detail: null, marks: [] });
  $("panes").replaceChildren(message);
  $("zoom").hidden = true;
}

function isWhollyInSight({ shape }) {
  const { box, room } = stagePlace();
  return box(shape.box).every((edge, at) => edge >= -1 && edge <= room[at % 2] + 1);
}

function paintStage() {
  if (!stage.detail) return;
  const [pointed, pinned] = [stage.pointedRow, state.row].map((row) => stage.marks.find((mark) => mark.row === row));
  const zoom = pointed && !isWhollyInSight(pointed) ? null : state.zoom; // only while the row is pointed at
  const place = stagePlace(zoom);
  const pinInSight = pinned && overlap(place.box(pinned.shape.box), [-1, -1, ...place.room]);
  pictures().forEach((picture, side, all) => {
    paint(picture, stage.detail, stage.marks, {
      place,
      side: all.length > 1 ? side : undefined,
      lit: pointed ?? (pinInSight ? pinned : undefined),
      tags: state.tags,
    });
  });
  $("zoom-fit").textContent = zoom ? `${Math.round(place.scale * 100)}%` : "Fit";
  $("panes").classList.toggle("zoomed", state.zoom !== null);
}

function pointAt(row) {
  stage.pointedRow = row;
  paintStage();
}

// Zoom by `factor` about a point of the picture, and move that point by `shift`.
function zoomBy(factor, about, shift = [0, 0]) {
  if (!stage.detail) return;
  const { room, scale, left, top } = stagePlace();
  const fit = stagePlace(null).scale;
  const times = clamp((scale / fit) * factor, 1, Math.max(CLOSEST / fit, 2));
  const middle = [left, top].map((start, axis) => {
    const point = about?.[axis] ?? room[axis] / 2;
    return (point - start) / scale + (room[axis] / 2 - point - shift[axis]) / (fit * times);
  });
  remember({ zoom: times > 1.001 ? [times, ...middle].map((value) => Number(value.toFixed(3))) : null });
  pointAt(null);
}

// Return a zoom at which a box is easy to see.
function zoomFor({ box }) {
  const place = stagePlace(null);
  const [x1, y1, x2, y2] = place.box(box);
  const longest = Math.max(x2 - x1, y2 - y1, 1);
  const times = Math.min(Math.min(...place.room) / 4 / longest, CLOSEST / 4 / place.scale);
  const zoom = [times, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2].map((value) => Number(value.toFixed(3)));
  return longest < SMALL && times > 1 ? zoom : null;
}

function inPicture({ clientX, clientY, target }) {
  const { left, top } = target.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

// Return the smallest box under the pointer.
function markAt(event) {
  const [x, y] = inPicture(event);
  const place = stagePlace();
  const side = pictures().length > 1 ? pictures().indexOf(event.target.parentNode) : null;
  const area = ({ shape: { box } }) => (box[2] - box[0]) * (box[3] - box[1]);
  return stage.marks
    .filter((mark) => side === null || mark.shapes[side])
    .filter(({ shape }) => overlap(place.box(shape.box), [x - SLACK, y - SLACK, x + SLACK, y + SLACK]))
    .sort((one, other) => area(one) - area(other))[0];
}

// One pointer pans. With two, their middle pans and their distance zooms.
function onPointerMove(event) {
  if (!stage.pointers.has(event.pointerId)) return;
  const measure = () => {
    const [one, other = one] = stage.pointers.values();
    return {
      middle: [0, 1].map((axis) => (one[axis] + other[axis]) / 2),
      apart: Math.hypot(one[0] - other[0], one[1] - other[1]),
    };
  };
  const before = measure();
  stage.pointers.set(event.pointerId, inPicture(event));
  const now = measure();
  stage.dragged ||= Math.hypot(now.middle[0] - stage.start[0], now.middle[1] - stage.start[1]) > SLACK;
  if (stage.dragged)
    zoomBy(
      now.apart / before.apart || 1,
      before.middle,
      [0, 1].map((axis) => now.middle[axis] - before.middle[axis]),
    );
}

function onPointerUp(event) {
  if (!stage.pointers.delete(event.pointerId) || event.type === "pointercancel") return;
  const across = inPicture(event)[0] - stage.start[0];
  if (!stage.dragged) pin(markAt(event), false);
  else if (event.pointerType === "touch" && !stage.pinched && !state.zoom && Math.abs(across) > SWIPE)
    stepFrame(-Math.sign(across));
}

function startStage() {
  const onCanvas = (handle) => (event) => event.target.matches("canvas") && handle(event);
  $("panes").onpointerdown = onCanvas((event) => {
    if (event.button) return;
    event.target.setPointerCapture(event.pointerId);
    if (event.isPrimary) stage.pointers.clear();
    stage.pointers.set(event.pointerId, inPicture(event));
    Object.assign(stage, { start: inPicture(event), dragged: !event.isPrimary, pinched: !event.isPrimary });
  });
  $("panes").onpointermove = onPointerMove;
  $("panes").onpointerup = $("panes").onpointercancel = onPointerUp;
  $("panes").onwheel = onCanvas((event) => {
    event.preventDefault();
    zoomBy(Math.exp(-clamp(event.deltaY, -120, 120) / (event.ctrlKey ? 100 : 400)), inPicture(event)); // Ctrl: a touchpad's pinch
  });
  $("panes").ondblclick = onCanvas((event) => zoomBy(state.zoom ? 0 : 4, inPicture(event)));
  $("zoom-in").onclick = () => zoomBy(1.5);
  $("zoom-out").onclick = () => zoomBy(1 / 1.5);
  $("zoom-fit").onclick = () => zoomBy(0);
  new ResizeObserver(paintStage).observe($("panes"));
}
