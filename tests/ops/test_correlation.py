import itertools
import json
import tracemalloc

import numpy as np
import pytest

from detcli import DetcliError, correlate
from detcli.ops.windows import Search

from tests.support import ENGINES, golden, run

engines = pytest.mark.parametrize("engine", ENGINES)
NAMES = ("pad", "kernel_size", "max_displacement", "stride_1", "stride_2", "single_direction")


def row(*values):
    return np.array(values, np.float32).reshape(1, 1, 1, -1)


def from_mxnet(params):
    values = (params[name] for name in ("pad_size", "kernel_size", "max_displacement", "stride1", "stride2"))
    return dict(zip(NAMES, values, strict=False), type="multiply" if params["is_multiply"] else "subtract")


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", value)]


@engines
@golden("mxnet-Correlation")
def test_equals_mxnet(case, engine):
    volume = correlate(case["in_data1"], case["in_data2"], **from_mxnet(case.params), engine=engine)
    np.testing.assert_allclose(volume, case["out_output"], rtol=1e-5, atol=1e-6, strict=True)


@golden("mxnet-Correlation")
def test_the_command_equals_mxnet(case, tmp_path):
    np.save(tmp_path / "a.npy", case["in_data1"])
    np.save(tmp_path / "b.npy", case["in_data2"])
    run("correlate", "a.npy", "b.npy", "out.npy", *flags(from_mxnet(case.params)), cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), case["out_output"], rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("size", "values", "in_2d", "in_1d", "in_openvino"),
    [
        ((48, 64), (20, 1, 20, 1, 2, 0), (441, 48, 64), (21, 48, 64), (441, 48, 64)),
        ((96, 192), (40, 1, 40, 1, 1, -1), (6561, 96, 192), (41, 96, 192), (1681, 96, 192)),
        ((20, 20), (0, 1, 4, 1, 1, 0), (81, 12, 12), (9, 20, 12), (81, 20, 12)),
        ((20, 20), (5, 3, 4, 1, 1, 0), (81, 20, 20), (9, 18, 20), (81, 18, 20)),
        ((20, 20), (3, 1, 3, 1, 2, 0), (9, 20, 20), (3, 20, 20), (16, 20, 20)),
    ],
)
def test_shapes_follow_caffe_and_openvino(size, values, in_2d, in_1d, in_openvino):
    shape, settings = (2, 3, *size), dict(zip(NAMES, values, strict=True))
    assert Search(**settings, dimensions=2).output_shape(shape, shape) == (2, *in_2d)
    assert Search(**settings, dimensions=1).output_shape(shape, shape) == (2, *in_1d)
    assert Search(**settings).openvino_shape(shape) == (2, *in_openvino)


@engines
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[0, 20, -60], [10, -40, 90], [-20, 60, 0]]),  # shifts -1, 0, 1
        ({"single_direction": 1}, [[10, -40, 90], [-20, 60, 0]]),  # 0, 1
        ({"single_direction": -1}, [[0, 0, 30], [0, 20, -60]]),  # -2, -1
        ({"absolute": True}, [[0, 20, 60], [10, 40, 90], [20, 60, 0]]),
        ({"type": "subtract"}, [[1, 8, 23], [9, 22, 27], [21, 28, 3]]),
        ({"stride_1": 2}, [[0, -60], [10, 90], [-20, 0]]),
        ({"pad": 0}, [[20], [-40], [60]]),
        ({"stride_2": 2, "single_direction": -1}, [[0, 0, 30]]),  # -2, which is past the padding
    ],
)
def test_one_dimension_by_hand(settings, expected, engine):
    settings = {"max_displacement": 1, "pad": 1, "dimensions": 1, **settings}
    assert correlate(row(1, 2, 3), row(10, -20, 30), **settings, engine=engine)[0, :, 0].tolist() == expected


@engines
def test_absolute_is_taken_of_the_mean_not_of_its_terms(engine):
    first, second = np.array([1, 1]).reshape(1, 2, 1, 1), np.array([2, -8]).reshape(1, 2, 1, 1)
    assert correlate(first, second, max_displacement=0, absolute=True, engine=engine).item() == 3


def by_definition(first, second, p, k, d, s1, s2, direction, dimensions, subtract):
    """Caffe's formula, one value at a time, in padded coordinates."""
    r, rows_padded, top = d // s2, p * (dimensions - 1), d * (dimensions - 1)
    across = {-1: range(-r - 1, 0), 0: range(-r, r + 1), 1: range(r + 1)}[direction if dimensions == 1 else 0]
    shifts = list(itertools.product(across if dimensions == 2 else [0], across))
    a, b = (np.pad(x.astype(float), ((0, 0), (0, 0), (rows_padded,) * 2, (p + s2, p))) for x in (first, second))
    ys, xs = range(top, a.shape[2] - top - k + 1, s1), range(s2 + d, a.shape[3] - d - k + 1, s1)
    out = np.empty((len(a), len(shifts), len(ys), len(xs)))
    for c, i, j in np.ndindex(out.shape[1:]):
        y, x = ys[i] + shifts[c][0] * s2, xs[j] + shifts[c][1] * s2
        one, other = a[..., ys[i] : ys[i] + k, xs[j] : xs[j] + k], b[..., y : y + k, x : x + k]
        out[:, c, i, j] = (abs(one - other) if subtract else one * other).mean(axis=(1, 2, 3))
    return out


