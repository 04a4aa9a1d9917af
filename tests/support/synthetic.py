"""Made-up detectors of many families, written from the formulas and sharing no code with detcli.

Objects are planted in the input. Each row is given a box and scores as a trained model might give them, and those are
then encoded as the family's head would. So the right detections are known without decoding anything.
"""

import json
import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

PHOTOS = [(640, 480), (375, 500), (800, 450), (500, 400), (480, 640), (1000, 600)]
YOLOV5 = [[(10, 13), (16, 30), (33, 23)], [(30, 61), (62, 45), (59, 119)], [(116, 90), (156, 198), (373, 326)]]


def logit(p):
    p = np.clip(p, 1e-7, 1 - 1e-7)
    return np.log(p / (1 - p))


def corners(boxes):
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], axis=-1)


def overlap(a, b):
    """The IoU of xyxy boxes, which broadcast."""
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(axis=-1)
    return shared / ((a[..., 2:] - a[..., :2]).prod(axis=-1) + (b[..., 2:] - b[..., :2]).prod(axis=-1) - shared)


def stretched(side, *ratios):
    return [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]


def squares(*levels):
    return [[(side, side) for side in level] for level in levels]


def tensorflow_ssd(side, low=0.2, high=0.95):
    scales = [side * (low + (high - low) * at / 5) for at in range(6)] + [side]
    shapes = [stretched(a, 1, 2, 0.5, 3, 0.3333) + stretched(math.sqrt(a * b), 1) for a, b in pairwise(scales)]
    return [stretched(0.1 * side, 1) + stretched(scales[0], 2, 0.5), *shapes[1:]]


def octaves(strides, scale):
    return [[box for at in range(3) for box in stretched(scale * s * 2 ** (at / 3), 1, 2, 0.5)] for s in strides]


