"""The Postprocessor: loads what a config names, and runs the stages on either engine."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from detcli.config.schema import ClassRef, Config, Nms
from detcli.config.values import Size
from detcli.core import engine as numpy_engine
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array
from detcli.core.decode import make_coder
from detcli.core.detections import Detections
from detcli.core.heads import has_batch_axis
from detcli.core.picking import pick
from detcli.core.plan import Plan, Route, make_plan, make_route
from detcli.errors import DetcliError, suggest
from detcli.native import Engine, choose_engine
from detcli.readers.anchors import load_anchors
from detcli.readers.labels import Labels, load_labels

Tensors = Mapping[str, ArrayLike] | Sequence[ArrayLike]


class Pipeline:
    """The stages for one config, open to the other parts of the package. Not public."""

    def __init__(self, config: Config, engine: Engine | None = None) -> None:
        self.engine = choose_engine(engine)
        self.labels: Labels = load_labels(config.model)
        self.config = msgspec.structs.replace(config, nms=_with_class_ids(config.nms, self.labels))
        self.anchors: Anchors | None = load_anchors(config)
        self.coder = make_coder(config.decode, self.anchors, config.rules, config.model.input_size, config.keypoints)
        self._tensors = config.tensors.all()
        self._plans: dict[Any, Plan] = {}

    def pick(self, tensors: Tensors) -> list[Array]:
        """Return the config's tensors, in the order of `config.tensors.all()`. Nothing is copied."""
        if not isinstance(tensors, Mapping):
            tensors = {str(position): array for position, array in enumerate(tensors)}
        return [np.asarray(array) for array in pick(self._tensors, tensors)]

    def plan(self, arrays: Sequence[Array]) -> Plan:
        """Return the plan for one frame's picked arrays, or say why they do not fit the config."""
        signature = tuple((array.shape, array.dtype) for array in arrays)
        if signature not in self._plans:
            self._plans[signature] = make_plan(self.config, self.anchors, self.coder, _as_stored(arrays))
        return self._plans[signature]

    def batch_size(self, arrays: Sequence[Array]) -> int | None:
        """Return the length of the picked arrays' batch axis, which is their first, or None if they are one frame."""
        lengths = {array.shape[0] if array.ndim else 0 for array in arrays}
        if len(lengths) > 1 or max(lengths) < 2:
            self.plan(arrays)
            return None
        # Only trying can tell [batch, rows, 1] from [rows, 1, columns].
        surplus = any(has_batch_axis(tensor, array) for tensor, array in zip(self._tensors, arrays, strict=True))
        faults = []
        for batch in (True, False) if surplus else (False, True):
            try:
                self.plan([array[0] for array in arrays] if batch else arrays)
                return len(arrays[0]) if batch else None
            except DetcliError as error:
                faults.append(error)
        raise faults[0]

    def route(self, image_size: Size | None) -> Route:
        return make_route(self.config, self.coder, image_size)

    def run(self, arrays: Sequence[Array], image_size: Size | None) -> Detections:
        """Return the detections in one frame's picked arrays."""
        return self.trace(arrays, image_size).detections

    def trace(self, arrays: Sequence[Array], image_size: Size | None) -> numpy_engine.Trace:
        """Run the NumPy engine, and keep what each stage did."""
        return numpy_engine.run(self.plan(arrays), _as_stored(arrays), self.route(image_size))


class Postprocessor:
    """Turns one frame's tensors into detections. Anchors and tables are built once; threads may share one."""

    def __init__(self, config: Config, *, engine: Engine | None = None) -> None:
        self.config = config
        self._pipeline = Pipeline(config, engine)

    def __call__(self, tensors: Tensors, image_size: Size | None = None) -> Detections:
        return self._pipeline.run(self._pipeline.pick(tensors), image_size)


def _as_stored(arrays: Sequence[Array]) -> list[Array]:
    """The stages take C-ordered, aligned arrays in this machine's byte order."""
    return [np.require(array, array.dtype.newbyteorder("="), "CA") for array in arrays]


def _with_class_ids(nms: Nms, labels: Labels) -> Nms:
    def class_id(reference: ClassRef) -> int:
        if isinstance(reference, int):
            return reference
        for fold in (str, str.casefold):
            matches = [index for index, name in enumerate(labels.names) if name and fold(name) == fold(reference)]
            if len(matches) == 1:
                return matches[0] - labels.offset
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
