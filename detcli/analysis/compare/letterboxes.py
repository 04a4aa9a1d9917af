"""Ways in which two sets can differ in how they come back from the network's input to the photo."""

from collections.abc import Iterator
from itertools import product

import msgspec
import numpy as np

from detcli.analysis.compare.couples import Couples, Rule
from detcli.config.values import Size
from detcli.core.arrays import Array

_LEAST_MOVE = 0.01  # of the photo: an input that is almost the photo may fit the rounding of coordinates
_STRIDE = 32  # Ultralytics' predict pads only to a multiple of this


class _Input(msgspec.Struct, frozen=True):
    """How photos are put into an input of this size. `mode` is "centred", "minimal", "top-left" or "stretch"."""

    size: tuple[float, float]
    mode: str

    def placement(self, sides: Array) -> tuple[Array, Array]:
        """Return the gain and the padding for each coordinate, from the photos' extents."""
        own = np.tile(self.size, 2)
        gain = own / sides if self.mode == "stretch" else (own / sides).min(axis=-1, keepdims=True)
        spare = np.round(own - gain * sides) % _STRIDE if self.mode == "minimal" else own - gain * sides
        return gain, spare * (0 if self.mode == "top-left" else 0.5)

    def left_in(self, side: str, as_fractions: bool = False) -> Rule:
        """`side` has the boxes in the input's pixels; or in its fractions, which it takes for the photo's."""

        def undo(boxes: Array, sides: Array) -> Array:
            gain, padding = self.placement(sides)
            unit = sides / np.tile(self.size, 2) if as_fractions else 1
            return np.asarray((boxes / unit - padding) / gain if side == "B" else (boxes * gain + padding) * unit)

        other, size = "A" if side == "B" else "B", f"{self.size[0]:.0f}x{self.size[1]:.0f}"
        if as_fractions:
            return Rule.of(
                "letterbox", f"a scale on the shorter axis: only {other} undoes a {self.mode} letterbox", undo
            )
        if self.mode == "stretch":
            return Rule.of("scale", f"a scale on each axis: {side}'s boxes are in the pixels of a {size} input", undo)
        lead = f"a {self.mode} letterbox was left in"
        return Rule.of(
            "letterbox", f"{lead}: {side}'s boxes are in the pixels of a {size} input, not the photo's", undo
        )


def find_letterboxes(couples: Couples, input_size: Size | None) -> tuple[list[Rule], list[Rule]]:
    """Return the rules that must fit better than a plain scale and shift, and those that need only fit as well.

    On photos of one size each is a scale and a shift. It then names the cause only if the numbers are no accident.
    """
    known = [(input_size.width, input_size.height)] if input_size else []
    shapes = [(1, 1), *known]
    plain = [
        _Input(shape, mode).left_in(side, True) for shape, mode, side in product(shapes, ("centred", "top-left"), "BA")
    ]
    telling = [rule for shape in shapes for rule in _positions(shape)]
    is_padded = bool((couples.extents[:, 0] != couples.extents[:, 1]).any())
    for side in "BA" if couples.can_fit else ():
        square, centred, stretched = _fitted_inputs(couples, side)
        for mode in ("centred", "minimal", "top-left"):
            (telling if is_padded and mode != "top-left" else plain).append(_Input(square, mode).left_in(side))
            telling += [_Input(size, mode).left_in(side) for size in known]
        plain += [_Input(centred, "centred").left_in(side), _Input(stretched, "stretch").left_in(side)]

    def moves_boxes(rule: Rule) -> bool:
        with np.errstate(all="ignore"):
            moves = abs(rule.undo(couples.a, couples.extents) - couples.a) / couples.extents
        return bool(moves.max() > _LEAST_MOVE)

    return list(filter(moves_boxes, plain)), list(filter(moves_boxes, telling))


def _fitted_inputs(couples: Couples, side: str) -> list[tuple[float, float]]:
    """Return the input's size if it is square, if the photo is in its middle, and if the photo is stretched to it."""
    photo, own = (couples.a, couples.b[:, 0]) if side == "B" else (couples.b[:, 0], couples.a)
    extents = couples.extents[:, :2]
    with np.errstate(all="ignore"):
        gains = np.nan_to_num((own[:, 2:] - own[:, :2]) / (photo[:, 2:] - photo[:, :2]))
        gain = gains.mean(axis=1, keepdims=True)
        padded = gain * extents + own[:, :2] + own[:, 2:] - gain * (photo[:, :2] + photo[:, 2:])
        sizes = np.tile(gain * extents.max(axis=1, keepdims=True), 2), padded, gains * extents
        return [tuple(np.median(each, axis=0).round().tolist()) for each in sizes]


def _positions(shape: tuple[int, int]) -> Iterator[Rule]:
    """One set takes the padding of a letterbox to lie on both sides, and the other on the right or at the bottom."""
    for sign, centred, other in ((1, "A", "B"), (-1, "B", "A")):

        def undo(boxes: Array, sides: Array, sign: int = sign) -> Array:
            gain, padding = _Input(shape, "centred").placement(sides)
            return np.asarray(boxes - sign * padding / gain)

        message = f"a different letterbox: {centred} takes it to be centred, and {other} to be at the top left"
        yield Rule.of("letterbox_position", f"{message}, or leaves its padding in", undo)
