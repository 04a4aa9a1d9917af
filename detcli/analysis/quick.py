"""The cheapest of doctor's checks, which `postprocess` runs on its first frames. They read a sample of the scores."""

from collections.abc import Sequence

import numpy as np

from detcli.api import Pipeline
from detcli.core.arrays import Array, Floats, dequantize
from detcli.core.heads import Head
from detcli.errors import DetcliError

FRAMES = 2
_SAMPLE = 8192  # values of a role, in each frame


def quick_warning(pipeline: Pipeline, frames_arrays: Sequence[Sequence[Array]]) -> str | None:
    """Return one line if the first frames' picked arrays contradict the config. A frame that fails says so itself."""
    try:
        frames = [[np.ascontiguousarray(array) for array in arrays] for arrays in frames_arrays[:FRAMES]]
        samples = [_sample(pipeline.plan(arrays).heads.scores, arrays) for arrays in frames]
    except DetcliError:
        return None
    if not samples or not all(sample.size and np.isfinite(sample).all() for sample in samples):
        return None
    low, high = min(sample.min() for sample in samples), max(sample.max() for sample in samples)
    activation = pipeline.config.scores.activation
    if activation == "none" and low < -0.5:
        return f"the scores run from {low:.3g} to {high:.3g}, as logits do, but scores.activation is none; {_ASK}"
    if activation != "none" and 0 <= low < high <= 1:
        return f"the scores already lie in [0, 1], but scores.activation is {activation}; {_ASK}"
    return None


_ASK = "`detcli doctor` can tell more."


def _sample(heads: Sequence[Head], arrays: Sequence[Array]) -> Floats:
    step = -(-sum(head.rows * head.shape[2] for head in heads) // _SAMPLE) or 1
    parts = []
    for head in heads:
        flat = arrays[head.array].reshape(-1)[head.offset :]
        view = np.lib.stride_tricks.as_strided(flat, head.shape, [stride * flat.itemsize for stride in head.strides])
        outer, inner = np.divmod(np.arange(0, head.rows, step), max(head.shape[1], 1))
        parts.append(dequantize(view[outer, inner], head.scale, head.zero))
    return np.concatenate(parts)
