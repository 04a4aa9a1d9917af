"""Outputs are sent on, so none holds an absolute path that the user did not type."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from detcli.cli.main import COMMANDS

from tests.support import ROOT, call
from tests.support.batches import put
from tests.support.tiny_models import CONFIG, write_onnx_detector, write_photo, write_tflite_ssd

FRAMES = "--config out/config.yaml"
EVERY_COMMAND = f"""
samples copied
run tiny.onnx photos --config tiny.yaml --output out --save-inputs
run ssd.tflite photos --output with-anchors
run tiny.onnx photos --config tiny.yaml --output ../beside --shard 1/1
postprocess {FRAMES} --output again --format coco --format csv --format yolo --format tflite --format detection-output
export out --format coco-dataset --output truth.json
export out --format yolo-dataset --output yolo-set
export out --format voc --output voc-set
export out --format cvat --output cvat.xml
init --preset tiny.yaml --tensors out/tensors --images photos --sizes yolo-set --output made/config.yaml --json
inspect out/tensors --json
doctor {FRAMES} --json
anchors --config ssd-mobilenet-v1 --output anchors.h
schema --output schema.json
explain {FRAMES} --frame a --at 40,10 --draw why.png --json
compare out again --gallery compared --json
eval out --annotations yolo-set --plot curves.png --gallery mistakes --json
tune {FRAMES} --annotations truth.json --method regular --output tuned.yaml --json
cut ssd.tflite --output npu --json
embed {FRAMES} --output board
squeeze map.npy squeezed.npy
correlate map.npy map.npy correlated.npy --max-displacement 1
"""


def test_no_output_of_any_command_holds_an_absolute_path(tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert")  # which Intel Macs lack
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write_onnx_detector(Path("tiny.onnx"))
    write_tflite_ssd(Path("ssd.tflite"))
    put("tiny.yaml", CONFIG.replace("iou_threshold: 0.5", "iou_threshold: 0.5, max_detections: 5"))
    put("map.npy", np.ones((1, 2, 4, 4), np.float32))
    for name in "ab":
        write_photo(Path(f"photos/{name}.png"))
    commands = [line.split() for line in EVERY_COMMAND.strip().splitlines()]
    assert {command[0] for command in commands} == set(COMMANDS)
    outputs = {}
    for command in commands:
        done = call(*command, status=None)
        assert done.returncode in (0, 1), done.stderr
        outputs[" ".join(command)] = (done.stdout + done.stderr).encode()
    outputs |= {str(path): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    private = [os.fsencode(path) for path in (tmp_path.name, ROOT, os.path.join(tempfile.gettempdir(), ""))]
    assert [name for name, data in outputs.items() if any(path in data for path in private)] == []
