"""The `tensors` section: where each role's numbers are, and how they are stored."""

import math
from typing import Annotated, Literal, get_args

from msgspec import Meta

from detcli.config.values import Count, Index, Quantization, Section, Size, StoredType

# N rows, C channels, H and W a grid, A the anchors of a cell (folded into C where it is not named).
# CHWC is blocks of channels, then the grid, then the channels of a block. by_class is [classes, columns, rows].
ArrayLayout = Literal["NC", "CN", "flat", "CHW", "HWC", "HCW", "CHWC", "AHWC", "HWAC", "ACHW", "by_class"]
ListLayout = Literal["list_by_class", "list_by_score"]  # see core/tensors/detection_lists.py
Layout = Literal[ArrayLayout, ListLayout]
CELL_LAYOUTS = ("NC", "CN", "CHW", "HWC", "HCW", "CHWC")  # those in which a cell's anchors can share one row
Role = Literal[
    "boxes",
    "sizes",
    "scores",
    "objectness",
    "keypoints",
    "class_ids",
    "angle",
    "mask_coefficients",
    "anchors",
    "batch_index",
]
ROLES: tuple[Role, ...] = get_args(Role)  # each has a row for every anchor
FRAME_ROLES = ("prototypes", "count")  # each is one tensor for the whole frame
ANY_ROWS = -1  # in a shape, as NumPy and ONNX write it
Side = Annotated[int, Meta(ge=ANY_ROWS, le=2**31 - 1)]


