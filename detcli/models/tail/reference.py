"""What the columns at the end of a tail mean, told from how they behave."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from itertools import groupby

import numpy as np
from msgspec import Struct

from detcli.config.tensors import Role
from detcli.core.arrays import Array, Indices
from detcli.importers.draft import Draft
from detcli.models.graphs.graph import Arrays
from detcli.models.tail.tables import Run, Table, find_boxes, tables_by_grid
from detcli.models.tail.tail import Tail, are_corners
from detcli.models.tail.tracing import Tracer

_KEYPOINTS = "(?:(?:xy|yx)[pr]){2,}|(?:xy|yx|vv)+"
_SPAN = 2.5  # the factor by which a grid's cells may span more or less than the input
_PIXELS = 4  # positions in fractions of the input stay under this
_TURNS = np.array([0.5, 1, 2]) * np.pi  # that an angle may span


class Reference(Struct, frozen=True, eq=False):
    """What a config has to reproduce: another config, for arrays that are taken from the tail's tensors.

    `sources` gives each of those arrays its tensor and, unless it is all of that, the places of its values.
    """

    draft: Draft
    sources: Mapping[str, tuple[str, Indices | None]]
    is_proof: bool = False  # the graph itself decodes these rows, and every column of theirs has a role

    @property
    def is_whole(self) -> bool:
        """Whether it reads whole tensors, as a config that someone stated or guessed does."""
        return all(places is None for _, places in self.sources.values())

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.sources.values()))

    def view(self, arrays: Mapping[str, Array]) -> Arrays:
        pairs = self.sources.items()
        return {key: arrays[name] if places is None else arrays[name].take(places) for key, (name, places) in pairs}


def read_reference(tail: Tail, tracer: Tracer, stated: Draft) -> Reference | None:
    """Return the decoded rows at the tail's ends, laid over what the model states. None: there are no such rows."""
    traces = tracer(tail.ends)
    levels = [_Level(tail, tracer, tables, stated.columns) for tables in tables_by_grid(tail, tracer, traces)]
    if not levels or any(level.widths != levels[0].widths or "scores" not in level.runs for level in levels):
        return None
    levels.sort(key=lambda level: (tail.ends.index(level.boxes.table.name), level.boxes.places.min()))
    draft, sources = deepcopy(stated), dict[str, tuple[str, Indices | None]]()
    draft.tree["tensors"] = {role: [{"name": f"{role}{at}"} for at in range(len(levels))] for role in levels[0].runs}
    for at, level in enumerate(levels):
        order = np.argsort(level.boxes.places[:, 0])
        sources |= {f"{role}{at}": (run.table.name, run.places[order]) for role, run in level.runs.items()}
    largest = max(levels, key=lambda level: len(level.boxes.places))
    if name := largest.prototypes:
        layout = tracer.layout_of(traces[name]) if name in traces else "HWC" if tail.graph.channels_last else "CHW"
        draft.tree["tensors"]["prototypes"] = {"name": "prototypes", "layout": layout}
        sources["prototypes"] = (name, None)
    return Reference(draft, sources, largest.is_complete) if largest.describe(draft) else None


