"""A run's gallery, opened from disk in Chromium and in Firefox."""

import math
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image
from selenium.webdriver import Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from detcli.config.schema import Input
from detcli.config.values import Size
from detcli.core.masks import Masks
from detcli.drawing.colours import class_colour
from detcli.drawing.gallery import writing
from detcli.drawing.gallery.contents import Contents, Scene
from detcli.drawing.gallery.folders import write_own_gallery
from detcli.frames.sizes import ImageSizes
from detcli.readers.results.runs import FailedFrame

from tests.support import ROOT, call
from tests.support.browsers import NARROW, PHONE, SIDEWAYS
from tests.support.pictures import detections

SIZE = (640, 480)
BOX, TINY, WEAK = (100, 100, 300, 200), (500, 400, 505, 410), (350, 250, 600, 380)
MARKUP = '</script><!--<script><b id="bold">&amp; {{run}} #50%25?\'\\"猫'
NAMES = {0: "person", 1: "cat", 2: "dog", 3: MARKUP}
CROWD = "000000000257"
FRAMES = {
    "street": detections((BOX, 0.9, 0), (TINY, 0.7, 0), (WEAK, 0.2, 2)),
    CROWD: detections(*[(BOX, 0.8, 0)] * 45, (WEAK, 0.3, 1), *[(WEAK, 0.2999, 0)] * 54),
    "000000000258": detections(*[(BOX, 0.8, 0)] * 40),
    "fog": detections((BOX, 0.1, 2)),
    "wall": detections(),
}


def make_gallery(folder, frames, failed=(), photos=()):
    folder.mkdir(exist_ok=True)
    for frame_id in photos:
        Image.new("RGB", SIZE, "grey").save(folder / f"{frame_id}.jpg")
    scenes = (Scene(id=frame_id, size=Size(*SIZE), sets=[found]) for frame_id, found in frames.items())
    contents = Contents(subject="run", threshold=0.3, frames=scenes, names=NAMES, failed=failed)
    write_own_gallery(str(folder / "gallery"), contents, ImageSizes(Input(images=str(folder))))
    return folder / "gallery"


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    failed = [FailedFrame("broken", "the file is cut short.", "copy it again.")]
    return make_gallery(tmp_path_factory.mktemp("run"), FRAMES, failed, FRAMES)


def drawn(page, *points, **where):
    return [alpha > 0 for *_, alpha in page.ink(points, SIZE, **where)]


def test_counts_are_exact_at_any_score_and_classes_can_be_hidden(page, gallery):
    page.open(gallery)
    chips = ["person \xd72", "person \xd745cat", "person \xd740", "1 filtered out", "no detections", "failed"]
    assert page.texts(".chips") == chips
    assert page.texts("#views .count") == ["6", "3", "2", "1"]
    assert page.texts("#class-list label") == ["person87", "cat1", "dog0"]
    page.type("#score-number", "0.299")
    assert page.texts(".chips")[1] == "person \xd799cat"
    assert page.texts("#summary") == ["5 frames · 142 of 144 detections shown"]

    page.click("#class-list input")  # person
    page.expect(".chips", ["cat"])
    assert page.texts("#views [aria-pressed=true]") == ["With detections 1"]
    page.click(".card")
    page.expect("#rows td", ["cat", "0.300", "350, 250, 600, 380"])
    assert drawn(page, (100, 150), (350, 300)) == [False, True]
    page.click("#close")
    page.click("#all-classes")
    assert page.texts("#views [aria-pressed=true]") == ["All 6"]
    for tabs in (["failed"], ["failed", "all"]):
        for tab in tabs:
            page.click(f"#views .{tab}")
        page.click("#class-list li:nth-child(2) .only")
        assert page.texts(".name") == [CROWD]
    page.click("#all-classes")

    page.click("#views .empty")
    page.type("#search", " WA")
    assert page.texts(".name") == ["wall"]


def test_the_score_and_tags_change_in_the_large_view(page, gallery):
    page.open(gallery, "#frame=street")
    assert page.ink([(100, 150)], SIZE) == [pytest.approx([*class_colour(0), 255], abs=40)]
    assert drawn(page, (200, 150), (350, 300), (120, 95)) == [False, False, True]  # inside, the weak box, a tag
    page.click("#tags")
    page.find("#score").send_keys(Keys.LEFT * 10)
    assert drawn(page, (350, 300), (120, 95)) == [True, False]
    assert page.texts("#rows .class") == ["person", "person", "dog"]

    page.click("#next")
    page.expect("#notes", ["100 shown"])
    page.type("#score-number", "0.3")
    assert page.texts("#notes > *") == ["46 shown", "54 under 0.3"]
    page.click("#notes .link")
    assert len(page.texts("#rows tr")) == 100


