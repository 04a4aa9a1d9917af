"""The init command, the fitting of a config to a dump, and the YAML that it writes."""

import json
import shutil

import numpy as np
import pytest
import yaml

from detcli.config.loading import load_config, preset_names
from detcli.config.overrides import to_plain
from detcli.config.schema import Input
from detcli.errors import DetcliError
from detcli.guess.init.fitting import fit_to_dump
from detcli.importers.config_text import write_config
from detcli.importers.presets import import_preset
from detcli.importers.saving import save_draft

from tests.support import ROOT, SAMPLES, call, run


def test_the_list_names_every_preset():
    listed = json.loads(run("init", "--list", "--json").stdout)["presets"]
    assert [preset["name"] for preset in listed] == preset_names()
    assert all(preset["description"] for preset in listed)
    assert "SSD MobileNet v1" in run("init", "--list").stdout


@pytest.mark.parametrize("name", preset_names())
def test_a_written_preset_loads_back_unchanged(name, tmp_path):
    save_draft(import_preset(name), str(tmp_path / "c.yaml"))
    assert load_config(tmp_path / "c.yaml") == load_config(name)
    assert max(map(len, (tmp_path / "c.yaml").read_text().splitlines())) <= 120


def test_a_config_runs_from_any_folder_with_a_renamed_dump(tmp_path):
    (tmp_path / "dump").mkdir()
    shutil.copytree(SAMPLES / "photos", tmp_path / "photos")
    for path in (SAMPLES / "ssd").glob("*.npy"):
        array, name = np.load(path), path.name.replace("scores", "first").replace("boxes", "second")
        np.save(tmp_path / "dump" / name, array[0].T if "first" in name else array.reshape(1, -1))
    options = ["--tensors", "dump", "--images", "photos", "--set", "nms.method=regular", "--output", "made/c.yaml"]
    run("init", "--preset", "ssd-mobilenet-v1", *options, cwd=tmp_path)
    assert yaml.safe_load((tmp_path / "made/c.yaml").read_text())["input"] == {
        "path": "../dump",
        "images": "../photos",
    }
    direct = [SAMPLES / "ssd", "--images", SAMPLES / "photos", "--set", "nms.method=regular", "--output", "-"]
    expected = run("postprocess", "--config", "ssd-mobilenet-v1", *direct).stdout
    assert run("postprocess", "--config", tmp_path / "made/c.yaml", "--output", "-").stdout == expected
    assert '"person"' in expected


@pytest.mark.parametrize("stated", [[], ["--set", "tensors={boxes: {shape: [1917, 4]}, scores: {shape: [1917, 91]}}"]])
def test_files_without_a_header_get_their_shapes(stated, tmp_path):
    for name in ("boxes", "scores"):
        np.load(SAMPLES / "ssd" / f"astronaut.{name}.npy").tofile(tmp_path / f"astronaut.{name}.raw")
    made = run("init", "--preset", "ssd-mobilenet-v1", "--tensors", ".", *stated, "--output", "c.yaml", cwd=tmp_path)
    assert ("no header" in made.stderr) == (not stated)
    direct = run("postprocess", "--config", "ssd-mobilenet-v1", SAMPLES / "ssd" / "astronaut.*", "--output", "-")
    assert run("postprocess", "--config", tmp_path / "c.yaml", "--output", "-").stdout == direct.stdout


