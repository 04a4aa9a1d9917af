"""How a model wants its pixels: the usual ways are tried on a few photos, and the most confident is kept.

High scores alone mislead. Given values from 0 to 255, YOLOv8 scores 1.0 everywhere, and UltraFace sees faces in
anything. So a detection counts fully only if the mirrored photo has it too, and a way that finds objects in random
noise is ruled out.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from PIL import Image

from detcli.api import Pipeline
from detcli.config.schema import Config, Preprocess
from detcli.config.values import Size
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, lookup
from detcli.matching.pairs import pair
from detcli.models.inference import Inference
from detcli.models.network import Network
from detcli.models.ways import other_channel_order, usual_ways, with_channels

_LENIENT: dict[str, Any] = {"score_threshold": 0.1, "max_detections": 30, "class_thresholds": {}, "classes": None}
_BEST = 5  # detections of each photo count
_UNMIRRORED = 0.2  # the weight of a detection that the mirrored photo lacks
_NOISE_OBJECTS, _NOISE_SCORE = 5, 0.5  # so many detections in noise rule a way out
_LEAD = 1.08  # a less usual way must be this much more confident; ways that are nearly right differ by chance


class Choice(msgspec.Struct, frozen=True):
    preprocess: Preprocess
    confidence: float
    other_order: float | None  # the confidence with the channels in the other order, if that was tried
    other_scaling: float | None  # and with the next best scaling


def choose_way(network: Network, config: Config, photos: Sequence[Image.Image], stated: Mapping[str, Any]) -> Choice:
    """Choose the scaling, and then the order of the channels. `config.preprocess` is the family's usual way."""
    pipeline = Pipeline(replace(config, tiles=None, nms=replace(config.nms, **_LENIENT)))
    ways = usual_ways(network.input, config.preprocess, stated)
    if len(ways) == 1 and "channels" in stated:
        return Choice(ways[0], 0.0, None, None)
    confidence = cache(partial(_confidence, network, pipeline, photos))

    def best_of(candidates: Iterable[Preprocess]) -> Preprocess:
        return reduce(lambda best, way: way if confidence(way) > _LEAD * confidence(best) else best, candidates)

    way, other_order = best_of(ways), None
    if "channels" not in stated and network.input.channels > 1:
        # In the wrong order a model may see nothing at all, and then the choice of a scaling means nothing.
        if not confidence(way) or best_of([way, other_channel_order(way)]) != way:
            way = best_of([way, best_of(map(other_channel_order, ways))])
        other_order = confidence(other_channel_order(way))
    scalings = {with_channels(each, way.channels) for each in ways} - {way}
    return Choice(way, confidence(way), other_order, max(map(confidence, scalings), default=None))


def _confidence(network: Network, pipeline: Pipeline, photos: Sequence[Image.Image], way: Preprocess) -> float:
    """Return the mean, over the photos, of the summed squares of their best scores."""
    config = pipeline.config
    infer = Inference(network, replace(config, preprocess=way))

    def detect(photo: Image.Image) -> Detections:
        try:
            return pipeline.run(pipeline.pick(infer(photo)), Size(*photo.size))
        except DetcliError:  # values far out of range can overflow
            return Detections.empty()

    size = config.model.input_size
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (size.height, size.width, 3), np.uint8))
    if np.count_nonzero(detect(noise).scores > _NOISE_SCORE) >= _NOISE_OBJECTS:
        return 0.0
    total = 0.0
    for photo in photos:
        if len(found := detect(photo)):
            mirrored = detect(photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
            width = photo.width if config.output.coordinates == "pixels" else 1
            xyxy = mirrored.xyxy.copy()
            xyxy[:, [0, 2]] = width - xyxy[:, [2, 0]]
            own, other = pair(found, replace(mirrored, xyxy=xyxy), 0.6, np.inf)
            weights = _UNMIRRORED * found.scores**2
            weights[own] = np.minimum(found.scores[own], mirrored.scores[other]) ** 2
            total += float(np.sort(weights)[-_BEST:].sum())
    return total / len(photos)


def note_choice(draft: Draft, choice: Choice, stated: Collection[str], photos: int) -> None:
    """Put the chosen way into a draft, and mark the parts of it that nothing states."""
    values = msgspec.structs.asdict(choice.preprocess)
    if lookup(draft.tree, "model.resize") in (None, "stretch"):
        del values["pad"]
    if values["interpolation"] == "linear":
        del values["interpolation"]
    draft.override({"preprocess": None})
    draft.override({"preprocess": values})
    parts = {"channel order": (["channels"], choice.other_order), "scaling": (["mean", "std"], choice.other_scaling)}
    for part, (keys, rival) in parts.items():
        if not (key := next((key for key in keys if key not in stated), None)):
            continue
        if rival is None:
            reason = f"the {part} that suits the type and shape of the model's input."
        elif not choice.confidence:
            reason = f"nothing was detected, so this is only the commonest {part}."
        else:
            reason = (
                f"this {part} has a confidence of {choice.confidence:.2f} on {photos} of the photos, "
                f"and the best other one {rival:.2f}."
            )
        draft.mark(f"preprocess.{key}", reason)
