"""A guessed config as a draft: the evidence beside each choice, the close rivals, and what is only assumed."""

from collections.abc import Sequence

from msgspec.structs import replace

from detcli.config.anchors import YoloAnchors
from detcli.config.changes import changes, plain
from detcli.config.flow import flow
from detcli.config.overrides import Tree
from detcli.config.schema import Config, Preprocess
from detcli.errors import plural
from detcli.guess import thresholds
from detcli.guess.boxes.coding import BoxCoding
from detcli.guess.search.ranking import Ranking, Rival
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.reading import Reading
from detcli.importers.draft import Draft, lookup
from detcli.importers.notes import Note, NoteCode

_SETTLE = "--reference settles it"


def draft_from(config: Config, reading: Reading, coding: BoxCoding) -> Draft:
    """Return a draft with what the shapes and the columns' values show."""
    if isinstance(config.anchors, YoloAnchors) and reading.grids:
        config = replace(config, anchors=replace(config.anchors, order="anchor"))  # a grid's axes show the order
    draft = Draft(tree=(tree := _spelled_out(config)))
    draft.comments |= {key: text for key, text in reading.comments.items() if lookup(tree, key) is not None}
    draft.unknown |= {key: note for key, note in reading.doubts.items() if lookup(tree, key) is not None}
    if coding.pyramid:
        draft.comments["anchors"] = f"{reading.rows:,} rows = {coding.pyramid} (across x down x anchors in a cell)"
    assumed = {
        "preprocess": Note("not_in_tensors", f"tensors cannot show it; this is that of the preset {coding.preset}"),
        "model.labels": Note("not_in_tensors", "assumed from the number of classes alone"),
        "keypoints": Note("usual_for_values", "the coding under which these columns lie best on their boxes"),
        "masks": Note("not_in_tensors", "tensors cannot show where masks are cropped; this is Ultralytics 8.4's way"),
    }
    draft.unknown |= {key: note for key, note in assumed.items() if lookup(tree, key)}
    if config.tensors.has("angle"):
        reason = "the usual coding for angles of this range"
        draft.assume("angle", {"unit": "radians"} | plain(config.angle), reason, "usual_for_values")
    if config.tensors.objectness or config.scores.combine != "product":
        reason = f"tensors cannot show how the two scores combine; {_SETTLE}"
        rivals = [{"scores.combine": "product"}] if config.scores.combine != "product" else []
        draft.assume("scores.combine", plain(config.scores.combine), reason, "not_in_tensors", rivals=rivals)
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


def note_input_size(draft: Draft, coding: BoxCoding) -> None:
    reason = "the size that fits the boxes' pixels" if coding.in_pixels else "the tensors show at most its shape"
    draft.mark("model.input_size", f"{reason}; give --input-size if you know it", "not_in_tensors")


def note_evidence(draft: Draft, best: Trial, ranking: Ranking, why_resize: str) -> None:
    """Add why the best trial won, and mark all that only a reference can settle."""
    coding, frames = best.coding, plural(len(best.reading.samples), "frame")
    draft.header = f"Worked out from the tensors of {frames}. CHECK marks what they cannot show."
    if coding.preset:
        draft.header += f"\nThe preset {coding.preset} fits them."
    has_rivals = best.has_support or best.is_decoded
    _note_decode(draft, best, ranking.rivals(best, thresholds.CLOSE_RIVAL)[:3] if has_rivals else [])
    if coding.estimated:
        scale = "; even their common scale is assumed" if isinstance(coding.anchors, YoloAnchors) else ""
        reason = f"{coding.source}, which can be far off for shapes that saw little{scale}; {_SETTLE}"
        draft.mark("anchors", reason, "estimated_anchors")
    elif coding.source:
        reason = f"{coding.source}; they fit, but tensors cannot show custom sizes exactly"
        draft.mark("anchors", reason, "usual_for_values")
    usual = (
        f"this is that of the preset {coding.preset}" if coding.preset else "this is usual for this kind of detector"
    )
    code: NoteCode = "usual_for_values" if why_resize else "not_in_tensors"
    draft.mark("model.resize", f"tensors cannot show it; {why_resize or usual}; {_SETTLE}", code)
    draft.mark("nms", f"tensors cannot show it; {usual}; {_SETTLE}", "not_in_tensors")
    if lookup(draft.tree, "scores.background") == 0:
        offset = lookup(draft.tree, "scores.class_offset") or 0
        reason = f"the first class is usually numbered {offset + 1}; {_SETTLE}"
        draft.assume("scores.class_offset", offset, reason, "not_in_tensors")


def _note_decode(draft: Draft, best: Trial, rivals: Sequence[Rival]) -> None:
    evidence, close = best.evidence, [rival for rival in rivals if rival.lead < thresholds.CLOSE_RIVAL]
    line = f"{evidence.inside:.0%} of the best boxes' area lies inside the input"
    if best.has_support:
        line = f"the rows that see one object agree on its box with a mean IoU of {evidence.agreement:.2f}; {line}"
    lines = [f"{'close' if rival in close else 'next'}: {_difference(best, rival.trial)}" for rival in rivals]
    draft.comments["decode"] = "\n".join([line, *lines])
    if best.is_decoded and not best.in_grid_order:
        reason = f"the rows follow no grid, so their format and the order of x and y are assumed; {_SETTLE}"
        draft.mark(
            "decode", reason, "not_in_tensors", rivals=[changes(best.config, each.trial.config) for each in close]
        )
    elif not best.is_decoded and (not best.has_support or best.config.tensors.has("sizes")):
        reason = f"no rows repeat each other's boxes, so this is only the usual decode; {_SETTLE}"
        draft.mark("decode", reason, "boxes_unchecked")
    elif best.box_faults:
        fault = best.box_faults[0]
        draft.mark("decode", f"this fits best, but {fault.message}; {_SETTLE}", "poor_fit", finding=fault.code)
    elif close:
        others = [changes(best.config, rival.trial.config) for rival in close]
        draft.mark(
            "decode", f"another config fits these frames nearly as well; {_SETTLE}", "close_rival", rivals=others
        )


def _difference(best: Trial, other: Trial) -> str:
    fix = {key: value for key, value in changes(best.config, other.config).items() if key != "compat"}
    text = ", ".join(f"{key}={flow(value)}" for key, value in fix.items())
    return text if len(text) < 100 else other.coding.source or f"the grids {other.coding.pyramid}"
