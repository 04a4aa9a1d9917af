import json

import numpy as np
import onnx
import pytest
from PIL import Image

from detcli import load_config
from detcli.config.schema import Preprocess
from detcli.models.loading import load_network
from detcli.run.preprocess import by_response
from detcli.run.runner import Runner

from tests.support import call
from tests.support.tiny_models import (
    CONFIG,
    write_onnx_detector,
    write_onnx_recording,
    write_onnx_with_sizes,
    write_photo,
    write_tflite_ssd,
)

RED = {"label": "red", "box": [32, 0, 64, 32]}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx_detector(tmp_path / "tiny.onnx")
    (tmp_path / "tiny.yaml").write_text(CONFIG, encoding="utf-8")
    for name in "abcd":
        write_photo(tmp_path / "photos" / f"{name}.png", blue=(96, 32, 128, 64) if name == "b" else None)


def run(*options, model="tiny.onnx", config=("--config", "tiny.yaml"), status=0):
    return call("run", model, "photos", "--output", "out", "--no-annotate", *config, *options, status=status)


def found(folder="out"):
    lines = map(json.loads, call("export", folder, "--format", "jsonl", "--output", "-").stdout.splitlines())
    return {line["id"]: [{key: each.get(key) for key in RED} for each in line["detections"]] for line in lines}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_three_steps_and_each_leaves_its_files(tmp_path):
    call("run", "tiny.onnx", "photos", "--config", "tiny.yaml", "--output", "out", "--format", "coco")
    assert found() == {"a": [RED], "b": [RED, {"label": "blue", "box": [96, 32, 128, 64]}], "c": [RED], "d": [RED]}
    assert names(tmp_path / "out" / "tensors") == ["a.npz", "b.npz", "c.npz", "d.npz"]
    assert len(names(tmp_path / "out" / "annotated")) == 4
    call("postprocess", "--config", "out/config.yaml", "--output", "again")
    assert (tmp_path / "again/detections.jsonl").read_bytes() == (tmp_path / "out/detections.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("model", "channels", "std"), [({}, "rgb", 255), ({"pixel_max": 255, "red_channel": 2}, "bgr", 1)]
)
def test_the_most_confident_way_is_kept_and_marked(tmp_path, model, channels, std):
    write_onnx_detector(tmp_path / "tiny.onnx", finds_blue=False, **model)
    run("--set", "preprocess=null")
    way, text = load_config("out/config.yaml").preprocess, (tmp_path / "out/config.yaml").read_text(encoding="utf-8")
    assert (way.channels, way.mean, way.std) == (channels, 0, std)
    assert text.count("CHECK") == 2
    assert found()["a"] == [RED]


def test_a_tflite_operators_inputs_with_no_config(tmp_path):
    write_tflite_ssd(tmp_path / "ssd.tflite")
    pixels = np.uint8([[[0, 0, 0], [0, 230, 0]], [[0, 0, 0], [0, 0, 0]]])
    Image.fromarray(pixels.repeat(20, 0).repeat(50, 1)).save("one.png")
    # Boxes of one pixel are no detector's, so the verdict is `wrong`.
    done = call("run", "ssd.tflite", "one.png", "--output", "out", "--save-inputs", "--no-annotate", status=1)
    assert found() == {"one": [{"label": None, "box": [50, 0, 100, 20]}]}
    saved, config = np.load("out/tensors/one.npz"), load_config("out/config.yaml")
    assert np.array_equal(saved["scores"], pixels.reshape(1, 4, 3))
    assert (saved["boxes"].dtype, config.tensors.boxes[0].quantization.zero_point) == (np.uint8, 100)
    assert (tmp_path / "out/inputs/one.raw").read_bytes() == pixels.tobytes()
    assert "check: model.resize" in done.stderr

    call("run", "ssd.tflite", "one.png", "-c", "out/config.yaml", "-o", "cut", "--tensor", "class/scores", status=1)
    assert sorted(np.load("cut/tensors/one.npz")) == ["boxes", "class/scores", "scores"]


def test_an_int8_model_and_what_its_quantisation_cost(tmp_path):
    run()
    write_onnx_detector(tmp_path / "int8.onnx", quantized=True)
    call("run", "int8.onnx", "photos", "-c", "tiny.yaml", "-o", "int8", "--no-annotate", status=1)  # a step of 0.25
    scale = load_config("int8/config.yaml").tensors.fused[0].quantization
    assert (np.load("int8/tensors/a.npz")["output0"].dtype, scale.scale, scale.zero_point) == (np.uint8, 0.25, 3)
    assert found("int8")["a"] == [RED]
    report = json.loads(call("compare", "out", "int8", "--config", "tiny.yaml", "--json", status=None).stdout)
    assert (report["frames"], report["tensors"][0]["dtype"]) == (4, "uint8")
    assert 0.01 < report["tensors"][0]["max_error"] <= 0.125  # half a step


