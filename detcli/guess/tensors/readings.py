"""The readings of a dump: those that its values suggest, and a known config's roles on its arrays."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.anchors import PointAnchors
from detcli.config.schema import Config, Keypoints, MaskSettings, Model, Nms
from detcli.config.tensors import FRAME_ROLES, Skip, Tensor, Tensors
from detcli.config.values import Size
from detcli.core.arrays import squeezed_shape
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample
from detcli.guess import penalties, thresholds
from detcli.guess.facts import Facts
from detcli.guess.penalties import when
from detcli.guess.tensors.arrays import Arrays, MissingScaleError, shaped, shaped_as_finished
from detcli.guess.tensors.columns import is_score_sum
from detcli.guess.tensors.fields import RowFormat, row_formats
from detcli.guess.tensors.finished import finished_forms
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.roles import RoleAssignment, find_assignments
from detcli.importers.notes import Note
from detcli.readers.names import spells

_ASSIGNMENTS = 40  # whose values are examined
# What a name suggests, the most telling words first: mbox_conf holds scores, and box_logits boxes.
_WORDS = {
    "anchors.variances": r"(^|_)var(iances?)?$",
    "anchors.path": "anchor|prior|proposal",
    "objectness": "obj|cent(e|re?)r?ness",
    "keypoints": "kp|landm|keypoint",
    "sizes": "(^|_)(wh|sizes?)$",
    "scores": "score|conf|cls|class|prob|heat|^hm$",
    "boxes": "box|loc|reg|delta|offset",
}


def read_unknown(samples: Sequence[Sample], headerless: set[str], facts: Facts) -> list[Reading]:
    """Return the readings of frames that no config describes, in each likely shape, the likeliest first."""
    found, unscaled = read_finished(samples, headerless, facts), []
    for arrays in shaped(samples, headerless, facts):
        try:
            found += find_readings(arrays)
        except MissingScaleError as error:
            unscaled.append(error)
        if (found or unscaled) and not headerless:
            break
    if unscaled and not found:
        raise unscaled[0]
    return sorted(found, key=lambda reading: reading.penalty)


def read_finished(samples: Sequence[Sample], headerless: set[str], facts: Facts) -> list[Reading]:
    """Return the readings as finished detections, the likeliest first."""
    found: list[Reading] = []
    for arrays in shaped_as_finished(samples, headerless, facts):
        for assignment, row in finished_forms(arrays):
            with suppress(MissingScaleError):
                found += _with_rows(arrays, assignment, [row]) if arrays.keeps_to_facts(assignment) else ()
    return sorted(found, key=lambda reading: reading.penalty)


def find_readings(arrays: Arrays) -> list[Reading]:
    """Return the readings that the values allow, the likeliest first. Raises if a far likelier one cannot be read."""
    found, failures = list[Reading](), []
    for assignment in arrays.assignments[:_ASSIGNMENTS]:
        try:
            found += _readings(arrays, assignment)
        except DetcliError as error:
            failures.append((assignment, error))
    found.sort(key=lambda reading: reading.penalty)
    for assignment, failure in failures:
        if not found or _is_far_likelier(assignment, found[0]):
            raise failure
    return found


def _is_far_likelier(assignment: RoleAssignment, reading: Reading) -> bool:
    """Scores with a background need no further column, so one that cannot be read may be left out."""
    used = {tensor.name for tensor in reading.config.tensors.all()}
    widths = [assignment.widths[role] for role, group in assignment.heads.items() if group[-1].name not in used]
    is_needless = widths == [1] and reading.config.scores.background
    return assignment.penalty + thresholds.FAR_LIKELIER < reading.penalty and not is_needless


def stand_in(arrays: Arrays, assignment: RoleAssignment, tensors: Tensors, row: RowFormat) -> Config:
    """Return a config that reads the tensors, on their own anchors or else on whatever ones."""
    own = arrays.anchors[assignment.heads["anchors"][0].name][1] if "anchors" in assignment.heads else None
    decode = decoders.CenterSize(format="cxcywh") if own else decoders.Grid()
    return Config(
        model=Model(input_size=Size(1, 1)),
        tensors=tensors,
        anchors=own or PointAnchors(),
        decode=decoders.Distance(bins=row.bins) if row.bins > 1 else replace(decode, per_class=row.per_class),
        scores=replace(row.scores, shared=assignment.shares_scores),
        keypoints=row.keypoints,
        masks=MaskSettings(count=assignment.widths["prototypes"]) if "prototypes" in assignment.widths else None,
        nms=Nms(method="none", score_threshold=0),
    )


def _readings(arrays: Arrays, assignment: RoleAssignment) -> Iterator[Reading]:
    roles = ((role, group) for role, group in assignment.heads.items() if role not in ("prototypes", "anchors"))
    values = {role: arrays.columns(role, group, assignment.widths[role]) for role, group in roles}
    return _with_rows(arrays, assignment, row_formats(assignment, values))


def _with_rows(arrays: Arrays, assignment: RoleAssignment, formats: Iterable[RowFormat]) -> Iterator[Reading]:
    heads = {role: arrays.tensors(role, group, assignment.widths[role]) for role, group in assignment.heads.items()}
    sums, stated_fields = _score_sums(arrays, assignment), arrays.facts.stated("tensors.fields")
    ignored = tuple(name for name in arrays.first if name not in assignment.names)
    for row in formats:
        if row.keypoints and _has_triples(arrays, assignment):
            row = row.but(keypoints=Keypoints(count=assignment.widths["keypoints"] // 3, values=3))
        try:
            config = stand_in(arrays, assignment, Tensors(**heads, fields=row.fields, ignore=ignored), row)
            Reading(config, assignment.levels, arrays.samples[:1]).locate(config)
        except (ValueError, DetcliError):  # roles or columns that do not go together
            continue
        comments, doubts = _notes(arrays, assignment, row, ignored, sums)
        penalty = assignment.penalty + row.penalty + arrays.penalty + penalties.ASSUMPTION * len(doubts)
        if sums:  # these are rightly unused
            penalty -= penalties.UNUSED_ARRAYS * len(sums) / len(arrays.shapes) + penalties.ANY_UNUSED_ARRAY
        if stated_fields is not None and len(stated_fields) != len(row.fields):
            penalty += penalties.OTHER_FIELDS_THAN_STATED
        yield Reading(config, assignment.levels, arrays.samples, penalty, comments, doubts, "values")


def _has_triples(arrays: Arrays, assignment: RoleAssignment) -> bool:
    """Keypoints that come as [rows, points, 3], in any order, show by their shape that each has three values."""
    if not (group := assignment.heads.get("keypoints")) or group[0].layout not in ("NC", "CN"):
        return False
    shape = squeezed_shape(arrays.first[group[0].name].shape)
    return len(shape) == 3 and 3 in shape[1:]


def _score_sums(arrays: Arrays, assignment: RoleAssignment) -> set[str]:
    """Return the unused arrays that only repeat the scores."""
    if not (scores := assignment.heads.get("scores")) or len(assignment.names) == len(arrays.shapes):
        return set()
    for other in arrays.assignments[:_ASSIGNMENTS]:
        group = other.heads.get("objectness")
        if group and other.heads.get("scores") == scores and group[0].name not in assignment.names:
            with suppress(MissingScaleError):
                classes = arrays.columns("scores", scores, assignment.widths["scores"]).table
                column = arrays.columns("objectness", group, 1).table[:, 0]
                if len(column) == len(classes) and is_score_sum(column, classes):
                    return {view.name for view in group}
    return set()


def _notes(
    arrays: Arrays, assignment: RoleAssignment, row: RowFormat, ignored: Sequence[str], sums: set[str]
) -> tuple[dict[str, str], dict[str, Note]]:
    """Return a reading's comments and doubts."""
    comments, doubts = dict(row.comments), row.doubts | arrays.doubts(assignment)
    for role, group in assignment.heads.items():
        if role not in FRAME_ROLES:
            width = assignment.widths[role]
            rows = " + ".join(f"{view.cells * (view.channels // width):,}" for view in group)
            comments[f"tensors.{role}"] = f"{rows} rows of {width} column{'s' if width > 1 else ''}"
    reasons: dict[str, list[str]] = {}
    for name in ignored:
        reasons.setdefault(_why_ignored(arrays, name, sums), []).append(name)
    text = "; ".join(f"{', '.join(names)}: {why}" for why, names in reasons.items())
    if roleless := [name for name in ignored if name in arrays.shapes and name not in sums]:
        doubts["tensors.ignore"] = Note("no_role", text, {"names": roleless})
    elif ignored:
        comments["tensors.ignore"] = text
    if skipped := sum(field.skip for field in row.fields if isinstance(field, Skip)):
        reason = f"no role was found for {skipped} of the columns, which are skipped"
        doubts.setdefault("tensors.fields", Note("no_role", reason, {"columns": skipped}))
    return comments, doubts


