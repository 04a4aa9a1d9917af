"""All that a config and one set of tensor shapes settle, worked out once for every frame that shares them."""

from collections.abc import Sequence
from itertools import accumulate

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.schema import Config
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array
from detcli.core.decode.codes import Coder, coder_of
from detcli.core.decode.prototypes import Masking
from detcli.core.geometry.resize import Space, Transform, extent, stretches, transform
from detcli.core.nms.selection import Selection, make_selection
from detcli.core.tensors.heads import Heads, read
from detcli.core.tensors.locate import locate
from detcli.errors import DetcliError


class Plan(msgspec.Struct, frozen=True, eq=False):
    config: Config
    heads: Heads
    coder: Coder
    selection: Selection
    masking: Masking | None = None


class Route(msgspec.Struct, frozen=True):
    """The transforms from the decoder to the space of NMS, and from there to the results.

    `to_pixels` leads from the space of NMS to the pixels in which a mask is made, or the upright box around a rotated
    one. A rotated box always takes that step, so its `to_output` starts from there.
    """

    to_nms: Transform
    to_output: Transform
    to_pixels: Transform = Transform()
    stretched: bool = False  # the photo was squeezed along one axis, which changes a rotated box's angle
    mask_photo: Size | None = None  # the photo's size, if the masks are to have it


def make_plan(
    config: Config,
    anchors: Anchors | None,
    coder: Coder,
    arrays: Sequence[Array],
    known: dict[int, Selection] | None = None,
) -> Plan:
    """Plans of one config may share `known`, the selection for each number of classes. With class ids it is large."""
    heads, known = locate(config, anchors, arrays), {} if known is None else known
    if heads.class_columns not in known:
        known[heads.class_columns] = _selection(config, coder, heads)
    selection = _with_levels(known[heads.class_columns], anchors, heads)
    return Plan(config, heads, coder, selection, Masking.of(config, heads.prototype_grid))


def _selection(config: Config, coder: Coder, heads: Heads) -> Selection:
    corners, rotated = coder.formula != "centres", coder.angle is not None
    selection = make_selection(config.nms, config.scores, config.rules, heads.class_columns, corners, rotated)
    if heads.classes_chosen:
        selection = replace(selection, classes_per_box=1)
    if heads.listed_classes:  # a row whose score is 0 is padding, whatever the threshold
        tiny = np.finfo(np.float32).tiny
        selection = replace(selection, floors=np.maximum(selection.floors, tiny), least_floor=float(tiny))
    return selection


def frame_coder(plan: Plan, arrays: Sequence[Array]) -> Coder:
    """Return the plan's coder, with the frame's own anchors if it has any."""
    if not plan.heads.anchors:
        return plan.coder
    with np.errstate(all="ignore"):
        return coder_of(plan.config, None, read(plan.heads.anchors, arrays))


def _with_levels(selection: Selection, anchors: Anchors | None, heads: Heads) -> Selection:
    levels = anchors.levels if anchors else ()
    if selection.nms.local_peaks:
        if not (anchors and levels):
            raise DetcliError("nms.local_peaks needs the grid of the scores.", "set anchors.type to points.")
        selection = replace(selection, peak_levels=levels, anchor_major=anchors.anchor_major)
    if selection.nms.level_top_k:
        if not levels and len(heads.scores) == 1:
            raise DetcliError(
                "nms.level_top_k needs the levels, but there is only one scores tensor, and no generated anchors.",
                "generate the anchors, list a tensor for each level, or use nms.max_candidates for the whole frame.",
            )
        counts = [level.count for level in levels] or [head.rows for head in heads.scores]
        selection = replace(selection, level_ends=tuple(accumulate(counts)))
    return selection


def spaces_of(config: Config, coder: Coder) -> tuple[Space, Space, Space]:
    """Return the spaces of the decoded boxes, of NMS, and of the results where the photo's size is known."""
    nms = config.nms
    result: Space = "image_pixels" if config.output.coordinates == "pixels" else "image_normalized"
    if config.boxes_in_image:
        return "image_pixels", "image_pixels", result
    decoded: Space = "input_pixels" if coder.pixels else "input_normalized"
    # A step of one pixel, the length of a diagonal, or an angle means nothing in normalised units.
    needs_pixels = nms.overlap in ("iou_plus_one", "diou") or nms.clip == "last_pixel" or coder.angle
    middle: Space = "input_pixels" if needs_pixels else decoded
    if nms.space == "image":
        middle = "image_pixels"
    return decoded, middle, result


def check_image_size(config: Config, image_size: Size | None) -> None:
    if image_size is None and config.boxes_in_image:
        raise DetcliError(
            "decode.unit is image_pixels, so the photo's size is needed, but it is not known.",
            "give --images or --sizes, or set input.image_size. In Python, pass image_size.",
        )


def make_route(config: Config, coder: Coder, image_size: Size | None) -> Route:
    """Without an image size, results are normalised to the network's input."""
    model, nms = config.model, config.nms
    check_image_size(config, image_size)
    image = image_size or model.input_size
    decoded, middle, result = spaces_of(config, coder)
    result = result if image_size else "image_normalized"
    to_nms = transform(decoded, middle, model, image)
    to_output = transform("image_pixels" if coder.angle else middle, result, model, image)
    if nms.clip:
        width, height = extent(middle, model, image)
        last = nms.clip == "last_pixel"
        to_nms = replace(to_nms, limit=(width - last, height - last))
    if config.output.clip:
        to_output = replace(to_output, limit=extent(result, model, image))
    if coder.angle:
        to_pixels = transform(middle, "image_pixels", model, image)
        return Route(to_nms, to_output, to_pixels, stretches(model, to_pixels))
    if config.masks:
        photo = image_size if config.masks.size == "photo" else None
        pixels: Space = "image_pixels" if photo or middle == "image_pixels" else "input_pixels"
        return Route(to_nms, to_output, transform(middle, pixels, model, image), mask_photo=photo)
    return Route(to_nms, to_output)
