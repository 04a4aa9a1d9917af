"""How a model's classes line up with a data set's categories."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec
import numpy as np

from detcli.analysis.evaluate.metrics import Evaluator
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.core.arrays import Array
from detcli.readers.labels.labels import Labels, find_categories, recognise_labels, stand_in

_POOR_AP50 = 0.3  # below this, other ways of numbering the classes are tried
_SAMPLE_IMAGES = 100  # on which they are tried


class ClassMap(msgspec.Struct, frozen=True):
    categories: dict[int, int]  # a class id, and its category's position
    warnings: list[str]


def line_up(truth: GroundTruth, labels: Labels, class_ids: Iterable[int], are_categories: bool = False) -> ClassMap:
    """Find each class's category: by its name, or else by its id. The class ids of COCO results `are_categories`."""
    names = {class_id: labels.name(class_id) for class_id in sorted(class_ids)}
    declared = {class_id: labels.category_id(class_id) for class_id in names}
    categories, positions = truth.categories, truth.category_positions
    by_id = _by_id(truth, declared, are_categories)
    named = find_categories({one: name or stand_in(one) for one, name in names.items()}, categories, by_id)
    if not named:
        return ClassMap(by_id, list(_unnamed_warnings(truth, any(names.values()))) if by_id else [])
    # A label that is spelled another way ("motorbike") follows the rule that the other labels obey, if any.
    rules = [by_id, *({one: positions[one + k] for one in names if one + k in positions} for k in (0, 1, -1))]
    rules += [{one: one + k for one in names if 0 <= one + k < len(positions)} for k in (0, -1)]
    rule = next((rule for rule in rules if named.items() <= rule.items() and len(rule) < 2 * len(named)), {})
    taken = set(named.values())
    found = {one: at for one, at in rule.items() if at not in taken} | named
    moved = [one for one, at in named.items() if names[one] and by_id.get(one) != at]
    if not moved or not truth.dataset.has_ids:
        return ClassMap(found, [])
    example = f'"{names[moved[0]]}" is category {declared[moved[0]]} in the results'
    theirs = f"{categories[named[moved[0]]].id} in {truth.path}"
    return ClassMap(found, [f"the category ids differ ({example}, and {theirs}), so classes are matched by name."])


def _unnamed_warnings(truth: GroundTruth, has_labels: bool) -> Iterator[str]:
    dataset, names = truth.dataset, [f'"{category.name}"' for category in truth.categories if category.name]
    if names and has_labels:
        yield f"no label is the name of a category in {truth.path}, so classes are matched by id."
    elif names[1:] and not (dataset.has_ids or dataset.in_fractions):  # YOLO's are a model's class ids
        yield f"the results have no labels, so classes 0 and 1 are taken to be {names[0]} and {names[1]}, and so on."


def _by_id(truth: GroundTruth, declared: Mapping[int, int], are_categories: bool) -> dict[int, int]:
    """A format without category ids counts its classes from 0, as a model does."""
    positions: Mapping[object, int] = dict(truth.category_positions.items())
    if not truth.dataset.has_ids and not are_categories:
        declared = {one: one for one in declared}
    elif not truth.dataset.has_ids:  # COCO results for a built-in set of classes have COCO's ids
        known = recognise_labels([(at, category.name) for at, category in enumerate(truth.categories)])
        if known and len(known.names) <= len(truth.categories):
            positions = {known.category_id(at): at for at in range(len(truth.categories))}
    return {one: positions[at] for one, at in declared.items() if at in positions}


def class_warnings(evaluator: Evaluator, rows: Array, categories: Mapping[int, int], ap50: float) -> list[str]:
    """Warn of classes that have no category, and of class ids that would score far better if numbered another way."""
    warnings, truth = [], evaluator.truth
    strays = rows["class_id"][~np.isin(rows["class_id"], list(categories))]
    if len(strays) > len(rows) / 100:
        warnings.append(
            f"{len(strays):,} of {len(rows):,} detections were left out, because their class ids (such as "
            f"{strays.min()}) match no category of {truth.path}."
        )
    if ap50 >= _POOR_AP50 or not len(rows):
        return warnings
    sample = Evaluator(truth, evaluator.annotated_images[:_SAMPLE_IMAGES])
    ap50 = sample.score(rows, categories, only_ap=True).metrics["AP50"]
    ways = _renumberings(truth, np.unique(rows["class_id"]).tolist(), categories)
    better, way = max((sample.score(rows, ways[way], only_ap=True).metrics["AP50"], way) for way in ways)
    if better > 2 * ap50 + 0.02:
        warnings.append(
            f"the class ids seem to be wrong: if {way}, AP50 is {better:.3f}, not {ap50:.3f}. "
            "Check model.labels and scores.class_offset."
        )
    elif ap50 < 0.01:
        warnings.append(
            "almost no detection lies on an object. Check the frame ids and class ids, and run `detcli doctor`."
        )
    return warnings


def _renumberings(truth: GroundTruth, classes: list[int], now: Mapping[int, int]) -> dict[str, dict[int, int]]:
    positions, count = truth.category_positions, len(truth.categories)
    ways = {
        f"class c is category c{step:+d}".removesuffix("+0"): {one: positions.get(one + step, -1) for one in classes}
        for step in (0, 1, -1)
    }
    for first in (0, 1):
        ways[f"the classes count through the categories from {first}"] = {one: one - first for one in classes}
    for step, word in ((1, "next"), (-1, "previous")):
        ways[f"each class is the {word} category"] = {one: at + step for one, at in now.items()}
    return {way: {one: at for one, at in found.items() if 0 <= at < count} for way, found in ways.items()}
