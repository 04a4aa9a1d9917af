// Tags. They stay off each other and off small boxes, so in a crowd some are left out until the zoom makes room.

const TAG_HEIGHT = 17;
const MOST_TRIED = 300; // more than a screen has room for
const ROOM_FOR_A_TAG = 10000; // screen pixels; keeps a small picture from filling up with tags
const CROWD = 30; // boxes in sight, from which tags keep off larger boxes too
const LONGEST_NAME = 40;

const overlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

function tagText(mark) {
  const { name } = classes.get(mark.classId);
  const score = mark.shape.level < ALWAYS ? (Math.round(mark.shape.level / 10) / 100).toFixed(2) : "";
  const words = [KINDS[mark.kind]?.sign, name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name, score];
  return words.filter(Boolean).join(" ");
}

// Yield the places for a tag of this width, inside the picture: at the corners of a box, or of a rotated one.
function* tagPlaces(place, shape, width) {
  const [x1, y1, x2, y2] = place.box(shape.box);
  const corners = shape.corners?.map(place.point).sort((a, b) => a[1] - b[1]);
  const starts = corners
    ? corners.map(([x, y], rank) => [x - width / 2, rank < 2 ? y - TAG_HEIGHT : y])
    : [
        [x1 - 1, y1 - TAG_HEIGHT],
        [x2 - width + 1, y1 - TAG_HEIGHT],
        [x1 - 1, y2],
        [x2 - width + 1, y2],
        [x2, y1],
        [x1 - width, y1],
      ];
  for (const [x, y] of starts) {
    const [left, top] = [clamp(x, 0, place.room[0] - width), clamp(y, 0, place.room[1] - TAG_HEIGHT)];
    yield [left, top, left + width, top + TAG_HEIGHT];
  }
}

// Marks choose their places in turn. Without `words`, or room for them, a lost or new box still gets its sign.
function paintTags(pen, place, marks, words) {
  Object.assign(pen, { font: "600 12px system-ui, sans-serif", textBaseline: "middle" });
  const inSight = marks
    .filter((mark) => overlap(place.box(mark.shape.box), [-1, -1, ...place.room]))
    .slice(0, MOST_TRIED);
  const taken = inSight
    .map((mark) => place.box(mark.shape.box))
    .filter(([x1, y1, x2, y2]) => Math.max(x2 - x1, y2 - y1) < (inSight.length > CROWD ? 5 : 2) * SMALL);
  let spare = words ? (place.room[0] * place.room[1]) / ROOM_FOR_A_TAG : 0;
  for (const mark of inSight) {
    const { colour, ink, sign } = styleOf(mark);
    const needsSign = ["lost", "new", "changed"].includes(mark.kind);
    for (const text of [spare > 0 && tagText(mark), needsSign && sign].filter(Boolean)) {
      const width = pen.measureText(text).width + 8;
      const spot = [...tagPlaces(place, mark.shape, width)].find(
        (each) => !taken.some((other) => overlap(each, other)),
      );
      if (!spot) continue;
      taken.push(spot);
      spare -= 1;
      Object.assign(pen, { fillStyle: colour }).fillRect(spot[0], spot[1], width, TAG_HEIGHT);
      Object.assign(pen, { fillStyle: ink }).fillText(text, spot[0] + 4, spot[1] + TAG_HEIGHT / 2 + 1);
      break;
    }
  }
}
