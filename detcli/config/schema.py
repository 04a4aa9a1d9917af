"""A whole config. docs/config.md describes every key."""

from typing import Annotated, Literal

from msgspec import Meta

from detcli.config.anchors import AnchorSpec, TensorAnchors
from detcli.config.compat import RULES, Compat, Rules
from detcli.config.decode import Decoded, DecodeSpec, Offsets
from detcli.config.tensors import CELL_LAYOUTS, Tensors
from detcli.config.tiles import Tiles
from detcli.config.values import Count, Fraction, Index, NonNegative, Positive, Section, Size, Triple, Unit

Resize = Literal["stretch", "letterbox", "letterbox_top_left"]
Rounding = Literal["none", "nearest", "padding", "down", "down_by_height"]
Interpolation = Literal["linear", "antialias", "warp", "asymmetric", "align_corners", "cubic", "area", "nearest"]
Activation = Literal["none", "sigmoid", "softmax"]
Method = Literal["regular", "fast", "soft", "matrix", "weighted", "yolact", "none"]
Overlap = Literal["iou", "iou_plus_one", "diou", "ios", "ioc", "ioe", "probiou", "polygon"]
ResultFormat = Literal["jsonl", "coco", "csv", "yolo", "tflite", "detection-output"]
Offset = Annotated[int, Meta(ge=-1_000_000, le=1_000_000)]
Pixel = Annotated[float, Meta(ge=0, le=255)]
ClassRef = Offset | str  # a class_id, or a label

BUILTIN_LABELS = ("coco80", "coco90", "voc")
_INPUT_FORMATS = {"tflite", "detection-output"}  # their boxes refer to the network's input


class Model(Section, frozen=True, kw_only=True):
    input_size: Size
    resize: Resize = "stretch"
    rounding: Rounding = "none"  # of a letterbox; see core/geometry/resize.py
    labels: str | tuple[str, ...] | None = None  # a built-in set, a file or the names
    label_offset: Offset = 0


class Preprocess(Section, frozen=True, kw_only=True):
    """How `run` turns pixels into a model's input: `(pixel - mean) / std`. Three values go in `channels` order."""

    channels: Literal["rgb", "bgr"] = "rgb"
    mean: float | Triple[float] = 0.0
    std: Positive | Triple[Positive] = 255.0
    pad: Pixel | Triple[Pixel] = 114.0  # fills a letterbox's margins
    interpolation: Interpolation = "linear"


class Weights(Section, frozen=True, kw_only=True):
    """The exponents in `objectness ** a * class score ** b`."""

    objectness: Positive
    classes: Positive


class Scores(Section, frozen=True, kw_only=True):
    activation: Activation = "none"
    background: tuple[Index | Literal["last"], ...] = ()
    class_offset: Offset = 0
    shared: bool = False  # a cell has one set of class scores for all its anchors
    padding: float | None = None  # a row whose scores all have this value is unused
    objectness_activation: Literal["none", "sigmoid"] | None = None  # default: sigmoid, unless activation is none
    objectness_threshold: float | None = None
    combine: Weights | Literal["product", "geometric_mean"] = "product"

    @property
    def squashes_objectness(self) -> bool:
        return (self.objectness_activation or self.activation) != "none"


class Keypoints(Section, frozen=True, kw_only=True):
    """A point is `code * scale + offset`, in `unit`. A third value is its visibility."""

    count: Count
    values: Literal[2, 3] = 2
    scale: Positive = 1.0
    offset: float = 0.0
    activation: Literal["none", "sigmoid"] = "none"  # of the visibility
    unit: Literal["anchors", "strides", "pixels", "normalized", "box"] = "anchors"  # anchors: as a box's centre
    origin: Literal["center", "corner"] = "center"  # the anchor's centre, or the top left corner of its cell

    def __post_init__(self) -> None:
        if self.origin == "corner" and not self.is_relative:
            raise ValueError("origin corner needs the unit anchors or strides")

    @property
    def is_relative(self) -> bool:
        """Whether a point is an offset from its anchor or its cell."""
        return self.unit in ("anchors", "strides")


class Angle(Section, frozen=True, kw_only=True):
    """A rotated box's angle is `activation(code) + offset`, in `unit`."""

    activation: Literal["none", "sigmoid"] = "none"
    offset: float = 0.0
    unit: Literal["radians", "degrees", "pi"] = "radians"
    clockwise: bool = True  # on a screen: a positive angle turns the w side from +x towards +y
    regularize: bool = False  # bring the results' angles into [0, pi / 2), swapping w and h where needed