def test_a_file_is_replaced_only_when_asked_and_an_input_never(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("mine")
    assert "--overwrite" in run("init", "--preset", "yolox", "--output", path, status=2).stderr
    assert "own inputs" in run("init", "--from", path, "--output", path, "--overwrite", status=2).stderr
    bad = ["--set", "nms.iou=1", "--overwrite"]
    assert "iou_threshold" in run("init", "--preset", "yolox", "--output", path, *bad, status=2).stderr
    assert path.read_text() == "mine"
    run("init", "--preset", "yolox", "--output", path, "--overwrite", "--input-size", "640X352")
    assert str(load_config(path).model.input_size) == "640x352"


def test_anchors_beside_a_config_are_not_replaced_unasked(tmp_path):
    draft = import_preset("ssd-mobilenet-v1")
    draft.set("anchors", {"type": "file", "format": "xyxy"})
    draft.attach("anchors.path", np.ones((3, 4), np.float32))
    (tmp_path / "c.anchors.npy").write_text("mine")
    with pytest.raises(DetcliError, match="exists already"):
        save_draft(draft, str(tmp_path / "c.yaml"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "c.yaml"], "nothing to start from"),
        (["--preset", "yolox"], "--output is required"),
        (["--preset", "yolox", "--from", "a.cfg", "--output", "c.yaml"], "give one of them"),
        (["--preset", "yolox", "--input-size", "wide", "--output", "c.yaml"], "as in 320x240"),
        (["--preset", "yolox", "--reference", "r.jsonl", "--output", "c.yaml"], "add --tensors"),
        (["--from", "a.cfg", "--output", "c.yaml"], "no such file"),
    ],
)
def test_an_unusable_call(arguments, message, tmp_path):
    assert message in run("init", *arguments, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_the_users_settings_answer_what_is_unknown(tmp_path):
    (tmp_path / "op.yaml").write_text("operator: detection_out\nparams: {nms_threshold: 0.5}")
    start = ["init", "--from", "op.yaml", "--output", "c.yaml", "--overwrite", "--json"]
    report = json.loads(run(*start, cwd=tmp_path).stdout)
    assert set(report["check"]) == {"model.input_size", "anchors.path", "anchors.variances"}
    anchors = "anchors={type: prior_box, layers: [{stride: 8, min_sizes: 9}], variances: [1, 1, 2, 2]}"
    assert json.loads(run(*start, "--input-size", "32x16", "--set", anchors, cwd=tmp_path).stdout)["check"] == {}
    assert "CHECK" not in (tmp_path / "c.yaml").read_text()


def fitted(preset, folder, dtype=np.float32, **shapes):
    np.savez(folder / "frame.npz", **{name: np.zeros(shape, dtype) for name, shape in shapes.items()})
    draft = import_preset(preset)
    fit_to_dump(draft, Input(path=(str(folder / "frame.npz"),)))
    save_draft(draft, str(folder / "c.yaml"))
    return [(tensor.name, tensor.layout) for tensor in load_config(folder / "c.yaml").tensors.all()], draft


@pytest.mark.parametrize(
    ("preset", "shapes", "expected"),
    [
        ("ssd-mobilenet-v1", {"a": (3, 1917, 91), "b": (3, 1917, 1, 4), "c": (7,)}, [("b", "NC"), ("a", "NC")]),
        (
            "ssd-mobilenet-v1",
            {"mbox_conf": (1917, 4), "mbox_loc": (1917, 4)},
            [("mbox_loc", "NC"), ("mbox_conf", "NC")],
        ),
        ("blazeface-short", {"a": (1, 896, 1), "b": (1, 16, 896)}, [("b", "CN"), ("a", "NC")]),
        ("yolov3-tiny", {"a": (1, 26, 26, 255), "b": (1, 3, 13, 13, 85)}, [("b", "AHWC"), ("a", "HWC")]),
        ("yolov3-tiny", {"a": (1, 2535, 85)}, [("a", "NC")]),
        ("yolox", {"a": (85, 13, 13), "b": (85, 26, 26), "c": (85, 52, 52)}, [(name, "CHW") for name in "cba"]),
        ("yolov8", {"a": (1, 8400, 84)}, [("a", "NC")]),
        ("yolov8", {"a": (2, 84, 8400)}, [("a", "CN")]),
        ("yolov5", {"a": (1, 85, 25200)}, [("a", "CN")]),
        ("detr", {"a": (1, 100, 92), "b": (1, 100, 4)}, [("b", "NC"), ("a", "NC")]),
    ],
)
def test_tensors_are_matched_by_shape(preset, shapes, expected, tmp_path):
    found, draft = fitted(preset, tmp_path, **shapes)
    assert (found, draft.warnings) == (expected, [])


def test_a_setting_can_name_a_head_that_only_the_dump_has(tmp_path):
    np.savez(tmp_path / "f.npz", **{f"h{side}": np.zeros((side, side, 85), np.int8) for side in (13, 26, 52)})
    scales = [word for at in range(3) for word in ("--set", f"tensors.fused.{at}.quantization={{scale: 0.00{at + 1}}}")]
    done = run("init", "--preset", "yolox", "--tensors", "f.npz", *scales, "--output", "c.yaml", cwd=tmp_path, status=1)
    heads = load_config(tmp_path / "c.yaml").tensors.fused
    assert [(head.name, head.quantization.scale) for head in heads] == [("h52", 0.001), ("h26", 0.002), ("h13", 0.003)]
    assert "warning" not in done.stderr


def test_a_presets_comments_are_kept():
    assert import_preset("yolov8").comments["decode"] in (ROOT / "detcli/presets/yolov8.yaml").read_text()


def test_a_dump_of_another_model_is_refused(tmp_path):
    with pytest.raises(DetcliError, match=r'for 1917 anchors, but found "a" \[1, 2034, 4\]'):
        fitted("ssd-mobilenet-v1", tmp_path, a=(1, 2034, 4), b=(1, 2034, 91))


def test_a_dump_that_needs_its_own_scales_is_reported(tmp_path):
    [warning] = fitted("ssd-mobilenet-v1", tmp_path, np.int8, a=(1917, 4), b=(1917, 91))[1].warnings
    assert (warning.code, "int8" in warning.message) == ("does_not_fit", True)


def test_tensors_that_only_their_order_tells_apart_are_marked(tmp_path):
    assert "tensors" in fitted("ssd-mobilenet-v1", tmp_path, a=(1917, 4), b=(1917, 4))[1].unknown


def test_text_stays_text_and_numbers_are_short(tmp_path):
    labels = ["no", "007", "null", "a: b", "#x", "two\nlines", "猫", "1e3", " ", *(f"class {n}" for n in range(40))]
    tree = to_plain(load_config("yolox", {"model.labels": labels, "tensors.fused.name": "1:0"}))
    tree["nms"] |= {"score_threshold": float(np.float32(1e-8)), "iou_threshold": "0.6000000238418579"}
    write_config(str(tmp_path / "c.yaml"), tree, {"nms.eta": "a\u2028b: c", "model": "one\ntwo"}, "head\rmore: 1")
    read = yaml.safe_load((tmp_path / "c.yaml").read_text("utf-8"))
    assert (read["model"]["labels"], read["tensors"]["fused"][0]["name"]) == (labels, "1:0")
    assert (read["nms"]["score_threshold"], read["nms"]["iou_threshold"]) == (1e-8, 0.6)
    assert load_config(tmp_path / "c.yaml").model.labels == tuple(labels)


def test_a_config_that_extends_another_names_it_from_its_own_folder(tmp_path):
    save_draft(import_preset("yolox"), str(tmp_path / "base.yaml"))
    path = tmp_path / "tuned" / "c.yaml"
    write_config(str(path), {"nms": {"iou_threshold": "0.7"}, "extends": str(tmp_path / "base.yaml")})
    assert path.read_text() == "extends: ../base.yaml\nnms:\n  iou_threshold: 0.7\n"


def test_a_dump_that_fits_only_in_shape_is_told(tmp_path):
    def report(name, array, status):
        np.save(tmp_path / f"{name}.npy", array)
        options = ["--tensors", tmp_path / f"{name}.npy", "--output", tmp_path / f"{name}.yaml", "--json"]
        return json.loads(call("init", "--preset", "yolov8", *options, status=status).stdout)

    fractions = np.random.default_rng(0).random((1, 84, 336), np.float32)
    fractions[:, 4:] /= 100
    pixels = fractions * np.float32([640] * 4 + [1] * 80)[:, None]
    assert report("usual", pixels, 0)["warnings"] == []
    assert report("fractions", fractions, 1)["verdict"] == "wrong"
    assert "do not fit the model's 3 classes" in report("own-classes", pixels[:, :7], 0)["check"]["model.labels"]