class Tensor(Section, frozen=True, kw_only=True):
    """One array of a frame. It is picked by `index` if that is given, else by `name`, else by `shape`."""

    name: str | None = None
    index: Index | None = None
    shape: tuple[Side, ...] | None = None  # also the shape of a file that does not state its own
    dtype: StoredType | None = None  # of a file that does not state its own
    byte_order: Literal["little", "big"] = "little"  # likewise
    layout: Layout = "NC"
    group_by: Literal["anchor", "field"] = "anchor"  # what lies together in a fused cell of several anchors
    channels: Count | None = None  # where the last ones are only padding
    grid: Size | None = None  # likewise for the cells
    byte_strides: tuple[Index, ...] = ()  # for each axis of `shape`, in a driver's buffer
    byte_offset: Index = 0  # of the first value in that buffer
    batch_size: Count = 1  # the frames whose rows lie in this one table
    stride: Count | None = None
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        if self.name is None and self.index is None and self.shape is None:
            raise ValueError("a tensor needs a name, an index or a shape")
        if self.shape and (0 in self.shape or self.shape.count(ANY_ROWS) > 1):
            raise ValueError(f"a shape has sizes from 1 up, and at most one -1 for rows that vary: {list(self.shape)}")
        if self.varies and (self.byte_strides or self.is_list or (self.name is None and self.index is None)):
            raise ValueError("a shape with -1 needs a name or an index, and goes with neither byte_strides nor a list")
        if self.grid and "H" not in self.layout:
            raise ValueError(f"grid needs a layout with H and W, not {self.layout}; for padded rows, give byte_strides")
        if self.byte_offset and not self.byte_strides:
            raise ValueError("byte_offset needs byte_strides")
        if self.byte_strides and len(self.byte_strides) != len(self.shape or ()):
            raise ValueError("byte_strides needs a shape with as many axes: the real sizes, without padding")
        if self.byte_strides and self.is_list:
            raise ValueError(f"the layout {self.layout} has no byte_strides")

    @property
    def varies(self) -> bool:
        return ANY_ROWS in (self.shape or ())

    def shape_for(self, values: int) -> tuple[int, ...]:
        """Return the stated shape; if its rows vary, with as many whole ones as so many values fill."""
        shape = self.shape or ()
        return tuple(values // -math.prod(shape) if side == ANY_ROWS else side for side in shape)

    @property
    def stated_type(self) -> str | None:
        return self.dtype or (self.quantization.dtype if self.quantization else None)

    @property
    def is_list(self) -> bool:
        return self.layout in get_args(ListLayout)

    @property
    def title(self) -> str:
        """How a message refers to this tensor."""
        if self.index is not None:
            return f"tensor {self.index}"
        return f'"{self.name}"' if self.name is not None else f"the tensor of shape {list(self.shape or ())}"


class Skip(Section, frozen=True):
    """Columns of a fused tensor that nothing reads."""

    skip: Count


class Tensors(Section, frozen=True, kw_only=True):
    """Each role's heads, joined in order. `fields` names the roles that lie side by side in a row of `fused`."""

    boxes: tuple[Tensor, ...] = ()
    sizes: tuple[Tensor, ...] = ()  # a box's last two codes, where `boxes` holds only the centre's
    scores: tuple[Tensor, ...] = ()
    objectness: tuple[Tensor, ...] = ()
    keypoints: tuple[Tensor, ...] = ()
    class_ids: tuple[Tensor, ...] = ()
    angle: tuple[Tensor, ...] = ()
    mask_coefficients: tuple[Tensor, ...] = ()
    anchors: tuple[Tensor, ...] = ()
    batch_index: tuple[Tensor, ...] = ()  # a negative one ends the rows
    fused: tuple[Tensor, ...] = ()
    fields: tuple[Skip | Role, ...] = ()
    prototypes: tuple[Tensor, ...] = ()
    count: tuple[Tensor, ...] = ()  # of the rows that are real
    ignore: tuple[str, ...] = ()  # the names of arrays that are of no use

    def __post_init__(self) -> None:
        for role in FRAME_ROLES:
            if len(getattr(self, role)) > 1:
                raise ValueError(f"{role} is one tensor for the whole frame, not a list of heads")
        for role, tensor in self.by_role():
            if tensor.index is None and tensor.name in self.ignore:
                raise ValueError(f"{tensor.title} is in both {role} and ignore")
            self._check_layout(role, tensor)
        self._check_fields()

    def _check_layout(self, role: str, tensor: Tensor) -> None:
        if role == "prototypes" and tensor.layout not in ("CHW", "HWC", "HCW", "CHWC"):
            raise ValueError("prototypes needs the layout of a grid: CHW, HWC, HCW or CHWC")
        if tensor.layout == "by_class" and (role != "fused" or len(self.fused) > 1 or self.has("class_ids")):
            raise ValueError("the layout by_class needs one fused tensor, and no class_ids among its fields")
        if tensor.is_list and (len(self.all()) > 1 or self.fields != ("boxes", "scores")):
            raise ValueError(f"the layout {tensor.layout} needs one fused tensor with fields: [boxes, scores]")
        is_table = role == "fused" and tensor.layout == "NC" and not tensor.byte_strides and len(self.all()) == 1
        if tensor.batch_size > 1 and not (is_table and self.has("batch_index")):
            raise ValueError("batch_size needs one fused tensor of plain rows, with batch_index among its fields")

    def _check_fields(self) -> None:
        if not self.fused:
            if not (self.boxes and self.scores):
                raise ValueError("give both boxes and scores, or fused with its fields")
            return
        if not {"boxes", "scores"} <= set(self.fields):
            raise ValueError("fused needs fields that name boxes and scores, as in fields: [boxes, objectness, scores]")
        for role in ROLES:
            if self.fields.count(role) + bool(getattr(self, role)) > 1:
                raise ValueError(f"{role} is given twice")

    def by_role(self) -> list[tuple[str, Tensor]]:
        """Return every tensor with its role (or `fused`), in the order in which the stages take their arrays."""
        return [(role, tensor) for role in ("fused", *ROLES, *FRAME_ROLES) for tensor in getattr(self, role)]

    def all(self) -> list[Tensor]:
        return [tensor for _, tensor in self.by_role()]

    def has(self, role: Role) -> bool:
        return bool(getattr(self, role) or (self.fused and role in self.fields))

    @property
    def by_class(self) -> bool:
        """Whether a row's place in the tensor says its class."""
        return bool(self.fused) and self.fused[0].layout == "by_class"

    @property
    def has_unused_rows(self) -> bool:
        """Whether only the first rows are real, so that the others may hold anything."""
        return bool(self.count) or self.has("batch_index") or any(tensor.is_list for tensor in self.fused)

    @property
    def strides(self) -> tuple[int, ...]:
        """The heads' strides, if one role states them all."""
        for role in ("fused", *ROLES):
            strides = tuple(tensor.stride for tensor in getattr(self, role))
            if strides and None not in strides:
                return strides
        return ()
