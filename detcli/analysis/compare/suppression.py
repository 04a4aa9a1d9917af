"""Ways in which two sets can differ in their NMS.

No box that NMS keeps overlaps a better one by more than its threshold, and each that it drops does. So the right way
to measure overlap is the one in which a single threshold divides a set's own boxes from those that only it lacks.
"""

from collections.abc import Callable, Iterator

import numpy as np

from detcli.analysis.compare.couples import Pattern
from detcli.analysis.compare.losses import ALONE, NO_NOISE, Losses, is_unlikely
from detcli.core.arrays import Array, ranges
from detcli.core.geometry.boxes import to_cxcywh, to_xyxy
from detcli.core.geometry.overlap import plain_iou
from detcli.matching.pairs import Batch

_BOXES, _PAIRS = 50, 60_000  # the sample: the best boxes of a frame, and pairs of them in all
_TRIED = np.arange(0.2, 0.9, 0.025)  # IoU thresholds
_THRESHOLDS = (0.3, 0.5, 0.7)  # span the IoU thresholds in common use
_LEAST_LOST = 3  # boxes, to name a box format or an IoU threshold
_OTHER_THRESHOLD = 0.1  # of IoU; noise moves an overlap by less


def _as_sizes(values: Array) -> Array:
    return np.hstack([values[:, :2], values[:, :2] + values[:, 2:]])


def _with_sizes(xyxy: Array) -> Array:
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])


# Each format from corners, and to corners.
_FORMATS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "x1, y1, x2, y2": (np.asarray, np.asarray),
    "x, y, w, h": (_with_sizes, _as_sizes),
    "cx, cy, w, h": (to_cxcywh, lambda values: to_xyxy(values, "cxcywh")),
}


class _Rivals:
    """The cut set's best boxes and the `missing` ones that it lacks, each with the better ones that it kept."""

    def __init__(self, losses: Losses, extents: Array | None) -> None:
        full, cut = losses.full, losses.cut
        missing = np.flatnonzero(losses.lost & losses.strong & losses.unexplained & (full.ranks < _BOXES))
        # The frames with losses come first. The others can only speak against a pattern.
        counts, turns = np.minimum(cut.counts, _BOXES), np.argsort(full.per_frame(missing) == 0, kind="stable")
        counts[turns] *= np.cumsum((counts * (counts + full.per_frame(missing)))[turns]) <= _PAIRS
        kept, self.missing = np.flatnonzero(cut.ranks < counts[cut.frames]), missing[counts[full.frames[missing]] > 0]
        found = Batch.of([cut.found[kept], full.found[self.missing]]).found
        frames = np.append(cut.frames[kept], full.frames[self.missing])
        self.xyxy, self.is_kept = found.xyxy, np.arange(len(frames)) < len(kept)
        worse = np.repeat(np.arange(len(frames)), counts[frames])
        better = ranges((np.cumsum(counts) - counts)[frames], counts[frames])
        least = found.scores - np.where(self.is_kept, 0, losses.slack)  # in the cut set, a lost box may have been worse
        before = (found.scores[better] >= least[worse]) & (better != worse)
        self._worse, self._better = worse[before], better[before]
        self.same_class = found.class_ids[self._worse] == found.class_ids[self._better]
        # The full set's own boxes show what its NMS lets stand. One that it lacks is all zeros, and overlaps nothing.
        partners = np.zeros_like(cut.found.xyxy)
        partners[losses.pairs[1]] = full.found.xyxy[losses.pairs[0]]
        self.in_full = np.concatenate([partners[kept], full.found.xyxy[self.missing]])
        # NMS in a centred letterbox sees the boxes moved by the padding, which matters only if it misreads them.
        self.placements = [self.xyxy]
        if extents is not None and (paddings := (extents.max(axis=1, keepdims=True) - extents) / 2).any():
            self.placements.append(self.xyxy + np.tile(paddings[frames], 2).astype(np.float32))

    def overlaps(self, xyxy: Array, pairs: Array) -> Array:
        """Return each box's largest overlap with a better one, among the chosen pairs."""
        worse, better = self._worse[pairs], self._better[pairs]
        largest = np.zeros(len(xyxy), xyxy.dtype)
        np.fmax.at(largest, worse, plain_iou(xyxy.take(better, axis=0), xyxy.take(worse, axis=0)))
        return largest

    def divide(self, overlaps: Array) -> tuple[int, float, Array]:
        """Return how many boxes are on the wrong side of the best threshold, that threshold, and those above it."""
        wrong = ((overlaps > _TRIED[:, None]) == self.is_kept).sum(axis=1)
        return int(wrong.min()), float(_TRIED[wrong.argmin()]), overlaps > _TRIED[wrong.argmin()]


