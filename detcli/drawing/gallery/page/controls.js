// The score, the tabs and the toggles, with their counts.

const TOGGLES = ["tags", "masks", "apart"];
const tabs = new Map();
const kindButtons = new Map();
const classRows = new Map();

const sum = (counted) => counted.reduce((total, { count }) => total + count, 0);
const toggled = (list, item) => (list.includes(item) ? list.filter((each) => each !== item) : [...list, item]);

function sumBy(counted, key) {
  const sums = new Map();
  for (const each of counted) sums.set(each[key], (sums.get(each[key]) ?? 0) + each.count);
  return sums;
}

function showCount(node, pressed, text) {
  node.setAttribute("aria-pressed", pressed);
  node.lastChild.textContent = text;
}

function summaryOf(counted) {
  const kinds = sumBy(counted, "kind");
  const [matched, lost, fresh] = ["matched", "lost", "new"].map((kind) => kinds.get(kind) ?? 0);
  const share = (others) => (matched + others ? (matched / (matched + others)).toFixed(3) : "–");
  return {
    run: `${number(sum(counted))} of ${plural(sum(totals(scoreRange.lowest)), "detection")} shown`,
    compare: `worst first · A: ${run.sources[0]} · B: ${run.sources[1]}`,
    eval: `worst first · precision ${share(fresh)} · recall ${share(lost)} at IoU 0.5`,
  }[run.subject];
}

// `counted` is what reaches the score: in all frames, or in the one that is open.
function renderCounts(counted, present) {
  const ofClasses = counted.filter((each) => classShown(each.classId));
  const byKind = sumBy(ofClasses, "kind");
  const byClass = sumBy(
    counted.filter((each) => kindShown(each.kind)),
    "classId",
  );
  for (const [kind, node] of kindButtons) showCount(node, kindShown(kind), number(byKind.get(kind) ?? 0));
  const text = $("find-class").value.trim().toLowerCase();
  for (const [classId, { node, box, count }] of classRows) {
    box.checked = classShown(classId);
    count.textContent = number(byClass.get(classId) ?? 0);
    node.classList.toggle("faint", !byClass.get(classId));
    node.hidden =
      !classes.get(classId).name.toLowerCase().includes(text) || (present !== null && !present.has(classId));
  }
  $("summary").textContent = `${plural(run.frames, "frame")} · ${summaryOf(ofClasses)}`;
}

function renderControls(views) {
  for (const [view, node] of tabs)
    showCount(node, view === currentView(), indexLoaded() ? number(views[view].length) : "…");
  for (const name of TOGGLES) $(name).setAttribute("aria-pressed", state[name]);
  $("open-classes").textContent = state.only === null ? "Classes" : `Classes ${state.only.length}/${classes.size}`;
  $("score").value = state.score / 1000;
  if (document.activeElement !== $("score-number")) $("score-number").value = scoreOf(state.score);
  if ($("search").value !== state.find) $("search").value = state.find;
}

function classRow(classId) {
  const { name, colour } = classes.get(classId);
  const choose = (only) => chooseClasses(only.length === classes.size ? null : only);
  const box = Object.assign(element("input", ""), { type: "checkbox" });
  if (!compared) box.style.accentColor = colour;
  box.onchange = () => choose(toggled(state.only ?? [...classes.keys()], classId));
  const count = element("span", "count");
  const label = Object.assign(element("label", "", box, element("span", "label", name), count), { title: name });
  const only = button("link only", () => choose([classId]), "only");
  only.setAttribute("aria-label", `Show only ${name}`);
  return { box, count, node: element("li", "", label, only) };
}

// On a wide screen the classes are always in sight, and only the focus moves.
function showClasses(open) {
  $("open-classes").setAttribute("aria-expanded", document.body.classList.toggle("choosing", open));
  $(open ? "all-classes" : "open-classes").focus({ preventScroll: open });
}

function startControls() {
  $("heading").textContent = WORDS.heading;
  const names = {
    all: "All",
    found: WORDS.found,
    empty: WORDS.empty,
    ...(run.failed + run.lone ? { failed: WORDS.failed } : {}),
  };
  for (const [view, name] of Object.entries(names)) {
    tabs.set(
      view,
      button(view, () => narrow({ show: view }), `${name} `, element("span", "count")),
    );
  }
  for (const [kind, name] of Object.entries(WORDS.kinds ?? {})) {
    if (["excused", "changed"].includes(kind) && !groups.some((group) => group.kind === kind)) continue;
    kindButtons.set(
      kind,
      button(
        kind,
        () => narrow({ hide: toggled(state.hide, kind) }),
        swatch(KINDS[kind]),
        `${name} `,
        element("span", "count"),
      ),
    );
  }
  const often = sumBy(totals(state.score), "classId");
  for (const classId of [...classes.keys()].sort((a, b) => often.get(b) - often.get(a)))
    classRows.set(classId, classRow(classId));
  $("views").append(...tabs.values());
  $("kinds").append(...kindButtons.values());
  for (const { node } of classRows.values()) $("class-list").append(node);
  $("kinds").hidden = $("apart").hidden = !compared;
  $("masks").hidden = !run.hasMasks;

  Object.assign($("score"), { min: scoreRange.lowest / 1000, max: scoreRange.highest / 1000 });
  $("score").oninput = $("score-number").oninput = ({ target }) => {
    if (Number.isFinite(target.valueAsNumber)) narrow({ score: Math.round(target.valueAsNumber * 1000) });
  };
  $("score-number").onblur = ({ target }) => {
    target.value = scoreOf(state.score);
  };
  $("search").oninput = ({ target }) => narrow({ find: target.value });
  $("find-class").oninput = render;
  $("all-classes").onclick = () => chooseClasses(null);
  $("no-classes").onclick = () => chooseClasses([]);
  $("open-classes").onclick = () => showClasses(!$("close-classes").checkVisibility());
  $("close-classes").onclick = () => showClasses(false);
  for (const name of TOGGLES) $(name).onclick = () => change({ [name]: !state[name] });
  $("previous-page").onclick = () => turnPage(-1);
  $("next-page").onclick = $("more").onclick = () => turnPage(1);
}
