"""The folder that `embed` writes, as a firmware's build meets it. sweep.py and boards.py build many more."""

import json
import platform
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import detcli
from detcli.embed.frames import GivenFrame

from tests.support import ROOT, SAMPLES, call
from tests.support.embedded import FACES, TOO_MANY_CANDIDATES, embed, embed_example, embed_random
from tests.support.toolchains import PROGRAMS, QUICK, SANITIZED, WARNINGS, Toolchain, shell

needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count
    path.write_text(text)


def test_ssd_stays_in_its_workspace(tmp_path):
    embed_example(tmp_path, "ssd").check(SANITIZED.plus("-DDETCLI_PLAIN"))


@pytest.mark.parametrize("cc", ["gcc", pytest.param("clang", marks=needs_clang)])
def test_a_users_flags_keep_the_bits_of_masks(cc, tmp_path):
    detector, toolchain = embed_example(tmp_path, "masks"), Toolchain(cc, "-O2 -march=native")
    detector.check(toolchain)
    # A program that was written for 0.2.0 builds unchanged, and gives the same bits.
    for frame, (words, pixels) in zip(detector.frames, detector.run(toolchain, detector.frames)[0], strict=True):
        assert_array_equal(words, detector.expected(frame)[0], strict=True)
        assert pixels == detector.expected(frame)[1] != b""


@pytest.mark.parametrize("seed", [1, 2])
def test_a_random_model(seed, tmp_path):
    embed_random(tmp_path, seed).check(SANITIZED)


@pytest.mark.parametrize("method", ["soft", "yolact"])
def test_running_out_of_room_is_a_status_and_the_setting_that_it_names_helps(method, tmp_path):
    """One box 10,000 times over, so no method finds a second one before it has looked at them all."""
    crowd = np.tile(np.float32([[50], [50], [20], [20], [0.9]]), (1, 1, 10_000))
    one = crowd * (np.arange(10_000) == 0).astype(np.float32)
    frame, nms = GivenFrame("crowd", [crowd], None), {"method": method, "max_detections": 2, "score_threshold": 0.1}
    nms |= {"decay": "gaussian"}
    for cap in (None, 50) if method == "soft" else (None,):
        config = detcli.load_config("yolov8", {"nms": nms | {"max_candidates": cap}, "model.labels": ["thing"]})
        detector = embed(tmp_path / str(cap), config, [{"output0": one}])
        QUICK.compile(detector.folder)
        (found,), _ = detector.run(QUICK, [frame])
        if cap:
            assert_array_equal(found[0], detector.expected(frame)[0])
        else:
            assert found == TOO_MANY_CANDIDATES


def test_soft_nms_gets_room_for_what_the_frames_need_and_not_for_all_their_candidates(tmp_path):
    """At this threshold, a frame has over 30,000 candidates, which would take 2 MB."""
    detector = embed(tmp_path, detcli.load_config(ROOT / "configs" / "ssd_regular.yaml", {"nms.method": "soft"}))
    assert detector.constant("WORKSPACE_BYTES") < 500_000
    QUICK.compile(tmp_path)
    assert all(len(words) == 100 for words, _ in detector.run(QUICK, detector.frames)[0])


@pytest.mark.parametrize("cc", ["gcc -std=c99", "g++ -x c++ -std=c++11"])
def test_wrong_calls_get_a_status_that_says_why(cc, faces):
    shell(f"{cc} {WARNINGS} -I. {PROGRAMS / 'refusals.c'} -x none detector.o -lm -o program", faces)
    lines = QUICK.run(faces).splitlines()
    statuses = {what: int(status) for what, status, _ in (line.split("|") for line in lines[:-12])}
    assert statuses == {
        **dict.fromkeys(["right", "sized", "no options"], 0),
        "small output": -6,
        **dict.fromkeys(["small workspace", "odd workspace", "no workspace"], -7),
        **dict.fromkeys(["no tensors", "no scores", "no output", "no height", "negative size"], -8),
        **dict.fromkeys(["no sized tensors", "no photo to place"], -8),
        **dict.fromkeys(["other order", "longer tensor"], -10),
        **dict.fromkeys(["NaN score", "infinite score", "IoU in percent", "negative IoU"], -11),
    }
    words = ["unknown", "iou_threshold", "order, types and padding", "-ffp-contract=off", "null", "WORKSPACE_BYTES"]
    words += ["MAX_DETECTIONS", "nms.max_candidates"]
    for word, message in zip([*words, "infinity", "count of rows", "class id", "NaN"], lines[-12:], strict=True):
        assert word in message


@pytest.mark.parametrize(
    ("cc", "flag", "advice"),
    [
        ("gcc", "-ffast-math", "-fno-fast-math"),
        ("gcc", "-ffinite-math-only", "-fno-fast-math"),
        ("gcc", "-fsingle-precision-constant", "without -fsingle-precision-constant"),
        pytest.param("clang", "-Ofast", "-fno-fast-math", marks=needs_clang),
    ],
)
def test_flags_that_change_the_bits_are_refused(cc, flag, advice, faces):
    assert advice in shell(f"{cc} -std=c++17 {flag} -Wfatal-errors -fsyntax-only detector.cpp", faces, status=1)


