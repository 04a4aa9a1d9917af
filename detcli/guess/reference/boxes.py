"""The coding and the resize mode under which the traced rows give the reference's boxes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import get_args

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.decode import Distance
from detcli.config.schema import Model, Resize, Rounding
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.decode.codes import Coder
from detcli.guess.boxes.agreement import photo_stretch, unit_of
from detcli.guess.boxes.coding import BoxCoding, Coders, with_rounded_anchors, with_whole_steps
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.boxes.sizes import estimate_sizes, tidy_estimates
from detcli.guess.reference.regress import KnownBoxes, SolvedAnchors, solve_anchors, solve_distances, solve_factors
from detcli.guess.reference.targets import EXACT, Targets, boxes_of
from detcli.guess.reference.tracing import TracedRows
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.rows import TopRows

# By how many times a later fit's error must be less than the best so far. The more freedom, the more it needs.
_MARGIN, _FOR_A_DETAIL, _FOR_SCALES, _FOR_ROUNDED_ANCHORS, _FOR_OWN_SIZES = 1.15, 1.3, 1.5, 2, 3
_GOOD = 0.03  # an error, as a share of a box's side, that a published coding reaches on an inexact reference
_DISTANCES = 6  # of their codings, from which a unit and a shift are solved
_EXACT = 1.2 * EXACT
# Solved sizes move by at most this share, and the error grows by at most this
_ROUNDING, _COST_OF_ROUNDING = 0.05, 1.25


class BoxFit(msgspec.Struct, frozen=True, eq=False):
    coding: BoxCoding
    model: Model
    error: float  # of a side, as a share of the box
    boxes: Array
    coder: Coder
    solved: SolvedAnchors | None = None


class BoxSolver:
    """Fits are made from the simplest up, and a later one leads only if it fits clearly better."""

    def __init__(self, reading: Reading, traced: TracedRows) -> None:
        self.config, self.model, self.traced, self.frames = reading.config, reading.config.model, traced, reading.frames
        self.image_sizes = [sample.image_size for sample in reading.samples]
        self.rows, self.width = self.frames[0].codes.shape
        self.coders = Coders(reading)
        self.best: BoxFit | None = None
        self._targets: dict[Model, Targets] = {}

    def solve(self, codings: Sequence[BoxCoding], pyramids: Sequence[Pyramid]) -> BoxFit | None:
        for coding in codings:
            self._try(coding, self._models(coding.input_size), _MARGIN)
            if self._exact:
                return self.best
        self._refine()
        published = self.best
        for coding in [each for each in codings if isinstance(each.decode, Distance)][:_DISTANCES]:
            self._solve_factors(coding, solve_distances)
        if self.width == 4 and not self.config.tensors.has("sizes"):
            for coding in dict.fromkeys([codings[0], self.best.coding if self.best else codings[0]]):
                self._solve_factors(coding, solve_factors)
            for order, pyramid in enumerate(pyramids):
                if order >= 3 and self.best and self.best.error < _GOOD:
                    break
                for model in self._models(pyramid.input_size):
                    self._solve_anchors(pyramid, model, None)
            self._refine()
        return self._completed(published)

    @property
    def _exact(self) -> bool:
        return self.best is not None and self.best.error < _EXACT

    def targets(self, model: Model) -> Targets:
        if model not in self._targets:
            self._targets[model] = Targets.of(self.traced, model, self.image_sizes)
        return self._targets[model]

    def _models(self, size: Size) -> Iterator[Model]:
        for resize in dict.fromkeys((self.model.resize, *get_args(Resize))):
            rounding = self.model.rounding if resize == self.model.resize else "none"
            yield replace(self.model, input_size=size, resize=resize, rounding=rounding)

    def _try(
        self, coding: BoxCoding, models: Iterable[Model], margin: float, solved: SolvedAnchors | None = None
    ) -> float:
        """Return the coding's least error under any of the models."""
        coder, least = self.coders.coder(coding, self.config, self.rows), np.inf
        if coder is None or not coding.goes_with(self.config):
            return least
        boxes = boxes_of(self.traced, coder, coding.input_size)
        if coding.in_photo:  # these are the same under any resize mode
            boxes = boxes * np.tile(photo_stretch(coding.input_size, self.image_sizes), 2)[self.traced.frames, None]
        for model in models:
            error = self.targets(replace(model, resize="stretch") if coding.in_photo else model).error(boxes)
            least = min(least, error)
            exact = error < _EXACT and not self._exact and margin < np.inf
            if self.best is None or exact or error * margin < self.best.error:
                self.best = BoxFit(coding, model, error, boxes, coder, solved)
        return least

    def _refine(self) -> None:
        """Try the small things: how a letterbox is rounded, the anchors' steps, and whether they are rounded."""
        if self.best is None or self._exact:
            return
        best = self.best  # as it is before these
        roundings = () if best.model.resize == "stretch" else get_args(Rounding)
        for rounding in roundings:
            model = replace(best.model, rounding=rounding)
            self._try(best.coding, [model], _FOR_A_DETAIL, best.solved)
            if best.solved:
                self._solve_anchors(best.solved.pyramid, model, best.boxes)
        if best.solved:
            self._solve_anchors(best.solved.pyramid, self.best.model, self.best.boxes)
        if stepped := with_whole_steps(best.coding):
            self._try(stepped, [self.best.model], _FOR_A_DETAIL)
        if rounded := with_rounded_anchors(best.coding):
            self._try(rounded, [self.best.model], _FOR_ROUNDED_ANCHORS)

    def _solve_factors(
        self, coding: BoxCoding, solve: Callable[[KnownBoxes, BoxCoding, Coder], Iterable[BoxCoding]]
    ) -> None:
        coder = self.coders.coder(coding, self.config, self.rows)
        if self._exact or coder is None or not len(coder.centres):
            return
        for model in self._models(coding.input_size):
            pairs = KnownBoxes(*self.targets(model).pairs(None))
            for other in solve(pairs, coding, coder):
                self._try(other, [model], _FOR_SCALES)

    def _solve_anchors(self, pyramid: Pyramid, model: Model, boxes: Array | None) -> None:
        pairs = KnownBoxes(*self.targets(model).pairs(boxes))
        if self._exact or not len(pairs.rows):
            return
        for solved in solve_anchors(pairs, pyramid):
            # Sizes of its own let a solution fit noise, so it must do much better than a coding that fits well.
            published = self.best is not None and self.best.solved is None and self.best.error < _GOOD
            self._try(solved.coding(), [model], _FOR_OWN_SIZES if published else _MARGIN, solved)
        if self.best and self.best.solved and not self._exact:
            clipped = replace(self.best.solved, clip=True)
            self._try(clipped.coding(), [self.best.model], _FOR_A_DETAIL, clipped)

    def _completed(self, published: BoxFit | None) -> BoxFit | None:
        """Round solved sizes as far as the fit allows, and estimate those that no box used."""
        if self.best is None or self.best.solved is None:
            return self.best
        best, solved = self.best, self.best.solved
        for tolerance in (6 * best.error, 2 * best.error, best.error / 2, 1e-6):
            rounded = solved.rounded(min(tolerance, _ROUNDING))
            if self._try(rounded.coding(), [best.model], np.inf) < _COST_OF_ROUNDING * best.error:
                break
        unseen, theirs = np.isnan(rounded.sizes[:, 0]), self._sizes_of(published, solved.pyramid)
        if theirs is not None and (abs(theirs / rounded.sizes - 1) < 1e-2).all(axis=1).sum() > (~unseen).sum() / 2:
            sizes = np.where(unseen[:, None], theirs.round(2), rounded.sizes)
        else:
            sizes = estimate_sizes(TopRows.of(self.frames, 150), solved.pyramid, solved.decode, rounded.sizes)
            sizes = tidy_estimates(sizes, unseen)
        coding = rounded.coding(sizes)
        return replace(best, coding=coding, coder=self.coders.coder(coding, self.config, self.rows) or best.coder)

    def _sizes_of(self, box_fit: BoxFit | None, pyramid: Pyramid) -> Array | None:
        """Return the size that a coding gives each of a pyramid's shapes, in input pixels."""
        coder = self.coders.coder(box_fit.coding, self.config, self.rows) if box_fit else None
        if box_fit is None or coder is None or not len(coder.centres):
            return None
        sizes = np.zeros((sum(pyramid.per_cell), 2))
        np.maximum.at(sizes, pyramid.places(np.arange(self.rows)).shapes, coder.centres[:, 2:])
        size = pyramid.input_size
        scaled: Array = sizes / unit_of(coder, box_fit.coding.input_size) * (size.width, size.height)
        return scaled