def _why_ignored(arrays: Arrays, name: str, sums: set[str]) -> str:
    if name in sums:
        return "the sum or the best of each cell's class scores, which is no objectness"
    if name in arrays.constant:
        return "the same in every frame, as anchors are"
    return "no role was found, so the results leave this out" if name in arrays.shapes else "as stated"


def suggested_role(name: str) -> str | None:
    return next((role for role, words in _WORDS.items() if re.search(words, name, re.IGNORECASE)), None)


def reassigned(config: Config, arrays: Arrays, assume_scales: bool = True) -> Iterator[Reading]:
    """Yield a config's own roles and fields on each choice of the arrays, in each layout that their shapes allow."""
    roles = {role for role, _ in config.tensors.by_role()}
    for found in find_assignments(arrays.shapes, arrays):  # values that a wrong setting spoils must not rule one out
        if found.heads.keys() != roles or found.shares_scores != config.scores.shared:
            continue
        orders = [(found, 0.0)]
        if len(found.levels) > 1:
            turned = {role: group[::-1] for role, group in found.heads.items()}
            orders.append((replace(found, heads=turned), penalties.COARSEST_FIRST))
        for assignment, penalty in orders:
            try:
                reading = _on_assignment(config, arrays, assignment, assume_scales)
                reading.heads  # noqa: B018 (raises unless the columns fit)
            except (DetcliError, ValueError):
                continue
            yield reading.but(reading.config, penalty)


