"""Anchors read from files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from detcli.config.values import Size
from detcli.errors import DetcliError

from tests.support.anchors import make_anchors

XYXY = np.array([[1, 2, 3, 6], [2, 0, 8, 2], [0, 3, 2, 7]], np.float32) / 8
CYCXHW = np.array([[4, 2, 4, 2], [1, 5, 2, 6], [5, 1, 4, 2]], np.float32) / 8
VARIANCES = np.arange(1, 13, dtype=np.float32).reshape(3, 4) / 16
PIXELS = XYXY * np.float32([100, 50, 100, 50])
INDEXED = np.insert(PIXELS, 0, 0, axis=1).ravel()
PLANES = np.stack([XYXY.ravel(), VARIANCES.ravel()])
CSV = "x1,y1,x2,y2\n0.125,0.25,0.375,0.75\n0.25,0,1,0.25\n0,0.375,0.25,0.875\n"


@pytest.fixture
def read(tmp_path):
    def read(content, compat="tflite", **keys):
        path = tmp_path / ("a.csv" if isinstance(content, bytes) else "a.npy")
        path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
        return make_anchors({"type": "file", "path": str(path), **keys}, compat=compat)

    return read


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (XYXY, {"format": "xyxy"}),
        (XYXY[:, [1, 0, 3, 2]].astype(">f8"), {"format": "yxyx"}),
        (CYCXHW.reshape(1, 3, 1, 4).astype(np.float16), {"format": "cycxhw"}),
        (CYCXHW.reshape(3, 4, 1), {"format": "cycxhw"}),
        (CYCXHW[:, [1, 0, 3, 2]].ravel(), {"format": "cxcywh"}),
        (np.asfortranarray(CYCXHW), {"format": "cycxhw", "quantization": {"scale": 0.3}}),
        ((CYCXHW * 8 - 5).astype(np.int8), {"format": "cycxhw", "quantization": {"scale": 0.125, "zero_point": -5}}),
        (PIXELS, {"format": "xyxy", "unit": "pixels"}),
        (XYXY.reshape(1, 1, 12), {}),
        (INDEXED.reshape(1, 1, 15), {"unit": "pixels", "compat": "openvino"}),
        (INDEXED.reshape(3, 5), {"format": "xyxy", "unit": "pixels", "compat": "openvino"}),
        (CSV.encode(), {}),
        (b"cy,cx,h,w\n5,3,5,3\n2,6,3,7\n6,2,5,3", {"quantization": {"scale": 0.125, "zero_point": 1}}),
        (CSV.partition("\n")[2].encode(), {"format": "xyxy"}),
        (("\n" + CSV.upper().replace(",", " , ").replace("\n", ",\r\n,,,\r\n")).encode("utf-8-sig"), {}),
    ],
)
def test_every_form_gives_the_same_anchors(read, content, keys):
    anchors = read(content, **keys)
    assert_array_equal(anchors.normalized_xyxy(Size(100, 50)), XYXY, strict=True)
    assert anchors.variances is None


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (PLANES, {}),
        (PLANES[np.newaxis], {"format": "xyxy"}),
        (PLANES.reshape(1, 2, 12, 1), {}),
        (PLANES.reshape(1, 2, 3, 4), {}),
        (np.stack([PLANES, PLANES]), {}),
        (np.stack([INDEXED, np.pad(VARIANCES.ravel(), (0, 3))]), {"unit": "pixels", "compat": "openvino"}),
    ],
)
def test_two_planes_hold_priors_and_variances(read, content, keys):
    anchors = read(content, **keys)
    assert not anchors.pixels
    assert_array_equal(anchors.boxes, XYXY)
    assert_array_equal(anchors.variances, VARIANCES)


def test_a_format_tells_two_anchors_from_one_prior_with_its_variances(read):
    assert_array_equal(read(XYXY[np.newaxis, :2], format="xyxy").boxes, XYXY[:2])
    assert_array_equal(read(XYXY[np.newaxis, :2]).variances, XYXY[1:2])
    assert_array_equal(read(XYXY[:1], format="xyxy").boxes, XYXY[:1])


def test_variances_from_numbers_or_a_file_come_before_the_planes(read, tmp_path):
    assert_array_equal(read(PLANES, variances=[1, 2, 3, 4]).variances, [[1, 2, 3, 4]] * 3)
    path = str(tmp_path / "v.npy")
    np.save(path, VARIANCES.reshape(1, 3, 1, 4) * 2)
    assert_array_equal(read(PLANES, variances=path).variances, VARIANCES * 2)
    assert_array_equal(make_anchors({"type": "points", "grids": ["3x1"], "variances": path}).variances, VARIANCES * 2)
    with pytest.raises(DetcliError, match=r"v\.npy: there are variances for 3 anchors, but the config gives 4"):
        make_anchors({"type": "points", "grids": [2], "variances": path})


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (XYXY, {}, "set anchors.format"),
        (np.where(XYXY == 1, np.nan, XYXY), {"format": "xyxy"}, r"1 of 12 are NaN or infinite, the first at \[1, 2\]"),
        (XYXY.astype(np.float64) * 1e300, {"format": "xyxy"}, "NaN or infinite"),
        (XYXY.T, {"format": "xyxy"}, r"(?s)found the shape \[4, 3\].*transpose"),
        (np.zeros((0, 4)), {"format": "xyxy"}, r"found the shape \[0, 4\]"),
        (np.float32(1), {"format": "xyxy"}, r"found the shape \[\]"),
        (XYXY.astype(np.uint8), {"format": "xyxy"}, "uint8, but the config gives them no scale"),
        (XYXY.astype(np.int8), {"format": "xyxy", "quantization": {"dtype": "uint8", "scale": 1}}, "are for uint8"),
        (PLANES, {"format": "cycxhw"}, "holds xyxy boxes, but anchors.format is cycxhw"),
        (np.stack([PLANES, PLANES * 2]), {}, "different priors for each image"),
        (INDEXED.reshape(1, 1, 15), {"unit": "pixels"}, "only with compat openvino"),
        (INDEXED.reshape(1, 1, 15) - 1, {"unit": "pixels", "compat": "openvino"}, "batch index -1"),
        (CSV.encode(), {"format": "cxcywh"}, "holds xyxy boxes"),
        (CSV.replace(",", ";").encode(), {}, "line 1: expected four numbers with commas between"),
        ((CSV + "1,2,3\n").encode(), {}, 'line 5: .* found "1,2,3"'),
        ((CSV + "1,2,3,4,5\n").encode(), {}, "line 5"),
        (CSV.encode("utf-16"), {}, "UTF-8"),
        (b"", {}, r"found the shape \[0, 4\]"),
    ],
)
def test_bad_files_are_named_with_their_fault(read, content, keys, message):
    with pytest.raises(DetcliError, match=message) as raised:
        read(content, **keys)
    assert raised.match(r"a\.(npy|csv): ")


def test_a_missing_file_names_its_key():
    with pytest.raises(DetcliError, match=r"check anchors\.path"):
        make_anchors({"type": "file", "path": "nowhere.npy"})
