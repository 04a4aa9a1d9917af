"""The settings that may turn a tensor's columns into the tail's scores, keypoints and angles."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, get_args, get_type_hints

import numpy as np

from detcli.config.overrides import Tree
from detcli.config.schema import Keypoints, Scores
from detcli.core.arrays import Array, sigmoid
from detcli.models.fitting.numbers import fit_line, short

_ANGLE_UNITS = {"radians": 1.0, "pi": np.pi, "degrees": np.pi / 180}


def choices(section: type, key: str) -> tuple[Any, ...]:
    return get_args(get_type_hints(section)[key])


def score_settings(has_objectness: bool, scores: Callable[[Tree], Array], truth: Array) -> Iterator[Tree]:
    """`scores` gives what the engine makes of the probe with some settings, and `truth` is what the tail does."""
    activations = choices(Scores, "activation")
    if not has_objectness:
        yield from ({"activation": activation} for activation in activations)
        return
    options = [
        {"activation": activation}
        | ({} if is_usual else {"objectness_activation": "sigmoid" if activation == "none" else "none"})
        for is_usual, activation in product((True, False), activations)
    ]
    yield from options
    yield from (keys | {"combine": "geometric_mean"} for keys in options)
    yield from (keys | {"combine": _weights(keys, scores, truth)} for keys in options)


@np.errstate(all="ignore")
def _weights(keys: Tree, scores: Callable[[Tree], Array], truth: Array) -> Tree:
    """Between logarithms, the exponents of the two scores are the factors of a plane."""
    both, more = (np.log(scores(keys | {"combine": {"objectness": power, "classes": 1}})[:, 0]) for power in (1, 2))
    parts = np.nan_to_num(np.column_stack([more - both, 2 * both - more, np.log(truth[:, 0])]), posinf=0, neginf=0)
    objectness, classes = np.linalg.lstsq(parts[:, :2].astype(np.float64), parts[:, 2], rcond=None)[0]
    return {"objectness": short(objectness, 1e-5), "classes": short(classes, 1e-5)}


def keypoint_settings(points: Callable[[Tree], Array], truth: Array, precision: float) -> Iterator[Tree]:
    """`points` gives what the engine makes of the probe with some settings, and `truth` is what the tail does."""
    for unit, origin in product(choices(Keypoints, "unit"), choices(Keypoints, "origin")):
        keys = {"unit": unit, "origin": origin, "scale": 1, "offset": 0}
        plain, doubled, moved = (points(keys | more) for more in ({}, {"scale": 2}, {"offset": 1}))
        if plain.shape == truth.shape:
            parts = np.column_stack([(doubled - plain).ravel(), (moved - plain).ravel()])
            more_scale, offset = np.linalg.lstsq(parts, (truth - plain).ravel(), rcond=None)[0]
            yield keys | {
                "scale": short(1 + more_scale, 10 * precision),
                "offset": short(offset, 10 * precision, unit=1),
            }


def angle_settings(codes: Array, angles: Array, precision: float) -> Tree:
    """Return the settings that fit best."""
    activated = {"none": codes, "sigmoid": sigmoid(codes)}
    lines = {name: fit_line(values.ravel(), angles.ravel()) for name, values in activated.items()}
    activation, line = min(lines.items(), key=lambda item: item[1].misfit)
    unit = min(_ANGLE_UNITS, key=lambda unit: abs(np.log(abs(line.slope) / _ANGLE_UNITS[unit])))
    offset = short(line.offset / line.slope, precision, unit=1)
    return {"activation": activation, "offset": offset, "unit": unit, "clockwise": bool(line.slope > 0)}
