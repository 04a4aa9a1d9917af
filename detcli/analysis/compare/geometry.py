"""Ways in which B's boxes can differ from A's by rule. A rule is named only if undoing it removes most of the error."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import msgspec
import numpy as np

from detcli.analysis.compare.aligning import Both
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.geometry.boxes import swap_axes, to_cxcywh, to_xyxy
from detcli.matching.pairs import iou

# From B's boxes and their photos' extents, each [boxes, 4], to the boxes as A would have them.
Undo = Callable[[Array, Array], Array]

_FRAMES, _BOXES, _CHOICES = 300, 12, 6  # the sample: frames, A's best boxes in each, and partners for each of those
_SCORE_GAP = 0.1
_GUESSES = 60
_CLEAR = 0.4  # of the error, at most this much may remain; of the bias of truncated coordinates, half does
_ROUNDED = 0.03  # of IoU: what the rounding of a letterbox can cost small boxes
_VISIBLE = 2e-4  # of a typical coordinate: a smaller error is rounding


class Pattern(msgspec.Struct, frozen=True):
    """`values` are the numbers in the message."""

    kind: str
    message: str
    values: dict[str, float] = {}


class Rule(msgspec.Struct, frozen=True):
    patterns: list[Pattern]
    undo: Undo


class Couples:
    """A's best boxes, each with those of B that have a like score. That holds whatever was done to the boxes."""

    def __init__(self, frames: Sequence[Both]) -> None:
        sample = [frame for frame in frames if len(frame.a) and len(frame.b)]
        rows = []
        for frame in sample[:: len(sample) // _FRAMES + 1]:
            for at in range(min(len(frame.a), len(frame.b), _BOXES)):
                gaps = abs(frame.b.scores - frame.a.scores[at])
                order = np.argsort(gaps + 0.02 * (frame.b.class_ids != frame.a.class_ids[at]), kind="stable")[:_CHOICES]
                if gaps[order[0]] <= _SCORE_GAP:
                    partners = np.resize(order[gaps[order] <= _SCORE_GAP], _CHOICES)
                    rows.append((frame.a.xyxy[at], frame.b.xyxy[partners], np.tile(frame.extent or (1, 1), 2)))
        self.a = np.array([row[0] for row in rows], float).reshape(-1, 4)
        self.b = np.array([row[1] for row in rows], float).reshape(-1, _CHOICES, 4)
        self.extents = np.array([row[2] for row in rows], float).reshape(-1, 4)
        self.has_extents = all(frame.extent for frame in sample)

    def overlaps(self, undo: Undo) -> Array:
        """Return the IoU of each box with each of its partners, once the rule is undone."""
        with np.errstate(all="ignore"):
            return iou(self.a[:, None], undo(self.b, self.extents[:, None]))

    def misfit(self, undo: Undo) -> float:
        return float(1 - self.overlaps(undo).max(axis=1).mean())

    def partners(self, undo: Undo) -> tuple[Array, Array]:
        """Return which boxes have a partner once the rule is undone, and the partner of every box, as it is in B."""
        overlaps = self.overlaps(undo)
        return overlaps.max(axis=1) >= 0.5, self.b[np.arange(len(self.b)), overlaps.argmax(axis=1)]


def find_rule(frames: Sequence[Both], unit: str, input_size: Size | None) -> Rule | None:
    couples = Couples(frames)
    if not len(couples.a) or (before := couples.misfit(_same)) < 1e-6:
        return None
    rules, alignments = [*_layouts(), *_linear(couples, unit, relative=False)], []
    if couples.has_extents and unit == "pixels":
        rules += [*_layouts_of_fractions(), *_linear(couples, unit, relative=True), *_letterboxes()]
        alignments = list(_alignments(input_size))
    best, least = None, 0.6 * before
    for rule in rules:  # a later rule is a less plain one, and must do clearly better
        if (misfit := couples.misfit(rule.undo)) < min(least, 0.5):
            best, least = rule, 0.8 * misfit - 1e-4
    # On photos of one size, this is a constant shift too; but it names the cause.
    least = min(couples.misfit(best.undo) + _ROUNDED if best else 0.5, 0.6 * before)
    best = next((rule for rule in alignments if couples.misfit(rule.undo) < least), best)
    resized = _resized(couples)
    return resized if resized and not (best and couples.misfit(best.undo) <= couples.misfit(resized.undo)) else best


def _same(boxes: Array, _: Array) -> Array:
    return boxes


def _rule(kind: str, message: str, undo: Undo) -> Rule:
    return Rule([Pattern(kind, message)], undo)


def _corners(sign: int) -> Undo:
    return lambda boxes, _: np.concatenate([boxes[..., :2], boxes[..., 2:] + sign * boxes[..., :2]], axis=-1)


def _layouts() -> Iterator[Rule]:
    yield _rule("swap", "x and y are swapped", lambda boxes, _: swap_axes(boxes))
    lead, kind = "different box formats", "corners"
    yield _rule(kind, f"{lead}: B has x, y, w, h where A has x1, y1, x2, y2", _corners(1))
    yield _rule(kind, f"{lead}: A has x, y, w, h where B has x1, y1, x2, y2", _corners(-1))
    yield _rule(kind, f"{lead}: B has cx, cy, w, h where A has corners", lambda boxes, _: to_xyxy(boxes, "cxcywh"))
    yield _rule(kind, f"{lead}: A has cx, cy, w, h where B has corners", lambda boxes, _: to_cxcywh(boxes))


def _layouts_of_fractions() -> Iterator[Rule]:
    yield _rule("swap", "x and y are swapped, as fractions of the photo", lambda b, sides: swap_axes(b / sides) * sides)
    yield _rule("scale", "a scale: B has fractions of the photo where pixels are expected", np.multiply)
    yield _rule("scale", "a scale: A has fractions of the photo where pixels are expected", np.divide)
    for axis, (name, side) in enumerate((("x", "height"), ("y", "width"))):
        yield _rule("scale", f"a scale on {name}: B multiplies {name} by the photo's {side}", _other_side([axis]))
    yield _rule("scale", "a scale on each axis: B swaps the photo's width and height", _other_side([0, 1]))


def _other_side(axes: list[int]) -> Undo:
    chosen = np.isin([0, 1, 0, 1], axes)
    return lambda boxes, sides: np.where(chosen, boxes / swap_axes(sides) * sides, boxes)


def _letterboxes() -> Iterator[Rule]:
    """A square letterbox, left in place or undone once too often, scales each photo's shorter axis by its own ratio."""
    for (centred, word), (power, side) in product(((1, "centred"), (0, "top-left")), ((1, "A"), (-1, "B"))):

        def undo(boxes: Array, sides: Array, centred: int = centred, power: int = power) -> Array:
            middle = centred * sides / 2
            return np.asarray((boxes - middle) * (sides.max(axis=-1, keepdims=True) / sides) ** power + middle)

        yield _rule("letterbox", f"a scale on the shorter axis: only {side} undoes a {word} letterbox", undo)


def _alignments(input_size: Size | None) -> Iterator[Rule]:
    """One set takes the padding of a letterbox to lie on both sides, and the other on the right or at the bottom."""
    shapes = [(1, 1), *([(input_size.width, input_size.height)] if input_size else [])]
    for shape, (sign, centred, other) in product(shapes, ((1, "A", "B"), (-1, "B", "A"))):

        def undo(boxes: Array, sides: Array, shape: tuple[int, int] = shape, sign: int = sign) -> Array:
            padded = (sides / np.tile(shape, 2)).max(axis=-1, keepdims=True) * np.tile(shape, 2)
            return np.asarray(boxes - sign * (padded - sides) / 2)

        message = f"a different letterbox: {centred} takes it to be centred, and {other} to be at the top left"
        yield _rule("letterbox_position", message, undo)


def _resized(couples: Couples) -> Rule | None:
    """Return a rule if the centres agree and the sizes do not. Noise moves a centre half as far as a size."""
    a, b = to_cxcywh(couples.a)[:, None], to_cxcywh(couples.b)
    nearest = np.arange(len(b)), abs(b - a)[..., :2].sum(axis=-1).argmin(axis=1)
    # A box that was clipped to the photo has lost its centre.
    clipped = [
        (abs(xyxy - couples.extents * [0, 0, 1, 1]) < 1e-3).any(axis=1) for xyxy in (couples.a, couples.b[nearest])
    ]
    usable = ~np.any(clipped, axis=0) & (a[:, 0, 2:] > 0).all(axis=1)
    a, b = np.hsplit(np.unique(np.hstack([a[:, 0], b[nearest]])[usable], axis=0), 2)  # one box's classes count once
    if len(a) < 3:
        return None
    centre_errors, size_errors = (abs(b - a) / a[:, [2, 3, 2, 3]]).reshape(-1, 2, 2).max(axis=2).T
    ratio = 0.25 if len(a) >= 20 else 0.1  # few boxes can fit by luck
    if np.mean((size_errors > 0.01) & (centre_errors < np.minimum(ratio * size_errors, 0.1))) < 0.55:
        return None
    ratios = np.median(b[:, 2:] / a[:, 2:], axis=0)

    def undo(boxes: Array, _: Array) -> Array:
        return to_xyxy(to_cxcywh(boxes) / [1, 1, *ratios], "cxcywh")

    lead = "the right centres with other sizes"
    if couples.misfit(undo) > 0.6 * couples.misfit(_same):
        message = f"{lead}, by a factor that varies from box to box (see the decoding of sizes)"
        # Quantisation does that too, on a small scale, where sizes are stored as logarithms.
        return _rule("size", message, _same) if np.median(size_errors) > 0.12 else None
    message = f"{lead}: B's boxes are {ratios[0]:.3g} times as wide as A's, and {ratios[1]:.3g} times as high"
    return Rule([Pattern("size", message, {"width": float(ratios[0]), "height": float(ratios[1])})], undo)


def _linear(couples: Couples, unit: str, relative: bool) -> Iterator[Rule]:
    """Fit B = scale * A + shift on each axis, with the shift in the sets' unit or, if `relative`, in photo sides."""

    def undoing(scales: Array, shifts: Array) -> Undo:
        return lambda boxes, sides: (boxes - np.tile(shifts, 2) * (sides if relative else 1)) / np.tile(scales, 2)

    sides = couples.extents if relative else np.ones(4)
    a = couples.a / sides
    # One right couple is enough for a first guess, and the best guess tells which other couples are right.
    guesses = [(np.ones(2), np.zeros(2))]
    with np.errstate(all="ignore"):
        for one, other in list(zip(a, couples.b[:, 0] / sides, strict=True))[:: len(a) // _GUESSES + 1]:
            scales = (other[2:] - other[:2]) / (one[2:] - one[:2])
            guesses.append((scales, other[:2] - scales * one[:2]))
    guess = min(guesses, key=lambda guess: couples.misfit(undoing(*guess)))
    for _ in range(2):
        found, partners = couples.partners(undoing(*guess))
        if found.sum() < max(len(a) / 2, 2):
            return
        # The classes of one box are one piece of evidence.
        pairs = np.unique(np.hstack([a, partners / sides])[found], axis=0)
        fits = [_fit_axis(pairs[:, [axis, axis + 2]], pairs[:, [axis + 4, axis + 6]]) for axis in (0, 1)]
        guess = np.array([fits[0][0], fits[1][0]]), np.array([fits[0][1], fits[1][1]])
    if patterns := _describe(*guess, "of the photo" if relative or unit != "pixels" else "pixels"):
        yield Rule(patterns, undoing(*guess))


def _fit_axis(a: Array, b: Array) -> tuple[float, float]:
    """Return the scale and shift for [boxes, 2] edges, leaving out each that the edges do not clearly need."""
    clear = max(_CLEAR - 0.7 / np.sqrt(len(a)), 0.05) if len(a) > 1 else 0.0  # few boxes can fit by luck
    a, b = a.ravel(), b.ravel()
    floor = _VISIBLE * float(np.median(abs(a))) * _CLEAR

    def error(fit: tuple[float, float]) -> float:
        return max(float(np.median(abs(b - fit[0] * a - fit[1]))), floor) if fit[0] else np.inf

    far = abs(a) >= np.median(abs(a))
    scale = float(np.median(b[far] / a[far])) if a[far].all() else 1.0
    order, half = np.argsort(a), len(a) // 2
    runs, rises = (values[order[half:]] - values[order[:half]] for values in (a, b))
    slope = float(np.median(rises[runs > 0] / runs[runs > 0])) if runs.any() else 1.0
    best = (1.0, 0.0)
    for fit in (min((1.0, float(np.median(b - a))), (scale, 0.0), key=error), (slope, float(np.median(b - slope * a)))):
        if error(fit) < clear * error(best):
            best = fit
    return best


def _describe(scales: Array, shifts: Array, unit: str) -> list[Pattern]:
    patterns = []
    if scaled := {axis: float(scale) for axis, scale in zip("xy", scales, strict=True) if scale != 1}:
        listed = ", and ".join(f"B's {axis} is {scale:.4g} times A's" for axis, scale in scaled.items())
        patterns.append(Pattern("scale", f"a scale on {' and '.join(scaled)}: {listed}", scaled))
    if shifted := {axis: float(shift) for axis, shift in zip("xy", shifts, strict=True) if shift}:
        listed = " and ".join(f"{shift:+.3g} in {axis}" for axis, shift in shifted.items())
        patterns.append(Pattern("shift", f"a constant shift: B's boxes are moved by {listed} ({unit})", shifted))
    return patterns
