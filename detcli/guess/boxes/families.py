"""The family table: all that the search knows of each kind of decode. A new decode is one class and one entry."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from detcli.config import anchors as generators
from detcli.config import decode as decoders
from detcli.config.anchors import AnchorSpec
from detcli.config.decode import DecodeSpec
from detcli.config.schema import Config, Nms, Resize, Weights
from detcli.core.arrays import Array
from detcli.core.geometry.boxes import is_y_first
from detcli.guess import known, penalties, thresholds
from detcli.guess.boxes.anchors import default_priors, published_yolo_anchors, unit_anchors, yolo_anchors
from detcli.guess.boxes.coding import CENTRED, BoxCoding, Centred, center_size, is_decoded, swapped
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.penalties import when
from detcli.guess.tensors.columns import are_probabilities
from detcli.guess.tensors.reading import bins_of

Combine = Weights | Literal["product", "geometric_mean"]

YOLO_DECODES = (decoders.Yolo(scale_x_y=(2.0,), size="square"), decoders.Yolo(), decoders.Yolo(scale_x_y=(2.0,)))


def _nms(iou: float, multi_label: bool = False) -> Nms:
    return Nms(method="regular", score_threshold=known.SCORE_THRESHOLD, iou_threshold=iou, multi_label=multi_label)


def _coding(pyramid: Pyramid, anchors: AnchorSpec, decode: DecodeSpec, penalty: float, source: str = "") -> BoxCoding:
    size = pyramid.input_size
    return BoxCoding(input_size=size, anchors=anchors, decode=decode, source=source, penalty=penalty, pyramid=pyramid)


class Family:
    """A family states what differs from these defaults. Most need only `decodes`, `unit` and `codings`."""

    decodes: tuple[type, ...] = ()
    unit: Literal["anchors", "strides", "input"] = "strides"  # that the codes count in
    has_anchor_sizes = False  # the boxes depend on them, and a model may have its own
    has_scales = False  # a config divides the codes by scales that the frames can measure
    has_lengths = False  # the last two codes are lengths, and not logarithms or offsets
    has_centre = True  # the first two codes place the box's centre
    from_cell_corner = False  # and they count from the corner of the cell
    gathers_at_zero = False  # a typical code is 0
    rows_by_anchor = False  # a level's rows may go by anchor, and then by cell
    keypoints_from_corner = False  # keypoints usually count from their cell's corner, and not from the anchor
    usual_decodes: tuple[DecodeSpec, ...] = ()  # to try on another family's anchors, each with `swap_penalty`
    swap_penalty = penalties.OTHER_DECODE
    resize: Resize = "letterbox"
    nms = _nms(0.6)

    def has(self, decode: DecodeSpec) -> bool:
        return isinstance(decode, self.decodes)

    def codings(self, pyramid: Pyramid, config: Config) -> Iterable[BoxCoding]:
        """Return the usual anchors on these grids, each with its decode. The search swaps x and y by itself."""
        return ()

    def suits(self, config: Config, per_cell: int) -> bool:
        """Whether tensors with so many anchors in a cell are like the family's own."""
        return True

    def edits(self, decode: Any) -> list[DecodeSpec]:
        """Return one of the family's decodes with each likely mistake undone."""
        return []

    def adapted(self, decode: Any, codes: Array) -> Any:
        """Return the decode with what the best rows' codes show by themselves."""
        return decode

    def stays_in_cell(self, decode: Any) -> bool:
        """Whether a box's centre cannot leave its cell, so that neighbouring cells need not agree."""
        return False

    def doubles_keypoints(self, decode: Any, values: int) -> bool:
        """Whether keypoints of so many values are usually doubled, and counted from the cell's corner."""
        return False

    def usual_combine(self, config: Config, columns: int) -> Combine:
        """Return how the objectness and the class usually make one score."""
        return "product"

    def usual_resize(self, config: Config, is_final: bool) -> Resize:
        return self.resize


