"""The gallery's copies of the photos."""

import io

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from detcli.drawing.pictures import copy_name
from detcli.readers.photos import open_photo
from detcli.writers.photos import write_copy

from tests.support import ROOT, call

PIXELS = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8))
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta><rdf:Description dc:creator="SECRET" tiff:Orientation="%d"/></x:xmpmeta>'


def private(orientation=None):
    """Return the options that save a photo with every kind of metadata that Pillow writes."""
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x013B] = "SECRET"
    exif.get_ifd(0x8825)[0x12] = "SECRET"
    if orientation:
        exif[0x0112] = orientation
    text.add_text("Author", "SECRET")
    text.add(b"prVt", b"SECRET", after_idat=True)
    return {"exif": exif.tobytes(), "xmp": XMP % 1, "comment": "SECRET", "pnginfo": text, "icc_profile": PROFILE}


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


def copied(source):
    path = source.parent / copy_name("a", str(source))
    write_copy(str(source), str(path))
    assert b"SECRET" not in path.read_bytes()
    return Image.open(io.BytesIO(path.read_bytes()), formats=["JPEG", "PNG", "WEBP", "BMP"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.JPEG", {}),
        ("a.jpg", {"progressive": True, "restart_marker_rows": 1}),
        ("a.jpg", {"keep_rgb": True}),
        ("a.jpg", {"format": "MPO", "save_all": True, "append_images": [PIXELS.rotate(180)]}),
        ("a.png", {}),
        ("a.png", {"save_all": True, "append_images": [PIXELS.rotate(180)]}),
        ("a.webp", {}),
        ("a.webp", {"lossless": True}),
        ("a.bmp", {}),
    ],
)
def test_a_copy_has_the_same_pixels_and_profile_and_nothing_else(name, options, tmp_path):
    PIXELS.save(source := tmp_path / name, **private() | options)
    source.write_bytes(source.read_bytes() + b"SECRET, as in the video that follows a motion photo")
    copy = copied(source)
    with Image.open(source) as original:
        assert (copy.tobytes(), copy.info.get("icc_profile")) == (original.tobytes(), original.info.get("icc_profile"))
    assert (getattr(copy, "n_frames", 1), dict(copy.getexif())) == (1, {})


def test_a_jpeg_loses_iptc_thumbnails_and_comments_between_its_scans(tmp_path):
    PIXELS.save(source := tmp_path / "a.jpg", progressive=True)
    plain = source.read_bytes()
    thumbnail = segment(0xE0, plain[6:18] + b"\2\1SECRET") + segment(0xE0, b"JFXX\0\x10\xff\xd8SECRET\xff\xd9")
    early, scan, late = plain[20:].rpartition(b"\xff\xda")
    hidden = segment(0xED, b"Photoshop 3.0\0SECRET") + early + segment(0xFE, b"SECRET") + b"\xff"
    source.write_bytes(plain[:2] + thumbnail + hidden + scan + late)
    copied(source)
    assert (tmp_path / "gallery-photos/a.jpg").read_bytes() == plain


@pytest.mark.parametrize("options", [private(6), private() | {"xmp": XMP % 6}, {"xmp": XMP % 6}], ids=range(3))
def test_a_jpeg_keeps_its_rotation_as_exif_wherever_it_was(options, tmp_path):
    PIXELS.save(source := tmp_path / "a.jpg", **options)
    copy = copied(source)
    assert (dict(copy.getexif()), "xmp" in copy.info, copy.size) == ({0x0112: 6}, False, (40, 30))
    assert ImageOps.exif_transpose(copy).tobytes() == open_photo(source).tobytes()


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("a.png", private(6), (30, 40)),
        ("a.webp", private(6), (30, 40)),
        ("a.webp", private() | {"save_all": True, "append_images": [PIXELS.rotate(180)]}, (40, 30)),
        ("a.tif", {"exif": private()["exif"], "description": "SECRET"}, (40, 30)),
        ("a.gif", {"comment": "SECRET"}, (40, 30)),
        ("a.jpg", {"format": "PPM"}, (40, 30)),
    ],
    ids=range(6),
)
def test_what_a_browser_would_show_differently_is_encoded_again(name, options, size, tmp_path):
    PIXELS.save(tmp_path / name, **options)
    copy = copied(tmp_path / name)
    assert (copy.size, getattr(copy, "n_frames", 1), dict(copy.getexif())) == (size, 1, {})


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_no_file_of_a_run_has_a_photos_metadata(format, tmp_path):
    (tmp_path / "photos").mkdir()
    PIXELS.save(tmp_path / "photos/rocket.jpg", **private(3))
    options = "--images", tmp_path / "photos", "-o", tmp_path / "out", f"--set=output.image_format={format}"
    call("postprocess", ROOT / "sample_data/ssd/rocket.*", "-c", "ssd-mobilenet-v1", *options)
    call("export", tmp_path / "out", "--format=yolo-dataset", "--output", tmp_path / "out/set")
    assert [path for path in tmp_path.glob("out/**/*.*") if b"SECRET" in path.read_bytes()] == []
    assert len([*tmp_path.glob("out/**/rocket.[jp]*")]) == 3


def test_deep_grey_is_brightened(tmp_path):
    Image.fromarray(np.full((3, 4), 1000, np.uint16)).save(tmp_path / "a.png")
    assert copied(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


def test_a_new_run_takes_the_old_gallery_away_but_not_the_users_files(tmp_path):
    command = "postprocess", ROOT / "sample_data/ssd/rocket.*", "-c", ROOT / "configs/ssd_fast.yaml", "-o", tmp_path
    call(*command)
    (tmp_path / "gallery-photos/mine.jpg").touch()
    call(*command, "--overwrite", "--no-annotate")
    assert [path.name for path in tmp_path.glob("gallery*/*")] == ["mine.jpg"]
    assert not (tmp_path / "index.html").exists()
