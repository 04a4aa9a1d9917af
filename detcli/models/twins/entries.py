"""A config's keys for a tensor as a board stores it."""

import math
from itertools import pairwise
from typing import get_args

from detcli.config.overrides import Tree
from detcli.config.tensors import ArrayLayout
from detcli.core.arrays import Array
from detcli.core.tensors.layouts import fit_rank
from detcli.models.twins.search import Twin
from detcli.models.twins.storage import BLOCK, OFFSET


def stored_entry(entry: Tree, own: Array, twin: Twin, file: Array, is_bare: bool) -> Tree:
    """Return the keys that change. `entry` reads the model's `own` tensor, and `file` is one frame of its twin."""
    layout, file = entry.get("layout", "NC"), file.view(twin.dtype)
    own = fit_rank(own, len(layout))
    found = iter(twin.storage[:OFFSET].tolist())
    axes = [(length, next(found) if length > 1 else 0) for length in own.shape]  # each with its stride
    keys: Tree = {}
    if (block := int(twin.storage[BLOCK])) > 1:
        (channels, plane), *cells = (axes[layout.index(letter)] for letter in "CHW")
        axes, layout = [(-(-channels // block), plane), *cells, (block, 1)], "CHWC"
        keys = {"channels": entry.get("channels", channels)} if channels % block else {}
    elif layout.isupper() and len(axes) == len(layout):
        layout, axes = _in_stored_order(dict(zip(layout, axes, strict=True)), file)
    shape = [length for length, _ in axes]
    is_packed = _is_ordered(axes) and file.size == math.prod(shape)
    if is_packed and not is_bare and list(fit_rank(file, len(shape)).shape) == shape:
        return keys | {"layout": layout}
    keys |= {"layout": layout, "shape": [1, *shape], "dtype": twin.dtype.name}
    if not is_packed or (file.size not in file.shape):
        keys["byte_strides"] = [file.nbytes, *(stride * file.itemsize for _, stride in axes)]
    return keys | ({"byte_offset": int(twin.storage[OFFSET]) * file.itemsize} if twin.storage[OFFSET] else {})


def _in_stored_order(axes: dict[str, tuple[int, int]], file: Array) -> tuple[str, list[tuple[int, int]]]:
    """Return the layout that names the axes as they lie. Where one has a length of 1, only a header can tell."""
    layouts = ["".join(axes), *(each for each in get_args(ArrayLayout) if sorted(each) == sorted(axes))]
    orders = {layout: [axes[letter] for letter in layout] for layout in layouts}
    header = list(fit_rank(file, len(axes)).shape)
    return max(orders.items(), key=lambda each: (_is_ordered(each[1]), [length for length, _ in each[1]] == header))


def _is_ordered(axes: list[tuple[int, int]]) -> bool:
    return all(outer > inner for outer, inner in pairwise(stride for length, stride in axes if length > 1))
