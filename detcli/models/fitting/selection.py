"""The settings of a tail that ends in NMS or a top-k: those with which the engine keeps the same rows."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import permutations, product

from msgspec import Struct

from detcli.api import Pipeline
from detcli.config.loading import build_config
from detcli.config.overrides import Tree, apply_overrides
from detcli.importers.saving import arrays_on_disk
from detcli.models.fitting.numbers import short
from detcli.models.tail.finished import Form, find_form
from detcli.models.tail.oracle import Oracle
from detcli.models.tail.rows import Rows
from detcli.models.tail.scenes import FLOOR, Crowd, Lighting, Scene
from detcli.models.tail.tail import Tail
from detcli.native import Engine

CAPS = ("nms.max_detections", "nms.detections_per_class", "nms.top_k", "nms.max_candidates", "nms.level_top_k")

# Small crowds show thresholds, and large ones caps. The last is the one that leaves the most detections.
_CROWDS = [Crowd(rows, dimmest=-2, is_packed=True) for rows in (6, 30, 400, 2000)]
_CROWDS += [Crowd(rows, dimmest=-9 if rows < 1000 else -1, is_packed=False) for rows in (6, 30, 150, 3000)]
_SINGLES = 4
_STRAY = 0.005  # of the detections; tails that shift boxes by class round an IoU to the other side now and then
_ROUNDS = 4
_HOPS = 6  # from a choosing node back to its limits, which a few nodes may cast or reshape
_NO_LIMIT = 1e6  # exporters write the largest integer for none
_NOT_COMPARED = ("masks", "tensors.prototypes", "tensors.mask_coefficients", "model.labels", "scores.class_offset")

Kept = list[set[tuple[int, int]]]  # the row and the column of each detection, by scene


class Selection(Struct, frozen=True):
    """`settings` are by dotted key. They gave the tail's own `detections` in scenes that they were not fitted to."""

    settings: Tree
    form: Form
    detections: int

    @property
    def has_threshold(self) -> bool:
        return self.settings.get("nms.score_threshold") != FLOOR


def fit_selection(oracle: Oracle, is_stated: bool) -> Selection | None:
    """Return the tail's settings, or None if none give its outputs. If `is_stated`, only the reference's are tried."""
    draft = deepcopy(oracle.reference.draft)
    draft.override({"scores.background": None, "scores.class_offset": None})
    rows = Rows.of(draft, oracle.reference.view(oracle.tail.wide))
    lightings, tried = [Lighting(oracle, rows, bright) for bright in (None, 0, -1)], []
    for lighting in sorted(lightings, key=lambda each: each.glow > FLOOR):
        if lighting.background not in tried and (selection := _fit(oracle, lighting, is_stated)):
            return selection
        tried.append(lighting.background)
    return None


def _fit(oracle: Oracle, lighting: Lighting, is_stated: bool) -> Selection | None:
    singles = list(lighting.singles(_SINGLES))
    scenes = [lighting.crowded(2 + at, crowd) for at, crowd in enumerate(_CROWDS)]
    for is_clipped in (False, True):
        form = find_form(singles, scenes[-1], oracle.tail.size, is_clipped)
        if form is None or (kept := _kept(form, scenes)) is None:
            continue
        known = {"scores.background": lighting.background or None, "scores.class_offset": form.class_offset}
        known |= {"output.clip": True} if is_clipped else {}
        settings = {} if is_stated else _searched(oracle, known, scenes, kept)
        checks = [lighting.crowded(100 + at, crowd) for at, crowd in enumerate(_CROWDS)]
        kept = _kept(form, checks) or []
        if (count := sum(map(len, kept))) and _strays(oracle, settings, checks, kept, "numpy") <= _STRAY * count:
            return Selection(settings, form, count)
    return None


def _kept(form: Form, scenes: Sequence[Scene]) -> Kept | None:
    """Return what the tail kept, or None if it gave a detection that is no candidate."""
    kept = []
    for scene in scenes:
        if ((found := form.detections(scene)) < 0).any():
            return None
        kept.append(set(zip(scene.rows[found].tolist(), scene.columns[found].tolist(), strict=True)))
    return kept


