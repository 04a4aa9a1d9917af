"""From an unknown dump to a config. Shapes propose, values decide, and a reference settles the rest."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
from msgspec.structs import replace

from detcli.config.flow import as_options
from detcli.config.loading import build_config
from detcli.config.overrides import to_plain
from detcli.config.schema import Config, Input
from detcli.config.tensors import Skip
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample, Sampler
from detcli.guess import thresholds
from detcli.guess.boxes.extras import KeypointFit
from detcli.guess.checks.faults import check_reading
from detcli.guess.doctor.doctor import diagnose
from detcli.guess.facts import Facts
from detcli.guess.findings import Finding
from detcli.guess.init.defaults import in_padding, likeliest_resize, with_defaults, with_labels
from detcli.guess.init.report import draft_from, note_evidence, note_input_size
from detcli.guess.reference.drafts import fit_rankings, note_fit
from detcli.guess.reference.trusted import Reference
from detcli.guess.search.search import Ranking, search
from detcli.guess.search.trial import Trial, errors
from detcli.guess.tensors import columns
from detcli.guess.tensors.arrays import headerless_names
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.readings import read_unknown
from detcli.guess.tensors.roles import is_empty_result, is_stack
from detcli.importers.draft import Draft
from detcli.importers.notes import Note
from detcli.readers.tensors.wanted import EVERYTHING

_SURE = 0.92  # a score from which the stated input size is not questioned
NO_DETECTIONS = (
    "these tensors are shaped as a detector's final detections, but every frame has 0, so they show no object."
)
_SHOW_OBJECTS = "dump photos that show what the model detects, and check how they were prepared for it."


def guess_config(facts: Facts, input: Input, reference: str | None, presets: Mapping[str, Config]) -> Draft:
    """Work a config out from the frames of `input`, or raise DetcliError with what was recognised."""
    trusted = Reference.read(reference, input) if reference and "tiles" not in facts.tree else None
    sampler = Sampler(input, trusted.ids if trusted else ())
    sampled = sampler.frames(EVERYTHING, is_stack)
    if not sampled.samples:
        frame, fault = next(iter(sampled.left_out.items()))
        raise DetcliError(f'no frame can be used. Of "{frame}": {fault.message}', fault.hint)
    samples = sampled.samples
    if missing := {str(entry["name"]) for entry in facts.entries if "name" in entry} - samples[0].tensors.keys():
        raise DetcliError(f'the dump has no tensor "{min(missing)}"; it has {", ".join(samples[0].tensors)}.')
    if is_empty_result(samples):
        raise DetcliError(NO_DETECTIONS, _SHOW_OBJECTS)
    with np.errstate(all="ignore"):
        readings, faults = read_unknown(samples, headerless_names(sampler), facts), list[Finding]()
        rankings = search(sound(readings, faults), facts, presets, least=2 if trusted else 0)
        best = rankings[0].best if rankings else None
        if not (best and best.witnessed and best.score > _SURE) or best.box_faults or best.levels_differ:
            _check_size(best, [best.reading] if best else readings[:2], facts, presets)
        if best is None or (not trusted and not _is_plausible(best)):
            raise _refusal(samples, readings, faults, best)
        if trusted:
            draft = _from_reference(rankings, trusted, facts, presets)
        else:
            draft = _from_evidence(rankings[0], best, facts, presets)
    left_out = {
        f'tensors unlike those of "{samples[0].id}"': sampled.unlike,
        "values that are NaN or infinite, or that cannot be read": [*sampled.left_out, *sampler.unreadable],
    }
    for why, ids in left_out.items():
        if ids:
            draft.warn("frames_left_out", f'left out {len(ids)} of the frames, such as "{ids[0]}", for {why}.')
    if reference and not trusted:
        draft.warn(
            "reference_unused", "the reference was not used: its boxes are merged from tiles. Try `detcli compare`."
        )
    draft.override(facts.settings)
    if not trusted:
        _second_opinion(draft, sampler.input, facts)
    return draft


def sound(readings: Sequence[Reading], faults: list[Finding] | None = None) -> Iterator[Reading]:
    """Yield the readings whose scores have no fault, and list the others' faults."""
    for reading in readings[: 4 * thresholds.READINGS]:
        try:
            found = errors(check_reading(reading))
            (faults if faults is not None else []).extend(found)
            if not found and reading.top:
                yield reading
        except DetcliError:  # a count or a class id that is none
            continue


