"""A guessed config as a draft: the evidence beside each choice, the close alternatives, and what is only assumed."""

from collections.abc import Sequence

from msgspec.structs import replace

from detcli.config.anchors import YoloAnchors
from detcli.config.changes import changes, plain
from detcli.config.flow import flow
from detcli.config.schema import Config, Preprocess
from detcli.guess.boxes.families import Recipe
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.reading import Reading
from detcli.guess.thresholds import SAME_BOXES
from detcli.importers.draft import Draft, lookup
from detcli.importers.notes import Note

_CLOSE = 0.03  # a gain by which an alternative is not ruled out
_SETTLE = "--reference settles it"


def draft_from(config: Config, reading: Reading, recipe: Recipe) -> Draft:
    """Return a draft with what the shapes and the columns' values show."""
    if isinstance(config.anchors, YoloAnchors) and reading.grids:
        config = replace(config, anchors=replace(config.anchors, order="anchor"))  # a grid's axes show the order
    tree = {"version": 1, "compat": config.compat} | plain(config)
    tree["model"] |= {"resize": config.model.resize}
    if config.preprocess == Preprocess():  # spelled out, so that it can be marked
        tree["preprocess"] = {"channels": "rgb", "mean": 0, "std": 255}
    tree["scores"] = {"activation": config.scores.activation} | tree.get("scores", {})
    tree["decode"] = {"type": None, "format": config.decode.format} | tree["decode"]
    for section in ("tensors", "scores"):
        for name, value in tree[section].items():
            if isinstance(value, list) and len(value) == 1 and name != "ignore":
                tree[section][name] = value[0]
    draft = Draft(tree=tree)
    draft.comments |= {key: text for key, text in reading.comments.items() if lookup(tree, key) is not None}
    draft.unknown |= {key: note for key, note in reading.doubts.items() if lookup(tree, key) is not None}
    if recipe.pyramid:
        draft.comments["anchors"] = f"{reading.rows:,} rows = {recipe.pyramid} (across x down x anchors in a cell)"
    assumed = {
        "preprocess": f"tensors cannot show it; this is that of the preset {recipe.preset}",
        "model.labels": "assumed from the number of classes alone",
        "keypoints": "the coding under which these columns lie best on their boxes",
        "masks": "tensors cannot show where masks are cropped; this is Ultralytics 8.4's way",
    }
    draft.unknown |= {key: Note("not_in_tensors", reason) for key, reason in assumed.items() if lookup(tree, key)}
    if config.tensors.has("angle"):
        draft.assume("angle", {"unit": "radians"} | plain(config.angle), "the usual coding for angles of this range")
    if config.tensors.objectness or config.scores.combine != "product":
        reason = f"tensors cannot show how the two scores combine; {_SETTLE}"
        draft.assume("scores.combine", config.scores.combine, reason)
    return draft


def note_input_size(draft: Draft, recipe: Recipe) -> None:
    in_pixels = getattr(recipe.decode, "unit", None) == "pixels"
    reason = "the size that fits the boxes' pixels" if in_pixels else "the tensors show at most its shape"
    draft.mark("model.input_size", f"{reason}; give --input-size if you know it", "not_in_tensors")


def note_evidence(draft: Draft, best: Trial, others: Sequence[Trial], resize_reason: str) -> None:
    """Add why the best trial won, and mark all that only a reference can settle."""
    recipe, evidence, frames = best.recipe, best.evidence, len(best.reading.samples)
    counted = f"{frames} frame{'s' * (frames > 1)}"
    draft.header = f"Worked out from the tensors of {counted}. CHECK marks what they cannot show."
    usual = f"that of the preset {recipe.preset}" if recipe.preset else "usual for this kind of detector"
    if recipe.preset:
        draft.header += f"\nThe preset {recipe.preset} fits them."
    line = f"{evidence.inside:.0%} of the best boxes' area lies inside the input"
    if best.witnessed:
        line = f"the rows that see one object agree on its box with a mean IoU of {evidence.agreement:.2f}; {line}"
    rivals = _rivals(best, others) if best.witnessed else []
    draft.comments["decode"] = "\n".join([line, *(text for _, text in rivals)])
    if best.is_decoded and not best.in_order:
        draft.mark(
            "decode", f"the rows follow no grid, so the order of x and y is assumed; {_SETTLE}", "not_in_tensors"
        )
    elif not best.is_decoded and (not best.witnessed or best.config.tensors.has("sizes")):
        draft.mark(
            "decode",
            f"no rows repeat each other's boxes, so this is only the usual decode; {_SETTLE}",
            "not_in_tensors",
        )
    elif best.box_faults:
        draft.mark("decode", f"this fits best, but {best.box_faults[0].message}; {_SETTLE}", "poor_fit")
    elif any(gain < _CLOSE for gain, _ in rivals):
        draft.mark("decode", f"another recipe fits these frames nearly as well; {_SETTLE}", "close_rival")
    if recipe.estimated:
        scale = "; even their common scale is assumed" if isinstance(recipe.anchors, YoloAnchors) else ""
        draft.mark(
            "anchors",
            f"{recipe.source}, which can be far off for shapes that saw little{scale}; {_SETTLE}",
            "estimated_anchors",
        )
    elif recipe.source:
        draft.mark(
            "anchors", f"{recipe.source}; they fit, but tensors cannot show custom sizes exactly", "not_in_tensors"
        )
    draft.mark(
        "model.resize", f"tensors cannot show it; {resize_reason or f'this is {usual}'}; {_SETTLE}", "not_in_tensors"
    )
    draft.mark("nms", f"tensors cannot show it; this is {usual}; {_SETTLE}", "not_in_tensors")
    if lookup(draft.tree, "scores.background") == 0:
        offset = lookup(draft.tree, "scores.class_offset") or 0
        draft.assume("scores.class_offset", offset, f"the first class is usually numbered {offset + 1}; {_SETTLE}")


def _rivals(best: Trial, others: Sequence[Trial]) -> list[tuple[float, str]]:
    """Name the close rivals that give other boxes, or else the nearest one, each with how far it is behind."""
    listed, found = [best], list[tuple[float, str]]()
    for other in others[:12]:
        if all(other.evidence.likeness(known.evidence) < SAME_BOXES for known in listed) and len(found) < 3:
            gain = best.evidence.gain(other.evidence)[0] + other.penalty - best.penalty
            if gain < _CLOSE or not found:
                listed.append(other)
                found.append((gain, f"{'close' if gain < _CLOSE else 'next'}: {_difference(best, other)}"))
    return found


def _difference(best: Trial, other: Trial) -> str:
    fix = {key: value for key, value in changes(best.config, other.config).items() if key != "compat"}
    text = ", ".join(f"{key}={flow(value)}" for key, value in fix.items())
    return text if len(text) < 100 else other.recipe.source or f"the grids {other.recipe.pyramid}"
