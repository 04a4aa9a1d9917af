import json
import shlex
import shutil

import numpy as np
import pytest

from detcli.config.flow import as_options
from detcli.config.loading import load_config
from detcli.config.overrides import parse_settings

from tests.support import ROOT, SAMPLES, call, run

SSD = ROOT / "configs" / "ssd_fast.yaml"
TWO_FAULTS = ("--set", "scores.activation=sigmoid", "--set", "decode.format=cxcywh")


def findings(*arguments, status):
    return json.loads(run("doctor", "--json", *arguments, status=status).stdout)["findings"]


def test_a_correct_config_has_no_findings():
    report = json.loads(run("doctor", "-c", SSD, "--json").stdout)
    assert (report["verdict"], report["findings"]) == ("likely", [])


def test_json_has_each_fault_with_its_fix():
    found = findings("-c", SSD, *TWO_FAULTS, status=1)
    assert [list(finding) for finding in found] == [["severity", "code", "message", "fix", "fields"]] * 2
    assert [finding["code"] for finding in found] == ["wrong_activation", "wrong_format"]
    assert found[0]["fields"].items() >= {"evidence": "already_probabilities", "low": 0}.items()
    assert [finding["fix"] for finding in found] == [{"scores.activation": "none"}, {"decode.format": "cycxhw"}]


def test_the_printed_fixes_can_be_pasted():
    faults = ("--set", "scores.activation=sigmoid", "--set", "decode.variances=[1, 1, 1, 1]")
    line = next(line for line in run("doctor", "-c", SSD, *faults, status=1).stdout.splitlines() if "All the" in line)
    fixes = shlex.split(line.partition(": ")[2])
    mended, sound = (run("postprocess", "-c", SSD, "--output", "-", *more).stdout for more in ((*faults, *fixes), ()))
    boxes = [
        [each["box"] for line in text.splitlines() for each in json.loads(line)["detections"]]
        for text in (mended, sound)
    ]
    np.testing.assert_allclose(*boxes, atol=1e-3)


@pytest.mark.parametrize("name", ["null", "it's: [odd], #1", "397", "a/b:0", "né"])
def test_any_tensor_name_survives_the_shell_and_yaml(name):
    settings = shlex.split(as_options({"tensors.boxes.name": name}))[1::2]
    assert load_config(SSD, parse_settings(settings)).tensors.boxes[0].name == name


def test_postprocess_warns_once():
    done = run("postprocess", "-c", SSD, "--output", "-", "--set", "scores.activation=sigmoid")
    [line] = [line for line in done.stderr.splitlines() if "doctor" in line]
    assert line.startswith("warning: the sigmoid is applied twice")
    assert "--set scores.activation=none" in line


def test_broken_frames_are_findings_and_the_rest_are_examined(tmp_path):
    output = np.load(SAMPLES / "yolox" / "coffee.npz")["output"]
    np.savez(tmp_path / "good.npz", output=output)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:500])
    np.savez(tmp_path / "nan.npz", output=np.where(output > 3, np.nan, output))
    broken, swapped = findings("-c", "yolox", tmp_path, "--set", "decode.format=cycxhw", status=1)
    assert (broken["code"], broken["fix"]) == ("frames_fail", None)
    assert broken["fields"].items() >= {"frame": "cut", "others": 1}.items()
    assert swapped["fix"] == {"decode.format": "cxcywh"}


def test_tensors_that_are_no_detectors_get_a_finding_without_a_fix(tmp_path):
    np.savez(tmp_path / "frame.npz", probabilities=np.full((1, 1000), 1e-3, "f4"))
    [finding] = findings("-c", "ssd-mobilenet-v1", tmp_path, status=1)
    assert finding["fix"] is None
    assert '"probabilities"' in finding["message"]


def test_unusable_calls_exit_2(tmp_path):
    assert "no tensor files" in run("doctor", "-c", "yolox", tmp_path, status=2).stderr
    stranger = {"id": "other", "width": 4, "height": 4, "unit": "pixels", "detections": []}
    (tmp_path / "other.jsonl").write_text(json.dumps(stranger) + "\n")
    assert '"other"' in run("doctor", "-c", SSD, "--reference", tmp_path / "other.jsonl", status=2).stderr


