"""The settings under which a dump gives a reference's detections. Scores, boxes and NMS are solved in turn."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import get_args

import msgspec
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config import decode as decoders
from detcli.config.changes import changes
from detcli.config.schema import Config, Nms
from detcli.config.tensors import Skip
from detcli.config.values import Unit
from detcli.core.tensors.heads import read
from detcli.errors import DetcliError
from detcli.frames.results import FrameResult
from detcli.frames.sampler import Sample
from detcli.guess import thresholds
from detcli.guess.boxes.coding import BoxCoding, swapped
from detcli.guess.boxes.extras import keypoint_codings
from detcli.guess.boxes.families import family_codings, other_decodes
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.reference.boxes import BoxFit, BoxSolver
from detcli.guess.reference.frames import ReferenceFrames, mismatch
from detcli.guess.reference.nms_methods import decaying_methods, for_rotated, same_keeping_methods
from detcli.guess.reference.notes import describe_fit
from detcli.guess.reference.suppression import NmsFit, NmsSolver
from detcli.guess.reference.targets import is_clipped
from detcli.guess.reference.tracing import TracedRows, choose_scores, trace_rows
from detcli.guess.tensors.fields import keypoints_in
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.rows import FrameRows
from detcli.importers.notes import Note
from detcli.matching.pairs import Agreement

_JUDGES = 3000  # of a larger reference, only this many of the best judge a setting
_KEYPOINT_JUDGES = 30
_MARGIN, _NMS_MARGIN = 1.2, 0.8  # the config stays within this many times the best mismatch; a later NMS needs this
_DECODED_FORMATS = get_args(decoders.DecodedFormat)
_BY_CLASS = ("groups", "classes", "class_thresholds")


class Fit(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """`comments` has the evidence for a setting, and `doubts` why the reference leaves one open; both go by key."""

    config: Config
    overrides: dict[str, object]  # that make it from the given config; none if that agrees already
    before: Agreement
    agreement: Agreement
    comments: dict[str, str]
    doubts: dict[str, Note]
    coding: BoxCoding


def fit_to_reference(
    config: Config,
    samples: Sequence[Sample],
    reference: Sequence[FrameResult],
    codings: Sequence[BoxCoding] = (),
    pyramids: Sequence[Pyramid] = (),
) -> Fit:
    """Change as little of a config as the reference asks for; `codings` and `pyramids` are tried besides those that the
    config suggests. Raises DetcliError if the reference's scores are not in the tensors."""
    trusted = ReferenceFrames.of(samples, reference, config.model.input_size)
    pipeline = Pipeline(config, "numpy")
    reading = Reading.of(config, pipeline.anchors, trusted.samples)
    heads = pipeline.plan(reading.arrays[0]).heads
    scores = choose_scores(heads, config, trusted)
    reading = reading.but(replace(config, scores=scores))
    traced = trace_rows(frames := reading.frames, trusted, scores.class_offset)
    if traced.class_offset < min(-1, scores.class_offset):
        fit = fit_to_reference(
            _without_first_scores(config, -traced.class_offset), samples, reference, codings, pyramids
        )
        return replace(fit, overrides=changes(config, fit.config), before=trusted.compare(config))
    scores = replace(scores, class_offset=traced.class_offset)
    if traced.class_offset == -1 and not scores.background and heads.score_columns > 1:
        scores = replace(scores, background=(0,))

    if pipeline.anchors and pipeline.anchors.levels and not pyramids:
        pyramids = [Pyramid(config.model.input_size, pipeline.anchors.levels, pipeline.anchors.anchor_major)]
    solver = BoxSolver(reading, traced)
    box_fit = solver.solve([*_codings(config, codings, pyramids)], pyramids)
    assert box_fit is not None  # the config's own coding fits its tensors
    solved = replace(box_fit.coding.applied_to(config), model=box_fit.model, scores=scores)
    if box_fit.coding.preset is None and not hasattr(box_fit.coding.anchors, "layers"):
        solved = replace(solved, compat=config.compat)
    solved = _with_clipping(replace(solved, nms=pipeline.config.nms), traced)
    solved, before = (
        _with_keypoints(solved, reading, trusted, bool(box_fit.coding.pyramid or pyramids)),
        trusted.compare(config),
    )
    solved, agreement, nms_fit = _with_nms(solved, box_fit, frames, trusted, traced.tolerance)
    if all(getattr(solved.nms, key) == getattr(pipeline.config.nms, key) for key in _BY_CLASS):  # keep their labels
        solved = replace(solved, nms=replace(solved.nms, **{key: getattr(config.nms, key) for key in _BY_CLASS}))
    if mismatch(before) <= mismatch(agreement) * _MARGIN + thresholds.ROUNDING and not codings:
        solved, agreement = config, before
    comments, doubts = describe_fit(solved, trusted, traced, box_fit, nms_fit)
    return Fit(
        config=solved,
        overrides=changes(config, solved),
        before=before,
        agreement=agreement,
        comments=comments,
        doubts=doubts,
        coding=box_fit.coding,
    )


