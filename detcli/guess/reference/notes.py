"""What a reference showed, and what it left open, in words."""

from collections.abc import Iterator
from typing import Any

from detcli.config.schema import Config, Nms
from detcli.guess.boxes.coding import BoxCoding
from detcli.guess.reference.boxes import BoxFit
from detcli.guess.reference.frames import ReferenceFrames
from detcli.guess.reference.suppression import NO_BOUND, WIDE_RANGE, NmsFit, Ranges
from detcli.guess.reference.tracing import TracedRows
from detcli.importers.notes import Note
from detcli.matching.pairs import Agreement


def describe_fit(
    config: Config, trusted: ReferenceFrames, traced: TracedRows, box_fit: BoxFit, nms_fit: NmsFit
) -> tuple[dict[str, str], dict[str, Note]]:
    """Return the evidence for each setting, and why the reference leaves others open."""
    count, coding, size, doubts = len(traced.rows), box_fit.coding, config.model.input_size, {}
    comments = {
        "scores": f"{count} reference detections have their score in the tensors, in the column of their class",
        "decode": f"the sides of {count} reference boxes are met to {_share(box_fit.error)} of their size",
    }
    shapes = [sample.image_size or size for sample in trusted.samples]
    if all(abs(shape.width * size.height / (shape.height * size.width) - 1) < 1e-2 for shape in shapes):
        reason = "the reference's photos have the input's shape, so any mode fits; add others"
        doubts["model.resize"] = Note("not_in_reference", reason)
    else:
        comments["model.resize"] = "the mode under which the reference's boxes are met best"
    if config.keypoints and trusted.has_keypoints:
        comments["keypoints"] = "the coding that is nearest to the reference's keypoints"
    if coding.source:
        comments["anchors"] = coding.source
    if coding.estimated:
        reason = f"no reference box came from {_name_shapes(coding)}, whose sizes are only estimates"
        doubts["anchors"] = Note("estimated_anchors", reason, {"shapes": coding.estimated}, "wider_reference")
    comments["nms.method"] = "the method that keeps the same boxes as the reference"
    for key, text, is_open in _nms_ranges(config.nms, nms_fit.ranges):
        if is_open:
            doubts[f"nms.{key}"] = Note("not_in_reference", text, {"range": nms_fit.ranges[key]})
        else:
            comments[f"nms.{key}"] = text
    return comments, doubts


def _share(error: float) -> str:
    return "0.01%" if error < 1e-4 else f"{100 * error:.2g}%"


def _name_shapes(coding: BoxCoding) -> str:
    """Name the estimated shapes by their places in the config's lists."""
    assert coding.pyramid is not None
    parts, start = [], 0
    for level, count in enumerate(coding.pyramid.per_cell):
        own = [str(shape - start) for shape in coding.estimated if start <= shape < start + count]
        if own:
            which = "" if len(own) == count else f"shape{'s' if own[1:] else ''} {', '.join(own)} of "
            parts.append(f"{which}level {level}")
        start += count
    return f"{'; '.join(parts)} (counted from 0)"


def _nms_ranges(nms: Nms, ranges: Ranges) -> Iterator[tuple[str, str, bool]]:
    for key, (low, high) in ranges.items():
        if key == "score_threshold" and low < NO_BOUND:
            yield key, f"the reference shows only that it is at most {high:.4g}", True
        elif getattr(nms, key) is not None:
            values = " to ".join(dict.fromkeys((f"{low:.4g}", f"{high:.4g}")))
            yield key, f"the reference allows {values}", key.endswith("threshold") and high - low > WIDE_RANGE


def agreement_fields(agreement: Agreement) -> dict[str, Any]:
    iou = float(agreement.ious.mean()) if agreement.matched else None
    return {"matched": agreement.matched, "lost": agreement.lost, "new": agreement.new, "iou": iou}


def describe_agreement(agreement: Agreement) -> str:
    frames = agreement.frames
    total = agreement.matched + agreement.lost + len(agreement.match.borderline_a)
    extra = agreement.new + len(agreement.match.borderline_b)
    overlap = f", with a mean IoU of {agreement.ious.mean():.4f}" if agreement.matched else ""
    return (
        f"{agreement.matched} of the reference's {total} detections in {frames} frame{'s' * (frames > 1)} are "
        f"found again{overlap}; {extra} other{'s are' if extra != 1 else ' is'} found besides"
    )
