"""The config for `run`: the user's, or else `init`'s, fitted to what the model gives for a few photos."""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from heapq import nlargest
from itertools import islice
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from detcli.api import Pipeline
from detcli.config.convert import convert
from detcli.config.loading import build_config, load_config
from detcli.config.overrides import Tree, apply_overrides, split_key, to_plain
from detcli.config.schema import Config, Input, Model, Preprocess
from detcli.config.tensors import Tensors as TensorRoles
from detcli.config.tiles import Tiles
from detcli.config.values import Size
from detcli.core.arrays import Array, dequantize
from detcli.core.tensors.picking import pick_names
from detcli.errors import DetcliError
from detcli.files.writing import safe_name
from detcli.guess import thresholds
from detcli.importers.draft import Draft, draft_of, lookup
from detcli.importers.presets import import_preset
from detcli.importers.saving import arrays_on_disk
from detcli.models.inputs import Preparer
from detcli.models.loading import load_network
from detcli.models.network import Network
from detcli.models.ways import stated_input, usual_ways
from detcli.readers.names import match_names
from detcli.run.folder import write_tensors
from detcli.run.photo_set import PhotoSet
from detcli.run.preprocess import Response, by_response, choose_way, note_choice

if TYPE_CHECKING:
    from detcli.models.proof import Prover

_PHOTOS, _MOST_PHOTOS = 8, 64  # that the search sees; that are tried to find those
_ROUNDS = 3  # of a config from tensors, and then better tensors from that config

Tensors = dict[str, dict[str, Array]]  # by frame id, and then by name