def find_suppression(losses: Losses, extents: Array | None) -> Pattern | None:
    """Return the pattern, if there is one, and mark the losses that it explains. `extents` are each frame's."""
    if not (losses.lost & losses.strong).any() or not len((rivals := _Rivals(losses, extents)).missing):
        return None
    for find in (_across_classes, _box_format, _iou_threshold):
        if found := find(losses, rivals):
            losses.unexplained[rivals.missing[found[1][~rivals.is_kept]]] = False
            return found[0]
    return None


def _stand_out(losses: Losses, rivals: _Rivals, suspects: Array, ways: int = 1) -> bool:
    """Whether the suspects are lost, and too many for the rate at which the other strong boxes are."""
    count, others = int((suspects & ~rivals.is_kept).sum()), ~suspects
    lost = int((others & ~rivals.is_kept).sum())
    is_alone = count > 0 and count == (losses.lost & losses.strong & losses.unexplained).sum()
    is_alone &= count >= ALONE or losses.slack <= NO_NOISE
    return count >= 0.8 * suspects.sum() and (is_alone or is_unlikely(count, lost, int(others.sum()), ways))


def _across_classes(losses: Losses, rivals: _Rivals) -> tuple[Pattern, Array] | None:
    across, within = (rivals.overlaps(rivals.in_full, pairs) for pairs in (~rivals.same_class, rivals.same_class))
    for threshold in _THRESHOLDS:
        if not _stand_out(losses, rivals, suspects := across > threshold):
            continue
        # If the full set lets its own class overlap as much, the sets may differ in their IoU thresholds alone.
        # One box is evidence only if it lies on the other almost wholly.
        lost = across[suspects & ~rivals.is_kept]
        if np.median(lost) > max(np.quantile(within, 0.95), _THRESHOLDS[-1] if len(lost) == 1 else 0):
            message = (
                f"NMS across classes: {losses.cut_name} drops boxes that overlap a better box of another class, and "
                f"{losses.full_name} keeps them (see nms.class_agnostic and nms.multi_label)"
            )
            return Pattern("class_agnostic", message, {losses.full_name: len(lost)}), suspects
    return None


def _misreadings(rivals: _Rivals) -> Iterator[tuple[str, Array]]:
    """Yield what NMS may have been given and have expected, and the boxes as it then saw them."""
    for given, (from_corners, _) in _FORMATS.items():
        for expected, (_, to_corners) in _FORMATS.items():
            for boxes in map(from_corners, rivals.placements if given != expected else ()):
                yield f"is given {given}, and takes them for {expected}", to_corners(boxes)


def _scopes(rivals: _Rivals) -> list[Array]:
    """Return the pairs that NMS looks at, within classes and perhaps across them."""
    return [rivals.same_class, *([] if rivals.same_class.all() else [np.ones_like(rivals.same_class)])]


def _box_format(losses: Losses, rivals: _Rivals) -> tuple[Pattern, Array] | None:
    rightly = min(rivals.divide(rivals.overlaps(rivals.xyxy, pairs))[0] for pairs in _scopes(rivals))
    if rightly < max(_LEAST_LOST, len(rivals.missing) / 4):
        return None
    tried = [
        (words, *rivals.divide(rivals.overlaps(boxes, pairs)))
        for words, boxes in _misreadings(rivals)
        for pairs in _scopes(rivals)
    ]
    words, wrong, _, suspects = min(tried, key=lambda each: each[1])
    count = int((suspects & ~rivals.is_kept).sum())
    if count < _LEAST_LOST or wrong > rightly / 3 or not _stand_out(losses, rivals, suspects, len(tried) * len(_TRIED)):
        return None
    message = f"a wrong box format in NMS: {losses.cut_name}'s NMS {words}, so it drops the wrong boxes"
    return Pattern("nms_box_format", message, {losses.full_name: count}), suspects


def _iou_threshold(losses: Losses, rivals: _Rivals) -> tuple[Pattern, Array] | None:
    """An NMS that reads sizes as corners sees almost no overlap, so it cannot be told from none at all."""
    pairs = min(_scopes(rivals), key=lambda pairs: rivals.divide(rivals.overlaps(rivals.xyxy, pairs))[0])
    _, threshold, suspects = rivals.divide(overlaps := rivals.overlaps(rivals.xyxy, pairs))
    lost = rivals.overlaps(rivals.in_full, pairs)[suspects & ~rivals.is_kept]
    if len(lost) < _LEAST_LOST or not _stand_out(losses, rivals, suspects):
        return None
    if (most := float(np.quantile(lost, 0.75))) < overlaps[rivals.is_kept].max(initial=threshold) + _OTHER_THRESHOLD:
        return None
    cut, full = losses.cut_name, losses.full_name
    message = (
        f"a different NMS: {full} keeps boxes that overlap a better one by {most:.2f} and more, and {cut} drops them "
        f"(see nms.iou_threshold, and check that {full} has an NMS and gives it the right box format)"
    )
    return Pattern("nms_threshold", message, {full: most}), suspects