class MaskSettings(Section, frozen=True, kw_only=True):
    count: Count  # of coefficients for each box, and of prototypes
    size: Literal["photo", "input"] = "photo"  # the input's, where the photo's is not known
    crop: Literal["after_resize", "before_resize"] = "after_resize"


class Nms(Section, frozen=True, kw_only=True):
    method: Method
    score_threshold: float
    iou_threshold: Fraction | None = None
    max_detections: Count | None = None
    detections_per_class: Count | None = None  # not in fast or weighted NMS
    top_k: Count | None = None  # candidates in each class
    max_candidates: Count | None = None  # candidates in the frame
    level_top_k: Count | None = None  # candidates, or anchors, in each level
    level_top_k_of: Literal["candidates", "anchors"] = "candidates"
    local_peaks: bool = False  # no cell of the 3 x 3 around a candidate may have a higher score for its class
    max_classes_per_detection: Count = 1  # fast only
    multi_label: bool = True  # not in fast or weighted NMS, where a box offers only its best class
    class_agnostic: bool = False  # fast and weighted NMS are, unless there are groups
    groups: tuple[tuple[ClassRef, ...], ...] = ()
    classes: tuple[ClassRef, ...] | None = None
    class_thresholds: dict[ClassRef, float] = {}  # noqa: RUF012 (msgspec copies an empty default)
    eta: Annotated[float, Meta(gt=0, le=1)] = 1.0
    overlap: Overlap = "iou"
    beta: Positive = 1.0  # of diou
    union_epsilon: NonNegative = 0.0
    space: Literal["input", "image"] = "input"
    clip: bool | Literal["last_pixel"] = False  # to that space, before overlaps are measured
    decay: Literal["linear", "gaussian"] = "linear"  # soft and matrix
    sigma: Positive | None = None  # default: 0.5 in soft, 2 in matrix
    post_threshold: float = 0.0  # matrix only

    def __post_init__(self) -> None:
        if self.iou_threshold is None and self.uses_iou_threshold:
            raise ValueError(f"the method {self.method} needs an iou_threshold")
        if self.class_agnostic and self.groups:
            raise ValueError("give class_agnostic or groups, not both")

    @property
    def uses_iou_threshold(self) -> bool:
        return self.method not in ("matrix", "none") and (self.method != "soft" or self.decay == "linear")

    @property
    def by_box(self) -> bool:
        """Whether the method ranks boxes, each by its best class, and not a class's boxes."""
        return self.method in ("fast", "weighted")


class Input(Section, frozen=True, kw_only=True):
    path: tuple[str, ...] = ()
    pattern: str | None = None
    list: str | None = None  # Qualcomm's input list, which names the Result_N folders' frames
    images: str | None = None
    sizes: str | None = None
    image_size: Size | None = None


class Output(Section, frozen=True, kw_only=True):
    path: str | None = None
    formats: tuple[ResultFormat, ...] = ("jsonl",)
    coordinates: Unit = "pixels"
    clip: bool = False
    annotate: bool | None = None  # default: where there are photos
    display_threshold: float | None = None  # the least score that is drawn
    image_format: Literal["jpeg", "png"] = "jpeg"
    font: str | None = None


class AnchorConfig(Section, frozen=True, kw_only=True):
    """As much of a config as anchors depend on."""

    version: Literal[1] = 1
    compat: Compat = "tflite"
    model: Model
    tensors: Tensors | None = None
    anchors: AnchorSpec | None = None

    def __post_init__(self) -> None:
        if self.anchors and self.anchors.quantization and self.anchors.quantization.per_channel:
            raise ValueError("anchors.quantization takes one scale and one zero_point, not lists")

    @property
    def rules(self) -> Rules:
        return RULES[self.compat]


