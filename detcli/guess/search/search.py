"""The one search: for each reading of the tensors, the recipe under which the best rows agree most on their boxes.

`init` runs it with no start. `doctor` starts it from the user's config, and pays for each key that it changes.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.anchors import YoloAnchors
from detcli.config.loading import override
from detcli.config.schema import Config
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.guess import thresholds
from detcli.guess.boxes import calibrate, extras
from detcli.guess.boxes.decoded import find_decoded
from detcli.guess.boxes.families import Coders, Recipe, goes_with, other_decodes, unsuited, usual_recipes
from detcli.guess.boxes.grids import Likeness, find_pyramids, input_sizes, pyramid_of
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.boxes.sizes import estimated_recipes
from detcli.guess.checks.faults import check_reading
from detcli.guess.facts import Facts
from detcli.guess.findings import distance
from detcli.guess.init.defaults import preset_recipes
from detcli.guess.search import edits
from detcli.guess.search.agreement import Evidence
from detcli.guess.search.trial import Trial, errors
from detcli.guess.tensors.columns import are_probabilities
from detcli.guess.tensors.quantization import requantized, typos_undone
from detcli.guess.tensors.reading import Reading

_FINALISTS = 16  # that are compared with boxes of one size


class Ranking:
    """The recipes that were tried on one reading. `start` is the config to which changes are counted."""

    def __init__(
        self, reading: Reading, facts: Facts, presets: Mapping[str, Config], start: Config | None = None
    ) -> None:
        self.reading, self.facts, self.presets, self.start = reading, facts, presets, start
        self.decoded = find_decoded(reading) if reading.samples else None
        self.coders = Coders()
        self._tried: dict[object, Trial | None] = {}
        self._edited: set[int] = set()
        self._sound: dict[object, bool] = {}

    def trial(self, recipe: Recipe, usual: bool = False, base: Config | None = None) -> Trial | None:
        """Weigh a recipe on the reading's config, or on a `base` with another quantization or angle. None: no fit."""
        base = base or self.reading.config
        key = (recipe.input_size, recipe.anchors, recipe.decode, base.tensors, base.angle, base.keypoints)
        known = self._tried.get(key)
        if key not in self._tried or (known and usual and (not known.usual or recipe.penalty < known.recipe.penalty)):
            self._tried[key] = self._weigh(recipe, usual, base)
        return self._tried[key]

    def _weigh(self, recipe: Recipe, usual: bool, base: Config) -> Trial | None:
        reading, stated = self.reading, str(self.facts.stated("decode.type") or "").lower()
        in_rows = recipe
        if isinstance(recipe.anchors, YoloAnchors) and reading.grids:  # a grid's axes show the order of its rows
            in_rows, recipe = (
                replace(recipe, anchors=replace(recipe.anchors, order=order)) for order in ("cell", "anchor")
            )
        coder = self.coders(in_rows, base, reading.rows)
        if coder is None or stated not in ("", recipe.decode.__struct_config__.tag) or not self._has_levels(in_rows):
            return None
        start = self.start and Recipe.of(self.start)
        is_start = start and (recipe.anchors, recipe.decode) == (start.anchors, start.decode)
        if not (is_start or goes_with(recipe.anchors, recipe.decode) or self.facts.stated("anchors.type")):
            return None
        try:
            config = recipe.applied_to(base)
        except ValueError:  # sections that do not go together
            return None
        penalty = recipe.penalty + unsuited(recipe, base)
        if self.start:
            penalty = max(penalty, penalty / 4)  # a preset's bonus counts for less beside the user's own config
            if not (usual or recipe.estimated):
                other_kind = type(recipe.decode) is not type(self.start.decode)
                penalty = thresholds.UNUSUAL + recipe.penalty / 4 + unsuited(recipe, base) * other_kind
            odd_size = any(side % 32 and side % 60 for side in (recipe.input_size.width, recipe.input_size.height))
            penalty += 0.02 * (odd_size and recipe.input_size not in self._likely_sizes)
            penalty += thresholds.KEY_PENALTY * min(distance(self.start, config), 3)
        anchors = self.coders.anchors(in_rows) if len(coder.centres) else None
        evidence = Evidence(reading.top_under(base), coder, recipe.input_size, anchors.levels if anchors else ())
        return Trial(config, reading, in_rows, evidence, self.decoded, penalty, usual)

    def fits(self, recipe: Recipe) -> bool:
        return self.coders(recipe, self.reading.config, self.reading.rows) is not None and self._has_levels(recipe)

    def _has_levels(self, recipe: Recipe) -> bool:
        anchors, own = self.coders.anchors(recipe), self.reading.levels
        if anchors is None or not anchors.levels or (len(own) == 1 and not self.reading.grids):
            return anchors is None or len(anchors) == self.reading.rows
        same_grids = self.reading.grids in ([], [level.grid for level in anchors.levels])
        return same_grids and [level.count for level in own] == [level.count for level in anchors.levels]

    @cached_property
    def own(self) -> Trial | None:
        """The reading's own config, if it is whole."""
        return self.trial(Recipe.of(self.reading.config)) if self.start else None

    @cached_property
    def pyramids(self) -> list[Pyramid]:
        """The sums of grids that the rows may be. With a start, its input size may be wrong."""
        reading, size = self.reading, self.facts.size
        if self.decoded and (self.decoded.in_order or self.decoded.by_score):
            return []
        shown = reading.levels if reading.grids else self.facts.levels
        if sum(level.grid.width * level.grid.height * level.per_cell for level in shown) == reading.rows:
            grids, per_cell = [level.grid for level in shown], [level.per_cell for level in shown]
            found = [pyramid_of(grids, per_cell, each) for each in dict.fromkeys([size, None if self.start else size])]
            return [pyramid for pyramid in found if pyramid.is_even]
        counts, gated = [level.count for level in reading.levels], reading.config.tensors.has("objectness")
        likeness = Likeness.of(reading.frames) if reading.samples else Likeness(None)
        found = find_pyramids(counts, size, likeness, gated)[: thresholds.PYRAMIDS]
        if self.start and (self.own is None or self.own.box_faults or self.own.levels_differ):
            found += find_pyramids(counts, None, likeness, gated)[:3]
        anchors = self.coders.anchors(self.own.recipe) if self.own else None
        if self.own and anchors and anchors.levels:
            found.insert(0, Pyramid(self.own.recipe.input_size, anchors.levels, anchors.anchor_major))
        return list(dict.fromkeys(found))

    def usual_recipes(self, decoded: list[Recipe], selected: bool) -> Iterator[Recipe]:
        reading, size = self.reading, self.facts.size
        shown = [each.input_size for each in self.pyramids if self.start or not size]
        sizes = list(dict.fromkeys([size, *shown] if size else shown))
        if self.pyramids or decoded:
            recipes = [*preset_recipes(reading, self.presets, sizes[:3], decoded, selected), *decoded]
            recipes += preset_recipes(reading, self.presets, [], [], selected) if self.start or not size else []
            yield from (recipe for recipe in recipes if self.pyramids or recipe.anchors is None)
        for order, pyramid in enumerate(self.pyramids):
            recipes = list(usual_recipes(pyramid, reading.config))
            # Only codes in pixels can show how large the input is.
            grids = [level.grid for level in pyramid.levels]
            for other in input_sizes(grids)[1:] if size is None else ():
                larger = usual_recipes(pyramid_of(grids, pyramid.per_cell, other, pyramid.anchor_major), reading.config)
                recipes += [each for each in larger if getattr(each.decode, "unit", "") == "pixels"]
            yield from (replace(recipe, penalty=recipe.penalty + 0.003 * order) for recipe in recipes)

    def run(self) -> "Ranking":
        size = self.facts.size or (self.pyramids[0].input_size if self.pyramids else None)
        if size and (stated := self.facts.anchors(size)):
            decode = decoders.Distance(bins=self.reading.bins)
            recipe = Recipe(input_size=size, anchors=stated.anchors, decode=decode, compat=stated.compat)
            self.coders.anchors(recipe)
            recipes = [recipe, *other_decodes(recipe)]
        else:
            decoded = list(self.decoded.recipes(self.facts.size)) if self.decoded else []
            recipes = list(self.usual_recipes(decoded, bool(self.decoded and self.decoded.selected)))
        for recipe in recipes:
            self._try_usual(recipe)
        if self.start:
            self._try_around(Recipe.of(self.reading.config))
        self._climb()
        if not self.facts.stated("anchors.type") and self._needs_estimates():
            for order, pyramid in enumerate(self.pyramids[:3]):
                for recipe in estimated_recipes(pyramid, self.reading):
                    self.trial(replace(recipe, penalty=recipe.penalty + 0.01 * order))
        return self

    def _try_usual(self, recipe: Recipe) -> None:
        """Sizes and distances are not negative, logarithms are not large, and a sigmoid is applied once."""
        config, top, decode = self.reading.config, self.reading.top, recipe.decode
        sizes = top.codes[top.weights > 0.1 * top.weights.max(), 2:4]
        linear = isinstance(decode, decoders.Linear | decoders.Distance | decoders.Decoded)
        if self.reading.bins == 1 and ((sizes < 0).mean() > 0.1 if linear else np.median(abs(sizes)) > 6):
            return
        if config.tensors.has("sizes") and isinstance(decode, decoders.Linear) and sizes.max() < 5.5:
            recipe = replace(recipe, penalty=recipe.penalty + 0.03)  # objects of under 6 cells, or logarithms
        if isinstance(decode, decoders.Yolo) and are_probabilities(top.codes[:, :2]):
            recipe = replace(recipe, decode=replace(decode, activation="none"))
        if self.start and not hasattr(recipe.anchors, "layers"):
            recipe = replace(recipe, compat=self.start.compat)
        own = self.start and self.start.anchors
        if own and recipe.anchors == replace(own, quantization=None):  # frames cannot show how anchors are rounded
            recipe = replace(recipe, anchors=own)
        angles = [config.angle]
        if config.tensors.has("angle") and not (self.start and recipe.anchors is None):
            angles = extras.usual_angles(replace(config, anchors=recipe.anchors, decode=decode), self.reading)
        for order, angle in enumerate(angles):
            angle = replace(angle, regularize=config.angle.regularize)
            self.trial(replace(recipe, penalty=recipe.penalty + 0.003 * order), True, replace(config, angle=angle))

    @cached_property
    def _likely_sizes(self) -> list[Size]:
        """The start's size, turned or not; and the photos', which a model may take as they are."""
        size, photos = self.reading.config.model.input_size, {sample.image_size for sample in self.reading.samples}
        return [size, Size(size.height, size.width), *(photo for photo in photos if photo and len(photos) == 1)]

    def _try_around(self, own: Recipe) -> None:
        """Try the start's own kind of anchors on other grids, and each half of it with the usual other half."""
        recipes = [own, *edits.edited_anchors(own), *edits.edited_decodes(own, None)]
        recipes += [replace(own, input_size=size) for size in self._likely_sizes]
        recipes += [recipe for pyramid in self.pyramids for recipe in edits.on_pyramid(own, pyramid)]
        try:
            anchors = self.coders.anchors(own)
        except DetcliError:
            anchors = None
        if anchors and anchors.levels:
            sizes = edits.fitting_sizes(Pyramid(own.input_size, anchors.levels), self.reading.rows)
            recipes += [replace(own, input_size=size) for size in sizes]
        for usual in [trial.recipe for trial in self.ordered() if trial.usual][:3]:
            recipes.append(replace(usual, decode=own.decode, penalty=0.0, preset=None))
            recipes.append(replace(own, decode=usual.decode, input_size=usual.input_size))
        for recipe in recipes:
            self.trial(recipe)

    def _climb(self) -> None:
        """Try the edits of the leader, and of the start, until the leader stays."""
        for _ in range(thresholds.ROUNDS):
            ordered = self.ordered()
            found = [self.own, *ordered[:1], next((trial for trial in ordered if not trial.usual), None)]
            leaders = [trial for trial in dict.fromkeys(found) if trial and id(trial) not in self._edited]
            for trial in leaders:
                self._edited.add(id(trial))
                self._try_edits(trial)
            if not leaders:
                break

    def _try_edits(self, trial: Trial) -> None:
        config, recipe, reading = trial.config, trial.recipe, self.reading
        scaled = {at: each.quantization for at, each in enumerate(config.tensors.all()) if each.quantization}
        base = replace(requantized(reading.config, scaled), angle=config.angle)
        quantized = reading.heads.boxes[0].dtype in ("int8", "uint8", "int16", "uint16")
        for other in edits.edited_decodes(recipe, trial.evidence, quantized) if not config.tensors.has("sizes") else ():
            self.trial(other, base=base)
        if (doubt := reading.doubts.get("tensors.boxes")) and doubt.code == "estimated_scale":
            for measured in calibrate.measured_scales(base, trial.evidence, base.tensors == reading.config.tensors):
                self.trial(replace(recipe, penalty=recipe.penalty - 0.02), trial.usual, measured)
        if not self.start:
            return
        for other in edits.edited_anchors(recipe):
            self.trial(other, base=base)
        for finding in trial.box_faults:
            try:
                self.trial(Recipe.of(override(config, finding.fix)), base=base)
            except DetcliError:
                continue
        if not trial.is_decoded and (trial is self.own or trial.usual):
            self._try_quantizations(trial, base, self.start)

    def _try_quantizations(self, trial: Trial, base: Config, start: Config) -> None:
        """Try the slips that move the boxes, in tensors that are still as the start has them."""
        reading, coded = self.reading, {head.array for head in self.reading.heads.boxes}
        given = {tensor.name: tensor.quantization for tensor in start.tensors.all()}
        settled = {at for at, each in enumerate(base.tensors.all()) if each.quantization != given.get(each.name)}
        for scaled, penalty in typos_undone(base, reading.arrays[0], isinstance(base.decode, decoders.CenterSize)):
            if settled & scaled.keys() or not (coded & scaled.keys() and calibrate.moves_boxes(base, scaled)):
                continue
            config = requantized(base, scaled)
            if scaled.keys() <= coded or (base.scores == start.scores and self._has_sound_scores(config)):
                self.trial(replace(trial.recipe, penalty=trial.recipe.penalty + penalty), trial.usual, config)

    def _has_sound_scores(self, config: Config) -> bool:
        """The boxes are weighed on the reading's own best rows, so they do not show what a change does to scores."""
        if config.tensors not in self._sound:
            few = replace(self.reading, config=config, samples=self.reading.samples[:1])
            self._sound[config.tensors] = all(
                each.is_lasting and each.severity != "error" for each in check_reading(few)
            )
        return self._sound[config.tensors]

    def _needs_estimates(self) -> bool:
        """Anchors of a model's own can only be estimated. A start needs that only to test a rival's anchors."""
        best, config = self.best, self.reading.config
        if self.reading.bins > 1 or config.tensors.has("sizes") or config.tensors.has("angle"):
            return False
        if best and not best.box_faults and best.witnessed:
            sized = isinstance(best.config.decode, decoders.CenterSize | decoders.Yolo | decoders.Corners)
            if self.own and self.own.evidence.likeness(best.evidence) > thresholds.SAME_BOXES:
                return False
            return sized or best.evidence.agreement < 0.85
        return True

    def ordered(self) -> list[Trial]:
        """Return the trials, the best first. Decoded boxes and those from anchors are compared only by their scores."""
        trials = [trial for trial in self._tried.values() if trial]
        groups = [self._by_quality([trial for trial in trials if trial.is_decoded == kind]) for kind in (True, False)]
        return [trial for group in sorted(groups, key=lambda group: -group[0].merit if group else 0) for trial in group]

    def _by_quality(self, trials: list[Trial]) -> list[Trial]:
        if trials and trials[0].is_decoded:
            return sorted(trials, key=lambda trial: trial.penalty - trial.score + 0.02 * len(trial.box_faults))
        trials.sort(key=lambda trial: trial.penalty - trial.evidence.quality())
        finalists = [trial for trial in trials[:_FINALISTS] if not errors(trial.code_faults)] or trials[:1]
        side = finalists[0].evidence.side if finalists else 0

        def standing(trial: Trial) -> float:
            return trial.penalty - trial.evidence.quality(side) - 0.1 * trial.between + 0.02 * bool(trial.box_faults)

        finalists.sort(key=standing)
        return finalists + [trial for trial in trials if trial not in finalists]

    @property
    def best(self) -> Trial | None:
        return next(iter(self.ordered()), None)


def search(
    readings: Iterable[Reading],
    facts: Facts,
    presets: Mapping[str, Config],
    start: Config | None = None,
    least: int = 0,
) -> list[Ranking]:
    """Return the rankings of the first few readings (at least `least`), the best first. Their penalties must rise."""
    found: list[tuple[Trial, Ranking]] = []
    for count, reading in enumerate(readings):
        convincing = [trial for trial, _ in found if trial.is_convincing and not (start and errors(trial.faults))]
        convincing *= count >= least
        if count == thresholds.READINGS or any(
            reading.penalty > (trial.penalty + 0.006 if start else trial.reading.penalty + 0.02) for trial in convincing
        ):
            break
        ranking = Ranking(reading, facts, presets, start).run()
        if best := ranking.best:
            found.append((best, ranking))
    return [ranking for _, ranking in sorted(found, key=lambda pair: -pair[0].merit)]