def test_the_address_holds_the_view_and_back_stays_on_the_page(page, gallery):
    page.open(gallery)
    page.type("#score-number", "0.15")
    page.click("#class-list li:nth-child(3) .only")
    page.click(".card")
    page.expect("#rows .class", ["dog"])
    page.press("t", "+")
    page.wait("location.hash.includes('zoom')")
    address, photo = page.js("location.hash"), page.rectangle(".pane .photo")
    assert address == "#frame=street&score=0.15&only=2&zoom=1.5,320,240&tags=0"
    page.reload()
    page.expect("#rows .class", ["dog"])
    assert (page.rectangle(".pane .photo"), page.texts("#tags[aria-pressed=false]")) == (photo, ["Tags"])
    page.driver.back()
    page.expect(".name", ["street"])
    page.driver.back()
    page.expect("#views .count", ["6", "3", "2", "1"])

    page.open(gallery, "#frame=gone&score=x&page=-1&zoom=1&show=what")
    assert len(page.texts(".card")) == 6


def test_a_tiny_box_is_pinned_and_found_and_the_picture_zooms_and_pans(page, gallery):
    page.open(gallery, "#frame=street")
    fit = page.rectangle(".pane .photo")
    page.act().move_to_element(page.find("#rows tr")).move_to_element(page.find("#rows tr + tr")).perform()
    page.act().move_by_offset(3, 0).perform()
    assert page.ink([(20, 405)], SIZE)[0][:3] == pytest.approx([255] * 3, abs=90)  # a line leads to it
    page.click("#rows tr + tr")
    page.act().move_to_element(page.find("#frame-id")).perform()
    assert page.texts(".pinned td")[1] == "0.700"
    left, top, right, bottom = page.rectangle(".pane .photo")
    assert 10 * (bottom - top) / SIZE[1] > 100  # the box's height on the screen
    assert drawn(page, (502.5, 405), (495, 395), (500, 405)) == [False, True, True]  # all around it is dark

    canvas = page.find(".pane canvas")
    page.act().move_to_element(page.find("#rows tr")).move_by_offset(3, 0).perform()  # its box is out of view
    assert (page.rectangle(".pane .photo"), drawn(page, (200, 150), (50, 50))) == (fit, [False, True])
    page.act().drag_and_drop_by_offset(canvas, 40, 25).perform()
    assert page.rectangle(".pane .photo") == pytest.approx([left + 40, top + 25, right + 40, bottom + 25], abs=1)
    page.click("#zoom-fit")
    assert page.rectangle(".pane .photo") == fit
    page.act().move_to_element_with_offset(canvas, -130, -100).click().perform()
    assert page.texts(".pinned td")[1] == "0.900"
    page.act().scroll_from_origin(ScrollOrigin.from_element(canvas), 0, -120).perform()
    page.expect("#panes.zoomed", [""])
    page.js("location.hash = '#frame=street&row=0&zoom=8,600,440'")  # away from the pinned box
    page.wait("document.querySelector('.pane .photo').clientWidth > 5000")
    assert drawn(page, (600, 440)) == [False]


def test_tags_keep_off_a_crowd(page, tmp_path):
    corners = [(x, y) for x in range(200, 400, 20) for y in range(200, 300, 25)]
    crowd = detections(*[((x, y, x + 16, y + 22), 0.9, 0) for x, y in corners])
    page.open(make_gallery(tmp_path, {"crowd": crowd}), "#frame=crowd")
    assert not any(drawn(page, *[(x + 8, y + 11) for x, y in corners]))
    assert drawn(page, (220, 192)) == [True]


