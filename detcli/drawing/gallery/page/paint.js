// A picture: the clean photo, with a canvas over it for the shapes. Lines keep their width on the screen at any zoom.

// Between two sets, a kind has its own line and sign as well as its colour.
const KINDS = {
  lost: { colour: "#ff7a2f", ink: "#000", sign: "−", width: 3, dash: [8, 5] },
  new: { colour: "#3db5ff", ink: "#000", sign: "+", width: 4.5, double: true },
  changed: { colour: "#ff6bd6", ink: "#000", sign: "≠", width: 3.5 },
  matched: { colour: "#6fe39b", ink: "#000", sign: "=", width: 1.75 },
  excused: { colour: "#c9ccd4", ink: "#000", sign: "~", width: 2, dash: [2, 4] },
};
const PARTNER = { colour: "#ffffff", width: 1.75, dash: [3, 3] };
const RIM = "#0006"; // keeps a line in sight on a photo of its own colour
const SMALL = 40; // screen pixels; a smaller box is hard to find

const styleOf = (mark) => KINDS[mark.kind] ?? { ...classes.get(mark.classId), width: 2 };

function pictureOf(detail) {
  const photo = element("span", "photo");
  if (detail.photo) {
    const image = Object.assign(new Image(), { loading: "lazy", alt: "", draggable: false, src: detail.photo });
    image.onerror = () => image.replaceWith(element("span", "message", "The photo is missing."));
    photo.append(image);
  }
  return element("span", "picture", photo, element("canvas", ""));
}

// Return where the photo lies in a picture. `zoom` is how much larger it is than what fits, and the point in the middle.
function placement(picture, { width, height }, zoom) {
  const room = [picture.clientWidth, picture.clientHeight];
  const [times, ...middle] = zoom ?? [1, 0, 0];
  const scale = Math.min(room[0] / width, room[1] / height) * Math.max(times, 1);
  const [left, top] = [width, height].map((side, axis) => {
    const spare = room[axis] - side * scale;
    return spare >= 0 ? spare / 2 : clamp(room[axis] / 2 - middle[axis] * scale, spare, 0);
  });
  const point = ([x, y]) => [left + x * scale, top + y * scale];
  // As in the annotated files, a box that reaches outside the photo is drawn along its edge.
  const box = ([x1, y1, x2, y2]) =>
    [
      [x1, y1],
      [x2, y2],
    ].flatMap(([x, y]) => point([clamp(x, 0, width), clamp(y, 0, height)]));
  return { room, scale, left, top, point, box };
}

// `side` picks one of two sets, `lit` is a mark to point out, and `thin` suits a thumbnail.
function paint(picture, detail, marks, { place = placement(picture, detail), side, lit, tags, thin } = {}) {
  const [photo, canvas] = picture.children;
  const [width, height] = [detail.width * place.scale, detail.height * place.scale];
  photo.style.cssText = `left: ${place.left}px; top: ${place.top}px; width: ${width}px; height: ${height}px`;
  photo.classList.toggle("pixels", place.scale > 4);
  [canvas.width, canvas.height] = place.room.map((length) => Math.round(length * devicePixelRatio));
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const onPhoto = ({ box }) => box[2] >= 0 && box[3] >= 0 && box[0] <= detail.width && box[1] <= detail.height;
  const drawn = marks
    .map((mark) => ({ ...mark, shape: side === undefined ? mark.shape : mark.shapes[side] }))
    .filter((mark) => mark.shape && onPhoto(mark.shape));
  const weakestFirst = drawn.toReversed();
  const isLit = (mark) => mark.row === lit?.row;
  // A pair that is drawn over each other has its first set's shape too, in white.
  const layers = (mark) => [
    ...(side === undefined && !thin && mark.shapes.every(Boolean) && compared ? [[mark.shapes[0], PARTNER]] : []),
    [mark.shape, styleOf(mark)],
  ];
  for (const [shape, style] of (lit ? drawn.filter(isLit) : weakestFirst).flatMap(layers)) {
    if (state.masks && shape.mask)
      paintMask(pen, place, (shape.paths ??= maskPaths(shape.mask, detail.height)), style, thin);
  }
  for (const [shape, style] of weakestFirst.flatMap(layers)) paintShape(pen, place, shape, style, thin ? 0.85 : 1);
  if (lit) {
    paintSpotlight(pen, place, place.box(lit.shape.box));
    for (const [shape, style] of drawn.filter(isLit).flatMap(layers)) paintShape(pen, place, shape, style, 1.25);
    paintTags(pen, place, drawn.filter(isLit), true);
  } else if (!thin) paintTags(pen, place, drawn, tags);
}

