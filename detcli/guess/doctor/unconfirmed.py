"""What the frames do not confirm in a config that has no fault. To be `likely`, each part needs evidence of its own."""

from collections.abc import Iterator

import numpy as np

from detcli.config.schema import Config
from detcli.core.arrays import sigmoid
from detcli.core.tensors.heads import read
from detcli.guess import thresholds
from detcli.guess.boxes.edges import is_clearly_more
from detcli.guess.boxes.extras import KeypointFit
from detcli.guess.boxes.families import family_of
from detcli.guess.checks.extras import unread_columns
from detcli.guess.checks.findings import Finding, Fix
from detcli.guess.search.trial import Trial


def unconfirmed(config: Config, trial: Trial) -> Iterator[Finding]:
    reading = trial.reading
    if unread := unread_columns(config, reading):
        yield Finding.warning("columns_unread", columns=unread)
    usual = family_of(config.decode).usual_combine(config, reading.columns)
    is_usual = config.scores.combine in ("product", usual) or config.tensors.keypoints
    if reading.heads.objectness and not is_usual:
        yield Finding.warning("combine_unconfirmed")
    yield from filter(None, (check(config, trial) for check in (_of_boxes, _of_format, _of_classes, _of_keypoints)))


def _of_boxes(config: Config, trial: Trial) -> Finding | None:
    evidence = trial.evidence
    if trial.is_final and evidence.top.best_score > thresholds.FAINT:
        return Finding.warning("final_rows_unconfirmed")
    if trial.in_grid_order and trial.is_convincing:  # the boxes lie on their cells
        return None
    if not trial.has_support or evidence.support < thresholds.FIRM_SUPPORT:
        return Finding.warning("boxes_unconfirmed", score=thresholds.CONFIDENT)
    if trial.box_faults:
        return None
    if evidence.agreement < thresholds.USUAL:
        return Finding.warning("rows_disagree", iou=evidence.agreement)
    if config.tensors.has("sizes") and not trial.is_decoded:
        return Finding.warning("heat_map_unconfirmed")
    return _of_anchor_sizes(trial) if family_of(config.decode).has_anchor_sizes else None


def _of_format(config: Config, trial: Trial) -> Finding | None:
    """Rows that follow no grid fit several formats, so only the likeliest needs no other evidence."""
    if not (trial.is_decoded and trial.decoded) or trial.in_grid_order:
        return None
    likeliest = trial.decoded.codings(config.model.input_size)[0].decode
    keys = ("format", "unit") if trial.decoded.photos is not None else ("format",)  # only their sizes show a unit
    fix: Fix = {
        f"decode.{key}": value for key in keys if (value := getattr(likeliest, key)) != getattr(config.decode, key)
    }
    return Finding.warning("usual_fits_too", fix) if fix else None


def _of_anchor_sizes(trial: Trial) -> Finding | None:
    """The shapes' agreement shows their ratios, and the input's edges their common scale."""
    if (between := trial.evidence.between_shapes or 1) < thresholds.SHAPES_AGREE:
        return Finding.warning("shapes_agree_poorly", iou=between)
    own = max(map(trial.edges.share, thresholds.RIGHT_AT_EDGES))
    factor = max(thresholds.WRONG_AT_EDGES, key=trial.edges.share)
    return (
        Finding.warning("sizes_miss_edge", factor=factor) if is_clearly_more(trial.edges.share(factor), own) else None
    )


def _of_classes(config: Config, trial: Trial) -> Finding | None:
    """A row that sees an object is sure of one class. Keypoints, or logits that need a softmax, give it several."""
    reading, top = trial.reading, trial.evidence.top
    is_free = reading.heads.score_columns > 1 and config.scores.activation != "softmax" and not config.scores.background
    if not (is_free and (sure := top.scores >= thresholds.CONFIDENT).any()):
        return None
    scores = reading.top_values(lambda arrays, rows: read(reading.heads.scores, arrays, rows))[sure]
    scores = sigmoid(scores) if config.scores.activation == "sigmoid" else scores
    second = float(np.median(np.sort(scores, axis=1)[:, -2]))
    return Finding.warning("several_classes", score=second) if second > thresholds.SECOND_CLASS else None


def _of_keypoints(config: Config, trial: Trial) -> Finding | None:
    """The best known coding may not be the model's. The rows of one object then disagree on its points."""
    if config.keypoints is None or trial.is_decoded or trial.faults:
        return None
    fit = KeypointFit(config, trial.reading, trial.evidence)
    is_poor = len(fit.pairs.first) >= thresholds.SUPPORT and fit.score(config.keypoints) < thresholds.POINTS_AGREE
    return Finding.warning("keypoints_disagree") if is_poor else None
