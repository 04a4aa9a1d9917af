"""Two dumps read side by side, with a config that may have been written for either."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.analysis.quantization.counterparts import Counterpart, find_counterparts
from detcli.api import Pipeline
from detcli.config.loading import load_config
from detcli.config.schema import Config, Nms, Output
from detcli.config.tensors import Tensor
from detcli.config.values import Quantization
from detcli.core.arrays import Array
from detcli.core.tensors.picking import pick_names, raw_type
from detcli.errors import DetcliError
from detcli.frames.frame import OnFault
from detcli.frames.inventory import find_sources, spread
from detcli.frames.source import Source
from detcli.frames.stacks import open_stack
from detcli.readers.results.runs import CONFIG_FILE, TENSORS_FOLDER
from detcli.readers.tensors.wanted import Wanted

_SAMPLED_FRAMES = 4
_BEST_ROWS, _SAME_ROWS = 20, 0.01  # the latter in scores, and in fractions of the input


def with_tensors(config: Config, tensors: Sequence[Tensor]) -> Config:
    """Return the config with other tensors, given in the order of `config.tensors.all()`."""
    roles: dict[str, tuple[Tensor, ...]] = {}
    for (role, _), tensor in zip(config.tensors.by_role(), tensors, strict=True):
        roles[role] = (*roles.get(role, ()), tensor)
    return replace(config, tensors=replace(config.tensors, **roles))


class Dump:
    """Tensor files, or a folder that `run` wrote. `names` are the arrays that the config picks, if it can."""

    is_model = False
    fault: DetcliError | None = None  # why the config cannot pick its arrays
    counterparts: Sequence[Counterpart | None] = ()  # of the config's tensors, where they are known beforehand
    own_reading: Callable[[Mapping[str, Array]], Array] | None = None  # `best_rows`, by a config that is surely its own

    def __init__(self, path: str, config: Config) -> None:
        self.path = path
        self.own_config: Config | None = None  # of a `run` folder
        if os.path.isfile(own := os.path.join(path, CONFIG_FILE)) and os.path.isdir(os.path.join(path, TENSORS_FOLDER)):
            path = os.path.join(path, TENSORS_FOLDER)
            self.own_config = load_config(own)
            self.own_reading = lambda arrays: best_rows(load_config(own))(arrays)
        self.folder = path
        stated = self.own_config.tensors.all() if self.own_config else ()
        self.stated = {tensor.name: tensor.quantization for tensor in stated}
        input = replace(config.input, path=(path,))
        self.names: Sequence[str | None] = [None] * len(config.tensors.all())
        try:
            sources = find_sources(input, Wanted.of(config))
            self.names = _first_names(sources, config)
        except DetcliError as error:
            self.fault = error
            sources = find_sources(replace(input, pattern=None, list=None))
        self.sources = {source.id: source for source in sources}


def best_rows(config: Config) -> Callable[[Mapping[str, Array] | list[Array]], Array]:
    """Return a function from a frame to the boxes and scores of its best rows, which show how a config reads it."""
    nms = Nms(method="none", score_threshold=0, max_detections=_BEST_ROWS, multi_label=False)
    pipeline = Pipeline(replace(config, nms=nms, tiles=None, output=Output(coordinates="normalized")), masks=False)

    def rows(arrays: Mapping[str, Array] | list[Array]) -> Array:
        found = pipeline.run(pipeline.pick(arrays) if isinstance(arrays, Mapping) else arrays, config.model.input_size)
        return np.sort(np.column_stack([found.xyxy, found.scores]), axis=0)

    return rows


def _first_names(sources: Sequence[Source], config: Config) -> list[str]:
    def names(source: Source) -> list[str]:
        return pick_names(config.tensors.all(), source.load(), config.tensors.ignore)

    for source in spread(sources, _SAMPLED_FRAMES)[1:]:
        with suppress(DetcliError):
            return names(source)
    return names(sources[0])


class FramePair(msgspec.Struct, frozen=True):
    """Both sides' arrays as they are stored, in the config's order and shapes."""

    id: str
    a: list[Array]
    b: list[Array]


class DumpPair:
    """The config reads one of the dumps, the `leader`. The other's arrays are found by their sizes and values."""

    def __init__(self, a: Dump, b: Dump, config: Config) -> None:
        self.a, self.b = a, b
        self.ids = [(one, one) for one in a.sources if one in b.sources]
        if len(a.sources) == len(b.sources) == 1:
            self.ids = list(zip(a.sources, b.sources, strict=True))
        if not self.ids:
            raise DetcliError(
                f'the dumps have no frame in common: {a.path} has ids such as "{next(iter(a.sources))}", and '
                f'{b.path} such as "{next(iter(b.sources))}".',
                "name each frame's files after its photo, in both.",
            )
        self._planner = Pipeline(with_tensors(config, list(map(_without_scale, config.tensors.all()))), "numpy")
        self.leader, self.follower, sample = self._choose_leader()
        tensors, others = list(zip(*(own for own, _ in sample), strict=True)), [others for _, others in sample]
        found = self.follower.counterparts or find_counterparts(tensors, self.follower.names, others)
        self.counterparts = [each for each in found if each]
        if None in found:
            title, shape = config.tensors.all()[at := found.index(None)].title, tensors[at][0].shape
            listing = ", ".join(f'"{name}" {list(array.shape)}' for name, array in others[0].items() if array.size)
            raise DetcliError(
                f"{self.follower.path}: no array has the size of {title} {list(shape)} in the other dump; "
                f"it has {listing}.",
                "if the two end at different tensors, give the float model itself, and the board's config: "
                f"detcli compare MODEL {shlex.quote(b.path)} --config CONFIG --images PHOTOS",
            )
        self.follower_shapes = [sample[0][1][counterpart.name].shape for counterpart in self.counterparts]
        self.sample = [self._pair("", *frame) for frame in sample]
        self._others, self._config = others, config

    @cached_property
    def is_read_rightly(self) -> bool | None:
        """Whether the config finds in the follower's arrays, stored as the leader's, what their own config finds.

        None if they have none.
        """
        if (own := self.follower.own_reading) is None:
            return None
        given = best_rows(self._config)
        for frame, others in zip(self.sample, self._others, strict=True):
            arrays = frame.a if self.follower is self.a else frame.b
            wanted, found = own(others), given(arrays)
            if wanted.shape != found.shape or not np.allclose(wanted, found, atol=_SAME_ROWS):
                return False
        return True

    def swap(self) -> None:
        self.a, self.b = self.b, self.a
        self.ids = [ids[::-1] for ids in self.ids]
        self.sample = [FramePair(frame.id, frame.b, frame.a) for frame in self.sample]

    def only_in(self, dump: Dump) -> list[str]:
        shared = {ids[dump is self.b] for ids in self.ids}
        return [frame_id for frame_id in dump.sources if frame_id not in shared]

    def names(self, dump: Dump) -> Sequence[str | None]:
        return dump.names if dump is self.leader else [counterpart.name for counterpart in self.counterparts]

    def frames(self, on_fault: OnFault) -> Iterator[FramePair]:
        for ids in self.ids:
            try:
                yield from (self._pair(*frame) for frame in self._read(self.leader, ids))
            except DetcliError as error:
                on_fault(ids[0], error)

    def _choose_leader(self) -> tuple[Dump, Dump, list[tuple[list[Array], Mapping[str, Array]]]]:
        """Return the first dump that the config can read, the other one, and a few of their frames."""
        faults = []
        orders = [(self.b, self.a)] if self.a.is_model else [(self.a, self.b), (self.b, self.a)]
        for leader, follower in orders:
            sample = []
            for ids in spread(self.ids, _SAMPLED_FRAMES):
                try:
                    sample.append(next(self._read(leader, ids))[1:])
                except DetcliError as error:
                    faults.append(error)
            if sample:
                return leader, follower, sample
        raise faults[0]

    def _read(self, leader: Dump, ids: tuple[str, str]) -> Iterator[tuple[str, list[Array], Mapping[str, Array]]]:
        sources = [self.a.sources[ids[0]], self.b.sources[ids[1]]]
        own, other = sources if leader is self.a else sources[::-1]
        stack, others = open_stack(self._planner, own), other.load()
        for index, (frame_id, arrays) in enumerate(stack.frames()):
            yield frame_id, arrays, {name: _frame_of(others[name], index, stack.length) for name in others}

    def _pair(self, frame_id: str, own: list[Array], others: Mapping[str, Array]) -> FramePair:
        taken = [
            counterpart.take(others, array.shape) for counterpart, array in zip(self.counterparts, own, strict=True)
        ]
        a, b = ([np.require(array, array.dtype.newbyteorder("="), "C") for array in side] for side in (own, taken))
        return FramePair(frame_id, a, b) if self.leader is self.a else FramePair(frame_id, b, a)


def _without_scale(tensor: Tensor) -> Tensor:
    """Return a tensor that fits an array of any type, so that shapes can be checked before the scales are known."""
    dtype = raw_type(tensor)
    return replace(tensor, dtype=dtype and dtype.name, quantization=Quantization(scale=1.0))


def _frame_of(array: Array, index: int, length: int | None) -> Array:
    if length is None or array.size % length:
        return array
    frame: Array = array[index] if array.shape[:1] == (length,) else array.reshape(length, -1)[index]
    return frame
