"""A model that gives only its outputs' shapes: every guess is marked, and every output accounted for."""

import pytest

from detcli.config.loading import load_config
from detcli.guess.init.init import make_draft
from detcli.importers.draft import Draft, Output
from detcli.importers.outputs import apply_outline
from detcli.importers.saving import save_draft
from detcli.readers.anchors import load_anchors

from tests.support import CASES, needs_cases
from tests.support.models import write_onnx

ALWAYS = {"tensors", "decode", "nms", "model.resize", "model.labels", "scores.background"}


def checks(model, folder):
    """Return the keys that `init` marks, after making sure that the file marks as many."""
    draft = make_draft({}, model=str(model))
    save_draft(draft, str(folder / "c.yaml"))
    assert (folder / "c.yaml").read_text(encoding="utf-8").count("CHECK:") == len(draft.unknown)
    return set(draft.unknown)


@pytest.mark.parametrize(
    ("outputs", "marked"),
    [
        ({"a": [1, 2034, 4], "b": [1, 2034, 5]}, {"anchors"}),
        ({"a": [1, 2034, 4], "b": [1, 2034, 21]}, {"anchors"}),
        ({"a": [1, 2100, 4], "b": [1, 2100, 80], "c": [1, 2100, 1]}, {"scores.combine"}),
        ({"a": [1, 56, 2100]}, {"keypoints"}),
    ],
    ids=["no background", "a background", "two scores", "keypoints"],
)
def test_every_choice_is_marked(outputs, marked, tmp_path):
    assert checks(write_onnx(tmp_path / "m.onnx", [1, 3, 320, 320], outputs), tmp_path) >= ALWAYS | marked
    tensors = load_config(tmp_path / "c.yaml").tensors
    assert {*(tensor.name for tensor in tensors.all()), *tensors.ignore} == set(outputs)


def test_an_output_without_a_role_is_ignored_with_the_reason():
    found = Draft(tree={"model": {}, "tensors": {"boxes": {"name": "a"}, "scores": {"name": "b"}, "ignore": ["c"]}})
    apply_outline(found, Draft(tree={"model": {}}, outputs=tuple(Output(name=name, shape=(1, 7)) for name in "abcd")))
    assert found.tree["tensors"]["ignore"] == ["c", "d"]
    assert "d [1, 7]" in found.unknown["tensors.ignore"].message


@needs_cases
def test_the_graph_settles_between_grids_with_the_same_count_of_rows(tmp_path):
    assert checks(CASES / "model-files" / "mediapipe" / "face_detection_back.tflite", tmp_path) >= ALWAYS | {"anchors"}
    levels = load_anchors(load_config(tmp_path / "c.yaml")).levels
    assert [(level.grid.width, level.per_cell) for level in levels] == [(16, 2), (8, 6)]
