"""Other readings of the tensors near a config's own: other arrays, layouts, fields or quantizations."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from detcli.config.anchors import PointAnchors
from detcli.config.changes import changes
from detcli.config.decode import Decoded
from detcli.config.schema import Config, Nms, Scores
from detcli.config.tensors import ROLES, Tensors
from detcli.core.anchors.table import Level
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.decoded import find_decoded
from detcli.guess.boxes.families import family_of
from detcli.guess.checks.frames import check_reading, fits_labels, labels_start_late
from detcli.guess.facts import Facts
from detcli.guess.tensors.arrays import Arrays, headerless_names, shaped
from detcli.guess.tensors.headerless import stored_type
from detcli.guess.tensors.quantization import requantized, typos_undone, usual_for_probabilities, with_unit_scales
from detcli.guess.tensors.reading import Reading, bins_of
from detcli.guess.tensors.readings import find_readings, read_finished, reassigned
from detcli.guess.tensors.roles import is_stack
from detcli.guess.tensors.rows import are_chosen
from detcli.readers.tensors.wanted import EVERYTHING


def other_readings(
    start: Config, own: Reading | None, rows: int | None, sampler: Sampler, is_decoded: bool
) -> Iterator[Reading]:
    """`own` is the start's reading, if it has one, and `rows` the number of its anchors."""
    found = list(_from_the_arrays(start, own, rows, sampler))
    yield from found
    base = own or min((each for each in found if each.origin == "config"), key=lambda each: each.penalty, default=None)
    if base is not None:
        yield base
        if is_decoded or _has_odd_scores(base):
            yield from _rescaled(base)


def _has_odd_scores(reading: Reading) -> bool:
    try:
        return bool(check_reading(reading)) or reading.top.best_score < thresholds.CONFIDENT
    except DetcliError:
        return True


def _rescaled(reading: Reading) -> Iterator[Reading]:
    config, arrays = reading.config, reading.arrays[0]
    corrections = list(typos_undone(config, arrays, family_of(config.decode).gathers_at_zero))
    if config.scores.activation == "none":
        corrections += usual_for_probabilities(config, arrays)
    for changed, penalty in corrections:
        if (other := requantized(config, changed)) != config:
            yield replace(reading.but(other, penalties.EACH_KEY + penalties.TYPO_WEIGHT * penalty), origin="rescaled")


def _from_the_arrays(start: Config, own: Reading | None, rows: int | None, sampler: Sampler) -> Iterator[Reading]:
    """Yield the start's own roles on each assignment of the arrays, and then what the values suggest by themselves."""
    try:
        samples = sampler.frames(EVERYTHING, is_stack).samples
    except DetcliError:
        return
    if not samples:
        return
    first, headerless = samples[0].tensors, headerless_names(sampler)
    # Bytes show for sure that they are floats, whatever type the config states.
    floats = any(first[name].any() and "float" in stored_type(first[name]) for name in headerless & first.keys())
    by_name, by_role = Facts.stored_as(start, first, not floats), Facts.stored_as(start, (), not floats)
    finished: list[Reading] = []
    with suppress(DetcliError):
        finished = read_finished(samples, headerless, by_name)
    for arrays in islice(shaped(samples, headerless, by_name, rows), None if headerless else 1):
        yield from _with_own_roles(start, arrays)
        if by_name != by_role and any(tensor.quantization for tensor in start.tensors.all()):
            yield from _with_own_roles(start, Arrays(arrays.samples, by_role, arrays.reshaped, arrays.penalty))
        with suppress(DetcliError):
            yield from _by_values(start, own, find_readings(arrays), finished[:1])
    with suppress(DetcliError):
        yield from _by_values(start, own, finished, [])


def _with_own_roles(start: Config, arrays: Arrays) -> Iterator[Reading]:
    for reading in reassigned(start, arrays):
        if with_unit_scales(reading.config, reading.arrays[0]) == reading.config:  # no tensor lacks a scale
            yield _priced(reading, start, penalties.OWN_ROLES_WEIGHT * reading.penalty)