class Request(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    photos: PhotoSet
    source: str | Config | None  # a config or a preset
    overrides: Mapping[str, object] = {}
    tensors: Sequence[str] = ()  # to cut the model at
    prover: "Prover | None" = None  # the model's, if the caller has made it already
    likely: Preprocess | None = None  # a board's way, which is tried first


class NoRecipeError(DetcliError):
    """The model runs, but no config reads its `tensors`."""

    tensors: Tensors


def configure(request: Request) -> tuple[Network, Draft]:
    """Return the loaded model and its config. Tensors that give no detections are saved beside the model's outputs."""
    source = request.source
    given = load_config(source, request.overrides) if isinstance(source, str) else source
    network = load_network(request.model, request.tensors)
    names = [tensor.name or "" for tensor in given.tensors.all()] if given else []
    if len(match_names(names, network.outputs)) < len(names):
        with suppress(DetcliError):  # a config that names inner tensors cuts the model there
            network = load_network(request.model, [*names, *request.tensors])
    try:
        return network, _Search(request, given, network).draft()
    except NoRecipeError:
        if not request.tensors:
            raise
        outputs = load_network(request.model).outputs
        network = load_network(request.model, [*outputs, *request.tensors])
        with suppress(NoRecipeError):
            extra = [name for name in request.tensors if name not in outputs]
            draft = _Search(msgspec.structs.replace(request, tensors=()), given, network, extra).draft()
            draft.set("tensors.ignore", [*(lookup(draft.tree, "tensors.ignore") or ()), *extra])
            draft.remark(
                "outputs_used", "no config fits the --tensor tensors, so the results come from the model's outputs."
            )
            return network, draft
        raise


class _Search:
    """`extra` are outputs of the network that the config does not read."""

    def __init__(self, request: Request, given: Config | None, network: Network, extra: Collection[str] = ()) -> None:
        self._request, self._given, self._network, self._extra = request, given, network, extra
        self._settings = to_plain(given) if given else apply_overrides({}, self._overrides("model", "tiles"))
        size, tiles = (lookup(self._settings, key) for key in ("model.input_size", "tiles"))
        self._size = convert(size, Size) if size else network.input.size or self._stated_size()
        self._more_photos = request.photos.sample(_PHOTOS, self._size, tiles and convert(tiles, Tiles))
        self._photos = dict(islice(self._more_photos, _PHOTOS // 2 if given and given.preprocess else _PHOTOS))

    def draft(self) -> Draft:
        if self._given and self._given.preprocess:
            return self._draft_for(self._given.model, self._given.preprocess)
        facts = self._settings if self._given else apply_overrides(self._stated, self._overrides("model", "preprocess"))
        resize, stated = lookup(facts, "model.resize"), facts.get("preprocess") or {}
        stated = {key: value for key, value in stated.items() if value is not None}
        model = convert({"input_size": to_plain(self._size), "resize": resize}, Model)
        ways = usual_ways(self._network.input, self._request.likely, stated)
        response = self._response(model) if len(ways) > 1 else None
        suited, others = by_response(ways, response)
        self._look_for_objects(Preparer(self._network.input, model, suited[0]))
        draft, way = self._first_draft(model, suited + others)
        for rounds_left in reversed(range(_ROUNDS)):
            with arrays_on_disk(draft) as paths:
                config = build_config(draft.tree, paths)
                config = msgspec.structs.replace(config, preprocess=self._request.likely or config.preprocess)
                choice = choose_way(self._network, config, list(self._photos.values()), stated, response)
            if not rounds_left or (choice.best.way, config.model.resize) == (way, model.resize):
                break
            model, way = config.model, choice.best.way
            draft = self._draft_for(model, way)
        note_choice(draft, choice, stated)
        if not (self._given or resize):
            resize = lookup(draft.tree, "model.resize") or "stretch"
            reason = f"{resize} is assumed, as usual for this kind of detector; the model's file does not say"
            draft.assume("model.resize", resize, reason)
        return draft

    def _response(self, model: Model) -> Response | None:
        from detcli.models.graphs.loading import load_graph
        from detcli.models.response import first_layer_response

        try:
            prover = None if self._given else self._prover
            measure = first_layer_response(prover.graph if prover else load_graph(self._request.model))
        except DetcliError:
            return None
        photo = max(self._photos.values(), key=lambda photo: photo.entropy())  # a blank one would show nothing
        return measure and cache(lambda way: measure(Preparer(self._network.input, model, way)(photo)))

    def _look_for_objects(self, prepare: Preparer) -> None:
        """Keep the photos in which the model finds most. More are tried until half of those show a sure object."""
        from detcli.guess.search.search import best_scores

        scores, photos = dict[str, float](), self._photos
        while photos and len(scores) < _MOST_PHOTOS and len(self._request.photos.ids) > _PHOTOS:
            tensors = [self._as_floats(self._network(prepare(photo))) for photo in photos.values()]
            scores |= zip(photos, best_scores(tensors), strict=True)
            tried = self._photos | photos
            self._photos = {each: tried[each] for each in nlargest(_PHOTOS, tried, key=scores.__getitem__)}
            if sum(score > thresholds.SURE for score in scores.values()) >= _PHOTOS // 2:
                return
            photos = dict(islice(self._more_photos, _PHOTOS))

    def _stated_size(self) -> Size:
        """A model with a dynamic input may still state the size that it was exported for."""
        from detcli.importers.formats import import_file

        with suppress(DetcliError):
            return convert(to_plain(lookup(import_file(self._request.model).tree, "model.input_size")), Size)
        raise DetcliError(
            f"{self._request.model}: the input {self._network.input} has a dynamic size, and the file states none.",
            "give one, as in --input-size 640x640.",
        )

    def _overrides(self, *sections: str) -> dict[str, object]:
        return {key: value for key, value in self._request.overrides.items() if split_key(key)[0] in sections}

    @cached_property
    def _stated(self) -> Tree:
        from detcli.importers.formats import import_file

        return stated_input(import_file(self._request.model, self._size))

    def _first_draft(self, model: Model, ways: Sequence[Preprocess]) -> tuple[Draft, Preprocess]:
        """A wrong scaling may give tensors from which no config follows, so each is tried until one does."""
        faults = []
        for way in ways:
            try:
                return self._draft_for(model, way), way
            except NoRecipeError as error:
                faults.append(error)
        raise faults[0]

    def _draft_for(self, model: Model, way: Preprocess) -> Draft:
        prepare = Preparer(self._network.input, model, way)
        tensors = {frame_id: self._network(prepare(photo)) for frame_id, photo in self._photos.items()}
        floats = {frame_id: self._as_floats(arrays) for frame_id, arrays in tensors.items()}
        try:
            draft = (given := self._as_given(next(iter(floats.values())))) or self._from_init(floats)
        except DetcliError as error:
            failure = NoRecipeError(f"{self._request.model}: {error.message}", error.hint)
            failure.tensors = tensors
            raise failure from None
        self._state_tensors(draft, next(iter(tensors.values())))
        if given or self._is_proven:  # otherwise `init` has seen the tensors, and has reviewed its draft
            from detcli.guess.init.init import review

            with _dumped(tensors) as dump:
                review(draft, Input(path=(dump,)), has_set_scaling=bool(self._overrides("preprocess")), tiles=None)
        return draft

    def _as_floats(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The model states its outputs' scales, so `init` need not search for them."""
        return {
            name: dequantize(arrays[name], scale.scales[0], scale.zero) if scale else arrays[name]
            for name, scale in self._network.outputs.items()
            if name not in self._extra
        }

    def _as_given(self, arrays: Mapping[str, Array]) -> Draft | None:
        """Return the user's config, if it reads the tensors as they are."""
        if not (self._given and (source := self._request.source)):
            return None
        pipeline = Pipeline(self._given)
        try:
            pipeline.plan(pipeline.pick(_respelled(arrays, self._given.tensors)))
        except DetcliError:
            if isinstance(source, Config):  # only a file can be fitted to other tensors
                raise
            return None
        draft = draft_of(source) if isinstance(source, Config) else import_preset(source)
        draft.override(self._request.overrides)
        if self._given.preprocess and (comment := draft.comments.get("preprocess")):
            draft.remark("unsupported", f"preprocess: {comment}")
        return draft

    @cached_property
    def _prover(self) -> "Prover | None":
        from detcli.guess.init.from_model import open_model

        opened = self._request.prover or open_model(self._request.model, self._size)
        return None if isinstance(opened, Draft) else opened

    @cached_property
    def _names(self) -> list[str]:
        return [name for name in self._network.outputs if name not in self._extra]

    @cached_property
    def _is_proven(self) -> bool:
        return bool(not self._request.source and self._prover and self._prover.config_for(self._names).draft)

    def _from_init(self, tensors: Tensors) -> Draft:
        """The tensors are searched only if the model's graph does not give their config."""
        from detcli.guess.init.init import make_draft

        request = self._request
        facts = {key: value for key, value in request.overrides.items() if split_key(key)[0] not in ("input", "tiles")}
        facts |= dict.fromkeys(("tiles", "input")) if request.source else {}
        facts["model.input_size"] = to_plain(self._size)
        model = None if request.source else self._prover or (None if request.tensors else request.model)
        with _dumped({} if self._is_proven else tensors) as dump:
            # No sizes are given: `init` would take the padding that we chose for evidence of the resize mode.
            facts |= {} if self._is_proven else {"input.path": dump}
            preset = request.source if isinstance(request.source, str) else None
            try:
                draft = make_draft(facts, preset=preset, model=model, tensors=self._names)
            except DetcliError as error:  # the folder is gone by the time that the message is read
                raise DetcliError(error.message.replace(os.path.join(dump, ""), ""), error.hint) from None
        draft.tree.pop("input", None)
        if tiles := self._settings.get("tiles"):
            draft.set("tiles", tiles)
        return draft

    def _state_tensors(self, draft: Draft, arrays: Mapping[str, Array]) -> None:
        """Give each tensor its name in the model, and each integer one the model's own scale."""
        with arrays_on_disk(draft) as paths:
            tensors = build_config(draft.tree, paths).tensors
        respelled = _respelled(arrays, tensors)
        own_names = dict(zip(respelled, arrays, strict=True))
        picked = pick_names(tensors.all(), respelled, (*tensors.ignore, *self._extra))
        for (role, tensor), name in zip(tensors.by_role(), map(own_names.__getitem__, picked), strict=True):
            stated: Tree = {"name": name} if tensor.index is None else {"name": name, "index": None}
            if scale := self._network.outputs[name]:
                dtype = arrays[name].dtype.name
                stated["quantization"] = {"dtype": dtype, "scale": scale.scale, "zero_point": scale.zero}
                if (own := tensor.quantization) and not (
                    own.zeros == scale.zeros and np.allclose(own.scales, scale.scales, rtol=1e-3)
                ):
                    draft.warn(
                        "setting_replaced",
                        f'the config gives "{name}" the scale {own.scale} and zero point {own.zero_point}. The model '
                        f"states {scale.scale:.8g} and {scale.zero}, and those are used.",
                    )
            place = f".{getattr(tensors, role).index(tensor)}" if isinstance(draft.tree["tensors"][role], list) else ""
            others = {key: value for key, value in draft.tree["tensors"].items() if key != role}
            draft.override({f"tensors.{role}{place}": stated})
            draft.tree["tensors"] |= others  # setting `fused` takes the other roles away


@contextmanager
def _dumped(tensors: Tensors) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="detcli-run-") as dump:
        for frame_id, arrays in tensors.items():
            write_tensors(os.path.join(dump, f"{safe_name(frame_id)}.npz"), arrays)
        yield dump


def _respelled(arrays: Mapping[str, Array], tensors: TensorRoles) -> dict[str, Array]:
    """Return the arrays under the config's spelling of their names, which may be a device's."""
    stated = [*filter(None, (tensor.name for tensor in tensors.all())), *tensors.ignore]
    spellings = {name: spelling for spelling, name in match_names(stated, arrays).items()}
    return {spellings.get(name, name): array for name, array in arrays.items()}
