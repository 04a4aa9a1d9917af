"""Class names, and the checks that they line up with a model's classes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec
import numpy as np

from detcli import limits
from detcli.config.schema import Model
from detcli.core.plan.plan import Plan
from detcli.errors import DetcliError, plural
from detcli.readers.annotations.coco import Category
from detcli.readers.labels.sets import LABEL_SETS

_FILLERS = {"", "???", "-", "n/a"}
_BACKGROUNDS = {"background", "bg", "unlabeled", "none of the above", "none_of_the_above"}


class Labels(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """`names[class_id + offset]` is a class's name; None stands for a filler. `category_ids` runs beside `names`."""

    names: tuple[str | None, ...] = ()
    category_ids: tuple[int, ...] | None = None
    offset: int = 0
    blank_lines: int = 0  # skipped above the last name of a file, where they may have been meant as fillers

    def name(self, class_id: int) -> str | None:
        index = class_id + self.offset
        return self.names[index] if 0 <= index < len(self.names) else None

    def category_id(self, class_id: int) -> int:
        index = class_id + self.offset
        return self.category_ids[index] if self.category_ids and 0 <= index < len(self.category_ids) else class_id

    def class_ids(self, name: str) -> list[int]:
        """Return the classes with this label: in this letter case if there are any, or else in another."""
        named = [(index - self.offset, own) for index, own in enumerate(self.names) if own]
        exact = [class_id for class_id, own in named if own == name]
        return exact or [class_id for class_id, own in named if own.casefold() == name.casefold()]

    def in_categories(self, categories: Sequence[Category]) -> "Labels":
        """Give labels that have no category ids those of an annotation file, if it knows every name."""
        found = find_categories(dict(enumerate(self.names)), categories, {})
        objects = _objects(self)
        if self.category_ids or not objects or not found.keys() >= set(objects):
            return self
        ids = (
            categories[found[index]].id if index in found else index - self.offset for index in range(len(self.names))
        )
        return msgspec.structs.replace(self, category_ids=tuple(ids))

    def renamed(self, names: Mapping[int, str]) -> "Labels":
        """Return these labels with other names for some class ids, which may lie outside them."""
        if all(self.name(class_id) == name for class_id, name in names.items()):
            return self
        span = [*names, -self.offset, len(self.names) - self.offset - 1] if self.names else names
        class_ids = range(min(span), max(span) + 1)
        if class_ids.stop - class_ids.start > limits.CLASSES:
            raise DetcliError(f"the labelled class ids span more than the limit of {limits.CLASSES:,}.")
        return Labels(
            tuple(names.get(class_id, self.name(class_id)) for class_id in class_ids),
            self.category_ids and tuple(map(self.category_id, class_ids)),
            -class_ids.start,
        )


def stand_in(class_id: int) -> str:
    """Return the name that a class without a label has in a data set, as in Ultralytics."""
    return f"class_{class_id}"


def find_categories(
    names: Mapping[int, str | None], categories: Sequence[Category], likely: Mapping[int, int]
) -> dict[int, int]:
    """Return the position of the category that has each class's name. Letter case, spaces, "_" and "-" count only
    between rivals. Of categories with the very same name, the class's `likely` one wins, or else the first."""
    alike = defaultdict(list)
    for at, category in enumerate(categories):
        alike[_folded(category.name)].append(at)
    return {
        one: max(rivals, key=lambda at: (categories[at].name == name, at == likely.get(one)))
        for one, name in names.items()
        if name and (rivals := alike.get(_folded(name)))
    }


def _folded(name: str) -> str:
    return "".join(letter for word in name.casefold().split() for letter in word if letter not in "_-")


def load_labels(model: Model) -> Labels:
    source, offset = model.labels or (), model.label_offset
    if isinstance(source, tuple):
        return Labels(_cleaned(source), None, offset)
    if source.strip().lower() in LABEL_SETS:
        return Labels(*LABEL_SETS[source.strip().lower()], offset)
    from detcli.readers.labels.formats import read_label_file

    found = read_label_file(source)
    return Labels(_cleaned(found.names), found.category_ids, offset, found.blank_lines)


def _cleaned(names: Sequence[str]) -> tuple[str | None, ...]:
    return tuple(None if name.strip().lower() in _FILLERS else name.strip() for name in names)


