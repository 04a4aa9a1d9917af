"""Random detectors, with tensors that are full of ties and overlaps."""

import numpy as np

from detcli import Size
from detcli.config.compat import RULES
from detcli.config.loading import build_config

TYPES = ["float32", "float32", "float16", "float64", "uint8", "int8", "uint16", "int16"]


def random_model(rng):
    """Return a config, one frame's tensors and an image size."""

    def choose(*options):
        return options[rng.integers(len(options))]

    width, height = choose((16, 8), (40, 24), (72, 56), (8, 8), (104, 88))
    strides, per_cell = choose([8], [8, 16], [8, 16, 32]), choose(1, 1, 2, 3)
    grids = [(-(-height // stride), -(-width // stride)) for stride in strides]
    rows = sum(h * w * per_cell for h, w in grids)
    classes = choose(1, 2, 3, 5, 9, 17, 35, 70)
    anchors, decode = _coding(choose, strides, per_cell)
    split = choose("whole", "levels")
    fused = choose(False, False, True)
    if decode["type"] == "decoded":
        anchors, split, rows = None, "whole", choose(0, 1, rows, rows)

    activation = choose("none", "none", "sigmoid", "softmax")
    levels = choose(1, 4, 50, 10**6)
    spread = rng.integers(0, levels + 1, (rows, classes)) / levels
    scores = spread ** choose(1, 6) - choose(0, 0, 0, 0.3) if activation == "none" else (spread - 0.7) * choose(8, 60)
    values = {"boxes": rng.normal(0.3, choose(0, 0.5, 1), (rows, 4 * decode.get("bins", 1))), "scores": scores}
    tree = {"scores": {"activation": activation, "class_offset": choose(0, -1, 3)}}
    if classes > 2:
        tree["scores"]["background"] = choose(None, 0, "last", 1, [0, 2])
    if choose(False, False, True):
        values["objectness"] = rng.integers(choose(0, 0, -2), 9, (rows, 1)) / 8
        tree["scores"] |= {
            "objectness_activation": choose(None, "none", "sigmoid"),
            "objectness_threshold": choose(None, None, 0.5),
            "combine": choose("product", "geometric_mean"),
        }
    extra = choose(None, None, None, None, "keypoints", "per_class", "class_ids")
    if extra == "keypoints":
        tree["keypoints"] = {"count": 2, "values": choose(2, 3), "scale": choose(1, 2), "offset": choose(0, -0.5)}
        tree["keypoints"]["activation"] = choose("none", "sigmoid")
        values["keypoints"] = rng.normal(0, 1, (rows, 2 * tree["keypoints"]["values"]))
        if choose(False, True):
            values["boxes"] = np.hstack([values["boxes"], values.pop("keypoints")])
    elif extra == "per_class" and not fused and anchors:
        decode["per_class"] = True
        values["boxes"] = rng.normal(0.3, 0.5, (rows, values["boxes"].shape[1] * classes))
    elif extra == "class_ids":
        values |= {"scores": scores[:, :1], "class_ids": rng.integers(0, classes, (rows, 1))}
        tree["scores"]["background"] = choose(None, 0)

    specs, tensors = {}, {}
    exact_ids = "class_ids" in values
    if fused:
        specs["fields"] = [str(role) for role in rng.permutation(list(values))]
        values = {"fused": np.hstack([values[role] for role in specs["fields"]])}
    anchor_major = bool(anchors) and anchors["type"] == "yolo" and anchors["order"] == "anchor"
    for role, table in values.items():
        ends = np.cumsum([h * w * per_cell for h, w in grids])[:-1]
        parts = zip(np.split(table, ends), grids, strict=True) if split == "levels" else [(table, None)]
        for index, (part, grid) in enumerate(parts):
            layouts = ["NC", "CN"] + ["flat"] * bool(anchors) + ["CHW", "HWC", "AHWC", "HWAC", "ACHW"] * bool(grid)
            spec = {"name": f"{role}{index}", "layout": choose(*layouts)}
            dtype = "float32" if exact_ids and role in ("fused", "class_ids") else choose(*TYPES)
            stored, spec["quantization"] = _store(part, dtype)
            tensors[spec["name"]] = _lay_out(stored, spec["layout"], grid, anchor_major)[np.newaxis]
            specs.setdefault(role, []).append(spec)

    model = {"input_size": Size(width, height), "resize": choose("stretch", "letterbox", "letterbox_top_left")}
    tree |= {"compat": choose(*RULES), "model": model, "tensors": specs, "anchors": anchors, "decode": decode}
    tree["nms"] = _nms(choose, [tree["scores"]["class_offset"] + column for column in range(classes)], rows * classes)
    tree["output"] = {"clip": choose(False, True), "coordinates": choose("pixels", "normalized")}
    return build_config(tree), tensors, choose(None, Size(333, 150), Size(90, 641))


def _coding(choose, strides, per_cell):
    points = {"type": "points", "strides": strides, "per_cell": per_cell, "offset": choose(0, 0.5)}
    shapes = [[10 + 7 * index, 20 - 3 * index] for index in range(per_cell)]
    yolo = {"type": "yolo", "strides": strides, "sizes": [shapes] * len(strides), "order": choose("anchor", "cell")}
    layers = [{"stride": stride, "min_sizes": [side for side, _ in shapes]} for stride in strides]
    priors = {"type": "prior_box", "layers": layers, "variances": choose(None, [0.1, 0.15, 0.2, 0.25])}
    centred, corners = choose("cxcywh", "cycxhw"), choose("xyxy", "yxyx")
    scales = choose(None, {"x": 3, "y": 2, "w": 1.5, "h": 5})
    center_size = {"type": "center_size", "format": centred, "scales": scales}
    return choose(
        (priors, center_size | {"max_log_size": choose(None, 0.3)}),
        (yolo, center_size | {"plus_one": choose(False, True)}),
        (priors, {"type": choose("corner", "corner_size"), "format": corners, "scales": scales}),
        (priors, {"type": "linear", "format": centred, "scales": scales}),
        (points, {"type": "grid", "format": centred}),
        (points, {"type": "distance", "format": corners, "bins": choose(1, 5), "unit": choose("strides", "pixels")}),
        (yolo, {"type": "yolo", "scale_x_y": choose(1, 2), "size": choose("exp", "square"), "format": centred}),
        (yolo, {"type": "yolo", "activation": "none", "size": "square"}),
        (None, {"type": "decoded", "format": choose(centred, corners), "unit": choose("pixels", "normalized")}),
    )


def _nms(choose, class_ids, pairs):
    nms = {
        "method": choose("regular", "regular", "regular", "fast", "fast", "soft", "matrix", "weighted", "none"),
        "score_threshold": choose(-1, 0, 1e-8, 0.01, 0.01, 0.1, 0.25, 0.25, 0.5, 1),
        "iou_threshold": choose(0, 0.25, 0.3, 0.5, 0.7, 1),
        "max_detections": choose(None, None, 1, 3, 10, 10, 40, 40),
        "detections_per_class": choose(None, None, 1, 4),
        "top_k": choose(None, None, 2, 15),
        "max_candidates": choose(None, None, None, 7, 60),
        "max_classes_per_detection": choose(1, 1, 3),
        "multi_label": choose(True, True, False),
        "eta": choose(1, 1, 0.8),
        "overlap": choose("iou", "iou", "iou", "iou_plus_one", "diou", "ios", "ioc", "ioe"),
        "beta": choose(1, 0.6),
        "union_epsilon": choose(0, 0, 1e-3),
        "space": choose("input", "image"),
        "clip": choose(False, False, True),
        "decay": choose("linear", "gaussian"),
        "post_threshold": choose(0, 0.2),
    }
    if pairs > 600 and (nms["method"] in ("soft", "matrix", "weighted") or nms["max_detections"] is None):
        nms["top_k"] = 5  # keeps the NumPy engine quick
    by_class = [
        {"class_agnostic": True},
        {"groups": [class_ids[::2], class_ids[1:2]]},
        {"classes": class_ids[-2:]},
        {"class_thresholds": {class_ids[0]: 0.6, class_ids[-1]: 0.05}},
    ]
    return nms | choose({}, {}, {}, *by_class)


def _store(values, dtype):
    if dtype.startswith("float"):
        return values.astype(dtype), None
    info = np.iinfo(dtype)
    low, high = values.min(initial=0), values.max(initial=0.01)
    scale = float(high - low) / (info.max - info.min)
    zero_point = round(info.min - low / scale)
    stored = np.clip(np.round(values / scale) + zero_point, info.min, info.max).astype(dtype)
    return stored, {"scale": scale, "zero_point": zero_point}


def _lay_out(table, layout, grid, anchor_major):
    if layout in ("NC", "CN", "flat"):
        return {"NC": table, "CN": table.T, "flat": table.reshape(-1)}[layout]
    channels = table.shape[1]
    if anchor_major:
        hwac = table.reshape(-1, *grid, channels).transpose(1, 2, 0, 3)
    else:
        hwac = table.reshape(*grid, -1, channels)
    if "A" in layout:
        return hwac.transpose(["HWAC".index(axis) for axis in layout])
    return hwac.reshape(*grid, -1).transpose(["HWC".index(axis) for axis in layout])
