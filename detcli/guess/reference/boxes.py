"""The recipe and the resize mode under which the traced rows give the reference's boxes."""

from collections.abc import Iterator, Sequence
from typing import get_args

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Config, Model, Resize, Rounding
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.decode.codes import Coder
from detcli.guess.boxes.families import Coders, Recipe, with_rounded_anchors
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.boxes.sizes import estimate_sizes, tidy_estimates
from detcli.guess.reference.regress import Known, Solved, solve_anchors, solve_factors
from detcli.guess.reference.targets import EXACT, Targets, boxes_of
from detcli.guess.reference.trusted import Sources
from detcli.guess.search.agreement import unit_of
from detcli.guess.tensors.rows import FrameRows, TopRows


class Trial(msgspec.Struct, frozen=True, eq=False):
    recipe: Recipe
    model: Model
    error: float  # of a side, as a share of the box
    boxes: Array
    coder: Coder
    solved: Solved | None = None


class BoxSolver:
    """Trials are made from the simplest up, and a later one leads only if it fits clearly better."""

    def __init__(
        self, config: Config, sources: Sources, readouts: Sequence[FrameRows], image_sizes: Sequence[Size | None]
    ) -> None:
        self.config = config
        self.model, self.sources, self.readouts, self.image_sizes = config.model, sources, readouts, image_sizes
        self.rows, self.width = readouts[0].codes.shape
        self.coders = Coders()
        self.best: Trial | None = None
        self._targets: dict[Model, Targets] = {}

    def solve(self, recipes: Sequence[Recipe], pyramids: Sequence[Pyramid]) -> Trial | None:
        for recipe in recipes:
            self._try(recipe, self._models(recipe.input_size), 1.15)
            if self._exact:
                return self.best
        self._refine()
        named = self.best
        if self.width == 4 and not self.config.tensors.has("sizes"):
            for recipe in dict.fromkeys([recipes[0], self.best.recipe if self.best else recipes[0]]):
                self._solve_factors(recipe)
            for order, pyramid in enumerate(pyramids):
                if order >= 3 and self.best and self.best.error < 0.03:
                    break
                for model in self._models(pyramid.input_size):
                    self._solve_anchors(pyramid, model, None)
            self._refine()
        return self._completed(named)

    @property
    def _exact(self) -> bool:
        return self.best is not None and self.best.error < 1.2 * EXACT

    def targets(self, model: Model) -> Targets:
        if model not in self._targets:
            self._targets[model] = Targets.of(self.sources, model, self.image_sizes)
        return self._targets[model]

    def _models(self, size: Size) -> Iterator[Model]:
        for resize in dict.fromkeys((self.model.resize, *get_args(Resize))):
            rounding = self.model.rounding if resize == self.model.resize else "none"
            yield replace(self.model, input_size=size, resize=resize, rounding=rounding)

    def _try(self, recipe: Recipe, models: Iterator[Model], margin: float, solved: Solved | None = None) -> float:
        """Return the recipe's least error under any of the models."""
        coder, least = self.coders(recipe, self.config, self.rows), np.inf
        if coder is None:
            return least
        boxes = boxes_of(self.sources, coder, recipe.input_size)
        for model in models:
            error = self.targets(model).error(boxes)
            least = min(least, error)
            exact = error < 1.2 * EXACT and not self._exact and margin < np.inf
            if self.best is None or exact or error * margin < self.best.error:
                self.best = Trial(recipe, model, error, boxes, coder, solved)
        return least

    def _refine(self) -> None:
        """Try the small things: how a letterbox is rounded, and whether the anchors are."""
        if self.best is None or self._exact:
            return
        leader = self.best
        for rounding in get_args(Rounding) if leader.model.resize != "stretch" else ():
            model = replace(leader.model, rounding=rounding)
            self._try(leader.recipe, iter([model]), 1.3, leader.solved)
            if leader.solved:
                self._solve_anchors(leader.solved.pyramid, model, leader.boxes)
        if leader.solved:
            self._solve_anchors(leader.solved.pyramid, self.best.model, self.best.boxes)
        for recipe in with_rounded_anchors(leader.recipe):
            self._try(recipe, iter([self.best.model]), 2)

    def _solve_factors(self, recipe: Recipe) -> None:
        coder = self.coders(recipe, self.config, self.rows)
        if self._exact or coder is None or not len(coder.centres):
            return
        for model in self._models(recipe.input_size):
            known = Known(*self.targets(model).pairs(None))
            for other in solve_factors(known, recipe, coder) if len(known.rows) else ():
                self._try(other, iter([model]), 1.5)

    def _solve_anchors(self, pyramid: Pyramid, model: Model, boxes: Array | None) -> None:
        known = Known(*self.targets(model).pairs(boxes))
        if self._exact or not len(known.rows):
            return
        for solved in solve_anchors(known, pyramid):
            # Sizes of its own let a solution fit noise, so it must do much better than a recipe that fits well.
            named = self.best is not None and self.best.solved is None and self.best.error < 0.03
            self._try(solved.recipe(), iter([model]), 3 if named else 1.15, solved)
        if self.best and self.best.solved and not self._exact:
            clipped = replace(self.best.solved, clip=True)
            self._try(clipped.recipe(), iter([self.best.model]), 1.3, clipped)

    def _completed(self, named: Trial | None) -> Trial | None:
        """Round solved sizes as far as the fit allows, and estimate those that no box used."""
        if self.best is None or self.best.solved is None:
            return self.best
        best, solved = self.best, self.best.solved
        for tolerance in (6 * best.error, 2 * best.error, best.error / 2, 1e-6):
            rounded = solved.rounded(min(tolerance, 0.05))
            if self._try(rounded.recipe(), iter([best.model]), np.inf) < 1.25 * best.error:
                break
        unseen, theirs = np.isnan(rounded.sizes[:, 0]), self._sizes_of(named, solved.pyramid)
        if theirs is not None and (abs(theirs / rounded.sizes - 1) < 0.01).all(axis=1).sum() > (~unseen).sum() / 2:
            sizes = np.where(unseen[:, None], theirs.round(2), rounded.sizes)
        else:
            sizes = estimate_sizes(TopRows.of(self.readouts, 150), solved.pyramid, solved.decode, rounded.sizes)
            sizes = tidy_estimates(sizes, unseen)
        recipe = rounded.recipe(sizes)
        return replace(best, recipe=recipe, coder=self.coders(recipe, self.config, self.rows) or best.coder)

    def _sizes_of(self, trial: Trial | None, pyramid: Pyramid) -> Array | None:
        """Return the size that a recipe gives each of a pyramid's shapes, in input pixels."""
        coder = self.coders(trial.recipe, self.config, self.rows) if trial else None
        if trial is None or coder is None or not len(coder.centres):
            return None
        sizes = np.zeros((sum(pyramid.per_cell), 2))
        np.maximum.at(sizes, pyramid.places(np.arange(self.rows)).shapes, coder.centres[:, 2:])
        size = pyramid.input_size
        scaled: Array = sizes / unit_of(coder, trial.recipe.input_size) * (size.width, size.height)
        return scaled