function paintMask(pen, place, { area, edge }, style, thin) {
  pen.save();
  pen.transform(place.scale, 0, 0, place.scale, place.left, place.top);
  Object.assign(pen, {
    strokeStyle: style.colour,
    fillStyle: `${style.colour}60`,
    lineWidth: 1.25 / place.scale,
    lineCap: "square",
  });
  if (style !== PARTNER) pen.fill(area);
  if (!thin) pen.stroke(edge);
  pen.restore();
}

function paintShape(pen, place, shape, { colour, width, dash = [], double }, weight) {
  const stroke = (path, strokeStyle, lineWidth) => Object.assign(pen, { strokeStyle, lineWidth }).stroke(path);
  const [x1, y1, x2, y2] = place.box(shape.box);
  const line = weight * Math.min(width, Math.max(1, Math.min(x2 - x1, y2 - y1) / 6)); // a small object stays in sight
  const outline = new Path2D();
  for (const corner of shape.corners?.map(place.point) ?? [
    [x1, y1],
    [x2, y1],
    [x2, y2],
    [x1, y2],
  ])
    outline.lineTo(...corner);
  outline.closePath();
  pen.setLineDash(dash.map((length) => length * weight));
  stroke(outline, RIM, line + 1.5 * weight);
  stroke(outline, colour, line);
  if (double && line > 2.5) stroke(outline, "#000", line / 3);
  pen.setLineDash([]);

  const points = shape.keypoints?.map((point) => (point[0] === null ? null : place.point(point))) ?? [];
  const bones = new Path2D();
  for (const [start, end] of run.skeletons[points.length] ?? []) {
    if (!points[start] || !points[end]) continue;
    bones.moveTo(...points[start]);
    bones.lineTo(...points[end]);
  }
  stroke(bones, RIM, 4 * weight);
  stroke(bones, colour, 2.5 * weight);
  for (const point of points.filter(Boolean)) {
    const dot = new Path2D();
    dot.arc(...point, clamp(Math.max(x2 - x1, y2 - y1) / 25, 1.5, 3.5 * weight), 0, 2 * Math.PI);
    Object.assign(pen, { fillStyle: colour }).fill(dot);
    stroke(dot, "#fff", weight);
  }
}

// Darken all but one box. Lines from the edges lead to a small one.
function paintSpotlight(pen, { room }, [x1, y1, x2, y2]) {
  const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
  const shade = new Path2D();
  shade.rect(0, 0, ...room);
  if (Math.max(x2 - x1, y2 - y1) >= SMALL) {
    shade.rect(x1, y1, x2 - x1, y2 - y1);
    Object.assign(pen, { fillStyle: "#0009" }).fill(shade, "evenodd");
    return;
  }
  const ring = `M${x - SMALL} ${y}a${SMALL} ${SMALL} 0 0 0 ${2 * SMALL} 0a${SMALL} ${SMALL} 0 0 0 ${-2 * SMALL} 0`;
  const guides = `M0 ${y}H${x - SMALL}M${x + SMALL} ${y}H${room[0]}M${x} 0V${y - SMALL}M${x} ${y + SMALL}V${room[1]}`;
  shade.addPath(new Path2D(ring));
  Object.assign(pen, { fillStyle: "#0009", strokeStyle: "#fff", lineWidth: 1.5 }).fill(shade, "evenodd");
  pen.stroke(new Path2D(ring + guides));
}
