"""detcli anchors"""

import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from detcli.config.values import Size
from detcli.drawing.anchors_plot import plot_anchors
from detcli.writers.anchors import write_anchors

from tests.support import run
from tests.support.anchors import make_anchors

SIZE = Size(100, 50)
CONFIG = "model: {input_size: 100x50}\nanchors: {type: yolo, strides: [50], sizes: [[[25, 50]]]}\n"


@pytest.fixture
def ssd():
    return make_anchors({"type": "ssd"})


def test_a_config_needs_only_model_and_anchors(tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)
    done = run("anchors", "--config", "c.yaml", "--output", "new/a.npy", cwd=tmp_path)
    assert_array_equal(np.load(tmp_path / "new/a.npy"), np.float32([[1, 0, 3, 8], [5, 0, 7, 8]]) / 8, strict=True)
    assert (done.stdout, done.stderr) == ("", "wrote new/a.npy: 2 anchors (2x1x1)\n")


def test_a_file_is_replaced_only_on_request_and_never_if_it_is_an_input(tmp_path):
    path = tmp_path / "a.npy"
    path.write_text("mine")
    arguments = ("anchors", "--config", "yolox", "--set", "model.input_size=64x32", "--output", path)
    assert "--overwrite" in run(*arguments, status=2).stderr
    assert path.read_text() == "mine"
    run(*arguments, "--overwrite")
    assert np.load(path).shape == (32 + 8 + 2, 4)
    source = f"anchors={{type: file, path: {path}, format: cxcywh}}"
    assert "own inputs" in run(*arguments, "--overwrite", "--set", source, status=2).stderr


@pytest.mark.parametrize(
    ("preset", "name", "message"), [("yolox", "a.txt", ".npy, .csv, .h, .png"), ("detr", "a.npy", "no anchors")]
)
def test_refusals_write_nothing(tmp_path, preset, name, message):
    assert message in run("anchors", "--config", preset, "--output", tmp_path / name, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_csv_reads_back_exactly(tmp_path, ssd):
    path = str(tmp_path / "A.CSV")
    write_anchors(path, ssd, SIZE)
    assert_array_equal(np.loadtxt(path, np.float32, delimiter=",", skiprows=1), ssd.normalized_xyxy(SIZE))
    assert_array_equal(make_anchors({"type": "file", "path": path}).boxes, ssd.normalized_xyxy(SIZE))


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c89"), ("c++", "c++11")])
def test_headers_compile_together_and_hold_the_exact_numbers(tmp_path, ssd, compiler, standard):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    edges = make_anchors({"type": "yolo", "strides": [128], "sizes": [[[128, 128], [1e30, 127.9999]]]})
    write_anchors(str(tmp_path / "anchors.h"), ssd, SIZE)
    write_anchors(str(tmp_path / "2nd model;(int).h"), edges, SIZE)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "anchors.h"\n#include "anchors.h"\n#include "2nd model;(int).h"\n'
        "int main(void) {\n"
        "  fwrite(anchors, sizeof anchors[0], ANCHORS_COUNT, stdout);\n"
        "  fwrite(anchors_2nd_model_int, sizeof anchors_2nd_model_int, 1, stdout);\n"
        "  return ANCHORS_INPUT_WIDTH != 100 || ANCHORS_INPUT_HEIGHT != 50;\n"
        "}\n"
    )
    language = ["-x", "c++" if compiler == "c++" else "c", f"-std={standard}"]
    subprocess.run(
        [compiler, *language, "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c"], cwd=tmp_path, check=True
    )
    written = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout
    assert written == ssd.normalized_xyxy(SIZE).tobytes() + edges.normalized_xyxy(SIZE).tobytes()


def test_the_plot_draws_a_shape_to_scale(tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)
    run("anchors", "--config", "c.yaml", "--output", "a.png", cwd=tmp_path)
    pixels = np.asarray(Image.open(tmp_path / "a.png")).astype(int)
    coloured = np.ptp(pixels, axis=2) > 80
    coloured[:, : pixels.shape[1] // 2] = False  # the legend; the cell that is drawn is the right one
    rows, columns = np.nonzero(coloured)
    assert np.ptp(columns) > 50
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(2, abs=0.05)


def test_the_plot_has_a_panel_for_each_level(ssd):
    one = plot_anchors(make_anchors({"type": "ssd", "strides": [16]}), SIZE)
    six = plot_anchors(ssd, SIZE)
    assert round(six.width / one.width) == 3
    assert six.height > 1.5 * one.height


@pytest.mark.parametrize("boxes", [[[0, 0, 0, 0]], [[0.9, 0.9, 0.1, 0.1]], [[-3e38, -3e38, 3e38, 3e38], [0, 0, 1, 1]]])
def test_odd_anchors_from_a_file_can_be_plotted(tmp_path, boxes):
    np.save(tmp_path / "a.npy", np.float32(boxes))
    picture = plot_anchors(make_anchors({"type": "file", "path": str(tmp_path / "a.npy"), "format": "xyxy"}), SIZE)
    assert 200 < max(picture.size) < 1000
