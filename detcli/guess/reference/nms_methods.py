"""The NMS methods that a reference's kept boxes cannot tell apart, so that each has to be run."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from detcli.config.schema import Nms
from detcli.guess import known, thresholds
from detcli.guess.numbers import roundest
from detcli.guess.reference.suppression import NmsFit

_BELOW_ROTATED, _BELOW_DECAYED = 0.8, 0.9  # of the reference's lowest score, down to which its threshold may lie


def same_keeping_methods(nms_fit: NmsFit, sparse: bool) -> Iterator[Nms]:
    """Yield the methods that keep the same boxes as a nms_fit, or more, but differ in what only a run can show."""
    nms, (low, high) = nms_fit.nms, nms_fit.ranges["iou_threshold"]
    if high >= 1 and (sparse or low > thresholds.NEARLY_ALL):
        yield replace(nms, method="none", iou_threshold=None)
    yield nms
    limits = [
        limit for limit in (nms.iou_threshold, *known.IOU_THRESHOLDS) if limit is not None and low <= limit <= high
    ]
    least, most = nms_fit.ranges["score_threshold"]
    floors = [floor for floor in (nms.score_threshold, *known.WEIGHTED_SCORE_THRESHOLDS) if least <= floor <= most]
    if nms.method == "weighted":
        yield replace(nms, method="fast")
    for limit, floor in product(dict.fromkeys(limits), dict.fromkeys(floors)):
        yield replace(nms, method="weighted", multi_label=True, iou_threshold=limit, score_threshold=floor)


def for_rotated(nms: Nms, lowest: float) -> Iterator[Nms]:
    """Yield the usual settings for rotated boxes, whose overlaps a reference's upright boxes do not show."""
    plain = replace(nms, score_threshold=roundest(lowest * _BELOW_ROTATED, lowest, nms.score_threshold))
    yield plain
    yield replace(plain, method="none", iou_threshold=None)
    for limit, multi_label in product(known.ROTATED_IOU_THRESHOLDS, (False, True)):
        yield replace(plain, method="yolact", overlap="probiou", iou_threshold=limit, multi_label=multi_label)
        yield replace(plain, method="regular", overlap="polygon", iou_threshold=limit, multi_label=multi_label)


def decaying_methods(nms: Nms, lowest: float) -> Iterator[Nms]:
    """Yield the usual settings of the methods that lower scores."""
    floor = roundest(lowest * _BELOW_DECAYED, lowest)
    plain = replace(nms, score_threshold=floor, top_k=None, detections_per_class=None, max_candidates=None)
    for sigma in known.SOFT_SIGMAS:
        yield replace(plain, method="soft", decay="gaussian", sigma=sigma, iou_threshold=None)
    for limit in known.SOFT_IOU_THRESHOLDS:
        yield replace(plain, method="soft", decay="linear", sigma=None, iou_threshold=limit)
    for decay in ("linear", "gaussian"):
        yield replace(plain, method="matrix", decay=decay, sigma=None, iou_threshold=None, post_threshold=floor)