def _by_values(start: Config, own: Reading | None, found: list[Reading], rivals: list[Reading]) -> Iterator[Reading]:
    least = min((each.penalty for each in (*found[:1], *rivals)), default=0.0)
    for reading in found[: thresholds.READINGS]:
        if reading.penalty < found[0].penalty + thresholds.FAR_LIKELIER:
            with suppress(ValueError):  # the start has a section or a key that these roles do not allow
                penalty = penalties.OTHER_ROLES + reading.penalty - least
                yield _priced(_merged(start, reading, own), start, penalty)


def _priced(reading: Reading, start: Config, penalty: float) -> Reading:
    keys = {key.rpartition(".")[2] for key in changes(start, reading.config)}
    return replace(reading, penalty=penalties.EACH_KEY * min(len(keys), 4) + penalty)


def _merged(start: Config, fresh: Reading, own: Reading | None) -> Reading:
    """Return the start with a fresh reading's tensors and scores. What that leaves open stays as it is."""
    found, (tensors, levels) = fresh.config, _merged_tensors(start, fresh, own)
    points, width = found.keypoints, found.keypoints.count * found.keypoints.values if found.keypoints else 0
    if start.keypoints and width and width % start.keypoints.values == 0:
        points = replace(start.keypoints, count=width // start.keypoints.values)
    masks = found.masks and replace(start.masks or found.masks, count=found.masks.count)
    decode, anchors = replace(start.decode, per_class=found.decode.per_class), start.anchors
    if fresh.bins != bins_of(decode):
        decode = replace(decode, bins=fresh.bins) if hasattr(decode, "bins") else found.decode
        anchors = anchors or PointAnchors()
    is_other_export = own is None and (found.tensors.fields != start.tensors.fields) and are_chosen(fresh.heads)
    if is_other_export and isinstance(decode, Decoded) and (boxes := find_decoded(fresh)):
        decode = boxes.decode  # the start's order of x and y, which these rows cannot confirm, is for other tensors
    changed = {"tensors": tensors, "scores": _merged_scores(start, fresh, own), "keypoints": points, "masks": masks}
    try:
        config = replace(start, decode=decode, anchors=anchors, **changed)
    except ValueError:  # the start's decode or NMS is for other roles
        nms = Nms(method="regular", score_threshold=start.nms.score_threshold, iou_threshold=0.5)
        config = replace(start, decode=found.decode, anchors=found.anchors, nms=nms, **changed)
    return replace(fresh, config=config, levels=levels)


def _merged_tensors(start: Config, fresh: Reading, own: Reading | None) -> tuple[Tensors, tuple[Level, ...]]:
    """The start keeps its strides, and its order of the heads if they are the same heads."""
    found, levels = fresh.config.tensors, fresh.levels
    names = {*(tensor.name for tensor in start.tensors.all()), *start.tensors.ignore}
    tensors = replace(found, ignore=tuple(name for name in found.ignore if name in names))
    if own and _stored(start.tensors) == _stored(found):
        finest_first = own.levels if own.levels[0].count >= own.levels[-1].count else own.levels[::-1]
        if levels == finest_first:
            tensors, levels = replace(start.tensors, fields=found.fields), own.levels
    strides = {tensor.name: tensor.stride for tensor in start.tensors.all()}
    for role in ("fused", *ROLES):
        heads = tuple(replace(head, stride=strides.get(head.name)) for head in getattr(tensors, role))
        tensors = replace(tensors, **{role: heads})
    return tensors, levels


def _stored(tensors: Tensors) -> set[object]:
    return {(role, tensor.name, tensor.layout, tensor.channels) for role, tensor in tensors.by_role()}


def _merged_scores(start: Config, fresh: Reading, own: Reading | None) -> Scores:
    """The start keeps its background, unless the values show another for sure, or it cannot have one."""
    found = fresh.config.scores
    scores = replace(start.scores, activation=found.activation, objectness_activation=found.objectness_activation)
    scores = replace(scores, shared=found.shared, padding=found.padding)  # which belong to the tensors' reading
    if not found.background:
        return replace(scores, background=()) if fresh.columns == 1 or (own and not fits_labels(own)) else scores
    if set(found.background) & set(scores.background) or "scores.background" in fresh.doubts:
        return scores
    if found.background == (0,) and labels_start_late(start, fresh.columns):
        scores = replace(scores, class_offset=scores.class_offset - 1)
    return replace(scores, background=found.background)
