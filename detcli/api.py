"""The Postprocessor: loads what a config names, and runs the stages on either engine."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from detcli.config.schema import ClassRef, Config, Nms
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array
from detcli.core.decode.codes import coder_of
from detcli.core.detections import Detections
from detcli.core.nms.selection import Selection, Thresholds
from detcli.core.plan.compiled import Compiled, detections_of
from detcli.core.plan.plan import Plan, Route, check_image_size, make_plan, make_route
from detcli.core.tensors.picking import as_array, as_stated, pick
from detcli.core.tensors.strides import blank, readable
from detcli.errors import DetcliError, suggest
from detcli.frames.tiles import for_one_tile, in_unit, merge_tiles, result_size, split_tiles
from detcli.native import Engine, choose_engine
from detcli.readers.anchors import load_anchors
from detcli.readers.labels.labels import Labels, load_labels

if TYPE_CHECKING:
    from detcli.core.engine import Trace

Tensors = Mapping[str, ArrayLike] | Sequence[ArrayLike]

_MOST_PLANS = 512  # finished detections need one for each number of rows


class _Prepared:
    """What is kept for each set of shapes, types and strides."""

    def __init__(self, plan: Plan, blanks: list[Array], names: Sequence[str], masks: bool) -> None:
        self.plan, self.blanks, self.names, self.masks = plan, blanks, names, masks
        self.dtypes = [array.dtype for array in blanks]  # in this machine's byte order

    @cached_property
    def compiled(self) -> Compiled:
        return Compiled(self.plan, self.blanks, self.names, masks=self.masks)


class Pipeline:
    """The stages for one config, open to the other parts of the package. Not public.

    Without `masks`, the native engine finds the same detections, but saves the time of drawing their masks.
    """

    def __init__(self, config: Config, engine: Engine | None = None, masks: bool = True) -> None:
        self.engine, self._masks = choose_engine(engine), masks
        self.labels: Labels = load_labels(config.model)
        self.config = msgspec.structs.replace(config, nms=_with_class_ids(config.nms, self.labels))
        self._one_tile = for_one_tile(self.config)
        self.anchors: Anchors | None = load_anchors(config)
        self.coder, self._needs_size = coder_of(config, self.anchors), config.boxes_in_image
        self._tensors = config.tensors.all()
        names = [tensor.name for tensor in self._tensors if tensor.name is not None and tensor.index is None]
        self._names = names if len(set(names)) == len(self._tensors) else None
        self._prepared = lru_cache(_MOST_PLANS)(self._prepare)
        self._order = lru_cache(_MOST_PLANS)(self._find_order)
        self._selections: dict[int, Selection] = {}
        self._recent: Compiled | None = None

    def pick(self, tensors: Tensors) -> list[Array]:
        """Return the config's tensors, in the order of `config.tensors.all()`. Nothing is copied."""
        if isinstance(tensors, Mapping):
            named = {name: as_array(array) for name, array in tensors.items()}
            return pick(self._tensors, named, self.config.tensors.ignore)
        if not isinstance(tensors, list | tuple):
            raise DetcliError(f"expected a dict or a list of arrays, but found a {type(tensors).__name__}.")
        by_position = {str(position): array for position, array in enumerate(tensors)}
        return self.pick(self._named(tensors) if self._names else by_position)

    def _named(self, outputs: Sequence[ArrayLike]) -> dict[str, Array]:
        """Give the arrays of a runtime's list the config's names."""
        arrays = list(map(as_array, outputs))
        is_lone = len(arrays) == len(self._tensors) == 1
        order = (0,) if is_lone else self._order(*[(array.shape, array.dtype) for array in arrays])
        return {name: arrays[position] for name, position in zip(self._names or (), order, strict=True)}

    def _find_order(self, *signature: tuple[tuple[int, ...], np.dtype[Any]]) -> tuple[int, ...]:
        from detcli.frames.ordering import find_order

        def fits(arrays: Sequence[Array]) -> object:
            return self.plan(list(map(as_stated, self._tensors, arrays)))

        return find_order(self.config.tensors, self.anchors, [blank(*each, None) for each in signature], fits)

    def _prepare(self, *signature: tuple[tuple[int, ...], np.dtype[Any], tuple[int, ...] | None]) -> _Prepared:
        blanks = [blank(shape, dtype.newbyteorder("="), strides) for shape, dtype, strides in signature]
        plan = make_plan(self._one_tile, self.anchors, self.coder, blanks, self._selections)
        return _Prepared(plan, blanks, self._names or (), self._masks)

    def _for(self, arrays: Sequence[Array]) -> _Prepared:
        return self._prepared(*[(array.shape, array.dtype, None) for array in arrays])

    def tiles(self, arrays: Sequence[Array]) -> list[Sequence[Array]]:
        """Return the arrays of each of a frame's tiles. Without tiles in the config, the frame is the only one."""
        return split_tiles(self._one_tile, arrays, self._for) if self.config.tiles else [arrays]

    def plan(self, arrays: Sequence[Array]) -> Plan:
        """Return the plan for one frame's picked arrays, or for each of its tiles. Raises if they do not fit."""
        return self._for(self.tiles(arrays)[0]).plan

    def route(self, image_size: Size | None) -> Route:
        return make_route(self._one_tile, self.coder, _checked(image_size))

    def run(self, arrays: Sequence[Array], image_size: Size | None, thresholds: Thresholds | None = None) -> Detections:
        """Return the detections in one frame's picked arrays."""
        if self.config.tiles is None:
            [found] = self.run_tiles([(arrays, image_size)], thresholds)
            return found
        photo = result_size(self.config, _checked(image_size))
        merged = merge_tiles(self, arrays, photo, thresholds)
        return in_unit(merged.detections, photo, self.config.output.coordinates)

    def run_tiles(
        self, tiles: Iterable[tuple[Sequence[Array], Size | None]], thresholds: Thresholds | None = None
    ) -> Iterator[Detections]:
        """Yield the detections in each of a frame's tiles, given as its arrays and its size. They share one plan."""
        compiled, thresholds = None, thresholds and thresholds.checked()
        for arrays, size in tiles:
            if self.engine == "numpy":
                yield self.trace(arrays, size, thresholds).detections
                continue
            stored = list(map(readable, self._tensors, arrays))
            if compiled is None:
                check_image_size(self.config, _checked(size))
                compiled = self.compiled(stored)
                self._recent = None if self.config.tiles else compiled
            if (found := compiled.run(stored, size, thresholds)) is None:
                self.trace(arrays, size, thresholds)  # raises, with the cause in words
                raise AssertionError("the native engine refused a frame that the NumPy engine accepts")
            yield found

    def run_named(self, tensors: Tensors, image_size: Size | None, thresholds: Thresholds | None = None) -> Detections:
        """Pick and run. A dict of arrays like the last frame's goes straight to the native engine."""
        if type(tensors) is list and self._names:
            tensors = self._named(tensors)
        if self._recent and (image_size is not None or not self._needs_size):
            size = image_size if image_size is None else _checked(image_size)
            found = self._recent.kernel.run_named(tensors, size, thresholds and thresholds.checked())
            if type(found) is tuple:
                return detections_of(*found)
        try:
            return self.run(self.pick(tensors), image_size, thresholds)
        except DetcliError as error:
            from detcli.frames.other_presets import with_other_presets

            named = {name: as_array(array) for name, array in tensors.items()} if isinstance(tensors, Mapping) else {}
            raise with_other_presets(error, self.config, named) from None

    def trace(self, arrays: Sequence[Array], image_size: Size | None, thresholds: Thresholds | None = None) -> "Trace":
        """Run the NumPy engine on one tile or untiled frame, and keep what each stage did."""
        from detcli.core import engine as numpy_engine

        prepared = self._for(arrays)
        stored = list(map(np.ascontiguousarray, arrays, prepared.dtypes))
        plan = prepared.plan
        if thresholds:
            config = msgspec.structs.replace(plan.config, nms=thresholds.checked().applied_to(plan.config.nms))
            plan = make_plan(config, self.anchors, self.coder, stored)
        return numpy_engine.run(plan, stored, self.route(image_size))

    def compiled(self, arrays: Sequence[Array]) -> Compiled:
        """Return the native engine's plan for arrays that lie as these do. They must be `readable`."""
        forms = [(each.shape, each.dtype, None if each.flags.c_contiguous else each.strides) for each in arrays]
        return self._prepared(*forms).compiled


