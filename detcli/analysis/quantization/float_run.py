"""A float model run on a dump's photos, as the other dump."""

from collections.abc import Callable, Iterator

from msgspec.structs import asdict, replace

from detcli.analysis.quantization.causes import Finding
from detcli.analysis.quantization.counterparts import Counterpart
from detcli.analysis.quantization.dumps import Dump, best_rows
from detcli.config.loading import build_config
from detcli.config.overrides import to_plain
from detcli.config.schema import Config, Input
from detcli.errors import DetcliError
from detcli.frames.sizes import ImageSizes
from detcli.frames.source import Source
from detcli.importers.saving import arrays_on_disk
from detcli.models.graphs.graph import Arrays
from detcli.models.network import photo_input
from detcli.models.proof import Prover
from detcli.models.twins.board import Board, FloatModel
from detcli.models.twins.feeding import Feeding
from detcli.models.ways import stated_input
from detcli.readers.photos import open_photo
from detcli.readers.tensors.stored import Opened
from detcli.readers.tensors.wanted import EVERYTHING, Wanted


class FloatRun(Dump):
    """The model gets each photo as the config says. But a config undoes the board's resize, right or not, so the
    model's own comes first, unless `keeps_resize`."""

    is_model = True

    def __init__(self, path: str, dump: Dump, config: Config, keeps_resize: bool) -> None:
        if not config.input.images:
            raise DetcliError("the model needs the dump's photos.", "name their folder with --images.")
        if config.tiles:
            raise DetcliError("a model cannot be compared with tiles.", "give the folder that `detcli run` writes.")
        if dump.fault:
            hint = f"if the config is not the dump's, `detcli init --from {path} --tensors {dump.path} ...` writes it."
            raise DetcliError(dump.fault.message, hint)
        prover = Prover(path, config.model.input_size)
        self.path, self.own_config, self.stated, self.names = path, None, {}, [None] * len(dump.names)
        self._config, self._files, self.warnings = config, dump.names, list[str]()
        self._board: Board | None = None
        stated, input = stated_input(prover.stated), photo_input(prover.graph.inputs)
        resize = None if keeps_resize else stated["model"].get("resize")
        model = replace(config.model, resize=resize or config.model.resize)
        preprocess = to_plain(asdict(config.preprocess)) if config.preprocess else stated.get("preprocess")
        self.feeding = Feeding.of(input, {"model": asdict(model) | to_plain(model), "preprocess": preprocess})
        names, is_finished = prover.outputs, config.tensors.has("class_ids")  # such rows come in any order
        if prover.tail.heads and not is_finished:
            board = Board(prover, replace(config.input, path=(dump.folder,)), self.feeding, Wanted.of(config))
            if board.has_moving_rows:
                names = prover.cut().tensors
            else:
                self._board, names = board, self._pair(board, dump)
                self._read_as_graph(prover, names)
            if not preprocess:
                self.feeding = replace(self.feeding, preprocess=board.feeding.preprocess)
        if not preprocess:
            self.warnings.append("neither the config nor the model states `preprocess`, so the input is not checked.")
        run, photos = FloatModel(prover, names), ImageSizes(Input(images=config.input.images))

        def compute(frame_id: str) -> Arrays:
            photos.lookup(frame_id)  # this says what is wrong if there is no photo
            return run(open_photo(photos.photo(frame_id) or ""), self.feeding)

        self.sources = {each: _Computed(each, each, (), EVERYTHING, compute) for each in dump.sources}

    def _pair(self, board: Board, dump: Dump) -> list[str]:
        for tensor, name in zip(self._config.tensors.all(), dump.names, strict=True):
            if name not in board.twins:
                raise DetcliError(
                    f"{dump.path}: {tensor.title} is none of the tensors of {self.path}.",
                    "check that the dump is this model's, and that each frame has its own photo.",
                )
        twins = [board.twins[name or ""] for name in dump.names]
        self.counterparts = [Counterpart(twin.tensor, twin, is_plain=True) for twin in twins]
        return [twin.tensor for twin in twins]

    def _read_as_graph(self, prover: Prover, names: list[str]) -> None:
        if draft := prover.config_for(names).draft:
            with arrays_on_disk(draft) as paths:
                self.own_reading = best_rows(build_config(draft.tree, paths))

    def findings(self, is_harmed: bool) -> Iterator[Finding]:
        """Yield what is wrong before the board's model has even run."""
        if (board := self._board) is None:
            return
        if not board.is_of_these_photos:
            yield Finding("", "unrelated", sentence(board.doubt))
            return
        for name in board.strays if is_harmed else ():
            if name in self._files:
                message = "follows none of the model's tensors. Check that the board writes it anew for each frame."
                yield Finding(name, "unrelated", f'"{name}" {message}')
        for part, message in board.mistakes(self.feeding).items():
            if is_harmed or part != "margins":
                way_out = f" If that is meant, add --set model.resize={board.feeding.model.resize}."
                yield Finding(
                    "", part, sentence(message) + (way_out if part == "resize" and not board.feeding.crops else "")
                )
        if board.feeding.model.resize == self.feeding.model.resize != self._config.model.resize:
            message = f"The config does not undo the board's resize: set model.resize to {self.feeding.model.resize}."
            yield Finding("", "config", message)


def sentence(text: str) -> str:
    return text[0].upper() + text[1:]


class _Computed(Source, frozen=True):
    compute: Callable[[str], Arrays]

    def open(self) -> dict[str, Opened]:
        return {**self.compute(self.id)}
