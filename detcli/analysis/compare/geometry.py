"""Ways in which B's boxes can differ from A's by rule. A rule is named only if undoing it removes most of the error."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from detcli.analysis.compare.couples import Couples, Pattern, Rule, Undo
from detcli.analysis.compare.letterboxes import find_letterboxes
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.geometry.boxes import swap_axes, to_cxcywh, to_xyxy

_GUESSES = 60  # at a scale and a shift
_FEW = 120  # couples, on which a rule is tried first
_CLEAR = 0.4  # of the error, at most this much may remain; of the bias of truncated coordinates, half does
_ROUNDED = 0.03  # of IoU: what the rounding of a letterbox can cost small boxes
_MIRRORED = 0.25  # of IoU: the least misfit that is put down to a mirror; a box in the middle is its own image
_VISIBLE = 2e-4  # of a typical coordinate: a smaller error is rounding
_MIRRORS = {(1,): "y from the bottom", (0,): "x from the right", (0, 1): "x from the right and y from the bottom"}


def find_rule(couples: Couples, unit: str, input_size: Size | None) -> Rule | None:
    if not len(couples.a) or (before := couples.misfit(_same)) < 1e-6:
        return None
    rules = [*_layouts(), *_linear(couples, unit, relative=False)]
    rules += _mirrors(couples) if before > _MIRRORED else ()
    telling: list[Rule] = []
    if couples.has_extents and unit == "pixels":
        letterboxes, telling = find_letterboxes(couples, input_size)
        rules += [*_layouts_of_fractions(), *_linear(couples, unit, relative=True), *letterboxes]
    best = _best_of(rules, couples, min(0.6 * before, 0.5))
    least = min(couples.misfit(best.undo) + _ROUNDED if best else 0.5, 0.6 * before)
    best = _best_of(telling, couples, least) or best
    resized = _resized(couples)
    return resized if resized and not (best and couples.misfit(best.undo) <= couples.misfit(resized.undo)) else best


def _best_of(rules: list[Rule], couples: Couples, least: float) -> Rule | None:
    """Return the best rule with a misfit under `least`. A later rule is less plain, and must do clearly better."""
    best, few = None, couples.thinned(_FEW)
    for rule in rules:
        if few.misfit(rule.undo) < least + 0.15 and (misfit := couples.misfit(rule.undo)) < least:
            best, least = rule, 0.8 * misfit - 1e-4
    return best


def _same(boxes: Array, _: Array) -> Array:
    return boxes


def _corners(sign: int) -> Undo:
    return lambda boxes, _: np.concatenate([boxes[..., :2], boxes[..., 2:] + sign * boxes[..., :2]], axis=-1)


def _layouts() -> Iterator[Rule]:
    yield Rule.of("swap", "x and y are swapped", lambda boxes, _: swap_axes(boxes))
    lead, kind = "different box formats", "corners"
    yield Rule.of(kind, f"{lead}: B has x, y, w, h where A has x1, y1, x2, y2", _corners(1))
    yield Rule.of(kind, f"{lead}: A has x, y, w, h where B has x1, y1, x2, y2", _corners(-1))
    yield Rule.of(kind, f"{lead}: B has cx, cy, w, h where A has corners", lambda boxes, _: to_xyxy(boxes, "cxcywh"))
    yield Rule.of(kind, f"{lead}: A has cx, cy, w, h where B has corners", lambda boxes, _: to_cxcywh(boxes))


def _layouts_of_fractions() -> Iterator[Rule]:
    yield Rule.of(
        "swap", "x and y are swapped, as fractions of the photo", lambda b, sides: swap_axes(b / sides) * sides
    )
    yield Rule.of("scale", "a scale: B has fractions of the photo where pixels are expected", np.multiply)
    yield Rule.of("scale", "a scale: A has fractions of the photo where pixels are expected", np.divide)
    for axis, (name, side) in enumerate((("x", "height"), ("y", "width"))):
        yield Rule.of("scale", f"a scale on {name}: B multiplies {name} by the photo's {side}", _other_side([axis]))
    yield Rule.of("scale", "a scale on each axis: B swaps the photo's width and height", _other_side([0, 1]))


def _other_side(axes: list[int]) -> Undo:
    chosen = np.isin([0, 1, 0, 1], axes)
    return lambda boxes, sides: np.where(chosen, boxes / swap_axes(sides) * sides, boxes)


def _mirrors(couples: Couples) -> Iterator[Rule]:
    """An axis may run the other way in the photo, in a top-left letterbox, or in a frame whose size is not known."""
    sums = couples.a[:, :2] + couples.a[:, 2:] + couples.b[:, 0, :2] + couples.b[:, 0, 2:]
    fitted = np.tile(np.median(sums, axis=0) / 2, 2)
    lengths: list[Callable[[Array], Array]] = [
        np.asarray,
        lambda sides: sides.max(axis=-1, keepdims=True),
        lambda _: fitted,
    ]
    for length, (axes, words) in product(lengths if couples.can_fit else lengths[:2], _MIRRORS.items()):

        def undo(
            boxes: Array, sides: Array, length: Callable[[Array], Array] = length, axes: tuple[int, ...] = axes
        ) -> Array:
            return np.where(np.isin([0, 1, 0, 1], axes), (length(sides) - boxes)[..., [2, 3, 0, 1]], boxes)

        yield Rule.of("mirror", f"a mirrored axis: one set measures {words}", undo)
    for sign in (1, -1):

        def undo_corner(boxes: Array, sides: Array, sign: int = sign) -> Array:
            heights = (boxes[..., 3:] - boxes[..., 1:2]) * sign
            return np.where([False, True] * 2, (sides - boxes)[..., [2, 3, 0, 1]] + heights, boxes)

        message = "a mirrored axis: one set measures y from the bottom, and takes a box's top edge for its bottom edge"
        yield Rule.of("mirror", message, undo_corner)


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
        return Rule.of("size", message, _same) if np.median(size_errors) > 0.12 else None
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
    few = couples.thinned(_FEW)
    guess = min(guesses, key=lambda guess: few.misfit(undoing(*guess)))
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
