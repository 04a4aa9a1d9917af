"""Which of a fused tensor's channels each field has."""

from itertools import accumulate

import numpy as np

from detcli.config.schema import Config
from detcli.config.tensors import Skip, Tensor
from detcli.core.arrays import Indices
from detcli.errors import DetcliError


def field_widths(config: Config, widths: dict[str, int], channels: int, anchors: int, name: str) -> list[int]:
    """Return the columns of each field, in a row of `channels` for so many anchors. The scores get what is left."""
    fields = config.tensors.fields
    found = [field.skip if isinstance(field, Skip) else widths.get(field, 1) for field in fields]
    others = (sum(found) - 1) * anchors
    classes, rest = divmod(channels - others, 1 if config.scores.shared else anchors)
    if classes < 1 or rest:
        raise DetcliError(
            f"{name} has {channels} columns, but {others} are needed besides the scores"
            + (f", and the others do not divide among {anchors} anchors." if classes > 0 else "."),
            "check tensors.fields and the tensor's layout.",
        )
    found[fields.index("scores")] = classes
    return found


def field_channels(config: Config, tensor: Tensor, widths: list[int], anchors: int) -> list[Indices]:
    """Return each field's channels as [anchors, columns], in a row that holds all the anchors of a cell."""
    shared = [config.scores.shared and field == "scores" for field in config.tensors.fields]
    if tensor.group_by == "field":
        steps = [0 if is_shared else width for width, is_shared in zip(widths, shared, strict=True)]
        sizes = [width + (anchors - 1) * step for width, step in zip(widths, steps, strict=True)]
        starts = [0, *accumulate(sizes)]
    else:  # each anchor's fields lie together, and the shared scores before or after them all
        record = sum(width for width, is_shared in zip(widths, shared, strict=True) if not is_shared)
        steps = [0 if is_shared else record for is_shared in shared]
        starts = [0, *accumulate(widths)]
        if shared[-1]:
            starts[-2] = anchors * record
    return [
        start + np.add.outer(np.arange(anchors) * step, np.arange(width))
        for start, step, width in zip(starts, steps, widths, strict=False)
    ]