@dataclass(kw_only=True)
class Detector:
    size: tuple
    strides: tuple
    coding: str  # offsets, grid, yolov5, yolov3, distance, dfl, linear, centres or corners
    outputs: tuple  # each output's parts, from: box, object, scores, points
    shapes: list | None = None  # each level's anchors, as (width, height); None for one point a cell
    classes: int = 3
    layout: str = "NC"  # any but NC, CN and flat gives each level its own tensors
    split: bool = False  # so does this
    by_anchor: bool = False  # a level's rows go by anchor, then cell
    even: bool = False  # the cells divide the input evenly, and not by the stride
    offset: float = 0.5
    y_first: bool = False
    variances: tuple = (0.1, 0.2)
    bins: int = 16
    normalized: bool = False
    logits: bool = False
    background: str | None = None  # softmax, or dead: a first column that is always low
    points: int = 0
    resize: str = "stretch"
    dtype: str = "float32"
    threshold: float = 0.3
    limit: float = 0.45
    quantization: dict = field(default_factory=dict)  # by tensor name, once `write` has run

    def __post_init__(self):
        self.grids = [tuple(math.ceil(side / stride) for side in self.size) for stride in self.strides]
        table = []
        for level, (stride, (across, down)) in enumerate(zip(self.strides, self.grids, strict=True)):
            step = (self.size[0] / across, self.size[1] / down) if self.even else (stride, stride)
            for y in range(down):
                for x in range(across):
                    centre = ((x + self.offset) * step[0], (y + self.offset) * step[1])
                    table += [(*centre, *shape, stride, level) for shape in self._shapes(level)]
        table = np.array(table)
        self.anchors, self.row_strides, self.levels = table[:, :4], table[:, 4:5], table[:, 5]

    def _shapes(self, level):
        return self.shapes[level] if self.shapes else [(4 * self.strides[level],) * 2]

    def placement(self, photo):
        """Return where a photo starts in the input, and its size there."""
        size, photo = np.array(self.size, float), np.array(photo, float)
        inner = size if self.resize == "stretch" else photo * (size / photo).min()
        return (size - inner) / 2 * (self.resize == "letterbox"), inner

    def plant(self, random, photo, count):
        """Return objects (cxcywh) that lie apart in the photo, each about as large as some anchor."""
        start, inner = self.placement(photo)
        objects = []
        for _ in range(20 * count):
            shapes = self._shapes(random.integers(len(self.strides)))
            sides = np.array(shapes[random.integers(len(shapes))]) * np.exp(random.normal(0, 0.15, 2))
            if (sides < 0.95 * inner).all() and len(objects) < count:
                box = np.append(start + sides / 2 + random.random(2) * (inner - sides), sides)
                if all(overlap(corners(box), corners(other)) < 0.1 for other in objects):
                    objects.append(box)
        return np.array(objects)

    def respond(self, random, objects):
        """Return each row's box (cxcywh), its confidence and its class."""
        anchors, rows = self.anchors, len(self.anchors)
        reach = self.row_strides * {"yolov5": 0.95, "yolov3": 0.48}.get(self.coding, 1.5)
        boxes = np.hstack([anchors[:, :2] + random.uniform(-0.3, 0.3, (rows, 2)) * reach, anchors[:, 2:]])
        boxes[:, 2:] *= np.exp(random.normal(0, 0.12, (rows, 2)))
        confidence, classes = np.exp(random.normal(-6.5, 0.7, rows)), random.integers(self.classes, size=rows)
        for box in objects:
            apart = abs(anchors[:, :2] - box[:2])
            fit = np.exp(
                -np.square(np.log(anchors[:, 2:] / box[2:])).sum(axis=1) - np.square(apart / box[2:]).sum(axis=1) * 5
            )
            near = (apart < (box[2:] * 0.45 if self.coding in ("distance", "dfl", "offsets") else reach)).all(axis=1)
            fit *= near & (abs(np.log(anchors[:, 2:] / box[2:])) < 1).all(axis=1)
            if not fit.any():
                continue
            score = fit / fit.max() * random.uniform(0.7, 0.95) * random.uniform(0.85, 1, rows)
            seen = score > np.maximum(confidence, 0.05)
            error = random.normal(0, 0.015, (seen.sum(), 4))
            boxes[seen] = np.hstack(
                [box[:2] + error[:, :2] * np.minimum(box[2:], reach[seen]), box[2:] * np.exp(error[:, 2:])]
            )
            confidence[seen], classes[seen] = score[seen], random.integers(self.classes)
        return boxes, confidence, classes

    def encode(self, boxes):
        anchors, strides = self.anchors, self.row_strides
        moved, grown = boxes[:, :2] - anchors[:, :2], boxes[:, 2:] / anchors[:, 2:]
        sides = np.hstack([boxes[:, 2:] / 2 - moved, boxes[:, 2:] / 2 + moved]) / strides
        unit = np.tile(self.size, 2) if self.normalized else 1
        codes = {
            "offsets": lambda: np.hstack(
                [moved / anchors[:, 2:] / self.variances[0], np.log(grown) / self.variances[1]]
            ),
            "grid": lambda: np.hstack([moved / strides, np.log(boxes[:, 2:] / strides)]),
            "yolov5": lambda: logit(np.hstack([moved / strides / 2 + 0.5, np.sqrt(grown) / 2])),
            "yolov3": lambda: np.hstack([logit(moved / strides + 0.5), np.log(grown)]),
            "distance": lambda: sides,
            "dfl": lambda: -np.square(np.arange(self.bins) - sides[..., None]).clip(0, 16).reshape(len(sides), -1) + 8,
            "linear": lambda: np.hstack([moved, boxes[:, 2:]]),
            "centres": lambda: boxes / unit,
            "corners": lambda: corners(boxes) / unit,
        }[self.coding]()
        return codes[:, [1, 0, 3, 2]] if self.y_first else codes

    def parts(self, random, boxes, confidence, classes):
        """Return the columns of each part, and each row's final score."""
        rows, gated = len(boxes), any("object" in output for output in self.outputs)
        scores = np.exp(random.normal(-3.5 if gated else -8, 0.7, (rows, self.classes))).clip(0, 0.3)
        scores[np.arange(rows), classes] = np.where(confidence > 0.05, 0.97, 0.4) if gated else confidence
        final = confidence * scores.max(axis=1) if gated else confidence
        if self.background:
            first = 1 - scores.sum(axis=1) if self.background == "softmax" else np.full(rows, 1e-4)
            scores = np.column_stack([first.clip(1e-6), scores])
        if self.logits and self.background == "softmax":
            scores = np.log(scores) - np.log(scores).mean(axis=1, keepdims=True)
        elif self.logits:
            scores = logit(scores)
        codes = self.encode(boxes)
        points = np.tile(codes[:, :2], self.points) + random.normal(0, 0.5, (rows, 2 * self.points))
        gate = (logit(confidence) if self.logits else confidence)[:, None]
        return {"box": codes, "object": gate, "scores": scores, "points": points}, final

    def lay_out(self, table):
        """Return one output's tensors: one for all levels, or one for each."""
        arrays = []
        for level, (across, down) in enumerate(self.grids):
            cells = table[self.levels == level].reshape(down, across, -1, table.shape[1])
            rows = (cells.transpose(2, 0, 1, 3) if self.by_anchor else cells).reshape(-1, table.shape[1])
            folded = cells.reshape(down, across, -1)
            grids = {"HWC": folded, "CHW": folded.transpose(2, 0, 1), "AHWC": cells.transpose(2, 0, 1, 3)}
            arrays.append(grids.get(self.layout, rows))
        if self.layout in ("NC", "CN", "flat") and not self.split:
            arrays = [np.concatenate(arrays)]
        return [{"CN": array.T, "flat": array.ravel()}.get(self.layout, array)[None] for array in arrays]

    def detect(self, boxes, scores, classes, photo):
        """Greedy NMS in each class, then back to the photo."""
        xyxy, kept = corners(boxes), []
        for row in sorted(np.flatnonzero(scores > self.threshold), key=lambda row: -scores[row]):
            if all(classes[row] != classes[other] or overlap(xyxy[row], xyxy[other]) <= self.limit for other in kept):
                kept.append(row)
        start, inner = self.placement(photo)
        placed = (xyxy[kept] - np.tile(start, 2)) * np.tile(photo / inner, 2)
        first = self.background == "softmax"
        rows = zip(placed.tolist(), scores[kept].tolist(), classes[kept].tolist(), strict=True)
        return [{"box": box, "score": score, "class_id": class_id + first} for box, score, class_id in rows]

    def write(self, folder, frames=6, objects=6, seed=0):
        """Write raw/<id>.npz under shuffled names, sizes.json and reference.jsonl, and return the frames' results."""
        random, tensors, results = np.random.default_rng(seed), [], []
        for frame in range(frames):
            photo = PHOTOS[frame % len(PHOTOS)]
            boxes, confidence, classes = self.respond(random, self.plant(random, photo, objects))
            parts, scores = self.parts(random, boxes, confidence, classes)
            tables = [np.hstack([parts[name] for name in output]) for output in self.outputs]
            tensors.append([array for table in tables for array in self.lay_out(table)])
            found = self.detect(boxes, scores, classes, photo)
            results.append(
                {"id": f"f{frame}", "width": photo[0], "height": photo[1], "unit": "pixels", "detections": found}
            )
        names = [f"t{number}" for number in random.permutation(len(tensors[0]))]
        stacks = {
            name: self._stored(name, np.stack(arrays))
            for name, arrays in zip(names, zip(*tensors, strict=True), strict=True)
        }
        (folder / "raw").mkdir(parents=True)
        for frame, result in enumerate(results):
            np.savez(folder / "raw" / f"{result['id']}.npz", **{name: stacks[name][frame] for name in sorted(stacks)})
        sizes = {result["id"]: {"width": result["width"], "height": result["height"]} for result in results}
        (folder / "sizes.json").write_text(json.dumps(sizes))
        (folder / "reference.jsonl").write_text("".join(json.dumps(result) + "\n" for result in results))
        return results

    def _stored(self, name, values):
        if self.dtype.startswith("float"):
            return values.astype(self.dtype)
        low, high = min(values.min(), 0), values.max()
        scale = float(high - low) / 255
        zero = round(np.iinfo(self.dtype).min - low / scale)
        self.quantization[name] = {"scale": scale, "zero_point": zero}
        return (
            (np.rint(values / scale) + zero).clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max).astype(self.dtype)
        )


