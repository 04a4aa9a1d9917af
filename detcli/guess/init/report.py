"""A guessed config as a draft: the evidence beside each choice, and what is only assumed."""

from msgspec.structs import replace

from detcli.config.anchors import YoloAnchors
from detcli.config.changes import plain
from detcli.config.overrides import Tree
from detcli.config.schema import Config, Preprocess
from detcli.errors import plural
from detcli.guess.boxes.coding import BoxCoding, is_decoded
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.reading import Reading
from detcli.importers.draft import Draft, lookup
from detcli.importers.notes import Note

_GUESSED = ("no_role", "estimated_scale")  # a reading's notes that are doubts


def draft_from(config: Config, reading: Reading, coding: BoxCoding) -> Draft:
    """Return a draft with what the shapes and the columns' values show."""
    if isinstance(config.anchors, YoloAnchors) and reading.grids:
        config = replace(config, anchors=replace(config.anchors, order="anchor"))  # a grid's axes show the order
    draft = Draft(tree=(tree := _spelled_out(config)))
    draft.comments |= {key: text for key, text in reading.comments.items() if lookup(tree, key) is not None}
    draft.unknown |= {key: note for key, note in reading.doubts.items() if lookup(tree, key) is not None}
    for key, note in draft.unknown.items():
        # Beside boxes that the model has decoded and scored, another output is no part of them.
        is_spare = key == "tensors.ignore" and is_decoded(config.decode) and config.tensors.fused
        if note.code in _GUESSED and not is_spare:
            draft.unknown[key] = replace(note, settled_by="setting")
    if coding.pyramid:
        draft.comments["anchors"] = f"{reading.rows:,} rows = {coding.pyramid} (across x down x anchors in a cell)"
    assumed = {
        "preprocess": Note("usual_for_values", f"assumed to be that of the preset {coding.preset}"),
        "model.labels": Note("not_in_tensors", "the names are assumed from the number of classes; set your own"),
        "keypoints": Note("usual_for_values", "the coding under which these columns lie best on their boxes"),
        "masks": Note("not_in_tensors", "tensors cannot show where masks are cropped; this is Ultralytics 8.4's way"),
    }
    draft.unknown |= {key: note for key, note in assumed.items() if lookup(tree, key)}
    if config.tensors.has("angle"):
        reason = "the usual coding for angles of this range"
        draft.assume("angle", {"unit": "radians"} | plain(config.angle), reason, "usual_for_values")
    if config.tensors.objectness or config.scores.combine != "product":
        reason = "tensors cannot show how the objectness and the class score combine"
        draft.assume("scores.combine", plain(config.scores.combine), reason, "usual_for_values")
    return draft


def _spelled_out(config: Config) -> Tree:
    """Return a config's tree, with the defaults that a comment or a mark may be about."""
    tree: Tree = {"version": 1, "compat": config.compat} | plain(config)
    tree["model"] |= {"resize": config.model.resize}
    if config.preprocess == Preprocess():
        tree["preprocess"] = {"channels": "rgb", "mean": 0, "std": 255}
    tree["scores"] = {"activation": config.scores.activation} | tree.get("scores", {})
    tree["decode"] = {"type": None, "format": config.decode.format} | tree["decode"]
    for section in ("tensors", "scores"):
        for name, value in tree[section].items():
            if isinstance(value, list) and len(value) == 1 and name != "ignore":
                tree[section][name] = value[0]
    return tree


def note_input_size(draft: Draft, coding: BoxCoding, is_shown: bool) -> None:
    """Boxes in fractions of the input need only its shape. `is_shown` by the grids of boxes in pixels."""
    reason = f"{coding.input_size} is assumed, as the tensors do not show the size; give --input-size"
    if (coding.in_pixels and not is_shown) or (isinstance(coding.anchors, YoloAnchors) and not is_shown):
        draft.doubt("model.input_size", reason, "not_in_tensors", "setting")
    else:
        draft.mark("model.input_size", reason, "not_in_tensors")


def note_evidence(draft: Draft, best: Trial, why_resize: str) -> None:
    """Add why the best trial won, and mark what tensors cannot show."""
    coding, frames = best.coding, plural(len(best.reading.samples), "frame")
    draft.header = f"Worked out from the tensors of {frames}. CHECK marks what they cannot show."
    if coding.preset:
        draft.header += f"\nThe preset {coding.preset} fits them."
    draft.comments["decode"] = _evidence(best)
    if best.is_decoded and not best.in_grid_order:
        reason = f"{best.config.decode.format} is assumed, as usual; such rows cannot show if x or y comes first"
        draft.mark("decode.format", reason, "not_in_tensors")
    if coding.source:
        draft.mark("anchors", f"{coding.source}; tensors cannot show custom sizes exactly", "usual_for_values")
    usual = f"as in the preset {coding.preset}" if coding.preset else "as usual for this kind of detector"
    reason = f"{lookup(draft.tree, 'model.resize')} is assumed ({why_resize or usual})"
    draft.mark("model.resize", f"{reason}; it must be the way that the photos were resized", "not_in_tensors")
    draft.mark("nms", f"the method and thresholds are assumed, {usual}", "not_in_tensors")
    if lookup(draft.tree, "scores.background") == 0:
        offset = lookup(draft.tree, "scores.class_offset") or 0
        reason = f"the first class is assumed to have the number {offset + 1}"
        draft.assume("scores.class_offset", offset, reason, "not_in_tensors")


def _evidence(best: Trial) -> str:
    evidence = best.evidence
    line = f"{evidence.inside:.0%} of the best boxes' area lies inside the input"
    if not best.has_support:
        return line
    return f"the rows that see one object agree on its box with a mean IoU of {evidence.agreement:.2f}; {line}"
