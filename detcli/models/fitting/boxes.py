"""The decodes and anchors that may turn a tensor's codes into the tail's boxes.

Every decode is linear in its anchor. So the engine decodes the codes against an anchor of size 1, and a straight line
from that box to the tail's gives each row's own anchor. A new decode needs only a row in `_decodes`.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import get_args

import numpy as np
from msgspec import Struct

from detcli.config.compat import RULES
from detcli.config.convert import convert
from detcli.config.decode import CentreActivation, DecodedFormat, DecodeSpec, SizeActivation
from detcli.config.overrides import Tree
from detcli.config.values import Size, Unit
from detcli.core.anchors.table import Anchors
from detcli.core.anchors.table import Level as Grid
from detcli.core.arrays import Array
from detcli.core.decode.codes import AngleCoder, decode, decode_rotated, make_coder
from detcli.core.geometry.boxes import to_cxcywh
from detcli.models.fitting import anchors
from detcli.models.fitting.anchors import Level
from detcli.models.fitting.numbers import EXACT, Line, fit_line, precisions, short

_RANKED_ROWS = 200
_NEAR = 0.1  # a misfit; the rounded constants of an int8 tail leave 0.02
_RADIANS = AngleCoder(squash=False, offset=0, factor=1, regularize=False)


class Observed(Struct, frozen=True, eq=False):
    """The arrays are [probes, rows, values]. Boxes are cxcywh, in input pixels."""

    codes: Array
    boxes: Array
    angles: Array | None
    levels: Sequence[Level]
    size: Size
    is_rounded: bool


class _Fit(Struct, frozen=True, eq=False):
    """The tail's centre and size as lines in those of the unit box, for each row and axis."""

    seen: Observed
    centre: Line
    size: Line  # between logarithms, where the decode has an `exp` with a factor in it
    precision: float

    def short(self, values: Array) -> list[float]:
        """Return the x and the y of a number that all rows share."""
        return [short(values[:, axis], self.precision) for axis in (0, 1)]

    def anchors(self, sizes: Array) -> Iterator[Tree]:
        """Yield generators for anchors of these sizes, the shortest first, and then the table itself."""
        seen, table = self.seen, np.hstack([self.centre.offset, sizes])
        for pyramid in anchors.pyramids(seen.levels, seen.size):
            if np.allclose(sizes, pyramid.row_strides, rtol=10 * self.precision):
                yield from anchors.points(pyramid, self.centre.offset, self.precision)
            if not pyramid.is_by_cell:
                yield anchors.yolo(pyramid, sizes, self.precision)
        yield anchors.clustered(seen.levels, table, seen.size, self.precision)
        if self.precision == EXACT:
            yield from anchors.of_presets()
            yield from anchors.tables(seen.levels, table)


Settings = Iterator[tuple[Tree, Tree]]  # more keys for the decode, and the anchors


def _variances(values: list[float]) -> Tree:
    return {} if set(values) == {1} else {"variances": values}


def _distances(fit: _Fit) -> Settings:
    steps = fit.size.slope
    for pyramid in anchors.pyramids(fit.seen.levels, fit.seen.size):
        for unit, factors in (("strides", steps / pyramid.row_strides), ("pixels", steps)):
            keys = ({"unit": unit} if unit == "pixels" else {}) | _variances(fit.short(factors) * 2)
            yield from ((keys, each) for each in anchors.points(pyramid, fit.centre.offset, fit.precision))
    yield from (({}, each) for each in fit.anchors(steps))


def _centre_and_log_size(fit: _Fit) -> Settings:
    sizes = np.exp(fit.size.offset)
    keys = _variances(fit.short(fit.centre.slope / sizes) + fit.short(fit.size.slope))
    for each in fit.anchors(sizes):
        yield {"type": "grid"} if each["type"] == "points" and not keys else keys, each


def _centre_and_size(fit: _Fit) -> Settings:
    keys = _variances([*fit.short(fit.centre.slope / fit.size.slope), 1, 1])
    yield from ((keys, each) for each in fit.anchors(fit.size.slope))


