"""A dump's tensors, each described over several frames."""

import math
from collections.abc import Iterator
from itertools import chain, groupby

import msgspec
import numpy as np

from detcli.config.schema import Input
from detcli.config.tensors import ROLES
from detcli.core.arrays import Array, squeezed_shape
from detcli.errors import DetcliError
from detcli.frames.rows import varying_in_rows
from detcli.frames.sampler import Named, Sampler
from detcli.guess import thresholds
from detcli.guess.boxes.decoded import find_decoded
from detcli.guess.facts import Facts
from detcli.guess.init.refusal import NO_DETECTIONS
from detcli.guess.known import presets
from detcli.guess.search.search import faultless, search
from detcli.guess.tensors import columns
from detcli.guess.tensors.arrays import headerless_names
from detcli.guess.tensors.columns import Columns
from detcli.guess.tensors.headerless import stored_type
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.readings import read_unknown
from detcli.guess.tensors.roles import is_empty_result, is_stack
from detcli.guess.tensors.rows import are_chosen
from detcli.readers.tensors.wanted import EVERYTHING

_VALUES = 16_000_000  # of one stack of frames
_QUANTIZED = "quantized values, which need the model's scale and zero point"
_NO_HEADER = (
    "files without a header state no shape or type. Those shown are guessed from their values, and int8 can look like "
    "uint8."
)
_NO_ROLES = (
    "the values do not show the tensors' roles for sure, so none is given, and each layout is only a guess. "
    "`detcli init --tensors` says what is missing."
)
_SCORES = {
    "none": "probabilities, which need no activation",
    "sigmoid": "logits, which need a sigmoid",
    "softmax": "logits, which need a softmax",
}
_ROLES = {
    "sizes": "the boxes' widths and heights",
    "objectness": "an objectness",
    "keypoints": "keypoints, or other values for each box, such as a mask's coefficients",
    "class_ids": "class ids",
    "angle": "the angle of a rotated box",
    "mask_coefficients": "a mask's coefficients",
    "prototypes": "the prototypes of masks",
    "anchors": "the anchors",
    "batch_index": "a batch index; a negative one ends the rows",
    "count": "the number of rows that are real",
}
_LISTS = {
    "list_by_class": "for each class a count, and then that many boxes, each with its score",
    "list_by_score": "a count, and then that many boxes, each with its score and class",
}