class Postprocessor:
    """Turns one frame's tensors into detections. Anchors and tables are built once; threads may share one.

    `engine` is "native" or "numpy". Both give the same detections; the default is the native one where it was built.
    """

    def __init__(self, config: Config, *, engine: Engine | None = None) -> None:
        if not isinstance(config, Config):
            raise DetcliError(f"expected a Config, but found a {type(config).__name__}.", "call detcli.load_config.")
        self.config = config
        self._pipeline = Pipeline(config, engine)

    @property
    def engine(self) -> Engine:
        return self._pipeline.engine

    def label(self, class_id: int) -> str | None:
        """Return a class's name, or None if the config gives it none."""
        return self._pipeline.labels.name(int(class_id))

    def __call__(
        self,
        tensors: Tensors,
        image_size: Size | None = None,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
    ) -> Detections:
        """Return the detections in `tensors`: a dict by name, or the list that a runtime gives, in the model's order.

        With `image_size` the boxes are the photo's, in `output.coordinates`; without, normalised to the input.
        With `tiles` in the config, each tensor's first axis is the tiles, and `image_size` is needed.
        A threshold replaces the config's for this call.
        """
        if score_threshold is None and iou_threshold is None:
            return self._pipeline.run_named(tensors, image_size)
        return self._pipeline.run_named(tensors, image_size, Thresholds(score_threshold, iou_threshold))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Postprocessor, engine=self.engine), (self.config,)


def _checked(size: Size | None) -> Size | None:
    if size is not None and not (isinstance(size, Size) and min(size.width, size.height) > 0):
        raise DetcliError(f"image_size is {size!r}, but a detcli.Size with sides of 1 or more is expected.")
    return size


def _with_class_ids(nms: Nms, labels: Labels) -> Nms:
    def class_id(reference: ClassRef) -> int:
        if isinstance(reference, int):
            return reference
        matches = labels.class_ids(reference)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise DetcliError(f'nms names the class "{reference}", which several classes are called.', "use ids.")
        hint = suggest(reference, filter(None, labels.names)) if labels.names else "set model.labels, or use class ids."
        raise DetcliError(f'nms names the class "{reference}", which is not among the labels.', hint)

    return msgspec.structs.replace(
        nms,
        groups=tuple(tuple(map(class_id, group)) for group in nms.groups),
        classes=None if nms.classes is None else tuple(map(class_id, nms.classes)),
        class_thresholds={class_id(reference): value for reference, value in nms.class_thresholds.items()},
    )