P3_P5, P3_P7, SSD = (8, 16, 32), (8, 16, 32, 64, 128), (16, 32, 64, 128, 256, 512)
_APART, _GATED, _FUSED = (("box",), ("scores",)), (("box", "object", "scores"),), (("box", "scores"),)
_YOLO = {"strides": P3_P5, "resize": "letterbox"}
_V5 = _YOLO | {"shapes": YOLOV5, "outputs": _GATED}
_V8 = _YOLO | {"coding": "dfl", "logits": True}
_TF = {"coding": "offsets", "outputs": _APART, "even": True, "y_first": True}
_CAFFE = {"coding": "offsets", "outputs": _APART, "background": "softmax"}
_OWN = [[(14, 9), (12, 28), (30, 21)], [(44, 38), (35, 80), (92, 50)], [(90, 120), (160, 100), (170, 190)]]
_VGG = [
    stretched(low, 1) + stretched(math.sqrt(low * high), 1) + stretched(low, *(2, 0.5, 3, 1 / 3)[:count])
    for low, high, count in ((21, 45, 2), (45, 99, 4), (99, 153, 4), (153, 207, 2))
]

# Each family's settings, and whether its anchor sizes can be known without a reference or a preset.
FAMILIES = {
    "tensorflow-ssd-320": (
        _TF | {"size": (320, 320), "strides": SSD, "shapes": tensorflow_ssd(320), "background": "dead", "classes": 7},
        True,
    ),
    "tensorflow-ssd-heads": (
        _TF
        | {
            "size": (300, 300),
            "strides": SSD,
            "shapes": tensorflow_ssd(300),
            "background": "dead",
            "layout": "HWC",
            "logits": True,
        },
        True,
    ),
    "tensorflow-ssd-own-scales": (
        _TF | {"size": (300, 300), "strides": SSD, "shapes": tensorflow_ssd(300, 0.12, 0.6), "background": "dead"},
        False,
    ),
    "efficientdet": (
        _TF
        | {
            "size": (256, 256),
            "strides": P3_P7,
            "shapes": octaves(P3_P7, 3),
            "variances": (1, 1),
            "classes": 5,
            "resize": "letterbox_top_left",
        },
        True,
    ),
    "efficientdet-heads": (
        _TF
        | {
            "size": (256, 128),
            "strides": P3_P7,
            "shapes": octaves(P3_P7, 4),
            "variances": (1, 1),
            "classes": 4,
            "layout": "HWC",
            "logits": True,
            "resize": "letterbox_top_left",
        },
        True,
    ),
    "caffe-ssd-flat": (
        _CAFFE | {"size": (300, 300), "strides": (8, 16, 32, 64), "shapes": _VGG, "layout": "flat", "classes": 5},
        False,
    ),
    "retinaface": (
        _CAFFE
        | {
            "size": (416, 288),
            "strides": P3_P5,
            "shapes": squares((16, 32), (64, 96), (128, 256)),
            "outputs": (*_APART, ("points",)),
            "points": 5,
            "classes": 1,
            "logits": True,
        },
        False,
    ),
    "scrfd": (
        {
            "size": (320, 256),
            "strides": P3_P5,
            "shapes": squares((24, 36), (56, 72), (110, 140)),
            "coding": "distance",
            "offset": 0,
            "outputs": (*_APART, ("points",)),
            "points": 5,
            "classes": 1,
            "split": True,
            "resize": "letterbox_top_left",
        },
        True,
    ),
    "palm": (
        {
            "size": (192, 192),
            "strides": (8, 16),
            "shapes": squares((30, 40), (50, 60, 70, 80, 90, 100)),
            "coding": "linear",
            "outputs": (("box", "points"), ("scores",)),
            "points": 7,
            "classes": 1,
            "logits": True,
            "resize": "letterbox",
        },
        True,
    ),
    "yolox": (
        {
            "size": (320, 192),
            "strides": P3_P5,
            "coding": "grid",
            "offset": 0,
            "outputs": _GATED,
            "classes": 2,
            "resize": "letterbox_top_left",
        },
        True,
    ),
    "yolox-heads": (
        {
            "size": (256, 256),
            "strides": P3_P5,
            "coding": "grid",
            "offset": 0,
            "outputs": (("box",), ("object",), ("scores",)),
            "layout": "CHW",
            "logits": True,
            "resize": "letterbox_top_left",
        },
        True,
    ),
    "yolov5": (_V5 | {"size": (320, 256), "coding": "centres", "by_anchor": True, "classes": 6}, True),
    "yolov5-one-class": (
        _V5 | {"size": (256, 256), "coding": "centres", "by_anchor": True, "classes": 1, "normalized": True},
        True,
    ),
    "yolov5-heads": (
        _V5 | {"size": (320, 256), "coding": "yolov5", "layout": "CHW", "logits": True, "classes": 7},
        False,
    ),
    "yolov5-heads-5d": (
        _V5 | {"size": (320, 320), "coding": "yolov5", "layout": "AHWC", "logits": True, "shapes": _OWN},
        False,
    ),
    "yolov5-heads-int8": (
        _V5 | {"size": (320, 256), "coding": "yolov5", "layout": "HWC", "logits": True, "dtype": "int8"},
        False,
    ),
    "yolov5-joined": (
        _V5 | {"size": (256, 256), "coding": "yolov5", "by_anchor": True, "logits": True, "shapes": _OWN},
        False,
    ),
    "yolov3-tiny": (
        _V5
        | {
            "size": (416, 416),
            "strides": (32, 16),
            "shapes": _OWN[:0:-1],
            "coding": "yolov3",
            "layout": "CHW",
            "logits": True,
        },
        False,
    ),
    "yolov8": (
        _YOLO | {"size": (384, 224), "coding": "centres", "outputs": _FUSED, "layout": "CN", "classes": 12},
        True,
    ),
    "yolov8-heads": (_V8 | {"size": (320, 192), "outputs": _FUSED, "layout": "CHW", "classes": 5}, True),
    "yolov8-split-int8": (
        _V8 | {"size": (256, 256), "outputs": _APART, "layout": "HWC", "classes": 64, "dtype": "int8"},
        True,
    ),
    "nanodet": (
        {
            "size": (320, 320),
            "strides": (8, 16, 32, 64),
            "coding": "dfl",
            "bins": 8,
            "offset": 0,
            "outputs": (("scores", "box"),),
            "classes": 10,
        },
        True,
    ),
    "decoded-corners": (
        _CAFFE
        | {
            "size": (320, 240),
            "strides": P3_P5,
            "shapes": squares((16, 24), (48,), (96, 140)),
            "coding": "corners",
            "normalized": True,
            "classes": 1,
        },
        True,
    ),
}


def make(name, **changes):
    return Detector(**FAMILIES[name][0] | changes)
