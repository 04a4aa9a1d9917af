"use strict";
// The user's text reaches the page only as text nodes, never as markup.

const PAGE_SIZE = 60;
const CHIPS = 4;

const $ = (id) => document.getElementById(id);
const run = JSON.parse($("run").textContent);
const classes = new Map(run.classes.map(([id, name, colour]) => [id, { name, colour }]));
const frames = run.frames.map(([id, picture, width, height, total, drawn, rows]) => (
  { id, picture, width, height, total, drawn, rows }
));
const failures = run.failed.map(([id, reason]) => ({ id, reason, rows: [] }));
const state = { view: "all", classId: null, score: run.threshold, search: "", shown: [], page: 0, open: 0 };

const number = (value) => value.toLocaleString("en");
const plural = (count, noun, nouns = `${noun}s`) => `${number(count)} ${count === 1 ? noun : nouns}`;
const clamp = (value, last) => Math.max(0, Math.min(value, last));
const passes = (row) => row[1] >= state.score && (state.classId === null || row[0] === state.classId);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function named(classId) {
  const swatch = element("span", "swatch");
  swatch.style.background = classes.get(classId).colour;
  return [swatch, classes.get(classId).name];
}

function picture(frame, loading) {
  if (frame.reason !== undefined) return element("span", "message failure", frame.reason);
  const image = Object.assign(new Image(), { loading, decoding: "async", alt: frame.id, src: frame.picture });
  image.onerror = () => image.replaceWith(element("span", "message", "The picture is missing."));
  return image;
}

// The grid

function filter() {
  const wanted = (frame) => frame.id.toLowerCase().includes(state.search);
  const views = { found: [], empty: [], failed: failures.filter(wanted) };
  const done = frames.filter(wanted);
  for (const frame of done) views[frame.rows.some(passes) ? "found" : "empty"].push(frame);
  views.all = done.concat(views.failed);
  for (const button of $("views").children) {
    button.setAttribute("aria-pressed", button.dataset.view === state.view);
    button.lastElementChild.textContent = number(views[button.dataset.view].length);
  }
  state.shown = views[state.view];
  showPage(0);
}

function chips(frame) {
  if (frame.reason !== undefined) return [element("span", "failure", "failed")];
  const counts = new Map();
  for (const [classId] of frame.rows.filter(passes)) counts.set(classId, (counts.get(classId) ?? 0) + 1);
  if (!counts.size) return [frame.total ? `${number(frame.total)} filtered out` : "no detections"];
  const cut = frame.rows.length < frame.total && frame.rows[run.listed - 1][1] >= state.score;
  const list = [...counts].slice(0, CHIPS).map(([classId, count]) => (
    element("span", "", ...named(classId), count > 1 ? ` ×${count}${cut ? "+" : ""}` : "")
  ));
  return counts.size > CHIPS ? [...list, `+${counts.size - CHIPS} more`] : list;
}

function card(frame, position) {
  const node = element(
    "button", "card",
    element("span", "thumb", picture(frame, "lazy")),
    element("span", "name", frame.id),
    element("span", "chips", ...chips(frame)),
  );
  node.title = frame.id;
  node.onclick = () => showFrame(position);
  return node;
}

function showPage(page) {
  const total = state.shown.length;
  state.page = clamp(page, Math.ceil(total / PAGE_SIZE) - 1);
  const first = state.page * PAGE_SIZE;
  const end = Math.min(first + PAGE_SIZE, total);
  $("grid").replaceChildren(...state.shown.slice(first, end).map((frame, offset) => card(frame, first + offset)));
  $("nothing").hidden = total > 0;
  $("range").textContent = total ? `${number(first + 1)}–${number(end)} of ${number(total)}` : "";
  $("previous-page").disabled = first === 0;
  $("next-page").disabled = end === total;
  scrollTo(0, 0);
}

// The large view

function corners(frame, [, , x1, y1, x2, y2]) {
  const [left, right] = [x1, x2].map((x) => clamp(x, frame.width)).sort((a, b) => a - b);
  const [top, bottom] = [y1, y2].map((y) => clamp(y, frame.height)).sort((a, b) => a - b);
  return { x: left, y: top, width: right - left, height: bottom - top };
}

function tableRow(frame, row, spotlight) {
  const node = element(
    "tr", passes(row) ? "" : "filtered",
    element("td", "", ...named(row[0])),
    element("td", "", row[1].toFixed(3)),
    element("td", "", row.slice(2).join(", ")),
  );
  const { x, y, width, height } = corners(frame, row);
  const outside = `M0 0H${frame.width}V${frame.height}H0Z M${x} ${y}h${width}v${height}h${-width}Z`;
  node.tabIndex = 0;
  node.onmouseenter = node.onfocus = () => spotlight.setAttribute("d", outside);
  node.onmouseleave = node.onblur = () => spotlight.removeAttribute("d");
  return node;
}