class Distances(Family):
    """From a point to the four sides: FCOS, SCRFD, DetectNet, and with bins YOLOv8 and NanoDet."""

    decodes, has_lengths, has_centre, has_scales = (decoders.Distance,), True, False, True
    usual_decodes = (decoders.Distance(), decoders.Distance(unit="pixels"))

    def codings(self, pyramid: Pyramid, config: Config) -> Iterator[BoxCoding]:
        if len(set(pyramid.per_cell)) > 1:
            return
        per_cell, bins = pyramid.per_cell[0], bins_of(config.decode)
        # Heads with two points in a cell (SCRFD), and those with the classes first (NanoDet), have no offset.
        usual = 0.0 if per_cell > 1 or config.tensors.fields[:1] == ("scores",) else 0.5
        for offset, penalty in ((usual, 0), (0.5 - usual, penalties.OTHER_OFFSET)):
            points = generators.PointAnchors(offset=offset, per_cell=per_cell, **pyramid.placement)
            yield _coding(pyramid, points, decoders.Distance(bins=bins), penalty)
            yield _coding(pyramid, points, decoders.Distance(bins=bins, unit="pixels"), penalty + penalties.IN_PIXELS)
        if bins == 1 and pyramid.per_cell == [1] and self.suits(config, per_cell):
            # One grid has no use for strides: it counts in the input's sides, or as DetectNet does.
            sides, unit = (pyramid.input_size.width, pyramid.input_size.height), known.DETECTNET_UNIT
            for units, offset, shift in ((sides, 0.5, 0.0), ((unit, unit), 0.0, 0.5)):
                points = generators.PointAnchors(offset=offset, shift=shift, **pyramid.placement)
                decode = decoders.Distance(unit="pixels", variances=(*units, *units))
                yield _coding(pyramid, points, decode, penalties.SCALED_DISTANCES)

    def suits(self, config: Config, per_cell: int) -> bool:
        return bins_of(config.decode) > 1 or (per_cell <= 2 and not config.tensors.fused)

    def edits(self, decode: decoders.Distance) -> list[DecodeSpec]:
        return [replace(decode, unit="pixels" if decode.unit == "strides" else "strides")]

    def doubles_keypoints(self, decode: decoders.Distance, values: int) -> bool:
        return decode.bins > 1

    def usual_combine(self, config: Config, columns: int) -> Combine:
        return "geometric_mean" if config.tensors.objectness and bins_of(config.decode) == 1 else "product"  # FCOS

    def usual_resize(self, config: Config, is_final: bool) -> Resize:
        return "stretch" if bins_of(config.decode) == known.NANODET_BINS else self.resize


class Cells(Family):
    """A centre's offset in its cell, and the logarithm of the size: YOLOX and YuNet."""

    decodes, from_cell_corner, usual_decodes = (decoders.Grid,), True, (decoders.Grid(),)
    resize, nms = "letterbox_top_left", _nms(0.45)

    def codings(self, pyramid: Pyramid, config: Config) -> Iterator[BoxCoding]:
        if max(pyramid.per_cell) == 1:
            for offset, penalty in ((0.0, 0), (0.5, penalties.OTHER_OFFSET)):
                points = generators.PointAnchors(offset=offset, **pyramid.placement)
                yield _coding(pyramid, points, decoders.Grid(), penalty)

    def suits(self, config: Config, per_cell: int) -> bool:
        return config.tensors.has("objectness")

    def usual_combine(self, config: Config, columns: int) -> Combine:
        is_yunet = columns == 1 and config.tensors.objectness and config.tensors.keypoints
        return "geometric_mean" if is_yunet else "product"


class Yolo(Family):
    """YOLOv2 to YOLOv7."""

    decodes, unit, has_anchor_sizes, rows_by_anchor, nms = (decoders.Yolo,), "anchors", True, True, _nms(0.45)
    keypoints_from_corner = True

    def codings(self, pyramid: Pyramid, config: Config) -> Iterator[BoxCoding]:
        for anchors, source, is_tiny, penalty in published_yolo_anchors(pyramid):
            usual, other = YOLO_DECODES[1::-1] if is_tiny else YOLO_DECODES[:2]
            yield _coding(pyramid, anchors, usual, penalty, source)
            yield _coding(pyramid, anchors, other, penalty + penalties.OTHER_YOLO, source)

    def suits(self, config: Config, per_cell: int) -> bool:
        return config.tensors.has("objectness") and per_cell > 1

    def edits(self, decode: decoders.Yolo) -> list[DecodeSpec]:
        other_size = replace(decode, size="exp" if decode.size == "square" else "square")
        return [other_size, replace(decode, scale_x_y=(1.0,)), replace(decode, scale_x_y=(2.0,))]

    def adapted(self, decode: decoders.Yolo, codes: Array) -> decoders.Yolo:
        return replace(decode, activation="none") if are_probabilities(codes[:, :2]) else decode

    def stays_in_cell(self, decode: decoders.Yolo) -> bool:
        return max(decode.scale_x_y) < thresholds.WITHIN_CELL


