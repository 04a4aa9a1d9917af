import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image, ImageFont

from detcli import DetcliError
from detcli.config.schema import Output
from detcli.core.masks import Masks
from detcli.drawing import fonts
from detcli.drawing.annotating import Annotator
from detcli.drawing.canvas import Canvas, Mark
from detcli.drawing.colours import class_colour, ink_on
from detcli.readers.labels.labels import Labels
from detcli.readers.photos import open_photo

from tests.support import SAMPLES
from tests.support.pictures import detections

GREY = (90, 90, 90)
LABELS = Labels(("person", "bicycle", "car", "dog"))


def drawn(found, size=(400, 300), unit="pixels", labels=LABELS, **output):
    photo = Image.new("RGB", size, GREY)
    Annotator(Output(**output), labels).draw(photo, found, unit)
    return np.asarray(photo)


def coloured(picture, class_id):
    return (picture == class_colour(class_id)).all(axis=-1)


def extent(mask):
    """Return the left, top, right and bottom of what is set."""
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def lettering(picture, class_id):
    """Return where the picture is neither background nor a class's colour: the text."""
    return ~coloured(picture, class_id) & (picture != GREY).any(axis=-1)


def test_a_box_lies_on_its_pixels_in_either_unit():
    picture = drawn(detections(((100, 75, 300, 150), 0.9, 2)))
    assert extent(coloured(picture, 2)[75:]) == (100, 0, 300, 75)
    assert (picture[80:145, 105:295] == GREY).all()
    assert extent(lettering(picture, 2))[3] <= 75
    assert (drawn(detections(((0.25, 0.25, 0.75, 0.5), 0.9, 2)), unit="normalized") == picture).all()


def test_a_tag_shows_label_and_score():
    def tag(name, score):
        return drawn(detections(((100, 75, 300, 150), score, 0)), labels=Labels((name,))).tobytes()

    assert len({tag("cat", 0.9), tag("cut", 0.9), tag("cat", 0.8)}) == 3
    assert tag(None, 0.9) == tag("class 0", 0.9)
    assert tag("two\r\nlines ", 0.9) == tag("two lines", 0.9)


@pytest.mark.parametrize("corner", [(-20, -20), (390, 0), (0, 295), (395, 295)])
def test_a_tag_stays_whole_at_the_edges(corner):
    def letters(x, y):
        return lettering(drawn(detections(((x, y, x + 30, y + 30), 0.9, 1))), 1).sum()

    assert letters(*corner) == letters(100, 100) > 100


def test_a_long_label_gives_way_to_the_score():
    def tag(score):
        return drawn(detections(((5, 30, 50, 60), score, 0)), (64, 64), labels=Labels(("long name " * 500,)))

    assert (tag(0.91) != tag(0.92)).any()