class TensorReport(msgspec.Struct, frozen=True, kw_only=True):
    """`levels` counts the distinct finite values. `layout`, `batch`, `rows` and `columns` are the likeliest reading."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    min: float | None
    max: float | None
    levels: int
    nans: int
    infinities: int
    layout: str
    batch: int
    rows: int
    columns: int
    appears_to_be: str


class DumpReport(msgspec.Struct, frozen=True):
    frames: int
    examined: int
    tensors: list[TensorReport]
    warnings: list[str]


class _Role(msgspec.Struct, frozen=True):
    layout: str
    rows: int
    columns: int
    words: str
    nbytes: int = 0  # in one frame, with any padding; 0 if the frames are not known


def inspect_dump(input: Input) -> DumpReport:
    sampler = Sampler(input)
    stacks, headerless = sampler.stacks(), headerless_names(sampler)
    warnings = [fault.message for fault in sampler.unreadable.values()]
    if headerless:
        warnings.append(_NO_HEADER)
    found: dict[str, dict[tuple[object, ...], list[Array]]] = {}
    types: dict[tuple[str, int], str] = {}
    for name, array in ((name, array) for stack in stacks for name, array in stack.tensors.items()):
        if array.dtype.kind not in "fiub":
            warnings.append(f'"{name}" is left out: it holds {array.dtype.name}, not real numbers.')
            continue
        if name in headerless and array.size:
            array = array.view(types.setdefault((name, array.size), stored_type(array)))
        found.setdefault(name, {}).setdefault((array.shape, array.dtype), []).append(array)
    varying = varying_in_rows([stack.tensors for stack in stacks])
    for name, kinds in found.items():
        if name in varying and len({dtype for _, dtype in kinds}) == 1:
            kinds = found[name] = {(): sorted(chain(*kinds.values()), key=np.shape, reverse=True)}
            warnings.append(f'"{name}" has more rows in some frames than in others; the most are shown.')
        if len(kinds) > 1:
            warnings.append(f'"{name}" differs in shape or type between frames; each kind is listed.')
        if (count := sum(map(len, kinds.values()))) < len(stacks):
            warnings.append(f'"{name}" is in only {count} of the {len(stacks)} frames that were examined.')
    tensors = []
    with np.errstate(all="ignore"):
        roles, doubts = _roles(sampler, headerless)
        for name, kinds in found.items():
            for arrays in kinds.values():
                tensors.append(_report(name, arrays, roles.get(name) if len(kinds) == 1 else None))
    return DumpReport(len(sampler.sources), len(stacks), tensors, list(dict.fromkeys(warnings + doubts)))


def _roles(sampler: Sampler, headerless: set[str]) -> tuple[dict[str, _Role], list[str]]:
    """Return what the likeliest reading makes of each array, by its name; and warnings."""
    try:
        if not (samples := sampler.frames(EVERYTHING, is_stack).samples):
            return {}, []
        if is_empty_result(samples):
            return {}, [NO_DETECTIONS]
        readings = read_unknown(samples[:6], headerless, Facts())
    except DetcliError:
        return {}, [_NO_ROLES]
    reading = next(faultless(readings), None)
    # With a guessed shape or scale, many readings suit the values. Only boxes that agree show the right one.
    if reading and any(f"tensors.{role}" in reading.doubts for role in ("fused", *ROLES)):
        trials = (ranking.best for ranking in search(readings, Facts(), presets()))
        reading = next((each.reading for each in trials if each and each.is_convincing), None)
    return (dict(_of_reading(reading, samples[0].tensors)), []) if reading else ({}, [_NO_ROLES])


def _of_reading(reading: Reading, stored: Named) -> Iterator[tuple[str, _Role]]:
    heads = [(head, role) for role in (*ROLES, "prototypes", "count") for head in getattr(reading.heads, role)]
    is_finished = are_chosen(reading.heads)
    for at, (tensor, array) in enumerate(zip(reading.config.tensors.all(), reading.arrays[0], strict=True)):
        parts = sorted((head.first_column, head.shape[2], role, head.rows) for head, role in heads if head.array == at)
        text = _in_words(reading, parts[0][2])
        if len(parts) > 1:
            text = "; ".join(f"{_span(at, at + count)}: {_in_words(reading, role)}" for at, count, role, _ in parts)
        rows, text = parts[0][3], _LISTS.get(tensor.layout, text)
        text = f"{_QUANTIZED}; likely {text}" if tensor.quantization else text
        if is_finished and "boxes" in (role for _, _, role, _ in parts):
            text = f"finished detections; {text}"
        if tensor.grid:
            text += f"; the cells beyond {tensor.grid} are padding"
        rows, width = (reading.rows, 5) if tensor.is_list else (rows, array.size // rows)
        yield (name := tensor.name or ""), _Role(tensor.layout, rows, width, text, stored[name].nbytes)


def _in_words(reading: Reading, role: str) -> str:
    if role == "scores":
        background = "; one column is the background" if "scores.background" in reading.comments else ""
        if columns.is_softmax(reading.sampled.scores, reading.sampled.step):
            return f"probabilities after a softmax: each row adds up to 1{background}"
        return _SCORES[reading.config.scores.activation] + background
    if role != "boxes":
        return _ROLES[role]
    if reading.bins > 1:
        return f"distances to a box's four sides, each as a distribution over {reading.bins} bins (DFL)"
    if (boxes := find_decoded(reading)) and (boxes.in_grid_order or boxes.by_score or boxes.is_final):
        form = "centre and size" if boxes.decode.format[0] == "c" else "corners"
        return f"decoded boxes, as {form}, {'in pixels' if boxes.decode.unit == 'pixels' else 'normalised'}"
    if (reading.sampled.codes < 0).mean() < thresholds.SLACK and not columns.are_probabilities(reading.sampled.codes):
        return "distances from a point to a box's sides, not yet decoded"
    return "offsets from anchors or grid cells, not yet decoded"


def _span(start: int, stop: int) -> str:
    return f"column {start}" if stop - start == 1 else f"columns {start}-{stop - 1}"


def _by_itself(array: Array) -> _Role:
    """Describe an array that has no role by its own shape and values."""
    shape = squeezed_shape(array.shape)
    if len(shape) > 2 and max(shape[-2:]) >= 300 and not 1 / 3 <= shape[-3] / shape[-2] <= 3:
        shape = shape[-2:]  # a stack of tables
    is_flat = len(shape) < 2 or not array.size
    layout, table = _flat_as_table(array) if is_flat else _as_table(array, shape[-3:])
    rows = len(table) if is_flat else math.prod(shape[-3:]) // table.shape[1]
    return _Role(layout, rows, table.shape[1], _values_in_words(table[np.isfinite(table).all(axis=1)]))


def _flat_as_table(array: Array) -> tuple[str, Array]:
    """Only rows that add up to 1 show how wide they are."""
    widths = [width for width in range(2, 100) if array.size % width == 0 < array.size and array.dtype.kind == "f"]
    width = next((width for width in widths if columns.is_softmax(array.reshape(-1, width))), 1)
    return "NC" if array.shape[-1:] == (1,) and array.ndim > 1 else "flat", array.reshape(-1, width)


def _as_table(array: Array, shape: tuple[int, ...]) -> tuple[str, Array]:
    """The channels are a table's shorter axis, and the axis of a grid that is least like the middle one."""
    first, last, is_grid = shape[0], shape[-1], len(shape) == 3
    if abs(math.log(last / shape[1])) < abs(math.log(first / shape[1])) if is_grid else first < last:
        turned = array.reshape(-1, first, math.prod(shape[1:])).swapaxes(1, 2)
        return "CHW" if is_grid else "CN", turned.reshape(-1, first)
    return "HWC" if is_grid else "NC", array.reshape(-1, last)