@engines
@pytest.mark.parametrize("seed", range(30))
def test_equals_the_definition(seed, engine):
    random = np.random.default_rng(seed)
    choices = ([0, 1, 3, 6], [1, 1, 3], [0, 1, 2, 3], [1, 1, 2, 3], [1, 2, 5], [-1, 0, 1], [1, 2], [0, 1])
    *values, dimensions, subtract = (int(random.choice(options)) for options in choices)
    first, second = random.normal(size=(2, 2, random.integers(1, 12), 9, random.integers(9, 40))).astype(np.float32)
    settings = dict(zip(NAMES, values, strict=True), dimensions=dimensions, type=("multiply", "subtract")[subtract])
    volume = correlate(first, np.asfortranarray(second), **settings, engine=engine, jobs=1)
    np.testing.assert_allclose(volume, by_definition(first, second, *values, dimensions, subtract), 1e-5, 1e-6)
    assert volume.tobytes() == correlate(first, second, **settings, engine=engine, jobs=3).tobytes()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel_size": 2}, "must be odd"),
        ({"kernel_size": -1}, "kernel_size must be"),
        ({"stride_1": 0}, "stride_1 must be"),
        ({"stride_2": 1.5}, "stride_2 must be"),
        ({"pad": -1}, "pad must be"),
        ({"pad": 10**30}, "pad must be"),
        ({"dimensions": 3}, "dimensions must be"),
        ({"single_direction": 2}, "single_direction must be"),
        ({"type": "add"}, "multiply and subtract"),
        ({"jobs": 0}, "jobs must be"),
        ({"max_displacement": 100}, "a pad of 100"),
        ({"kernel_size": 201, "pad": 200, "dimensions": 1}, "does not pad rows"),
        ({"max_displacement": 500, "pad": 500}, "the output .* would take"),
        ({"max_displacement": np.int16(500), "pad": np.int16(500)}, "the output .* would take"),
        ({"max_displacement": 600, "pad": 600, "stride_1": 1000}, "1,442,401 channels"),
        ({"kernel_size": 200_001, "pad": 100_000}, "a padded map .* would take"),
    ],
)
def test_refusal_comes_before_any_allocation(settings, message):
    maps = np.broadcast_to(np.float16(1), (1, 64, 200, 200))  # 10 MB as float32
    tracemalloc.start()
    try:
        with pytest.raises(DetcliError, match=message):
            correlate(maps, maps, **{"max_displacement": 1, **settings})
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (row(1, 2), row(1, 2, 3), r"\[1, 1, 1, 2\] and \[1, 1, 1, 3\]"),
        (row(1)[0], row(1)[0], "batch axis"),
        (row(1)[:, :0], row(1)[:, :0], "no side of 0"),
        (row(1), row(np.nan), "second feature map holds NaN"),
        (np.full((1, 1, 1, 1), 1e300), row(1), "first feature map .* infinite"),
        (row(1) * 1j, row(1), "real numbers"),
    ],
)
def test_unusable_maps_are_refused(first, second, message):
    with pytest.raises(DetcliError, match=message):
        correlate(first, second, max_displacement=0)


@engines
def test_the_command_in_one_dimension(engine, tmp_path):
    np.save(tmp_path / "a.npy", row(1, 2, 3))
    np.save(tmp_path / "b.npy", row(10, -20, 30))
    settings = {"max_displacement": 1, "pad": 1, "dimensions": 1, "single_direction": -1, "engine": engine, "jobs": 2}
    run("correlate", "a.npy", "b.npy", "out.npy", *flags(settings), "--abs", "--type", "MULTIPLY", cwd=tmp_path)
    assert np.load(tmp_path / "out.npy")[0, :, 0].tolist() == [[0, 0, 30], [0, 20, 60]]


def test_shape_only_computes_nothing_and_names_openvino_where_it_differs(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((1, 2, 20, 20), np.float32))
    command = ("correlate", "a.npy", "a.npy", "--max-displacement")
    lines = run(*command, 4, "out.npy", "--shape-only", cwd=tmp_path).stdout.splitlines()
    assert lines == ["[1, 81, 12, 12]", "OpenVINO's shape rule gives [1, 81, 20, 12]"]
    assert run(*command, 5000, "--pad", 5000, "--shape-only", cwd=tmp_path).stdout == "[1, 100020001, 20, 20]\n"
    done = run(*command, 4, "--shape-only", "--json", "--single-direction", 1, "--dimensions", 2, cwd=tmp_path)
    assert json.loads(done.stdout) == {"shape": [1, 81, 12, 12], "openvino_shape": [1, 25, 20, 12]}
    assert "no effect with --dimensions 2" in done.stderr
    assert "OUT is missing" in run(*command, 4, cwd=tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]


def test_a_direction_means_one_dimension_unless_two_are_asked_for():
    maps = np.ones((1, 1, 5, 7), np.float32)
    settings = {"max_displacement": 2, "pad": 2, "single_direction": 1}
    assert correlate(maps, maps, **settings).shape == (1, 3, 5, 7)
    assert correlate(maps, maps, **settings, dimensions=2).shape == (1, 25, 5, 7)
