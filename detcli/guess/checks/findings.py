"""What a check finds: a code and its fields. The words are here, and no code reads them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec
import numpy as np

from detcli.core.arrays import Array
from detcli.errors import DetcliError

Fix = dict[str, object]  # `--set` overrides
Severity = Literal["error", "warning", "note"]

_RANGE = "from {low:.3g} to {high:.3g}"
_STEP = (
    "the scores: their step is {step:.3g}, so the number of levels is {levels}. If the scale is the model's own, "
    "quantize what `detcli cut` makes of the float model, or use more bits"
)
_ROWS = "the rows that see one object disagree on its box (mean IoU {iou:.2f}; 0.85 is usual)"
_CELLS = "neighbouring cells disagree on an object's box (mean IoU {iou:.2f}; 0.85 is usual)"
_CROWD = ". A crowd of small objects can cause that too"
_SILENT = "column 0 never exceeds {peak:.2g}, where others reach {others:.2g}, and "
_LOGIT = "a typical logit of {tensor} is {logit:.3g}, "
MESSAGES = {
    "cannot_read": "{reason}",
    # Scores
    "transposed": "the tensor has {rows} rows of {classes} classes, as if it were transposed",
    "class_ids_as_scores": "column {column} holds whole numbers, " + _RANGE + ", as class ids do",
    "already_softmax": "the scores are probabilities already (every row adds up to 1)",
    "already_probabilities": "the scores are probabilities already (they run " + _RANGE + ")",
    "scores_are_logits": "the scores run " + _RANGE + ", as logits do",
    "needs_softmax": "column {column} is the highest in nearly every row, as the background of a softmax is",
    "needs_sigmoid": "there is no background column, and a typical row's best logit is {logit:.3g}",
    "scores_out_of_range": "the scores run " + _RANGE + ", so they are neither probabilities nor logits",
    "columns_out_of_range": (
        "{count} of the {columns} score columns run " + _RANGE + ", so they are neither probabilities nor logits"
    ),
    "activation_twice_in_model": (
        "the {activation} is applied twice inside the model: the scores run only " + _RANGE + ". Only a new export of "
        "the model can fix that"
    ),
    "flood": (
        "{share:.0%} of the rows score above 0.5, which floods the results. Check the input's scaling: a model that "
        "expects pixels from 0 to 1 does this when it gets 0 to 255"
    ),
    "threshold_above_one": "the threshold is {threshold:g}, but the scores run from 0 to 1",
    # The background and the objectness
    "background_as_class": "column {column} is above 0.5 in {share:.0%} of the rows",
    "class_as_background": "column {column} is high in only a few rows, as a class is and a background is not",
    "silent_class_below_zero": _SILENT + "it would be class -1",
    "silent_class_shifts_labels": _SILENT + "the last column has no label",
    "objectness_already_probability": "the objectness is a probability already (it runs " + _RANGE + ")",
    "objectness_out_of_range": "the objectness runs " + _RANGE + ", so it is no probability",
    "score_sum_as_objectness": "the objectness is only the sum of each cell's class scores, and it lowers every score",
    "objectness_as_class": (
        "the first score column rises with the others and is lower in empty rows, as an objectness is"
    ),
    "class_as_objectness": (
        "the objectness reaches {objectness:.2g} and the classes {classes:.2g}, but never in one row"
    ),
    # Quantization
    "scores_collapsed": "quantization has collapsed " + _STEP,
    "scores_coarse": "quantization has coarsened " + _STEP,
    "scores_capped": "the scores cannot exceed {highest:.3g} with this scale and zero point",
    "head_out_of_range": _LOGIT + "where -5 to -20 is usual",
    "heads_differ": _LOGIT + "but of the other levels {others:.3g}",
    "odd_logits": "a typical logit is {logit:.3g}, where -5 to -20 is usual: check the scales",
    "odd_bins": "the logits of a box's side span {span:.3g}, where 3 to 10 is usual",
    "codes_saturated": (
        "{share:.0%} of the best rows' box codes are saturated: they sit at an end of {dtype}. Quantize the model "
        "again, with a wider range for the boxes"
    ),
    # Box codes
    "centre_activation": "the centres' codes run " + _RANGE,
    "already_decoded": "read as {format} ({unit}), each row lies on its own anchor",
    "not_decoded": "the boxes' first two numbers run " + _RANGE + ", so they are not decoded yet",
    "corners_as_centres": "in {share:.0%} of the rows the last two numbers exceed the first two, as a far corner does",
    "centres_as_corners": "{share:.0%} of the boxes have a negative width or height",
    "other_unit": "a typical coordinate is {coordinate:.3g}",
    "axes_swapped": "what is read as x climbs from the first row to the last, as y does in a feature map",
    "centres_miss_edge": "the boxes' centres reach {reach:.2g}, but the input's edge is 1",
    "other_grids": "the rows lie on the grids of a {size} input",
    "other_reach": "the boxes reach {across:.0f} across and {down:.0f} down",
    # Boxes
    "anchor_axes_swapped": "the anchors' x climbs from the first row to the last, as y should",
    "anchors_miss_input": "the anchors of a level cover {share:.0%} of the input's side, and not all of it",
    "boxes_outside": "only {share:.0%} of the best boxes' area lies inside the input",
    "rows_disagree": _ROWS,
    "rows_disagree_in_crowd": _ROWS + _CROWD,
    "cells_disagree": _CELLS,
    "cells_disagree_in_crowd": _CELLS + _CROWD,
    "objects_repeat": "each object comes out many times: {share:.0%} of the detections have a duplicate",
    "shapes_disagree": "different levels or anchor shapes disagree on a box (mean IoU {iou:.2f}; 0.8 is usual)",
    "codes_off_scale": "neighbouring cells' codes make up {share:.0%} of the gap between them; 90% is usual",
    "centres_off_cell": "a typical box's centre lies at {place:.2f} of its cell, and not in the middle",
    "boxes_miss_edge": "{old:.0%} of the outer cells' boxes end at the input's edge, and with the fix {new:.0%}",
    "sizes_miss_edge": "the outer cells' boxes end at the input's edge only if they are {factor} times as large",
    # Keypoints, angles and masks
    "keypoints_unread": "{columns} more columns follow the keypoints, and nothing reads them",
    "keypoints_disagree": "the rows that see one object disagree on its keypoints, which may be coded otherwise",
    "keypoints_off_box": "the keypoints do not lie on their boxes",
    "keypoints_stray": "the keypoints stray from their boxes. These columns may be a mask's coefficients",
    "keypoints_fit_better": (
        "with the fix, the keypoints lie better on their boxes, and the rows of one object agree more on them"
    ),
    "keypoint_activation": "the keypoints' third values run " + _RANGE,
    "odd_angles": "the angles run " + _RANGE + ", and such angles are usually {unit} that need no other setting",
    "masks_off_box": (
        "the masks do not follow their boxes: they fill {box:.0%} of the box and {input:.0%} of the input. Check the "
        "layout and the quantization of the prototypes and the coefficients"
    ),
    # What only `doctor` says
    "frame_fails": 'the frame "{frame}" fails: {reason} No setting can fix that',
    "frames_fail": 'the frame "{frame}" fails: {reason} So do {others} more of those examined. No setting can fix that',
    "frames_identical": "all {count} frames have the same values. Check that the device writes its outputs for each",
    "rows_on_input": "the rows lie on the grids of the {size} input, though their photo is {photo}",
    "shapes_transposed": (
        "the tensors are transposed: their shapes fit, but the rows agree on their boxes only if the numbers are read "
        "in the other order. The files state the wrong shapes, so dump them again"
    ),
    "outdone": (
        "other anchors or scales make the rows agree clearly better on their boxes, but none of those tried fits"
    ),
    "rows_agree_better": (
        "the rows that see one object agree on a box with a mean IoU of {old:.2f}, and with the fix {new:.2f}"
    ),
    "shapes_agree_better": (
        "different levels or anchor shapes agree on a box with a mean IoU of {old:.2f}, and with the fix {new:.2f}"
    ),
    "usual_fits_too": "the usual setting fits these frames at least as well",
    "nothing_passes": "nothing passes the threshold of {threshold:g}: the best score in these frames is {best:.4g}",
    "nothing_scores": (
        "nothing passes the threshold of {threshold:g}: the best score in these frames is {best:.4g}. If they show "
        "objects, check the quantization and the preprocessing"
    ),
    "boxes_in_padding": (
        "{share:.0%} of the best boxes' area lies in the letterbox's padding, and with the fix none does"
    ),
    "wrong_label_offset": "the label offset is wrong: {reason}",
    "labels_do_not_fit": "{reason}",
    "arrays_unread": "the config gives no role to {names}. If that is right, say so in tensors.ignore",
    "columns_unread": "{columns} columns follow each box's codes, and nothing reads them. They may be keypoints",
    "combine_unconfirmed": "tensors cannot confirm scores.combine, and such heads usually take the product",
    "final_rows_unconfirmed": (
        "these rows do not repeat each other, so they cannot confirm the order of x and y, the input size or the label "
        "offset"
    ),
    "boxes_unconfirmed": "the boxes could not be checked: too few neighbouring rows score {score} or more",
    "shapes_agree_poorly": (
        "different levels or anchor shapes agree poorly on a box (mean IoU {iou:.2f}; 0.9 is usual), so the anchors "
        "may have other sizes"
    ),
    "heat_map_unconfirmed": "a heat map's rows do not show the order of x and y, or how its sizes are coded",
    "several_classes": (
        "where a row sees an object, a second class scores {score:.2f}. Some of these columns may be keypoints, "
        "or the scores may need a softmax"
    ),
    "unconfirmed": "{key}: {reason}",
}
_IN_THE_EXPORT = {"activation_twice_in_model", "scores_collapsed", "scores_coarse", "codes_saturated"}


class Finding(msgspec.Struct, frozen=True):
    """An error is a fault that the data shows; a warning, one that it suggests; a note, what it cannot show."""

    severity: Severity
    code: str
    message: str
    fix: Fix | None = None
    fields: Mapping[str, object] = {}

    @staticmethod
    def of(is_sure: object, code: str, fix: Mapping[str, object] | None = None, **fields: object) -> "Finding":
        """Return an error if it is sure, and else a warning."""
        fields = {name: value.item() if isinstance(value, np.generic) else value for name, value in fields.items()}
        message = MESSAGES[code].format(**fields)
        return Finding("error" if is_sure else "warning", code, message, dict(fix) if fix else None, fields)

    @staticmethod
    def error(code: str, fix: Mapping[str, object] | None = None, **fields: object) -> "Finding":
        return Finding.of(True, code, fix, **fields)

    @staticmethod
    def warning(code: str, fix: Mapping[str, object] | None = None, **fields: object) -> "Finding":
        return Finding.of(False, code, fix, **fields)

    @staticmethod
    def cannot_read(error: DetcliError) -> "Finding":
        return Finding.error("cannot_read", reason=error.message.removesuffix("."))

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    @property
    def needs_export(self) -> bool:
        """Whether the fault lies in the model's export, so that no setting fixes it."""
        return self.code in _IN_THE_EXPORT


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.is_error]


def until_error(findings: Iterable[Finding | None]) -> Iterator[Finding]:
    """Yield the findings as far as the first error, for checks that take for granted that those before have passed."""
    for finding in filter(None, findings):
        yield finding
        if finding.is_error:
            return


def value_range(values: Array) -> dict[str, Any]:
    return {"low": values.min(), "high": values.max()}
