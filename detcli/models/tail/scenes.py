"""Probes for a tail that chooses among rows. Every row's scores are near 0, but for some rows that are lit."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from detcli.core.arrays import Array, Indices
from detcli.models.graphs.graph import Arrays
from detcli.models.tail.oracle import Oracle
from detcli.models.tail.rows import Rows

FLOOR = 1e-4  # lower scores count as dark
_DARK = -30.0  # a logit
_BRIGHTEST = 4.0  # likewise; higher ones round to equal scores
_FEW_CLASSES = 3  # and the last. Only these are lit where many boxes of one class are to overlap
_LARGEST_CODE = 3.0
_LARGEST_BIN = 15.0  # so that a few bins win, and boxes differ in size
_MOST_CANDIDATES = 3000  # that a model with few rows is to have, so that its caps show
_CONFIDENT = 0.85


class Crowd(Struct, frozen=True):
    rows: int
    dimmest: float  # logit
    is_packed: bool  # around one place and of a few classes, or else from all over the input and of all classes


class Scene(Struct, frozen=True, eq=False):
    """A probe's candidates, best first, and what the tail made of them."""

    view: Arrays  # for the reference
    rows: Indices
    columns: Indices
    values: Arrays  # [candidates, values] of each quantity
    outputs: Arrays


class Lighting:
    """A softmax is dark only if its background is bright. `bright` is that channel's place among a row's scores."""

    def __init__(self, oracle: Oracle, rows: Rows, bright: int | None) -> None:
        """`rows` reads the reference with every score column as a class."""
        self._oracle, self._rows, tail = oracle, rows, oracle.tail
        self._numbers = oracle.row_numbers(tail.example)
        # For each channel: its logit in a dark row, and the chance that it is lit, with few classes and with all.
        self._dark, self._few, self._all = np.zeros((3, len(oracle.tracer.owners)), np.float32)
        per_row = max(_MOST_CANDIDATES / len(oracle.cells), 1)
        for channels in oracle.score_channels():
            self._dark[channels], self._all[channels] = _DARK, min(per_row / len(channels), 0.5)
            self._few[[*channels[:_FEW_CLASSES], channels[-1]]] = self._all[channels[0]] = 0.5
            if bright is not None:
                self._dark[channels[bright]] = -_DARK
        highest = rows.decoded(self._view(self._darkened(tail.probe(0), np.empty(0, int))), "scores").max(axis=0)
        self.background = np.flatnonzero(highest > _CONFIDENT).tolist()
        self.glow = float(np.delete(highest, self.background).max(initial=0))  # what is left of the classes

    def _view(self, probe: Arrays) -> Arrays:
        reference = self._oracle.reference
        return reference.view(self._oracle.tail.run(probe, reference.names))

    def _draw(self, seed: int, dimmest: float, chances: Array) -> Arrays:
        """Return a probe in which every row is lit. Codes are positive, so that no box of distances is flipped."""
        tail, generator = self._oracle.tail, np.random.default_rng(seed)
        has_bins = self._oracle.box_channels > 5
        probe = tail.probe(seed) if tail.queries else tail.probe(seed, 0, _LARGEST_BIN if has_bins else _LARGEST_CODE)
        for name, channels in self._oracle.tracer.channels.items():
            if self._dark[channels].any():
                draws = generator.random(probe[name].shape, np.float32) / np.maximum(chances[channels], 1e-9)
                logits = np.where(draws < 1, dimmest + draws * (_BRIGHTEST - dimmest), _DARK)
                probe[name] = np.where(self._dark[channels], logits, probe[name]).astype(np.float32)
        return probe

    def _darkened(self, probe: Arrays, lit: Indices) -> Arrays:
        is_lit = np.zeros(len(self._oracle.cells) + 1, bool)
        is_lit[lit] = True
        darkened = {}
        for name, channels in self._oracle.tracer.channels.items():
            stays = is_lit[self._numbers[name].astype(np.int32)] | (self._dark[channels] == 0)
            darkened[name] = np.where(stays, probe[name], self._dark[channels])
        return darkened

    def _class_scores(self, view: Arrays) -> Array:
        scores = self._rows.decoded(view, "scores")
        scores[:, self.background] = 0
        return scores

    def _usable(self, scores: Array) -> Indices:
        """Return the rows whose scores tie with no other, since frameworks leave the order of ties open."""
        rows, columns = np.nonzero(scores > FLOOR)
        _, which, counts = np.unique(scores[rows, columns].round(7), return_inverse=True, return_counts=True)
        return np.setdiff1d(rows, rows[counts[which] > 1])

    def _scene(self, probe: Arrays, lit: Indices) -> Scene:
        tail, probe = self._oracle.tail, self._darkened(probe, lit)
        view = self._view(probe)
        scores = self._class_scores(view)
        at, columns = np.nonzero(scores[lit] > FLOOR)
        order = np.argsort(-scores[lit[at], columns])
        rows, columns = lit[at][order], columns[order]
        others = [quantity for quantity in self._rows.quantities if quantity not in ("scores", "prototypes")]
        values: Arrays = {quantity: self._rows.decoded(view, quantity)[rows] for quantity in others}
        values["scores"] = scores[rows, columns, None]
        outputs = {name: array for name, array in tail.finish(probe).items() if name in tail.finished}
        return Scene(view, rows, columns, values, outputs)

    def singles(self, count: int) -> Iterator[Scene]:
        """Yield scenes of one confident row each, of several classes. Where it can be, a row has only one class."""
        probe = self._draw(1, 0, self._few)
        scores = self._class_scores(self._view(probe))
        rows = np.random.default_rng(1).permutation(self._usable(scores))
        rows = rows[scores[rows].max(axis=1) > _CONFIDENT]
        alone = rows[(scores[rows] > FLOOR).sum(axis=1) == 1]
        rows = alone if len(alone) >= count else rows
        rows = rows[np.argsort(scores[rows].argmax(axis=1), kind="stable")]
        for at in np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int):
            yield self._scene(probe, rows[at : at + 1])

    def crowded(self, seed: int, crowd: Crowd) -> Scene:
        probe = self._draw(seed, crowd.dimmest, self._few if crowd.is_packed else self._all)
        view = self._view(probe)
        rows = np.random.default_rng(seed).permutation(self._usable(self._class_scores(view)))
        if crowd.is_packed and len(rows):
            boxes = self._rows.decoded(view, "boxes")[rows]
            rows = rows[np.argsort(np.abs(boxes - boxes[0]).sum(axis=1))]
        return self._scene(probe, rows[: crowd.rows])