def _without_first_scores(config: Config, count: int) -> Config:
    """Return the config with another role for score columns that come before the reference's first class."""
    if "scores" not in (fields := config.tensors.fields) or config.scores.shared:
        raise DetcliError(f"the reference's classes begin at score column {count}, and nothing explains those before.")
    points = None if config.keypoints or count < 4 or (count % 2 and count % 3) else keypoints_in(count)
    at = fields.index("scores")
    tensors = replace(config.tensors, fields=(*fields[:at], "keypoints" if points else Skip(count), *fields[at:]))
    return replace(
        config, tensors=tensors, keypoints=config.keypoints or points, scores=replace(config.scores, class_offset=0)
    )


def _with_keypoints(config: Config, reading: Reading, trusted: ReferenceFrames, has_cells: bool) -> Config:
    """Return the config with the coding under which its keypoints are nearest to the reference's, if both have any."""
    if not (config.keypoints and trusted.has_keypoints):
        return config
    codes = reading.top_values(partial(read, reading.heads.keypoints))
    options = [config.keypoints, *(each for each, _ in keypoint_codings(codes, config.decode, has_cells))]
    configs = [replace(config, keypoints=each) for each in options]
    return min(configs, key=lambda each: round(mismatch(trusted.compare(each, _KEYPOINT_JUDGES)), 4))


def _codings(config: Config, given: Sequence[BoxCoding], pyramids: Sequence[Pyramid]) -> Iterator[BoxCoding]:
    own = BoxCoding.of(config)
    yield from given or [own, replace(own, decode=swapped(own.decode)), *(other_decodes(own) if own.anchors else ())]
    if given and own.anchors:
        return
    for box_format, unit in product(_DECODED_FORMATS, (*get_args(Unit), "image_pixels")):
        yield BoxCoding(input_size=own.input_size, anchors=None, decode=decoders.Decoded(format=box_format, unit=unit))
    for pyramid in () if given else pyramids:
        yield from family_codings(pyramid, config)


def _with_clipping(config: Config, traced: TracedRows) -> Config:
    outside = traced.boxes.min() < -1e-3 or traced.boxes.max() > 1 + 1e-3
    clip = is_clipped(traced.boxes) or (config.output.clip and not outside)
    return replace(config, output=replace(config.output, clip=bool(clip)))


def _with_nms(
    config: Config, box_fit: BoxFit, frames: Sequence[FrameRows], trusted: ReferenceFrames, tolerance: float
) -> tuple[Config, Agreement, NmsFit]:
    """Run the fits, and keep the first that none after it clearly beats."""
    settings = [*_nms_settings(config, box_fit, frames, trusted, tolerance), (config.nms, NmsFit(config.nms, {}))]
    best: tuple[Config, Agreement, NmsFit] | None = None
    for at, (nms, nms_fit) in enumerate(settings):
        if any(nms == earlier for earlier, _ in settings[:at]):
            continue
        agreement = trusted.compare(replace(config, nms=nms), _JUDGES)
        if best is None or mismatch(agreement) < _NMS_MARGIN * mismatch(best[1]):
            best = replace(config, nms=nms), agreement, nms_fit
        if mismatch(best[1]) < thresholds.ROUNDING:
            break
    assert best is not None
    config, _, nms_fit = best
    return config, trusted.compare(config), nms_fit


def _nms_settings(
    config: Config, box_fit: BoxFit, frames: Sequence[FrameRows], trusted: ReferenceFrames, tolerance: float
) -> Iterator[tuple[Nms, NmsFit]]:
    if config.tensors.has("angle"):
        yield from ((nms, NmsFit(nms, {})) for nms in for_rotated(config.nms, trusted.lowest))
        return
    fits = NmsSolver(config, box_fit.coder, frames, trusted, tolerance).fits()
    for nms_fit in fits[:1] + [other for other in fits if other.nms.by_box and other.faults < 1][:1]:
        yield from (
            (nms, nms_fit) for nms in same_keeping_methods(nms_fit, sparse=len(frames[0].best) <= thresholds.FEW_ROWS)
        )
    if fits[0].decayed:
        yield from ((nms, NmsFit(nms, {})) for nms in decaying_methods(fits[0].nms, trusted.lowest))
