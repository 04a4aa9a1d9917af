"""Which tensor a file holds, in which type and storage: the reading under which both rise and fall together."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detcli.core.arrays import Array, Indices
from detcli.models.twins.storage import OFFSET, PADDINGS, Form, storages

_TYPES = ("int8", "uint8", "int16", "uint16", "float16", "float32")  # of a file without a header
# Each round compares so many pairs of values, and keeps so many storages.
_ROUNDS = ((32, 200), (400, 8), (6000, 1))
# The least shares of a file that its tensor fills, and the most paddings. A smaller tensor has far more storages, and
# is tried only if no larger one fits.
_THOROUGH, _QUICK = ((1, 1 / 4, 0), 5), ((1, 1 / 8), 2)
_BEYOND_CHANCE, STRAY = 0.9, 0.35  # in likeness; of readings under the latter, the plainest wins
_COST = 0.01  # in correlation, so that the plainer of two equal readings wins
_ADDED = 40  # in those costs, times the unlikeness: with noise, small logits look like a sigmoid that a vendor adds
_SHARE_BONUS = 0.2
_FOLLOWS = 0.5  # the least correlation of a channel that is not padding
_FINALIST = 0.8  # of the best reading's correlation
_MOST_FINALISTS, _MOST_OFFSETS = 10, 1024
_TINY, _LARGEST = 1e-12, 1e6  # padding and misread floats have values beyond these


class Candidate:
    """A tensor's real values in a few frames, as [frames, *form.shape]. `is_added` if the graph itself lacks it."""

    def __init__(self, name: str, form: Form, frames: Sequence[Array], is_added: bool = False) -> None:
        self.name, self.form, self.size, self.is_added = name, form, frames[0].size, is_added
        self.values = tamed(np.stack([array.reshape(form.shape) for array in frames]))

    @cached_property
    def pairs(self) -> tuple[Indices, ...]:
        """The frames and the indices of pairs of values of one channel, each as [2, pairs].

        One of each pair is likely to stand out, since most of a map of scores is 0.
        """
        random, count, values = np.random.default_rng(0), _ROUNDS[-1][0], self.values
        axes = (0, *(1 + axis for axis in self.form.cells))
        weights = np.cumsum(np.square(values - values.mean(axes, keepdims=True)), dtype=np.float64)
        first = np.unravel_index(np.searchsorted(weights, random.random(count) * weights[-1]), values.shape)
        second = list(first)
        for axis in axes:
            second[axis] = random.integers(values.shape[axis], size=count)
        return tuple(map(np.stack, zip(first, second, strict=True)))


class Twin(Struct, frozen=True, eq=False, dict=True):
    """The tensor that a file holds, and how."""

    tensor: str
    form: Form
    dtype: np.dtype[np.generic]
    storage: Array
    likeness: float = 0.0
    rank: float = 0.0  # among the readings of its file
    following: float = 1.0  # the share of the tensor's channels that the file follows

    @property
    def order(self) -> list[int]:
        """The tensor's axes as they lie in the file, the outermost first."""
        return [int(axis) for axis in np.argsort(-self.storage[:OFFSET])]

    @property
    def is_padded(self) -> bool:
        return bool(self.storage[PADDINGS])

    @property
    def is_rearranged(self) -> bool:
        return self.is_padded or self.order != sorted(self.order)

    def for_shape(self, shape: tuple[int, ...]) -> "Twin":
        """Return the twin in a frame with another number of rows, or of tiles, which are a first axis."""
        if shape == self.form.shape or self.is_padded:
            return self
        more = len(shape) - len(self.order)
        order = [*range(more), *(axis + more for axis in self.order if axis + more >= 0)]
        return replace(self, form=Form(shape), storage=Form(shape).packed(order))

    @cached_property
    def places(self) -> Indices:
        """Where each of the tensor's values lies in the flat file."""
        return np.asarray(self.form.places(self.storage[None], np.indices(self.form.shape, sparse=True))[0])

    def read(self, frames: Array) -> Array:
        """Return a file's [frames, values] as the tensor's [frames, *shape]."""
        return frames.view(self.dtype).take(self.places, axis=1)


def tamed(values: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(np.fmax(values.astype(np.float32), -_LARGEST), _LARGEST))


def likeness(form: Form, real: Array, stored: Array) -> float:
    """Return the mean correlation within a channel, so that each may have its own scale. Even channels count less."""
    return _correlations(form, real, stored)[0]


def _correlations(form: Form, real: Array, stored: Array) -> tuple[float, Array]:
    """Return the likeness, and each channel's own correlation."""
    a, b = (table - table.mean((0, 2), keepdims=True) for table in (form.table(real), form.table(tamed(stored))))
    ab, aa, bb = (np.einsum("fcn,fcn->c", *pair).astype(np.float64) for pair in ((a, b), (a, a), (b, b)))
    own = ab / np.sqrt((aa + _TINY) * (bb + _TINY))
    return float(np.average(own, weights=np.sqrt(bb) + _TINY)), own


