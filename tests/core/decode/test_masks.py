"""Masks from prototypes: Ultralytics' recorded routines, and small cases that are worked by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detcli
from detcli import Size
from detcli.api import Pipeline
from detcli.config.loading import build_config
from detcli.core.decode.prototypes import resized_logits, without_padding
from detcli.core.nms.suppression import Fate

from tests.support import ROOT, SAMPLES, golden


def masked(prototypes, coefficients, boxes, input_size, overrides):
    """Return a config and tensors in which every box is a detection, in the order given."""
    roles = {role: {"name": role} for role in ("boxes", "scores", "mask_coefficients")}
    tree = {
        "model": {"input_size": input_size, "resize": "letterbox"},
        "tensors": roles | {"prototypes": {"name": "prototypes", "layout": "CHW"}},
        "decode": {"type": "decoded", "format": "xyxy"},
        "masks": {"count": len(prototypes)},
        "nms": {"method": "none", "score_threshold": 0},
    }
    scores = np.linspace(0.9, 0.5, len(boxes))[:, np.newaxis]
    tensors = {"boxes": boxes, "scores": scores, "mask_coefficients": coefficients, "prototypes": prototypes}
    return build_config(tree, overrides), {name: np.float32(array) for name, array in tensors.items()}


def check(engine, case, boxes, input_size, photo, overrides):
    config, tensors = masked(case["in_protos"], case["in_masks_in"], boxes, input_size, overrides)
    found = detcli.Postprocessor(config, engine=engine)(tensors, photo)
    filled = np.flatnonzero(case["out_masks"].any(axis=(1, 2)))
    assert found.anchors.tolist() == filled.tolist()
    assert_array_equal(found.masks.dense(), case["out_masks"][filled].astype(bool), strict=True)


def is_8_3(case):
    return case.meta["version"].startswith("8.3")


@golden("ultralytics-process_mask", "ultralytics-process_mask_8.3")
def test_at_the_inputs_size(case, engine):
    (height, width), boxes = case.params["shape"], case["in_bboxes"]
    if not case.params["upsample"]:  # as if the input were as small as the prototypes
        small = case["in_protos"].shape[1:]
        boxes, (height, width) = boxes * np.float32([small[1] / width, small[0] / height] * 2), small
    settings = {"masks.size": "input", "masks.crop": "before_resize" if is_8_3(case) else "after_resize"}
    check(engine, case, boxes, Size(width, height), Size(333, 150), settings)


@golden("ultralytics-process_mask_native", "ultralytics-process_mask_native_8.3")
def test_at_the_photos_size(case, engine):
    """The recorded boxes are the photo's, so the input has the photo's size."""
    photo = Size(*case.params["shape"][::-1])
    check(engine, case, case["in_bboxes"], photo, photo, {"model.rounding": "padding" if is_8_3(case) else "nearest"})


@golden("ultralytics-scale_masks", "ultralytics-scale_masks_8.3")
def test_removing_the_padding(case):
    planes, photo = case["in_masks"][0], Size(*case.params["shape"][::-1])
    grid = Size(*planes.shape[:0:-1])
    stage = without_padding(grid, photo, case.params["padding"], truncate=is_8_3(case))
    window, crop = ((range(size.width), range(size.height)) for size in (photo, grid))
    logits = [resized_logits(planes, weights, [stage], window, crop) for weights in np.eye(len(planes), dtype="f4")]
    assert_allclose(logits, case["out_masks"][0], rtol=1e-5, atol=3e-6)


LEFT_HALF = [[[1, 1, -1, -1]] * 4]  # one prototype of 4 x 4


@pytest.mark.parametrize(
    ("resize", "photo", "columns", "rows"),
    [
        ("stretch", Size(32, 8), (0, 16), (0, 8)),
        ("letterbox", Size(16, 32), (0, 8), (0, 32)),  # the middle two columns of the prototype
        ("letterbox_top_left", Size(16, 32), (0, 16), (0, 32)),  # its first two
        ("letterbox", None, (0, 8), (0, 16)),
    ],
)
@pytest.mark.parametrize("unit", ["pixels", "normalized"])
def test_each_resize_is_undone(resize, photo, columns, rows, unit, engine):
    overrides = {"model.resize": resize, "output.coordinates": unit}
    config, tensors = masked(LEFT_HALF, [[1]], [[-99, -99, 99, 99]], "16x16", overrides)
    (mask,) = detcli.Postprocessor(config, engine=engine)(tensors, photo).masks.dense()
    expected = np.zeros((photo.height, photo.width) if photo else (16, 16), bool)
    expected[slice(*rows), slice(*columns)] = True
    assert_array_equal(mask, expected, strict=True)


def test_an_empty_mask_drops_its_detection_after_the_cap(engine):
    boxes = [[10, 0, 16, 16], [0, 0, 4, 4], [0, 0, 6, 6]]
    config, tensors = masked(LEFT_HALF, [[1]] * 3, boxes, "16x16", {"nms.max_detections": 2})
    found = detcli.Postprocessor(config, engine=engine)(tensors)
    assert (found.anchors.tolist(), found.masks.areas().tolist()) == ([1], [16])
    pipeline = Pipeline(config, engine)
    outcome = pipeline.trace(pipeline.pick(tensors), None).outcome
    assert outcome.fates.tolist() == [Fate.EMPTY_MASK, Fate.KEPT, Fate.MAX_DETECTIONS]


def test_masks_that_are_too_large_are_refused(engine):
    config, tensors = masked(LEFT_HALF, [[1]] * 11, [[0, 0, 16, 16]] * 11, "16x16", {})
    with pytest.raises(detcli.DetcliError, match="limit of 1,000,000,000 pixels"):
        detcli.Postprocessor(config, engine=engine)(tensors, Size(10_000, 10_000))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"tensors.prototypes.layout": "HWC"}, "has 4 prototypes of 4x1, but masks.count is 1"),
        ({"tensors.prototypes.layout": None}, "needs the layout of a grid"),
        ({"masks.count": 2}, "1 columns of mask_coefficients"),
        ({"masks": None}, "masks need all three"),
    ],
)
def test_settings_that_do_not_fit(overrides, words):
    with pytest.raises(detcli.DetcliError, match=words):  # noqa: PT012
        config, tensors = masked(LEFT_HALF, [[1]], [[0, 0, 4, 4]], "16x16", overrides)
        detcli.Postprocessor(config)(tensors)


def test_the_example(engine):
    """The points are picked by eye from the photo: the astronaut's face and suit, and the wall beside her."""
    postprocess = detcli.Postprocessor(detcli.load_config(ROOT / "configs" / "masks.yaml"), engine=engine)
    found = postprocess(dict(np.load(SAMPLES / "yolov8-seg" / "astronaut.npz")), Size(512, 512))
    assert postprocess.label(found.class_ids[0]) == "person"
    assert found.masks.dense()[0, [120, 330, 60], [225, 180, 330]].tolist() == [True, True, False]