@needs_clang
@pytest.mark.skipif(platform.machine() != "x86_64", reason="on other targets, Clang may ignore the pragma")
def test_the_parts_of_clangs_fast_math_are_turned_off_or_else_caught(faces, tmp_path):
    toolchain = Toolchain("clang", "-O1 -funsafe-math-optimizations")
    for folder, status, words in ((faces, 0, "passed"), (shutil.copytree(faces, tmp_path / "a"), 1, "-fno-fast-math")):
        if status:
            source = folder / "detector.cpp"
            source.write_text(source.read_text().replace("#pragma float_control(precise, on)", ""))
        toolchain.compile(folder)
        QUICK.build(folder, "selftest.c", "detector.o")
        assert words in QUICK.run(folder, status=status)


@needs_clang
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it uses an x86 flag")
def test_a_compiler_that_fuses_all_the_same_is_caught(faces):
    toolchain = Toolchain("clang", "-O1 -mfma -ffp-contract=fast")
    toolchain.compile(faces)
    QUICK.build(faces, "selftest.c", "detector.o")
    assert "compile with -ffp-contract=off" in QUICK.run(faces, status=1)


def test_it_needs_no_heap_or_globals_and_holds_only_what_it_uses(faces):
    shell("gcc -std=c++17 -Os -fno-pic -fno-stack-protector -c detector.cpp", faces)
    symbols = [line.split(maxsplit=1) for line in re.findall(r"(?m)^.{16} (.*)", shell("nm -C detector.o", faces))]
    assert {kind for kind, _ in symbols} <= set("TtrU")  # code, constants, and what it calls
    functions = {f"detector_{name}" for name in ("place", "detect", "run", "error", "label")}
    assert {name for kind, name in symbols if kind == "T"} == functions
    # Rotated boxes would call cos, masks ceil, and DIoU pow.
    assert {name for kind, name in symbols if kind == "U"} <= {"exp", "logf", "rint", "floor", "memcpy", "memset"}
    assert int(re.search(r"\.text +(\d+)", shell("size -A detector.o", faces))[1]) < 16_000


def test_the_self_test_names_the_first_difference(faces):
    assert "2 detections in 3 frames" in QUICK.self_test(faces)
    frames = faces / "selftest_frames.h"
    stored = frames.read_text()
    changes = {
        "astronaut, detection 0: score is 0.9": (
            r"(frame0_found\[\] = \{\n(\d+,){4})(\d+)",
            lambda m: f"{m[1]}{int(m[3]) + 1}",
        ),
        "frame astronaut has 1 detections here, but 0": (r"1, frame0_found", "0, frame0_found"),
        "frame camera: a tensor holds NaN": (r"(frame1_tensor1\[\] = \{\n)\d+", r"\g<1>0x7fc00000"),
    }
    for message, change in changes.items():
        frames.write_text(stored)
        edit(frames, *change)
        QUICK.build(faces, "selftest.c", "detector.o")
        assert message in QUICK.run(faces, status=1)


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_two_detectors_in_one_cmake_project_keep_their_labels_as_text(tmp_path):
    labels = ['"); exit(1); //', "a\\", "*/ ??/ %s @name@", "", "猫\n1", "detector_run"]
    name = 'odd */ "name" ??/\n#error'
    (tmp_path / "dump").mkdir()
    output = np.zeros((1, 10, 3), np.float32)
    output[0, :, 0] = [9, 9, 4, 4, 0.5, 0, 0, 0, 0, 0]
    np.savez(tmp_path / "dump" / "it's 100%s.npz", **{name: output})
    config = {"version": 1, "extends": "yolov8", "model": {"labels": labels}, "tensors": {"fused": {"name": name}}}
    (tmp_path / "odd.yaml").write_text(json.dumps(config))
    call("embed", "-c", tmp_path / "odd.yaml", tmp_path / "dump", "-o", tmp_path / "odd", "--name", "first")
    call("embed", *FACES, "-o", tmp_path / "faces", "--name", "Faces2", "--frames", 1)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "first.h"\n#include "Faces2.h"\nint main(void) {\n'
        '    for (int id = -1; id < 7; id++) printf("%s|", first_label(id));\n'
        '    printf("%s %d", Faces2_label(0), FACES2_KEYPOINTS);\n}\n'
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(both C CXX)\nadd_subdirectory(odd)\nadd_subdirectory(faces)\n"
        "add_executable(both main.c)\ntarget_link_libraries(both first Faces2)\n"
        "add_executable(check odd/selftest.c)\ntarget_link_libraries(check first)\n"
    )
    shell("cmake -S . -B build", tmp_path)
    assert "warning" not in shell("cmake --build build", tmp_path)
    assert shell("build/both", tmp_path) == "|".join(["", *labels, "", "face 6"])
    assert "1 detections in 1 frames" in shell("build/check", tmp_path)


def test_a_config_that_states_its_tensors_needs_no_input(tmp_path):
    shapes = ["tensors.boxes.shape=[1,1917,4]", "tensors.scores.shape=[1,1917,91]"]
    done = call("embed", "-c", "ssd-mobilenet-v1", "-o", tmp_path / "made", *(f"--set={each}" for each in shapes))
    assert "1 made-up frame, 10 detections" in done.stdout
    call("embed", "-c", "ssd-mobilenet-v1", "-o", tmp_path / "real", SAMPLES / "ssd")
    assert (tmp_path / "made/detector.cpp").read_bytes() == (tmp_path / "real/detector.cpp").read_bytes()
