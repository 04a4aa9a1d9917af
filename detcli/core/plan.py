"""All that a config and one set of tensor shapes settle, worked out once for every frame that shares them."""

from collections.abc import Sequence

import msgspec

from detcli import limits
from detcli.config.schema import Config
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array
from detcli.core.decode import Coder
from detcli.core.heads import Heads, locate
from detcli.core.resize import Space, Transform, extent, transform
from detcli.core.selection import Selection, make_selection


class Plan(msgspec.Struct, frozen=True, eq=False):
    config: Config
    heads: Heads
    coder: Coder
    selection: Selection


class Route(msgspec.Struct, frozen=True):
    """A box's way from the decoder to the space of NMS, and from there to the results."""

    to_nms: Transform
    to_output: Transform


def make_plan(config: Config, anchors: Anchors | None, coder: Coder, arrays: Sequence[Array]) -> Plan:
    heads = locate(config, anchors, arrays)
    columns = limits.CLASSES if heads.class_ids else heads.score_columns
    selection = make_selection(config.nms, config.scores, config.rules, columns, coder.formula != "centres")
    if heads.class_ids:
        selection = msgspec.structs.replace(selection, classes_per_box=1)
    return Plan(config, heads, coder, selection)


def make_route(config: Config, coder: Coder, image_size: Size | None) -> Route:
    """Without an image size, results are normalised to the network's input."""
    model, nms = config.model, config.nms
    image = image_size or model.input_size
    decoded: Space = "input_pixels" if coder.pixels else "input_normalized"
    # A step of one pixel, or the length of a diagonal, means nothing in normalised units.
    middle: Space = "input_pixels" if nms.overlap in ("iou_plus_one", "diou") or nms.clip == "last_pixel" else decoded
    if nms.space == "image":
        middle = "image_pixels"
    result: Space = "image_pixels" if image_size and config.output.coordinates == "pixels" else "image_normalized"
    to_nms, to_output = transform(decoded, middle, model, image), transform(middle, result, model, image)
    if nms.clip:
        width, height = extent(middle, model, image)
        last = nms.clip == "last_pixel"
        to_nms = msgspec.structs.replace(to_nms, limit=(width - last, height - last))
    if config.output.clip:
        to_output = msgspec.structs.replace(to_output, limit=extent(result, model, image))
    return Route(to_nms, to_output)
