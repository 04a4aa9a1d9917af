"""Shapes for files that state none, from their sizes and values: cells that lie side by side have similar values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product

import numpy as np

from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.guess import known, penalties, thresholds
from detcli.guess.penalties import when
from detcli.guess.tensors.padding import ALIGNMENTS, halvings, rounded_up
from detcli.guess.tensors.views import Shape, yolo_grids

_GUESSES = 4  # of each kind, grids and tables
_MOST_CHANNELS = 2000
_LAYOUTS = ("HWC", "CHW", "HCW")
_NAN = 0x7FC00000  # as float32, without its sign
_MOST_FINISHED_VALUES, _MOST_FINISHED_COLUMNS = 200_000, 128
_PAIRS = 3000  # of values, on which one distance is judged


def stored_type(data: Array) -> str:
    """Return the type of a headerless file. Read as any other, it gives magnitudes or jumps that no model does."""
    data = np.frombuffer(data.tobytes(), np.uint8)
    if data.size % 4 == 0:  # padding may hold NaN
        data = data.view("<u4")[data.view("<u4") & ~np.uint32(1 << 31) != _NAN].view(np.uint8)
    for name, width in (("int64", 8), ("int32", 4)):
        if data.size % width == 0 and data.any() and np.abs(data.view(name).astype(float)).max() < 1 << 22:
            return name
    for name in ("float32", "float16"):
        width = np.dtype(name).itemsize
        if data.size % width:
            continue
        with np.errstate(all="ignore"):
            sizes = np.nan_to_num(np.abs(data.view(name).astype(np.float64)), nan=np.inf)
        usable = (sizes[sizes != 0] > 1e-30).mean() > thresholds.NEARLY_ALL if sizes.any() else True
        # A float's low byte is noise, and its high byte is not. Two 8-bit values are alike.
        low, high = (len(np.unique(data[at::width][:2000])) for at in (0, width - 1))
        if (sizes < 1e5).all() and usable and (name == "float32" or low > 1.5 * high):
            return name
    if np.median(data) < 8 and data.max() < 248:  # signed values that gather at 0 would also fall just below it
        return "uint8"
    signed, unsigned = (np.abs(np.diff(data.view(name).astype(np.int16))).mean() for name in ("int8", "uint8"))
    if abs(signed - unsigned) < 0.01 * unsigned:  # the values never cross a wrap: probabilities start at the lowest
        return "int8" if np.median(data) >= 128 else "uint8"
    return "int8" if signed < unsigned else "uint8"


class _Flat:
    """One file's values as ranks, so that pixels and probabilities count alike."""

    def __init__(self, values: Array) -> None:
        self.size, some = values.size, np.sort(values[:: values.size // 4000 | 1])
        self.values, self.some = values, some
        self.similarity = cache(self._similarity)
        self.places = np.random.default_rng(0).random(min(_PAIRS, 4 * values.size))

    def _ranks(self, at: Array) -> Array:
        return np.asarray(np.searchsorted(self.some, self.values[at]) / len(self.some))

    def _similarity(self, distance: int) -> float:
        """Return 1 if values at this distance are equal, and about 0 if they are unrelated."""
        if distance >= self.size:
            return 0.0
        at = (self.places * (self.size - distance)).astype(np.int64)
        first, second = self._ranks(at), self._ranks(at + distance)
        return float(1 - np.abs(first - second).mean() / max(np.abs(first - second[::-1]).mean(), 1e-9))

    def as_grid(self, grid: Size, layout: str) -> float:
        channels = self.size // (grid.width * grid.height)
        across = channels if layout == "HWC" else 1
        down = grid.width * (1 if layout == "CHW" else channels)
        return (self.similarity(across) + self.similarity(down)) / 2

    def smoothest(self, grids: Sequence[Size], layout: str) -> tuple[float, Size]:
        """Return the best similarity, and its grid. On a tiny grid any values fit, so that counts for less."""
        found = [
            (self.as_grid(grid, layout) - penalties.TINY_GRID / min(grid.width, grid.height), grid) for grid in grids
        ]
        return max(found[::-1], key=lambda pair: pair[0])

    def as_table(self, rows: int, layout: str) -> float:
        if layout == "NC" or rows == self.size:
            return self.similarity(self.size // rows)
        # Where one channel changes from row to row, so does the next.
        at = (self.places * (self.size - rows - 1)).astype(np.int64)
        steps = [np.abs(self._ranks(start + 1) - self._ranks(start)) for start in (at, at + rows)]
        together = float(np.corrcoef(*steps)[0, 1]) if min(step.std() for step in steps) else 0.0
        return self.similarity(1) + penalties.CHANNELS_APART * (together - 0.5)


def guess_shapes(arrays: Mapping[str, Array], size: Size | None, rows: int | None = None) -> list[dict[str, Shape]]:
    """Return likely shapes for one frame's flat arrays, the likeliest first. `rows` is their number, if known."""
    files = {name: _Flat(array.reshape(-1)) for name, array in arrays.items() if array.size > 1}
    if not files:
        return []
    found = []
    for guesses in (_as_grids(files, size), _as_tables(files, size, rows)):
        distinct = {
            str(shapes): (smoothness, shapes) for smoothness, shapes in sorted(guesses, key=lambda guess: guess[0])
        }
        found += sorted(distinct.values(), key=lambda guess: -guess[0])[:_GUESSES]
    found.sort(key=lambda guess: -guess[0])
    found = [guess for guess in found if guess[0] > found[0][0] - thresholds.LESS_SMOOTH][: _GUESSES + 1]
    return [{name: shapes.get(name, (1,)) for name in arrays} for _, shapes in found]


def finished_shapes(arrays: Mapping[str, Array]) -> Iterator[dict[str, Shape]]:
    """Yield each shape of narrow rows, and of a list for each class. Mostly padding, they show too little to rank."""
    sizes = [array.size for array in arrays.values() if array.size > 1]
    if not sizes or max(sizes) > _MOST_FINISHED_VALUES:
        return
    for rows in _common_rows(sizes, least=2):
        if max(sizes) <= _MOST_FINISHED_COLUMNS * rows:
            yield {name: (1, rows, each.size // rows) if each.size > 1 else (1,) for name, each in arrays.items()}
    for name, classes in product(arrays if len(arrays) == 1 else (), range(1, sizes[0] // 6)):
        most, counts = divmod(sizes[0] // classes, 5)
        if sizes[0] % classes == 0 and counts <= 1:
            yield {name: (classes, 1 + 5 * most) if counts else (classes, 5, most)}


def _shape(count: int, grid: Size, layout: str) -> Shape:
    sides = {"H": grid.height, "W": grid.width, "C": count // (grid.width * grid.height)}
    is_plane = grid.height == 1 < grid.width and layout == "CHW"
    return (1, *(sides[axis] for axis in ("CW" if is_plane else layout)))


def _fitting(file: _Flat, grids: Sequence[Size]) -> list[Size]:
    cells = {grid: grid.width * grid.height for grid in grids}
    return [grid for grid in grids if file.size % cells[grid] == 0 and file.size <= _MOST_CHANNELS * cells[grid]]


def _finest_grids(counts: Sequence[int], size: Size | None) -> list[Size]:
    if size:
        return [Size(-(-size.width // 4), -(-size.height // 4))]
    sides = [(width, height) for width in range(8, 321) for height in range(width // 2, 2 * width + 1)]
    sides = [(w, h) for w, h in sides if w == h or w % 2 == h % 2 == 0]
    return [Size(w, h) for w, h in sides if max(counts) % (w * h) == 0 and max(counts) <= _MOST_CHANNELS * w * h]


def _as_grids(files: Mapping[str, _Flat], size: Size | None) -> Iterator[tuple[float, dict[str, Shape]]]:
    """Each file takes the level on which it is smoothest, or all form roles that have a head on each level."""
    if len(files) < 2:
        return
    for finest in _finest_grids([file.size for file in files.values()], size):
        oblong = when(finest.width != finest.height, penalties.OBLONG_GRID)
        options = {name: _fitting(file, halvings(finest)) for name, file in files.items()}
        if all(options.values()):
            for layout in _LAYOUTS:
                best = {name: files[name].smoothest(grids, layout) for name, grids in options.items()}
                shapes = {name: _shape(files[name].size, grid, layout) for name, (_, grid) in best.items()}
                yield float(np.mean([each for each, _ in best.values()])) - penalties.ON_GRIDS - oblong, shapes
        for start, count, layout in product(range(3), range(2, 6), _LAYOUTS):
            levels = halvings(finest)[start : start + count]
            for stored in _with_padding(levels, layout) if size else [levels]:
                if placed := _on_levels(files, stored, layout):
                    # A padded plane is stored as one line, but its own lines are as long as they were.
                    lines = {grid: grid if grid.height > 1 else real for grid, real in zip(stored, levels, strict=True)}
                    smoothness = np.mean([files[name].as_grid(lines[grid], layout) for name, grid in placed.items()])
                    shapes = {name: _shape(files[name].size, grid, layout) for name, grid in placed.items()}
                    yield float(smoothness) - penalties.ON_EVERY_LEVEL - oblong, shapes


def _with_padding(grids: Sequence[Size], layout: str) -> list[Sequence[Size]]:
    """Return the grids as they are, and as they are stored if their lines or their planes are padded."""
    found = [tuple(Size(rounded_up(grid.width, each), grid.height) for grid in grids) for each in (1, *ALIGNMENTS)]
    for each in ALIGNMENTS if layout == "CHW" else ():
        if any(grid.width * grid.height % each for grid in grids):
            found.append(tuple(Size(rounded_up(grid.width * grid.height, each), 1) for grid in grids))
    return list(dict.fromkeys(found))


def _on_levels(files: Mapping[str, _Flat], grids: Sequence[Size], layout: str) -> dict[str, Size] | None:
    """Return each file's grid, if the files are some roles that each have the same channels on all these levels."""
    free, placed = dict(files), {}
    while free:
        channels, rest = divmod(max(file.size for file in free.values()), grids[0].width * grids[0].height)
        for grid in grids:
            names = [name for name, file in free.items() if file.size == channels * grid.width * grid.height]
            if rest or not names:
                return None
            name = max(names, key=lambda name: free[name].as_grid(grid, layout))
            placed[name] = grid
            del free[name]
    return placed


def _as_tables(
    files: Mapping[str, _Flat], size: Size | None, stated_rows: int | None
) -> Iterator[tuple[float, dict[str, Shape]]]:
    """All files have the same rows, but for one that may hold a mask's prototypes."""
    for prototypes in [{}, *_as_prototypes(files, size)]:
        tables = {name: file for name, file in files.items() if name not in prototypes}
        for rows in _common_rows([file.size for file in tables.values()]):
            is_usual = any(size in (None, input_size) for input_size, _, _ in yolo_grids(rows))
            penalty = when(is_usual, penalties.USUAL_ROWS_OF_SIZE if size else penalties.USUAL_ROWS)
            penalty += when(rows <= thresholds.FEW_ROWS and rows % 50 == 0, penalties.ROUND_ROWS)
            penalty += when(rows == stated_rows, penalties.STATED_ROWS)
            for layout, order in (("NC", 1), ("CN", -1)):
                smoothness = float(np.mean([file.as_table(rows, layout) for file in tables.values()]))
                shapes = {name: (1, *(rows, file.size // rows)[::order]) for name, file in tables.items()}
                yield smoothness - penalty, shapes | prototypes


def _common_rows(sizes: Sequence[int], least: int = 8) -> list[int]:
    common = math.gcd(*sizes)
    counts = (common // columns for columns in range(1, _MOST_CHANNELS) if common % columns == 0)
    return [rows for rows in counts if rows >= least and 4 <= max(sizes) // rows <= _MOST_CHANNELS]


def _as_prototypes(files: Mapping[str, _Flat], size: Size | None) -> Iterator[dict[str, Shape]]:
    for name, file in files.items():
        side = math.isqrt(file.size // known.MASK_COEFFICIENTS)
        if len(files) > 1 and (size or side):
            for grid in _fitting(file, _finest_grids([], size) if size else [Size(side, side)]):
                layout = max(("HWC", "CHW"), key=lambda layout: file.as_grid(grid, layout))
                yield {name: _shape(file.size, grid, layout)}
