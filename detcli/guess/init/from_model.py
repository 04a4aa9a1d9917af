"""What a model's graph proves, as the start of a config."""

from detcli.config.loading import build_config
from detcli.guess import known
from detcli.guess.boxes.families import family_of
from detcli.importers.draft import Draft, lookup
from detcli.importers.saving import arrays_on_disk
from detcli.models.proof import Prover


def with_usual_settings(draft: Draft, prover: Prover) -> None:
    """Assume what neither the graph nor the description holds, from the family of the model's decode."""
    heads = (prover.oracle and prover.cut().draft) or draft
    with arrays_on_disk(heads) as paths:
        config = build_config(heads.tree, paths)
    if not lookup(draft.tree, "model.resize"):
        resize = "stretch" if prover.tail.queries else family_of(config.decode).resize
        draft.assume("model.resize", resize, "the graph does not hold it; this is usual for its kind.", "not_in_graph")
    if prover.oracle and not lookup(draft.tree, "model.labels"):
        classes = prover.oracle.rows.classes.tolist()
        classes = classes[1:] if len(classes) == known.COCO_CATEGORIES else classes
        if len(classes) in known.LABELS:
            draft.set("model.label_offset", -classes[0] or None)
            draft.assume("model.labels", known.LABELS[len(classes)], "assumed from the number of classes alone.")
