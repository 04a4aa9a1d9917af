"""What tensors cannot show: the resize mode, NMS, class numbers and labels. A preset or a family has defaults."""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.anchors import EfficientDetAnchors, MultiscaleAnchors, PointAnchors, SsdAnchors, YoloAnchors
from detcli.config.schema import Config, Model, Nms, Output, Resize, Scores
from detcli.config.tensors import Role
from detcli.config.values import Size
from detcli.core.geometry.resize import transform
from detcli.errors import DetcliError
from detcli.guess.boxes.families import Coders, Recipe, family_of, with_rounded_anchors
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.search.agreement import Evidence
from detcli.guess.tensors.reading import Reading
from detcli.guess.thresholds import SURE
from detcli.readers.labels.labels import load_labels

_LABELS = {80: "coco80", 90: "coco90"}  # by their number of classes; other counts are too common to mean anything
_TELLING_ROLES: tuple[Role, ...] = ("objectness", "class_ids", "sizes")


def preset_recipes(
    reading: Reading, presets: Mapping[str, Config], sizes: Sequence[Size], decoded: Sequence[Recipe], selected: bool
) -> Iterator[Recipe]:
    """A preset lends its anchors and decode to any input size, and its defaults only to tensors like its own."""
    coders, config = Coders(), reading.config
    for name, preset in presets.items():
        same = {role: config.tensors.has(role) == preset.tensors.has(role) for role in _TELLING_ROLES}
        alike = all(same.values()) and bool(config.keypoints) >= bool(preset.keypoints and preset.tensors.fused)
        recipes = []
        if isinstance(preset.decode, decoders.Decoded):
            fitting = decoded if alike and (preset.nms.method == "none") == selected else []
            same_format = [recipe for recipe in fitting if recipe.decode.format == preset.decode.format]
            recipes = [replace(recipe, compat=preset.compat) for recipe in same_format]
        elif getattr(preset.decode, "bins", 1) == reading.bins and same["sizes"]:
            for size in sizes or [preset.model.input_size]:
                recipes += _placed(preset, size, reading, coders)
        for recipe in recipes:
            sizeless = isinstance(recipe.decode, decoders.Distance | decoders.Grid | decoders.Linear)
            penalty = recipe.penalty + _unlike(reading, preset) - 0.012 * alike
            penalty -= 0.004 * (recipe.input_size == preset.model.input_size)
            source = f"the anchors of the preset {name}" if recipe.anchors and not sizeless else ""
            yield replace(recipe, preset=name if alike else None, source=source, penalty=penalty)


def _unlike(reading: Reading, preset: Config) -> float:
    """Among presets that give the same boxes, the one whose tensors are most like these leads."""
    config = reading.config
    theirs, ours = preset.tensors.all()[0], config.tensors.all()[0]
    unlike = (
        (theirs.quantization is None) != (ours.quantization is None),
        theirs.layout != ours.layout,
        preset.tensors.fields != config.tensors.fields,
        bool(preset.keypoints) != bool(config.keypoints),
        bool(preset.masks) != bool(config.masks),
        preset.tensors.has("angle") != config.tensors.has("angle"),
        bool(preset.scores.background) != bool(config.scores.background),
        (preset.scores.activation == "softmax") != (config.scores.activation == "softmax"),
    )
    a, b = theirs.quantization, ours.quantization
    same_build = a is not None and b is not None and a.zero == b.zero and abs(a.scales[0] / b.scales[0] - 1) < 1e-3
    same_count = reading.columns - len(load_labels(preset.model).names) in (0, len(config.scores.background))
    return 0.002 * sum(unlike) - 0.004 * same_count - 0.02 * same_build


def _placed(preset: Config, size: Size, reading: Reading, coders: Coders) -> Iterator[Recipe]:
    recipe = replace(Recipe.of(preset), input_size=size)
    if isinstance(recipe.anchors, YoloAnchors):  # the families have these, in every order of levels and rows
        return
    if recipe.anchors and recipe.anchors.quantization and not _is_uint8(reading):
        recipe = replace(recipe, anchors=replace(recipe.anchors, quantization=None))
    try:
        anchors = coders.anchors(recipe) if _could_count(recipe, reading.rows) else None
    except DetcliError:
        return
    if anchors and len(anchors) == reading.rows:
        yield replace(recipe, pyramid=Pyramid(size, anchors.levels, anchors.anchor_major))


