"""How a model wants its pixels: the usual ways are tried on a few photos.

High scores mislead: given values 57 times too large, NanoDet is sure of hundreds of ties. So the first layer's response
rules scalings out. Among the rest, the way wins under which a photo and its mirror image agree on the most detections.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from PIL import Image

from detcli.api import Pipeline
from detcli.config.flow import flow
from detcli.config.overrides import to_plain
from detcli.config.schema import Config, Preprocess
from detcli.config.values import Size
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.guess import thresholds
from detcli.importers.draft import Draft, lookup
from detcli.matching.pairs import iou, pair
from detcli.models.inference import Inference
from detcli.models.network import Network
from detcli.models.ways import other_channel_order, usual_ways, with_channels

_LENIENT: dict[str, Any] = {"score_threshold": 0.1, "max_detections": 30, "class_thresholds": {}, "classes": None}
# Measured on the models of docs/run.md. The true scaling gave responses of 0.08 to 26. One model's scalings of like
# range were within 4.5 times of each other, and the others at least 58 times apart.
_USUAL_RESPONSE, _OTHER_RANGE = 0.6, 16
_NOISE_OBJECTS = 5  # so many sure detections in random noise rule a way out
_ONE_OBJECT = 0.2  # the agreement on one detection that scores about 0.5
_LEAD, _CLEAR_LEAD = 1.05, 1.15  # in agreement: that a less usual way needs; that leaves no doubt
_SAME_DETECTIONS = 0.8  # the share of two ways' sure detections that the other finds too
_SAME_BOX, _SAME_SCORE = 0.8, 0.15  # at this IoU, and with a score this near

Response = Callable[[Preprocess], float]  # of the first layer, to a photo that is prepared in this way


class WayTrial(NamedTuple):
    way: Preprocess
    agreement: float  # summed over the detections that a mirror image has too: the lower score squared, times their IoU
    found: list[Detections]


class Choice(NamedTuple):
    best: WayTrial
    other_order: WayTrial | None  # with the channels in the other order, if that was tried
    other_scaling: WayTrial | None  # and with the next best scaling


def by_response(ways: Sequence[Preprocess], response: Response | None) -> tuple[list[Preprocess], list[Preprocess]]:
    """Return the ways whose range of values suits the model's first layer, and the others."""
    if response is None or len(ways) == 1:
        return list(ways), []
    levels = np.log(np.maximum(list(map(response, ways)), 1e-9))
    suits = abs(levels - levels[abs(levels - np.log(_USUAL_RESPONSE)).argmin()]) < np.log(_OTHER_RANGE)
    suited = [way for way, does in zip(ways, suits, strict=True) if does]
    return suited, [way for way in ways if way not in suited]


def choose_way(
    network: Network,
    config: Config,
    photos: Sequence[Image.Image],
    stated: Mapping[str, Any],
    response: Response | None,
) -> Choice:
    """Choose the scaling, and then the order of the channels. `config.preprocess` is the family's usual way."""
    ways, others = by_response(usual_ways(network.input, config.preprocess, stated), response)
    has_order = "channels" not in stated and network.input.channels > 1
    if len(ways) == 1 and not (others or has_order):
        return Choice(WayTrial(ways[0], 0.0, []), None, None)
    pipeline = Pipeline(replace(config, tiles=None, nms=replace(config.nms, **_LENIENT)))
    tried = cache(partial(_try_way, network, pipeline, photos))

    def best_of(trials: Iterable[WayTrial]) -> WayTrial:
        return reduce(lambda best, trial: trial if trial.agreement > _LEAD * best.agreement else best, trials)

    def in_either_order(ways: Sequence[Preprocess]) -> WayTrial:
        best = best_of(map(tried, ways))
        # A scaling chosen in the wrong order may be wrong too, so the other order gets all unless it is clearly worse.
        if has_order and _CLEAR_LEAD * tried(other_channel_order(best.way)).agreement >= best.agreement:
            return best_of([best, best_of(tried(other_channel_order(way)) for way in ways)])
        return best

    best = in_either_order(ways)
    if others and best.agreement < _ONE_OBJECT:  # a first layer that nothing normalises may respond with any strength
        best, ways = best_of([best, in_either_order(others)]), ways + others
    scalings = [tried(way) for each in ways if (way := with_channels(each, best.way.channels)) != best.way]
    other_order = tried(other_channel_order(best.way)) if has_order else None
    return Choice(best, other_order, max(scalings, key=lambda trial: trial.agreement, default=None))


