"""Where a frame's size and COCO image id come from."""

import json

import pytest
from PIL import Image

from detcli.config.schema import Input
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.frames.sizes import ImageSizes


@pytest.fixture
def sizes(tmp_path):
    def load(content, **others):
        (tmp_path / "sizes.json").write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return ImageSizes(Input(sizes=str(tmp_path / "sizes.json"), **others))

    return load


def image(number, name):
    return {"id": number, "file_name": name, "width": 640, "height": 480}


@pytest.mark.parametrize(
    "content",
    [
        {"a.1": {"width": 640, "height": 480}},
        '\ufeff\r\n{ " a.1 " : {"Height": "480", "WIDTH ": 640.0}\r\n}\r\n\r\n',
        {"a.1.JPG": {"width": 640, "height": 480, "depth": 3}},
        {"images": {"width": 1, "height": 1}, "a.1": {"width": 640, "height": 480}},
        {"images": [image(3, "val/a.1.jpg")], "annotations": [{"bbox": []}]},
        "\ufeff" + json.dumps({"images": [image(3, "C:\\val\\a.1.png ")]}),
    ],
)
def test_a_sizes_file_as_people_save_it(sizes, content):
    assert sizes(content).lookup("a.1") == Size(640, 480)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a": [640, 480]}, '"a" needs a width and a height that are whole'),
        ({"a": {"width": 0, "height": 1}}, '"a" needs a width and a height that are whole'),
        ({"a": {"width": 1.5, "height": 1}}, '"a" needs a width and a height that are whole'),
        ('{"a": {"width": NaN, "height": 1}}', "it holds NaN"),
        ('{"a": {"width": 1, "height": 2}, "a": {"width": 2, "height": 1}}', 'the key "a" is given twice'),
        ('{"a":\n{"width": 1, "height": 2},}', "line 2, column"),
        ([], "expected a JSON object"),
        ({"images": [{"file_name": "a.jpg"}]}, "not valid COCO annotations"),
        ({"b": {"width": 1, "height": 1}}, 'has no size for "a"'),
        ({"images": [image(1, "x/a.jpg"), image(2, "y/a.jpg")]}, 'several images named "a"'),
    ],
)
def test_a_size_is_never_guessed(sizes, content, message):
    with pytest.raises(DetcliError, match=rf"sizes\.json.*{message}"):
        sizes(content).lookup("a")


def test_the_photo_comes_first_then_the_file_then_the_one_size(sizes, tmp_path):
    Image.new("RGB", (3, 2)).save(tmp_path / "a.png")
    listed = {name: {"width": 5, "height": 4} for name in "ab"}
    found = sizes(listed, images=str(tmp_path), image_size=Size(7, 6))
    assert [found.lookup(name) for name in "abc"] == [Size(3, 2), Size(5, 4), Size(7, 6)]
    assert ImageSizes(Input()).lookup("a") is None
    with pytest.raises(DetcliError, match='no photo named "b"'):
        ImageSizes(Input(images=str(tmp_path))).lookup("b")


def test_a_folder_that_has_only_subfolders_of_photos(tmp_path):
    (tmp_path / "a").mkdir()
    Image.new("RGB", (3, 2)).save(tmp_path / "a" / "1.png")
    assert ImageSizes(Input(images=str(tmp_path))).lookup("a/1") == Size(3, 2)


def test_image_ids_come_from_the_annotations_else_from_the_frame(sizes):
    found = sizes({"images": [image(0, "cat.jpg"), image(5, "0009.jpg"), image(12, "0012.jpg")]})
    assert list(map(found.image_id, ["cat", "0009", "0012", "0013", "1e3", "-1", "٣"])) == [
        0,
        5,
        12,
        13,
        "1e3",
        "-1",
        "٣",
    ]
    assert list(map(found.frame_id, [0, 5, 12, 13])) == ["cat", "0009", "0012", "13"]