def test_keys_move_through_rows_and_frames(page, gallery):
    page.open(gallery, f"#frame={CROWD}")
    page.find("#score").send_keys(Keys.DOWN, Keys.DOWN, Keys.UP)
    assert (page.find("#score").get_property("value"), page.texts(".pinned")) == ("0.29", [])
    page.press(Keys.UP)
    page.click("#tags")
    page.press(Keys.DOWN, Keys.DOWN, Keys.UP)
    assert page.js("document.activeElement.matches('.pinned:first-child')")
    page.press(Keys.UP, Keys.ENTER, Keys.UP)
    assert page.texts(".pinned .class") == ["cat"]
    assert page.rectangle("#table")[1] < page.rectangle(".pinned")[3] <= page.rectangle("#keys")[1] + 1
    assert page.js("document.getElementById('table').scrollTop") > 0
    page.press(Keys.RIGHT)
    page.expect("#frame-id", ["000000000258"])
    assert page.focus() == "stage"
    assert (page.js("document.getElementById('table').scrollTop"), page.texts(".pinned")) == (0, [])
    page.press(Keys.END)
    assert page.texts("#panes .message > *") == ["the file is cut short.", "hint: copy it again."]
    page.press(Keys.ESCAPE)
    assert page.focus() == "broken"
    assert page.texts(".card .hint") == ["hint: copy it again."]


def test_a_phone_shows_whole_ids_and_reaches_every_control(page, gallery):
    fits = "[...document.querySelectorAll(arguments[0])].every((node) => node.scrollWidth <= node.clientWidth)"
    page.open(gallery, screen=PHONE)
    assert page.js(fits, "html, .name, .name *")
    page.click("#open-classes")
    page.click("#class-list li:nth-child(2) .only")
    page.click("#close-classes")
    page.click(".card")
    page.expect("#frame-id", [CROWD])
    assert page.js(fits, "html, #frame-id, #table")
    for control in ("#score", "#tags", "#next", "#zoom-in", "#rows tr"):
        left, top, right, bottom = page.rectangle(control)
        assert 0 <= left < right <= PHONE[0]
        assert 0 <= top < bottom <= PHONE[1]
    assert page.rectangle("#stage")[3] - page.rectangle("#stage")[1] > 250

    page.touch([(150, 300), (100, 300)], [(200, 300), (250, 300)])  # two fingers, to three times their distance
    left, _, right, _ = page.rectangle(".pane .photo")
    assert right - left == pytest.approx(3 * PHONE[0], abs=5)
    page.click("#zoom-fit")
    page.click("#notes .link:last-child")  # all classes again
    page.touch([(100, 300), (250, 300)])
    page.expect("#frame-id", ["street"])

    page.resize(SIDEWAYS)
    assert page.js(fits, "html, #frame-id, #table")
    assert all(map(page.is_on_top, ("#score", "#tags", "#next", "#close", "#zoom-in", "#rows tr")))
    page.wait("document.querySelector('.pane .photo').clientHeight > 270")


def test_a_long_page_keeps_the_focus_and_the_classes_in_reach(page, tmp_path):
    frames = {f"{'ab'[at % 2]}/{at // 2}": detections((BOX, 0.9, 0), (WEAK, 0.5, 4 + at % 80)) for at in range(130)}
    page.open(make_gallery(tmp_path, frames), screen=(1280, 500))
    page.press(Keys.TAB * 9)  # next page, the score twice, Classes, three tabs and the search come before
    assert page.focus() == "a/0"
    page.press(Keys.RIGHT)
    assert page.focus() == "a/30"
    page.click("#previous-page")  # which is then disabled
    assert page.focus() == "a/0"
    page.js("scrollTo(0, 1e6)")
    page.click("#more")
    assert (page.focus(), page.js("scrollY")) == ("a/30", 0)
    page.js("document.getElementById('open-classes').focus()")
    page.press(Keys.ENTER)
    assert page.focus() == "all-classes"

    page.resize(NARROW)
    page.press(Keys.ESCAPE)
    assert (page.texts("#classes"), page.focus()) == ([], "open-classes")
    page.js("scrollTo(0, 1500)")
    page.click("#open-classes")
    assert (page.is_on_top("#class-list li"), page.js("scrollY")) == (True, 1500)
    page.click("#class-list .only")  # every frame has this class, so the page stays as long
    assert page.js("scrollY") == 0
    page.type("#find-class", "class 77")
    page.click(".card")
    page.expect("#frame-id", ["a/0"])
    assert (page.texts(".label"), page.is_on_top("#find-class")) == ([], True)


