"""What tensors cannot show: the resize mode, NMS, class numbers and labels. A preset or a family has defaults."""

from typing import get_args

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.anchors import EfficientDetAnchors, MultiscaleAnchors, PointAnchors, SsdAnchors
from detcli.config.schema import Config, Model, Nms, Output, Resize, Scores
from detcli.guess import known, thresholds
from detcli.guess.boxes.agreement import photo_places
from detcli.guess.boxes.coding import BoxCoding, with_rounded_anchors
from detcli.guess.boxes.families import family_of, family_of_head
from detcli.guess.boxes.presets import has_uint8_codes
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.reading import Reading

_THRESHOLD = known.SCORE_THRESHOLD
_NO_NMS = Nms(method="none", score_threshold=_THRESHOLD, multi_label=False)
_TFLITE_NMS = Nms(method="fast", score_threshold=_THRESHOLD, iou_threshold=0.6)
_FACE_NMS = Nms(method="regular", score_threshold=0.5, iou_threshold=0.3)  # of detectors with one class
_ROTATED_NMS = Nms(method="yolact", overlap="probiou", score_threshold=_THRESHOLD, iou_threshold=0.7, multi_label=False)


def with_defaults(config: Config, reading: Reading, coding: BoxCoding, preset: Config | None, is_final: bool) -> Config:
    """Return the config with the defaults of the coding's preset, or else of its family."""
    is_tflite = has_uint8_codes(reading) and isinstance(coding.anchors, SsdAnchors | MultiscaleAnchors)
    if is_tflite:
        config = (with_rounded_anchors(coding) or coding).applied_to(config)
    if preset:
        resize, rounding, nms, clip = preset.model.resize, preset.model.rounding, preset.nms, preset.output.clip
        if preset.tensors.all()[0].layout != config.tensors.all()[0].layout:  # another model, which may score lower
            nms = replace(nms, score_threshold=min(nms.score_threshold, thresholds.SURE))
    else:
        resize, rounding = _usual_resize(config, is_final), "none"
        nms = _NO_NMS if is_final else _TFLITE_NMS if is_tflite else _usual_nms(config, reading)
        clip = resize == "letterbox" and nms.method != "weighted"
    if config.tensors.has("angle"):
        nms, clip = nms if is_final else _ROTATED_NMS, False
    elif nms.overlap == "probiou":
        nms = replace(nms, method="regular", overlap="iou")
    model = replace(config.model, resize=resize, rounding=rounding, labels=None, label_offset=0)
    scores, output = _usual_scores(config, reading, preset), Output(clip=clip)
    return replace(config, model=model, scores=scores, nms=nms, output=output, preprocess=preset and preset.preprocess)


def _usual_resize(config: Config, is_final: bool) -> Resize:
    anchors = config.anchors
    if isinstance(anchors, EfficientDetAnchors) or (isinstance(anchors, PointAnchors) and anchors.per_cell > 1):
        return "letterbox_top_left"  # the second is SCRFD
    return family_of_head(config.decode, config).usual_resize(config, is_final)


def _usual_nms(config: Config, reading: Reading) -> Nms:
    nms, has_one_class = family_of_head(config.decode, config).nms, reading.columns - len(config.scores.background) == 1
    return _FACE_NMS if has_one_class and not config.tensors.fused and nms.method == "regular" else nms


def _usual_scores(config: Config, reading: Reading, preset: Config | None) -> Scores:
    scores, decode = config.scores, config.decode
    is_tensorflow = isinstance(decode, decoders.CenterSize) and decode.format == "cycxhw"
    has_silent_column = (is_tensorflow and getattr(decode, "scales", None)) or reading.columns == known.COCO_CATEGORIES
    if "scores.background" in reading.doubts and not has_silent_column:
        scores = replace(scores, background=())  # outside TensorFlow's SSDs, a silent column is a class not in view
    if is_tensorflow and scores.background == (0,):
        scores = replace(scores, class_offset=-1)  # TensorFlow does not count the background
    if preset and (preset.scores.background[:1] == scores.background[:1] or preset.scores.background[-1:] == ("last",)):
        scores = replace(scores, class_offset=preset.scores.class_offset)
    return replace(scores, combine=family_of(decode).usual_combine(config, reading.columns))


def with_labels(config: Config, reading: Reading, preset: Config | None) -> Config:
    """Add the preset's labels, or COCO's, if they are as many as the classes."""
    classes = reading.classes(config)
    if config.tensors.has("class_ids"):
        return config
    if preset and isinstance(preset.model.labels, tuple) and preset.scores.background == config.scores.background:
        theirs = replace(config.model, labels=preset.model.labels, label_offset=preset.model.label_offset)
        if len(preset.model.labels) == classes[-1] + theirs.label_offset + 1:
            return replace(config, model=theirs)
    classes = classes[1:] if len(classes) == known.COCO_CATEGORIES else classes
    if len(classes) not in known.LABELS:
        return config
    return replace(config, model=replace(config.model, labels=known.LABELS[len(classes)], label_offset=-classes[0]))


def in_padding(trial: Trial, model: Model) -> float:
    """Return the share of the best boxes' area that lies in a letterbox's padding, where no object can be."""
    top, boxes = trial.evidence.top, trial.evidence.boxes.clip(0, 1)
    starts, sides = (
        each[top.frames] for each in photo_places(model, [one.image_size for one in trial.reading.samples])
    )
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + 1e-9
    within = (np.minimum(boxes[:, 2:], starts + sides) - np.maximum(boxes[:, :2], starts)).clip(0).prod(axis=1)
    return float(np.average(1 - within / areas, weights=np.where(areas > 1e-6, top.weights, 0) + 1e-15))


def leaves_padding(trial: Trial, other: Trial, model: Model) -> bool:
    """Whether boxes that lie in the padding under one trial are out of it under the other."""
    return in_padding(trial, model) > thresholds.IN_PADDING and in_padding(other, model) < thresholds.OUT_OF_PADDING


def likeliest_resize(trial: Trial, model: Model) -> tuple[Model, str]:
    """Boxes can rule a letterbox out, but never in. Also return why, if they do."""
    share = in_padding(trial, model)
    if share < thresholds.IN_PADDING:
        return model, ""
    others = [replace(model, resize=resize, rounding="none") for resize in get_args(Resize)[::-1]]
    little = min(share / 4, 2 * thresholds.OUT_OF_PADDING)
    other = next(each for each in others if each.resize == "stretch" or in_padding(trial, each) < little)
    return other, f"with {model.resize}, {share:.0%} of the best boxes' area would lie in the padding"
