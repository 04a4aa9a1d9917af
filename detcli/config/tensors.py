"""The `tensors` section: where each role's numbers are, and how they are stored."""

from typing import Literal, get_args

from detcli.config.values import Count, Index, Quantization, Section, StoredType

# N rows, C channels, H and W a grid, A the anchors of a cell (folded into C where it is not named).
Layout = Literal["NC", "CN", "flat", "CHW", "HWC", "AHWC", "HWAC", "ACHW"]
Role = Literal["boxes", "scores", "objectness", "keypoints", "class_ids"]
ROLES: tuple[Role, ...] = get_args(Role)


class Tensor(Section, frozen=True, kw_only=True):
    """One array of a frame. It is picked by `index` if that is given, else by `name`, else by `shape`."""

    name: str | None = None
    index: Index | None = None
    shape: tuple[Count, ...] | None = None  # also the shape of a file that does not state its own
    dtype: StoredType | None = None  # of a file that does not state its own
    byte_order: Literal["little", "big"] = "little"  # likewise
    layout: Layout = "NC"
    stride: Count | None = None
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        if self.name is None and self.index is None and self.shape is None:
            raise ValueError("a tensor needs a name, an index or a shape")

    @property
    def title(self) -> str:
        """How a message refers to this tensor."""
        if self.index is not None:
            return f"tensor {self.index}"
        return f'"{self.name}"' if self.name is not None else f"the tensor of shape {list(self.shape or ())}"


class Tensors(Section, frozen=True, kw_only=True):
    """Each role's heads, joined in order. `fields` names the roles that lie side by side in a row of `fused`."""

    boxes: tuple[Tensor, ...] = ()
    scores: tuple[Tensor, ...] = ()
    objectness: tuple[Tensor, ...] = ()
    keypoints: tuple[Tensor, ...] = ()
    class_ids: tuple[Tensor, ...] = ()
    fused: tuple[Tensor, ...] = ()
    fields: tuple[Role, ...] = ()

    def __post_init__(self) -> None:
        if not self.fused:
            if not (self.boxes and self.scores):
                raise ValueError("give both boxes and scores, or fused with its fields")
            return
        if not {"boxes", "scores"} <= set(self.fields):
            raise ValueError("fused needs fields that name boxes and scores, as in fields: [boxes, objectness, scores]")
        for role in self.fields:
            if self.fields.count(role) > 1 or getattr(self, role):
                raise ValueError(f"{role} is given twice")

    def by_role(self) -> list[tuple[str, Tensor]]:
        """Return every tensor with its role (or `fused`), in the order in which the stages take their arrays."""
        return [(role, tensor) for role in ("fused", *ROLES) for tensor in getattr(self, role)]

    def all(self) -> list[Tensor]:
        return [tensor for _, tensor in self.by_role()]

    def has(self, role: Role) -> bool:
        return bool(getattr(self, role) or (self.fused and role in self.fields))

    @property
    def strides(self) -> tuple[int, ...]:
        """The heads' strides, if one role states them all."""
        for role in ("fused", *ROLES):
            strides = tuple(tensor.stride for tensor in getattr(self, role))
            if strides and None not in strides:
                return strides
        return ()