def find_twins(files: Mapping[str, Array], bare: Collection[str], candidates: Sequence[Candidate]) -> dict[str, Twin]:
    """Return each file's best twin, however poor. No two files have the same one, and of equals the first wins.

    A file is [frames, values]. Those in `bare` have no header, and so no type.
    """
    found = [(name, twin) for name, frames in files.items() for twin in rivals(frames, name in bare, candidates)]
    twins: dict[str, Twin] = {}
    for name, twin in sorted(found, key=lambda each: -round(each[1].rank, 5)):
        if name not in twins and all(twin.tensor != other.tensor for other in twins.values()):
            twins[name] = twin
    return twins


def rivals(frames: Array, is_bare: bool, candidates: Sequence[Candidate], is_quick: bool = False) -> Iterator[Twin]:
    """Yield the readings of one file that are worth a closer look. A quick search leaves out much padding."""
    shares, paddings = _QUICK if is_quick else _THOROUGH
    types = [np.dtype(name) for name in _TYPES] if is_bare else [frames.dtype]
    views = [frames.view(dtype) for dtype in types if frames[0].nbytes % dtype.itemsize == 0]
    for most, least in pairwise((np.inf, *shares)):
        pairs = [(view, each) for view in views for each in candidates if least <= each.size / view.shape[1] < most]
        yield from (twins := list(_finalists(pairs, paddings)))
        if any(min(twin.likeness, twin.following) > _BEYOND_CHANCE for twin in twins):
            return


def _finalists(pairs: Sequence[tuple[Array, Candidate]], paddings: int) -> Iterator[Twin]:
    readings = []
    for values, candidate in pairs:
        table = storages(candidate.form, values.shape[1])
        if len(table := table[table[:, PADDINGS] <= paddings]):
            readings.append((*_best_storage(values, candidate, table), values, candidate))
    scores = sorted(score for score, *_ in readings)[-_MOST_FINALISTS:]
    for score, storage, values, candidate in readings:
        is_near_best = score >= max(scores[0], min(_FINALIST * scores[-1], scores[-1]))
        if is_near_best or (scores[-1] < STRAY and not storage[PADDINGS]):
            if storage[PADDINGS]:
                _, storage = _best_storage(values, candidate, _shifted(storage, candidate.form, values.shape[1]))
            yield _ranked(Twin(candidate.name, candidate.form, values.dtype, storage), candidate, values)


def _ranked(twin: Twin, candidate: Candidate, frames: Array) -> Twin:
    """Likeness alone does not tell a tensor from a part of it, or from a later step that only rescales it."""
    a, b = (twin.form.table(tamed(each)).swapaxes(0, 1) for each in (candidate.values, twin.read(frames)))
    a, b = (each.reshape(1, len(each), -1) for each in (a, b))
    form = Form(a.shape[1:], channels=(0,))
    alike, by_channel = _correlations(form, a, b)
    following = float(np.mean(by_channel > _FOLLOWS))
    distribution = likeness(form, np.sort(a), np.sort(b))  # this shows a sigmoid, whatever the noise
    explained = following * b.size / frames.size
    distance = min(float(np.abs(a - b).mean() / (a.std() + _TINY)), 1) if twin.dtype.kind == "f" else 0
    oddities = twin.storage[PADDINGS] + distance + (1 - following) / 2  # padding may pass for further channels
    if alike < STRAY:
        return replace(twin, likeness=alike, rank=float(-oddities), following=following)
    oddities += _ADDED * (1 - alike) * candidate.is_added
    oddities += (
        1 - likeness(Form((a.size,)), a.reshape(1, -1), b.reshape(1, -1))
    ) / 2  # int8 for uint8 shifts channels
    rank = alike * (1 + _SHARE_BONUS * explained) + 2 * distribution - _COST * oddities
    return replace(twin, likeness=alike, rank=float(rank), following=following)


def _best_storage(values: Array, candidate: Candidate, table: Array) -> tuple[float, Array]:
    """Return the storage in which the pairs' differences correlate best with the tensor's own, and how well."""
    for count, kept in _ROUNDS:
        frames, *index = (each[:, :count] for each in candidate.pairs)
        own = np.subtract(*candidate.values[(frames, *index)])
        found = tamed(values.take(candidate.form.places(table, index) + frames * values.shape[1]))
        steps = found[:, 0] - found[:, 1]
        scores = steps @ own / (np.linalg.norm(steps, axis=1) * np.linalg.norm(own) + _TINY)
        scores = scores - _COST * table[:, PADDINGS]
        table = table[np.argsort(-scores, kind="stable")[:kept]]
    return float(scores.max()), table[0]


def _shifted(storage: Array, form: Form, room: int) -> Array:
    """Return the storage at every cell's offset that fits, since a border may be wider on one side."""
    last = form.places(storage[None], [np.array([length - 1]) for length in form.shape]).item()
    cell = min((storage[axis] for axis in form.cells), default=1)
    offsets = np.append(np.arange(0, room - last + storage[OFFSET], cell)[:_MOST_OFFSETS], storage[OFFSET])
    table = np.tile(storage, (len(offsets), 1))
    table[:, PADDINGS] += (offsets > 0) - int(storage[OFFSET] > 0)
    table[:, OFFSET] = offsets
    return table
