"""The `anchors` section: one variant for each way to make them. Sizes are input pixels unless a key says otherwise."""

from typing import Literal

from detcli.config.values import (
    BoxFormat,
    Count,
    NonNegative,
    Pair,
    Positive,
    Quantization,
    Section,
    Size,
    Step,
    Unit,
    Variances,
)


def _not_empty(section: Section, *names: str) -> None:
    for name in names:
        values = getattr(section, name)
        if not values or () in values:
            raise ValueError(f"{name} {'holds' if values else 'is'} an empty list, which gives no anchors")


def _paired(section: Section, first: str, second: str) -> None:
    counts = len(getattr(section, first)), len(getattr(section, second))
    if counts[0] != counts[1]:
        raise ValueError(
            f"{first} and {second} must have the same length, but have {counts[0]} and {counts[1]} entries"
        )


class AnchorSource(Section, frozen=True, kw_only=True, tag_field="type"):
    """`quantization` reads an integer file, or rounds generated anchors as a quantised model stores them."""

    quantization: Quantization | None = None
    variances: Variances | str | None = None  # four numbers, or a file with four for each anchor


class FileAnchors(AnchorSource, frozen=True, kw_only=True, tag="file"):
    path: str
    format: BoxFormat | None = None  # required, except for Caffe's planes, which are xyxy
    unit: Unit = "normalized"


class TensorAnchors(AnchorSource, frozen=True, kw_only=True, tag="tensor"):
    """Each frame brings its anchors, in the role `anchors`."""

    format: BoxFormat
    unit: Unit = "normalized"

    def __post_init__(self) -> None:
        if self.quantization or isinstance(self.variances, str):
            raise ValueError("anchors from a tensor take that tensor's quantization, and no file of variances")


class Levels(AnchorSource, frozen=True, kw_only=True):
    """A generator with one grid a level: `grids`, or `ceil(input size / stride)`. Strides may come from the tensors."""

    strides: tuple[Count, ...] = ()
    grids: tuple[Size, ...] = ()


class SsdAnchors(Levels, frozen=True, kw_only=True, tag="ssd"):
    """TensorFlow Object Detection's ssd_anchor_generator."""

    min_scale: Positive = 0.2
    max_scale: Positive = 0.95
    scales: tuple[Positive, ...] = ()
    aspect_ratios: tuple[Positive, ...] = (1.0, 2.0, 0.5, 3.0, 0.3333)
    interpolated_scale_aspect_ratio: NonNegative = 1.0
    reduce_boxes_in_lowest_layer: bool = True
    base_size: Step = Step(1.0, 1.0)  # factors on every width and height
    steps: tuple[Step, ...] = ()
    offsets: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        _not_empty(self, "aspect_ratios")
        if not all(step.width and step.height for step in (self.base_size, *self.steps)):
            raise ValueError("base_size and steps must be above 0")


class MultiscaleAnchors(Levels, frozen=True, kw_only=True, tag="multiscale"):
    """TensorFlow Object Detection's multiscale_anchor_generator; a level's stride is `2 ** level`."""

    anchor_scale: Positive = 4.0
    aspect_ratios: tuple[Positive, ...] = (1.0, 2.0, 0.5)
    scales_per_octave: Count = 2

    def __post_init__(self) -> None:
        _not_empty(self, "aspect_ratios")


class EfficientDetAnchors(Levels, frozen=True, kw_only=True, tag="efficientdet"):
    anchor_scale: Positive = 4.0
    aspect_ratios: tuple[Positive | Pair[Positive], ...] = (1.0, 2.0, 0.5)
    scales_per_octave: Count = 3

    def __post_init__(self) -> None:
        _not_empty(self, "aspect_ratios")


class MediaPipeAnchors(Levels, frozen=True, kw_only=True, tag="mediapipe"):
    """SsdAnchorsCalculator. Neighbouring levels of equal stride share one grid."""

    min_scale: Positive
    max_scale: Positive
    aspect_ratios: tuple[Positive, ...] = (1.0,)
    interpolated_scale_aspect_ratio: NonNegative = 1.0
    reduce_boxes_in_lowest_layer: bool = False
    fixed_anchor_size: bool = False
    offset: Step = Step(0.5, 0.5)  # in cells

    def __post_init__(self) -> None:
        _not_empty(self, "aspect_ratios")


class AnchorGeneratorAnchors(Levels, frozen=True, kw_only=True, tag="anchor_generator"):
    """torchvision's AnchorGenerator. Only here is a ratio height over width."""

    sizes: tuple[tuple[Positive, ...], ...]
    aspect_ratios: tuple[tuple[Positive, ...], ...]

    def __post_init__(self) -> None:
        _not_empty(self, "sizes", "aspect_ratios")
        _paired(self, "sizes", "aspect_ratios")


