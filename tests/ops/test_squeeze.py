import numpy as np
import pytest

from detcli import DetcliError, squeeze

from tests.support import golden, run


@golden("onnxruntime-Squeeze")
def test_equals_onnx_runtime(case, tmp_path):
    axes = case.params.get("axes")
    np.testing.assert_array_equal(squeeze(case["in_data"], axes), case["out_squeezed"], strict=True)
    np.save(tmp_path / "in.npy", case["in_data"])
    run("squeeze", "in.npy", "out.npy", *(word for axis in axes or () for word in ("--axis", axis)), cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), case["out_squeezed"], strict=True)


@pytest.mark.parametrize(
    ("shape", "axes", "lenient", "expected"),
    [
        ((1, 1917, 1, 4), None, False, (1917, 4)),
        ((1, 3, 1), [], False, (3,)),
        ((1, 3, 1), [-1], False, (1, 3)),
        ((1, 3, 1), [0, 0, -3], False, (3, 1)),
        ((1, 3, 1), [1], True, (1, 3, 1)),
        ((1, 3, 1), [1, 2], True, (1, 3)),
        ((2, 3), None, False, (2, 3)),
        ((1, 1), None, False, ()),
        ((1, 0, 4), None, False, (0, 4)),
    ],
)
def test_only_the_shape_changes(shape, axes, lenient, expected):
    data = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    np.testing.assert_array_equal(squeeze(data, axes, lenient=lenient), data.reshape(expected), strict=True)


@pytest.mark.parametrize("axis", [3, -4])
def test_an_axis_out_of_range_is_an_error_even_if_lenient(axis):
    with pytest.raises(DetcliError, match="from -3 to 2"):
        squeeze(np.zeros((1, 3, 1)), [axis], lenient=True)


def test_a_named_axis_of_another_size_needs_lenient(tmp_path):
    data = np.asfortranarray(np.arange(6, dtype=">i2").reshape(1, 2, 3))
    np.save(tmp_path / "in.npy", data)
    arguments = ("squeeze", "in.npy", "out.npy", "--axis", 0, "--axis", 1)
    assert "in.npy: axis 1 of the shape [1, 2, 3] has size 2" in run(*arguments, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "out.npy").exists()
    run(*arguments, "--lenient", cwd=tmp_path)
    assert np.load(tmp_path / "out.npy").tolist() == [[0, 1, 2], [3, 4, 5]]


def test_no_file_is_replaced_unasked(tmp_path):
    np.save(tmp_path / "in.npy", np.ones((1, 2)))
    (tmp_path / "out.npy").write_text("mine")
    assert "--overwrite" in run("squeeze", "in.npy", "out.npy", cwd=tmp_path, status=2).stderr
    assert (tmp_path / "out.npy").read_text() == "mine"
    run("squeeze", "in.npy", "./in.npy", "--overwrite", cwd=tmp_path, status=2)
    assert np.load(tmp_path / "in.npy").shape == (1, 2)
    assert ".npy" in run("squeeze", "in.npy", "out.npz", cwd=tmp_path, status=2).stderr
    run("squeeze", "in.npy", "out.npy", "--overwrite", cwd=tmp_path)
    assert np.load(tmp_path / "out.npy").shape == (2,)