class _Level:
    """The roles of one grid's columns. A column that only repeats what another role holds gets none."""

    def __init__(self, tail: Tail, tracer: Tracer, tables: list[Table], classes: tuple[int, ...]) -> None:
        """`classes` has the number of classes, if the model states it."""
        self._tail, self._owners, self._tables, self._classes = tail, np.array(tracer.owners), tables, classes
        start, self._format = find_boxes(tables[0].kinds) or (0, "")
        self.boxes = Run(tables[0], start, start + 4)
        self.runs: dict[Role, Run] = {"boxes": self.boxes}
        self.prototypes: str | None = None
        if points := next(self._free_runs(_KEYPOINTS), None):
            self.runs["keypoints"] = points
        self._find_angle()
        self._find_scores()
        self._find_masks()

    @property
    def widths(self) -> dict[Role, int]:
        return {role: len(run) for role, run in self.runs.items()}

    @property
    def is_complete(self) -> bool:
        return all(run.table.name == self.prototypes for run in self._free_runs(r"\S+"))

    def _free_runs(self, pattern: str) -> Iterator[Run]:
        """Yield the runs of these kinds, among the columns that add something to the roles so far."""
        unused = ~np.any([run.all_channels for run in self.runs.values()], axis=0)
        for table in self._tables:
            kinds = "".join(np.where(table.channels[:, unused].any(axis=1), list(table.kinds), " "))
            yield from (Run(table, *match.span()) for match in re.finditer(pattern, kinds))

    def _heads_of(self, channels: Array) -> set[str]:
        return set(self._owners[channels])

    def _find_angle(self) -> None:
        """An angle moves the centre of a box of distances. In any other box, only its span shows it."""
        x, y, width, height = self.boxes.channels
        turning = x & y & ~width & ~height
        for table in self._tables:
            for at in (at for at, kind in enumerate(table.kinds) if kind == "r" and table.channels[at].sum() == 1):
                span = np.ptp(self._tail.wide[table.name].take(table.places[:, at]))
                if (turning & table.channels[at]).any() or (np.abs(span / _TURNS - 1) < 0.02).any():
                    self.runs.setdefault("angle", Run(table, at, at + 1))

    def _groups(self, run: Run) -> Iterator[Run]:
        """Split a run where its columns change their head, or the number of channels that they depend on."""
        origins = [(self._heads_of(channels), channels.sum()) for channels in run.table.channels]
        for _, group in groupby(range(run.start, run.stop), origins.__getitem__):
            columns = list(group)
            yield Run(run.table, columns[0], columns[-1] + 1)

    def _find_scores(self) -> None:
        if not (groups := [group for run in self._free_runs("p+") for group in self._groups(run)]):
            return
        scores = self.runs["scores"] = max(groups[::-1], key=lambda run: (len(run), run.all_channels.sum()))
        if single := next(
            (run for run in groups if len(run) == 1 and (run.all_channels > scores.all_channels).any()), None
        ):
            self.runs["objectness"] = single
        elif self._starts_with_objectness(scores):
            self.runs["objectness"] = Run(scores.table, scores.start, scores.start + 1)
            self.runs["scores"] = Run(scores.table, scores.start + 1, scores.stop)

    def _starts_with_objectness(self, scores: Run) -> bool:
        """No graph says so, unless it multiplies by it. The YOLOs that code a centre and a size have one."""
        if len(scores) == 1 or scores.channels[0].sum() > 1:
            return False
        if self._classes:
            return len(scores) - 1 in self._classes
        # Such a centre depends on one code, and such a corner on two. With distances it is the other way round.
        codes_centre = self.boxes.channels[0].sum() == (1 if self._box_format() in ("cxcywh", "cycxhw") else 2)
        return bool(codes_centre and self._heads_of(scores.all_channels) == self._heads_of(self.boxes.all_channels))

    def _find_masks(self) -> None:
        """Coefficients are as many as the channels of a map beside them."""
        maps = {name: shape for name in self._tail.ends if len(shape := self._tail.wide[name].shape) == 4}
        for run in list(self._free_runs("r{2,}")):
            fitting = (name for name, shape in maps.items() if name != run.table.name and len(run) in shape[1::2])
            if not self.prototypes and (name := next(fitting, None)):
                self.runs["mask_coefficients"], self.prototypes = run, name

    def _real(self, run: Run) -> Array:
        return self._tail.run(self._tail.example, self._tail.ends)[run.table.name].take(run.places)

    def _unit(self, run: Run) -> str | None:
        """Return the unit of positions, or None if they span neither the input's pixels nor 0 to 1."""
        if "x" not in run.kinds:
            return "pixels" if np.median(np.abs(self._real(run))) > _PIXELS else "normalized"
        span = np.ptp(self._tail.even[run.table.name].take(run.places[:, run.kinds.index("x")]))
        sides = {"pixels": self._tail.size.width, "normalized": 1}
        return next((unit for unit, side in sides.items() if 1 / _SPAN <= span / side <= _SPAN), None)

    def _box_format(self) -> str:
        """A centre shares all of its size's channels, or none. A corner shares some."""
        if self._format == "unordered":
            return "xyxy" if are_corners(self._real(self.boxes)) else "cxcywh"
        position, _, size, _ = self.boxes.channels
        is_corner = "angle" not in self.runs and (position & size).any() and (position != size).any()
        return {"cxcywh": "xywh", "cycxhw": "yxhw"}.get(self._format, self._format) if is_corner else self._format

    def describe(self, draft: Draft) -> bool:
        """Set the sections for the roles, and mark what no graph says. Return whether the positions have a unit."""
        units = {role: self._unit(self.runs[role]) for role in ("boxes", "keypoints") if role in self.runs}
        draft.set("decode", {"type": "decoded", "format": self._box_format(), "unit": units["boxes"]})
        draft.set("scores.activation", "none")
        if points := self.runs.get("keypoints"):
            values = 3 if points.kinds[2:3] in ("p", "r") else 2
            draft.set("keypoints", {"count": len(points) // values, "values": values, "unit": units["keypoints"]})
        if coefficients := self.runs.get("mask_coefficients"):
            draft.set("masks.count", len(coefficients))
        elif "masks" in draft.tree:
            del draft.tree["masks"]
        self._mark_scores(draft)
        return None not in units.values()

    def _mark_scores(self, draft: Draft) -> None:
        scores = self.runs["scores"]
        if "objectness" in self.runs and not self._classes:
            reason = "the graph does not join its two scores; one is taken for the objectness, and multiplied."
            draft.assume("scores.combine", "product", reason, "not_in_graph")
        is_softmax = len(scores) > 1 and scores.channels.sum(axis=1).min() == scores.all_channels.sum() == len(scores)
        if is_softmax and "objectness" not in self.runs and len(scores) not in self._classes:
            reason = "the graph does not say which column of its softmax is the background."
            draft.assume("scores.background", "last" if self._tail.queries else 0, reason, "not_in_graph")
