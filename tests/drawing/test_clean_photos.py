"""The gallery's copies of the photos."""

import numpy as np
import pytest
from PIL import Image

from detcli.drawing.gallery.photos import copy_name, copy_photo

from tests.support import ROOT, call

TURNED = Image.Exif()
TURNED[0x0112] = 6


@pytest.mark.parametrize(
    ("name", "options", "copy", "same_bytes"),
    [
        ("a.JPEG", {"exif": TURNED}, "a.jpg", True),
        ("a.png", {}, "a.png", True),
        ("a.webp", {}, "a.webp", True),
        ("a.png", {"exif": TURNED}, "a.png", False),
        ("a.tif", {}, "a.jpg", False),
        ("a.jpg", {"format": "PPM"}, "a.jpg", False),
    ],
)
def test_a_photo_is_copied_as_it_is_only_where_a_browser_shows_it_alike(name, options, copy, same_bytes, tmp_path):
    source, target = tmp_path / name, tmp_path / "gallery-photos" / copy
    Image.new("RGB", (40, 30), "red").save(source, **options)
    copy_photo("a", str(source), str(tmp_path))
    assert copy_name("a", name) == f"gallery-photos/{copy}"
    assert (target.read_bytes() == source.read_bytes()) == same_bytes
    with Image.open(target, formats=["JPEG", "PNG", "WEBP"]) as copied:
        assert copied.size == ((30, 40) if "exif" in options and not same_bytes else (40, 30))


def test_deep_grey_is_brightened(tmp_path):
    Image.fromarray(np.full((3, 4), 1000, np.uint16)).save(tmp_path / "a.png")
    copy_photo("a", str(tmp_path / "a.png"), str(tmp_path))
    with Image.open(tmp_path / "gallery-photos/a.png") as copied:
        assert copied.getpixel((0, 0)) == (255, 255, 255)


def test_a_new_run_takes_the_old_gallery_away_but_not_the_users_files(tmp_path):
    command = "postprocess", ROOT / "sample_data/ssd/rocket.*", "-c", ROOT / "configs/ssd_fast.yaml", "-o", tmp_path
    call(*command)
    (tmp_path / "gallery-photos/mine.jpg").touch()
    call(*command, "--overwrite", "--no-annotate")
    assert [path.name for path in tmp_path.glob("gallery*/*")] == ["mine.jpg"]
    assert not (tmp_path / "index.html").exists()
