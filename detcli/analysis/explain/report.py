"""The best candidates at a place in a frame, each with its fate and the setting that would change it."""

from collections.abc import Sequence
from itertools import combinations

import msgspec
import numpy as np

from detcli.analysis.explain.fates import FateName, Key, Traced
from detcli.analysis.explain.fixes import Trials
from detcli.analysis.explain.place import Query, best_there, pixel_scale
from detcli.analysis.explain.reasons import reason_for, reason_for_double
from detcli.analysis.explain.remedies import Fix
from detcli.config.schema import Config
from detcli.config.values import Size, Unit
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.core.geometry.overlap import Overlap
from detcli.core.geometry.resize import Pair, Transform
from detcli.matching.pairs import iou, rotated_iou
from detcli.readers.labels.labels import Labels


class Box(msgspec.Struct, frozen=True):
    """As in the results. A box that NMS rescored or averaged has the score and corners that were written."""

    box: list[float]
    score: float
    class_id: int
    label: str | None
    anchor: int
    rotated: list[float] | None

    @staticmethod
    def of(found: Detections, at: int, labels: Labels) -> "Box":
        class_id = int(found.class_ids[at])
        return Box(
            box=list(map(short, found.xyxy[at])),
            score=short(found.scores[at]),
            class_id=class_id,
            label=labels.name(class_id),
            anchor=int(found.anchors[at]),
            rotated=None if found.rotated is None else list(map(short, found.rotated[at])),
        )

    @property
    def key(self) -> Key:
        return Key(self.anchor, self.class_id)

    def __str__(self) -> str:
        return f"{self.label or f'class {self.class_id}'} {self.score:.3g} (anchor {self.anchor})"


class Candidate(Box, frozen=True):
    """`by` is what beat it: a box that it overlaps by `overlap`, its own box's best class, or a higher cell nearby."""

    fate: FateName
    reason: str
    by: Box | None = None
    overlap: float | None = None
    fix: Fix | None = None
    side_effects: int | None = None  # other detections of this frame that the fix adds or removes


class Duplicate(msgspec.Struct, frozen=True):
    first: Box
    second: Box
    overlap: float
    reason: str
    fix: Fix | None
    side_effects: int | None


class Explanation(msgspec.Struct, frozen=True):
    frame: str
    unit: Unit
    query: Query
    candidates: list[Candidate]
    duplicates: list[Duplicate]


def explain(
    config: Config, frame_id: str, arrays: Sequence[Array], image_size: Size | None, query: Query, count: int
) -> Explanation:
    """List up to `count` candidates, best first. `arrays` are one frame's, as `Pipeline.pick` gives them."""
    size = image_size or config.model.input_size  # as in postprocess
    trials, unit = Trials(config, arrays, size), config.output.coordinates
    traced = trials.base
    candidates = [with_fix(trials, one) for one in candidates_at(traced, query, count)]
    kept = sorted((one for one in candidates if one.fate == "kept"), key=lambda one: traced.places[one.key])
    duplicates = [_duplicate(trials, first.key, second.key) for first, second in doubles(kept, pixel_scale(unit, size))]
    return Explanation(frame_id, unit, query, candidates, duplicates)


def candidates_at(traced: Traced, query: Query, count: int) -> list[Candidate]:
    """Return the best candidates at a place with their fates, but without fixes, which take longer."""
    candidates = (_candidate(traced, key) for key in best_there(traced, query, count))
    return sorted(candidates, key=lambda one: (-one.score, one.fate != "kept"))


def with_fix(trials: Trials, one: Candidate) -> Candidate:
    fix = None if one.fate in ("kept", "empty_mask") else trials.keep(one.key)
    return msgspec.structs.replace(one, fix=fix, side_effects=trials.side_effects(fix)) if fix else one


def doubles(kept: Sequence[Box], scale: Pair) -> list[tuple[Box, Box]]:
    """Return each box that repeats an earlier one, after the first that it repeats. `scale` leads to pixels."""
    pairs: dict[Key, tuple[Box, Box]] = {}
    for first, second in combinations(kept, 2):
        if _same_object(first, second, scale):
            pairs.setdefault(second.key, (first, second))
    return list(pairs.values())


def short(value: float) -> float:
    """Return the shortest decimal that reads back as the same float32."""
    return float(str(np.float32(value)))


def _box(traced: Traced, key: Key) -> Box:
    if key in traced.places:
        return Box.of(traced.results, traced.places[key], traced.pipeline.labels)
    found = traced.placed(np.array([key.anchor]), np.array([key.class_id - traced.offset]))
    return Box.of(found, 0, traced.pipeline.labels)


def _candidate(traced: Traced, key: Key) -> Candidate:
    verdict = traced.verdict(key)
    by = _box(traced, verdict.rival) if verdict.rival else None
    reason = reason_for(traced, verdict, str(by))
    if verdict.subject != key:
        reason = f"it shares the fate of its box's best class, {_box(traced, verdict.subject)}: {reason}"
    overlap = short(verdict.overlap) if verdict.overlap else None
    return Candidate(
        **msgspec.structs.asdict(_box(traced, key)), fate=verdict.fate, reason=reason, by=by, overlap=overlap
    )


def _same_object(first: Box, second: Box, scale: Pair) -> bool:
    """Boxes of two classes must nearly coincide; upright boxes of one class may also lie one inside the other."""
    least = 0.25 if first.class_id == second.class_id else 0.5
    if first.rotated and second.rotated:
        rotated = Transform(factor=scale).rotated(np.array([first.rotated, second.rotated], np.float32))
        return bool(rotated_iou(*rotated) >= least)
    boxes = np.array([first.box, second.box], np.float32)
    nested = first.class_id == second.class_id and Overlap(formula="ios")(*boxes) >= 0.8
    return bool(iou(*boxes) >= (0.15 if nested else least))


def _duplicate(trials: Trials, first: Key, second: Key) -> Duplicate:
    traced, fix = trials.base, trials.remove(first, second)
    return Duplicate(
        first=_box(traced, first),
        second=_box(traced, second),
        overlap=short(traced.overlap(first, second)),
        reason=reason_for_double(traced, first, second),
        fix=fix,
        side_effects=trials.side_effects(fix) if fix else None,
    )
