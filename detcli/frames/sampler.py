"""A few frames from all over a dump, for the commands that examine one."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Config, Input
from detcli.config.tiles import Tiles
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.engine import check_finite
from detcli.core.tensors.picking import pick, pick_names
from detcli.errors import DetcliError
from detcli.frames.inventory import find_sources, spread
from detcli.frames.listing import rereadable
from detcli.frames.rows import pad_rows, varying_in_rows
from detcli.frames.sizes import ImageSizes
from detcli.frames.source import Source
from detcli.frames.stacks import Planner, shared_length, split_batch, stack_length
from detcli.frames.tiles import place_tiles, result_size
from detcli.readers.annotations.coco import ImageId, default_image_id
from detcli.readers.tensors.wanted import EVERYTHING, Wanted

Named = Mapping[str, Array]

FRAMES = 24
VALUES = 12_000_000  # in all the frames together
_LEAST = 3  # frames are taken, however many values they have
NOT_FINITE = (
    "it has values that are NaN or infinite.",
    "`detcli inspect` shows where; the model may overflow in float16, or the type may be misread.",
)


class Sample(msgspec.Struct, frozen=True, eq=False):
    """All of a frame's or a stack's tensors by name, and the size of its photo if that is known."""

    id: str
    tensors: Named
    image_size: Size | None = None
    varying: frozenset[str] = frozenset()  # the tensors whose rows differ in number between the frames

    def arrays(self, config: Config) -> list[Array]:
        """Return the config's tensors as the stages take them."""
        picked = pick(config.tensors.all(), self.tensors, config.tensors.ignore)
        return [np.require(array, array.dtype.newbyteorder("="), ["C", "A"]) for array in picked]


class Sampled(msgspec.Struct, frozen=True):
    """Frames that are finite, and alike in their tensors' names, shapes and types. The others are listed by id."""

    samples: list[Sample]
    left_out: dict[str, DetcliError]  # those that do not fit the config, or are not finite
    unlike: list[str]  # those that differ from the first
    unsized: dict[str, DetcliError]  # samples whose size should be known, but is not
    padded: list[str]  # those that had fewer rows than the longest, and were given rows of zeros


