"""How strongly a model's first learned layer responds to an input, which shows whether its pixels are scaled right."""

from collections.abc import Callable

import numpy as np

from detcli.core.arrays import Array, dequantize
from detcli.models.graphs.graph import Graph
from detcli.models.network import feed
from detcli.models.tail.heads import first_layer


def first_layer_response(graph: Graph) -> Callable[[Array], float] | None:
    """Return a function from a prepared photo to the median spread of that layer's channels, if there is such a layer.

    It tells 0 to 255 from a unit range, but not 0 to 1 from ImageNet's scaling.
    """
    if (name := first_layer(graph)) is None:
        return None
    run, scale = graph.load([name]), graph.quantization(name)

    def spread(prepared: Array) -> float:
        values = run(feed(graph.inputs, prepared))[name]
        values = dequantize(values, scale.scales[0], scale.zero) if scale and values.dtype.kind != "f" else values
        channels = np.moveaxis(values, -1 if graph.channels_last or values.ndim < 4 else 1, 0)
        return float(np.median(channels.reshape(len(channels), -1).std(axis=1, dtype=np.float64)))

    return spread
