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
from detcli.config.convert import convert
from detcli.config.overrides import to_plain
from detcli.config.schema import Config, Preprocess
from detcli.config.values import Size
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, lookup
from detcli.matching.pairs import pair
from detcli.models.inference import Inference
from detcli.models.inputs import takes_pixels
from detcli.models.network import Network, NetworkInput

_IMAGENET = Preprocess(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
_USUAL = (  # the commonest first
    Preprocess(mean=0, std=255),
    Preprocess(mean=127.5, std=127.5),
    Preprocess(mean=0, std=1),
    _IMAGENET,
    Preprocess(mean=(123, 117, 104), std=1),  # Caffe's
)
_LENIENT: dict[str, Any] = {"score_threshold": 0.1, "max_detections": 30, "class_thresholds": {}, "classes": None}
_BEST = 5  # detections of each photo count
_UNMIRRORED = 0.2  # the weight of a detection that the mirrored photo lacks
_NOISE_OBJECTS, _NOISE_SCORE = 5, 0.5  # so many detections in noise rule a way out
_LEAD = 1.08  # a less usual way must be this much more confident; ways that are nearly right differ by chance
_NEAR = 0.1  # two scalings whose ranges differ by less than this share are taken for one


class Choice(msgspec.Struct, frozen=True):
    preprocess: Preprocess
    confidence: float
    other_order: float | None  # the confidence with the channels in the other order, if that was tried
    other_scaling: float | None  # and with the next best scaling


def usual_ways(input: NetworkInput, family: Preprocess | None, stated: Mapping[str, Any]) -> list[Preprocess]:
    """Return a way for each scaling that suits the input, the family's first. `stated` keys hold in all of them."""
    ways = list(_USUAL)
    if takes_pixels(input):
        ways = [Preprocess(mean=0, std=1)]
    elif quantization := input.quantization:  # its range was measured on prepared photos, so it is that of the pixels
        limits, scale = np.iinfo(input.dtype), quantization.scales[0]
        std = 255 / ((limits.max - limits.min) * scale)
        filling = Preprocess(mean=round((quantization.zero - limits.min) * scale * std, 3), std=round(std, 3))
        uneven = [way for way in _USUAL if isinstance(way.mean, tuple) and _near(way, filling)]
        ways = uneven or ([filling] if limits.bits == 8 else ways)
    if family:
        ways = [
            replace(_with_channels(way, family.channels), pad=family.pad, interpolation=family.interpolation)
            for way in ways
        ]
        if input.dtype.startswith("float"):
            ways = [family, *(way for way in ways if not _near(way, family))]
    ways = [_with_channels(way, stated.get("channels", way.channels)) for way in ways]
    return list(dict.fromkeys(convert(to_plain(way) | dict(stated), Preprocess) for way in ways))


def _with_channels(way: Preprocess, channels: Any) -> Preprocess:
    """Return the same scaling of each colour, with the colours in this order."""
    if channels == way.channels:
        return way
    mean, std, pad = (each[::-1] if isinstance(each, tuple) else each for each in (way.mean, way.std, way.pad))
    return replace(way, channels=channels, mean=mean, std=std, pad=pad)


def _reversed(way: Preprocess) -> Preprocess:
    return _with_channels(way, "bgr" if way.channels == "rgb" else "rgb")


def _near(one: Preprocess, other: Preprocess) -> bool:
    ends = [(np.array([[0], [255]]) - way.mean) / way.std for way in (one, other)]
    (low, high), (other_low, other_high) = ((each.min(), each.max()) for each in ends)
    return bool(abs(low - other_low) + abs(high - other_high) < _NEAR * (high - low))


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
        if not confidence(way) or best_of([way, _reversed(way)]) != way:
            way = best_of([way, best_of(map(_reversed, ways))])
        other_order = confidence(_reversed(way))
    scalings = {_with_channels(each, way.channels) for each in ways} - {way}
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
