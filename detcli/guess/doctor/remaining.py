"""What is left to say of a config whose boxes are settled: faults that need no search, and what is unconfirmed."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from detcli.config.loading import override
from detcli.config.schema import Config
from detcli.core.tensors.picking import pick_names
from detcli.guess import thresholds
from detcli.guess.boxes.coding import swapped
from detcli.guess.boxes.families import family_of
from detcli.guess.checks.findings import Finding
from detcli.guess.checks.fixes import grouped, name_fault
from detcli.guess.checks.frames import check_saturation
from detcli.guess.checks.scores import check_threshold
from detcli.guess.doctor.examine import Examination
from detcli.guess.doctor.unconfirmed import unconfirmed
from detcli.guess.search.defaults import in_padding, leaves_padding
from detcli.guess.search.trial import Trial
from detcli.readers.labels.labels import label_warnings, likely_offset, model_classes

_USUAL_THRESHOLD = 0.6  # of a typical frame's best score


def as_sentence(finding: Finding, config: Config | None = None) -> Finding:
    """End a finding's message. Given the config that its fix is for, put the fault's name before the evidence."""
    if not (config and finding.fix):
        return replace(finding, message=f"{finding.message}.")
    title = name_fault(config, override(config, finding.fix), grouped(finding.fix)[0])
    return replace(finding, message=f"{'' if finding.is_error else 'perhaps '}{title}: {finding.message}.")


def remaining_findings(final: Examination, trial: Trial) -> Iterator[Finding]:
    config, reading = final.config, trial.reading
    threshold = list(check_threshold(config, reading.sampled)) or _nothing_passes(config, trial)
    for finding in (
        *check_saturation(reading),
        *threshold,
        *_swapped_axes(final, trial),
        *_not_on_photo(config, trial),
    ):
        yield as_sentence(finding, config)
    yield from map(as_sentence, _repeats(config, trial))
    yield from _labels(final, trial)
    names, ignored = reading.samples[0].tensors, config.tensors.ignore
    used = {*pick_names(config.tensors.all(), names, ignored), *ignored}
    if others := [name for name in names if name not in used]:
        fix = {"tensors.ignore": [*ignored, *others]}
        yield as_sentence(Finding.warning("arrays_unread", fix, names=", ".join(others)))
    yield from map(as_sentence, unconfirmed(config, trial))


def _nothing_passes(config: Config, trial: Trial) -> Iterator[Finding]:
    """Frames may simply be empty, so this is an error only where sure objects are turned away."""
    bests, sure = np.array([frame.best.max() for frame in trial.reading.frames]), thresholds.SURE
    threshold, best = config.nms.score_threshold, float(bests.max())
    if best >= min([threshold, *config.nms.class_thresholds.values()]):
        return
    if best < sure / 2 or threshold > 1:
        yield Finding.warning("nothing_scores", threshold=threshold, best=best)
        return
    lower = min(max(round(float(np.median(bests[bests >= sure / 2])) * _USUAL_THRESHOLD, 1), 0.1), sure)
    is_sure = best >= sure and (
        threshold >= thresholds.ODD_THRESHOLD or (bests >= sure).sum() >= thresholds.ENOUGH_FRAMES
    )
    yield Finding.of(is_sure, "nothing_passes", {"nms.score_threshold": lower}, threshold=threshold, best=best)


def _repeats(config: Config, trial: Trial) -> Iterator[Finding]:
    """Without NMS, the model itself must give each object one row."""
    nms, top, (iou, most) = config.nms, trial.evidence.top, thresholds.DUPLICATES
    kept, pairs = top.scores >= max(nms.score_threshold, thresholds.CONFIDENT), top.pairs
    if nms.method != "none" or nms.local_peaks or kept.sum() < thresholds.SUPPORT:
        return
    are_duplicates = (trial.evidence.ious > iou) & kept[pairs.first] & kept[pairs.second]
    if (share := float(pairs.most(are_duplicates, len(kept))[kept].mean())) >= most:
        fix = {"nms.method": "regular", "nms.iou_threshold": family_of(config.decode).nms.iou_threshold}
        yield Finding.error("objects_repeat", fix, share=share)


def _swapped_axes(final: Examination, trial: Trial) -> Iterator[Finding]:
    """Rows that follow no grid show their axes only by where the photo lies in a letterbox."""
    ranking, model = final.ranking, final.config.model
    if not (ranking and trial.is_decoded and trial.decoded and not trial.in_grid_order):
        return
    other = ranking.add(trial.coding.but(decode=swapped(trial.config.decode)))
    if other and leaves_padding(trial, other, model):
        is_sure = (trial.evidence.top.scores > thresholds.SURE).sum() >= 2 * thresholds.SUPPORT
        fix = {"decode.format": other.config.decode.format}
        yield Finding.of(is_sure, "boxes_in_padding", fix, share=in_padding(trial, model))


def _not_on_photo(config: Config, trial: Trial) -> Iterator[Finding]:
    """Rows in a photo's pixels would sweep that photo, and not the input's own grid."""
    size, photo = config.model.input_size, trial.reading.samples[0].image_size
    if not (config.boxes_in_image and photo and trial.decoded and trial.decoded.grid_size == size):
        return
    if abs(np.log([photo.width / size.width, photo.height / size.height])).max() > thresholds.OTHER_REACH:
        yield Finding.error("rows_on_input", {"decode.unit": "pixels"}, size=str(size), photo=str(photo))


def _labels(final: Examination, trial: Trial) -> Iterator[Finding]:
    if final.pipeline is None:
        return
    labels, top = final.pipeline.labels, trial.evidence.top
    classes = model_classes(final.pipeline.plan(trial.reading.arrays[0]))
    counts = Counter((top.columns[top.scores > thresholds.SURE] + final.config.scores.class_offset).tolist())
    offset = likely_offset(labels, classes, counts) if labels.names else None
    has_fix = offset not in (None, labels.offset)
    for reason in label_warnings(labels, classes, counts, with_advice=not has_fix)[:1]:
        if has_fix:
            yield Finding.error("wrong_label_offset", {"model.label_offset": offset}, reason=reason)
        else:
            yield Finding.warning("labels_do_not_fit", reason=reason)
