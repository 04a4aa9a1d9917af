"""A tail and its reference together: the right answer for any probe, and the row and role of any value."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import product

import numpy as np
from msgspec import Struct

from detcli.config.tensors import Role
from detcli.config.values import Size
from detcli.core.arrays import Array, Indices
from detcli.errors import DetcliError
from detcli.models.graphs.graph import Arrays
from detcli.models.tail.reference import Reference
from detcli.models.tail.rows import IN_PIXELS, Quantity, Rows
from detcli.models.tail.tail import Tail
from detcli.models.tail.tracing import Columns, Trace, Tracer

# A role may depend on the channels of those after it, as a rotated box does on its angle, or a score on its objectness.
_ROLES: tuple[Role, ...] = ("keypoints", "mask_coefficients", "scores", "objectness", "boxes", "sizes", "angle")
_FLOAT_ERROR = 5e-5  # relative; float32 tails stay ten times under it
_NOISY_TAILS = 2
_ROUNDING_MARGIN = 2  # on the most that those tails move a value


class Part(Struct, frozen=True, eq=False):
    """The rows of one grid, or some of their columns, in one tensor."""

    name: str
    grid: Size
    rows: Indices  # [cells, anchors]
    places: Indices  # [cells * anchors, columns], in the flattened tensor
    roles: list[Role | None]  # of each column

    def columns(self, role: Role) -> list[int]:
        return [at for at, each in enumerate(self.roles) if each == role]


class Sample(Struct, frozen=True, eq=False):
    """A probe's tensors, and the rows that they must give."""

    arrays: Arrays
    truth: dict[Quantity, Array]
    allowed: dict[Quantity, Array]  # the largest difference from each value of the truth
    clipped: bool