class Config(AnchorConfig, frozen=True, kw_only=True):
    """A detector, and optionally where its tensors are and its results go. Made by `load_config`."""

    preprocess: Preprocess | None = None
    tensors: Tensors
    decode: DecodeSpec
    scores: Scores = Scores()
    keypoints: Keypoints | None = None
    angle: Angle = Angle()
    masks: MaskSettings | None = None
    nms: Nms
    tiles: Tiles | None = None
    input: Input = Input()
    output: Output = Output()
    unconfirmed: tuple[str, ...] = ()  # keys that were only guessed; they keep the verdict doubtful

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_boxes()
        self._check_cells()
        self._check_image_pixels()
        self._check_masks_and_tiles()
        self._check_angle()

    @property
    def boxes_in_image(self) -> bool:
        """Whether the model gives its boxes in the photo's pixels."""
        return isinstance(self.decode, Decoded) and self.decode.unit == "image_pixels"

    def _check_boxes(self) -> None:
        tensors, decode = self.tensors, self.decode
        if tensors.has("anchors") != isinstance(self.anchors, TensorAnchors):
            raise ValueError("the role anchors and anchors.type tensor need each other")
        if tensors.has("anchors") and not isinstance(decode, Offsets):
            raise ValueError("anchors from a tensor need decode.type center_size, linear, corner or corner_size")
        if self.anchors is None and not isinstance(decode, Decoded):
            raise ValueError("anchors is missing; every decode.type except decoded needs anchors")
        if tensors.has("keypoints") and self.keypoints is None:
            raise ValueError("the tensors hold keypoints, so keypoints.count is needed")
        if decode.per_class and (self.keypoints or tensors.fused or tensors.class_ids or tensors.angle):
            raise ValueError("decode.per_class needs a boxes tensor of its own, without keypoints, class_ids or angle")
        if tensors.has("sizes") and (decode.per_class or decode.format not in ("cxcywh", "cycxhw")):
            raise ValueError("a sizes tensor needs decode.format cxcywh or cycxhw, without decode.per_class")

    def _check_cells(self) -> None:
        tensors = self.tensors
        if self.nms.local_peaks and (tensors.has("class_ids") or tensors.by_class or tensors.has_unused_rows):
            raise ValueError("nms.local_peaks needs a score for every class in every cell, without class_ids or count")
        for role, tensor in tensors.by_role():
            by_field, shared = tensor.group_by == "field", self.scores.shared and role in ("fused", "scores")
            if by_field and role != "fused":
                raise ValueError(f"group_by is about the fields of a fused tensor, but {tensor.title} has only {role}")
            if (by_field or shared) and tensor.layout not in CELL_LAYOUTS:
                raise ValueError(f"scores.shared and group_by need one of the layouts {', '.join(CELL_LAYOUTS)}")
            if shared and role == "fused" and not by_field and "scores" in tensors.fields[1:-1]:
                raise ValueError("shared scores must be the first or the last field, unless group_by is field")

    def _check_image_pixels(self) -> None:
        if not self.boxes_in_image:
            return
        if self.keypoints and self.keypoints.unit not in ("anchors", "box"):
            raise ValueError("with decode.unit image_pixels, keypoints are in the same pixels: leave their unit out")
        if (self.masks and self.masks.size == "input") or _INPUT_FORMATS.intersection(self.output.formats):
            raise ValueError(
                "decode.unit image_pixels cannot have masks.size input, or the formats tflite and detection-output"
            )

    def _check_masks_and_tiles(self) -> None:
        tensors = self.tensors
        if len({bool(self.masks), bool(tensors.prototypes), tensors.has("mask_coefficients")}) > 1:
            raise ValueError("masks need all three of masks.count, tensors.prototypes and the role mask_coefficients")
        if self.masks and self.masks.size == "input" and self.nms.space == "image":
            raise ValueError("masks.size input needs nms.space input")
        if self.tiles and self.masks and self.masks.size == "input":
            raise ValueError("tiles cannot have masks.size input, since each tile is an input of its own")
        if self.tiles and _INPUT_FORMATS.intersection(self.output.formats):
            raise ValueError(
                "tiles cannot be written as tflite or detection-output, because those formats describe a single input"
            )

    def _check_angle(self) -> None:
        nms = self.nms
        if not self.tensors.has("angle"):
            if nms.overlap in ("probiou", "polygon"):
                raise ValueError(f"nms.overlap {nms.overlap} is for rotated boxes, but the tensors have no role angle")
            if self.angle != Angle():
                raise ValueError("there is an angle section, so tensors.angle or angle in tensors.fields is needed")
        elif nms.overlap not in ("iou", "probiou", "polygon"):
            raise ValueError(f"nms.overlap {nms.overlap} is for upright boxes; with an angle use probiou or polygon")
        elif nms.clip or nms.space == "image" or nms.method == "weighted":
            raise ValueError("rotated boxes cannot have nms.clip, nms.space image or nms.method weighted")
        elif self.masks or (self.keypoints and self.keypoints.unit == "box"):
            raise ValueError("rotated boxes cannot have masks, or keypoints with the unit box")
