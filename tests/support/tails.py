"""Detectors with their decodes in the graph, each written from its paper's formulas. They return their outputs."""

import numpy as np

from tests.support.graphs import join

ANCHORS = {8: [[7.5, 11], [14.25, 33]], 16: [[41, 57], [66, 43]], 32: [[58.5, 101], [113, 87]]}
CLASSES = 3


def rows(value, width):
    return value.reshape(1, -1, width)


def yolov5(net, size=lambda shares: (shares * 2) * (shares * 2), classes=CLASSES):
    """[1, rows, 5 + classes], by anchor and then by cell."""
    levels, width = [], 5 + classes
    for stride, anchors in ANCHORS.items():
        shares = net.head(stride, 2 * width).sigmoid().reshape(1, -1, 2, width).transpose(0, 2, 1, 3)
        centres = (shares[:2] * 2 + (net.grid(stride).reshape(-1, 2) - 0.5)) * stride
        sizes = size(shares[2:4]) * np.reshape(anchors, (2, 1, 2))
        levels.append(rows(join([centres, sizes, shares[4:]]), width))
    return [join(levels, 1)]


def yolox(net, decodes=True, classes=CLASSES):
    """[1, rows, 5 + classes], from three heads a level."""
    levels = [
        rows(
            join([net.head(stride, 4), net.head(stride, 1).sigmoid(), net.head(stride, classes).sigmoid()]), 5 + classes
        )
        for stride in ANCHORS
    ]
    table, (cells, strides) = join(levels, 1), points(net, 0)
    return [join([(table[:2] + cells) * strides, table[2:4].exp() * strides, table[4:]]) if decodes else table]


def points(net, offset):
    cells = [net.grid(stride).reshape(-1, 2) + offset for stride in ANCHORS]
    strides = [np.full((len(each), 1), stride) for each, stride in zip(cells, ANCHORS, strict=True)]
    return np.concatenate(cells), np.concatenate(strides)


def joined(net, width, per_cell=1):
    return join([rows(net.head(stride, width * per_cell), width) for stride in ANCHORS], 1)


def priors(net):
    """Return [rows, 4] as cx, cy, w, h in fractions, by cell and then by anchor."""
    levels = []
    for stride, anchors in ANCHORS.items():
        centres = (net.grid(stride).reshape(-1, 1, 2) + 0.5) * stride
        levels.append(np.concatenate(np.broadcast_arrays(centres, np.array(anchors)[None]), -1).reshape(-1, 4))
    return np.concatenate(levels) / ([net.width, net.height] * 2)


def ssd(net, table=None, y_first=False, landmarks=False):
    """Corners in fractions, and softmax scores with the background first."""
    table = priors(net) if table is None else table
    table = table[:, [1, 0, 3, 2]] if y_first else table
    codes, scores = joined(net, 4, 2), joined(net, CLASSES + 1, 2).softmax()
    centres, halves = codes[:2] * 0.1 * table[:, 2:] + table[:, :2], (codes[2:] * 0.2).exp() * (table[:, 2:] / 2)
    outputs = [join([centres - halves, centres + halves]), scores]
    if landmarks:
        outputs.append(joined(net, 10, 2) * 0.1 * np.tile(table[:, 2:], 5) + np.tile(table[:, :2], 5))
    return outputs


def yolov8(net, task="detect", normalized=False):
    """[1, 4 + classes + more, rows], with 8 bins a side."""
    (cells, strides), sides = points(net, 0.5), np.array([net.width, net.height])
    distances = joined(net, 32).reshape(1, -1, 4, 8).softmax().dot(np.arange(8)[:, None]).reshape(1, -1, 4)
    unit, scores = strides / sides if normalized else strides, joined(net, CLASSES).sigmoid()
    shifts, more, others = (distances[2:] - distances[:2]) * 0.5, [], []
    if task == "obb":
        more = [angle := (joined(net, 1).sigmoid() - 0.25) * np.pi]
        cos, sin = angle.apply("Cos", np.cos(angle.array)), angle.apply("Sin", np.sin(angle.array))
        shifts = join([shifts[:1] * cos - shifts[1:] * sin, shifts[:1] * sin + shifts[1:] * cos])
    if task == "pose":
        codes = joined(net, 6).reshape(1, -1, 2, 3)
        more = [rows(join([(codes[:2] * 2 + (cells[:, None] - 0.5)) * unit[:, None], codes[2:].sigmoid()]), 6)]
    if task == "segment":
        more, others = [joined(net, 5)], [(planes := net.head(4, 5)) * planes.sigmoid()]
    table = join([(shifts + cells) * unit, (distances[:2] + distances[2:]) * unit, scores, *more])
    return [table.transpose(0, 2, 1), *others]


def fcos(net):
    """Distances after a learned scale and `exp`, and the geometric mean with the centre-ness."""
    cells, strides = points(net, 0.5)
    distances = join([rows((net.head(stride, 4) * (0.7 + stride / 50)).exp(), 4) for stride in ANCHORS], 1) * strides
    product = joined(net, CLASSES).sigmoid() * joined(net, 1).sigmoid()
    centres = cells * strides
    return [
        join([distances[:2] * -1 + centres, distances[2:] + centres]),
        product.apply("Sqrt", np.sqrt(product.array)),
    ]


def fastest_det(net):
    """tanh centres, sigmoid sizes, and a weighted product of the objectness and a softmax."""
    table, grid = rows(net.head(16, 5 + CLASSES), 5 + CLASSES), net.grid(16)
    objectness, classes = table[:1].sigmoid(), table[5:].softmax()
    scores = objectness.apply("Pow", objectness.array**0.6, 0.6) * classes.apply("Pow", classes.array**0.4, 0.4)
    centres = (table[1:3].tanh() + grid.reshape(-1, 2)) * (1 / np.array(grid.shape[1::-1]))
    return [join([centres, table[3:5].sigmoid(), scores])]


def nms(boxes, scores, per_class=7, iou=0.4, threshold=0.3, gathers=True):
    """ONNX's NonMaxSuppression, and the boxes, scores and classes that its indices name."""
    by_class = scores.transpose(0, 2, 1)
    kept = boxes.raw("NonMaxSuppression", by_class, np.int64([per_class]), np.float32([iou]), np.float32([threshold]))
    if not gathers:
        return [kept, boxes, scores]
    classes, places = (kept.raw("Gather", np.int64(at), axis=1) for at in (1, 2))
    return [boxes.raw("Gather", places, axis=1), by_class.raw("GatherND", kept), classes]


def top_k(boxes, scores, count=20):
    """The best pairs of a row and a class, as in YOLO26 and RT-DETR."""
    best, places = scores.reshape(1, -1).raw("TopK", np.int64([count]), outputs=2)
    columns = np.int64(scores.array.shape[-1])
    chosen = boxes.raw("Gather", places.raw("Div", columns).raw("Reshape", np.int64([-1])), axis=1)
    return [places.raw("Mod", columns), chosen, best]


def transformer(net):
    """Queries whose boxes are refined from earlier ones. Returns the boxes as cxcywh in fractions, and the logits."""
    queries = net.head(8, 6).reshape(1, -1, 6)

    def layer(width):
        return queries.dot(net.random.normal(0, 0.3, (6, width))) + net.random.normal(0, 0.3, width)

    return (layer(4) + layer(4)).sigmoid().named("pred_boxes"), (layer(CLASSES) - 2).named("pred_logits")