class Oracle:
    """Rows are numbered as the reference has them."""

    def __init__(self, tail: Tail, tracer: Tracer, reference: Reference) -> None:
        self.tail, self.tracer, self.reference = tail, tracer, reference
        self.rows = Rows.of(reference.draft, reference.view(tail.wide))
        self._find_roles(tracer(reference.names))

    def _find_roles(self, traces: Mapping[str, Trace]) -> None:
        """Let the reference read, in place of values, the numbers of their cells and of their columns."""
        cells = {name: np.full(self.tail.wide[name].shape, -1, np.float32) for name in self.reference.names}
        numbers, channels = deepcopy(cells), list[Array]()
        for name, trace in traces.items():
            cells[name][...] = trace.cells
            for columns in trace.grids.values():
                numbers[name].reshape(-1)[columns.places] = len(channels) + np.arange(len(columns.channels))
                channels += list(columns.channels)
        cells_read, numbers_read = (self.rows.stored(self.reference.view(each)) for each in (cells, numbers))
        self.cells = cells_read["boxes"][:, 0].astype(np.int64)  # each row's
        if self.cells.min() < 0 or any((each != self.cells[:, None]).any() for each in cells_read.values()):
            raise DetcliError("the config puts values of different cells into one row.")
        self.at = dict(self._rows_by_grid())  # [cells, anchors]
        self.channel_roles, self.channel_anchors = np.full((2, len(self.tracer.owners)), -1)
        for (index, role), rows in product(enumerate(_ROLES), self.at.values()):
            for anchor, row in enumerate(rows[0]) if role in numbers_read else ():
                used = np.any([channels[int(number)] for number in numbers_read[role][row]], axis=0)
                self.channel_roles[used], self.channel_anchors[used] = index, anchor

    def _rows_by_grid(self) -> Iterator[tuple[Size, Indices]]:
        for grid, first in self.tracer.first_cell.items():
            count = grid.width * grid.height
            own = np.flatnonzero((self.cells >= first) & (self.cells < first + count))
            if len(own) % count:
                raise DetcliError("the config gives the cells of one grid different numbers of rows.")
            if len(own):
                yield grid, own[np.argsort(self.cells[own], kind="stable")].reshape(count, -1)

    def _role_of(self, channels: Array) -> Role | None:
        """Return the role of a column that depends on these channels."""
        roles = self.channel_roles[channels & (self.channel_roles >= 0)]
        return _ROLES[roles.min()] if len(roles) else None

    @property
    def box_channels(self) -> int:
        """How many channels one box is made from."""
        anchors = sum(rows.shape[1] for rows in self.at.values())
        return int((self.channel_roles == _ROLES.index("boxes")).sum()) // anchors

    def score_channels(self) -> Iterator[Indices]:
        """Yield the channels that each head has for the scores, or the objectness, of each anchor."""
        owners = np.array(self.tracer.owners)
        for role, name, anchor in product(("scores", "objectness"), self.heads, np.unique(self.channel_anchors)):
            are_own = (self.channel_roles == _ROLES.index(role)) & (owners == name) & (self.channel_anchors == anchor)
            if are_own.any():
                yield np.flatnonzero(are_own)

    def _part(self, name: str, grid: Size, columns: Columns) -> Part | None:
        anchors = np.unique(self.channel_anchors[columns.channels.any(axis=0) & (self.channel_roles >= 0)])
        if not len(anchors) or len(columns.channels) % len(anchors):
            return None
        width = len(columns.channels) // len(anchors)
        roles = [self._role_of(channels) for channels in columns.channels[:width]]
        return Part(name, grid, self.at[grid][:, anchors], columns.places.reshape(-1, width), roles)

    def parts(self, names: Sequence[str]) -> list[Part]:
        """Return what these tensors hold of the rows, in the rows' order."""
        traces = self.tracer(names).items()
        parts = (self._part(name, *item) for name, trace in traces for item in trace.grids.items())
        return sorted(filter(None, parts), key=lambda part: (part.rows.min(), "boxes" not in part.roles))

    def is_covered_by(self, names: Sequence[str]) -> bool:
        """Whether these tensors depend on every channel that the rows do."""
        grids = (columns for trace in self.tracer(names).values() for columns in trace.grids.values())
        covered = np.any([columns.channels.any(axis=0) for columns in grids], axis=0)
        return bool((covered | (self.channel_roles < 0)).all())

    def row_numbers(self, arrays: Mapping[str, Array]) -> Arrays:
        """Return arrays like these, with the number of its row in place of each value, or -1."""
        numbers = {name: np.full(array.shape, -1, np.float32) for name, array in arrays.items()}
        for part in self.parts(list(arrays)):
            numbers[part.name].reshape(-1)[part.places] = part.rows.reshape(-1, 1)
        return numbers

    @cached_property
    def heads(self) -> list[str]:
        """The heads that the rows depend on."""
        return list(dict.fromkeys(np.array(self.tracer.owners)[self.channel_roles >= 0].tolist()))

    def sample(self, probe: Arrays, names: Sequence[str], clipped: bool) -> Sample:
        """Run a probe, for these tensors. Each value may be off by a share of its size, or of the input's."""
        arrays = self.tail.run(probe, [*self.reference.names, *names], clipped)
        truth, side, allowed = self._truth(arrays, clipped), max(self.tail.size.width, self.tail.size.height), {}
        seeds = range(1, _NOISY_TAILS + 1) if self.is_rounded else ()
        noisy = [self._truth(self.tail.run(probe, self.reference.names, clipped, seed), clipped) for seed in seeds]
        for quantity, values in truth.items():
            scale = side + np.abs(values).max(axis=1, keepdims=True) if quantity in IN_PIXELS else 1 + np.abs(values)
            rounding = self._largest_in_grid([np.abs(each[quantity] - values) / scale for each in noisy])
            allowed[quantity] = scale * (_FLOAT_ERROR + _ROUNDING_MARGIN * rounding)
        return Sample({name: arrays[name] for name in names}, truth, allowed, clipped)

    def _truth(self, arrays: Arrays, clipped: bool) -> dict[Quantity, Array]:
        view = self.reference.view(arrays)
        return {quantity: self.rows.decoded(view, quantity, clipped) for quantity in self.rows.quantities}

    def _largest_in_grid(self, shifts: list[Array]) -> Array | float:
        """Return, for each row, the largest of these shifts among the rows of its grid."""
        if not shifts or len(shifts[0]) != len(self.cells):
            return 0.0
        largest = np.max(shifts, axis=(0, 2))
        for rows in self.at.values():
            largest[rows] = largest[rows].max()
        return np.asarray(largest[:, None])

    @cached_property
    def is_rounded(self) -> bool:
        """Whether the rows depend on constants that are quantised or float16."""
        probe, names = self.tail.probe(0), self.reference.names
        exact, noisy = self.tail.run(probe, names), self.tail.run(probe, names, noise=1)
        return not all(np.array_equal(exact[name], noisy[name], equal_nan=True) for name in names)