function notes(frame) {
  if (frame.reason !== undefined) return ["This frame failed, and is not in the results."];
  const weak = frame.total - frame.drawn;
  return [
    !frame.total && "No detections.",
    frame.total && "Point at a row to find its box.",
    weak && `${number(weak)} under ${run.threshold} ${weak === 1 ? "is" : "are"} not in the picture. ` +
      "A lower score filter shows them dashed.",
    frame.rows.length < frame.total && `Listed: the best ${run.listed}, and each other class's best.`,
  ].filter(Boolean);
}

function showFrame(position) {
  state.open = clamp(position, state.shown.length - 1);
  const frame = state.shown[state.open];
  const failed = frame.reason !== undefined;
  const overlay = shape("svg", { viewBox: `0 0 ${frame.width ?? 1} ${frame.height ?? 1}` });
  for (const row of frame.rows.filter((row) => row[1] < run.threshold && passes(row))) {
    overlay.append(shape("rect", { ...corners(frame, row), stroke: classes.get(row[0]).colour }));
  }
  const spotlight = overlay.appendChild(shape("path", {}));
  overlay.style.pointerEvents = "none";
  $("stage").replaceChildren(picture(frame, "eager"), overlay);
  $("frame-id").textContent = frame.id;
  $("frame-size").textContent = failed ? "" : `${frame.width} × ${frame.height} · ${plural(frame.total, "detection")}`;
  $("position").textContent = `${number(state.open + 1)} of ${number(state.shown.length)}`;
  $("rows").replaceChildren(...frame.rows.map((row) => tableRow(frame, row, spotlight)));
  $("rows").parentElement.hidden = !frame.rows.length;
  $("notes").textContent = notes(frame).join(" ");
  $("previous").disabled = state.open === 0;
  $("next").disabled = state.open === state.shown.length - 1;
  if (!$("viewer").open) $("viewer").showModal();
}

function returnToGrid() {
  const page = Math.floor(state.open / PAGE_SIZE);
  if (page !== state.page) showPage(page);
  $("grid").children[state.open % PAGE_SIZE]?.focus();
}

// The controls

function narrow(change) {
  Object.assign(state, change);
  if (state.view === "all") state.view = "found";
  filter();
}

function setScore(source) {
  if (Number.isNaN(source.valueAsNumber)) return;
  const slid = source === $("score");
  const score = slid ? Number(source.valueAsNumber.toFixed(2)) : source.valueAsNumber;
  $(slid ? "score-number" : "score").value = score;
  narrow({ score });
}

function onKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (step === undefined) return;
  if ($("viewer").open) {
    showFrame(state.open + step);
  } else if (state.shown.length > PAGE_SIZE) {
    showPage(state.page + step);
  } else {
    return;
  }
  event.preventDefault();
}

function start() {
  const total = frames.reduce((sum, frame) => sum + frame.total, 0);
  const counts = [plural(frames.length, "frame"), plural(total, "detection"), plural(classes.size, "class", "classes")];
  $("summary").textContent = `${counts.join(" · ")} · drawn from score ${run.threshold}`;
  for (const [id, { name }] of [...classes].sort((a, b) => a[1].name.localeCompare(b[1].name, "en", { numeric: true }))) {
    $("class").append(new Option(name, id));
  }
  $("score").max = Math.ceil(frames.reduce((best, frame) => Math.max(best, frame.rows[0]?.[1] ?? 0), 1));
  $("score").value = $("score-number").value = state.score;
  $("views").lastElementChild.classList.toggle("alarm", failures.length > 0);

  for (const button of $("views").children) {
    button.onclick = () => {
      state.view = button.dataset.view;
      filter();
    };
  }
  $("class").onchange = ({ target }) => narrow({ classId: target.value === "" ? null : Number(target.value) });
  $("score").oninput = $("score-number").oninput = ({ target }) => setScore(target);
  $("search").oninput = ({ target }) => {
    state.search = target.value.trim().toLowerCase();
    filter();
  };
  $("previous-page").onclick = () => showPage(state.page - 1);
  $("next-page").onclick = () => showPage(state.page + 1);
  $("previous").onclick = () => showFrame(state.open - 1);
  $("next").onclick = () => showFrame(state.open + 1);
  $("close").onclick = () => $("viewer").close();
  $("viewer").onclose = returnToGrid;
  document.onkeydown = onKey;
  filter();
}

start();