def _is_plausible(best: Trial) -> bool:
    if errors(best.box_faults) or best.evidence.top.scores.max() < thresholds.FAINT:
        return False
    if best.witnessed and (best.evidence.agreement > thresholds.CONVINCING or _is_crowd(best)):
        return True
    return _stands_out(best.reading)


def _is_crowd(best: Trial) -> bool:
    """Whether the boxes are small, on usual anchors, and the scores of adjacent cells are alike, as noise is not."""
    if not (best.usual and best.recipe.source and best.evidence.levels and best.evidence.side < thresholds.SMALL):
        return False
    level = best.evidence.levels[0]
    cells = np.concatenate([readout.best[: level.count] for readout in best.reading.frames])
    return bool(np.corrcoef(cells[level.per_cell :], cells[: -level.per_cell])[0, 1] > 0.5)


def _stands_out(reading: Reading) -> bool:
    """Whether the best scores are further from the rest than noise would put them."""
    best = np.concatenate([readout.best for readout in reading.frames]).astype(np.float64).clip(1e-9, 1 - 1e-6)
    if reading.rows <= thresholds.FEW_ROWS // 2:
        by_design = reading.heads.classes_chosen or reading.config.scores.background == ("last",)
        return by_design or bool(best.max() > max(thresholds.CONFIDENT, 4 * np.median(best)))
    logits = np.log(best / (1 - best))
    apart = logits - np.median(logits)
    return bool(best.max() > 0.4 and (apart.max() > 12 * np.median(abs(apart)) or reading.heads.classes_chosen))


def _check_size(best: Trial | None, readings: Sequence[Reading], facts: Facts, presets: Mapping[str, Config]) -> None:
    """Blame the stated size if the tensors make clearly more sense with its sides exchanged, or with another."""
    if facts.size is None:
        return
    turned = Size(facts.size.height, facts.size.width)
    for size in [turned] * (turned != facts.size) + [None] * (not best or not best.is_convincing or best.score < 0.8):
        for other in [ranking.best for ranking in search(sound(readings), replace(facts, size=size), presets)[:1]]:
            if other is None or not other.witnessed or not other.is_convincing or other.recipe.input_size == facts.size:
                continue
            needed = thresholds.CLEAR_SCALE_GAIN + other.penalty
            if best is None or errors(best.box_faults) or other.evidence.gain(best.evidence)[0] > needed:
                grids = f" ({other.recipe.pyramid})" if other.recipe.pyramid else ""
                raise DetcliError(
                    f"the {other.reading.rows:,} rows do not fit an input of {facts.size}, but they fit one of "
                    f"{other.recipe.input_size}{grids}.",
                    "check --input-size, which is the network's own and has the width first; or leave it out.",
                )


def _refusal(
    samples: Sequence[Sample], readings: Sequence[Reading], faults: list[Finding], best: Trial | None
) -> DetcliError:
    """Say what was recognised, and which fact would settle the rest."""
    tensors = list(samples[0].tensors.items())
    titles = [f'"{name}" {list(array.shape)} {array.dtype.name}' for name, array in tensors]
    listing = ", ".join(titles[:12]) + ", ..." * (len(titles) > 12)
    reading = best.reading if best else next(sound(readings), None)
    if lasting := [fault for fault in faults if fault.is_lasting and reading is None]:
        return DetcliError(f"{lasting[0].message}.")
    # One array with about as many columns as rows is a picture.
    is_table = reading and (len(reading.arrays[0]) > 1 or reading.rows**2 > 2 * reading.arrays[0][0].size)
    if reading and is_table and (highest := float(reading.top.scores.max())) < thresholds.FAINT:
        message = f"no score in these frames is above {highest:.2g}, so they show no object to work from."
        return DetcliError(message, _SHOW_OBJECTS)
    if reading and is_table and _stands_out(reading):
        box_faults = best.box_faults if best else []
        why = f"with the best one, {box_faults[0].message}" if box_faults else "they form no known grids"
        return DetcliError(
            f"these are a detector's scores, in {reading.rows:,} rows of {reading.columns}, but no known "
            f"anchors and decode fit their boxes: {why}.",
            "give the anchors with --set 'anchors={type: file, path: FILE, format: ...}', or the model with --from.",
        )
    if not readings and (scored := [name for name, array in tensors if columns.holds_scores(array)]):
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


