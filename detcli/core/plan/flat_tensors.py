"""Where the engine finds each role, and how its one pass covers the arrays."""

from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import Any

import numpy as np

from detcli.config.tensors import FRAME_ROLES, ROLES
from detcli.core.arrays import Array, Floats, dequantize, sigmoid
from detcli.core.plan.plan import Plan
from detcli.core.plan.structs import Tree, blank, choices
from detcli.core.tensors.detection_lists import DetectionList
from detcli.core.tensors.heads import Head
from detcli.core.tensors.strides import span

_MOST_BINS, _LARGEST_LOGIT = 64, 300  # within these, a table of exp is as exact as decode.h takes it to be


def tensor_fields(plan: Plan, arrays: Sequence[Array]) -> Tree:
    heads = plan.heads
    roles: dict[str, tuple[Head, ...]] = {role: getattr(heads, role) for role in (*ROLES, *FRAME_ROLES)}
    background = np.zeros(1, bool) if heads.classes_chosen else plan.selection.background
    # Finished detections are often a few real rows among many, so their one score is read only where it is real.
    counted = bool(heads.count or heads.batch_index)
    swept = () if counted and heads.score_columns == 1 else heads.scores
    sweeps = [sweep for head in swept for sweep in _sweeps(head, background)]
    in_rows = [head for role in ROLES for head in roles[role] if _is_float(head)]
    types = {array.dtype.name for array in arrays} | {heads.scores[0].dtype}
    return {
        **{role: [_head(plan, head, role, arrays) for head in found] for role, found in roles.items()},
        "types": sum(1 << choices("Stored").index(name) for name in types),
        "packed": any(head.packing for found in roles.values() for head in found),
        "detection_list": _detection_list(heads.detection_list, arrays[0]),
        "sweeps": sweeps,
        "checks": _checks(plan, arrays, [] if counted else in_rows, background, sweeps),
        "counted": [_head(plan, head, "", arrays) for head in in_rows] if counted else [],
    }


def _detection_list(found: DetectionList | None, array: Array) -> Tree:
    if found is None:
        return dict(blank("DetectionList"))
    quantization = {"scale": found.quantization.scales[0], "zero": found.quantization.zero}
    return {"type": array.dtype.name, "classes": found.classes, "most": found.most, "quantization": quantization}


def _is_float(head: Head) -> bool:
    return head.dtype.startswith("float")


def _head(plan: Plan, head: Head, role: str, arrays: Sequence[Array]) -> Tree:
    logits, array = _byte_values(head), arrays[head.array]
    has_powers = (
        role == "boxes" and 1 < plan.coder.bins <= _MOST_BINS and np.abs(logits).max(initial=0) <= _LARGEST_LOGIT
    )
    has_sigmoids = role == "scores" and plan.config.scores.activation == "sigmoid" and not head.packing
    packing: Tree = {"channels": [], "anchor_major": False, "width": 0, "line_stride": 0, "cell_stride": 0}
    if packed := head.packing:
        tables = (table.reshape(-1).tolist() for table in (packed.offsets + head.offset, packed.scales, packed.zeros))
        channels = [
            {"offset": offset, "quantization": {"scale": scale, "zero": zero}}
            for offset, scale, zero in zip(*tables, strict=True)
        ]
        packing = {key: channels if key == "channels" else getattr(packed, key) for key in packing}
    return {
        "array": head.array,
        "type": head.dtype,
        "first_row": head.first_row,
        "rows": head.rows,
        "inner": head.shape[1],
        "columns": head.shape[2],
        "array_size": span(array.shape, array.strides, array.itemsize) // array.itemsize,
        "offset": head.offset,
        **dict(zip(("outer_stride", "inner_stride", "column_stride"), head.strides, strict=True)),
        "quantization": {"scale": head.scale, "zero": head.zero},
        "packing": packing,
        "powers": np.exp(logits.astype(np.float64)) if has_powers else [],
        "sigmoids": sigmoid(logits) if has_sigmoids else [],
    }


def _byte_values(head: Head) -> Floats:
    """Return the real value of each byte, if the head has 8 bits and one scale."""
    scales, zeros = (head.packing.scales, head.packing.zeros) if head.packing else (head.scale, head.zero)
    if head.dtype not in ("int8", "uint8") or not head.rows or np.ptp(scales) or np.ptp(zeros):
        return np.empty(0, np.float32)
    return dequantize(np.arange(256, dtype=np.uint8).view(head.dtype), float(np.max(scales)), int(np.max(zeros)))


class _Piece:
    """Some columns of some rows of a head, with even strides and one scale. An axis is a size and a stride; one of the
    rows also has its step among the role's rows."""

    def __init__(
        self, head: Head, offset: int, first_row: int, rows: list[tuple[int, int, int]], columns: tuple[int, int]
    ) -> None:
        self.head, self.offset, self.first_row, self.columns = head, offset, first_row, columns
        self.quantization = {"scale": head.scale, "zero": head.zero}
        (outer, outer_stride, _), (inner, inner_stride, inner_step) = rows
        if outer == 1 or (inner > 1 and outer_stride == inner * inner_stride):
            rows = [(1, 0, 0), (outer * inner, inner_stride, inner_step)]
        elif inner == 1:
            rows = [(1, 0, 0), rows[0]]
        self.rows = rows