class Shares(Family):
    """A centre's offset in its cell, and sizes as shares of the input, which is then the only anchor: FastestDet."""

    decodes, unit, resize, nms = (decoders.Yolo,), "input", "stretch", _nms(0.45)

    def has(self, decode: DecodeSpec) -> bool:
        return isinstance(decode, decoders.Yolo) and decode.size in ("sigmoid", "none")

    def codings(self, pyramid: Pyramid, config: Config) -> Iterator[BoxCoding]:
        if pyramid.per_cell == [1] and config.tensors.has("objectness"):
            anchors = yolo_anchors(pyramid, np.array([(pyramid.input_size.width, pyramid.input_size.height)]))
            for activation in ("tanh", "sigmoid"):
                decode = decoders.Yolo(activation=activation, size="sigmoid")
                yield _coding(pyramid, anchors, decode, penalties.SHARES_OF_INPUT)

    def adapted(self, decode: decoders.Yolo, codes: Array) -> decoders.Yolo:
        decode = replace(decode, size="none") if are_probabilities(codes[:, 2:4]) else decode
        return replace(decode, activation="none") if are_probabilities(codes[:, :2]) else decode

    def stays_in_cell(self, decode: Any) -> bool:
        return bool(decode.activation != "tanh")

    def usual_combine(self, config: Config, columns: int) -> Combine:
        return "product" if self.stays_in_cell(config.decode) else Weights(objectness=0.6, classes=0.4)


class _Offsets(Family):
    """The decodes that take scales or variances, and are easily taken for each other."""

    unit, has_scales = "anchors", True

    def edits(self, decode: decoders.Offsets) -> list[DecodeSpec]:
        own: Any = decode
        centred, corners = ("cycxhw", "yxyx") if is_y_first(own.format) else ("cxcywh", "xyxy")
        kept = {"scales": own.scales, "variances": own.variances, "per_class": own.per_class}
        kinds: dict[Any, str] = {decoders.CenterSize: centred, decoders.Linear: centred, decoders.CornerSize: corners}
        found = [kind(format=box_format, **kept) for kind, box_format in kinds.items() if kind is not type(own)]
        found += [swapped(each) for each in found if type(each) is decoders.CenterSize]
        return [*found, replace(own, scales=None, variances=None)]


class PixelOffsets(_Offsets):
    """MediaPipe's detectors give offsets and sizes in input pixels, from anchors whose size is 1."""

    decodes, has_lengths = (decoders.Linear,), True
    usual_decodes = (decoders.Linear(format="cxcywh", unit="pixels"), decoders.Linear(format="cxcywh"))
    nms = Nms(method="weighted", score_threshold=0.5, iou_threshold=0.3)

    def codings(self, pyramid: Pyramid, config: Config) -> Iterator[BoxCoding]:
        if pyramid.strides:
            yield _coding(pyramid, unit_anchors(pyramid), self.usual_decodes[0], 0.0)

    def suits(self, config: Config, per_cell: int) -> bool:
        return bool(config.keypoints) and not config.tensors.has("keypoints")


class Priors(_Offsets):
    """SSD, RetinaNet and EfficientDet."""

    decodes: tuple[type, ...] = (decoders.CenterSize,)
    usual_decodes: tuple[DecodeSpec, ...] = tuple(center_size(*each) for each in product(CENTRED, known.VARIANCES))
    has_anchor_sizes, gathers_at_zero, resize, nms = True, True, "stretch", _nms(0.5, multi_label=True)

    def codings(self, pyramid: Pyramid, config: Config) -> Iterable[BoxCoding]:
        return [_coding(pyramid, *each) for each in default_priors(pyramid)]

    def suits(self, config: Config, per_cell: int) -> bool:
        return not (config.tensors.fused or config.tensors.has("objectness"))


