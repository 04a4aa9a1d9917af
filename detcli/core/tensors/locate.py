"""Finds each role in a frame's arrays, and says why if their shapes do not fit the config."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from msgspec.structs import replace

from detcli import limits
from detcli.config.decode import CenterSize, Distance, Linear
from detcli.config.schema import Config
from detcli.config.tensors import FRAME_ROLES, Skip, Tensor
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array
from detcli.core.tensors.cells import Source, cell_count, cells_of, has_variances
from detcli.core.tensors.detection_lists import COLUMNS, DetectionList
from detcli.core.tensors.fields import field_channels, field_widths
from detcli.core.tensors.heads import Head, Heads
from detcli.core.tensors.layouts import Cells, make_head, quantization_of, with_channels
from detcli.core.tensors.strides import stated_view
from detcli.errors import DetcliError


def locate(config: Config, anchors: Anchors | None, arrays: Sequence[Array]) -> Heads:
    """Find the roles in one frame's arrays, given in the order of `config.tensors.all()`.

    The heads follow the arrays' own strides. NumPy can read them only if the arrays were C-ordered.
    """
    if config.tensors.fused and config.tensors.fused[0].is_list:
        return _in_list(config.tensors.fused[0], arrays[0])
    return _Locator(config, anchors, arrays).locate()


def _in_list(tensor: Tensor, array: Array) -> Heads:
    if tensor.layout == "list_by_class":
        found = DetectionList.by_class(tensor, array, quantization_of(tensor, "fused", array))
    else:
        found = DetectionList.by_score(tensor, array)
    if found.rows > limits.ANCHORS:
        raise DetcliError(f"{tensor.title} has more rows than the limit of {limits.ANCHORS:,}.")
    table = Head(0, "float32", 1, (1, found.rows, COLUMNS), (0, COLUMNS, 1), 1.0, 0, detection_list=found)
    return Heads(
        boxes=(table.columns(0, 4),),
        scores=(table.columns(4, 1),),
        class_ids=(table.columns(5, 1),),
        count=(replace(table, offset=0, shape=(1, 1, 1)),),
        grids=(None,),
        partial=True,
    )


class _Locator:
    def __init__(self, config: Config, anchors: Anchors | None, arrays: Sequence[Array]) -> None:
        self.config, self.anchors = config, anchors
        self.levels = anchors.levels if anchors else ()
        self.sources = [
            Source(index, role, tensor, *stated_view(tensor, array))
            for index, ((role, tensor), array) in enumerate(zip(config.tensors.by_role(), arrays, strict=True))
        ]
        bins = config.decode.bins if isinstance(config.decode, Distance) else 1
        self.box_codes = 2 if config.tensors.has("sizes") else 4 * bins
        point_width = config.keypoints.count * config.keypoints.values if config.keypoints else 0
        # Keypoints without a tensor or a field of their own follow each box's codes.
        self.trailing = 0 if config.tensors.has("keypoints") else point_width
        self.widths = {  # any other role but the scores has one column
            "boxes": self.box_codes + self.trailing,
            "sizes": 2,
            "keypoints": point_width,
            "mask_coefficients": config.masks.count if config.masks else 0,
            "anchors": 4,
        }
        self.found: dict[str, list[Head]] = {}  # by the key under `tensors`, so `fused` is one
        self.grids: list[Size | None] = [None] * len(arrays)

    def locate(self) -> Heads:
        tensors, fields = self.config.tensors, []
        for index, source in enumerate(self.sources):
            if source.role not in FRAME_ROLES:
                source = self.sources[index] = self._placed(source)
                fields.append(self._add(source))
        self._check_rows()
        roles: dict[str, tuple[Head, ...]] = {}
        for source, parts in zip(self.sources, fields, strict=False):
            for role, head in (self._split(source, parts["fused"]) if "fused" in parts else parts).items():
                roles[role] = (*roles.get(role, ()), head)
        heads = Heads(
            **self._fitted(roles),
            listed_classes=self.found["fused"][0].shape[0] if tensors.by_class else 0,
            grids=tuple(self.grids),
            partial=self._has_unused_values(),
            padding=self.config.scores.padding,
            prototype_grid=None,
        )
        if not 0 < heads.class_columns <= limits.CLASSES:
            raise DetcliError(
                f"the scores have {heads.class_columns:,} columns, but 1 to {limits.CLASSES:,} are supported."
            )
        for source in self.sources[len(fields) :]:
            heads = self._with_count(heads, source) if source.role == "count" else self._with_prototypes(heads, source)
        return heads

    def _has_unused_values(self) -> bool:
        tensors = self.config.tensors
        padded = any(each.channels or each.grid or each.byte_strides or each.layout == "HCW" for each in tensors.all())
        return padded or tensors.has_unused_rows or any(isinstance(field, Skip) for field in tensors.fields)

    def _placed(self, source: Source) -> Source:
        """Give a role's next head its level, and the row count that some layouts do not show."""
        heads, at = len(getattr(self.config.tensors, source.role)), len(self.found.setdefault(source.role, []))
        if len(self.levels) == heads:
            return replace(source, level=self.levels[at], rows=self.levels[at].count)
        if self.anchors is not None and heads == 1:
            return replace(source, rows=len(self.anchors))
        leader = [] if source.role in ("fused", "boxes") else self.found.get("fused") or self.found["boxes"]
        return replace(source, rows=leader[at].rows) if len(leader) == heads else source

    def _add(self, source: Source) -> dict[str, Head]:
        """Return the array's heads by role. A fused one whose rows are anchors is still whole."""
        cells = self._with_columns(source, cells_of(source, self.config, self.widths["boxes"]))
        self.grids[source.index] = Size(cells.width, cells.height) if "H" in source.tensor.layout else None
        shared = self.config.scores.shared and source.role in ("fused", "scores")
        if shared or source.tensor.group_by == "field":
            heads = self._from_whole_cells(source, cells)
        elif "H" in source.tensor.layout:
            heads = {source.role: self._head(source, source.tensor, self._by_anchor(source, cells), on_grid=True)}
        else:
            heads = {source.role: self._head(source, source.tensor, cells, on_grid=False)}
        self.found[source.role].append(next(iter(heads.values())))
        return heads

    def _head(self, source: Source, tensor: Tensor, cells: Cells, on_grid: bool) -> Head:
        anchor_major = not on_grid or bool(self.anchors and self.anchors.anchor_major)
        head = make_head(source.index, tensor, source.role, source.array, cells, anchor_major)
        return replace(head, first_row=sum(head.rows for head in self.found[source.role]))

    def _with_columns(self, source: Source, cells: Cells) -> Cells:
        """An array of no rows need not show its columns, so it gets those that the config needs, and one class."""
        if cells.width or cells.channels:
            return cells
        fields = self.config.tensors.fields if source.role == "fused" else [source.role]
        columns = sum(field.skip if isinstance(field, Skip) else self.widths.get(field, 1) for field in fields)
        return replace(cells, offsets=np.arange(columns)[np.newaxis])

    def _by_anchor(self, source: Source, cells: Cells) -> Cells:
        """Share a cell's channels among its anchors, where the layout has no axis for them."""
        if "A" in source.tensor.layout:
            return cells
        per_cell = self._per_cell(source, cells)
        if not per_cell or cells.channels % per_cell:
            raise DetcliError(
                f"{source.as_read} has a grid of {cells.width}x{cells.height} and {cells.channels} channels, which "
                "the anchors do not fit.",
                "check the tensor's layout and the anchors. If the last channels are padding, set its channels; if "
                "a cell's anchors share their class scores, set scores.shared.",
            )
        return replace(cells, offsets=cells.offsets.reshape(per_cell, cells.channels // per_cell))

    def _per_cell(self, source: Source, cells: Cells) -> int:
        if source.rows is not None:
            return source.rows // max(cells.height * cells.width, 1)
        if source.role == "boxes" and not self.config.decode.per_class:
            return cells.channels // self.widths["boxes"]
        all_cells = sum(cell_count(other.tensor, other.array) for other in self.sources if other.role == source.role)
        return 1 if self.anchors is None else len(self.anchors) // max(all_cells, 1)

    def _from_whole_cells(self, source: Source, cells: Cells) -> dict[str, Head]:
        """Return the heads of an array whose anchors do not each have a run of channels to themselves."""
        anchors = max(self._per_cell(source, cells), 1)
        if anchors > 1 and len(self.levels) > 1 and not source.level and self.anchors and self.anchors.anchor_major:
            raise DetcliError(f"{source.name} holds the cells of several levels.", "set anchors.order to cell.")
        tables = {"scores": np.tile(np.arange(cells.channels), (anchors, 1))}
        if source.role == "fused":
            widths = field_widths(self.config, self.widths, cells.channels, anchors, source.name)
            channels = field_channels(self.config, source.tensor, widths, anchors)
            pairs = zip(self.config.tensors.fields, channels, strict=True)
            tables = {field: table for field, table in pairs if isinstance(field, str)}
        return {
            role: replace(
                self._head(source, *with_channels(source.tensor, cells, table), on_grid=True),
                first_column=int(table[0, 0]) if table.size else 0,
            )
            for role, table in tables.items()
        }

    def _split(self, source: Source, head: Head) -> dict[str, Head]:
        widths = field_widths(self.config, self.widths, head.shape[2], 1, source.name)
        places = zip(self.config.tensors.fields, accumulate(widths, initial=0), widths, strict=False)
        return {field: head.columns(start, width) for field, start, width in places if isinstance(field, str)}

    def _fitted(self, roles: dict[str, tuple[Head, ...]]) -> dict[str, tuple[Head, ...]]:
        """Check each role's columns, and part the boxes from what follows them."""
        columns = 1 if "class_ids" in roles or self.config.tensors.by_class else roles["scores"][0].shape[2]
        box_columns = self.box_codes * (columns if self.config.decode.per_class else 1)
        widths = self.widths | {"scores": columns, "boxes": box_columns + self.trailing}
        if "anchors" in roles and has_variances(self.sources[roles["anchors"][0].array]):
            widths["anchors"] = 8
        for role, heads in roles.items():
            for head in heads:
                self._check_width(head, role, widths.get(role, 1))
        if self.trailing:
            roles["keypoints"] = tuple(head.columns(box_columns, self.trailing) for head in roles["boxes"])
        return roles | {"boxes": tuple(head.columns(0, box_columns) for head in roles["boxes"])}

    def _with_count(self, heads: Heads, source: Source) -> Heads:
        if source.array.size != 1:
            raise DetcliError(f"{source.name} should hold one number: how many rows are valid.")
        cells = Cells(1, 1, 0, 0, np.array([[source.start]]))
        return replace(heads, count=(make_head(source.index, source.tensor, source.role, source.array, cells),))

    def _with_prototypes(self, heads: Heads, source: Source) -> Heads:
        cells, count = cells_of(source, self.config, self.widths["boxes"]), self.widths["mask_coefficients"]
        if cells.channels != count or not source.array.size:
            raise DetcliError(
                f"{source.as_read} has {cells.channels} prototypes of {cells.width}x{cells.height}, but masks.count "
                f"is {count}.",
                "check masks.count and tensors.prototypes.layout (CHW, or HWC for channels last).",
            )
        head = make_head(source.index, source.tensor, source.role, source.array, cells)
        return replace(heads, prototypes=(head,), prototype_grid=Size(cells.width, cells.height))

    def _check_rows(self) -> None:
        first = next(iter(self.found.values()))
        expected = sum(head.rows for head in first) if self.anchors is None else len(self.anchors)
        if expected > limits.ANCHORS:
            raise DetcliError(f"{self.sources[0].name} has more rows than the limit of {limits.ANCHORS:,}.")
        for role, heads in self.found.items():
            if sum(head.rows for head in heads) != expected:
                raise self._wrong_rows(role, heads, expected)
            for head, level in zip(heads, self.levels, strict=True) if len(self.levels) == len(heads) else ():
                if head.rows != level.count:
                    name = self.sources[head.array].name
                    raise DetcliError(
                        f"{name} has {head.rows} rows, but its level has {level.count} anchors.",
                        "list the heads in the order of the anchors' levels.",
                    )

    def _wrong_rows(self, role: str, heads: list[Head], expected: int) -> DetcliError:
        rows, names = sum(head.rows for head in heads), " + ".join(self.sources[head.array].name for head in heads)
        hint = "check model.input_size and the anchors against the exported model, or run `detcli doctor`."
        if heads[0].shape[2] == expected:
            hint = f"its other axis has {expected}: check tensors.{role}.layout (NC or CN)."
        elif rows == 1:
            hint = f"if all its rows are on one axis, set tensors.{role}.layout to flat."
        elif rows > expected:
            hint += " If a driver has padded the tensor, give its grid or its byte_strides."
        wanted = (
            f"the config gives {expected} anchors" if self.anchors else f"{self.sources[0].name} has {expected} rows"
        )
        return DetcliError(f"{names} has {rows} rows, but {wanted}.", hint)

    def _check_width(self, head: Head, role: str, expected: int) -> None:
        source, tensors = self.sources[head.array], self.config.tensors
        # As in TFLite, centre-size codes may be followed by columns that nothing reads.
        may_be_wider = (
            role == "boxes"
            and isinstance(self.config.decode, CenterSize | Linear)
            and not (self.config.decode.per_class or tensors.has("sizes"))
            and source.tensor.layout in ("NC", "CN")
        )
        if head.shape[2] == expected or (head.shape[2] > expected and may_be_wider):
            return
        hint = "check the tensor's name and layout, decode.bins, keypoints.count and masks.count."
        if tensors.by_class:
            hint = "the layout by_class is [classes, columns, rows], with the box and the score in the columns."
        elif tensors.fields and tensors.has("class_ids"):
            hint = "tensors.fields must name every column of a row, with {skip: N} for those of no use."
        elif head.shape[2] > expected:
            hint += " If the last channels are padding, set the tensor's channels."
        raise DetcliError(
            f"{source.name} has {head.shape[2]} columns of {role} for each row, but {expected} "
            f"{'is' if expected == 1 else 'are'} expected.",
            hint,
        )
