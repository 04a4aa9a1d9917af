"""Which of a frame's arrays each configured tensor is."""

from collections.abc import Mapping, Sequence

from detcli.config.tensors import Tensor
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.ops.squeeze import squeezed_shape


def pick(tensors: Sequence[Tensor], arrays: Mapping[str, Array]) -> list[Array]:
    """Return one array for each tensor. Positions count in the order of `arrays`."""
    if len(tensors) == len(arrays) == 1 and not tensors[0].index:  # whatever it is called, it can be no other
        return list(arrays.values())
    names = [_find(tensor, arrays) for tensor in tensors]
    for position, name in enumerate(names):
        if name in names[:position]:
            first = tensors[names.index(name)].title
            raise DetcliError(
                f'{first} and {tensors[position].title} are both the array "{name}".',
                "pick each tensor by its own name or index.",
            )
    return [arrays[name] for name in names]


def _find(tensor: Tensor, arrays: Mapping[str, Array]) -> str:
    if tensor.index is not None:
        matches = list(arrays)[tensor.index : tensor.index + 1]
    elif tensor.name is not None:
        matches = [tensor.name] if tensor.name in arrays else []
    else:
        wanted = squeezed_shape(tensor.shape or ())
        shapes = {name: arrays[name].shape for name in arrays}
        matches = [name for name, shape in shapes.items() if squeezed_shape(shape) == wanted]
        matches = matches or [name for name, shape in shapes.items() if squeezed_shape(shape[1:]) == wanted]
    if len(matches) > 1:
        raise DetcliError(f"{tensor.title} could be any of {', '.join(matches)}.", "pick it by name or by index.")
    if not matches:
        found = ", ".join(f'"{name}"' for name in arrays) or "no tensors"
        raise DetcliError(
            f"{tensor.title} is missing; the frame has {found}.",
            "give the config the dump's own names, with --set tensors.ROLE.name=NAME; `detcli doctor` can pair them.",
        )
    return matches[0]