def test_masks_rotated_boxes_and_keypoints_are_drawn(page, tmp_path):
    ring = np.zeros((1, 480, 640))
    ring[0, :, 150:250], ring[0, 140:160, 190:210] = 1, 0  # its runs go on from one column into the next
    plain = detections((BOX, 0.9, 0))
    frames = {
        "mask": replace(plain, masks=Masks.from_dense(ring)),
        "turned": replace(plain, rotated=np.float32([[200, 150, 200, 60, math.atan2(3, 4)]])),
        "points": detections((BOX, 0.9, 0), keypoints=[[[150, 150, 0.9], [250, 150, 0.1]]]),
    }
    page.open(make_gallery(tmp_path, frames), "#frame=mask")
    inside, outside = [(153, 3), (247, 477), (187, 150), (200, 163)], [(146, 150), (254, 150), (200, 150)]
    assert drawn(page, *inside, *outside) == [True] * 4 + [False] * 3
    page.click("#masks")
    assert not any(drawn(page, *inside))
    page.press(Keys.RIGHT)
    page.expect("#frame-id", ["turned"])
    assert drawn(page, (280, 210), (182, 174), (100, 170)) == [True, True, False]
    page.press(Keys.RIGHT)
    page.expect("#frame-id", ["points"])
    assert drawn(page, (150, 150), (250, 150)) == [True, False]


def test_a_jpeg_is_turned_upright_by_the_browser(page, tmp_path):
    turned, other = Image.Exif(), Image.Exif()
    turned[0x0112], other[0x010F] = 6, "a camera's maker"
    photo = Image.new("RGB", SIZE[::-1])
    photo.save(tmp_path / "exif.jpg", exif=turned)
    photo.save(tmp_path / "xmp.jpg", exif=other, xmp=b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>')
    page.open(make_gallery(tmp_path, {"exif": detections(), "xmp": detections()}))
    page.wait("[...document.images].filter((image) => image.naturalWidth === 640).length === 2")


def test_the_users_text_stays_text(page, tmp_path):
    page.open(make_gallery(tmp_path, {MARKUP: detections((BOX, 0.9, 3))}, [FailedFrame("b", MARKUP, MARKUP)]))
    assert page.texts(".name, .card:first-child .chips, .label, .message .failure") == [MARKUP] * 3 + ["b", MARKUP]
    page.click(".card")
    page.expect("#frame-id, #rows .class", [MARKUP] * 2)
    page.reload()
    page.expect("#frame-id", [MARKUP])
    assert page.js("document.getElementById('bold')") is None


def test_many_frames_are_loaded_in_pieces_and_a_missing_piece_is_named(page, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_INDEX_BYTES", 1000)
    monkeypatch.setattr(writing, "_FRAMES_BYTES", 1000)
    folder = make_gallery(tmp_path, {str(index): detections(*[(BOX, 0.9, 0)] * (index % 7)) for index in range(130)})
    (folder / "gallery-data/frames-0.js").unlink()
    page.open(folder, "#page=2")
    assert page.texts(".name") == [str(index) for index in range(60, 120)]
    assert page.texts(".chips")[:3] == ["person \xd74", "person \xd75", "person \xd76"]
    assert page.texts("#views .count") == ["130", "111", "19"]
    page.click(".card")
    page.press(Keys.LEFT, Keys.ESCAPE)
    assert (page.focus(), page.texts("#range")) == ("59", ["1\u201360 of 130"])
    page.settle()
    assert page.texts(".message")[0].startswith("gallery-data/frames-0.js is missing")


def test_a_page_without_its_index_never_says_that_no_frame_matches(page, tmp_path):
    folder = make_gallery(tmp_path, {"a": detections((BOX, 0.9, 0))})
    (folder / "gallery-data/index-0.js").unlink()
    page.open(folder)
    page.type("#score-number", "0.5")
    assert page.texts("#nothing")[0].startswith("gallery-data/index-0.js is missing")


def test_a_shards_folder_can_be_moved_away_from_its_photos(page, tmp_path):
    photos = shutil.copytree(ROOT / "sample_data/photos", tmp_path / "photos", copy_function=shutil.copyfile)
    (photos / "astronaut.png").rename(photos / "#50% 猫.png")
    for name in ("boxes", "scores"):
        shutil.copyfile(ROOT / f"sample_data/ssd/astronaut.{name}.npy", tmp_path / f"#50% 猫.{name}.npy")
    options = "--config", "ssd-mobilenet-v1", "--set=output.coordinates=normalized", "--shard=1/1"
    call("postprocess", *tmp_path.glob("*.npy"), *options, "--images", photos, "--output", tmp_path / "out")
    shutil.rmtree(photos)
    page.open((tmp_path / "out/shard-1-of-1").rename(tmp_path / "moved here"))
    page.click(".card")
    page.wait("document.querySelector('.pane img')?.naturalWidth === 512")
    label, _, box = page.texts("#rows tr:first-child td")
    assert (label, box) == ("person", "3, 8, 368, 500")  # LiteRT's own box, times 512
