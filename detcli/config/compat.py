"""The one table of the edge rules in which frameworks differ. Stages read a rule, never a framework's name."""

from typing import Literal

import msgspec
from msgspec.structs import replace

Compat = Literal[
    "tflite",
    "mindspore",
    "caffe",
    "openvino",
    "paddle",
    "anakin",
    "onnx",
    "torchvision",
    "tensorflow",
    "mediapipe",
    "opencv",
]


class PriorRules(msgspec.Struct, frozen=True, kw_only=True):
    """How `prior_box`, `density_prior_box` and `clustered` are computed. The defaults are Paddle's."""

    flip: bool = False
    max_square_first: bool = False  # the default of min_max_aspect_ratios_order
    whole_sizes: bool = False  # min and max sizes are truncated
    normalise: Literal["divide", "divide_float64", "reciprocal"] = "divide"
    derived_step_centres: bool = False  # without a step, the offset is 0.5 whatever was given
    density_spread: Literal["step", "size"] = "step"
    # Pixel priors in a file have five numbers, the first a batch index, and are normalised before decoding.
    indexed_pixel_priors: bool = False


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    # Decoding
    wide_decode: bool = False  # centre-size arithmetic runs in float64
    centre_from_corner: bool = False  # a prior's centre is x1 + w / 2, not (x1 + x2) / 2
    drop_flipped: bool = False  # a box of negative size is no candidate
    refuse_flipped_anchors: bool = False  # in centre-size decoding, an anchor of negative size is an error
    priors: PriorRules = PriorRules()
    # Where a score equal to the threshold passes: with every class on offer, with only the best, and in Soft-NMS
    inclusive: bool = False
    inclusive_best_class: bool = False
    inclusive_soft: bool = False
    # Suppression
    geometry: Literal["plain", "sorted", "touching", "signed"] = "plain"  # see core/geometry/overlap.py
    touching_in_matrix: bool = False  # matrix NMS has the geometry "touching", whatever the other methods have
    nested_is_whole: bool = False  # a rotated box that lies wholly inside another overlaps it by 1
    nan_suppresses: bool = False  # the test is "not <=" in place of ">"
    wide_limit: bool = False  # the IoU threshold is not rounded to float32
    class_breaks_ties: bool = False  # in NMS by class, equal scores go by class, then anchor; else anchor, then class
    sigma_factor: float = 1.0  # Gaussian Soft-NMS divides by sigma times this
    # The framework's own output tensors
    packed_classes: bool = False  # `tflite`: no gaps between a box's classes, and the count is of rows, not boxes
    rows: Literal["per_image_marker", "padded", "six_columns", "one_marker"] = "per_image_marker"  # `detection-output`


_TFLITE = Rules(
    wide_decode=True,
    refuse_flipped_anchors=True,
    inclusive=True,
    inclusive_best_class=True,
    inclusive_soft=True,
    class_breaks_ties=True,
)
_CAFFE_PRIORS = PriorRules(flip=True, max_square_first=True, whole_sizes=True, normalise="divide_float64")
_OPENVINO_PRIORS = PriorRules(
    max_square_first=True,
    normalise="reciprocal",
    derived_step_centres=True,
    density_spread="size",
    indexed_pixel_priors=True,
)
_PADDLE = Rules(
    centre_from_corner=True, geometry="touching", nan_suppresses=True, class_breaks_ties=True, rows="six_columns"
)

RULES: dict[Compat, Rules] = {
    "tflite": _TFLITE,
    "mindspore": replace(_TFLITE, wide_decode=False, refuse_flipped_anchors=False, packed_classes=True),
    "caffe": Rules(priors=_CAFFE_PRIORS, nan_suppresses=True, inclusive_soft=True),
    "openvino": Rules(priors=_OPENVINO_PRIORS, inclusive_best_class=True, touching_in_matrix=True, rows="padded"),
    "paddle": _PADDLE,
    "anakin": replace(_PADDLE, centre_from_corner=False, rows="one_marker"),
    "onnx": Rules(geometry="sorted"),
    "torchvision": Rules(centre_from_corner=True, wide_limit=True),
    "tensorflow": Rules(geometry="sorted", sigma_factor=2.0),
    "mediapipe": Rules(drop_flipped=True, inclusive=True, inclusive_best_class=True, inclusive_soft=True),
    "opencv": Rules(
        priors=replace(_CAFFE_PRIORS, whole_sizes=False, normalise="divide"),
        geometry="signed",
        nested_is_whole=True,
        nan_suppresses=True,
        inclusive_soft=True,
    ),
}
