// The grid of thumbnails, a page at a time.

const PAGE_SIZE = 60;
const CHIPS = 5;
const ID_TAIL = 8; // characters that stay when an id is shortened, as numbered ids differ at the end

let cards = new Map(); // of the frames on the page

function cardOf(frame) {
  const letters = [...frame.id];
  const name = element(
    "span",
    "name",
    ...[letters.slice(0, -ID_TAIL), letters.slice(-ID_TAIL)].map((part) => element("span", "", part.join(""))),
  );
  const card = { frame, thumb: element("span", "thumb"), chips: element("span", "chips") };
  card.node = Object.assign(
    button("card", () => openFrame(frame), card.thumb, name, card.chips),
    { title: frame.id },
  );
  const fail = (fault) => {
    card.thumb.append(failure(fault));
    card.chips.append(element("span", "failure", frame.error === undefined ? "" : "failed"));
  };
  if (frame.error !== undefined) fail(frame);
  else {
    loadDetail(frame).then(
      (detail) => {
        card.detail = detail;
        card.thumb.append(pictureOf(detail));
        paintCard(card);
      },
      (error) => fail({ error: error.message }),
    );
  }
  return card;
}

const loneNote = ({ onlyIn }) => (onlyIn ? [element("span", "failure", `only in ${onlyIn}`)] : []);

function chipsOf(marks, detail) {
  if (!marks.length) return [detail.items.length ? `${number(detail.items.length)} filtered out` : "no detections"];
  const chips = [...countBy(marks, (mark) => (compared ? mark.kind : mark.classId))].map(([key, count]) =>
    compared
      ? element("span", "", swatch(KINDS[key]), `${number(count)} ${WORDS.kinds[key]}`)
      : element("span", "", swatch(classes.get(key)), classes.get(key).name, count > 1 ? ` ×${number(count)}` : ""),
  );
  return chips.length > CHIPS + 1
    ? [...chips.slice(0, CHIPS), element("span", "", `+${chips.length - CHIPS} classes`)]
    : chips;
}

function paintCard({ frame, thumb, chips, detail, inSight }) {
  if (!detail) return;
  const marks = inView(sortOut(detail));
  chips.replaceChildren(...loneNote(frame), ...chipsOf(marks, detail));
  if (inSight) paint(thumb.firstChild, detail, marks, { thin: true });
}

// Only the cards near the screen are drawn, which keeps the slider quick.
const watcher = new IntersectionObserver(
  (entries) => {
    for (const card of cards.values()) {
      const entry = entries.findLast(({ target }) => target === card.node);
      if (entry) card.inSight = entry.isIntersecting;
      if (entry?.isIntersecting) paintCard(card);
    }
  },
  { rootMargin: "300px" },
);

const lastPage = (shown) => Math.max(1, Math.ceil(shown.length / PAGE_SIZE));

function renderGrid(shown) {
  const page = clamp(state.page, 1, lastPage(shown));
  const first = (page - 1) * PAGE_SIZE;
  const listed = shown.slice(first, first + PAGE_SIZE);
  const before = [...cards.keys()];
  if (listed.length !== before.length || listed.some((frame, at) => frame !== before[at])) {
    cards = new Map(listed.map((frame) => [frame, cards.get(frame) ?? cardOf(frame)]));
    $("grid").replaceChildren(...[...cards.values()].map((card) => card.node));
    watcher.disconnect();
    for (const card of cards.values()) watcher.observe(card.node);
  }
  cards.forEach(paintCard);
  if (indexLoaded())
    // until then a frame may yet match, or the message says why the index is missing
    Object.assign($("nothing"), { hidden: listed.length > 0, textContent: "No frame matches these filters." });
  $("range").textContent = listed.length
    ? `${number(first + 1)}–${number(first + listed.length)} of ${number(shown.length)}`
    : "";
  $("previous-page").disabled = page === 1;
  $("next-page").disabled = $("more").hidden = page === lastPage(shown);
}

function turnPage(step) {
  const shown = filterFrames()[currentView()];
  const page = clamp(Math.min(state.page, lastPage(shown)) + step, 1, lastPage(shown));
  if (page === state.page) return;
  change({ page });
  if (!document.activeElement.closest("header")) $("grid").firstChild.focus();
  scrollTo(0, 0);
}