class Sampler:
    """Takes `count` frames, or fewer if they have more than `values`. Those with an image id in `first` come first."""

    def __init__(
        self, input: Input, first: Collection[ImageId] = (), count: int = FRAMES, values: int = VALUES
    ) -> None:
        self.input, self.first, self.count, self.values = rereadable(input), first, count, values
        self.sources: Sequence[Source] = ()  # all of them, as they were last found
        self.unreadable: dict[str, DetcliError] = {}
        self._stacks: dict[object, list[Sample]] = {}

    def stacks(self, wanted: Wanted = EVERYTHING) -> list[Sample]:
        """Return some sources as they are stored, perhaps with a batch axis. Raises if none can be read."""
        stored = frozenset(
            (each.name, each.index, each.shape, each.dtype, each.byte_order, each.byte_strides)
            for each in wanted.tensors
        )
        if (key := (stored, wanted.ignore, wanted.tiled)) not in self._stacks:
            self._stacks[key] = self._load(wanted)
        return self._stacks[key]

    def frames(self, wanted: Wanted, is_stack: Callable[[Named], bool]) -> Sampled:
        """Return frames that no config reads yet. `is_stack` says whether a first axis that all share counts frames.

        If none is finite they are all kept, since their NaN may lie in padding.
        """

        def length(tensors: Named) -> int | None:
            if not tensors:
                raise DetcliError("expected tensors of numbers, but found none.")
            shared = shared_length(tensors.values())
            return shared if shared and not rows_vary and is_stack(tensors) else None

        def forms(tensors: Named) -> object:
            return {name: (array.shape, array.dtype) for name, array in tensors.items()}

        def forms_if_finite(tensors: Named) -> object:
            if not is_finite(tensors):
                raise DetcliError(*NOT_FINITE)
            return forms(tensors)

        stacks = self.stacks(wanted)
        stacks = [Sample(each.id, _typed_as(stacks[0].tensors, each.tensors)) for each in stacks]
        rows_vary = bool(varying_in_rows([each.tensors for each in stacks]))
        found = self._sample(stacks, length, forms_if_finite, _numbers)
        return found if found.samples else self._sample(stacks, length, forms, _numbers)

    def read_by(self, planner: Planner, stacks: list[Sample] | None = None) -> Sampled:
        """Return frames as a config reads them; with tiles, single tiles, each as if it were a photo.

        `stacks` stand in for the dump's, to try another reading of them.
        """
        config = planner.config

        def length(tensors: Named) -> int | None:
            return stack_length(config, pick(config.tensors.all(), tensors, config.tensors.ignore), planner.plan)

        def examine(tensors: Named) -> object:
            plan = planner.plan(arrays := Sample("", tensors).arrays(config))
            for tile in planner.tiles(arrays):
                check_finite(plan, tile)
            return plan.heads

        stacks = stacks or self.stacks(Wanted.of(config))
        if config.tensors.all()[0].batch_size > 1:
            stacks = [Sample(each.id, {"": split_batch(planner, *each.arrays(config))}) for each in stacks]
        found = self._sample(stacks, length, examine)
        if config.tiles:
            frames, found.samples[:] = list(found.samples), []
            for frame in frames:
                try:
                    found.samples.extend(spread(_tiles(planner, config.tiles, frame), -(-self.count // len(frames))))
                except DetcliError as error:
                    found.left_out[frame.id] = error
        return found

    @property
    def has_read(self) -> bool:
        return bool(self._stacks)

    @cached_property
    def sizes(self) -> ImageSizes:
        return ImageSizes(self.input)

    def _load(self, wanted: Wanted) -> list[Sample]:
        self.sources = sources = find_sources(self.input, wanted)
        ids = {*self.first, *(default_image_id(str(frame).rpartition("-")[0]) for frame in self.first)}
        leading = [source for source in sources if default_image_id(source.id) in ids] if ids else []
        chosen = {source.id: source for source in (*leading, *spread(sources, self.count))}
        stacks: list[Sample] = []
        faults = {}
        for source in list(chosen.values())[: self.count]:
            try:
                stacks.append(Sample(source.id, source.load()))
            except DetcliError as error:
                faults[source.id] = error
            if self._enough(stacks):
                break
        if not stacks:
            raise next(iter(faults.values()))
        self.unreadable |= faults
        return stacks

    def _enough(self, samples: list[Sample]) -> bool:
        values = sum(array.size for sample in samples for array in sample.tensors.values())
        return len(samples) >= self.count or (len(samples) >= _LEAST and values > self.values)

    def _sample(
        self,
        stacks: list[Sample],
        length: Callable[[Named], int | None],
        examine: Callable[[Named], object],
        chosen: Callable[[Named], Named] = dict,
    ) -> Sampled:
        """`examine` raises for a frame that is of no use, and returns what frames that are alike have in common."""
        alike = list(zip(stacks, pad_rows([stack.tensors for stack in stacks]), strict=True))
        found = Sampled([], {}, [], {}, [stack.id for stack, tensors in alike if tensors is not stack.tensors])
        varying = varying_in_rows([stack.tensors for stack in stacks])
        stacks, forms = [Sample(stack.id, chosen(tensors)) for stack, tensors in alike], []
        for sample in self._split(stacks, length, found.left_out):
            try:
                forms.append(examine(sample.tensors))
            except DetcliError as error:
                found.left_out[sample.id] = error
                continue
            if forms[-1] != forms[0]:
                found.unlike.append(sample.id)
                continue
            found.samples.append(replace(self._sized(sample, found.unsized), varying=varying))
            if self._enough(found.samples):
                break
        return found

    def _split(
        self, stacks: list[Sample], length: Callable[[Named], int | None], faults: dict[str, DetcliError]
    ) -> Iterator[Sample]:
        for stack in stacks:
            try:
                frames = length(stack.tensors)
            except DetcliError as error:
                faults[stack.id] = error
                continue
            if frames is None:
                yield stack
                continue
            named = (str(frame).rpartition("-") for frame in self.first)
            leading = sorted(int(index) for stem, _, index in named if stem == stack.id and index.isdecimal())
            for index in dict.fromkeys(leading + spread(range(frames), -(-self.count // len(stacks)))):
                if index < frames:
                    yield Sample(f"{stack.id}-{index}", _frame_of(stack.tensors, index, frames))

    def _sized(self, sample: Sample, faults: dict[str, DetcliError]) -> Sample:
        try:
            return Sample(sample.id, sample.tensors, self.sizes.lookup(sample.id))
        except DetcliError as error:
            faults[sample.id] = error
            return sample


def _tiles(planner: Planner, tiles: Tiles, frame: Sample) -> list[Sample]:
    config = planner.config
    names = pick_names(config.tensors.all(), frame.tensors, config.tensors.ignore)
    each = planner.tiles(frame.arrays(config))
    boxes = place_tiles(tiles, result_size(config, frame.image_size), len(each))
    return [
        Sample(f"{frame.id}, tile {index}", {**frame.tensors, **dict(zip(names, each[index], strict=True))}, box.size)
        for index, box in enumerate(boxes)
    ]


def is_finite(tensors: Named) -> bool:
    return all(np.isfinite(array).all() for array in tensors.values())


def _typed_as(first: Named, tensors: Named) -> Named:
    """The type of a file without a header is guessed for each frame, and a nearly empty one may get another."""

    def typed(array: Array, like: Array) -> Array:
        are_bytes = array.ndim == like.ndim == 1 and {array.dtype.name, like.dtype.name} == {"uint8", "float32"}
        return array.view(like.dtype) if are_bytes and array.nbytes % like.itemsize == 0 else array

    return {name: typed(array, first.get(name, array)) for name, array in tensors.items()}


def _numbers(tensors: Named) -> Named:
    return {name: array for name, array in tensors.items() if array.dtype.kind in "fiu" and array.size}


def _frame_of(tensors: Named, index: int, length: int) -> Named:
    return {name: array[index] if array.shape[:1] == (length,) else array for name, array in tensors.items()}