def _corners(fit: _Fit) -> Settings:
    sizes = fit.size.offset + fit.size.slope
    yield from ((_variances(fit.short(fit.size.slope / sizes) * 2), each) for each in fit.anchors(sizes))


def _cells(fit: _Fit) -> Settings:
    for pyramid in anchors.pyramids(fit.seen.levels, fit.seen.size):
        spreads = fit.centre.slope / pyramid.row_strides
        each = [short(spreads[level.rows], fit.precision) for level in pyramid.levels]
        keys = {} if set(each) == {1} else {"scale_x_y": each if len(set(each)) > 1 else each[0]}
        yield keys, anchors.yolo(pyramid, fit.size.slope, fit.precision)


def _decodes(width: int) -> Iterator[tuple[Tree, Callable[[_Fit], Settings]]]:
    """Yield each decode for codes of this width, with the function that finds its numbers."""
    for corners, centres in (("xyxy", "cxcywh"), ("yxyx", "cycxhw")):
        yield {"type": "distance", "format": corners} | ({"bins": width // 4} if width > 4 else {}), _distances
        if width == 4:
            yield {"type": "center_size", "format": centres}, _centre_and_log_size
            yield {"type": "linear", "format": centres}, _centre_and_size
            yield {"type": "corner_size", "format": corners}, _corners
            for activation, size in product(get_args(CentreActivation), get_args(SizeActivation)):
                yield {"type": "yolo", "format": centres, "activation": activation, "size": size}, _cells


def box_settings(seen: Observed) -> Iterator[Tree]:
    """Yield `decode` and `anchors` sections to try, the likeliest first."""
    width, rows = seen.codes.shape[-1], seen.codes.shape[1]
    for box_format, unit in product(get_args(DecodedFormat), get_args(Unit)) if width == 4 else ():
        yield {"decode": {"type": "decoded", "format": box_format, "unit": unit}, "anchors": None}
    some = slice(None, None, rows // _RANKED_ROWS + 1)
    ranked = [(_misfit(*_lines(seen, keys, some)), keys, solve) for keys, solve in _decodes(width) if not width % 4]
    for _, keys, solve in sorted((each for each in ranked if each[0] < _NEAR), key=lambda each: round(each[0], 3)):
        lines = _lines(seen, keys, slice(None))
        for precision in precisions(seen.is_rounded):
            for more, found in solve(_Fit(seen, *lines, precision)):
                yield {"decode": keys | more, "anchors": found}


def _misfit(centre: Line, size: Line) -> float:
    return max(centre.misfit, size.misfit)


@np.errstate(all="ignore")
def _lines(seen: Observed, keys: Tree, rows: slice) -> tuple[Line, Line]:
    codes, boxes = seen.codes[:, rows], seen.boxes[:, rows]
    middle = 0.5 if keys["type"] == "yolo" else 0  # which measures from its cell's corner
    cell = Grid(Size(1, 1), 1, (1, 1))
    anchor = Anchors(boxes=np.array([[middle, middle, 1, 1]], np.float32), centred=True, pixels=True, levels=(cell,))
    coder = make_coder(convert(keys, DecodeSpec), anchor, RULES["onnx"], seen.size)  # type: ignore[arg-type]
    flat = codes.reshape(-1, codes.shape[-1])
    first = np.zeros(len(flat), np.int64)
    if seen.angles is None:
        unit = to_cxcywh(decode(coder, flat, first).astype(np.float64))
    else:
        unit = decode_rotated(coder, _RADIANS, flat, np.float32(seen.angles[:, rows]).reshape(-1, 1), first)[:, :4]
    unit = unit.reshape(boxes.shape)
    link = np.log if keys["type"] == "center_size" else np.asarray
    return fit_line(unit[..., :2], boxes[..., :2]), fit_line(link(unit[..., 2:]), link(boxes[..., 2:]))
