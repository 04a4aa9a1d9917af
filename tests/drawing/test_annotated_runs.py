"""Pictures as `postprocess` writes them."""

import json
import shutil

import numpy as np
from PIL import Image

from detcli.drawing.colours import class_colour

from tests.support import ROOT, SAMPLES, run

SSD = ("postprocess", "--config", ROOT / "configs" / "ssd_fast.yaml", "--set", "output.image_format=png")


def test_a_rotated_photo_gives_the_results_and_picture_of_the_upright_one(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(SAMPLES / "photos" / "coffee.png") as upright:
        upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "coffee.PNG", exif=exif)
    tensors = SAMPLES / "ssd" / "coffee.*"
    run(*SSD, tensors, "--output", tmp_path / "plain")
    run(*SSD, tensors, "--output", tmp_path / "turned", "--images", tmp_path, "--set", "output.coordinates=normalized")
    with Image.open(tmp_path / "plain/annotated/coffee.png") as plain:
        with Image.open(tmp_path / "turned/annotated/coffee.png") as turned:
            np.testing.assert_array_equal(plain, turned)
        cup = json.loads((tmp_path / "plain/detections.jsonl").read_text())["detections"][0]
        assert plain.getpixel((round(cup["box"][0]), 200)) == class_colour(cup["class_id"])


def test_bad_photos_fail_their_frames_and_are_named_in_the_gallery(tmp_path):
    photos = shutil.copytree(SAMPLES / "photos", tmp_path / "photos", copy_function=shutil.copyfile)
    (photos / "rocket.jpg").write_bytes((photos / "rocket.jpg").read_bytes()[:50_000])
    (photos / "camera.jpg").touch()
    done = run(*SSD, "--images", photos, "--output", tmp_path / "out", status=1)
    assert {path.stem for path in (tmp_path / "out/annotated").iterdir()} == {"astronaut", "chelsea", "coffee"}
    for report in (done.stderr, (tmp_path / "out/gallery-data/index-0.js").read_text(encoding="utf-8")):
        assert "rocket.jpg: the photo cannot be read" in report
        assert "camera.jpg and camera.png" in report


def test_labels_that_the_font_lacks_give_one_warning_and_stay_in_the_results(tmp_path):
    (tmp_path / "names.txt").write_text("".join(f"猫{index}\n" for index in range(90)), encoding="utf-8")
    done = run(*SSD, "--set", "model.labels=names.txt", "--output", "out", cwd=tmp_path)
    assert done.stderr.count("output.font") == 1
    for name in ("detections.jsonl", "index.html"):
        assert '"猫0"' in (tmp_path / "out" / name).read_text(encoding="utf-8")
