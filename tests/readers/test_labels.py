"""Label files in each form, and the warnings about shifted names."""

import json

import pytest

from detcli.config.schema import Model
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.readers.labels.labels import label_warnings, load_labels

from tests.support import CASES, ROOT, needs_cases, run

NAMES = (None, "person", None, "no", "traffic light", "猫")
PBTXT = r"""# a comment {
item { name: "/m/01g317" id: 1 display_name: "person"
  keypoints { id: 0 label: "nose" } }
item {
  id: 3  # out of order
  name: 'no'
}
item: { id: 5, name: "\347\214\253" }
item{id:4 name:"traffic light"}
"""
PAIRS = [(1, "person"), (3, "no"), (4, "traffic light"), (5, "猫")]


def rows(form):
    return "".join(form.format(id=number, name=name) + "\n" for number, name in PAIRS)


FORMS = {
    "dashes.txt": rows("{id} - {name}"),
    "dash_for_unused.txt": "-\nperson\n-\nno\ntraffic light\n猫\n",
    "dash_in_bullets.txt": "-\n- person\n-\n- no\n- traffic light\n- 猫\n",
    "hex_colours.txt": rows("{id} {name} #ff0000"),
    "lines.txt": "???\nperson\nN/A\nno\ntraffic light\n猫\n",
    "commented.names": "# my classes\n???\nperson\nn/a\nno\ntraffic light\n猫",
    "spaces.txt": "1  person\n3 no\n5 猫\n4\ttraffic light\n",
    "colons.txt": "1: person\n3:no\n4: 'traffic light'\n5: 猫\n",
    "id_last.txt": "person\t1\nno\t3\ntraffic light\t4\n猫\t5\n",
    "table.csv": 'Name;Colour;ID\nperson;red;1\nno;;3\n"traffic light";;4\n猫;;5\n;;\n',
    "name_wins.csv": "id,name,class\n" + rows("{id},{name},thing"),
    "display_name.csv": "index,display_name,name\n" + rows("{id},{name},/m/0{id}"),
    "class_is_the_id.csv": "name,class\n" + rows("{name},{id}"),
    "titled.csv": "My classes\nid,name\n" + rows("{id},{name}"),
    "pandas.csv": ",name\n" + rows("{id},{name}"),
    "pandas_with_ids.csv": ",id,name\n" + "".join(f"{row},{pair[0]},{pair[1]}\n" for row, pair in enumerate(PAIRS)),
    "colours.csv": rows("{id},{name},255,0,0"),
    "colours.txt": rows("{id}\t{name}\t#ff0000"),
    "empty_last.txt": rows("{id},{name},"),
    "empty_between.csv": rows("{id};;{name}"),
    "empty_after_id.csv": rows("{name},{id},"),
    "empty_beside_names.csv": "name,\n???,\nperson,\n???,\nno,\ntraffic light,\n猫,\n",
    "empty_before_names.csv": ",???\n,person\n,???\n,no\n,traffic light\n,猫\n",
    "space_and_id.txt": rows("{name} {id}"),
    "same_id_twice.txt": rows("{id},{id},{name}"),
    "python_list.txt": "[\n\t'???', 'person',\n\t'???', 'no',  # a comment\n\t'traffic light', '猫',\n]\n",
    "python_quotes.txt": '["???", "person",\n "???", "no", "traffic light", "猫",]\n',
    "python_tuple.py": "CLASSES = ('???', 'person', '???',\n  'no', 'traffic light', '猫')\n",
    "python_dict.txt": repr(dict(PAIRS)).replace(", ", ",\n "),
    "bullets.txt": "- ???\n- person\n- ???\n- no\n- traffic light\n- 猫\n",
    "caffe.prototxt": rows('item {{\n name: "n0{id}"\n label: {id}\n display_name: "{name}"\n}}'),
    "infer_cfg.yml": "arch: YOLO\nlabel_list: ['???', person, '???', 'no', traffic light, 猫]\n",
    "map.pbtxt": PBTXT,
    "pbtxt.txt": PBTXT,
    "data.YAML": "path: ../x\nnames:\n  1: person\n  3: no\n  4: traffic light\n  5: 猫\n",
    "list.yml": "nc: 6\nnames: ['???', person, null, no, traffic light, 猫]\n",
    "list.json": json.dumps(NAMES),
    "by_id.json": json.dumps(dict(PAIRS), indent=1),
    "by_name.json": json.dumps({name: number for number, name in PAIRS}),
    "config.json": json.dumps({"architectures": ["Detr"], "id2label": dict(PAIRS)}),
    "coco.json": json.dumps({"images": [], "categories": [{"id": number, "name": name} for number, name in PAIRS]}),
}
SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "untidy": lambda text: "\n" + text.replace("\n", "  \n\n") + "\n \n",
}


