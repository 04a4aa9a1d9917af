"""The config for some of a tail's tensors. Each section is tried in the engine, until one gives the tail's rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import chain, product

import numpy as np

from detcli.config.overrides import Tree
from detcli.config.schema import Keypoints
from detcli.config.tensors import Role
from detcli.core.arrays import Array, Indices
from detcli.core.geometry.boxes import to_cxcywh
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, lookup
from detcli.models.fitting.anchors import Level
from detcli.models.fitting.boxes import Observed, box_settings
from detcli.models.fitting.extras import angle_settings, choices, keypoint_settings, score_settings
from detcli.models.fitting.numbers import precisions, short
from detcli.models.fitting.roles import role_settings
from detcli.models.tail.oracle import Oracle, Part, Sample
from detcli.models.tail.rows import Quantity, Rows
from detcli.models.tail.verifying import difference, row_order

_PROBES = 4  # two would settle a line, and the others tell the decodes apart
_WHOLE_SECTIONS = ("tensors", "decode", "anchors")


class NoFitError(Exception):
    """No config turns the tensors into this quantity of the tail's rows."""

    def __init__(self, quantity: Quantity | None) -> None:
        self.quantity = quantity  # None: the tensors do not hold the rows in a form that a config can describe


def fit_config(oracle: Oracle, names: Sequence[str], checks: Sequence[Sample]) -> Draft:
    """Return the reference's draft, changed to read these tensors. The tail's limits are fitted to the `checks`."""
    if oracle.reference.is_whole and set(names) >= oracle.reference.sources.keys():
        return deepcopy(oracle.reference.draft)
    return _Fitter(oracle, names).fit(checks)


def _applied(draft: Draft, settings: Tree) -> Draft:
    draft = deepcopy(draft)
    for section, keys in settings.items():
        if section in _WHOLE_SECTIONS and keys != draft.tree.get(section):
            draft.override({section: None})
            del draft.tree[section]
        if keys and isinstance(table := keys.get("path"), np.ndarray):
            draft.set(section, keys | {"path": None})
            draft.attach(f"{section}.path", table)
        elif keys:  # the notes on a key stay as long as its value does
            draft.override(
                {
                    section: {
                        key: value for key, value in keys.items() if lookup(draft.tree, f"{section}.{key}") != value
                    }
                }
            )
    return draft


def _without_repeats(oracle: Oracle, names: Sequence[str]) -> list[Part]:
    """Some models give their heads beside their decoded rows. Of two tensors with the same boxes, one is enough."""
    parts, kept = oracle.parts(names), list[str]()
    for name in sorted(names, key=lambda name: name not in oracle.reference.names):
        own = {row for part in parts if part.name == name and "boxes" in part.roles for row in part.rows[0]}
        if not any(own.intersection(part.rows[0]) for part in parts if part.name in kept and "boxes" in part.roles):
            kept.append(name)
    return [part for part in parts if part.name in kept]