def test_a_cut_and_a_tensor_that_is_only_saved():
    cut = ["--set", "tensors={boxes: {name: cells, layout: CN}, scores: {name: /head/logits, layout: CN}}"]
    run(*cut, "--set", "scores.activation=sigmoid", "--tensor", "cells", "--tensor", "/head/logits")
    assert (sorted(np.load("out/tensors/a.npz")), found()["a"]) == (["/head/logits", "cells"], [RED])
    call("run", "tiny.onnx", "photos", "-c", "out/config.yaml", "-o", "named")
    call("postprocess", "-c", "out/config.yaml", "-o", "again")
    assert found("named") == found("again") == found()
    run("--tensor", "grid", "--overwrite")
    assert np.load("out/tensors/a.npz")["grid"][0, 0, 1, 1] == pytest.approx(8, abs=1e-3)
    assert 'did you mean "/head/logits"' in run("--tensor", "head/logit", "--overwrite", status=2).stderr


def test_each_tile_is_run(tmp_path):
    write_photo(tmp_path / "photos" / "a.png", red=(80, 16, 96, 32))
    run("--set", "tiles={size: 64x64, overlap: 0, whole: false}", "--save-inputs")
    assert found()["a"] == [{"label": "red", "box": [80, 16, 96, 32]}]
    assert np.load("out/tensors/a.npz")["output0"].shape == (2, 6, 16)
    assert names(tmp_path / "out" / "inputs")[:2] == ["a.tile-0.raw", "a.tile-1.raw"]


def test_a_devices_outputs_for_each_tile_are_read_back_as_whole_frames(tmp_path):
    run("--set", "tiles={size: 64x64, overlap: 0, whole: true}", "--save-inputs")
    network = load_network("tiny.onnx")
    for number, line in enumerate((tmp_path / "out/input_list.txt").read_text().splitlines()):
        (folder := tmp_path / f"device/Result_{number}").mkdir(parents=True)
        pixels = np.fromfile(tmp_path / "out" / line, np.float32).reshape(1, 3, 64, 64)
        network(pixels)["output0"].tofile(folder / "output0.raw")
    read = ["postprocess", "device", "-c", "out/config.yaml", "--no-annotate", "--set=input.list=out/input_list.txt"]
    read += ["--set=tensors.fused={dtype: float32, shape: [1, 6, 16]}"]
    call(*read, "--output=board")
    assert (tmp_path / "board/detections.jsonl").read_bytes() == (tmp_path / "out/detections.jsonl").read_bytes()
    (tmp_path / "device/Result_4/output0.raw").unlink()
    assert "Result_4" in call(*read, "--output=short", status=1).stderr
    assert list(found("short")) == ["a", "c", "d"]


def test_a_bad_photo_costs_only_itself(tmp_path):
    (tmp_path / "photos" / "a.png").write_bytes((tmp_path / "photos" / "a.png").read_bytes()[:80])
    for twin in ("e.jpg", "e.png"):
        write_photo(tmp_path / "photos" / twin)
    done = run("--save-inputs", status=1)
    assert all(f'frame "{name}" is skipped' in done.stderr for name in "ae")
    assert list(found()) == ["b", "c", "d"]
    assert (tmp_path / "out/input_list.txt").read_bytes() == b"inputs/b.raw\ninputs/c.raw\ninputs/d.raw\n"


def test_a_stopped_run_goes_on_unless_something_changed(tmp_path, monkeypatch):
    seen, real = [], Runner.run

    def stopping(self, frame_id):
        seen.append(frame_id)
        if seen == ["a", "b", "c"]:
            raise KeyboardInterrupt
        return real(self, frame_id)

    monkeypatch.setattr(Runner, "run", stopping)
    run("--jobs", 1, status=130)
    assert "--resume" in run(status=2).stderr
    assert "preprocess" in run("--resume", "--set", "preprocess.pad=0", status=2).stderr
    write_onnx_detector(tmp_path / "other.onnx", red_channel=2)
    assert "the model" in run("--resume", model="other.onnx", status=2).stderr
    del seen[:]
    run("--resume", "--jobs", 1)
    assert (seen, list(found())) == (["c", "d"], ["a", "b", "c", "d"])