def _pieces(head: Head, wanted: Array) -> Iterator[_Piece]:
    """Cover the wanted columns of a head."""
    outer, inner, _ = head.shape
    if not head.rows:
        return
    if not (packed := head.packing):
        rows = [(outer, head.strides[0], inner), (inner, head.strides[1], 1)]
        for start, count in _runs(wanted):
            yield _Piece(head, head.offset + start * head.strides[2], head.first_row, rows, (count, head.strides[2]))
        return
    anchors, cells = (outer, inner) if packed.anchor_major else (inner, outer)
    step = 1 if packed.anchor_major else anchors
    rows = [(cells // packed.width, packed.line_stride, packed.width * step), (packed.width, packed.cell_stride, step)]
    for anchor in range(anchors):
        offsets, first_row = (
            packed.offsets[anchor].tolist(),
            head.first_row + anchor * (cells if packed.anchor_major else 1),
        )
        stride = min(np.diff(offsets).tolist(), default=1)
        keys = [  # equal for the columns of one piece
            (wanted[column], offset - column * stride, packed.scales[anchor, column], packed.zeros[anchor, column])
            for column, offset in enumerate(offsets)
        ]
        for (is_wanted, _, scale, zero), group in groupby(range(len(keys)), keys.__getitem__):
            columns = list(group)
            if is_wanted:
                piece = _Piece(head, head.offset + offsets[columns[0]], first_row, rows, (len(columns), stride))
                piece.quantization = {"scale": scale, "zero": zero}
                yield piece


def _runs(mask: Array) -> list[tuple[int, int]]:
    """Return the start and the length of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [(start, end - start) for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _sweeps(head: Head, background: Array) -> Iterator[dict[str, Any]]:
    """Vectors run along the columns if those are adjacent, and otherwise along whichever axis of the rows is."""
    covered = set()
    for piece in _pieces(head, ~background):
        (columns, column_stride), (passes, rows) = piece.columns, piece.rows
        planes = (column_stride != 1 or columns == 1) and 1 in (passes[1], rows[1])
        if passes[1] == 1 if planes else passes[0] > rows[0]:
            passes, rows = rows, passes
        # Where nothing is adjacent, each column is read by itself.
        apart = not planes and column_stride != 1
        for column in range(columns if apart else 1):
            yield {
                "array": head.array,
                "type": head.dtype,
                "planes": planes,
                "first": piece.first_row not in covered,
                "passes": passes[0],
                "rows": rows[0],
                "columns": 1 if apart else columns,
                "lead": 0,
                "offset": piece.offset + column * column_stride,
                "pass_stride": passes[1],
                "stride": column_stride if planes else rows[1],
                "first_row": piece.first_row,
                "pass_step": passes[2],
                "row_step": rows[2],
                "quantization": piece.quantization,
            }
            covered.add(piece.first_row)


def _checks(
    plan: Plan, arrays: Sequence[Array], in_rows: list[Head], background: Array, sweeps: list[dict[str, Any]]
) -> list[Tree]:
    """Cover the floats that no sweep reads. Those that lie just before a sweep's columns become its `lead`."""
    heads = plan.heads
    by_heads = set(range(len(arrays))) if heads.partial else {head.array for head in heads.scores}
    checks = [
        check
        for index, array in enumerate(arrays)
        if index not in by_heads and array.dtype.kind == "f" and array.size
        for check in _checks_of(index, array.dtype.name, 0, _axes(array))
    ]
    pieces = [
        piece
        for head in (*in_rows, *filter(_is_float, heads.prototypes))
        if head.array in by_heads
        for piece in _pieces(
            head, background if any(head is each for each in heads.scores) else np.ones(head.shape[2], bool)
        )
    ]
    ends = {(sweep["array"], sweep["offset"]): sweep for sweep in sweeps if not sweep["planes"]}
    for piece in sorted(pieces, key=lambda piece: -piece.offset):
        (count, stride), head = piece.columns, piece.head
        sweep = ends.get((head.array, piece.offset + count)) if stride == 1 else None
        if sweep and _has_rows(sweep, piece):
            sweep["lead"] += count
            ends[head.array, piece.offset] = sweep
        else:
            axes = [piece.columns, *(axis[:2] for axis in piece.rows)]
            checks += _checks_of(head.array, head.dtype, piece.offset, axes)
    return checks


def _has_rows(sweep: dict[str, Any], piece: _Piece) -> bool:
    axes = [(sweep["passes"], sweep["pass_stride"]), (sweep["rows"], sweep["stride"])]
    return sweep["first_row"] == piece.first_row and sorted(axes) == sorted(axis[:2] for axis in piece.rows)


def _axes(array: Array) -> list[tuple[int, int]]:
    return [(size, stride // array.itemsize) for size, stride in zip(array.shape, array.strides, strict=True)]


def _checks_of(array: int, dtype: str, offset: int, axes: list[tuple[int, int]]) -> list[Tree]:
    """Cover the values along these axes, each a size and a stride. One check has three axes, the first adjacent."""
    joined = [(1, 1)]
    for size, stride in sorted((axis for axis in axes if axis[0] > 1 and axis[1]), key=lambda axis: axis[1]):
        if stride == joined[-1][0] * joined[-1][1]:
            joined[-1] = (joined[-1][0] * size, joined[-1][1])
        else:
            joined.append((size, stride))
    joined[1:] = sorted(joined[1:], reverse=True) if len(joined) > 3 else joined[1:]  # the fewest checks
    (count, _), (runs, run_stride), (passes, pass_stride), *rest = joined + [(1, 0)] * (3 - len(joined))
    sizes = {"passes": passes, "pass_stride": pass_stride, "runs": runs, "run_stride": run_stride, "count": count}
    starts = product(*(range(0, size * stride, stride) for size, stride in rest))
    return [{"array": array, "type": dtype, "offset": offset + sum(start), **sizes} for start in starts]