def _values_in_words(table: Array) -> str:
    if not table.size:
        return "no finite values"
    if table.min() == table.max():
        return "one value throughout"
    if table.dtype.kind != "f":
        return _QUANTIZED if table.dtype.itemsize <= 2 else "whole numbers, such as class ids"
    if columns.is_softmax(table):
        return "probabilities after a softmax: each row adds up to 1"
    found = Columns(table)
    kinds = np.select(
        [found.probability, found.whole, found.mostly_low],
        ["values from 0 to 1", "whole numbers", "logits"],
        "other values",
    )
    runs = [(kind, len(list(run))) for kind, run in groupby(kinds.tolist())]
    if len(runs) > 4 or len(runs) == 1:
        return runs[0][0] if len(runs) == 1 else "values of several kinds"
    starts = np.cumsum([0, *(count for _, count in runs)]).tolist()
    return "; ".join(
        f"{_span(start, start + count)}: {kind}" for (kind, count), start in zip(runs, starts, strict=False)
    )


def _report(name: str, arrays: list[Array], role: _Role | None) -> TensorReport:
    shape, dtype, nbytes = arrays[0].shape, arrays[0].dtype, arrays[0].nbytes
    arrays = [array.view(np.uint8) if dtype.kind == "b" else array for array in arrays]
    if arrays[0].size > _VALUES:
        arrays = [array[: max(_VALUES * len(array) // array.size, 1)] for array in arrays]
    values = np.concatenate([array.reshape(-1) for array in arrays])
    finite, nans, role = values[np.isfinite(values)], int(np.isnan(values).sum()), role or _by_itself(arrays[0])
    return TensorReport(
        name=name,
        shape=shape,
        dtype=dtype.name,
        min=float(finite.min()) if finite.size else None,
        max=float(finite.max()) if finite.size else None,
        levels=len(np.unique(finite)),
        nans=nans,
        infinities=values.size - finite.size - nans,
        layout=role.layout,
        batch=max(nbytes // (role.nbytes or role.rows * role.columns * dtype.itemsize or 1), 1),
        rows=role.rows,
        columns=role.columns,
        appears_to_be=role.words,
    )