def _try_way(network: Network, pipeline: Pipeline, photos: Sequence[Image.Image], way: Preprocess) -> WayTrial:
    config = pipeline.config
    infer = Inference(network, replace(config, preprocess=way))

    def detect(photo: Image.Image) -> Detections:
        try:
            return pipeline.run(pipeline.pick(infer(photo)), Size(*photo.size))
        except DetcliError:  # values far out of range can overflow
            return Detections.empty()

    def agreement(photo: Image.Image, found: Detections) -> float:
        mirrored = detect(photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
        xyxy = mirrored.xyxy.copy()
        xyxy[:, [0, 2]] = (photo.width if config.output.coordinates == "pixels" else 1) - xyxy[:, [2, 0]]
        own, other = pair(found, replace(mirrored, xyxy=xyxy), thresholds.SAME_OBJECT, np.inf)
        return float(np.minimum(found.scores[own], mirrored.scores[other]) ** 2 @ iou(found.xyxy[own], xyxy[other]))

    size = config.model.input_size
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (size.height, size.width, 3), np.uint8))
    if np.count_nonzero(detect(noise).scores > thresholds.SURE) >= _NOISE_OBJECTS:
        return WayTrial(way, 0.0, [])
    found = list(map(detect, photos))
    return WayTrial(way, sum(agreement(*each) for each in zip(photos, found, strict=True) if len(each[1])), found)


def _finds_the_same(one: WayTrial, other: WayTrial) -> bool:
    """Whether each finds nearly all the sure detections of the other, in the same place and about as sure."""
    sure = met = 0
    for a, b in (*zip(one.found, other.found, strict=True), *zip(other.found, one.found, strict=True)):
        wanted = a[a.scores > thresholds.SURE]
        sure, met = sure + len(wanted), met + len(pair(wanted, b, _SAME_BOX, _SAME_SCORE)[0])
    return met >= _SAME_DETECTIONS * sure


def note_choice(draft: Draft, choice: Choice, stated: Collection[str]) -> None:
    """Put the chosen way into a draft, and mark the parts of it that nothing states."""
    best = choice.best
    values = msgspec.structs.asdict(best.way)
    if lookup(draft.tree, "model.resize") in (None, "stretch"):
        del values["pad"]
    if values["interpolation"] == "linear":
        del values["interpolation"]
    draft.override({"preprocess": None})
    draft.override({"preprocess": values})
    parts = {"channel order": (["channels"], choice.other_order), "scaling": (["mean", "std"], choice.other_scaling)}
    for part, (keys, rival) in parts.items():
        if not (key := next((f"preprocess.{key}" for key in keys if key not in stated), None)):
            continue
        if rival is None:
            draft.mark(key, f"no other usual {part} suits the model's input", "usual_for_values")
        elif best.agreement < _ONE_OBJECT:
            reason = f"the model finds nothing in these photos, so the {part} is only a guess"
            draft.doubt(key, reason, "no_objects", "frames")
        elif _CLEAR_LEAD * rival.agreement > best.agreement and not _finds_the_same(best, rival):
            other = {f"preprocess.{name}": to_plain(getattr(rival.way, name)) for name in keys}
            named = ", ".join(f"{name}={flow(value)}" for name, value in other.items())
            reason = f"these photos also suit {named}, which gives other detections"
            draft.doubt(key, reason, "close_rival", "setting", rival=other)
        else:
            share = rival.agreement / best.agreement
            draft.mark(key, f"the next best {part} finds {share:.0%} as much in these photos", "usual_for_values")
