"""The `decode` section: one variant for each way in which a box is coded. docs/config.md has the formulas."""

from typing import Literal

from msgspec.structs import force_setattr

from detcli.config.values import BoxFormat, Count, Positive, Section, Unit, Variances

DecodedFormat = Literal[BoxFormat, "xywh", "yxhw", "xxyy", "yyxx"]  # xywh starts at the top left corner
CentreActivation = Literal["sigmoid", "tanh", "none"]
SizeActivation = Literal["exp", "square", "sigmoid", "none"]


class Scales(Section, frozen=True):
    """Divisors of a box's four codes."""

    x: Positive
    y: Positive
    w: Positive
    h: Positive


class Decoder(Section, frozen=True, kw_only=True, tag_field="type"):
    per_class: bool = False  # each score column has a box of its own (Caffe's share_location: false)


class Scaled(Decoder, frozen=True, kw_only=True):
    """Codes that are first divided by `scales`, or multiplied by `variances`."""

    scales: Scales | None = None
    variances: Variances | None = None  # for x, y, w, h, whatever the format

    def __post_init__(self) -> None:
        if self.scales and self.variances:
            raise ValueError("give scales or variances, not both")


class Offsets(Scaled, frozen=True, kw_only=True):
    """Codes that move an anchor. Without scales or variances here, the anchors' own variances apply."""


class CenterSize(Offsets, frozen=True, kw_only=True, tag="center_size"):
    format: Literal["cxcywh", "cycxhw"]
    max_log_size: Positive | None = None  # a cap on what goes into exp
    plus_one: bool = False  # a box's last pixel counts: its width is x2 - x1 + 1


class Linear(Offsets, frozen=True, kw_only=True, tag="linear"):
    format: Literal["cxcywh", "cycxhw"]
    unit: Literal["anchors", "pixels"] = "anchors"  # pixels: without scales, the input's size divides the codes


class Corners(Offsets, frozen=True, kw_only=True):
    """Codes that move an anchor's corners. Caffe's code types differ in nothing else, so any format is taken."""

    format: BoxFormat = "xyxy"

    def __post_init__(self) -> None:
        super().__post_init__()
        force_setattr(self, "format", "yxyx" if self.format in ("yxyx", "cycxhw") else "xyxy")


class Corner(Corners, frozen=True, kw_only=True, tag="corner"):
    pass


class CornerSize(Corners, frozen=True, kw_only=True, tag="corner_size"):
    pass


class Grid(Decoder, frozen=True, kw_only=True, tag="grid"):
    format: Literal["cxcywh", "cycxhw"] = "cxcywh"


class Yolo(Decoder, frozen=True, kw_only=True, tag="yolo"):
    format: Literal["cxcywh", "cycxhw"] = "cxcywh"
    scale_x_y: tuple[Positive, ...] = (1.0,)  # one for all levels, or one for each
    size: SizeActivation = "exp"  # square: (2 * sigmoid(t)) ** 2
    activation: CentreActivation = "sigmoid"  # none: the model has applied it, and the sigmoid of `square` too


class Distance(Scaled, frozen=True, kw_only=True, tag="distance"):
    format: Literal["xyxy", "yxyx"] = "xyxy"
    bins: Count = 1  # above 1: each side is a distribution over 0 ... bins - 1 (DFL)
    unit: Literal["strides", "pixels"] = "strides"


class Decoded(Decoder, frozen=True, kw_only=True, tag="decoded"):
    format: DecodedFormat
    unit: Literal[Unit, "image_pixels"] = "pixels"  # image_pixels: the model has mapped them to the photo


DecodeSpec = CenterSize | Linear | Corner | CornerSize | Grid | Yolo | Distance | Decoded