@pytest.mark.parametrize(
    ("lost", "options"),
    [
        ("tensors/b.npz", []),
        ("inputs/b.raw", ["--save-inputs"]),
        ("inputs/b.tile-1.raw", ["--save-inputs", "--set", "tiles={size: 64x64, overlap: 0}"]),
    ],
)
def test_a_run_that_lost_a_saved_file_is_not_finished(tmp_path, lost, options):
    run(*options)
    run(*options, "--resume")
    (tmp_path / "out" / lost).unlink()
    assert "changed or removed" in run(*options, "--resume", status=2).stderr


def test_weights_beside_the_model_are_part_of_it(tmp_path):
    def export(folder, **model):
        (tmp_path / folder).mkdir()
        whole = onnx.load(write_onnx_detector(path := tmp_path / folder / "tiny.onnx", **model))
        onnx.save(whole, path, save_as_external_data=True, location="tiny.data", size_threshold=100)
        return path

    first, retrained = export("first"), export("retrained", red_channel=2)
    assert first.read_bytes() == retrained.read_bytes()
    run(model=first)
    run("--resume", model=first)
    assert "the model" in run("--resume", model=retrained, status=2).stderr


def test_shards_share_the_tensors_and_the_config(tmp_path):
    run("--shard", "2/2")
    assert names(tmp_path / "out" / "tensors") == ["c.npz", "d.npz"]
    assert "nms.iou_threshold" in run("--shard", "1/2", "--set", "nms.iou_threshold=0.1", status=2).stderr
    run("--shard", "1/2")
    run("--shard", "2/2", "--overwrite")
    assert list(found()) == ["a", "b", "c", "d"]
    assert len(names(tmp_path / "out" / "tensors")) == 4


def test_overwrite_removes_only_what_a_run_wrote(tmp_path):
    run("--save-inputs")
    (tmp_path / "photos" / "d.png").unlink()
    np.savez(tmp_path / "out" / "tensors" / "mine.npz", x=[1])
    edited = tmp_path / "out" / "config.yaml"
    edited.write_text(text := edited.read_text(encoding="utf-8") + "# checked\n", encoding="utf-8")
    assert "keeps 1 file that `run` did not write" in run("--overwrite", config=("--config", edited)).stderr
    assert names(tmp_path / "out" / "tensors") == ["a.npz", "b.npz", "c.npz", "mine.npz"]
    assert (names(tmp_path / "out" / "inputs"), edited.read_text(encoding="utf-8")) == ([], text)
    assert "not replaced" in run("--overwrite", "--set", "nms.top_k=1", config=("-c", edited), status=2).stderr


def test_what_is_not_used_is_named(tmp_path):
    write_photo(tmp_path / "photos" / "day2" / "e.png")
    (tmp_path / "photos" / "notes").mkdir()
    (tmp_path / "photos" / "f.HEIC").touch()
    write_photo(tmp_path / "photos" / ".g.png")
    write_photo(tmp_path / "photos" / "h h.png")
    write_onnx_detector(tmp_path / "tiny.onnx", quantized=True)
    said = run("--set", "tensors.fused.quantization={scale: 0.5, zero_point: 3}", "--save-inputs", status=1).stderr
    assert "are left out: photos/day2/, photos/.g.png, photos/f.HEIC. --recursive" in said.replace("\\", "/")
    assert 'Rename photos such as "h h"' in said
    assert list(found()) == ["a", "b", "c", "d", "h h"]
    assert "The model states 0.25 and 3" in said
    assert "The model states" not in run("--overwrite", config=("-c", "out/config.yaml"), status=1).stderr
    assert "input.image_size cannot be set" in run("--overwrite", "--set", "input.image_size=9x9", status=2).stderr


def test_a_dynamic_size_comes_from_the_option_or_the_config(tmp_path):
    write_onnx_detector(tmp_path / "tiny.onnx", sides=("height", "width"))
    assert "--input-size 640x640" in run(config=(), status=2).stderr
    run()
    assert found()["a"] == [RED]


def test_mistakes_are_named_and_write_nothing(tmp_path):
    for name in ("cut.onnx", "cut.tflite", "model.pt"):
        (tmp_path / name).write_bytes(b"1234TFL3 cut short")
    assert "cannot load the model" in run(model="cut.onnx", status=2).stderr
    assert "cannot load the model" in run(model="cut.tflite", status=2).stderr
    assert "expected an .onnx or .tflite" in run(model="model.pt", status=2).stderr
    assert "set model.input_size to 64x64" in run(config=("-c", "yolov8"), status=2).stderr
    assert "found no photos" in call("run", "tiny.onnx", ".", "-o", "out", status=2).stderr
    assert "detcli run tiny.onnx" in call("postprocess", "-c", "tiny.onnx", "x", "-o", "out", status=2).stderr
    assert not (tmp_path / "out").exists()