def _with_keypoints(trial: Trial, config: Config) -> tuple[Config, dict[str, str]]:
    """Settle how the keypoints are coded. Columns that are no points on their box are left out, with the reason."""
    if config.keypoints is None:
        return config, {}
    fit = KeypointFit(trial.config, trial.reading, trial.evidence)
    if best := fit.best():
        return replace(config, keypoints=best), {}
    tensors, width = config.tensors, fit.codes.shape[1]
    reason = f"{width} columns are no points on their boxes, so the results leave them out"
    if fit.codes.min() < 0:
        reason += f". They may be a mask's coefficients: for masks, dump the prototypes too ({width} channels)"
    if tensors.keypoints:
        ignored = (*tensors.ignore, *(tensor.name or "" for tensor in tensors.keypoints))
        tensors = replace(tensors, keypoints=(), ignore=ignored)
        return replace(config, keypoints=None, tensors=tensors), {"tensors.ignore": reason}
    if "keypoints" in tensors.fields:
        fields = tuple(Skip(width) if field == "keypoints" else field for field in tensors.fields)
        return replace(config, keypoints=None, tensors=replace(tensors, fields=fields)), {"tensors.fields": reason}
    return replace(config, keypoints=None), {"tensors.boxes": reason}


def _from_evidence(ranking: Ranking, best: Trial, facts: Facts, presets: Mapping[str, Config]) -> Draft:
    reading, ordered, preset = best.reading, ranking.ordered(), presets.get(best.recipe.preset or "")
    config = with_defaults(best.config, reading, best.recipe, preset, best.selected)
    if stated := facts.stated("model.resize"):
        config = replace(config, model=build_config(to_plain(config), {"model.resize": stated}).model)
    # Where rows follow no grid, the padding may still show which axis comes first.
    for other in ordered[1:8] if best.is_decoded and stated else ():
        shares = [in_padding(each.evidence, reading, config.model) for each in (best, other)]
        if other.is_decoded and not other.box_faults and shares[0] > 0.05 and shares[1] < 0.01:
            best, config = other, replace(config, decode=other.config.decode)
    model, reason = (config.model, "") if stated else likeliest_resize(best.evidence, reading, config.model)
    config, checks = _with_keypoints(best, with_labels(replace(config, model=model), reading, preset))
    draft = draft_from(config, reading, best.recipe)
    draft.unknown |= {key: Note("no_role", reason) for key, reason in checks.items()}
    note_evidence(draft, best, [trial for trial in ordered if trial is not best], reason)
    if facts.size is None:
        note_input_size(draft, best.recipe)
    if not (best.witnessed or best.selected):
        draft.warn(
            "boxes_unchecked", "too few rows see one object to check the boxes, so this config rests on the shapes."
        )
    if len(reading.samples) < 4:
        draft.warn(
            "few_frames", "so few frames are thin evidence; 4 or more, with objects of several sizes, are safer."
        )
    return draft


def _from_reference(
    rankings: Sequence[Ranking], trusted: Reference, facts: Facts, presets: Mapping[str, Config]
) -> Draft:
    ranking, fit = fit_rankings(rankings, presets, facts, trusted)
    config, checks = fit.config, dict[str, str]()
    if trial := ranking.trial(fit.recipe, base=replace(ranking.reading.config, angle=config.angle)):
        config, checks = _with_keypoints(trial, config)
    draft = draft_from(config, ranking.reading, fit.recipe)
    draft.unknown |= {key: Note("no_role", reason) for key, reason in checks.items()}
    draft.header = "Worked out from the tensors and a reference. CHECK marks what these cannot show."
    if facts.size is None:
        note_input_size(draft, fit.recipe)
    note_fit(draft, fit)
    return draft


def _second_opinion(draft: Draft, input: Input, facts: Facts) -> None:
    """Read the dump as `postprocess` will, and let `doctor` judge. Only the user's settings may stand against it."""
    config = replace(build_config(draft.tree), input=input)
    for finding in errors(diagnose(config).findings):
        if finding.message.startswith("the frame "):  # which has its warning already
            continue
        keys = product(finding.fix or (), facts.settings)
        stated = any(f"{key}.".startswith(f"{own}.") or own.startswith(f"{key}.") for key, own in keys)
        if finding.fix and not stated:
            draft.override(finding.fix)
            draft.unknown |= {
                key: Note("poor_fit", finding.message) for key in finding.fix if finding.fix[key] is not None
            }
        elif finding.fix:
            draft.warn("does_not_fit", f"{finding.message} `detcli doctor` suggests {as_options(finding.fix)}")
        elif finding.is_lasting:
            raise DetcliError(finding.message)
        else:
            draft.warn("does_not_fit", f"`detcli doctor` will not pass this config: {finding.message}")
