"""What the tests that hold the two engines to each other share."""

import numpy as np

import detcli
from detcli.config.compat import RULES


def outcome(config, engine, tensors, size):
    try:
        found = detcli.Postprocessor(config, engine=engine)(tensors, size)
    except detcli.DetcliError as error:
        return str(error)
    return bits_of(found)


def bits_of(found):
    arrays = (found.anchors, found.class_ids, found.scores, found.xyxy, found.keypoints, found.rotated)
    if found.masks is not None:
        arrays += (found.masks.windows, found.masks.pixels, np.array(found.masks.shape))
    return [None if array is None else (array.dtype, array.shape, array.tobytes()) for array in arrays]


def crowd(seed):
    """Return a config and a frame of boxes of all sizes, so many that the native engine searches them by place."""
    rng = np.random.default_rng(seed)
    count, rotated = 700, seed % 2
    sides = np.exp(rng.normal(rng.choice([-2, 2.5]), rng.choice([0.3, 1.5]), (count, 2)))
    centres = (rng.uniform(0, 60, (count // 4, 2)).repeat(4, axis=0) + rng.normal(0, 0.3, (count, 2))) * np.median(
        sides
    )
    rows = np.column_stack([centres, sides, rng.integers(1, 200, count) / 200, rng.uniform(-4, 4, count)])
    nms = {
        "method": str(rng.choice(["regular", "yolact", "soft", "matrix"] + ["weighted"] * (not rotated))),
        "overlap": str(rng.choice(["probiou", "polygon"] if rotated else ["iou", "iou_plus_one", "diou", "ios"])),
        "decay": str(rng.choice(["linear", "gaussian"])),
        "iou_threshold": float(rng.choice([0, 0.1, 0.5, 0.8])),
        "eta": float(rng.choice([1, 0.9])),
        "score_threshold": 0.001,
        "max_detections": None,
    }
    overrides = {"nms": nms, "compat": str(rng.choice(list(RULES))), "output.clip": False, "model.labels": None}
    config = detcli.load_config("yolov8-obb" if rotated else "yolov8", overrides)
    return config, {"output0": rows.T[: 5 + rotated].astype(np.float32)}
