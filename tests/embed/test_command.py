"""What `detcli embed` prints, and what it refuses."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest

from tests.support import ROOT, SAMPLES, call
from tests.support.embedded import FACES


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def dump(tmp_path):
    return shutil.copytree(SAMPLES / "blazeface", tmp_path / "dump")


def test_it_says_what_the_board_needs(tmp_path):
    printed = call("embed", "-c", ROOT / "configs" / "ssd_regular.yaml", "-o", tmp_path, "--frames", 1).stdout
    assert '"scores": scores, uint8 [1, 1917, 91], layout NC, scale 0.00390625, zero point 0, 174,447 bytes' in printed
    workspace = int(printed.split()[1].replace(",", ""))
    files = contents(tmp_path)
    assert b"#define DETECTOR_WORKSPACE_BYTES %d\n" % workspace in files["detector.h"]
    assert {"detector.h", "detector.cpp", "selftest.c", "CMakeLists.txt", "README.md"} < files.keys()
    assert all(b"SPDX-License-Identifier: Apache-2.0" in text.splitlines()[0] for text in files.values())


def test_the_folder_is_the_same_without_the_native_engine(tmp_path):
    arguments = ["embed", *FACES, "--set", "nms.method=soft", "--output"]
    assert "a frame that needs more" not in call(*arguments, tmp_path / "native").stdout  # all 896 rows fit
    with patch("detcli.native.kernels", None):
        call(*arguments, tmp_path / "numpy")
    assert contents(tmp_path / "native") == contents(tmp_path / "numpy")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (FACES[:2], "--set nms.max_detections=100"),
        ([*FACES, "--name", "my-model"], "letters, digits and underscores"),
        ([*FACES, "--name", "Math"], "is taken"),
        ([*FACES, "--name", "test"], "is taken"),
        ([*FACES, SAMPLES / "ssd"], 'astronaut: "boxes" is uint8'),
        ([*FACES, "--images", SAMPLES / "ssd"], "astronaut"),
        (["--config", "yolov8"], "does not state the shape and dtype"),
    ],
)
def test_what_it_cannot_embed(arguments, words, tmp_path):
    assert words in call("embed", *arguments, "--output", tmp_path / "c", status=2).stderr
    assert not (tmp_path / "c").exists()


def test_with_tiles_it_embeds_the_work_on_one(tmp_path):
    for name in ("boxes", "scores"):
        np.save(tmp_path / f"coffee.{name}.npy", np.load(SAMPLES / "blazeface" / f"astronaut.{name}.npy").repeat(2, 0))
    done = call("embed", *FACES, tmp_path, "-o", tmp_path / "c", "--set", "tiles={size: 400x400, whole: false}")
    assert "Merging the tiles is left to your code" in done.stderr
    assert "float32 [896, 16]" in done.stdout
    assert '{"coffee, tile 1", 400, 400, ' in (tmp_path / "c" / "selftest_frames.h").read_text()


def test_frames_must_have_one_form(dump, tmp_path):
    np.save(dump / "rocket.boxes.npy", np.load(dump / "rocket.boxes.npy").astype(np.float16))
    assert "the frame rocket differs" in call("embed", *FACES, dump, "-o", tmp_path / "c", status=2).stderr


def test_a_bad_frame_is_left_out_and_a_self_test_that_finds_nothing_is_pointed_out(dump, tmp_path):
    np.save(dump / "camera.scores.npy", np.load(dump / "camera.scores.npy") * np.nan)
    done = call("embed", *FACES, dump, "-o", tmp_path / "c", "--set", "nms.score_threshold=0.9999")
    assert "2 frames, 0 detections" in done.stdout
    assert "frame camera is left out" in done.stderr
    assert "checks little" in done.stderr


def test_a_folder_is_replaced_only_when_asked(faces):
    before = contents(faces)
    assert "--overwrite" in call("embed", *FACES, "-o", faces, "--frames", 1, status=2).stderr
    assert contents(faces) == before
    call("embed", *FACES, "-o", faces, "--frames", 1, "--overwrite")
    assert [name for name, text in contents(faces).items() if text != before[name]] == ["selftest_frames.h"]
