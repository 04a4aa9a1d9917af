"""Whether a guessed config is right, beside the verdict that it gets."""

import json
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from detcli.config.changes import plain
from detcli.config.flow import as_options
from detcli.config.loading import load_config, override
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.guess import known
from detcli.guess.boxes import families
from detcli.guess.init.init import make_draft
from detcli.importers.saving import save_draft
from detcli.matching.pairs import pair

from tests.support import CASES, call, case_expected
from tests.support.cases import case_config
from tests.support.study_cases import results, same_count

# A model of a case, with the results of its publisher, and what `run` must be told
MODELS = {
    "blazeface-short": ("expected.json",),
    "deimv2-atto": ("expected_all_photos.json",),
    "emza-ssd-int8-grey": ("expected_all_photos.json",),
    "fastestdet": ("expected_all_photos.json",),
    "nanodet-m-legacy": ("expected_all_photos.json",),
    "rtmdet-nano-nms": ("expected_all_photos.json", "--input-size", 320),
    "ssd-mobilenet-v1": ("expected_fast.json",),
    "ultraface-rfb-320": ("expected.json",),
    "yolo11n-raw-int8": ("expected.json",),
    "yolov8n": ("expected.json",),
    "yolov8n-obb": ("expected.json",),
    "yolov8n-seg": ("expected.json",),
    "yolox-nano": ("expected_class_agnostic.json",),
}
SURE = 0.5


def is_right(truth, found, is_same=same_count):
    """Whether 90% of the detections over 0.5 are there, with few others, and with their classes numbered alike. None
    if there are no such detections."""
    sure = [(each[each.scores > SURE], labels) for each, labels in truth]
    if not (total := sum(len(each) for each, _ in sure)):
        return None
    if found is None:
        return False
    met = sum(is_same(a, b, by_class=False) for a, b in zip(sure, found, strict=True))
    extra = sum(
        max(int((b.scores > SURE).sum() - (a.scores > SURE - 0.1).sum()), 0)
        for (a, _), (b, _) in zip(truth, found, strict=True)
    )
    return met >= 0.9 * total and extra <= 0.15 * total and _class_shift(sure, found) in (-1, 0, 1)


def _class_shift(truth, found):
    shifts = []
    for (a, _), (b, _) in zip(truth, found, strict=True):
        rows, others = pair(a, b, 0.7, 0.2, False)
        shifts += (b.class_ids[others] - a.class_ids[rows]).tolist()
    commonest = max(shifts, key=shifts.count)
    return commonest if shifts.count(commonest) >= 0.9 * len(shifts) else None


def from_tensors(case, known_facts, folder):
    """Return whether `init` is right, and its judgement; or None and the refusal. Tensors cannot show NMS, clipping,
    rounding or a shift of half a pixel, so the config is run with the true ones."""
    try:
        draft = make_draft(known_facts)
    except DetcliError as error:
        return None, error
    config = load_config(save_draft(draft, str(folder / "config.yaml"), overwrite=True)[0])
    nms = {key: value for key, value in plain(case.config.nms).items() if key not in ("classes", "groups")}
    unseen = {"output.clip": case.config.output.clip, "model.rounding": case.config.model.rounding}
    if hasattr(config.anchors, "shift") and hasattr(case.config.anchors, "shift"):
        unseen["anchors.shift"] = case.config.anchors.shift
    try:
        config = override(override(config, {"nms": None} | {f"nms.{key}": nms[key] for key in nms}), unseen)
    except DetcliError:  # it is another kind of detector's
        return False, draft.judgement
    return is_right(results(case.config, 300), results(config, 300)), draft.judgement


@contextmanager
def without_family_of(config):
    """Take a config's kind of decode out of the search, and the presets that have it."""
    own = families.family_of(config.decode)
    others = {name: each for name, each in known.presets().items() if families.family_of(each.decode) is not own}
    with (
        patch.object(own, "codings", lambda pyramid, config: ()),
        patch.object(own, "usual_decodes", ()),
        patch.object(known, "presets", lambda: others),
    ):
        yield


def photos_of(name):
    ids = case_expected(name, MODELS[name][0])["images"]
    return [
        path for folder in ("photos", "coco/images") for path in sorted((CASES / folder).iterdir()) if path.stem in ids
    ]


def through_run(name, photos, folder):
    """Return whether `run` is right on a case's renamed model, and its last line. It is told the resize mode and
    NMS, which no verdict covers."""
    original = next(path for path in (CASES / name).iterdir() if path.suffix in (".onnx", ".tflite"))
    (Path(folder) / "photos").mkdir()
    for photo in photos:
        shutil.copy(photo, Path(folder) / "photos")
    model = shutil.copy(original, Path(folder) / f"model{original.suffix}")
    expected = case_expected(name, MODELS[name][0])
    own = case_config(name, None, {})
    told = {"model.resize": own.model.resize, "nms.score_threshold": max(own.nms.score_threshold, 0.25)}
    told |= {"nms.iou_threshold": own.nms.iou_threshold} if own.nms.iou_threshold else {}
    return run_is_right(model, Path(folder) / "photos", expected, *MODELS[name][1:], *shlex.split(as_options(told)))


def run_is_right(model, photos, expected, *options):
    done = call("run", model, photos, "--output", "-", *options, status=None)
    if done.returncode == 2:
        return None, done.stderr.strip()
    truth, found = [], []
    for line in map(json.loads, done.stdout.splitlines()):
        image, own = expected["images"][line["id"]], line["detections"]
        units = [image["width"], image["height"]] * 2 if expected["box_unit"] == "normalized" else 1
        truth.append(_as_found(line, np.reshape(image["boxes"], (-1, 4)) * units, image["scores"], image["classes"]))
        found.append(_as_found(line, *([each[key] for each in own] for key in ("box", "score", "class_id"))))
    return is_right(truth, found, _roughly_same), done.stderr.splitlines()[-1]


def _as_found(line, boxes, scores, classes):
    boxes = np.float32(boxes).reshape(-1, 4).clip(0, np.float32([line["width"], line["height"]] * 2))
    return Detections(
        xyxy=boxes, scores=np.float32(scores), class_ids=np.int64(classes), anchors=np.arange(len(boxes))
    ), []


def _roughly_same(truth, found, by_class):
    """Another resize or NMS moves boxes and scores a little, and no verdict covers those."""
    return len(pair(truth[0], found[0], 0.7, 0.25, by_class)[0])