def labels(source, offset=0):
    return load_labels(Model(input_size=Size(1, 1), labels=source, label_offset=offset))


@pytest.fixture
def from_file(tmp_path):
    def load(text, name="labels.txt", offset=0):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return labels(str(tmp_path / name), offset)

    return load


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_names(from_file, name, saved):
    assert from_file(SAVED[saved](FORMS[name]), name).names == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("0", "1", "2"),
        ("7 up", "cola", "tea"),
        ("class 1", "class 0"),
        ("Class 1",),
        ("speed 20", "speed 30", "limit 50", "stop"),
        ("Boeing 737", "Airbus 320"),
        ("car 1", "car 2", "bus 3"),
        ("#", "a"),
        ("(", ")", "+", ",", "0", "{", "}"),
        ("tench, Tinca", "cod"),
        ("tench, Tinca", "cod, Gadus"),
        ("1,000 yen", "coin", "note"),
        ("[unknown]", "car (red)"),
        ("name",),
    ],
)
def test_names_that_look_like_something_else_stay_names(from_file, names):
    assert from_file("\n".join(names)).names == names


@pytest.mark.parametrize("form", ["{} {}", "{}: {}", "{},{}", '{},"{}"', "{}\t{}"])
@pytest.mark.parametrize(
    "names", [("Class 1", "Class 2"), ("tench, Tinca", "cod"), ("7", "8"), ("20 km/h", "30 km/h"), ("a, b", "c, d")]
)
def test_a_name_after_an_id_may_hold_numbers_and_commas(from_file, form, names):
    assert from_file("\n".join(form.format(*pair) for pair in enumerate(names))).names == names


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("coins.txt", "1 euro\n2 euro\n5 euro\n", "may be part of it"),
        ("colours.txt", "person #ff0000\ncar #00ff00\n", "several values"),
        ("a.txt", "\n \n", "holds no names"),
        ("a.txt", "0 a\n1 b\nc\n3 d", 'line 3, "c", has no id'),
        ("a.csv", "0,\n1,\n", "holds no names"),
        ("a.txt", "a" * 1001, "limit of 1,000 characters"),
        ("a.txt", "0 a\n0 b", 'the id 0 is given to both "a" and "b"'),
        ("a.txt", "0 a\n99999999999 b", "ids run from 0 to 99,999"),
        ("a.txt", "cat, dog, bird", "looks like several values"),
        ("a.csv", "cat,red\ndog,blue", "looks like several values"),
        ("a.txt", "cat,red\ndog,blue", "looks like several values"),
        ("a.txt", "cat\tred\ndog\tblue", "looks like several values"),
        ("a.txt", "0,cat,red\n1,dog,blue", "looks like several values"),
        ("a.txt", "0, cat, red\n1, dog, blue", "looks like several values"),
        ("a.txt", "0 cat 255 0 0\n1 dog 0 0 255", "looks like several values"),
        ("a.txt", "cat,255,0,0\ndog,0,0,255", "looks like several values"),
        ("a.txt", "255 0 0 cat\n0 0 255 dog", "looks like several values"),
        ("a.txt", "1 1 cat\n2 2 dog", "looks like several values"),
        ("a.txt", "1. cat\n2. dog", "looks like several values"),
        ("a.txt", "'cat', 'dog',\n'bird', 'cow'", "looks like several values"),
        ("a.txt", 'const char *names[] = {\n"cat",\n"dog"\n};', "looks like several values"),
        ("a.txt", "['cat'\n 'dog']", "line 2"),
        ("a.txt", "['cat',\n 'dog',\n 'bird',", "looks like several values"),
        ("a.txt", "cat 0\ndog 1\nbird\ncow 3", 'line 3, "bird", has no id'),
        ("a.txt", "0,1,cat\n1,2,dog", "either could be the class id"),
        ("a.csv", "index,id,name\n0,1,cat", 'the columns "index" and "id" disagree'),
        ("a.csv", "id,name\n0,cat\nx,dog", "must be a whole number"),
        ("a.txt", "a\ncafé".encode("latin-1"), "line 2 is not UTF-8"),
        ("a.txt", "a\nb".encode("utf-16"), "not UTF-8"),
        ("a.txt", b"a\n" * 100_001, "more than the limit of 100,000"),
        ("a.json", '{"0": "a", "0": "b"}', 'the key "0" is given twice'),
        ("a.json", '["a",]', "line 1, column"),
        ("a.json", '[["a"]]', "a name must be text"),
        ("a.yaml", "train: images", "expected a list of names"),
        ("a.pbtxt", "item { id: 1 }", "needs an id and a name"),
        ("a.pbtxt", 'item { id: 1 name: "a"', "braces { and } do not match"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_says_why(from_file, name, text, message):
    with pytest.raises(DetcliError, match=f"{name}: .*{message}"):
        from_file(text, name)


def test_a_misspelt_set_gets_the_nearest():
    with pytest.raises(DetcliError, match='did you mean "coco80"'):
        labels("coco_80")


@pytest.mark.parametrize(
    ("source", "count", "class_id", "name", "category"),
    [
        ("coco90", 90, 0, "person", 1),
        ("coco90", 90, 11, None, 12),
        ("coco90", 90, 89, "toothbrush", 90),
        ("coco80", 80, 11, "stop sign", 13),
        ("COCO80", 80, 79, "toothbrush", 90),
        ("voc", 20, 0, "aeroplane", 5),
        ("voc", 20, 14, "person", 1),
    ],
)
def test_built_in_sets_carry_cocos_ids(source, count, class_id, name, category):
    assert len(labels(source).names) == count
    for offset in (0, -1):
        found = labels(source, offset)
        assert (found.name(class_id - offset), found.category_id(class_id - offset)) == (name, category)


def test_only_coco_categories_bring_category_ids_from_a_file(from_file):
    for name, category in {"coco.json": 3, "map.pbtxt": 2, "lines.txt": 2}.items():
        found = from_file(FORMS[name], name, offset=1)
        assert (found.name(2), found.category_id(2)) == ("no", category)


def test_caffes_list_for_coco_has_the_category_id_before_the_class_id(from_file):
    found = from_file("1,1,person\n13,2,stop sign\n")
    assert (found.names, found.category_id(2)) == ((None, "person", "stop sign"), 13)


@needs_cases
def test_caffes_own_label_files():
    coco = labels(str(CASES / "model-files" / "labels" / "caffe-coco-labels.txt"))
    assert (coco.names[1:], coco.category_ids[1:]) == (labels("coco80").names, labels("coco80").category_ids)
    imagenet = labels(str(CASES / "model-files" / "labels" / "labelmap_ilsvrc_det.prototxt")).names
    assert (len(imagenet), imagenet[:2], imagenet[-1]) == (201, ("background", "accordion"), "zebra")


@needs_cases
def test_coco90_is_the_models_own_label_map_and_cocos_categories():
    assert labels(str(CASES / "ssd-mobilenet-v1" / "labelmap.txt")).names[1:] == labels("coco90").names
    assert labels(str(CASES / "coco" / "annotations.json")).names[1:] == labels("coco90").names


@pytest.mark.parametrize(
    ("source", "offset", "classes", "advice"),
    [
        (("???", "a", "b"), 0, [0, 1], "likely offset is 1"),
        (("__background__", "a", "b"), 0, [0, 1], "likely offset is 1"),
        (("a", "b"), 1, [0, 1], "likely offset is 0"),
        ("voc", 0, range(1, 21), "likely offset is -1"),
        ("voc", 0, range(21), "If the first class is the background"),
        ("coco80", 0, range(90), "coco90 has 90"),
        (("a", "b", "c", "d"), 0, [0, 1], "No label_offset fixes that"),
    ],
)
def test_a_count_that_does_not_fit_names_the_offset(source, offset, classes, advice):
    (warning,) = label_warnings(labels(source, offset), list(classes), {})
    assert advice in warning


@pytest.mark.parametrize(
    ("source", "offset", "classes"),
    [(None, 0, [0, 1]), ("coco90", 0, range(90)), (("???", "a", "b"), 1, [0, 1]), (("background", "a"), 0, [1])],
)
def test_labels_that_fit_give_no_warning(source, offset, classes):
    assert label_warnings(labels(source, offset), list(classes), {1: 5}) == []


@pytest.mark.parametrize("classes", [[0, 1, 2], []], ids=["known", "in a tensor"])
def test_detections_on_a_filler_name_the_offset(classes):
    (warning,) = label_warnings(labels(("???", "a", "b", "???")), classes, {0: 9, 1: 1})
    assert warning.startswith("9 of 10 detections have an unused label")
    assert "likely offset is 1" in warning


def test_blank_lines_are_named_unless_the_count_shows_them_to_be_noise(from_file):
    found = from_file("a\n\nb\n")
    assert label_warnings(found, [0, 1], {}) == []
    for classes in ([0, 1, 2], []):
        assert "has 1 blank line" in label_warnings(found, classes, {})[-1]


def test_the_command_warns_of_a_shift_and_the_offset_mends_it(tmp_path):
    path = tmp_path / "labels.txt"
    path.write_text("\n".join(["???", "人", *(f"thing{index}" for index in range(89))]), encoding="utf-8")
    command = ["postprocess", "-c", ROOT / "configs" / "ssd_fast.yaml", "--output=-", f"--set=model.labels={path}"]
    assert "--set model.label_offset=1" in run(*command).stderr
    mended = run(*command, "--set=model.label_offset=1", encoding="utf-8")
    assert "label_offset" not in mended.stderr
    assert '"class_id":0,"label":"人"' in mended.stdout
