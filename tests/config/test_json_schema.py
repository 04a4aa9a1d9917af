"""The JSON Schema takes what the loader takes, and finds the mistakes that it finds in a single key."""

import json
import re

import jsonschema
import msgspec
import pytest
import yaml

import detcli
from detcli.config.json_schema import DESCRIPTIONS, json_schema
from detcli.config.overrides import to_plain
from detcli.config.values import Section

from tests.support import ROOT, call

SCHEMA = json_schema()
EDITOR = jsonschema.Draft7Validator(SCHEMA)
PRESETS = sorted((ROOT / "detcli/presets").glob("*.yaml"))


def test_the_command_writes_a_valid_schema(tmp_path):
    said = call("schema", "--output", path := tmp_path / "s.json").stderr
    assert f"# yaml-language-server: $schema={path}" in said
    assert json.loads(path.read_bytes()) == SCHEMA
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert "--overwrite" in call("schema", "--output", path, status=2).stderr


def test_every_config_in_the_project_passes():
    files = [*PRESETS, *(ROOT / "configs").glob("*.yaml"), *(ROOT / "tests/configs").rglob("*.yaml")]
    texts = [path.read_text(encoding="utf-8") for path in files]
    for page in (ROOT / "docs").rglob("*.md"):
        blocks = r"^```yaml\n(.*?)^```|^cat > \S+\.yaml <<'(\w+)'\n(.*?)^\2$"
        texts += [plain or typed for plain, _, typed in re.findall(blocks, page.read_text("utf-8"), re.S | re.M)]
    assert len(texts) > len(files) + 10
    for text in texts:
        EDITOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ("model: {input_size: 640}", True),
        ("model: {input_size: 256 X 128}", True),
        ("model: {input_size: [640, 480]}", False),
        ("model: {input_size: 0}", False),
        ("model: {input_size: {width: 640}}", True),
        ("model: {input_sise: 640}", False),
        ("model: {labels: [no, 007, cat]}", True),
        ("NMS: {Method: Regular, iou_threshold: '0.5', score_threshold: 1e-8, class_agnostic: 'yes'}", True),
        ("NMS: {Method: greedy}", False),
        ("nms: {iou_threshold: 1.5}", False),
        ("nms: {max_detections: 2.5}", False),
        ("nms: {max_detections: null, classes: person, class_thresholds: {Person: 0.5}, clip: last_pixel}", True),
        ("nms: {class_thresholds: {person: high}}", False),
        ("nms: {groups: [[car, 7]]}", True),
        ("nms: {groups: [car, truck]}", False),
        ("nmss: {}", False),
        ("tensors: {boxes: {name: 326, layout: NHWC}}", True),
        ("tensors: {boxes: [{name: a, quantization: {scale: [1, 2]}}, {index: 1}]}", True),
        ("tensors: {boxes: [{name: a, quantisation: {scale: 1}}]}", False),
        ("tensors: {fused: {name: a}, fields: [boxes, {skip: 3}, scores]}", True),
        ("tensors: {fused: {name: a}, fields: [boxes, scores, box]}", False),
        ("anchors: {min_scale: 0.1, grids: [19x19, 10]}", True),
        ("anchors: {type: efficientdet, aspect_ratios: [1, [1.4, 0.7]]}", True),
        ("anchors: {type: efficientdet, aspect_ratios: [[1.4, 0.7, 1]]}", False),
        ("anchors: {type: points, min_scale: 0.1}", False),
        ("decode: {type: decoded, format: xyxy, unit: normalised}", True),
        ("decode: {type: grid, bins: 16}", False),
        ("decode: {variances: [0.1, 0.1, 0.2]}", False),
        ("preprocess: {std: [58, 57, 57], pad: 0}", True),
        ("preprocess: {std: [58, 57]}", False),
        ("scores: {background: last}", True),
        ("tiles: {size: 256, overlap: [0.1, 0.2]}", True),
        ("version: 2", False),
    ],
)
def test_the_editor_and_the_loader_agree(text, is_right, tmp_path):
    (path := tmp_path / "c.yaml").write_text(text := f"extends: ssd-mobilenet-v1\n{text}\n")
    assert EDITOR.is_valid(yaml.safe_load(text)) == is_right
    if is_right:
        detcli.load_config(path)
    else:
        with pytest.raises(detcli.DetcliError):
            detcli.load_config(path)


def test_it_has_the_keys_of_msgspecs_own_schema():
    strict = msgspec.json.schema(detcli.Config)
    ours = {name: set(part["properties"]) for name, part in {**SCHEMA["definitions"], "Config": SCHEMA}.items()}
    ours["Config"].remove("extends")
    assert ours == {name: set(part["properties"]) for name, part in strict["$defs"].items()}
    jsonschema.validate(to_plain(detcli.load_config("efficientdet-d0")), strict)


def test_no_description_is_left_over():
    def sections(base):
        for section in base.__subclasses__():
            yield section
            yield from sections(section)

    classes = {section.__name__: section for section in sections(Section)}
    with open(DESCRIPTIONS, encoding="utf-8") as file:
        for name, texts in yaml.safe_load(file).items():
            keys = {key for each in (classes[name], *sections(classes[name])) for key in each.__struct_fields__}
            assert set(texts) <= keys | {"type", "extends"}, name
