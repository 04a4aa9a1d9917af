"""Random detectors, with tensors that are full of ties and overlaps."""

import numpy as np

from detcli import Size
from detcli.config.compat import RULES
from detcli.config.loading import build_config

from tests.support.padding import as_view, in_buffer, in_larger_grid, unpadded

TYPES = ["float32", "float32", "float16", "float64", "uint8", "int8", "uint16", "int16", "int32"]
GRID_LAYOUTS = ["CHW", "HWC", "HCW", "CHWC", "AHWC", "HWAC", "ACHW"]


def random_model(rng):
    """Return a config, one frame's tensors and an image size."""

    def choose(*options):
        return options[rng.integers(len(options))]

    plain = choose(False, False, True)  # keeps the most usual models, for which the engine is tuned, well covered

    def unusual(*options):
        return options[0] if plain else choose(*options)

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
            "combine": choose("product", "geometric_mean", {"objectness": choose(0.6, 2), "classes": choose(0.4, 3)}),
        }
    extra = choose(None, None, None, None, None, "keypoints", "keypoints", "per_class", "class_ids")
    extra = extra if anchors else unusual(extra, "by_class")
    beside = unusual(None, None, "angle" if extra != "per_class" else None, "masks")
    if extra != "per_class" and decode.get("format") in ("cxcywh", "cycxhw") and unusual(False, False, True):
        values["boxes"], values["sizes"] = np.hsplit(values["boxes"], 2)
    if extra == "keypoints":
        tree["keypoints"] = {"count": 2, "values": choose(2, 3), "scale": choose(1, 2), "offset": choose(0, -0.5)}
        tree["keypoints"]["activation"] = choose("none", "sigmoid")
        tree["keypoints"]["unit"] = unusual("anchors", "pixels", "normalized", "pixels" if beside else "box")
        if anchors and tree["keypoints"]["unit"] == "anchors":
            tree["keypoints"] |= {"unit": unusual("anchors", "strides"), "origin": unusual("center", "corner")}
        values["keypoints"] = rng.normal(0, 1, (rows, 2 * tree["keypoints"]["values"]))
        if choose(False, True):
            values["boxes"] = np.hstack([values["boxes"], values.pop("keypoints")])
    elif extra == "per_class" and not fused and anchors:
        decode["per_class"] = True
        values["boxes"] = rng.normal(0.3, 0.5, (rows, values["boxes"].shape[1] * classes))
    elif extra == "class_ids":
        values |= {"scores": scores[:, :1], "class_ids": rng.integers(-1, classes, (rows, 1)) * 1.0}
        tree["scores"]["background"] = choose(None, 0)
    elif extra == "by_class":
        fused, rows = True, rows // classes * classes
        values = {role: table[:rows] for role, table in (values | {"scores": scores[:, :1]}).items()}

    specs, tensors = {}, {}
    packed = unusual(False, True)
    # Cells of several anchors: with one set of scores, or with the fields apart.
    whole_cells = split == "levels" and not extra and unusual(False, False, True)
    shared, by_field = choose((True, True), (True, False), (False, True)) if whole_cells else (False, False)
    tree["scores"] |= {"shared": shared, "padding": unusual(None, None, None, 0)}
    if anchors and anchors["type"] == "prior_box" and split == "whole" and unusual(False, True):
        anchors = {"type": "tensor", "format": choose("xyxy", "yxyx", "cxcywh", "cycxhw")}
        anchors |= {"unit": choose("pixels", "normalized"), "variances": choose(None, [0.1, 0.15, 0.2, 0.25])}
        values["anchors"] = np.sort(rng.uniform(0, 1, (rows, 4)))
        if "keypoints" in tree and tree["keypoints"]["unit"] in ("anchors", "strides"):
            tree["keypoints"] |= {"unit": "anchors", "origin": "center"}
    generated = bool(anchors) and anchors["type"] != "tensor"

    def add(role, table, layouts, grid=None, anchor_major=False, exact=False):
        spec = {
            "name": f"{role}{len(specs.get(role, ()))}",
            "layout": choose(*(each for each in layouts if packed or each != "CHWC")),
        }
        dtype = "float32" if exact else choose(*TYPES)
        stored, spec["quantization"] = store(table, dtype, packed and choose(False, True))
        # Padding would change the number of rows that a flat tensor seems to have.
        padding = choose(0, 3) if packed and spec["layout"] != "flat" else 0
        array, spec["channels"] = lay_out(stored, spec["layout"], grid, anchor_major, padding, choose(2, 8, 16))
        tensors[spec["name"]], described = unusual(unpadded, unpadded, in_buffer, as_view, in_larger_grid)(
            rng, array[np.newaxis], spec["layout"]
        )
        spec |= described | ({"group_by": "field"} if by_field and role == "fused" else {})
        specs.setdefault(role, []).append(spec)

    if beside == "angle":
        values["angle"] = rng.integers(-8, 9, (rows, 1)) / choose(4, 3.7)
        tree["angle"] = {"activation": choose("none", "sigmoid"), "offset": choose(0, -0.25)}
        tree["angle"] |= {"unit": choose("radians", "degrees", "pi"), "clockwise": choose(True, False)}
        tree["angle"]["regularize"] = choose(False, True)
    elif beside == "masks":
        count, grid = choose(1, 3, 8), choose((height // 4, width // 4), (height // 8, width // 8), (5, 7))
        values["mask_coefficients"] = rng.normal(0.3, 1, (rows, count))
        add("prototypes", rng.normal(0.3, 1, (grid[0] * grid[1], count)), GRID_LAYOUTS[:4], grid)
        tree["masks"] = {
            "count": count,
            "size": choose("photo", "input"),
            "crop": choose("after_resize", "before_resize"),
        }
    if counted := unusual(False, False, False, True):
        real, specs["count"] = rng.integers(0, rows + 1), {"name": "count"}
        tensors["count"] = np.array([[real]], choose("int32", "int64", "float32"))
        values["boxes"][real:] = np.nan
    if marked := unusual(False, False, False, False, True):
        values["batch_index"] = np.where(np.arange(rows) < rng.integers(rows // 2, rows + 1), 0.0, -1)[:, np.newaxis]
    exact_ids = "class_ids" in values
    anchor_major = bool(anchors) and anchors["type"] == "yolo" and anchors["order"] == "anchor"
    ends = np.cumsum([h * w * per_cell for h, w in grids])[:-1]

    def by_cell(table):
        """Return [cells, anchors, columns] for all levels."""
        parts = np.split(table, ends)
        if anchor_major:
            return np.vstack([part.reshape(per_cell, -1, table.shape[1]).swapaxes(0, 1) for part in parts])
        return table.reshape(-1, per_cell, table.shape[1])

    if whole_cells and fused:
        roles = [str(role) for role in rng.permutation(list(values))]
        roles = roles if by_field else sorted(roles, key="scores".__eq__, reverse=choose(False, True))
        cells = [by_cell(values[role])[:, : 1 if shared and role == "scores" else None] for role in roles]
        if not by_field:
            cells = [cells[0], np.dstack(cells[1:])] if roles[0] == "scores" else [np.dstack(cells[:-1]), cells[-1]]
        specs["fields"], values = roles, {"fused": np.hstack([each.reshape(len(each), -1) for each in cells])}
    elif shared:
        values["scores"] = by_cell(values["scores"])[:, 0]
    elif fused:
        values |= unusual({}, {"skip": np.full((rows, 3), np.nan)})
        roles = [str(role) for role in rng.permutation(list(values))]
        specs["fields"] = [{"skip": 3} if role == "skip" else role for role in roles]
        values = {"fused": np.hstack([values[role] for role in roles])}
    for role, table in values.items():
        of_cells = whole_cells and (role == "fused" or (role == "scores" and shared))
        cuts = ends // per_cell if of_cells else ends
        parts = zip(np.split(table, cuts), grids, strict=True) if split == "levels" else [(table, None)]
        for part, grid in parts:
            layouts = ["NC", "CN"] + ["flat"] * generated + GRID_LAYOUTS * bool(grid)
            layouts = GRID_LAYOUTS[:4] if of_cells else layouts
            if extra == "by_class":
                layouts, grid = ["by_class"], (classes, rows // classes)
            add(role, part, layouts, grid, anchor_major, exact_ids and role == "fused")

    model = {"input_size": Size(width, height), "resize": choose("stretch", "letterbox", "letterbox_top_left")}
    model["rounding"] = choose("none", "nearest", "padding", "down", "down_by_height")
    tree |= {"compat": choose(*RULES), "model": model, "tensors": specs, "anchors": anchors, "decode": decode}
    tree["nms"] = _nms(choose, [tree["scores"]["class_offset"] + column for column in range(classes)], rows * classes)
    nms = tree["nms"]
    if generated:
        nms |= {"level_top_k": unusual(None, None, 2, 20), "level_top_k_of": choose("candidates", "anchors")}
        nms["local_peaks"] = not (counted or marked or exact_ids) and unusual(False, False, True)
    if beside == "angle":
        nms |= {"overlap": choose("iou", "probiou", "probiou", "polygon"), "space": "input", "clip": False}
        nms["method"] = nms["method"].replace("weighted", "yolact")
    elif beside == "masks":
        nms["max_detections"] = nms["max_detections"] or 10  # keeps the NumPy engine quick
        nms["space"] = "input" if tree["masks"]["size"] == "input" else nms["space"]
    tree["output"] = {"clip": choose(False, True), "coordinates": choose("pixels", "normalized")}
    size = choose(None, Size(333, 150), Size(90, 641))
    if size and not anchors and extra != "keypoints" and tree.get("masks", {}).get("size") != "input":
        decode["unit"] = unusual(decode["unit"], "image_pixels")
    return build_config(tree), tensors, size


def _coding(choose, strides, per_cell):
    points = {"type": "points", "strides": strides, "per_cell": per_cell, "offset": choose(0, 0.5)}
    shapes = [[10 + 7 * index, 20 - 3 * index] for index in range(per_cell)]
    yolo = {"type": "yolo", "strides": strides, "sizes": [shapes] * len(strides), "order": choose("anchor", "cell")}
    layers = [{"stride": stride, "min_sizes": [side for side, _ in shapes]} for stride in strides]
    priors = {"type": "prior_box", "layers": layers, "variances": choose(None, [0.1, 0.15, 0.2, 0.25])}
    centred, corners = choose("cxcywh", "cycxhw"), choose("xyxy", "yxyx")
    scales = choose(None, {"x": 3, "y": 2, "w": 1.5, "h": 5})
    center_size = {"type": "center_size", "format": centred, "scales": scales}
    decoded = choose(centred, corners, choose("xywh", "yxhw", "xxyy", "yyxx"))
    distance = {"type": "distance", "format": corners, "bins": choose(1, 5), "unit": choose("strides", "pixels")}
    return choose(
        (priors, center_size | {"max_log_size": choose(None, 0.3)}),
        (yolo, center_size | {"plus_one": choose(False, True)}),
        (priors, {"type": choose("corner", "corner_size"), "format": corners, "scales": scales}),
        (priors, {"type": "linear", "format": centred, "scales": scales}),
        (points, {"type": "grid", "format": centred}),
        (points, distance | choose({}, {"scales": scales}, {"variances": [3, 2, 1.5, 5]})),
        (yolo, {"type": "yolo", "scale_x_y": choose(1, 2), "size": choose("exp", "square"), "format": centred}),
        (yolo, {"type": "yolo", "activation": choose("none", "tanh"), "size": choose("square", "sigmoid", "none")}),
        (None, {"type": "decoded", "format": decoded, "unit": choose("pixels", "normalized")}),
    )


def _nms(choose, class_ids, pairs):
    nms = {
        "method": choose(
            "regular", "regular", "regular", "fast", "fast", "soft", "matrix", "weighted", "yolact", "none"
        ),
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
    if pairs > 600 and (nms["method"] in ("soft", "matrix", "weighted", "yolact") or nms["max_detections"] is None):
        nms["top_k"] = 5  # keeps the NumPy engine quick
    by_class = [
        {"class_agnostic": True},
        {"groups": [class_ids[::2], class_ids[1:2]]},
        {"classes": class_ids[-2:]},
        {"class_thresholds": {class_ids[0]: 0.6, class_ids[-1]: 0.05}},
    ]
    return nms | choose({}, {}, {}, *by_class)


def store(values, dtype, per_channel=False):
    """Return [rows, columns] values in this type, and their quantization. An integer type holds a NaN as 0."""
    if dtype.startswith("float"):
        return values.astype(dtype), None
    values, axis, info = np.nan_to_num(values), 0 if per_channel else None, np.iinfo(dtype)
    least, most = max(info.min, -(2**16)), min(info.max, 2**16)
    low, high = values.min(axis, initial=0), values.max(axis, initial=0.01)
    scale = (high - low) / (most - least)
    zero_point = np.round(least - low / scale).astype(int)
    stored = np.clip(np.round(values / scale) + zero_point, least, most).astype(dtype)
    return stored, {"scale": scale.tolist(), "zero_point": zero_point.tolist()}


def lay_out(table, layout, grid, anchor_major=False, padding=0, block=8):
    """Return [rows, columns] in a layout, and its real channels if it has been padded with others."""
    if layout == "flat":
        return table.reshape(-1), None
    axes, array = "NC", table
    if layout == "by_class":
        axes, layout, array = "ANC", "ACN", table.reshape(*grid, table.shape[1])
    elif "H" in layout:
        axes, array = "HWAC", table.reshape(*grid, -1, table.shape[1])
        if anchor_major:
            array = table.reshape(-1, *grid, table.shape[1]).transpose(1, 2, 0, 3)
        if "A" not in layout:
            axes, array = "HWC", array.reshape(*grid, -1)
    channels = array.shape[-1]
    padding = -channels % block if layout == "CHWC" else padding
    junk = np.full((*array.shape[:-1], padding), np.nan if array.dtype.kind == "f" else 99, array.dtype)
    array = np.concatenate([array, junk], axis=-1)
    if layout == "CHWC":
        axes, layout, array = "HWBC", "BHWC", array.reshape(*grid, -1, block)
    return array.transpose([axes.index(axis) for axis in layout]), channels if padding else None