def recognise_labels(named: Collection[tuple[int, str]]) -> Labels | None:
    """Return the built-in set that has every one of these (class id, label), counting from 0 or after a background."""
    for offset in (0, -1) if named else ():
        for names, category_ids in LABEL_SETS.values():
            labels = Labels(names, category_ids, offset)
            if all(labels.name(class_id) == name for class_id, name in named):
                return labels
    return None


def model_classes(plan: Plan) -> list[int]:
    """Return the class ids that the scores can give, in order; none where a tensor holds the ids themselves."""
    if plan.heads.class_ids:
        return []
    classes: list[int] = (np.flatnonzero(~plan.selection.background) + plan.config.scores.class_offset).tolist()
    return classes


def label_warnings(
    labels: Labels, classes: Sequence[int], counts: Mapping[int, int], with_advice: bool = True
) -> list[str]:
    """Return what suggests that the names are shifted. `classes` is `model_classes`, and may be empty if not known;
    `counts` is the number of detections of each class id."""
    if not labels.names:
        return []
    warnings = []
    counts = {class_id: count for class_id, count in counts.items() if count}
    offset = likely_offset(labels, classes, counts)
    fits = bool(classes) and _fits(labels, classes, labels.offset)
    advice = f" {_advice(labels, classes, offset, fits)}" if with_advice else ""
    if classes and not fits:
        span = f"{len(classes)} classes ({classes[0]} to {classes[-1]})" if classes[1:] else f"one class ({classes[0]})"
        warnings.append(
            f"there are {len(labels.names)} labels, which at label_offset {labels.offset} do not fit the model's "
            f"{span}.{advice}"
        )
    if labels.blank_lines and not fits:
        warnings.append(
            f"the label file has {plural(labels.blank_lines, 'blank line')}, and blank lines are "
            "skipped. Write ??? on a line that stands for an unused class."
        )
    if unnamed := sorted(class_id for class_id in counts if not _is_object(labels.name(class_id))):
        listed = ", ".join(map(str, unnamed[:5])) + ", ..." * (len(unnamed) > 5)
        warnings.append(
            f"{sum(counts[class_id] for class_id in unnamed):,} of {sum(counts.values()):,} detections have an "
            f"unused label or none (class {listed}).{advice}"
        )
    return warnings


def likely_offset(labels: Labels, classes: Sequence[int], counts: Mapping[int, int]) -> int | None:
    """Return the label_offset that best lines the names up with the classes and detections, if any does."""

    def unnamed(offset: int) -> int:
        shifted = msgspec.structs.replace(labels, offset=offset)
        return sum(count for class_id, count in counts.items() if not _is_object(shifted.name(class_id)))

    offsets = [labels.offset, 0, 1, -1]
    if not classes:
        return next((offset for offset in offsets if not unnamed(offset)), None)
    if objects := _objects(labels):
        offsets += [objects[0] - classes[0], objects[-1] - classes[-1]]
    return min((offset for offset in offsets if _fits(labels, classes, offset)), key=unnamed, default=None)


def _is_object(name: str | None) -> bool:
    return name is not None and name.strip("_").lower() not in _BACKGROUNDS


def _objects(labels: Labels) -> list[int]:
    return [index for index, name in enumerate(labels.names) if _is_object(name)]


def _fits(labels: Labels, classes: Sequence[int], offset: int) -> bool:
    """Whether every class has an entry, and every object's name a class."""
    inside = classes[0] + offset >= 0 and classes[-1] + offset < len(labels.names)
    return inside and {class_id + offset for class_id in classes}.issuperset(_objects(labels))


def _advice(labels: Labels, classes: Sequence[int], offset: int | None, fits: bool) -> str:
    if offset is not None and offset != labels.offset:
        return f"The likely offset is {offset}: --set model.label_offset={offset}"
    if fits:
        return f"No offset fits better than label_offset {offset}, so these may be stray scores of unused classes."
    advice = "No label_offset fixes that: check that the labels are this model's"
    for name, (names, _) in LABEL_SETS.items():
        if len(names) == len(classes):
            return f"{advice}. The built-in set {name} has {len(names)}."
    if len(classes) == len(_objects(labels)) + 1 and classes[0] + labels.offset == 0 == _objects(labels)[0]:
        return (
            "If the first class is the background, set scores.background, and the likely offset is "
            f"{labels.offset - 1}: --set model.label_offset={labels.offset - 1}"
        )
    return f"{advice}."