def test_a_reference_confirms_a_config_or_says_that_it_is_another_models(tmp_path):
    run("postprocess", "-c", SSD, "--no-annotate", "--output", tmp_path, "--format", "jsonl", "--format", "coco")
    for reference in (tmp_path / "detections.jsonl", *tmp_path.glob("*coco*.json")):
        assert [finding["severity"] for finding in findings("-c", SSD, "--reference", reference, status=0)] == ["note"]
    [finding] = findings("-c", ROOT / "configs" / "blazeface.yaml", "--reference", tmp_path, status=1)
    assert finding["code"] == "reference_differs"


def test_inspect_counts_over_the_frames(tmp_path):
    np.savez(tmp_path / "a.npz", odd=np.float32([[1, 2, np.nan], [2, -np.inf, 7]]), none=np.empty((0, 4), "f4"))
    np.savez(tmp_path / "b.npz", odd=np.float32([[-3, 2, np.nan], [2, 1, 1]]))
    done = run("inspect", tmp_path, "--json")
    tensors = {tensor["name"]: tensor for tensor in json.loads(done.stdout)["tensors"]}
    expected = {"shape": [2, 3], "dtype": "float32", "min": -3, "max": 7, "levels": 4, "nans": 2, "infinities": 1}
    assert tensors["odd"].items() >= expected.items()
    assert (tensors["none"]["min"], tensors["none"]["levels"]) == (None, 0)
    assert '"none" is in only 1 of the 2 frames' in done.stderr


@pytest.mark.parametrize(
    ("folder", "phrases"),
    [
        ("ssd", ["[1, 1917, 91]", "uint8", "likely offsets", "likely probabilities"]),
        ("ultraface", ["offsets", "after a softmax"]),
        ("yolox", ["columns 0-3: offsets", "column 4: an objectness", "columns 5-84: probabilities"]),
        ("blazeface", ["offsets", "logits"]),
    ],
)
def test_inspect_says_what_real_tensors_are(folder, phrases):
    text = run("inspect", SAMPLES / folder).stdout
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_inspect_takes_bare_bytes_stacks_and_text(tmp_path):
    scores = np.load(SAMPLES / "ultraface" / "astronaut.scores.npy")
    scores.tofile(tmp_path / "frame.scores.bin")
    np.savez(tmp_path / "stack.npz", scores=np.concatenate([scores] * 3), names=np.array(["a"]), mask=np.ones(2, bool))
    for file, batch, warning in (("frame.scores.bin", 1, "without a header"), ("stack.npz", 3, '"names" is left out')):
        done = run("inspect", tmp_path / file, "--json")
        tensor = json.loads(done.stdout)["tensors"][0]
        assert [tensor[key] for key in ("dtype", "batch", "rows", "columns")] == ["float32", batch, 4420, 2]
        assert warning in done.stderr
    assert findings("-c", "yolox", tmp_path / "stack.npz", status=1)[0]["fix"] is None


def test_wrong_names_are_mended_when_the_paths_come_from_standard_input():
    paths = "\n".join(map(str, (SAMPLES / "ultraface").iterdir()))
    done = run("doctor", "-c", "ultraface-rfb-320", "-", "--set", "tensors.boxes.name=loc", input=paths, status=1)
    assert "--set tensors.boxes.name=boxes" in done.stdout


@pytest.mark.parametrize("name", ["output", "export_output", "saturated"])
def test_a_tensors_name_does_not_change_the_advice(name, tmp_path):
    np.savez(tmp_path / "frame.npz", **{name: np.full((1, 1000), 1e-3, "f4")})
    [finding] = json.loads(call("doctor", "-c", "yolov8-raw", tmp_path, "--json", status=1).stdout)["findings"]
    assert (finding["code"], name in finding["message"]) == ("cannot_read", True)
    assert "init --from MODEL" in finding["message"]


def test_a_device_that_repeats_one_frame_is_doubted(tmp_path):
    for frame in "abc":
        for name in ("boxes", "scores"):
            shutil.copy(SAMPLES / f"ssd/coffee.{name}.npy", tmp_path / f"{frame}.{name}.npy")
    found = json.loads(call("doctor", "-c", "ssd-mobilenet-v1", tmp_path, "--json", status=1).stdout)
    assert (found["verdict"], found["findings"][0]["code"]) == ("doubtful", "frames_identical")