class DefaultBoxAnchors(Levels, frozen=True, kw_only=True, tag="default_box"):
    """torchvision's DefaultBoxGenerator."""

    aspect_ratios: tuple[tuple[Positive, ...], ...]
    min_scale: Positive = 0.15
    max_scale: Positive = 0.9
    scales: tuple[Positive, ...] = ()
    steps: tuple[Positive, ...] = ()
    clip: bool = True


class PointAnchors(Levels, frozen=True, kw_only=True, tag="points"):
    """A point at `(cell + offset) * stride + shift`, held as a square whose side is the stride."""

    offset: float = 0.5
    shift: float = 0.0
    per_cell: Count = 1


class YoloAnchors(Levels, frozen=True, kw_only=True, tag="yolo"):
    """Each level's (width, height) pairs. Rows go by anchor, y, x; with `order: cell`, by y, x, anchor."""

    sizes: tuple[tuple[tuple[Positive, Positive], ...], ...]
    order: Literal["anchor", "cell"] = "anchor"

    def __post_init__(self) -> None:
        _not_empty(self, "sizes")


class Layer(Section, frozen=True, kw_only=True):
    """One feature map's priors. Its grid may follow from its tensor's stride; None means the `compat`'s default."""

    grid: Size | None = None
    stride: Count | None = None
    step: Step | None = None
    offset: float = 0.5
    clip: bool | None = None
    variances: Variances | None = None


class PriorBoxLayer(Layer, frozen=True, kw_only=True):
    min_sizes: tuple[Positive, ...]
    max_sizes: tuple[Positive, ...] = ()
    aspect_ratios: tuple[Positive, ...] = ()
    flip: bool | None = None
    min_max_aspect_ratios_order: bool | None = None
    scale_all_sizes: bool = True  # false: MXNet's style, with sizes and step as fractions of the input's height
    clip_sizes: bool = False  # clamp centre and size, not corners, to [0, 1]

    def __post_init__(self) -> None:
        _not_empty(self, "min_sizes")
        if not self.max_sizes:
            return
        _paired(self, "min_sizes", "max_sizes")
        if not self.scale_all_sizes:
            raise ValueError("max_sizes have no meaning with scale_all_sizes: false")
        if any(high < low for low, high in zip(self.min_sizes, self.max_sizes, strict=True)):
            raise ValueError(f"max_sizes {list(self.max_sizes)} must not be below min_sizes {list(self.min_sizes)}")


class DensityLayer(Layer, frozen=True, kw_only=True):
    fixed_sizes: tuple[Positive, ...]
    densities: tuple[Count, ...]
    fixed_ratios: tuple[Positive, ...] = ()
    aspect_ratios: tuple[Positive, ...] = ()  # expanded as for prior_box, where there are no fixed_ratios
    flip: bool | None = None
    origin: Literal["center", "corner"] = "center"  # corner: repeats lie at 0, 1 / d, 2 / d, ... of the cell

    def __post_init__(self) -> None:
        _not_empty(self, "fixed_sizes")
        _paired(self, "fixed_sizes", "densities")


class ClusteredLayer(Layer, frozen=True, kw_only=True):
    widths: tuple[Positive, ...]
    heights: tuple[Positive, ...]

    def __post_init__(self) -> None:
        _not_empty(self, "widths")
        _paired(self, "widths", "heights")


class Layered(AnchorSource, frozen=True, kw_only=True):
    """A generator with settings for each layer. Its own `variances` come before the layers'."""

    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        _not_empty(self, "layers")
        bare = [at for at, layer in enumerate(self.layers) if layer.variances is None]
        if self.variances is None and 0 < len(bare) < len(self.layers):
            raise ValueError(f"layer {bare[0]} has no variances, though others have; give them for all layers or none")


class PriorBoxAnchors(Layered, frozen=True, kw_only=True, tag="prior_box"):
    layers: tuple[PriorBoxLayer, ...]


class DensityAnchors(Layered, frozen=True, kw_only=True, tag="density_prior_box"):
    layers: tuple[DensityLayer, ...]


class ClusteredAnchors(Layered, frozen=True, kw_only=True, tag="clustered"):
    layers: tuple[ClusteredLayer, ...]


AnchorSpec = (
    FileAnchors
    | TensorAnchors
    | SsdAnchors
    | MultiscaleAnchors
    | EfficientDetAnchors
    | MediaPipeAnchors
    | AnchorGeneratorAnchors
    | DefaultBoxAnchors
    | PointAnchors
    | YoloAnchors
    | PriorBoxAnchors
    | DensityAnchors
    | ClusteredAnchors
)