def test_the_first_tensors_stay_when_no_config_reads_them(tmp_path):
    assert "detcli inspect" in run("--input-size", 64, config=("-c", "scrfd"), status=2).stderr
    assert names(tmp_path / "out") == ["tensors"]


def test_a_dynamic_size_comes_from_the_model_if_it_states_one(tmp_path):
    rows = np.tile(np.float32([[[24], [24], [16], [16], [0.01], [0.01]]]), 84)
    rows[0, 4, :3] = 0.9
    write_onnx_recording(tmp_path / "tiny.onnx", [1, 3, "height", "width"], {"output0": rows})
    model = onnx.load(tmp_path / "tiny.onnx")
    stated = {
        "author": "Ultralytics",
        "task": "detect",
        "stride": "32",
        "imgsz": "[64, 64]",
        "names": "{0: 'a', 1: 'b'}",
    }
    onnx.helper.set_model_props(model, stated)
    onnx.save(model, tmp_path / "tiny.onnx")
    run(config=())
    assert str(load_config("out/config.yaml").model.input_size) == "64x64"


def test_a_config_may_spell_its_tensors_as_a_device_does():
    tensors = "{boxes: {name: cells_native, layout: CN}, scores: {name: _head_logits, layout: CN}}"
    run("--set", f"tensors={tensors}", "--set", "scores.activation=sigmoid")
    assert (found()["a"], load_config("out/config.yaml").tensors.scores[0].name) == ([RED], "/head/logits")


def test_collapsed_scores_are_named_though_the_outputs_are_floats(tmp_path):
    rng, step = np.random.default_rng(0), np.float32(1.54)
    rows = np.vstack([rng.integers(1, 42, (4, 2100)), rng.random((2, 2100)) > 0.999]).astype(np.float32) * step
    write_onnx_recording(tmp_path / "tiny.onnx", [1, 3, 64, 64], {"output0": rows[None]})
    last = run("--quiet", status=1).stderr.splitlines()[-1]
    assert last.startswith("wrong: quantization has collapsed the scores: their step is 1.54")


@pytest.mark.parametrize("unit", ["pixels", "image_pixels"])
@pytest.mark.parametrize("names", [["orig_target_sizes"], ["im_shape", "scale_factor"]])
def test_the_inputs_for_the_photos_size_are_fed(tmp_path, names, unit):
    write_onnx_with_sizes(tmp_path / "tiny.onnx", names)
    tensors = "{fused: {name: rows, layout: NC}, fields: [boxes, scores], class_ids: {name: labels}}"
    settings = [f"tensors={tensors}", f"decode={{type: decoded, format: xyxy, unit: {unit}}}", "model.resize=stretch"]
    run(*(f"--set={setting}" for setting in settings))
    assert found()["a"] == [{"label": "blue", "box": [32, 8, 64, 48]}]


def test_any_other_input_is_refused(tmp_path):
    write_onnx_with_sizes(tmp_path / "tiny.onnx", ["threshold"])
    assert '"threshold" [1, 2]' in run(status=2).stderr


def test_the_search_sees_the_photos_in_which_the_model_finds_something(tmp_path):
    write_onnx_detector(tmp_path / "tiny.onnx", finds_blue=False)
    (tmp_path / "many").mkdir()
    (tmp_path / "photos/a.png").rename("many/02.png")
    for number in {*range(40)} - {2}:
        Image.linear_gradient("L").save(f"many/{number:02}.png")
    done = call("run", "tiny.onnx", "many", "-c", "tiny.yaml", "--set", "preprocess=null", "-o", "-")
    assert "finds nothing" not in done.stderr


def test_the_first_layers_response_rules_out_another_range_of_values():
    ways = [Preprocess(mean=0, std=std) for std in (255, 58, 1)]
    assert by_response(ways, lambda way: 16 / way.std) == (ways[:2], ways[2:])  # NanoDet's
    assert by_response(ways, lambda way: 1600 / way.std) == (ways[:2], ways[2:])  # PicoDet's
    assert by_response(ways, lambda way: 1 / way.std) == (ways[2:], ways[:2])  # YOLOX's
