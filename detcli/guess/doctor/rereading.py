"""Other readings of the tensors near a config's own: other arrays, layouts, fields or quantizations."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.anchors import PointAnchors
from detcli.config.changes import changes
from detcli.config.schema import Config, Nms
from detcli.config.tensors import ROLES, Tensor
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.guess import thresholds
from detcli.guess.checks.faults import check_reading, labels_start_late
from detcli.guess.facts import Facts
from detcli.guess.tensors.arrays import Arrays, headerless_names, shaped
from detcli.guess.tensors.headerless import stored_type
from detcli.guess.tensors.quantization import requantized, typos_undone, usual_for_probabilities, with_unit_scales
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.readings import find_readings, reassigned
from detcli.guess.tensors.roles import is_stack
from detcli.readers.labels.labels import likely_offset, load_labels
from detcli.readers.tensors.wanted import EVERYTHING


def fits_labels(reading: Reading) -> bool:
    """Whether some offset lines the labels up with the score columns, or there is nothing to line up."""
    labels, classes = load_labels(reading.config.model), reading.classes(reading.config)
    if not (labels.names and classes) or reading.config.tensors.has("class_ids"):
        return True
    return likely_offset(labels, classes, {}) is not None


def other_readings(
    start: Config, own: Reading | None, rows: int | None, sampler: Sampler, decoded: bool
) -> Iterator[Reading]:
    """`own` is the start's reading, if it has one, and `rows` the number of its anchors."""
    found = list(_from_the_arrays(start, own, rows, sampler))
    base = own or min((each for each in found if each.origin == "config"), key=lambda each: each.penalty, default=None)
    yield from found
    if base is None:
        return
    yield base
    try:
        suspect = bool(list(check_reading(base))) or base.top.scores.max() < thresholds.CONFIDENT
    except DetcliError:
        suspect = True
    if suspect or decoded:
        corrections = list(
            typos_undone(base.config, base.arrays[0], isinstance(base.config.decode, decoders.CenterSize))
        )
        if base.config.scores.activation == "none":
            corrections += usual_for_probabilities(base.config, base.arrays[0])
        for scaled, penalty in corrections:
            config = requantized(base.config, scaled)
            if config != base.config:
                yield replace(base.but(config, thresholds.KEY_PENALTY + 4 * penalty), origin="rescaled")


def _from_the_arrays(start: Config, own: Reading | None, rows: int | None, sampler: Sampler) -> Iterator[Reading]:
    """Yield the start's own meaning on each assignment, and then what the values suggest by themselves."""
    try:
        samples = sampler.frames(EVERYTHING, is_stack).samples
    except DetcliError:
        return
    if not samples:
        return
    first, bare = samples[0].tensors, headerless_names(sampler)
    # Bytes show for sure that they are floats, whatever type the config states.
    floats = any(first[name].any() and "float" in stored_type(first[name]) for name in bare & first.keys())
    by_name, by_role = Facts.stored_as(start, first, not floats), Facts.stored_as(start, (), not floats)
    for arrays in islice(shaped(samples, bare, by_name, rows), None if bare else 1):
        variants = [arrays]
        if any(tensor.quantization for tensor in start.tensors.all()) and by_name != by_role:
            variants.append(Arrays(arrays.samples, by_role, arrays.reshaped, arrays.penalty))
        for each in variants:
            for reading in reassigned(start, each):
                if with_unit_scales(reading.config, reading.arrays[0]) == reading.config:
                    yield _priced(reading, start, 0.0)
        try:
            fresh = find_readings(arrays)[: thresholds.READINGS]
        except DetcliError:
            continue
        for reading in (each for each in fresh if each.penalty < fresh[0].penalty + 0.05):
            yield _priced(_merged(start, reading, own), start, 0.01 + reading.penalty - fresh[0].penalty)


def _priced(reading: Reading, start: Config, extra: float) -> Reading:
    keys = {key.rpartition(".")[2] for key in changes(start, reading.config)}
    penalty = thresholds.KEY_PENALTY * min(len(keys), 4) + (extra or 0.2 * reading.penalty)
    return replace(reading, penalty=penalty)


def _merged(start: Config, fresh: Reading, own: Reading | None) -> Reading:
    """Return the start with a fresh reading's tensors and scores. What that leaves open stays as it is."""
    found, levels = fresh.config, fresh.levels
    known = {*(tensor.name for tensor in start.tensors.all()), *start.tensors.ignore}
    tensors = replace(found.tensors, ignore=tuple(name for name in found.tensors.ignore if name in known))
    finest_first = own and own.levels[:: 1 if own.levels[0].count >= own.levels[-1].count else -1]
    if own and levels == finest_first and _stored(start) == _stored(found):
        tensors, levels = replace(start.tensors, fields=tensors.fields), own.levels
    strides = {tensor.name: tensor.stride for tensor in start.tensors.all()}
    for role in ("fused", *ROLES):
        heads: tuple[Tensor, ...] = getattr(tensors, role)
        tensors = replace(tensors, **{role: tuple(replace(head, stride=strides.get(head.name)) for head in heads)})
    scores = replace(
        start.scores, activation=found.scores.activation, objectness_activation=found.scores.objectness_activation
    )
    if not found.scores.background and (fresh.columns == 1 or (own and not fits_labels(own))):
        scores = replace(scores, background=())
    is_new = found.scores.background and not set(found.scores.background) & set(scores.background)
    if is_new and "scores.background" not in fresh.doubts:
        late = found.scores.background == (0,) and labels_start_late(start, fresh.columns)
        scores = replace(scores, background=found.scores.background, class_offset=scores.class_offset - late)
    points, width = found.keypoints, found.keypoints.count * found.keypoints.values if found.keypoints else 0
    if start.keypoints and width and width % start.keypoints.values == 0:
        points = replace(start.keypoints, count=width // start.keypoints.values)
    masks = found.masks and replace(start.masks or found.masks, count=found.masks.count)
    decode, anchors = replace(start.decode, per_class=False), start.anchors
    if fresh.bins != getattr(decode, "bins", 1):
        decode = replace(decode, bins=fresh.bins) if hasattr(decode, "bins") else found.decode
        anchors = anchors or PointAnchors()
    changed = {"tensors": tensors, "scores": scores, "keypoints": points, "masks": masks, "anchors": anchors}
    try:
        config = replace(start, decode=decode, **changed)
    except ValueError:  # the start's decode or NMS is for other roles
        nms = Nms(method="regular", score_threshold=start.nms.score_threshold, iou_threshold=0.5)
        config = replace(start, decode=found.decode, nms=nms, **changed | {"anchors": found.anchors})
    return replace(fresh, config=config, levels=levels)


def _stored(config: Config) -> set[object]:
    return {(role, tensor.name, tensor.layout, tensor.channels) for role, tensor in config.tensors.by_role()}