@pytest.mark.parametrize(("side", "least", "most"), [(64, 7, 14), (640, 11, 22), (4000, 60, 120)])
def test_text_scales_with_the_photo(side, least, most):
    picture = drawn(detections(((0.2, 0.5, 0.8, 0.9), 0.9, 3)), (side, side * 3 // 4), "normalized")
    _, top, _, bottom = extent(lettering(picture[: side * 3 // 8], 3))
    assert least <= bottom - top <= most


def test_tags_avoid_each_other_and_the_best_box_is_on_top():
    rows = [((100, 100, 300, 250), score, class_id) for class_id, score in enumerate((0.5, 0.6, 0.9, 0.7))]
    picture = drawn(detections(*rows))
    assert tuple(picture[175, 100]) == class_colour(2)
    tags = [extent(coloured(picture, class_id)) for class_id in (0, 1, 3)]
    for (left, top, right, bottom), class_id in zip(tags, (0, 1, 3), strict=True):
        others = [coloured(picture, other)[top:bottom, left:right].any() for other in range(4) if other != class_id]
        assert right - left > 30
        assert not any(others)


def test_a_tag_spares_a_small_neighbour():
    picture = drawn(detections(((100, 100, 120, 120), 0.9, 0), ((125, 82, 143, 100), 0.8, 1)))
    assert (picture[86:96, 129:139] == GREY).all()


def test_wild_boxes_do_no_harm():
    assert (drawn(detections(((300, 150, 100, 75), 0.9, 0))) == drawn(detections(((100, 75, 300, 150), 0.9, 0)))).all()
    assert (drawn(detections(((500, 0, 600, 50), 0.9, 0), ((-3e38, -3e38, -1e30, -1e30), 0.9, 0))) == GREY).all()
    vast = detections(((-3e38, -3e38, 3e38, 3e38), 0.9, 0), keypoints=[[(3e38, -3e38)] * 17])
    assert extent(coloured(drawn(vast, unit="normalized"), 0)) == (0, 0, 400, 300)
    assert coloured(drawn(detections(((50, 50, 50, 50), 0.9, 0))), 0)[50, 50]


@pytest.mark.parametrize("size", [(1, 1), (300, 2), (2, 300), (16, 16)])
def test_the_smallest_photos_are_drawn_on(size):
    assert coloured(drawn(detections(((0, 0, 1, 1), 0.9, 0)), size, "normalized"), 0).any()


def test_the_display_threshold_hides_and_counts():
    found = detections(*(((20 + 90 * i, 50, 90 + 90 * i, 200), score, i) for i, score in enumerate((0.7, 0.3, 0.29))))
    for threshold, shown in ((None, 2), (0.7, 1), (0, 3), (0.8, 0)):
        photo = Image.new("RGB", (400, 300), GREY)
        assert Annotator(Output(display_threshold=threshold), LABELS).draw(photo, found, "pixels") == 3 - shown
        assert [coloured(np.asarray(photo), i).any() for i in range(3)] == [i < shown for i in range(3)]


def test_a_picture_says_so_when_the_threshold_hides_everything():
    weak = detections(((100, 75, 300, 150), 0.1, 0))
    assert extent((drawn(weak) != GREY).any(axis=-1))[1] > 270
    assert extent((drawn(weak, display_threshold=0.5) != GREY).any(axis=-1))[1] > 270  # as a preset sets it
    assert (drawn(detections()) == GREY).all()


def test_visible_keypoints_are_drawn_and_joined_for_coco():
    points = np.zeros((17, 3))
    points[[5, 6, 7]] = (0.25, 0.5, 0.9), (0.75, 0.5, 0.9), (0.25, 0.8, 0.2)  # shoulders, and a hidden elbow
    box = ((0.1, 0.1, 0.9, 0.9), 0.9, 0)
    person = coloured(drawn(detections(box, keypoints=[points]), unit="normalized"), 0)
    assert [person[150, 100], person[150, 200], person[200, 100], person[240, 100]] == [True, True, False, False]
    face = coloured(drawn(detections(box, keypoints=[points[5:8, :2]]), unit="normalized"), 0)
    assert [face[150, 100], face[150, 200], face[240, 100]] == [True, False, True]


def test_dashes_have_gaps_and_captions_stack():
    canvas = Canvas(Image.new("RGB", (400, 300), GREY))
    canvas.caption("first", class_colour(1))
    canvas.caption("second", class_colour(2))
    canvas.draw([Mark((100, 50, 300, 150), class_colour(0), dashed=True)])
    picture = np.asarray(canvas.image)
    assert 0.4 < coloured(picture, 0)[50, 100:300].mean() < 0.8
    assert extent(coloured(picture, 2))[3] == extent(coloured(picture, 1))[1]


def test_colours_are_distinct_and_text_stands_out_on_them():
    def luminance(colour):  # as WCAG 2 defines it
        linear = [c / 255 / 12.92 if c <= 10 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in colour]
        return np.dot(linear, (0.2126, 0.7152, 0.0722)) + 0.05

    colours = [class_colour(class_id) for class_id in range(-1, 91)]
    assert len(set(colours)) == len(colours)
    assert min(itertools.starmap(math.dist, itertools.pairwise(colours))) > 80
    assert min(itertools.starmap(math.dist, itertools.combinations(colours[1:11], 2))) > 40
    assert all(abs(math.log(luminance(colour) / luminance(ink_on(colour)))) > math.log(3.5) for colour in colours)


def test_a_label_that_no_font_has_is_warned_of_and_drawn_as_its_id(monkeypatch):
    monkeypatch.setattr(fonts, "_system_font", lambda: None)
    labels = Labels(("traffic light", None, "猫"))
    assert Annotator(Output(), Labels(labels.names[:2])).warning is None
    warning = Annotator(Output(), labels).warning
    assert '"猫"' in warning
    assert "output.font" in warning
    found = detections(((100, 75, 300, 150), 0.9, 2))
    assert (drawn(found, labels=labels) == drawn(found, labels=Labels())).all()


@pytest.mark.parametrize(
    ("file", "names"), [("NotoSansCJK-Regular.ttc", ("猫", "犬")), ("DejaVuSerif.ttf", ("ж", "Ω"))]
)
def test_output_font_draws_other_scripts(file, names, monkeypatch):
    try:
        font = ImageFont.truetype(file).path
    except OSError:
        pytest.skip(f"{file} is not installed")
    monkeypatch.setattr(fonts, "_system_font", lambda: None)
    assert Annotator(Output(font=font), Labels(names)).warning is None
    found = detections(((100, 75, 300, 150), 0.9, 0))
    assert len({drawn(found, labels=Labels((name,)), font=font).tobytes() for name in (*names, None)}) == 3


@pytest.mark.parametrize("font", [SAMPLES / "missing.ttf", SAMPLES / "photos" / "rocket.jpg"])
def test_a_bad_font_is_refused_at_once(font):
    with pytest.raises(DetcliError, match=f"{font.name}: output.font must be"):
        Annotator(Output(font=str(font)), LABELS)


def test_threads_write_the_same_bytes_in_either_format(tmp_path):
    annotator = Annotator(Output(), Labels(("a name that is not cached yet",)))
    found = detections(((0.1, 0.2, 0.6, 0.9), 0.77, 0))
    targets = [tmp_path / f"{index}.{extension}" for extension in ("jpg", "png") for index in range(3)]
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda to: annotator.write(open_photo(SAMPLES / "photos" / "rocket.jpg"), found, "normalized", to),
                targets,
            )
        )
    assert len({target.read_bytes() for target in targets}) == 2
    with Image.open(targets[0]) as jpeg, Image.open(targets[-1]) as png:
        assert (jpeg.format, jpeg.size, png.format, png.size) == ("JPEG", (640, 427), "PNG", (640, 427))
        assert png.getpixel((64, 200)) == class_colour(0)


def test_a_rotated_box_is_drawn_in_place_of_the_upright_one():
    found = detections(((0.25, 0.25, 0.75, 0.75), 0.9, 2))
    turned = replace(found, rotated=np.float32([[0.5, 0.5, 0.5, 0.2, math.atan2(3, 4)]]))
    box = coloured(drawn(turned, unit="normalized"), 2)
    # 200 x 60 pixels about (200, 150): half the long side is (80, 60), and half the short one is (-18, 24).
    for x, y in [(262, 234), (298, 186), (102, 114), (280, 210), (182, 174)]:
        assert box[y - 1 : y + 1, x - 1 : x + 1].any()
    assert not box[[150, 224], [200, 100]].any()


def test_a_mask_is_a_tint_with_a_solid_edge_and_must_be_the_photos():
    mask = np.zeros((1, 300, 400))
    mask[0, 100:120, 150:200] = 1
    found = replace(detections(((100, 75, 300, 150), 0.9, 2)), masks=Masks.from_dense(mask))
    picture = drawn(found)
    assert extent((picture[80:145, 105:295] != GREY).any(axis=-1)) == (45, 20, 95, 40)
    assert coloured(picture, 2)[100, 150:200].all()
    assert picture[110, 170] == pytest.approx(0.6 * np.array(GREY) + 0.4 * np.array(class_colour(2)), abs=2)
    with pytest.raises(DetcliError, match="pictures need masks of the photo's size"):
        drawn(found, (500, 300))
