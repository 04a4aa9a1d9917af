"""When `init` writes no config, and what it then says: what was recognised, and which fact would settle the rest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.schema import Config
from detcli.config.values import Size
from detcli.core.arrays import Array, squeezed_shape
from detcli.errors import DetcliError
from detcli.frames.sampler import NOT_FINITE, Sample, Sampled, Sampler, is_finite
from detcli.frames.tiles import for_one_tile
from detcli.guess import thresholds
from detcli.guess.checks.findings import Finding, errors
from detcli.guess.checks.frames import check_reading
from detcli.guess.checks.scores import check_step
from detcli.guess.facts import Facts
from detcli.guess.search.search import faultless, search
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.columns import holds_scores, lattice_step
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.roles import is_empty_result
from detcli.guess.tensors.rows import are_chosen

NO_DETECTIONS = (
    "these tensors are shaped as a detector's final detections, but every frame has 0, so they show no object."
)
_SHOW_OBJECTS = "dump photos that show what the model detects, and check how they were prepared for it."


def check_frames(sampled: Sampled, facts: Facts) -> None:
    if not sampled.samples:
        frame, fault = next(iter(sampled.left_out.items()))
        raise DetcliError(f'no frame can be used. Of "{frame}": {fault.message}', fault.hint)
    names = sampled.samples[0].tensors.keys()
    if missing := {str(entry["name"]) for entry in facts.entries if "name" in entry} - names:
        raise DetcliError(f'the dump has no tensor "{min(missing)}"; it has {", ".join(names)}.')
    if is_empty_result(sampled.samples):
        raise DetcliError(NO_DETECTIONS, _SHOW_OBJECTS)


def check_runs(config: Config, sampler: Sampler, sampled: Sampled) -> None:
    """Run a config as `postprocess` will, on the frames that it was worked out from. Raises if one fails."""
    try:
        excused = {*sampled.left_out, *sampled.unlike, *sampler.unreadable}
        found, pipeline = sampler.read_by(Pipeline(config)), Pipeline(for_one_tile(config))
        for frame, fault in (found.left_out | sampler.unreadable).items():
            if frame not in excused:
                raise fault.within(frame)
        for sample in found.samples:
            pipeline.run(sample.arrays(config), sample.image_size)
    except DetcliError as error:
        raise DetcliError(f"the config that fits best cannot read these frames: {error.message}", error.hint) from None


def check_input_size(
    best: Trial | None, readings: Sequence[Reading], facts: Facts, presets: Mapping[str, Config]
) -> None:
    """Blame the stated size if the tensors make clearly more sense with its sides exchanged, or with another."""
    for size in _other_sizes(best, facts.size):
        rankings = search([best.reading] if best else readings[:2], replace(facts, size=size), presets)
        other = rankings[0].best if rankings else None
        if other and other.coding.input_size != facts.size and _is_clearly_better(other, best):
            grids = f" ({other.coding.pyramid})" if other.coding.pyramid else ""
            raise DetcliError(
                f"the {other.reading.rows:,} rows do not fit an input of {facts.size}, but they fit one of "
                f"{other.coding.input_size}{grids}.",
                "check --input-size, which is the network's own and has the width first; or leave it out.",
            )


def _other_sizes(best: Trial | None, size: Size | None) -> Iterator[Size | None]:
    """Yield the size turned, unless the best trial leaves no doubt; and None, for any size, if it leaves much."""
    little_doubt, no_doubt = thresholds.SIZE_FITS
    is_sure = best and best.has_support and best.score > no_doubt and not (best.box_faults or best.levels_differ)
    if size is None or is_sure:
        return
    if size.width != size.height:
        yield Size(size.height, size.width)
    if not (best and best.is_convincing and best.score >= little_doubt):
        yield None


def _is_clearly_better(other: Trial, best: Trial | None) -> bool:
    if not (other.has_support and other.is_convincing):
        return False
    if best is None or errors(best.box_faults):
        return True
    return other.evidence.gain(best.evidence).value > thresholds.CLEAR_SCALE_GAIN + other.penalty


def is_plausible(best: Trial) -> bool:
    if errors(best.box_faults) or best.evidence.top.best_score < thresholds.FAINT:
        return False
    if best.has_support and (best.evidence.agreement > thresholds.CONVINCING or _is_crowd(best)):
        return True
    return _stands_out(best.reading)


def _is_crowd(best: Trial) -> bool:
    """Whether the boxes are small, on usual anchors, and the scores of adjacent cells are alike, as noise is not."""
    if not (best.usual and best.coding.source and best.evidence.levels and best.evidence.may_be_crowd):
        return False
    level = best.evidence.levels[0]
    cells = np.concatenate([frame.best[: level.count] for frame in best.reading.frames])
    return bool(np.corrcoef(cells[level.per_cell :], cells[: -level.per_cell])[0, 1] > thresholds.SMOOTH_SCORES)


def _stands_out(reading: Reading) -> bool:
    """Whether the best scores are further from the rest than noise would put them."""
    best = np.concatenate([frame.best for frame in reading.frames]).astype(np.float64).clip(1e-9, 1 - 1e-6)
    if reading.rows <= thresholds.FEW_ROWS // 2 or are_chosen(reading.heads):
        by_design = are_chosen(reading.heads) or reading.config.scores.background == ("last",)
        return by_design or bool(best.max() > max(thresholds.CONFIDENT, 4 * np.median(best)))
    logits, (score, deviations) = np.log(best / (1 - best)), thresholds.STANDS_OUT
    apart = logits - np.median(logits)
    return bool(
        best.max() > score and (apart.max() > deviations * np.median(abs(apart)) or reading.heads.classes_chosen)
    )


def refusal(samples: Sequence[Sample], readings: Sequence[Reading], best: Trial | None, facts: Facts) -> DetcliError:
    if not is_finite(tensors := samples[0].tensors):
        return DetcliError(f'no frame can be used. Of "{samples[0].id}": {NOT_FINITE[0]}', NOT_FINITE[1])
    if fault := _collapse(tensors, facts):
        return DetcliError(f"{fault.message}.")
    reading = best.reading if best else next(faultless(readings), None)
    if reading and (error := _of_a_detector(reading, best)):
        return error
    if reading is None and (fault := _export_fault(readings)):
        return DetcliError(f"{fault.message}.")
    titles = [f'"{name}" {list(array.shape)} {array.dtype.name}' for name, array in tensors.items()]
    listing = ", ".join([*titles[:12], "..."] if titles[12:] else titles)
    if not readings and (scored := [name for name, array in tensors.items() if holds_scores(array)]):
        return DetcliError(
            f'"{scored[0]}" looks like a detector\'s scores, but no boxes were found for its rows among {listing}.',
            "dump the box outputs too. If they are here, name them with --set tensors.boxes.name=NAME.",
        )
    why = "they hold no box codes beside scores that are low in most rows"
    why = "their best rows do not stand out, or agree on a box" if reading else why
    return DetcliError(
        f"these tensors do not look like a detector's: {why}. Found {listing}.",
        "dump the outputs of the model's box and score heads; `detcli inspect` says what each tensor holds.",
    )


def _collapse(tensors: Mapping[str, Array], facts: Facts) -> Finding | None:
    """Scores that share a step with boxes in pixels keep a level or two, and then no reading finds them."""
    for name, array in tensors.items():
        given = facts.tensor("fused", 0, name, "NC").quantization if array.dtype.kind != "f" else None
        if len(shape := squeezed_shape(array.shape)) != 2 or (array.dtype.kind != "f" and not given):
            continue
        table = (array.reshape(shape) - np.float32(given.zero)) * given.scales[0] if given else array.reshape(shape)
        table = table if shape[0] > shape[1] else table.T
        step = given.scales[0] if given else lattice_step(table)
        are_scores = (table.min(axis=0) > -step / 2) & (table.max(axis=0) < 1 + step)
        if are_scores.any() and (~are_scores).sum() >= 4 and (fault := check_step(step, table[:, are_scores])):
            return fault if fault.is_error else None
    return None


def _export_fault(readings: Sequence[Reading]) -> Finding | None:
    for reading in readings[: thresholds.CHECKED_READINGS]:
        with suppress(DetcliError):
            if faults := [each for each in errors(check_reading(reading)) if each.needs_export]:
                return faults[0]
    return None


def _of_a_detector(reading: Reading, best: Trial | None) -> DetcliError | None:
    """Return the refusal of tensors that are a detector's, but show no object or fit no coding."""
    arrays = reading.arrays[0]
    if len(arrays) == 1 and reading.rows**2 <= 2 * arrays[0].size:  # about as many columns as rows: a picture
        return None
    if reading.top.best_score < thresholds.FAINT:
        message = (
            f"no score in these frames is above {reading.top.best_score:.2g}, so they show no object to work from."
        )
        return DetcliError(message, _SHOW_OBJECTS)
    if not _stands_out(reading):
        return None
    if best and best.is_decoded and best.is_final and best.coding.in_pixels and best.box_faults:
        return DetcliError(
            f"these are finished detections, but their boxes do not fit an input of {best.coding.input_size}: "
            f"{best.box_faults[0].message}.",
            "if they are in the photos' own pixels, add --images or --sizes. Otherwise check --input-size.",
        )
    why = f"with the best one, {best.box_faults[0].message}" if best and best.box_faults else "they form no known grids"
    return DetcliError(
        f"these are a detector's scores, in {reading.rows:,} rows of {reading.columns}, but no known "
        f"anchors and decode fit their boxes: {why}.",
        "give the anchors with --set 'anchors={type: file, path: FILE, format: ...}', or the model with --from.",
    )
