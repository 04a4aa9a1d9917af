"""No command replaces a file without --overwrite, or one of its inputs at all."""

import ast
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from detcli.errors import DetcliError
from detcli.files.guard import check_folder, guarding
from detcli.files.writing import filling, replacing
from detcli.readers.tensors.formats import read_array

from tests.support import ROOT, call
from tests.support.batches import contents, postprocess, put, write_config, write_frames

ANNOTATIONS = """{"images": [{"id": 0, "file_name": "0.png", "width": 128, "height": 64},
{"id": 1, "file_name": "1.png", "width": 128, "height": 64}],
"categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
"annotations": [{"id": 1, "image_id": 0, "category_id": 0, "bbox": [1, 2, 10, 20], "area": 200}]}"""
INIT = "init --preset child.yaml --tensors raw --images photos --sizes truth.json --output"
TUNE = "tune --config child.yaml raw --images photos --annotations truth.json --method regular --output"
EXPORT = "export out --format csv --config child.yaml --sizes truth.json --output"
EVAL = "eval out --annotations truth.json --plot"
EXPLAIN = "explain --config child.yaml raw --images photos --frame 0 --at 5,5 --draw"
COMPARE = "compare out strict --min-match 0 --images photos --draw"
CONFIGS = ["child.yaml", "toy.yaml", "names.txt"]


@pytest.fixture(scope="module")
def _made(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("project"))
        write_config()
        write_frames(2)
        put("names.txt", "cat\ndog\n")
        put("child.yaml", "extends: toy.yaml\nmodel: {labels: names.txt}\n")
        put("truth.json", ANNOTATIONS)
        os.mkdir("photos")
        for number in range(2):
            Image.new("RGB", (128, 64), "teal").save(f"photos/{number}.png")
        postprocess("raw", "--output=out", "--format=tflite")
        postprocess("raw", "--output=strict", "--set=nms.score_threshold=0.505")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(_made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_made, tmp_path / "project"))


def refusal(command, *more):
    before = contents(".")
    said = call(*command.split(), *more, status=2).stderr
    assert contents(".") == before
    return said


