"""The real detectors and NPU forms of the studies, each with its right config, and how results are compared."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detcli.api import Pipeline
from detcli.config.loading import load_config, override
from detcli.config.schema import Config
from detcli.errors import DetcliError
from detcli.frames.frame import Frames
from detcli.matching.pairs import pair

from tests.support import CASES, case_frames
from tests.support.cases import EXPECTED, FORMS, case_config, make_form

TILED = "yolo11n-tiled"
# YOLOX with only some of its class columns. Several in one place are merged into their best.
FEW_CLASSES = {
    "yolox-1-class": [slice(0, 80)],
    "yolox-2-classes": [slice(0, 1), slice(1, 80)],
    "yolox-3-classes": [slice(2, 3), slice(0, 1), slice(56, 57)],
}
NAMES = [*dict.fromkeys(case for case, _ in EXPECTED), TILED, *FORMS, *FEW_CLASSES]
# No threshold was set by looking at these before their first run.
HELD_OUT = [
    "detr-resnet-50", "nanodet-plus-m", "retinaface-mobilenet", "yolo11n-obb-untrained", TILED, "yolo26n-before-topk",
    "yolov5n",
]  # fmt: skip
_TILES = {
    "model.input_size": 256,
    "decode.unit": "normalized",
    "tensors.fused.quantization": {"scale": 0.004481319338083267, "zero_point": -128},
    "tiles": {"size": 256, "overlap": 0.2, "whole": True},
}


def choose(names):
    """Return the cases for a command line: names, `tuned` or `held-out`; by default all."""
    groups = {"tuned": [name for name in NAMES if name not in HELD_OUT], "held-out": HELD_OUT}
    return [name for given in names for name in groups.get(given, [given])] or NAMES


@dataclass(frozen=True)
class Case:
    name: str
    config: Config  # the right one, which reads the dump

    @staticmethod
    def write(name, folder, frames=8):
        """Write a case or a form into `folder`: so many of its first frames, or those at the places in a list."""
        folder, places = Path(folder) / name, range(frames) if isinstance(frames, int) else frames
        where = {"input.path": str(folder / "dump"), "input.sizes": str(folder / "sizes.json")}
        if name in FORMS:
            config = load_config(make_form(name, folder), where)
            for at, path in enumerate(sorted((folder / "dump").iterdir())):
                if at not in places:
                    (shutil.rmtree if path.is_dir() else Path.unlink)(path)
            return Case(name, config)
        source = "yolox-nano" if name in FEW_CLASSES else name
        (folder / "dump").mkdir(parents=True)
        for at, (frame, arrays) in enumerate(case_frames(source).items()):
            if at in places:
                np.savez(folder / "dump" / f"{frame}.npz", **_as_dumped(name, arrays))
        shutil.copyfile(CASES / source / "sizes.json", folder / "sizes.json")
        if name in FEW_CLASSES:
            where["model.labels"] = None
        return Case(name, load_config("yolov8", _TILES | where) if name == TILED else case_config(source, None, where))


def _as_dumped(name, arrays):
    if name == TILED:
        return {"output0": np.concatenate([arrays["tiles"], arrays["whole"]])}
    if name in FEW_CLASSES:
        rest, classes = np.split(arrays["output"], [5], axis=-1)
        kept = [classes[..., columns].max(axis=-1, keepdims=True) for columns in FEW_CLASSES[name]]
        return {"output": np.concatenate([rest, *kept], axis=-1)}
    return arrays


def results(config, most=100):
    """Return each frame's best detections with their labels; None if the config cannot run."""
    try:
        caps = {"nms.max_detections": min(config.nms.max_detections or 300, 300), "output.coordinates": "pixels"}
        pipeline = Pipeline(override(config, caps))
        found = [pipeline.run(frame.arrays, frame.image_size) for frame in Frames(pipeline)]
    except DetcliError:
        return None
    found = [each[np.argsort(-each.scores, kind="stable")[:most]] for each in found]
    return [(each, [pipeline.labels.name(class_id) for class_id in each.class_ids.tolist()]) for each in found]


def same_count(truth, found, by_class=True, score_gap=0.05):
    """Return how many of one frame's detections are found again: at an IoU of 0.9, with their label, keypoints, angle
    and mask."""
    (truth, labels), (found, other_labels) = truth, found
    rows, others = pair(truth, found, 0.9, score_gap, by_class)
    a, b = truth[rows], found[others]
    same = np.array([not by_class or labels[i] == other_labels[j] for i, j in zip(rows, others, strict=True)], bool)
    sides = (a.xyxy[:, 2:] - a.xyxy[:, :2]).max(axis=1)
    for column in ("keypoints", "rotated", "masks"):
        ours, theirs = getattr(a, column), getattr(b, column)
        if ours is None or not len(rows):
            continue
        if theirs is None or ours.shape != theirs.shape:
            return 0
        if column == "masks":
            ours, theirs = ours.dense(), theirs.dense()
            same &= (ours & theirs).sum(axis=(1, 2)) >= 0.85 * (ours | theirs).sum(axis=(1, 2))
        elif column == "rotated":
            same &= abs(np.sin(ours[:, 4] - theirs[:, 4])) < 0.05
        else:
            same &= abs(ours - theirs)[..., :2].mean(axis=(1, 2)) < 0.03 * sides
            same &= abs(ours - theirs)[..., 2:].sum(axis=(1, 2)) < 0.05 * ours.shape[1]
    return int(same.sum())


def share_kept(truth, found):
    """Return the share of the larger set of results that the two have in common."""
    if found is None or len(found) != len(truth):
        return 0.0
    most = max(sum(len(each) for each, _ in frames) for frames in (truth, found))
    return sum(map(same_count, truth, found)) / max(most, 1)