class _Fitter:
    def __init__(self, oracle: Oracle, names: Sequence[str]) -> None:
        self._oracle, self._names, self._parts = oracle, names, _without_repeats(oracle, names)
        self._samples = [oracle.sample(oracle.tail.probe(10 + at), names, clipped=False) for at in range(_PROBES)]
        self._numbers = oracle.row_numbers(self._samples[0].arrays)

    def fit(self, checks: Sequence[Sample]) -> Draft:
        quantities, wirings = self._oracle.rows.quantities, list(self._role_settings())
        if not (wirings and self._oracle.is_covered_by(self._names)):
            raise NoFitError(None)
        draft = _applied(self._oracle.reference.draft, wirings[0])
        if "angle" in quantities:
            precision = max(precisions(self._oracle.is_rounded))
            draft.set("angle", angle_settings(self._codes("angle"), self._truth("angle"), precision))
        draft = self._first(draft, "boxes", self._box_settings())
        draft = self._first(draft, "scores", chain(*(self._score_settings(draft, wiring) for wiring in wirings)))
        if "keypoints" in quantities:
            draft = self._first(draft, "keypoints", self._keypoint_settings(draft))
        if "visibilities" in quantities:
            options = [{"keypoints": {"activation": name}} for name in choices(Keypoints, "activation")]
            draft = self._first(draft, "visibilities", options)
        return self._first(draft, "boxes", self._limits(draft), checks[-1])

    def _read(self, draft: Draft) -> tuple[Rows, Indices] | None:
        try:
            rows = Rows.of(draft, self._samples[0].arrays)
        except DetcliError:  # settings that do not go together, or do not fit the shapes
            return None
        order = row_order(rows, self._numbers, len(self._oracle.cells))
        return None if order is None else (rows, order)

    def _first(self, draft: Draft, quantity: Quantity, settings: Iterable[Tree], sample: Sample | None = None) -> Draft:
        for changed in (_applied(draft, each) for each in settings):
            if (read := self._read(changed)) and difference(*read, sample or self._samples[0], quantity).is_allowed:
                return changed
        raise NoFitError(quantity)

    def _trier(self, draft: Draft, section: str, quantity: Quantity) -> Callable[[Tree], Array]:
        """Return a function from a section's keys to the first probe's rows, in the oracle's order; or to no rows."""

        def decoded(keys: Tree) -> Array:
            if not (read := self._read(_applied(draft, {section: keys}))):
                return np.empty((0, 1))
            return read[0].decoded(self._samples[0].arrays, quantity)[np.argsort(read[1])]

        return decoded

    def _codes(self, role: Role) -> Array:
        """Return a role's values in the tensors, as [probes, rows, columns] in the oracle's order."""
        parts, count = [part for part in self._parts if role in part.roles], len(self._oracle.cells)
        if len({part.roles.count(role) for part in parts}) != 1 or sum(part.rows.size for part in parts) != count:
            raise NoFitError(None)
        codes = np.empty((_PROBES, count, parts[0].roles.count(role)), np.float32)
        for (at, sample), part in product(enumerate(self._samples), parts):
            codes[at, part.rows.ravel()] = sample.arrays[part.name].take(part.places[:, part.columns(role)])
        return codes

    def _truth(self, quantity: Quantity) -> Array:
        return np.stack([sample.truth[quantity] for sample in self._samples])

    def _role_settings(self) -> Iterator[Tree]:
        oracle, traces = self._oracle, self._oracle.tracer(self._names)
        entries = {name: {"name": name, "layout": oracle.tracer.layout_of(trace)} for name, trace in traces.items()}
        columns, more = {part.name: part.roles for part in self._parts}, {}
        if "prototypes" in oracle.rows.quantities:
            size = self._samples[0].truth["prototypes"].size
            fitting = [entries[name] for name in entries if name not in columns and traces[name].cells.size == size]
            if not fitting:
                raise NoFitError("prototypes")
            more["prototypes"] = fitting[:1]
        classes = len(oracle.rows.classes) + len(oracle.rows.config.scores.background)
        scored = sum(part.rows.size for part in self._parts if len(part.columns("scores")) >= classes)
        shared = {"shared": scored < len(oracle.cells)}
        for settings in role_settings(columns, entries, classes):
            yield {"tensors": settings["tensors"] | more, "scores": settings["scores"] | shared}

    def _box_settings(self) -> Iterator[Tree]:
        """The reference's own decode is first. A level is the rows that one head has boxes for."""
        yield {}
        oracle, boxes = self._oracle, self._truth("boxes")
        angles = self._truth("angle") if "angle" in oracle.rows.quantities else None
        heads = {part.rows[0, 0]: part for part in oracle.parts(oracle.heads) if "boxes" in part.roles}
        levels = [Level(part.grid, part.rows) for part in heads.values()]
        boxes = to_cxcywh(boxes) if angles is None else boxes
        yield from box_settings(
            Observed(self._codes("boxes"), boxes, angles, levels, oracle.tail.size, oracle.is_rounded)
        )

    def _score_settings(self, draft: Draft, wiring: Tree) -> Iterator[Tree]:
        stated = self._oracle.reference.draft.tree["scores"]
        keys = {"background": stated.get("background")} | wiring["scores"]
        keys["class_offset"] = (stated.get("class_offset") or 0) + wiring["scores"].get("class_offset", 0) or None
        wired = _applied(draft, wiring | {"scores": keys})
        has_objectness = "objectness" in (*wiring["tensors"], *wiring["tensors"].get("fields", ()))
        scores = self._trier(wired, "scores", "scores")
        for each in (
            score_settings(has_objectness, scores, self._samples[0].truth["scores"]) if self._read(wired) else ()
        ):
            yield wiring | {"scores": keys | each}

    def _keypoint_settings(self, draft: Draft) -> Iterator[Tree]:
        yield {}
        points, truth = self._trier(draft, "keypoints", "keypoints"), self._samples[0].truth["keypoints"]
        for precision in precisions(self._oracle.is_rounded):
            yield from ({"keypoints": keys} for keys in keypoint_settings(points, truth, precision))

    def _limits(self, draft: Draft) -> Iterator[Tree]:
        """The fit left the tail's clips out. A config can clip the boxes, and what goes into `exp`."""
        tail = self._oracle.tail
        caps = ({"max_log_size": short(tail.wide[name].max(), 1e-7)} for name in tail.clips)
        for cap, clip in product(chain([{}], caps), ({}, {"clip": True}, {"clip": "last_pixel"})):
            yield {"decode": draft.tree["decode"] | cap, "nms": clip}