@pytest.mark.parametrize(
    ("command", "inputs"),
    [
        (INIT, [*CONFIGS, "truth.json", "raw/0.boxes.npy", "raw/1.scores.npy", "photos/1.png"]),
        (TUNE, [*CONFIGS, "truth.json", "raw/1.scores.npy", "photos/1.png"]),
        (EXPORT, [*CONFIGS, "truth.json", "out/run.json", "out/detections.jsonl"]),
        ("export out/tflite --format csv --sizes truth.json --output", ["out/run.json", "out/tflite/0.npz"]),
        (EXPLAIN, ["photos/0.png", "photos/1.png"]),
        ("eval out --annotations truth.json --images photos --gallery shown --plot", ["photos/1.png"]),
        ("squeeze raw/0.boxes.npy", ["raw/0.boxes.npy"]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_no_input_is_replaced_even_with_overwrite(command, inputs):
    for path in inputs:
        assert "own inputs" in refusal(command, path, "--overwrite"), path


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_under_another_name(link):
    link(os.path.abspath("names.txt"), "other.csv")
    if not os.path.exists("other.csv"):
        pytest.skip("this system makes no such link")
    assert "(as names.txt)" in refusal(EXPORT, "other.csv", "--overwrite")
    link(os.path.abspath("out/detections.jsonl"), "raw/2.boxes.npy")
    assert "own inputs" in refusal("postprocess --config toy.yaml raw --output out --overwrite")


def test_an_input_is_known_in_another_letter_case():
    if not os.path.exists("NAMES.TXT"):
        pytest.skip("this file system tells letter cases apart")
    assert "own inputs" in refusal(EXPORT, "NAMES.TXT", "--overwrite")


def test_a_folder_is_filled_only_if_none_of_its_files_is_an_input():
    put("labels/1.txt", "cat\ndog\n")
    export = "export out --format yolo --config toy.yaml --output labels --set"
    assert "--overwrite" in refusal(export, "model.labels=names.txt")
    assert "own inputs" in refusal(export, "model.labels=labels/1.txt", "--overwrite")
    os.rename("labels/1.txt", "labels/classes.txt")
    call(*export.split(), "model.labels=labels/classes.txt", "--overwrite")
    assert sorted(os.listdir("labels")) == ["0.txt", "1.txt", "classes.txt"]


def test_a_new_command_is_guarded_without_naming_its_inputs():
    with guarding():
        with pytest.raises(DetcliError, match="--overwrite"), replacing("truth.json"):
            pass
        check_folder(".", overwrite=True)
        read_array("raw/0.boxes.npy")
        with pytest.raises(DetcliError, match="own inputs"), filling(".") as folder:
            put(f"{folder}/raw/0.boxes.npy", "new")
        with filling(".") as folder:
            put(f"{folder}/raw/1.boxes.npy", "new")
            put(f"{folder}/deep/er/new.txt", "new")
    assert [Path(name).read_text() for name in ("raw/1.boxes.npy", "deep/er/new.txt")] == ["new", "new"]
    assert Path("truth.json").read_text() == ANNOTATIONS


@pytest.mark.parametrize(
    ("command", "target", "picture"),
    [(EVAL, "a.png", "a.png"), (EXPLAIN, "a.jpg", "a.jpg"), (COMPARE, "drawn", "drawn/0.jpg")],
    ids=["eval", "explain", "compare"],
)
def test_a_picture_is_drawn_again_only_with_overwrite(command, target, picture):
    arguments = [*command.split(), target]
    call(*arguments)
    own = Path(picture).read_bytes()
    assert "--overwrite" in refusal(command, target)
    shutil.copy("photos/0.png", picture)
    call(*arguments, "--overwrite")
    assert Path(picture).read_bytes() == own


def test_the_photos_of_a_run_are_inputs_of_what_reads_it():
    postprocess("raw", "--output=sized", "--images=photos", "--no-annotate")
    plot = "eval sized --annotations truth.json --plot"
    assert "own inputs" in refusal(plot, "photos/1.png", "--overwrite")
    assert "own inputs" in refusal("export sized --format csv --overwrite --output photos/1.png")


@pytest.mark.parametrize(("output", "shard"), [("runs/a", []), ("runs/a", ["--shard=1/1"]), ("../beside", [])])
def test_a_runs_photos_are_found_from_another_working_folder(monkeypatch, output, shard):
    postprocess("raw", "--output", output, "--images=photos", "--no-annotate", *shard)
    os.makedirs("elsewhere/photos")
    monkeypatch.chdir("elsewhere")
    said = call("compare", f"../{output}", f"../{output}", "--gallery=shown").stderr
    assert f"with the photos in {os.path.join('..', 'photos')}" in said
    assert len(os.listdir("shown/gallery-photos")) == 2


@pytest.mark.parametrize(
    "command",
    [
        "anchors --config whole.yaml",
        "anchors --config partial.yaml",
        "export out/detections.jsonl --format csv --config whole.yaml",
        "export configured --format csv",
        "export configured/tflite --format csv",
    ],
)
def test_the_frames_of_a_config_or_a_run_are_inputs_of_a_command_that_never_opens_them(command):
    anchors = {"type": "points", "strides": [32]}
    frames = {"path": "raw", "images": "photos", "sizes": "truth.json"}
    write_config("whole.yaml", input=frames, anchors=anchors, decode={"type": "distance"})
    put("partial.yaml", json.dumps({"model": {"input_size": 96}, "anchors": anchors, "input": frames}))
    postprocess("raw", "--output=configured", "--images=photos", "--sizes=truth.json", "--format=tflite")
    for path in ("raw/1.scores.npy", "photos/1.png", "truth.json"):
        assert "own inputs" in refusal(command, "--overwrite", "--output", path), path
    for _ in range(2):
        call(*command.split(), "--overwrite", "--output=raw/table.csv")


def test_a_reader_that_does_not_record_its_file_is_seen(monkeypatch):
    monkeypatch.setattr("detcli.readers.text.open_input", lambda path: open(path, "rb"))  # noqa: SIM115
    with pytest.raises(AssertionError, match=r"does not know of .*truth\.json"):
        call("eval", "out", "--annotations", "truth.json")


# The modules that may write by themselves, and why that loses nothing.
WRITERS = {
    "files/writing.py": "is the way through the guard",
    "batch/journal.py": "writes in a run's scratch folder",
    "batch/lock.py": "writes in a run's scratch folder",
    "batch/publish.py": "moves a run into a folder that ResultFolder has checked",
    "run/folder.py": "writes with `replacing`, and removes only marked files that are no inputs",
    "analysis/tune/sweep.py": "writes in a temporary folder",
}
WRITING = re.compile(
    r"os\.(open|replace|renames?|remove|unlink|truncate|link|symlink)|shutil\.(copy\w*|move|rmtree)"
    r"|(?!.*folder\.save).+\.(write_text|write_bytes|touch|unlink|open_memmap|save|savez|savez_compressed|savetxt|tofile|save_model)"
)
OPENING = re.compile(r"(.+\.)?(open|FileIO|ZipFile|memmap)")
WRITE_MODE = re.compile(r"'[bt]?([wax]|r[bt]?\+)[bt+]*'")
SAFE_BLOCK = re.compile(r"(tempfile\.)?(filling|TemporaryDirectory)\(")


def writes_around_the_guard(source):
    """Return the calls that write, except to a buffer, to a file of `replacing` or inside a block of `filling` or of a
    temporary folder."""
    streams = re.findall(r"replacing\(.*\) as (\w+)", source) + re.findall(r"(\w+) = (?:io\.)?BytesIO\(", source)

    def search(node):
        if isinstance(node, ast.With) and any(SAFE_BLOCK.match(ast.unparse(item)) for item in node.items):
            return
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func)
            arguments = [ast.unparse(each) for each in (*node.args, *(keyword.value for keyword in node.keywords))]
            writes = WRITING.fullmatch(name) or (OPENING.fullmatch(name) and any(map(WRITE_MODE.fullmatch, arguments)))
            if writes and set(arguments[:1]).isdisjoint([*streams, "os.devnull"]):
                yield ast.unparse(node)
        for child in ast.iter_child_nodes(node):
            yield from search(child)

    return list(search(ast.parse(source)))


def test_no_code_writes_around_the_guard():
    package = ROOT / "detcli"
    sources = {path.relative_to(package).as_posix(): path.read_text("utf-8") for path in package.rglob("*.py")}
    found = {name: calls for name, source in sources.items() if (calls := writes_around_the_guard(source))}
    assert {name: calls for name, calls in found.items() if name not in WRITERS} == {}, "use replacing or filling"


@pytest.mark.parametrize(
    "line",
    ["open(p, 'w')", "p.open(mode='ab')", "np.save(p, a)", "image.save(p)", "p.write_text(t)", "shutil.copy(a, b)"],
)
def test_a_write_around_the_guard_is_seen(line):
    assert writes_around_the_guard(f"with replacing(q) as file:\n    np.save(file, a)\n    {line}") == [line]
