"""The presets' codings. A preset lends its anchors and decode to any input size, and its defaults only to tensors like
its own."""

import operator
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from detcli.config.anchors import YoloAnchors
from detcli.config.schema import Config
from detcli.config.tensors import Role
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.guess import penalties
from detcli.guess.boxes.coding import BoxCoding, Coders, is_decoded, with_whole_steps
from detcli.guess.boxes.families import family_of
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.penalties import when
from detcli.guess.tensors.reading import Reading, bins_of
from detcli.readers.labels.labels import load_labels

_TELLING_ROLES: tuple[Role, ...] = ("objectness", "class_ids", "sizes", "batch_index")


def preset_codings(
    reading: Reading, presets: Mapping[str, Config], sizes: Sequence[Size], decoded: Sequence[BoxCoding], is_final: bool
) -> Iterator[BoxCoding]:
    """Yield each preset's coding at each of `sizes`, or else at its own. `decoded` starts with the likeliest."""
    coders, config = Coders(), reading.config
    for name, preset in presets.items():
        is_alike, codings = _has_the_roles(config, preset), []
        if is_decoded(preset.decode):
            # Rows that an NMS has left have passed a threshold, and a preset's is for other rows.
            if is_alike and (preset.nms.method == "none") == is_final and config.scores.padding is None:
                same_format = (coding for coding in decoded[:1] if coding.decode.format == preset.decode.format)
                codings = [coding.but(compat=preset.compat) for coding in same_format]
        elif bins_of(preset.decode) == reading.bins and config.tensors.has("sizes") == preset.tensors.has("sizes"):
            codings = list(_placed(preset, sizes or [preset.model.input_size], reading, coders))
        for coding in codings:
            penalty = coding.penalty + _differences(reading, preset) + when(is_alike, penalties.PRESET)
            penalty += when(coding.input_size == preset.model.input_size, penalties.PRESET_SIZE)
            source = f"the anchors of the preset {name}" if family_of(coding.decode).has_anchor_sizes else ""
            yield replace(coding, preset=name if is_alike else None, source=source, penalty=penalty)


def _has_the_roles(config: Config, preset: Config) -> bool:
    lacks_keypoints = preset.keypoints and preset.tensors.fused and not config.keypoints
    return not lacks_keypoints and all(config.tensors.has(role) == preset.tensors.has(role) for role in _TELLING_ROLES)


def _differences(reading: Reading, preset: Config) -> float:
    """Return a penalty by which, among presets that give the same boxes, the one with the most alike tensors leads."""
    config = reading.config
    penalty = penalties.UNLIKE_PRESET * sum(map(operator.ne, _traits(preset), _traits(config)))
    unnamed = reading.columns - len(load_labels(preset.model).names)
    penalty += when(unnamed in (0, len(config.scores.background)), penalties.PRESET_CLASSES)
    a, b = preset.tensors.all()[0].quantization, config.tensors.all()[0].quantization
    is_same_build = a and b and a.zero == b.zero and abs(a.scales[0] / b.scales[0] - 1) < 1e-3
    return penalty + when(is_same_build, penalties.PRESET_QUANTIZATION)


def _traits(config: Config) -> tuple[object, ...]:
    first, scores = config.tensors.all()[0], config.scores
    has = map(bool, (first.quantization, config.keypoints, config.masks, scores.background))
    return first.layout, config.tensors.fields, config.tensors.has("angle"), scores.activation == "softmax", *has


def _placed(preset: Config, sizes: Sequence[Size], reading: Reading, coders: Coders) -> Iterator[BoxCoding]:
    own = BoxCoding.of(preset)
    if isinstance(own.anchors, YoloAnchors):  # the family has these, in every order of levels and rows
        return
    if own.anchors and own.anchors.quantization and not has_uint8_codes(reading):
        own = own.but(anchors=replace(own.anchors, quantization=None))
    for coding in (own.but(input_size=size) for size in sizes):
        try:
            anchors = coders.anchors(coding) if _fewest_rows(coding) <= reading.rows else None
        except DetcliError:
            continue
        if anchors and len(anchors) == reading.rows:
            yield (coding := coding.but(pyramid=Pyramid(coding.input_size, anchors.levels, anchors.anchor_major)))
            if stepped := with_whole_steps(coding):
                yield stepped.but(penalties.OTHER_OFFSET)


def _fewest_rows(coding: BoxCoding) -> int:
    """Return a bound on the finest level's rows; making 200,000 anchors only to count them is slow."""
    strides, size = getattr(coding.anchors, "strides", ()) or [512], coding.input_size
    per_cell = 6 if family_of(coding.decode).has_anchor_sizes and len(strides) == 5 else 1  # RetinaNet and its kin
    return int(per_cell * (size.width // min(strides)) * (size.height // min(strides)))


def has_uint8_codes(reading: Reading) -> bool:
    """Whether the codes are stored as TensorFlow Lite's operator takes them. Its anchors are then uint8 too."""
    return bool(reading.arrays[0][0].dtype == np.uint8)
