"""A config's frames: the one loop that every command reads them with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.errors import DetcliError, suggest
from detcli.frames.inventory import Inventory, take_inventory
from detcli.frames.sizes import ImageSizes
from detcli.frames.source import Source
from detcli.frames.stacks import Planner, open_stack
from detcli.readers.names import Spellings
from detcli.readers.tensors.wanted import Wanted

OnFault = Callable[[str, DetcliError], None]  # takes the id of a source that cannot be read, and the reason


class Frame:
    """One image's arrays, in the order of `config.tensors.all()`. Its photo and size are looked up when asked for."""

    def __init__(self, id: str, arrays: list[Array], source: Source, sizes: ImageSizes) -> None:
        self.id, self.arrays, self.source, self._sizes = id, arrays, source, sizes

    @property
    def image_size(self) -> Size | None:
        """None if the config has no source of sizes. If it has one that lacks this frame, DetcliError is raised."""
        return self._sizes.lookup(self.id)

    @property
    def photo(self) -> str | None:
        return self._sizes.photo(self.id)

    @property
    def place(self) -> str:
        """How a message refers to this frame."""
        return self.source.place if self.id == self.source.id else f"{self.source.place}, {self.id}"


class Frames:
    """The frames of `config.input`, in natural order. The input is listed when first needed. Threads may share one."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.sizes = ImageSizes(planner.config.input)

    @cached_property
    def inventory(self) -> Inventory:
        config = self.planner.config
        return take_inventory(config.input, Wanted.of(config))

    @property
    def sources(self) -> Sequence[Source]:
        return self.inventory.sources

    def __iter__(self) -> Iterator[Frame]:
        return self.read(self.sources)

    def read(
        self, sources: Iterable[Source], on_fault: OnFault | None = None, start: int = 0, stop: int | None = None
    ) -> Iterator[Frame]:
        """Yield the frames of some sources; of a stack, those from `start` to `stop`.

        A source that cannot be read is reported to `on_fault` and skipped. Without one, its error is raised.
        """
        for source in sources:
            try:
                for frame_id, arrays in open_stack(self.planner, source).frames(start, stop):
                    yield Frame(frame_id, arrays, source, self.sizes)
            except DetcliError as error:
                if on_fault is None:
                    raise
                on_fault(source.id, DetcliError(error.message, error.hint))  # the traceback would hold the arrays

    def find(self, frame_id: str | None) -> Frame:
        """Return the frame with this id, or the only frame. Just the files that can hold it are opened."""
        by_id = {source.id: source for source in self.sources}
        spelling, first = Spellings(by_id), self.sources[0].id
        if frame_id is None and len(by_id) > 1:
            raise DetcliError("--frame is needed.", suggest("", by_id) or f'their ids look like "{first}".')
        wanted = first if frame_id is None else spelling(frame_id)
        stem, _, index = wanted.rpartition("-")
        if wanted in by_id:
            frame = next(self.read([by_id[wanted]], stop=1))
            if frame.id != wanted:
                raise DetcliError(f'"{wanted}" holds a stack of frames.', f"name one, as in --frame {frame.id}.")
            return frame
        if (stem := spelling(stem)) in by_id and index.isdecimal() and len(index) < 19:
            for frame in self.read([by_id[stem]], start=int(index), stop=int(index) + 1):
                if frame.id == f"{stem}-{index}":
                    return frame
        hint = suggest(wanted, by_id) or f'their ids look like "{first}".'
        raise DetcliError(f'the input has no frame "{wanted}".', hint)