def _could_count(recipe: Recipe, rows: int) -> bool:
    """Whether the rows are enough for the finest level; making 200,000 anchors only to count them is slow."""
    strides, size = getattr(recipe.anchors, "strides", ()) or [512], recipe.input_size
    per_cell = 6 if isinstance(recipe.decode, decoders.CenterSize) and len(strides) == 5 else 1
    return bool(per_cell * (size.width // min(strides)) * (size.height // min(strides)) <= rows)


def _is_uint8(reading: Reading) -> bool:
    """Whether the codes are stored as TensorFlow Lite's operator takes them. Its anchors are then uint8 too."""
    return bool(reading.samples and reading.arrays[0][0].dtype == np.uint8)


def with_defaults(config: Config, reading: Reading, recipe: Recipe, preset: Config | None, selected: bool) -> Config:
    """Return the config with the defaults of the recipe's preset, or else of its family."""
    lite = _is_uint8(reading) and isinstance(recipe.anchors, SsdAnchors | MultiscaleAnchors)
    if lite:
        config = next(with_rounded_anchors(recipe), recipe).applied_to(config)
    resize = _usual_resize(config, selected)
    model = replace(config.model, resize=resize, rounding="none", labels=None, label_offset=0)
    nms = family_of(config.decode, config).nms
    if selected:
        nms = Nms(method="none", score_threshold=0.25, multi_label=False)
    elif lite:
        nms = Nms(method="fast", score_threshold=0.25, iou_threshold=0.6)
    elif reading.columns - len(config.scores.background) == 1 and not config.tensors.fused and nms.method == "regular":
        nms = Nms(method="regular", score_threshold=0.5, iou_threshold=0.3)
    output = Output(clip=resize == "letterbox" and nms.method != "weighted")
    if preset:
        model = replace(model, resize=preset.model.resize, rounding=preset.model.rounding)
        nms, output = preset.nms, Output(clip=preset.output.clip)
        if preset.tensors.all()[0].layout != config.tensors.all()[0].layout:  # another model, which may score lower
            nms = replace(nms, score_threshold=min(nms.score_threshold, SURE))
    if config.tensors.has("angle"):
        rotated = Nms(method="yolact", overlap="probiou", score_threshold=0.25, iou_threshold=0.7, multi_label=False)
        nms, output = nms if selected else rotated, Output()
    elif nms.overlap == "probiou":
        nms = replace(nms, method="regular", overlap="iou")
    scores = _usual_scores(config, reading, preset)
    return replace(config, model=model, scores=scores, nms=nms, output=output, preprocess=preset and preset.preprocess)


def _usual_resize(config: Config, selected: bool) -> Resize:
    anchors, decode = config.anchors, config.decode
    if isinstance(anchors, EfficientDetAnchors) or (isinstance(anchors, PointAnchors) and anchors.per_cell > 1):
        return "letterbox_top_left"
    if isinstance(decode, decoders.Decoded) and decode.unit == "normalized" and (selected or not config.tensors.fused):
        return "stretch"
    return "stretch" if getattr(decode, "bins", 1) == 8 else family_of(decode, config).resize


def _usual_scores(config: Config, reading: Reading, preset: Config | None) -> Scores:
    scores, decode = config.scores, config.decode
    tensorflow = isinstance(decode, decoders.CenterSize) and decode.format == "cycxhw"
    has_idle_column = (tensorflow and getattr(decode, "scales", None)) or reading.columns == 91
    if "scores.background" in reading.doubts and not has_idle_column:
        scores = replace(scores, background=())  # outside TensorFlow's SSDs, a silent column is a class not in view
    if tensorflow and scores.background == (0,):
        scores = replace(scores, class_offset=-1)  # TensorFlow does not count the background
    if preset and (preset.scores.background[:1] == scores.background[:1] or preset.scores.background[-1:] == ("last",)):
        scores = replace(scores, class_offset=preset.scores.class_offset)
    # FCOS takes a root of the class times the centre-ness, and YuNet of its two scores.
    yunet = isinstance(decode, decoders.Grid) and reading.columns == 1 and bool(config.tensors.keypoints)
    if config.tensors.objectness and (yunet or (isinstance(decode, decoders.Distance) and decode.bins == 1)):
        scores = replace(scores, combine="geometric_mean")
    return scores


def with_labels(config: Config, reading: Reading, preset: Config | None) -> Config:
    """Add the preset's labels, or COCO's, if they are as many as the classes."""
    classes = reading.classes(config)
    if config.tensors.has("class_ids"):
        return config
    if preset and isinstance(preset.model.labels, tuple) and preset.scores.background == config.scores.background:
        theirs = replace(config.model, labels=preset.model.labels, label_offset=preset.model.label_offset)
        if len(preset.model.labels) == classes[-1] + theirs.label_offset + 1:
            return replace(config, model=theirs)
    classes = classes[1:] if len(classes) == 91 else classes  # COCO has no category 0
    if len(classes) not in _LABELS:
        return config
    return replace(config, model=replace(config.model, labels=_LABELS[len(classes)], label_offset=-classes[0]))


def in_padding(evidence: Evidence, reading: Reading, model: Model) -> float:
    """Return the share of the best boxes' area that lies in a letterbox's padding, where no object can be."""
    sizes = [sample.image_size or model.input_size for sample in reading.samples]
    ways = [transform("input_normalized", "image_normalized", model, size) for size in sizes]
    starts, sides = (
        np.array([getattr(way, name) for way in ways])[evidence.top.frames] for name in ("offset", "divisor")
    )
    boxes = evidence.boxes.clip(0, 1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + 1e-9
    within = (np.minimum(boxes[:, 2:], starts + sides) - np.maximum(boxes[:, :2], starts)).clip(0).prod(axis=1)
    return float(np.average(1 - within / areas, weights=evidence.top.weights * (areas > 1e-6) + 1e-15))


def likeliest_resize(evidence: Evidence, reading: Reading, model: Model) -> tuple[Model, str]:
    """Boxes can rule a letterbox out, but never in. Also return why, if they do."""
    share = in_padding(evidence, reading, model)
    if share < 0.05:
        return model, ""
    others = [replace(model, resize=resize, rounding="none") for resize in get_args(Resize)[::-1]]
    little = min(share / 4, 0.02)
    other = next(each for each in others if each.resize == "stretch" or in_padding(evidence, reading, each) < little)
    return other, f"with {model.resize}, {share:.0%} of the best boxes' area would lie in the padding"
