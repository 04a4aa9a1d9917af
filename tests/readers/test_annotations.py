"""Ground truth in each format and layout. Every photo is 200 x 100, and the usual object is a dog at 20, 30, 60, 40."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detcli import DetcliError, Size
from detcli.config.schema import Input
from detcli.frames.sizes import ImageSizes
from detcli.readers.annotations.formats import read_dataset
from detcli.readers.annotations.index import ImageIndex
from detcli.readers.annotations.polygons import smallest_rectangle

from tests.support import SAMPLES, call

NAMES, LINE, PHOTO = "names: [cat, dog]\n", "1 0.25 0.5 0.3 0.4\n", None
DOG = ("dog", pytest.approx((20, 30, 60, 40)))
BNDBOX = "<bndbox><xmin>21</xmin><ymin>31</ymin><xmax>80</xmax><ymax>70</ymax></bndbox>"
BOX = '<box label="dog" xtl="20" ytl="30" xbr="80" ybr="70"'


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if text is PHOTO:
            Image.new("L", (200, 100)).save(name)
        else:
            Path(name).write_bytes(text.encode())


def voc(*objects):
    listed = "\n".join(f"<object>{each}</object>" for each in objects)
    size = "<size><width>200</width><height>100</height></size>"
    return f"<annotation><filename>old.jpg</filename>{size}\n{listed}</annotation>"


def cvat(shapes):
    labels = "<label><name>cat</name></label><label><name>dog</name></label>"
    images = (
        f'<image name="a.jpg" width="200" height="100">\n{shapes}</image><image name="b.jpg" width="200" height="100"/>'
    )
    return f"<annotations><meta><job><labels>{labels}</labels></job></meta>{images}</annotations>"


def split(photos, labels):
    return {f"{photos}/a.jpg": PHOTO, f"{photos}/b.png": PHOTO, f"{labels}/a.txt": LINE}


def contents(path):
    dataset = read_dataset(path)
    found = {image.id: [] for image in dataset.images}
    for one in dataset.read_objects():
        found[one.image_id].append((dataset.categories[one.category_id].name, one.bbox))
    return found


ULTRALYTICS = split("ds/images/val", "ds/labels/val") | {"ds/images/train/c.jpg": PHOTO, "ds/labels/train/c.txt": LINE}
ROBOFLOW = split("ds/valid/images", "ds/valid/labels") | {"ds/data.yaml": f"val: ../valid/images\nnc: 2\n{NAMES}"}
VOC = {
    "ds/Annotations/a.xml": voc(f"<name>dog</name>{BNDBOX}"),
    "ds/JPEGImages/a.jpg": PHOTO,
    "ds/JPEGImages/b.jpg": PHOTO,
}
DOTA = {
    "ds/labelTxt/a.txt": "gsd:0.1\n20 30 80 30 80 70 20 70 dog 0\n",
    "ds/images/a.png": PHOTO,
    "ds/images/b.png": PHOTO,
}
LAYOUTS = [
    *(
        ("ds/data.yaml", ULTRALYTICS | {"ds/data.yaml": f"{keys}\n{NAMES}"})
        for keys in (
            "val: images/val",
            "path: ds\nval: images/val",
            "path: /content/gone\nvalidation: [images\\val]",
            "val: ds/images/val",
            "train: images/val",
        )
    ),
    *(
        (path, ULTRALYTICS | {"ds/data.yaml": "names: {0: cat, 1: dog}"})
        for path in ("ds/labels/val", "ds/images/val/")
    ),
    *((path, ROBOFLOW) for path in ("ds", "ds/data.yaml", "ds/valid", "ds/valid/labels")),
    *(
        (
            path,
            ULTRALYTICS
            | {"ds/data.yaml": f"val: val.txt\n{NAMES}", "ds/val.txt": "./images/val/a.jpg\r\nds/images/val/b.png\r\n"},
        )
        for path in ("ds/data.yaml", "ds/val.txt")
    ),
    ("ds", split("ds", "ds") | {"ds/classes.txt": "cat\ndog\n", "ds/README.txt": "Hello", "ds/._a.txt": "\0"}),
    ("ds/obj_train_data", split("ds/obj_train_data", "ds/obj_train_data") | {"ds/obj.names": "cat\ndog"}),
    ("ds", ROBOFLOW | {"ds/valid/labels/a.txt": "\ufeff\r\n1.0\t.25  5e-1 0.3 0.4 \r\n\r\n" + LINE}),
    ("ds", {name.replace("a.txt", "A.TXT"): text for name, text in ROBOFLOW.items()}),
    ("ds", ROBOFLOW | {"ds/valid/labels/a.txt": "1 .1 .3 .4 .5 .2 .7"}),
    ("ds", VOC),
    ("ds/Annotations", VOC),
    (
        "ds/ImageSets/Main/val.txt",
        VOC | {"ds/ImageSets/Main/val.txt": "a\nb\n", "ds/Annotations/b.xml": voc(), "ds/Annotations/c.xml": voc()},
    ),
    ("ds", DOTA),
    (
        "ds/labels",
        {name.replace("labelTxt", "labels"): text and "20 30 80 30 80 70 20 70 dog" for name, text in DOTA.items()},
    ),
    ("a.xml", {"a.xml": "\ufeff\n<?xml version='1.0'?>" + cvat(f'{BOX}/><tag label="cat"/>')}),
    ("ds", {"ds/annotations.xml": cvat(f"{BOX}/>")}),
]


@pytest.mark.parametrize(("path", "files"), LAYOUTS)
def test_each_layout_gives_the_same_objects_and_sizes(path, files):
    make(files)
    assert contents(path) == {"a": [DOG], "b": []}
    sizes = ImageSizes(Input(sizes=os.path.abspath(path)))
    assert sizes.lookup("a") == sizes.lookup("b") == Size(200, 100)


@pytest.mark.parametrize(
    ("line", "settings", "keypoints"),
    [
        (".1 .2 2 0 0 0", "kpt_shape: [2, 3]", [20, 20, 2, 0, 0, 0]),
        (".1 .2 -1 -1", "kpt_shape: [2, 2]", [20, 20, 2, 0, 0, 0]),
        (".1 .2 2 .3 .4 1", "", [20, 20, 2, 60, 40, 1]),
    ],
)
def test_yolo_keypoints(line, settings, keypoints):
    make(
        ROBOFLOW | {"ds/valid/labels/a.txt": f"{LINE.strip()} {line}", "ds/data.yaml": f"val: valid\n{NAMES}{settings}"}
    )
    [one] = read_dataset("ds").read_objects()
    assert (one.bbox, json.loads(bytes(one.keypoints))) == (DOG[1], pytest.approx(keypoints))


def test_a_photo_is_measured_upright():
    make(ROBOFLOW)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (100, 200)).save("ds/valid/images/a.jpg", exif=exif)
    assert contents("ds")["a"] == [DOG]


def test_a_label_file_without_a_photo_is_never_dropped_in_silence():
    make(ROBOFLOW | {"ds/valid/labels/c.txt": LINE})
    assert "c.txt" in read_dataset("ds").warnings[0]
    assert (list(contents("ds")), list(contents("ds/valid/labels"))) == (["a", "b"], ["a", "b", "c"])


def test_voc_names_parts_and_difficult_objects():
    part = f"<part><name>head</name>{BNDBOX.replace('21', '50')}</part>"
    make(
        {
            "ds/x/a.XML": voc(
                f"{part}<name>R &amp; D</name>{BNDBOX}", f"<name><![CDATA[b]]></name><difficult>1</difficult>{BNDBOX}"
            )
        }
    )
    assert contents("ds") == {"a": [("R & D", DOG[1]), ("b", DOG[1])]}
    assert [bool(one.iscrowd) for one in read_dataset("ds").read_objects()] == [False, True]


def test_dota_names_and_difficult_objects():
    make({"ds/a.txt": "".join(f"20 30  80 30 80 70 20 70\t{end}\n" for end in ("small car 1", "small car", "747 0"))})
    assert contents("ds") == {"a": [("small car", DOG[1]), ("small car", DOG[1]), ("747", DOG[1])]}
    assert [bool(one.iscrowd) for one in read_dataset("ds").read_objects()] == [True, False, False]


def test_cvat_shapes():
    shapes = (
        f'{BOX} rotation="90"/><mask label="cat" rle="1, 4, 1" left="1" top="2" width="3" height="2"/>'
        '<polygon label="cat" group_id="1" points="0,0;4,0;4,4"/>'
        '<polygon label="cat" group_id="1" points="9,9;9,7;7,7"/>'
        f'{BOX} group_id="2"/>{BOX} group_id="2"/><ellipse label="dog" cx="50" cy="50" rx="30" ry="20"/>'
        '<skeleton label="cat"><points points="1,2"/><points points="5,9" occluded="1"/>'
        '<points points="70,70" outside="1"/></skeleton>'
        '<polyline label="cat" points="0,0;4,0"/>'
    )
    make({"a.xml": cvat(shapes)})
    dataset = read_dataset("a.xml")
    turned, mask, pieces, first, second, ellipse, skeleton = dataset.read_objects()
    assert (turned.bbox, json.loads(bytes(turned.rotated))) == (
        pytest.approx((30, 20, 40, 60)),
        [50, 50, 60, 40, math.pi / 2],
    )
    code = json.loads(bytes(mask.segmentation))
    assert np.argwhere(pytest.importorskip("pycocotools.mask").decode(code)).tolist() == [
        [2, 2],
        [2, 3],
        [3, 1],
        [3, 2],
    ]
    assert (pieces.bbox, pieces.area, first.bbox, second.bbox, ellipse.bbox) == ((0, 0, 9, 9), 10, *[DOG[1]] * 3)
    assert (skeleton.bbox, json.loads(bytes(skeleton.keypoints))) == ((1, 2, 4, 7), [1, 2, 2, 5, 9, 1, 70, 70, 0])
    assert "<polyline>" in dataset.warnings[0]


def yolo_line(line):
    return ROBOFLOW | {"ds/valid/labels/a.txt": f"{LINE}\n{line}"}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        *(
            (yolo_line(line), rf"a\.txt, line 3: .*{words}")
            for line, words in [
                ("1 .5 .5 .2", "4 numbers"),
                ("1 .5 .5 .2 .2 .9", "6 numbers"),
                ("1 50 50 20 20", "50 is not between"),
                ("1 nan .5 .2 .2", "nan is not"),
                ("2 .5 .5 .2 .2", "classes are 0 to 1"),
                ("0.5 .5 .5 .2 .2", "class is 0.5"),
                ("dog .5 .5 .2 .2", "expected numbers"),
                ("1 0,5 0,5 0,2 0,2", "expected numbers"),
                ("1 .5 .5 -.001 .2", "negative"),
            ]
        ),
        (
            ROBOFLOW | {"ds/data.yaml": f"val: valid/images\nkpt_shape: [2, 3]\n{NAMES}"},
            "line 1: kpt_shape asks for 11",
        ),
        (ROBOFLOW | {"ds/data.yaml": f"val: valid/images\nnc: 3\n{NAMES}"}, "nc is 3"),
        (ROBOFLOW | {"ds/data.yaml": f"train: valid/images\ntest: valid/images\n{NAMES}"}, "no `val` split"),
        (ROBOFLOW | {"ds/data.yaml": f"val: test/images\n{NAMES}"}, "is not there"),
        ({"ds/data.yaml": f"val: images\n{NAMES}", "ds/images/a.jpg": PHOTO}, "has a label file"),
        ({"ds/a.jpg": PHOTO}, "no annotations were found"),
        ({"ds/a.xml": voc(f"<name>a</name>{BNDBOX}", "<name>a</name>")}, r"a\.xml: line 3: <object> has no <bndbox>"),
        ({"ds/a.xml": voc(f"<name>a</name>{BNDBOX.replace('21', '99')}")}, "line 2: the box's right"),
        ({"ds/a.xml": voc(f"<name>a</name>{BNDBOX.replace('21', 'inf')}")}, "line 2: expected a number"),
        ({"ds/a.xml": voc(f"<name>a</name>{BNDBOX}").removesuffix("</annotation>")}, "not valid XML"),
        ({"ds/annotations.xml": cvat(f"{BOX}/>")[:-14]}, "not valid XML"),
        ({"ds/annotations.xml": cvat('<polygon label="a" points="1,1;2,2"/>')}, "line 2: <polygon> needs"),
        (
            {"ds/annotations.xml": cvat('<mask label="a" rle="9" left="1" top="2" width="3" height="2"/>')},
            "do not add up",
        ),
        ({"ds/annotations.xml": "<annotations><track/></annotations>"}, "not CVAT's for images"),
        (DOTA | {"ds/labelTxt/b.txt": "gsd:1\n1 2 3 4 5 6 7 dog 0"}, r"b\.txt, line 2: expected x and y"),
        (DOTA | {"ds/labelTxt/b.txt": "1 2 3 4 5 6 7 8 9 dog 0"}, r"b\.txt, line 1: expected x and y"),
    ],
)
def test_what_cannot_be_read_is_named(files, words):
    make(files)
    with pytest.raises(DetcliError, match=words):
        contents("ds")


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["a/1", "b/1", "1"], {"a/1": 0, "b/1": 1, "1": 2, "x/a/1": 0, "2": None}),
        (
            ["/ds/val/a/1", "/ds/val/1", "/ds/val/a/2"],
            {"a/1": 0, "1": 1, "2": 2, "val/1": 1, "train/1": None, "b/2": None},
        ),
        (["a/1", "a/a/1"], {"a/1": 0, "a/a/1": 1, "x/a/1": 0}),
    ],
)
def test_a_frame_finds_its_image_by_its_path(names, found):
    assert {frame: ImageIndex(names, "x").find(frame) for frame in found} == found


def test_a_frame_and_an_image_are_never_paired_by_chance():
    with pytest.raises(DetcliError, match="several images"):
        ImageIndex(["a/1", "b/1"], "x").find("1")
    index = ImageIndex(["1"], "x")
    assert index.claim("a/1") == index.claim("a/1") == 0
    with pytest.raises(DetcliError, match="same image"):
        index.claim("b/1")


def test_the_smallest_rectangle_is_opencvs():
    cv2, random = pytest.importorskip("cv2"), np.random.default_rng(0)
    for count in (3, 4, 4, 5, 30):
        points = random.integers(0, 100, (count, 2)).astype(np.float32)
        x, y, width, height, angle = smallest_rectangle(points.ravel().tolist())
        assert width * height == pytest.approx(np.prod(cv2.minAreaRect(points)[1]), rel=1e-4)
        along = (points - (x, y)) @ [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        assert abs(along).max(axis=0) == pytest.approx((width / 2, height / 2))


def test_a_data_set_gives_a_run_its_sizes_and_ids():
    make({"ds/images/rocket.jpg": PHOTO, "ds/labels/rocket.txt": LINE})
    Path("c.yaml").write_text("extends: ssd-mobilenet-v1\ninput: {sizes: ds}")
    call("postprocess", "-c", "c.yaml", SAMPLES / "ssd" / "rocket.*", "-o", "out", "--format", "coco")
    assert json.loads(Path("out/detections.jsonl").read_text())["width"] == 200
    assert json.loads(Path("out/detections.coco.json").read_text())[0]["image_id"] == "rocket"
