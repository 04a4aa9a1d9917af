"""What a reference showed, and what it left open, in words."""

import msgspec

from detcli.config.schema import Config
from detcli.guess.boxes.families import Recipe
from detcli.guess.reference.boxes import Trial
from detcli.guess.reference.suppression import Proposal
from detcli.guess.reference.trusted import Sources, Trusted
from detcli.matching.pairs import Agreement


class Notes(msgspec.Struct):
    evidence: dict[str, str] = {}
    unknown: dict[str, str] = {}


def describe_fit(config: Config, trusted: Trusted, sources: Sources, trial: Trial, proposal: Proposal) -> Notes:
    notes, count = Notes(), len(sources.rows)
    notes.evidence["scores"] = (
        f"{count} reference detections have their score in the tensors, in the column of their class"
    )
    notes.evidence["decode"] = f"the sides of {count} reference boxes are met to {_share(trial.error)} of their size"
    size = config.model.input_size
    shapes = [sample.image_size or size for sample in trusted.samples]
    if all(abs(shape.width * size.height / (shape.height * size.width) - 1) < 0.01 for shape in shapes):
        notes.unknown["model.resize"] = "the reference's photos have the input's shape, so any mode fits; add others"
    else:
        notes.evidence["model.resize"] = "the mode under which the reference's boxes are met best"
    if trial.recipe.source:
        notes.evidence["anchors"] = trial.recipe.source
    if trial.recipe.estimated:
        notes.unknown["anchors"] = (
            f"no reference box came from {name_shapes(trial.recipe)}, whose sizes are only estimates; "
            "add frames with objects of those sizes, or lower the reference's threshold"
        )
    _describe_nms(notes, config, proposal)
    return notes


def _share(error: float) -> str:
    return "0.01%" if error < 1e-4 else f"{100 * error:.2g}%"


def name_shapes(recipe: Recipe) -> str:
    """Name the estimated shapes by their places in the config's lists."""
    assert recipe.pyramid is not None
    parts, start = [], 0
    for level, count in enumerate(recipe.pyramid.per_cell):
        own = [str(shape - start) for shape in recipe.estimated if start <= shape < start + count]
        if own:
            which = "" if len(own) == count else f"shape{'s' * (len(own) > 1)} {', '.join(own)} of "
            parts.append(f"{which}level {level}")
        start += count
    return f"{'; '.join(parts)} (counted from 0)"


def _describe_nms(notes: Notes, config: Config, proposal: Proposal) -> None:
    nms = config.nms
    notes.evidence["nms.method"] = "the method that keeps the same boxes as the reference"
    for key, (low, high) in proposal.ranges.items():
        if getattr(nms, key) is None:
            continue
        text = f"the reference allows {low:.4g}" + f" to {high:.4g}" * (f"{low:.4g}" != f"{high:.4g}")
        if key == "score_threshold" and low < 1e-6:
            text = f"the reference shows only that it is at most {high:.4g}"
        loose = key.endswith("threshold") and high - low > 0.1
        (notes.unknown if loose or (key == "score_threshold" and low < 1e-6) else notes.evidence)[f"nms.{key}"] = text


def describe_agreement(agreement: Agreement) -> str:
    frames = len(agreement.frames)
    total = agreement.matched + agreement.lost + sum(len(frame.borderline_a) for frame in agreement.frames)
    extra = agreement.new + sum(len(frame.borderline_b) for frame in agreement.frames)
    overlap = f", with a mean IoU of {agreement.ious.mean():.4f}" if agreement.matched else ""
    return (
        f"{agreement.matched} of the reference's {total} detections in {frames} frame{'s' * (frames > 1)} are "
        f"found again{overlap}; {extra} other{'s are' if extra != 1 else ' is'} found besides"
    )
