"""A config from a model's output shapes alone. Without values, the priors are all there is."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.schema import Config
from detcli.config.tensors import Tensors
from detcli.config.values import Unit
from detcli.errors import DetcliError
from detcli.guess.boxes.families import VARIANCES, YOLO_DECODES, Recipe, center_size, unsuited
from detcli.guess.boxes.sizes import sized_recipe, usual_sizes
from detcli.guess.facts import Facts
from detcli.guess.init.defaults import with_defaults, with_labels
from detcli.guess.init.report import draft_from
from detcli.guess.search.search import Ranking
from detcli.guess.tensors.fields import formats_of_shapes
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.readings import stand_in
from detcli.guess.tensors.roles import find_assignments
from detcli.guess.tensors.views import Shape
from detcli.guess.thresholds import FEW_ROWS
from detcli.importers.draft import Draft

_ASSIGNMENTS = 8


def propose(shapes: Mapping[str, Shape], facts: Facts, presets: Mapping[str, Config]) -> Draft | None:
    """Return the likeliest config for one frame's shapes, or None if they are no detector's."""
    blanks, found = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}, []
    for assignment in find_assignments(shapes)[:_ASSIGNMENTS]:
        heads = {
            role: tuple(Facts().tensor(role, at, view.name, view.layout) for at, view in enumerate(views))
            for role, views in assignment.heads.items()
        }
        for meaning in formats_of_shapes(assignment):
            try:
                config = stand_in(assignment, Tensors(**heads, fields=meaning.fields, ignore=()), meaning)
                reading = Reading(config, assignment.levels, blanks=blanks)
                columns = reading.columns
            except (ValueError, DetcliError):  # roles or columns that do not go together
                continue
            # Few classes are likelier than many, unless they are COCO's.
            penalty = assignment.penalty + meaning.penalty + 0.0005 * columns * (columns not in (80, 90, 91, 92))
            penalty += 0.1 * ("angle" in assignment.heads and not reading.grids)
            found += [
                (penalty + recipe.penalty + 2 * unsuited(recipe, config), reading, recipe)
                for recipe in _recipes(Ranking(reading, facts, presets))
            ]
    if not found:
        return None
    _, reading, recipe = min(found, key=lambda entry: entry[0])
    preset, selected = presets.get(recipe.preset or ""), recipe.anchors is None and reading.rows <= FEW_ROWS
    config = with_defaults(recipe.applied_to(reading.config), reading, recipe, preset, selected)
    if preset and not reading.grids:
        config = replace(config, scores=replace(config.scores, activation=preset.scores.activation))
    draft = draft_from(with_labels(config, reading, preset), reading, recipe)
    draft.header = "Proposed from the outputs' shapes alone. CHECK marks what they cannot show."
    return draft


def _recipes(ranking: Ranking) -> Iterator[Recipe]:
    reading, size = ranking.reading, ranking.facts.size
    assert size is not None
    tensors, pyramids, decoded = reading.config.tensors, ranking.pyramids[:2], []
    few, chosen = reading.rows <= FEW_ROWS and not pyramids, reading.heads.classes_chosen
    if reading.bins == 1 and not reading.grids and (reading.rows <= FEW_ROWS or pyramids):
        unit: Unit = "normalized" if few and not chosen else "pixels"
        decode = decoders.Decoded(format="xyxy" if chosen else "cxcywh", unit=unit)
        per_cell = 3 if tensors.has("objectness") else 1  # as YOLOv5 and YOLOv8 have
        usual = few or chosen or (tensors.fused and max(pyramids[0].per_cell) == per_cell)
        decoded.append(Recipe(input_size=size, anchors=None, decode=decode, penalty=0.1 * (not usual)))
    recipes = list(ranking.usual_recipes(decoded, few or chosen))
    for pyramid in pyramids:
        for kind in (YOLO_DECODES[0], center_size("cxcywh", VARIANCES[0])):
            sized = sized_recipe(pyramid, kind, np.round(usual_sizes(pyramid)))
            recipes.append(replace(sized, source="placeholders", penalty=0.04))
    for recipe in recipes:
        if ranking.fits(recipe):
            order = ranking.pyramids.index(recipe.pyramid) if recipe.pyramid in ranking.pyramids else 0
            joined = isinstance(recipe.decode, decoders.Yolo) and not reading.grids  # a joined export decodes its boxes
            yield replace(recipe, penalty=recipe.penalty + 0.05 * order + 0.1 * joined)