class CornerPriors(Priors):
    """Caffe's other code types, which no framework has by default."""

    decodes, gathers_at_zero, swap_penalty = (decoders.Corner, decoders.CornerSize), False, penalties.CORNER_DECODE
    usual_decodes = (
        decoders.CornerSize(variances=known.SSD_VARIANCES),
        decoders.Corner(variances=known.VARIANCES[2]),
        decoders.CornerSize(),
    )

    def codings(self, pyramid: Pyramid, config: Config) -> Iterable[BoxCoding]:
        return ()


class Decoded(Family):
    """The model has decoded its boxes. decoded.py reads their format off the values."""

    decodes, unit, has_lengths = (decoders.Decoded,), "input", True

    def usual_resize(self, config: Config, is_final: bool) -> Resize:
        in_fractions = not BoxCoding.of(config).in_pixels
        return "stretch" if in_fractions and (is_final or not config.tensors.fused) else self.resize


class HeatMap(Family):
    """CenterNet. It is known by its tensor of sizes, and not by a decode of its own."""

    nms = Nms(method="none", score_threshold=0.3, local_peaks=True, max_detections=100)

    def codings(self, pyramid: Pyramid, config: Config) -> Iterator[BoxCoding]:
        box_format: Centred = "cycxhw" if config.tensors.all()[0].layout == "HWC" else "cxcywh"  # as TensorFlow's has
        for offset, penalty in ((0.0, 0), (0.5, penalties.OTHER_OFFSET)):
            points = generators.PointAnchors(offset=offset, **pyramid.placement)
            for decode in (decoders.Linear(format=box_format), decoders.Grid(format=box_format)):
                yield _coding(pyramid, points, decode, penalty)


FAMILIES = (Distances(), Cells(), Shares(), Yolo(), PixelOffsets(), Priors(), CornerPriors(), Decoded())


def family_of(decode: DecodeSpec) -> Family:
    """A decode that is in no family gets the defaults: `doctor` can check it, and the search never proposes it."""
    return next((family for family in FAMILIES if family.has(decode)), Family())


def family_of_head(decode: DecodeSpec, config: Config) -> Family:
    """Return the family whose tensors and defaults apply, if the config's tensors have this decode."""
    return HeatMap() if config.tensors.has("sizes") and not is_decoded(decode) else family_of(decode)


def suits(coding: BoxCoding, config: Config) -> bool:
    per_cell = max(coding.pyramid.per_cell) if coding.pyramid else 1
    return family_of_head(coding.decode, config).suits(config, per_cell)


def goes_with_its_anchors(coding: BoxCoding) -> bool:
    """Codes that count in strides start from points."""
    points = generators.PointAnchors | generators.AnchorGeneratorAnchors | generators.FileAnchors
    return family_of(coding.decode).unit != "strides" or isinstance(coding.anchors, points)


def family_codings(pyramid: Pyramid, config: Config) -> Iterator[BoxCoding]:
    """Yield the codings that need no anchor sizes of the model's own, for the tensors of `config`."""
    families = [family_of(config.decode)] if bins_of(config.decode) > 1 else list(FAMILIES)
    for family in [HeatMap()] if config.tensors.has("sizes") else families:
        if family.rows_by_anchor or not pyramid.anchor_major:
            for found in family.codings(pyramid, config):
                coding = found.but(when(not pyramid.strides, penalties.NO_WHOLE_STRIDES))
                yield coding
                yield coding.but(penalties.SWAPPED_AXES, decode=swapped(coding.decode))


def other_decodes(coding: BoxCoding) -> Iterator[BoxCoding]:
    """Yield a coding's anchors with each other usual decode. Anchors with sizes get only decodes that use those."""
    own = coding.decode
    families = [family for family in FAMILIES if family.has_anchor_sizes]
    if not (coding.source or isinstance(family_of(own), Priors)):
        families += [family for family in FAMILIES if not family.has_anchor_sizes]
    others = [(decode, family.swap_penalty) for family in families for decode in family.usual_decodes]
    if isinstance(coding.anchors, generators.YoloAnchors):
        activation = getattr(own, "activation", "sigmoid")
        others = [(replace(each, activation=activation), penalties.OTHER_DECODE) for each in YOLO_DECODES]
    for decode, penalty in others:
        if (decode := replace(decode, per_class=own.per_class)) != own:
            yield coding.but(penalty, decode=decode, preset=None)