def _strays(oracle: Oracle, settings: Tree, scenes: Sequence[Scene], kept: Kept, engine: Engine | None = None) -> int:
    """Count the detections that only the tail gives, or only the engine with these settings."""
    draft, strays = oracle.reference.draft, 0
    with arrays_on_disk(draft) as paths:
        tree = apply_overrides(draft.tree, settings | dict.fromkeys(_NOT_COMPARED))
        pipeline = Pipeline(build_config(tree, paths), engine)
    for scene, own in zip(scenes, kept, strict=True):
        found = pipeline.run([scene.view[tensor.name or ""] for tensor in pipeline.config.tensors.all()], None)
        found = found[found.scores > FLOOR]
        strays += len(own ^ set(zip(found.anchors.tolist(), found.class_ids.tolist(), strict=True)))
    return strays


def _searched(oracle: Oracle, known: Tree, scenes: Sequence[Scene], kept: Kept) -> Tree:
    """Return the settings that leave the fewest strays, from a start with all of a row's classes or only its best."""
    most = max(map(len, kept)) or None
    start = known | {"nms": None, "nms.method": "none", "nms.score_threshold": FLOOR, CAPS[0]: most}
    steps, counted = list(_options(oracle, most)), dict[str, int]()

    def strays(settings: Tree) -> int:
        if (key := repr(settings)) not in counted:
            counted[key] = _strays(oracle, settings, scenes, kept)
        return counted[key]

    best = _descended(start, steps, strays)
    return (
        min(best, _descended(start | {"nms.multi_label": False}, steps, strays), key=strays) if strays(best) else best
    )


def _descended(best: Tree, steps: Sequence[list[Tree]], strays: Callable[[Tree], int]) -> Tree:
    """Change one thing at a time, to the option that leaves the fewest strays. Among equals, the first wins."""
    for _ in range(_ROUNDS):
        before = best
        for options in steps:
            best = min([best | option for option in options], key=strays)
        # One cap can stand in for another nearly as well, and then no single change helps.
        moves = permutations([key for key in CAPS if key in best], 2)
        best = min([best, *(best | {old: None, new: best[old]} for old, new in moves if best[old])], key=strays)
        if best == before:
            break
    return best


def _options(oracle: Oracle, most: int | None) -> Iterator[list[Tree]]:
    """Yield the options for each thing that a tail may do. Their numbers are among the tail's own constants."""
    numbers, config = _limits(oracle.tail), oracle.rows.config
    shares = [each for each in numbers if FLOOR < each < 1]
    counts = [int(each) for each in numbers if 1 < each < _NO_LIMIT and each.is_integer()]
    is_rotated = config.tensors.has("angle")

    def one_of(key: str, *values: object) -> list[Tree]:
        return [{key: value} for value in values]

    keys = ("nms.method", "nms.overlap", "nms.iou_threshold", "nms.class_agnostic")
    methods = ("regular", "yolact") if is_rotated else ("regular",)
    overlaps = ("probiou", "polygon") if is_rotated else (None,)
    suppressions = [("none", None, None, None), *product(methods, overlaps, shares, (None, True))]
    yield one_of("nms.score_threshold", FLOOR, *shares)
    yield [dict(zip(keys, values, strict=True)) for values in suppressions]
    yield one_of(CAPS[0], None, *counts, most)
    yield from (
        one_of(key, None, *counts) for key in CAPS[1:] if key != "nms.level_top_k" or len(config.tensors.scores) > 1
    )
    if not is_rotated:
        yield one_of("nms.clip", None, True)
    if len(oracle.rows.classes) > 1:
        yield [{}, {"scores.background": 0}]
    if config.tensors.has("objectness"):
        yield one_of("scores.objectness_threshold", None, *shares)


def _limits(tail: Tail) -> list[float]:
    """Return the single numbers that the tail's choosing nodes are given, also within its loops."""
    graph, numbers = tail.graph, set[float]()
    nodes = [each for node in graph.before(tail.finished, tail.dense) for each in (node, *node.inner)]
    writers = {name: node for node in nodes if node.kind != "shape" for name in node.outputs}
    names, variable = {name for node in nodes if node.kind == "choice" for name in node.inputs}, graph.after(tail.heads)
    for _ in range(_HOPS):
        for value in map(graph.constant, names):
            if value is not None and value.size == 1 and value.dtype.kind in "fi":
                numbers.add(short(value.item(), 1e-7))
        names = {each for name in names - variable if name in writers for each in writers[name].inputs}
    return sorted(numbers)
