"""COCO's run-length code: the lengths of the runs of 0 and 1 in turn, zeros first, down each column of the image.

A *code* here is the text of those lengths as `checked` returns it. Only `to_patch` takes memory for its pixels.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from detcli.config.values import Size
from detcli.core.arrays import Indices
from detcli.errors import DetcliError
from detcli.native import kernels

_FIRST_CHARACTER, _SIGN, _MORE = 48, 16, 32  # a character holds five bits of a number, and whether more follow


def from_patch(left: int, top: int, patch: NDArray[np.bool_], size: Size) -> str:
    """Return the code of an image that is empty outside `patch`."""
    columns, rows = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    return _from_edges((columns + left) * size.height + rows + top, size)


def checked(counts: str | Sequence[int], size: Size) -> str:
    """Return another program's counts as a code: as text, and with no empty run but perhaps the first."""
    total = size.width * size.height
    if isinstance(counts, str):
        if kernels and counts.isascii() and kernels.run_ends(counts)[-1] == total:
            return counts
        counts = _from_text(counts)
    if min(counts, default=0) < 0 or sum(counts) != total:
        raise DetcliError(f"a mask's run lengths do not add up to its size of {size} pixels.")
    return _from_edges(np.cumsum(counts, dtype=np.int64), size)


def iou(a: str, b: str) -> float:
    """Return the IoU of two codes of one size. Two empty masks are equal."""
    if a == b:
        return 1.0
    # Between the first and the second of all their edges, the third and the fourth, and so on, just one mask is set.
    own, others = _edges(a), _edges(b)
    differing = _area(np.sort(np.concatenate([own, others]), kind="stable"))
    areas = _area(own) + _area(others)
    return (areas - differing) / (areas + differing) if areas else 1.0


def area(code: str) -> int:
    return _area(_edges(code))


def window(code: str, height: int) -> tuple[int, int, int, int]:
    """Return x1, y1, x2 and y2 of the smallest window that holds every set pixel."""
    if not len(edges := _edges(code)):
        return 0, 0, 0, 0
    (left, top), (right, bottom) = np.divmod(edges[::2], height), np.divmod(edges[1::2] - 1, height)
    if (left < right).any():  # a run goes on from the foot of one column into the next
        return int(left[0]), 0, int(right[-1]) + 1, height
    return int(left[0]), int(top.min()), int(right[-1]) + 1, int(bottom.max()) + 1


def to_patch(code: str, height: int) -> tuple[int, int, NDArray[np.bool_]]:
    """Return the left, the top and the pixels of a code's window."""
    left, top, right, bottom = window(code, height)
    edges = _edges(code)
    columns = np.repeat(edges[::2] // height, 2)
    edges = edges - columns * height + (columns - left) * (bottom - top) - top  # counted down the window's columns
    lengths = np.diff(edges, prepend=0, append=(right - left) * (bottom - top))
    pixels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    return left, top, np.ascontiguousarray(pixels.reshape(right - left, bottom - top).T)


def _edges(code: str) -> Indices:
    """Return where each run of set pixels starts and where it ends, in turn, counted in pixels down the columns."""
    ends: Indices = kernels.run_ends(code) if kernels else np.cumsum(_from_text(code), dtype=np.int64)
    return ends[: len(ends) // 2 * 2]


def _area(edges: Indices) -> int:
    return int((edges[1::2] - edges[::2]).sum())


def _from_edges(edges: Indices, size: Size) -> str:
    """Two edges in one place cancel, as where a run goes on from the foot of one column into the next."""
    total = size.width * size.height
    edges, times = np.unique(edges, return_counts=True)
    return _to_text(np.diff(edges[(times % 2 == 1) & (edges < total)], prepend=0, append=total).tolist())


def _to_text(counts: Sequence[int]) -> str:
    """From the fourth on, a count is written as its difference from the count two before."""
    text = bytearray()
    for position, count in enumerate(counts):
        rest, more = count - counts[position - 2] if position > 2 else count, True
        while more:
            rest, group = rest >> 5, rest & 31
            more = rest != (-1 if group & _SIGN else 0)
            text.append(_FIRST_CHARACTER + group + _MORE * more)
    return text.decode("ascii")


def _from_text(text: str) -> list[int]:
    counts: list[int] = []
    value = shift = 0
    for character in text:
        group = ord(character) - _FIRST_CHARACTER
        if not 0 <= group < 2 * _MORE or shift > 60:
            raise DetcliError(f"a mask's counts are not in COCO's run-length code, at the character {character!r}.")
        value, shift = value | (group & 31) << shift, shift + 5
        if not group & _MORE:
            value -= 1 << shift if group & _SIGN else 0
            counts.append(value + counts[-2] if len(counts) > 2 else value)
            value = shift = 0
    if shift:
        raise DetcliError("a mask's counts end in the middle of a number.")
    return counts