def _on_assignment(config: Config, arrays: Arrays, assignment: RoleAssignment, assume_scales: bool) -> Reading:
    heads, penalty = {}, assignment.penalty + arrays.penalty
    for role, group in assignment.heads.items():
        old, width = getattr(config.tensors, role), assignment.widths[role]
        new, fit = tuple(arrays.stated(role, at, view) for at, view in enumerate(group)), None
        with suppress(DetcliError):
            fit = 0.0 if role in ("fused", "prototypes") else arrays.role_fit(role, group, width)
            new = arrays.tensors(role, group, width) if assume_scales else new
        heads[role] = tuple(map(_in_place_of, new, old)) if len(old) == len(new) else new
        for at, head in enumerate(new):
            penalty += _penalty_in_place_of(head, old[min(at, len(old) - 1)], role, arrays) / len(new)
        penalty += penalties.VALUES_RULE_OUT_ROLE if fit is None else fit * penalties.VALUES_WEIGHT
    ignore = tuple(name for name in config.tensors.ignore if name not in assignment.names)
    config = replace(config, tensors=replace(config.tensors, **heads, ignore=ignore))
    return Reading(config, assignment.levels, arrays.samples, penalty, doubts=arrays.doubts(assignment))


def _penalty_in_place_of(head: Tensor, old: Tensor, role: str, arrays: Arrays) -> float:
    name = head.name or ""
    is_same = spells(name, old.name or "") or (old.shape and math.prod(old.shape) == arrays.first[name].size)
    renamed = {role: penalties.RENAMED_TO_SUIT, None: penalties.RENAMED}.get(suggested_role(name))
    penalty = when(not is_same, renamed or penalties.RENAMED_AGAINST)
    return penalty + when(head.layout != old.layout, penalties.OTHER_LAYOUT)


def _in_place_of(head: Tensor, old: Tensor) -> Tensor:
    """Keep the old head's stride, and its spelling of the same shape."""
    same = old.shape and head.shape and head.shape == (1, *old.shape)
    return replace(head, stride=old.stride, shape=old.shape if same else head.shape)
