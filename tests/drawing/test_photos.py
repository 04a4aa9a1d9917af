import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from detcli import DetcliError, Size
from detcli.frames.photos import Photos
from detcli.readers.photos import open_photo, photo_size

from tests.support import SAMPLES


def test_photos_are_found_by_stem_in_any_letter_case(tmp_path):
    for name in ("a.JPG", "b.v2.Png", "c.jpeg", "c.txt", "d.json", ".png", "._a.JPG"):
        (tmp_path / name).touch()
    (tmp_path / "e.jpg").mkdir()
    photos = Photos(tmp_path)
    assert [photos.find(stem) for stem in ("a", "b.v2", "c")] == [
        str(tmp_path / name) for name in ("a.JPG", "b.v2.Png", "c.jpeg")
    ]
    assert [photos.find(stem) for stem in ("b", "d", "e", "", "../a")] == [None] * 5


def test_two_photos_with_one_stem_fail_only_that_frame(tmp_path):
    for name in ("a.png", "a.jpg", "b.jpg"):
        (tmp_path / name).touch()
    photos = Photos(tmp_path)
    assert photos.find("b") == str(tmp_path / "b.jpg")
    with pytest.raises(DetcliError, match=r"a\.jpg and a\.png"):
        photos.find("a")


def test_a_photo_is_found_below_the_folder_and_under_any_extension(tmp_path):
    (tmp_path / "day/night").mkdir(parents=True)
    for name in ("day/night/1.jpg", "b.jpe", "frame_7"):
        Image.new("RGB", (6, 4)).save(tmp_path / name, "JPEG")
    (tmp_path / "b.txt").write_text("0 0.5 0.5 0.1 0.1")
    found = [Photos(tmp_path).find(frame) for frame in ("day/night/1", "b", "frame_7", "1", "day/1", "day/../b")]
    assert found == [*(str(tmp_path / name) for name in ("day/night/1.jpg", "b.jpe", "frame_7")), None, None, None]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(DetcliError, match="nowhere: expected a folder of photos"):
        Photos(tmp_path / "nowhere")


def palette(**info):
    image = Image.new("P", (6, 4), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    image.info = info
    return image


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.new("L", (6, 4), 90), (90, 90, 90)),
        ("bit.png", Image.new("1", (6, 4), 1), (255, 255, 255)),
        ("grey.pgm", Image.new("L", (6, 4), 90), (90, 90, 90)),
        ("deep.png", Image.new("I;16", (6, 4), 100 * 257), (100, 100, 100)),
        ("deep.tif", Image.new("I;16", (6, 4), 100 * 257), (100, 100, 100)),
        ("opaque.png", Image.new("RGBA", (6, 4), (200, 100, 50, 255)), (200, 100, 50)),
        ("fifth.png", Image.new("RGBA", (6, 4), (0, 0, 255, 51)), (204, 204, 255)),
        ("clear.png", Image.new("LA", (6, 4), (0, 0)), (255, 255, 255)),
        ("palette.png", palette(), (200, 100, 50)),
        ("palette.gif", palette(), (200, 100, 50)),
        ("keyed.png", palette(transparency=1), (255, 255, 255)),
        ("ink.jpg", Image.new("CMYK", (6, 4), (255, 0, 0, 0)), (0, 255, 255)),
        ("plain.bmp", Image.new("RGB", (6, 4), (200, 100, 50)), (200, 100, 50)),
    ],
)
def test_every_kind_of_photo_opens_as_rgb(name, image, expected, tmp_path):
    image.save(tmp_path / name)
    photo = open_photo(tmp_path / name)
    assert (photo.mode, photo.size, photo.getpixel((2, 2))) == ("RGB", (6, 4), expected)
    assert photo_size(tmp_path / name) == Size(width=6, height=4)


@pytest.mark.parametrize("values", [np.uint16([[0, 819, 4095]]), np.float32([[np.nan, 0.2, 1]])])
def test_twelve_bits_and_floats_are_not_shown_black(values, tmp_path):
    Image.fromarray(values).save(tmp_path / "sensor.tif")
    assert np.asarray(open_photo(tmp_path / "sensor.tif"))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(("white", "hot"), [(4095, 16384), (4095, 65535), (16383, 65535), (1023, 4095), (1.0, 1e6)])
def test_hot_pixels_do_not_darken_the_rest(white, hot, tmp_path):
    ramp = np.linspace(0, white, 6).astype(np.uint16 if white > 1 else np.float32)
    values = np.tile(ramp, (1000, 1))
    values[1:4, 2] = hot
    Image.fromarray(values).save(tmp_path / "sensor.tif")
    grey = np.asarray(open_photo(tmp_path / "sensor.tif"))[..., 0]
    assert (grey[0].tolist(), grey[1, 2]) == ([0, 51, 102, 153, 204, 255], 255)


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(orientation, extension, tmp_path):
    path = tmp_path / f"turned.{extension}"
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (16, 24, 3), np.uint8)).save(path, exif=exif)
    size = Size(width=16, height=24) if orientation >= 5 else Size(width=24, height=16)
    photo = open_photo(path)
    assert photo_size(path) == Size(*photo.size) == size
    with Image.open(path) as stored:
        assert photo.tobytes() == ImageOps.exif_transpose(stored).tobytes()
    assert not photo.info


def test_damaged_exif_does_no_harm(tmp_path):
    Image.new("RGB", (6, 4)).save(tmp_path / "a.jpg", exif=b"Exif\0\0nonsense")
    assert photo_size(tmp_path / "a.jpg") == Size(*open_photo(tmp_path / "a.jpg").size) == Size(width=6, height=4)


@pytest.mark.parametrize("name", ["rocket.jpg", "coffee.png"])
@pytest.mark.parametrize("length", [0, 3, 30, 50_000])
def test_a_truncated_photo_is_named(name, length, tmp_path):
    (tmp_path / name).write_bytes((SAMPLES / "photos" / name).read_bytes()[:length])
    with pytest.raises(DetcliError, match=f"(?s){name}: .*copy it again"):
        open_photo(tmp_path / name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("reader", [photo_size, open_photo])
@pytest.mark.parametrize("side", [10_001, 2**30])
def test_a_photo_past_the_limit_is_refused_from_its_header(side, reader, tmp_path):
    path = tmp_path / "vast.png"
    Image.new("L", (1, 1)).save(path)
    stored = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + stored[24:29]
    path.write_bytes(stored[:12] + header + struct.pack(">I", zlib.crc32(header)) + stored[33:])
    with pytest.raises(DetcliError, match=r"vast\.png: a photo may have 100,000,000 pixels"):
        reader(path)
