"""Finds each role in a frame's arrays, and says why if their shapes do not fit the config."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from detcli import limits
from detcli.config.decode import CenterSize, Distance, Linear
from detcli.config.schema import Config
from detcli.config.tensors import FRAME_ROLES, Skip
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors, Level
from detcli.core.arrays import Array
from detcli.core.tensors.heads import Head, Heads
from detcli.core.tensors.layouts import Cells, axes_of, fit_rank, make_head
from detcli.errors import DetcliError

_LINE_BYTES = 8  # Hailo's devices pad each line of an HCW tensor to a multiple of this


def locate(config: Config, anchors: Anchors | None, arrays: Sequence[Array]) -> Heads:
    """Find the roles in one frame's C-ordered arrays, given in the order of `config.tensors.all()`."""
    return _Locator(config, anchors, arrays).locate()


class _Locator:
    def __init__(self, config: Config, anchors: Anchors | None, arrays: Sequence[Array]) -> None:
        self.config, self.anchors, self.arrays = config, anchors, arrays
        self.tensors = config.tensors.all()
        bins = config.decode.bins if isinstance(config.decode, Distance) else 1
        self.box_width = 2 if config.tensors.has("sizes") else 4 * bins
        point_width = config.keypoints.count * config.keypoints.values if config.keypoints else 0
        # Keypoints without a tensor or a field of their own follow each box's codes.
        self.trailing = 0 if config.tensors.has("keypoints") else point_width
        self.widths = {  # any other role but the scores has one column
            "boxes": self.box_width + self.trailing,
            "sizes": 2,
            "keypoints": point_width,
            "mask_coefficients": config.masks.count if config.masks else 0,
        }
        self.found: dict[str, list[Head]] = {}

    def locate(self) -> Heads:
        tensors = self.config.tensors
        for index, (role, _) in enumerate(tensors.by_role()):
            if role not in FRAME_ROLES:
                self.found.setdefault(role, []).append(self._head(index, role))
        self._check_rows()
        roles = {role: tuple(heads) for role, heads in self.found.items() if role != "fused"}
        if "fused" in self.found:
            fields = [self._split(head) for head in self.found["fused"]]
            roles |= {role: tuple(parts[role] for parts in fields) for role in fields[0]}
        listed = self.found["fused"][0].shape[0] if tensors.by_class else 0
        columns = 1 if "class_ids" in roles or tensors.by_class else roles["scores"][0].shape[2]
        if not 0 < (classes := listed if tensors.by_class else columns) <= limits.CLASSES:
            raise DetcliError(f"the scores have {classes:,} columns, but 1 to {limits.CLASSES:,} are supported.")
        box_columns = self.box_width * (columns if self.config.decode.per_class else 1)
        widths = self.widths | {"scores": columns, "boxes": box_columns + self.trailing}
        for role, heads in roles.items():
            for head in heads:
                self._check_width(head, role, widths.get(role, 1))
        if self.trailing:
            roles["keypoints"] = tuple(head.columns(box_columns, self.trailing) for head in roles["boxes"])
        roles["boxes"] = tuple(head.columns(0, box_columns) for head in roles["boxes"])
        skips = any(isinstance(field, Skip) for field in tensors.fields)
        partial = skips or bool(tensors.count) or any(each.channels or each.layout == "HCW" for each in self.tensors)
        return self._with_frame_roles(Heads(**roles, listed_classes=listed, partial=partial, prototype_grid=None))

    def _with_frame_roles(self, heads: Heads) -> Heads:
        for index, (role, tensor) in enumerate(self.config.tensors.by_role()):
            array = self.arrays[index]
            if role == "count":
                if array.size != 1:
                    raise DetcliError(f"{self._name(index)} should hold one number: how many rows are valid.")
                cells = Cells.of(array.reshape(1, 1), "WC")
                heads = replace(heads, count=(make_head(index, tensor, role, array, cells),))
            elif role == "prototypes":
                cells = self._cells(index, role, array)
                cells = replace(cells, width=self._real_width(index, role, cells.width, cells.height))
                if cells.channels != self.widths["mask_coefficients"] or not array.size:
                    raise DetcliError(
                        f"{self._name(index)} read as {tensor.layout} has {cells.channels} prototypes of "
                        f"{cells.width}x{cells.height}, but masks.count is {self.widths['mask_coefficients']}.",
                        "check masks.count and tensors.prototypes.layout (CHW, or HWC for channels last).",
                    )
                head = make_head(index, tensor, role, array, cells)
                heads = replace(heads, prototypes=(head,), prototype_grid=Size(cells.width, cells.height))
        return heads

    def _name(self, index: int) -> str:
        return f"{self.tensors[index].title} {list(self.arrays[index].shape)}"

    def _level(self, role: str) -> Level | None:
        """Return the level of the role's next head, where it has one head a level."""
        levels = self.anchors.levels if self.anchors else ()
        one_each = role != "prototypes" and len(levels) == len(getattr(self.config.tensors, role))
        return levels[len(self.found[role])] if one_each else None

    def _known_rows(self, role: str) -> int | None:
        """Return the row count of the role's next head, for the layouts that do not show it."""
        count = len(getattr(self.config.tensors, role))
        if level := self._level(role):
            return level.count
        if self.anchors is not None and count == 1:
            return len(self.anchors)
        leader = self.found.get("fused") or self.found["boxes"] if role not in ("fused", "boxes") else []
        return leader[len(self.found[role])].rows if len(leader) == count else None

    def _head(self, index: int, role: str) -> Head:
        tensor, array = self.tensors[index], self.arrays[index]
        cells, anchor_major = self._cells(index, role, self._join_columns(role, tensor.layout, array)), True
        if "H" in tensor.layout:
            cells, anchor_major = self._on_grid(index, role, cells), bool(self.anchors and self.anchors.anchor_major)
        head = make_head(index, tensor, role, array, cells, anchor_major)
        return replace(head, first_row=sum(head.rows for head in self.found[role]))

    def _join_columns(self, role: str, layout: str, array: Array) -> Array:
        """Columns may come on two axes: a box for each class as [classes, 4], and keypoints as [points, values]."""
        shape, points = array.shape, self.config.keypoints
        if array.ndim < 3:
            return array
        if role == "keypoints" and points and layout == "CN" and shape[-3:-1] == (points.count, points.values):
            return array.reshape(*shape[:-3], shape[-3] * shape[-2], shape[-1])
        if role == "keypoints" and points:
            fits = shape[-2:] == (points.count, points.values)
        else:
            fits = role == "boxes" and self.config.decode.per_class and shape[-1] == self.box_width
        fits = fits and layout == "NC" and self._known_rows(role) in (None, shape[-3])
        return array.reshape(*shape[:-2], shape[-2] * shape[-1]) if fits else array

    def _cells(self, index: int, role: str, array: Array) -> Cells:
        tensor = self.tensors[index]
        axes = axes_of(tensor)
        array = fit_rank(array, len(axes))
        if "C" in axes and role in ("scores", "objectness", "class_ids", "angle"):  # one column needs no axis
            if tensor.layout == "NC" and array.shape == (1, self._known_rows(role)):
                array = array[0]
            if array.ndim == len(axes) - 1:
                array = np.expand_dims(array, axes.index("C"))
        if role == "fused" and tensor.layout == "NC" and array.ndim == 1 and self.config.tensors.has("class_ids"):
            array = array[np.newaxis]  # a frame of one detection, as one line of text gives it
        if array.ndim != len(axes):
            per_class = role == "boxes" and array.ndim == 3 and array.shape[0] == self._known_rows(role)
            raise DetcliError(
                f"{self._name(index)} does not fit the layout {tensor.layout}, which has {len(axes)} "
                f"{'axes' if len(axes) > 1 else 'axis'} for one frame.",
                "if each class has a box of its own, set decode.per_class to true."
                if per_class
                else "set the tensor's layout (NC, CN, CHW, HWC, flat, ...); `detcli inspect` shows what a dump holds.",
            )
        if axes == "W":
            array, axes = self._unflatten(index, role, array), "WC"
        if math.prod(size or 1 for size, axis in zip(array.shape, axes, strict=True) if axis in "ABC") > limits.ANCHORS:
            raise DetcliError(
                f"{self._name(index)} read as {tensor.layout} has more columns than the limit of {limits.ANCHORS:,}.",
                "check the tensor's layout; if all its rows are on one axis, set the layout to flat.",
            )
        cells = Cells.of(array, axes)
        if (tensor.channels or 0) > cells.channels:
            raise DetcliError(
                f"{self._name(index)} read as {tensor.layout} has {cells.channels} channels, but the config sets "
                f"its channels to {tensor.channels}."
            )
        return replace(cells, offsets=cells.offsets[:, : tensor.channels])

    def _unflatten(self, index: int, role: str, array: Array) -> Array:
        rows = self._known_rows(role)
        if rows is None and role == "boxes" and not self.config.decode.per_class:
            rows = array.size // (self.box_width + self.trailing)
        if rows is None:
            raise DetcliError(
                f"{self._name(index)} is flat, and the config does not give its number of rows.", "use layout NC."
            )
        if array.size % rows if rows else array.size:
            raise DetcliError(
                f"{self._name(index)} has {array.size} values, which is not a multiple of the {rows} anchors.",
                "check model.input_size and the anchors against the exported model.",
            )
        return array.reshape(rows, array.size // rows if rows else self.box_width if role == "boxes" else 1)

    def _on_grid(self, index: int, role: str, cells: Cells) -> Cells:
        """Share a cell's channels among its anchors, where the layout has no axis for them."""
        layout = self.tensors[index].layout
        cells = replace(cells, width=self._real_width(index, role, cells.width, cells.height))
        if "A" in layout:
            return cells
        per_cell = self._per_cell(role, cells.height * cells.width, cells.channels)
        if not per_cell or cells.channels % per_cell:
            raise DetcliError(
                f"{self._name(index)} read as {layout} has a grid of {cells.width}x{cells.height} and "
                f"{cells.channels} channels, which the anchors do not fit.",
                "check the tensor's layout and the anchors; if the last channels are padding, set its channels.",
            )
        return replace(cells, offsets=cells.offsets.reshape(per_cell, cells.channels // per_cell))

    def _per_cell(self, role: str, cells: int, channels: int) -> int:
        if (rows := self._known_rows(role)) is not None:
            return rows // max(cells, 1)
        if role == "boxes" and not self.config.decode.per_class:
            return channels // (self.box_width + self.trailing)
        all_cells = 0
        for (other, tensor), array in zip(self.config.tensors.by_role(), self.arrays, strict=True):
            axes = axes_of(tensor)
            shape = dict(zip(axes, fit_rank(array, len(axes)).shape, strict=False))
            all_cells += shape.get("H", 0) * shape.get("W", 0) if other == role else 0
        return 1 if self.anchors is None else len(self.anchors) // max(all_cells, 1)

    def _real_width(self, index: int, role: str, width: int, height: int) -> int:
        """Check a head's grid against the anchors and its stride, and return its width without any padding."""
        tensor, size = self.tensors[index], self.config.model.input_size
        grids = [(level.grid.width, level.grid.height)] if (level := self._level(role)) else []
        if tensor.stride:
            grids.append((-(-size.width // tensor.stride), -(-size.height // tensor.stride)))
        if grids and tensor.layout == "HCW":
            step = max(_LINE_BYTES // self.arrays[index].itemsize, 1)
            width = grids[0][0] if width == -(-grids[0][0] // step) * step else width
        for grid in grids:
            if grid != (width, height):
                raise DetcliError(
                    f"{self._name(index)} read as {tensor.layout} has a grid of {width}x{height}, but an input of "
                    f"{size} gives this head {grid[0]}x{grid[1]}.",
                    "check model.input_size, the tensor's layout and stride, and the order of the heads.",
                )
        return width

    def _split(self, head: Head) -> dict[str, Head]:
        fields = self.config.tensors.fields
        widths = [field.skip if isinstance(field, Skip) else self.widths.get(field, 1) for field in fields]
        others = sum(widths) - 1
        if head.shape[2] <= others:
            raise DetcliError(
                f"{self._name(head.array)} has {head.shape[2]} columns, but {others} are needed besides the scores.",
                "check tensors.fields and the tensor's layout.",
            )
        widths[fields.index("scores")] = head.shape[2] - others
        return {
            field: head.columns(sum(widths[:at]), widths[at])
            for at, field in enumerate(fields)
            if isinstance(field, str)
        }

    def _check_rows(self) -> None:
        first = next(iter(self.found.values()))
        expected = sum(head.rows for head in first) if self.anchors is None else len(self.anchors)
        if expected > limits.ANCHORS:
            raise DetcliError(f"{self._name(first[0].array)} has more rows than the limit of {limits.ANCHORS:,}.")
        for role, heads in self.found.items():
            rows = sum(head.rows for head in heads)
            if rows != expected:
                owner = f"{self._name(first[0].array)} has" if self.anchors is None else "the config gives"
                hint = "check model.input_size and the anchors against the exported model, or run `detcli doctor`."
                if heads[0].shape[2] == expected:
                    hint = f"its other axis has {expected}: check tensors.{role}.layout (NC or CN)."
                elif rows == 1:
                    hint = f"if all its rows are on one axis, set tensors.{role}.layout to flat."
                names = " + ".join(self._name(head.array) for head in heads)
                what = "rows" if self.anchors is None else "anchors"
                raise DetcliError(f"{names} has {rows} rows, but {owner} {expected} {what}.", hint)
            levels = self.anchors.levels if self.anchors else ()
            for head, level in zip(heads, levels, strict=True) if len(levels) == len(heads) else ():
                if head.rows != level.count:
                    raise DetcliError(
                        f"{self._name(head.array)} has {head.rows} rows, but its level has {level.count} anchors.",
                        "list the heads in the order of the anchors' levels.",
                    )

    def _check_width(self, head: Head, role: str, expected: int) -> None:
        # As in TFLite, centre-size codes may be followed by columns that nothing reads.
        may_be_wider = (
            role == "boxes"
            and isinstance(self.config.decode, CenterSize | Linear)
            and not (self.config.decode.per_class or self.config.tensors.has("sizes"))
            and self.tensors[head.array].layout in ("NC", "CN")
        )
        if head.shape[2] < expected or (head.shape[2] > expected and not may_be_wider):
            hint = "check the tensor's name and layout, decode.bins, keypoints.count and masks.count."
            if self.config.tensors.by_class:
                hint = "the layout by_class is [classes, columns, rows], with the box and the score in the columns."
            elif self.config.tensors.fields and self.config.tensors.has("class_ids"):
                hint = "tensors.fields must name every column of a row, with {skip: N} for those of no use."
            raise DetcliError(
                f"{self._name(head.array)} has {head.shape[2]} columns of {role} for each row, but {expected} "
                f"{'is' if expected == 1 else 'are'} expected.",
                hint,
            )
