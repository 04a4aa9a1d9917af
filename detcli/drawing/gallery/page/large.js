// The large view: one frame, with a table of its boxes.

const large = { frame: null, detail: null, chosen: null };

function openFrame(frame) {
  large.chosen = frame; // annotations may give two frames one id
  change({ frame: frame.id, row: null, zoom: null });
}

// Go back to the grid, at the page that has this frame.
function closeFrame() {
  const at = filterFrames()[currentView()].indexOf(large.frame);
  change({ frame: null, row: null, zoom: null, page: at < 0 ? state.page : Math.floor(at / PAGE_SIZE) + 1 });
}

// The open frame stays open when the filters no longer pass it, so its neighbours are found by its place in the order.
function neighbours(shown) {
  const side = (frame) => inOrder(frame, large.frame);
  return [shown.findLast((frame) => side(frame) < 0), shown.find((frame) => side(frame) > 0)];
}

function stepFrame(step) {
  const shown = filterFrames()[currentView()];
  const frame = Number.isFinite(step) ? neighbours(shown)[step < 0 ? 0 : 1] : shown.at(step < 0 ? 0 : -1);
  if (frame && frame !== large.frame) openFrame(frame);
}

// Keep a box lit, or let go of it if it is pinned already. From the table, the picture also moves to show it.
function pin(mark, fromTable) {
  const row = mark && mark.row !== state.row ? mark.row : null;
  stage.pointedRow = null;
  change(fromTable ? { row, zoom: row === null ? null : zoomFor(mark.shape) } : { row });
  $("rows").querySelector(".pinned")?.focus();
}

function stepRow(step) {
  const at = stage.marks.findIndex((mark) => mark.row === state.row);
  const mark = at < 0 ? stage.marks.at(step < 0 ? -1 : 0) : stage.marks[at + step];
  if (mark) pin(mark, true);
}

function rowOf(mark) {
  const known = classes.get(mark.classId);
  const shapes = { run: [mark.shape], compare: mark.item.shapes, eval: mark.item.shapes.slice(1) }[run.subject];
  const node = element(
    "tr",
    mark.row === state.row ? "pinned" : "",
    element("td", "class", swatch(KINDS[mark.kind] ?? known), known.name),
    ...shapes.map((shape) =>
      element(
        "td",
        shape?.level >= state.score ? "" : "faint",
        shape ? (Math.floor(shape.level) / 1000).toFixed(3) : "–",
      ),
    ),
    element("td", "box", mark.shape.written.map(Math.round).join(", ")),
  );
  return Object.assign(node, {
    tabIndex: 0,
    title: WORDS.kinds?.[mark.kind] ?? "",
    onclick: () => pin(mark, true),
    onkeydown: ({ key }) => key === "Enter" && pin(mark, true),
    onfocus: () => mark.row !== state.row && pointAt(mark.row),
    // Not "enter": a row that scrolls under a resting pointer must not take the light from the pinned one.
    onpointermove: (event) =>
      event.pointerType === "mouse" && (event.movementX || event.movementY) && pointAt(mark.row),
    onpointerleave: () => pointAt(null),
    onblur: () => pointAt(null),
  });
}

function notesOf(detail, passing, marks) {
  const weak = detail.items.length - passing.length;
  const hidden = passing.length - marks.length;
  return [
    ...loneNote(large.frame),
    element("strong", "", detail.items.length ? `${number(marks.length)} shown` : "No detections"),
    ...(weak
      ? [button("link", () => narrow({ score: scoreRange.lowest }), `${number(weak)} under ${scoreOf(state.score)}`)]
      : []),
    ...(hidden ? [button("link", () => narrow({ only: null, hide: [] }), `${number(hidden)} turned off`)] : []),
  ];
}

function loadLarge(frame) {
  Object.assign(large, { frame, detail: null, fault: frame.error === undefined ? null : frame });
  const arrived = (news) => {
    if (large.frame !== frame) return;
    Object.assign(large, news);
    render();
    $("table").scrollTop = 0;
    $("rows").querySelector(".pinned")?.scrollIntoView({ block: "nearest" });
  };
  if (!large.fault)
    loadDetail(frame).then(
      (detail) => arrived({ detail }),
      (error) => arrived({ fault: { error: error.message } }),
    );
}

// Draw the frame, and return what reaches the score in it; null while it loads, and the last frame is still in sight.
function renderLarge(frame, shown) {
  if (frame !== large.frame) loadLarge(frame);
  const { detail, fault } = large;
  const at = shown.indexOf(frame);
  $("position").textContent = `${at < 0 ? "–" : number(at + 1)} of ${number(shown.length)}`;
  [$("previous").disabled, $("next").disabled] = neighbours(shown).map((each) => !each);
  if (!detail && !fault) return null;
  const passing = detail ? sortOut(detail) : [];
  const marks = inView(passing);
  $("frame-id").textContent = frame.id;
  $("frame-size").textContent = detail ? `${detail.width} × ${detail.height}` : "";
  $("details").hidden = !detail;
  $("notes").replaceChildren(...(detail ? notesOf(detail, passing, marks) : []));
  stage.detail = stage.detail === detail ? detail : null;
  $("rows").replaceChildren(...marks.map(rowOf));
  if (detail) renderStage(detail, marks);
  else showOnStage(failure(fault));
  return passing;
}

function leaveLarge() {
  cards.get(large.frame)?.node.focus();
  large.frame = null;
  showOnStage("");
  $("rows").replaceChildren();
}

function startLarge() {
  $("columns").append(...["Class", ...WORDS.scores, "x1, y1, x2, y2"].map((name) => element("th", "", name)));
  $("previous").onclick = () => stepFrame(-1);
  $("next").onclick = () => stepFrame(1);
  $("close").onclick = closeFrame;
  startStage();
}
