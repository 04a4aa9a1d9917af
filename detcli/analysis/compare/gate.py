"""The limits that two result sets must keep to, and a sentence for each one that they break."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from detcli.analysis.compare.aligning import Aligned
from detcli.analysis.compare.errors import EXACT_COORDINATE, EXACT_SCORE, extras
from detcli.analysis.compare.pairing import PairedFrame
from detcli.analysis.compare.summary import ClassReport, share
from detcli.core.arrays import Array
from detcli.errors import DetcliError, plural
from detcli.matching.pairs import MIN_IOU

MIN_MATCH = 0.98


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """`exact` takes the place of all the others. An error's limit holds for every pair."""

    exact: bool = False
    min_iou: float = MIN_IOU
    min_match: float = MIN_MATCH
    min_class_match: float | None = None
    max_score_error: float | None = None
    max_box_error: float | None = None
    max_keypoint_error: float | None = None
    min_mask_iou: float | None = None

    @staticmethod
    def given(exact: bool, **options: float | None) -> "Limits":
        """Return the limits for the command's options, where None is one that was not given."""
        chosen = {name: value for name, value in options.items() if value is not None}
        if exact and chosen:
            flag = "--" + next(iter(chosen)).replace("_", "-")
            raise DetcliError(
                f"--exact has its own limits, so it cannot be used with {flag}.", "leave one of them out."
            )
        return Limits(exact=exact, **chosen)

    def over(self, frame: PairedFrame) -> dict[str, Array]:
        """Return the frame's errors that are over their limit, by the limit's name."""
        return {name: values[values > limit] for name, (values, limit) in self._checks(frame).items()}

    def broken_by(self, frame: PairedFrame) -> list[int]:
        """Return the places of the frame's pairs that fail."""
        places = (
            np.flatnonzero(values[: len(frame.match.a)] > limit) for values, limit in self._checks(frame).values()
        )
        return list(range(frame.unequal)) if self.exact else sorted({int(place) for each in places for place in each})

    def _checks(self, frame: PairedFrame) -> dict[str, tuple[Array, float]]:
        errors = frame.errors
        mask_limit = None if self.min_mask_iou is None else 1 - self.min_mask_iou
        checks = {
            "max_score_error": (np.append(errors.score, frame.score_jumps), self.max_score_error),
            "max_box_error": (errors.box, self.max_box_error),
            "max_keypoint_error": (errors.keypoint, self.max_keypoint_error),
            "min_mask_iou": (errors.mask, mask_limit),
        }
        return {name: (values, limit) for name, (values, limit) in checks.items() if limit is not None}


def limit_failures(frames: Sequence[PairedFrame], classes: Sequence[ClassReport], limits: Limits) -> Iterator[str]:
    """Yield the failures of every limit but the overall match rate."""
    if (least := limits.min_class_match) is not None and (low := [one for one in classes if one.match_rate < least]):
        others = f" ({len(low):,} classes fail)" * (len(low) > 1)
        yield f"{share(low[0].match_rate)} of the {low[0].name} boxes match, and {least * 100:g}% must{others}."
    for column, limit in (("keypoints", limits.max_keypoint_error), ("masks", limits.min_mask_iou)):
        if limit is not None:
            yield from column_differences(frames, column)
    worst: dict[str, tuple[float, str]] = {}
    for frame in frames:
        for name, errors in limits.over(frame).items():
            if len(errors):
                worst[name] = max(worst.get(name, (0.0, "")), (float(errors.max()), frame.both.id))
    for name, (error, frame_id) in worst.items():
        found = (
            f"a mask's IoU is {1 - error:.4g}"
            if name == "min_mask_iou"
            else f"a {name.split('_')[1]} is off by {error:.4g}"
        )
        yield f'{found} in "{frame_id}"; the limit is {getattr(limits, name):g}.'


def exact_failures(aligned: Aligned, frames: Sequence[PairedFrame]) -> Iterator[str]:
    for side, only in (("A", aligned.only_in_a), ("B", aligned.only_in_b)):
        if only:
            more = f" (as are {len(only) - 1:,} more)" * (len(only) > 1)
            yield f'the frame "{next(iter(only))}" is only in {side}{more}.'
    yield from filter(None, (aligned.size_difference, aligned.label_difference))
    if columns := list(column_differences(frames)):
        yield from columns
    elif unequal := [frame for frame in frames if frame.unequal or frame.match.faults]:
        example = f'In "{unequal[0].both.id}", {_example(unequal[0], aligned)}'
        yield f"the detections differ in {len(unequal):,} of {plural(len(frames), 'frame')}. {example}."


def column_differences(frames: Sequence[PairedFrame], wanted: str | None = None) -> Iterator[str]:
    """Yield a sentence for each optional column that one side lacks, or has in another size."""
    found: dict[str, str] = {}
    for both in (frame.both for frame in frames if len(frame.both.a) and len(frame.both.b)):
        a, b = extras(both.a), extras(both.b)
        for name in a | b:
            if a.get(name) != b.get(name) and wanted in (None, name):
                own, other = (side.get(name, f"no {name}") for side in (a, b))
                found.setdefault(name, f'A has {own} and B has {other}, as in "{both.id}".')
    if "keypoints" in found:
        found.pop("keypoint visibility", None)
    yield from found.values()


def _example(frame: PairedFrame, aligned: Aligned) -> str:
    match, errors = frame.match, frame.errors
    side, found, at = ("A", frame.both.a, match.lost) if len(match.lost) else ("B", frame.both.b, match.new)
    if frame.unequal:
        found, at = frame.both.a, match.a
    box = f"{aligned.name(int(found.class_ids[at[0]]))} (score {found.scores[at[0]]:.3g})"
    if not frame.unequal:
        return f"{box} is only in {side}"
    coordinate = EXACT_COORDINATE[aligned.unit]
    sizes = [
        f"{name} off by {values[0]:.3g}"
        for name, values, limit in (
            ("its score", errors.score, EXACT_SCORE),
            ("its box", errors.box, coordinate),
            ("a keypoint", errors.keypoint, coordinate),
            ("a keypoint's visibility", errors.visibility, EXACT_SCORE),
        )
        if len(values) and values[0] > limit
    ]
    if len(errors.mask) and errors.mask[0]:
        sizes.append(f"another mask (IoU {1 - errors.mask[0]:.6g})")
    return f"{box} has {' and '.join(sizes)}"
