"""Results for the tests of explain, compare, eval and tune: real ones from the sample data, and small made-up ones."""

import json
from functools import cache

import numpy as np

from detcli import Postprocessor, Size, load_config
from detcli.core.detections import Detections
from detcli.readers.labels.labels import Labels
from detcli.writers.jsonl import encode_line

from tests.support import ROOT, SAMPLES

ANNOTATIONS = SAMPLES / "annotations.json"
FAST, REGULAR = ROOT / "configs" / "ssd_fast.yaml", ROOT / "configs" / "ssd_regular.yaml"
SIZES = {
    image["file_name"].partition(".")[0]: Size(image["width"], image["height"])
    for image in json.loads(ANNOTATIONS.read_text())["images"]
}


@cache
def ssd_tensors(frame):
    return {name: np.load(SAMPLES / "ssd" / f"{frame}.{name}.npy") for name in ("boxes", "scores")}


def ssd_results(config=FAST, overrides=None, change=lambda name, array: array):
    """Return {frame: Detections} for the sample photos; `change` alters the tensors first."""
    postprocess = Postprocessor(load_config(config, overrides))
    return {
        frame: postprocess({name: change(name, array) for name, array in ssd_tensors(frame).items()}, size)
        for frame, size in SIZES.items()
    }


def found(*rows):
    """Make Detections from rows of x1, y1, x2, y2, score and class id."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), np.full(len(table), -1))


def write_lines(path, results, sizes=SIZES, unit="pixels", labels=None):
    lines = [encode_line(frame, sizes[frame], unit, one, labels or Labels()) for frame, one in results.items()]
    path.write_bytes(b"".join(lines))
    return path


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path
