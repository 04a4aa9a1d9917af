"""A row count as a sum of grids. Many sums fit; the right one puts rows that are alike side by side."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import msgspec
import numpy as np

from detcli.config.values import Size
from detcli.core.anchors.table import Level
from detcli.core.arrays import Array
from detcli.guess import penalties
from detcli.guess.boxes.pyramid import Pyramid, whole_stride
from detcli.guess.penalties import when
from detcli.guess.tensors.rows import FrameRows

_PER_CELL = (1, 2, 3, 4, 5, 6, 8, 9, 10, 12)
_RARE = (5, 8, 10, 12)
_STRIDES = (8, 16, 32, 4)  # of the finest level
_MOST_LEVELS = 8
_BEAM = 30
_KEPT = 8
_FRAMES = 8
_FIRST_LEVEL = 0.4, 0.95  # its share of all the rows
_NOISE = 0.02  # in the similarity of a level's rows

Grid = tuple[int, int]
Start = tuple[Grid, int, bool]  # a first level's grid, its anchors a cell, and whether its rows go by anchor


class Similarity:
    """How alike rows are that lie a given number of rows apart, summed over any stretch. Without frames, all is 0."""

    def __init__(self, features: Array | None) -> None:
        self.features = features
        self._sums: dict[int, Array] = {}

    @staticmethod
    def of(frames: Sequence[FrameRows]) -> "Similarity":
        columns = []
        for frame in sorted(frames, key=lambda frame: -frame.best.sum())[:_FRAMES]:
            codes = frame.codes[:, :: frame.codes.shape[1] // 4][:, :4].T
            spread = codes.std(axis=1, keepdims=True) + 1e-9
            codes = ((codes - np.median(codes, axis=1, keepdims=True)) / spread).clip(-3, 3)
            columns += [frame.best, np.sqrt(frame.best.clip(0)), np.log(frame.best.clip(1e-6)), *codes]
        features = np.stack(columns, axis=1)
        features -= features.mean(axis=0)
        features = (features / (features.std(axis=0) + 1e-12)).clip(-5, 5)
        return Similarity(features / math.sqrt(len(columns)))

    def backwards(self) -> "Similarity":
        return Similarity(None if self.features is None else np.ascontiguousarray(self.features[::-1]))

    def total(self, start: int, stop: int, lag: int) -> float:
        if self.features is None or stop - start <= lag:
            return 0.0
        if lag not in self._sums:
            products = np.einsum("ij,ij->i", self.features[lag:], self.features[:-lag])
            self._sums[lag] = np.append(0, products.cumsum(dtype=np.float64))
        return float(self._sums[lag][stop - lag] - self._sums[lag][start])

    def of_level(self, start: int, grid: Grid, step: int, rows: int) -> float:
        """Return how alike a level's rows are to those to the right and below, where a cell's rows are `step` apart."""
        across = self.total(start, start + rows, step)
        return across + self.total(start, start + rows, step * grid[0]) if grid[0] > 1 else across

    def periods(self, count: int) -> list[tuple[int, int]]:
        """Return the first level's likeliest (anchors a cell, grid width), from the first rows' autocorrelation."""
        if self.features is None:
            return []
        rows = len(self.features)
        head = self.features[: rows // 2]
        spectrum = np.fft.rfft(head, 1 << rows.bit_length(), axis=0)
        alike = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1))
        found = []
        for step in _PER_CELL:
            widths = np.arange(5, int(math.sqrt(3 * rows / step)) + 1)
            widths = widths[(widths + 2) * step < len(head)]
            # The row below is more alike than those to the left and right of it.
            peaks = 2 * alike[widths * step] - (alike[(widths - 2) * step] + alike[(widths + 2) * step]) / 2
            found += [(peaks[at] + alike[step], step, int(widths[at])) for at in np.argsort(-peaks)[:2]]
        return [(step, width) for _, step, width in sorted(found, reverse=True)[:count]]


class _Path(msgspec.Struct, frozen=True):
    score: float
    rows: int
    grids: tuple[Grid, ...]
    per_cell: tuple[int, ...]


def find_pyramids(counts: Sequence[int], size: Size | None, similarity: Similarity, by_anchor: bool) -> list[Pyramid]:
    """Return the likeliest pyramids for heads with these rows. `by_anchor`: rows may go by anchor, then cell."""
    by_anchor = by_anchor and len(counts) == 1
    found = _search(counts, size, similarity, by_anchor)
    # Where few objects leave the rows little to show, the most regular sums are as good a guess.
    regular = _search(counts, size, Similarity(None), False) if similarity.features is not None else []
    akin = [pyramid for pyramid in regular if found and pyramid.levels[0] == found[0].levels[0]]
    return list(dict.fromkeys([*found[:1], *akin[:1], *regular[:1], *found[1:3], *regular[1:4], *found[3:]]))


def _search(counts: Sequence[int], size: Size | None, similarity: Similarity, by_anchor: bool) -> list[Pyramid]:
    found = []
    for backwards in (False, True) if len(counts) == 1 else (False,):  # one table may have its coarsest level first
        alike, order = (similarity.backwards(), -1) if backwards else (similarity, 1)
        starts = list(dict.fromkeys(_starts(counts, size, alike, by_anchor)))
        regular = () if size or backwards else _regular_starts(counts)
        for grid, step, major in dict.fromkeys([*_promising(starts, alike), *regular]):
            odd = when(backwards, penalties.COARSEST_LEVEL_FIRST)
            odd += when(size is None and grid[0] != grid[1], penalties.OBLONG_INPUT)
            for path in _paths(counts, grid, step, major, alike, uniform=major or backwards):
                found.append(
                    (path.score - penalties.IRREGULAR_GRID * odd, path.grids[::order], path.per_cell[::order], major)
                )
    found.sort(key=lambda entry: -entry[0])
    best = (pyramid_of([Size(*grid) for grid in grids], each, size, major) for _, grids, each, major in found[:_KEPT])
    return list(dict.fromkeys(best))


def _promising(starts: Sequence[Start], similarity: Similarity) -> list[Start]:
    """Drop the first levels whose rows are far less alike than another's."""
    rates = []
    for grid, step, major in starts:
        rows = grid[0] * grid[1] * step
        rates.append(similarity.of_level(0, grid, 1 if major else step, rows) / rows)
    floor = max(rates, default=0) - abs(max(rates, default=0)) / 4 - _NOISE
    return [start for start, rate in zip(starts, rates, strict=True) if rate >= floor]


