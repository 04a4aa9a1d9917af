"""A config from a model's output shapes alone. Without values, the priors are all there is."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.schema import Config, Keypoints, Scores
from detcli.config.tensors import Tensors
from detcli.config.values import Unit
from detcli.errors import DetcliError
from detcli.guess.boxes.families import VARIANCES, YOLO_DECODES, Recipe, center_size, unsuited
from detcli.guess.boxes.sizes import sized_recipe, usual_sizes
from detcli.guess.facts import Facts
from detcli.guess.init.defaults import with_defaults, with_labels
from detcli.guess.init.report import draft_from
from detcli.guess.search.search import Ranking
from detcli.guess.tensors.fields import Meaning, keypoints_in
from detcli.guess.tensors.readings import Reading, stand_in
from detcli.guess.tensors.wiring import USUAL_BINS, Shape, Wiring, find_wirings
from detcli.guess.thresholds import FEW_ROWS
from detcli.importers.draft import Draft

_WIRINGS = 8


def propose(shapes: Mapping[str, Shape], facts: Facts, presets: Mapping[str, Config]) -> Draft | None:
    """Return the likeliest config for one frame's shapes, or None if they are no detector's."""
    blanks, found = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}, []
    for wiring in find_wirings(shapes)[:_WIRINGS]:
        heads = {
            role: tuple(Facts().tensor(role, at, view) for at, view in enumerate(views))
            for role, views in wiring.heads.items()
        }
        for meaning in _meanings(wiring):
            try:
                config = stand_in(wiring, Tensors(**heads, fields=meaning.fields, ignore=()), meaning)
                reading = Reading(config, wiring.levels, blanks=blanks)
                columns = reading.columns
            except (ValueError, DetcliError):  # roles or columns that do not go together
                continue
            # Few classes are likelier than many, unless they are COCO's.
            penalty = wiring.penalty + meaning.penalty + 0.0005 * columns * (columns not in (80, 90, 91, 92))
            penalty += 0.1 * ("angle" in wiring.heads and not reading.grids)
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


def _meanings(wiring: Wiring) -> Iterator[Meaning]:
    gridded, few = bool(wiring.first.grid), wiring.rows <= FEW_ROWS
    logits = Scores(activation="sigmoid" if gridded else "none")  # a convolution's own output is a grid
    if "fused" not in wiring.widths:
        width, columns, points = (wiring.widths.get(role, 0) for role in ("boxes", "scores", "keypoints"))
        background = columns in (2, 21, 81, 91) and "objectness" not in wiring.widths
        scores = replace(logits, background=(0,) * background)
        if few and columns == 92:  # DETR
            scores = Scores(activation="softmax", background=("last",))
        bins = width // 4 if width % 4 == 0 and width // 4 in USUAL_BINS else 1
        unusual = 0.01 * (columns == 4) + 0.02 * ("class_ids" in wiring.widths and not few)
        if width < 48 or bins > 1:
            keypoints = keypoints_in(points or max(width - 4 * bins, 0))
            yield Meaning(scores=scores, bins=bins, keypoints=keypoints, penalty=unusual)
        return
    masks = ("mask_coefficients",) * ("prototypes" in wiring.widths and "mask_coefficients" not in wiring.widths)
    width = wiring.widths["fused"] - (wiring.widths["prototypes"] if masks else 0)
    single = wiring.levels[0].per_cell == 1
    turned = single and wiring.first.layout in ("CN", "CHW")  # as YOLOv8 is, and not YOLOX
    base = Meaning(scores=logits, keypoints=keypoints_in(wiring.widths.get("keypoints", 0)))
    if width > 5 and wiring.first.layout != "by_class":
        yield base.but(0.03 * turned, fields=("boxes", "objectness", "scores", *masks))
    if width == 6 and few:
        yield base.but(-0.02, scores=Scores(), fields=("boxes", "scores", "class_ids", *masks))
    if width == 56:
        yield base.but(-0.002, fields=("boxes", "scores", "keypoints"), keypoints=Keypoints(count=17, values=3))
    if single:
        yield base.but(0.02 * gridded, fields=("boxes", "scores", *masks))
    if single and width > 64 and gridded:
        yield base.but(fields=("boxes", "scores", *masks), bins=16)
    if single and width > 32 and not masks:
        yield base.but(0.01, fields=("scores", "boxes"), bins=8)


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