def _starts(counts: Sequence[int], size: Size | None, similarity: Similarity, by_anchor: bool) -> Iterator[Start]:
    orders = [(step, False) for step in _PER_CELL] + [(step, True) for step in (2, 3, 4) if by_anchor]
    if size:
        grids = [(cut(size.width / s), cut(size.height / s)) for s, cut in product(_STRIDES, (math.ceil, math.floor))]
        starts = [(grid, *order) for grid, order in product(grids, orders) if min(grid)]
    else:
        sides = range(4, math.isqrt(counts[0]) + 1)
        starts = [((side, side), *order) for side, order in product(sides, orders) if _is_usual(side)]
        for (lag, width), (step, major) in product(similarity.periods(3), orders):
            if lag == (1 if major else step):
                starts += [((width, height), step, major) for height in range(width // 3 + 1, 3 * width)]
    for grid, step, major in starts:
        rows = grid[0] * grid[1] * step
        if rows == counts[0] or (len(counts) == 1 and _FIRST_LEVEL[0] <= rows / counts[0] <= _FIRST_LEVEL[1]):
            yield grid, step, major


def _regular_starts(counts: Sequence[int]) -> Iterator[Start]:
    """Yield the first levels of the pyramids that halve exactly and keep their anchors a cell, whatever their shape."""
    total = sum(counts)
    for step, depth in product(_PER_CELL, [len(counts)] if len(counts) > 1 else range(2, 6)):
        cells, rest = divmod(total, step * (4**depth - 1) // 3)  # of the coarsest level
        for width in range(2, 2 * math.isqrt(cells)):
            if not rest and cells % width == 0 and cells // width < 3 * width:
                yield (width << depth - 1, cells // width << depth - 1), step, False


def _is_usual(cells: int) -> bool:
    """Whether a square input that is a multiple of 32, or 300, has this many cells."""
    return cells % 4 == 0 or cells in (10, 13, 14, 19, 26, 38)


def _paths(
    counts: Sequence[int], grid: Grid, step: int, major: bool, similarity: Similarity, uniform: bool
) -> Iterator[_Path]:
    """Yield the ways to go on from a first level that use up the rows exactly: a beam search over coarser levels."""
    total, first = sum(counts), grid[0] * grid[1] * step
    usual = max(similarity.of_level(0, grid, 1 if major else step, first), 0) / first / 2  # for a row not yet judged

    def extended(path: _Path, grid: Grid, count: int, irregularity: float) -> _Path:
        rows = grid[0] * grid[1] * count
        # One large object makes all the rows of a tiny grid alike, in whatever order they are.
        trust = min(grid[0] * grid[1] / 50, 1)
        gain = trust * similarity.of_level(path.rows, grid, 1 if major else count, rows) + (1 - trust) * usual * rows
        gain -= penalties.IRREGULAR_GRID * irregularity
        return _Path(path.score + gain, path.rows + rows, (*path.grids, grid), (*path.per_cell, count))

    paths = [extended(_Path(0, 0, (), ()), grid, step, when(step in _RARE, penalties.RARE_ANCHORS))]
    for depth in range(1, _MOST_LEVELS + 1):
        yield from (path for path in paths if path.rows == total)
        following = []
        for path in (path for path in paths if path.rows < total):
            for coarser, odd in _coarser(path.grids[-1]):
                cells, last = coarser[0] * coarser[1], path.per_cell[-1]
                for count in (last,) if uniform else _PER_CELL:
                    left = total - path.rows - cells * count
                    most = min(3 * count, 12) * (cells / 2 + 12)  # that the levels after this one could hold
                    fits = cells * count == counts[depth] if len(counts) > 1 else 0 <= left <= most
                    if fits and last / 4 <= count <= 4 * last:
                        following.append(extended(path, coarser, count, odd + _change(last, count) + penalties.LEVEL))
        following.sort(key=lambda path: (path.rows < total, -path.score - usual * (total - path.rows)))
        paths = following[:_BEAM]


def _change(before: int, after: int) -> float:
    """Return the irregularity of a change in the anchors a cell."""
    if before == after:
        return 0
    return penalties.OTHER_ANCHORS * (1 + abs(math.log2(after / before))) + when(after in _RARE, penalties.RARE_ANCHORS)


def _coarser(grid: Grid) -> Iterator[tuple[Grid, float]]:
    """Yield the grids that may follow one, each with its irregularity: halved, and rounded either way."""
    up, down = ((grid[0] + 1) // 2, (grid[1] + 1) // 2), (grid[0] // 2, grid[1] // 2)
    if grid != (1, 1):
        yield up, 0
    if down != up and min(down):
        yield down, penalties.THREE_CELLS_TO_ONE if grid == (3, 3) else penalties.ROUNDED_DOWN


def pyramid_of(grids: Sequence[Size], per_cell: Sequence[int], size: Size | None, major: bool = False) -> Pyramid:
    """Return the pyramid of known grids; without a size, on the likeliest input."""
    size = size or input_sizes(grids)[0]
    finest = max(grid.width for grid in grids)
    first, levels = size.width / finest, []
    ranks = np.argsort(np.argsort([-grid.width * grid.height for grid in grids], kind="stable"))
    for grid, count, rank in zip(grids, per_cell, ranks.tolist(), strict=True):
        near = first * 2**rank if min(grid.width, grid.height) <= 2 else size.width / grid.width
        stride = whole_stride(size, grid, near)
        even = (size.width / grid.width, size.height / grid.height)
        levels.append(Level(grid, count, (stride, stride) if stride else even))
    return Pyramid(size, tuple(levels), major)


def input_sizes(grids: Sequence[Size]) -> list[Size]:
    """Return the inputs that the finest grid could come from, the likeliest first. Few are under 224 pixels."""
    grid = max(grids, key=lambda grid: grid.width)
    sizes = [Size(*(_side(cells, stride) for cells in (grid.width, grid.height))) for stride in _STRIDES]
    return sorted(sizes, key=lambda size: not 224 <= max(size.width, size.height) <= 1600)


def _side(cells: int, stride: int) -> int:
    return 300 if math.ceil(300 / stride) == cells and stride < 32 else cells * stride
