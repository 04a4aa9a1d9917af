"""The known ways to make boxes from codes, as one table. Each gives candidates with a prior; the data choose."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace

from detcli.config import anchors as generators
from detcli.config import decode as decoders
from detcli.config.anchors import AnchorSpec
from detcli.config.compat import Compat
from detcli.config.decode import DecodeSpec, Scales
from detcli.config.schema import AnchorConfig, Config, Model, Nms, Resize
from detcli.config.values import BoxFormat, Quantization, Size, Unit, Variances
from detcli.core.anchors.table import Anchors
from detcli.core.decode.codes import Coder, make_coder
from detcli.errors import DetcliError
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.tensors.reading import with_strides
from detcli.readers.anchors import load_anchors

Centred = Literal["cxcywh", "cycxhw"]
CENTRED: tuple[Centred, ...] = ("cxcywh", "cycxhw")
SWAPPED: dict[str, BoxFormat] = {"xyxy": "yxyx", "yxyx": "xyxy", "cxcywh": "cycxhw", "cycxhw": "cxcywh"}
VARIANCES: tuple[Variances, ...] = ((0.1, 0.1, 0.2, 0.2), (1, 1, 1, 1), (0.1, 0.1, 0.1, 0.1))
YOLO_DECODES = (decoders.Yolo(scale_x_y=(2.0,), size="square"), decoders.Yolo(), decoders.Yolo(scale_x_y=(2.0,)))
_UNSUITED = 0.05  # the penalty of a family on tensors that are unlike its own
# Published anchors, as widths and heights from the finest level, each with its penalty.
_YOLO_SIZES = {
    "YOLOv3 and YOLOv5": ("10 13 16 30 33 23 30 61 62 45 59 119 116 90 156 198 373 326", 0.0),
    "YOLOv4 and YOLOv7": ("12 16 19 36 40 28 36 75 76 55 72 146 142 110 192 243 459 401", 0.003),
    "YOLOv5 P6": ("19 27 44 40 38 94 96 68 86 152 180 137 140 301 303 264 238 542 436 615 739 380 925 792", 0.0),
    "YOLOv5-face": ("4 5 8 10 13 16 23 29 43 55 73 105 146 217 231 300 335 433", 0.006),
    "YOLOv3-tiny": ("10 14 23 27 37 58 81 82 135 169 344 319", 0.0),
    "YOLOv4-tiny": ("23 27 37 58 81 82 81 82 135 169 344 319", 0.002),
}


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """A config's way from codes to boxes in the input, and where that way comes from."""

    input_size: Size
    anchors: AnchorSpec | None
    decode: DecodeSpec
    compat: Compat = "tflite"
    source: str = ""  # of the anchors' sizes, in words; empty if the boxes do not depend on sizes
    penalty: float = 0.0
    pyramid: Pyramid | None = None
    preset: str | None = None
    estimated: tuple[int, ...] = ()  # the anchor shapes whose sizes are only estimates

    @staticmethod
    def of(config: Config) -> "Recipe":
        anchors, strides = config.anchors, config.tensors.strides
        if isinstance(anchors, generators.Levels) and strides and not anchors.strides:
            anchors = replace(anchors, strides=strides)
        elif isinstance(anchors, generators.Layered) and len(strides) == len(anchors.layers):
            layers = zip(anchors.layers, strides, strict=True)
            anchors = replace(anchors, layers=tuple(replace(at, stride=at.stride or stride) for at, stride in layers))
        return Recipe(input_size=config.model.input_size, anchors=anchors, decode=config.decode, compat=config.compat)

    def applied_to(self, config: Config) -> Config:
        """Tensors that state strides get this recipe's, and the anchors then need none."""
        anchors, tensors = self.anchors, config.tensors
        if tensors.strides and anchors != Recipe.of(config).anchors:
            tensors = with_strides(tensors, getattr(anchors, "strides", ()))
            if isinstance(anchors, generators.Levels) and tensors.strides:
                anchors = replace(anchors, strides=())
        elif tensors.strides:
            anchors = config.anchors
        model = replace(config.model, input_size=self.input_size)
        return replace(config, model=model, tensors=tensors, anchors=anchors, decode=self.decode, compat=self.compat)


class Coders:
    """Makes anchors and coders. Many recipes share their anchors, which are made once."""

    def __init__(self) -> None:
        self._anchors: dict[object, Anchors | DetcliError | None] = {}

    def anchors(self, recipe: Recipe) -> Anchors | None:
        key = (recipe.anchors, recipe.input_size, recipe.compat)
        if key not in self._anchors:
            if len(self._anchors) > 32:
                self._anchors.clear()
            try:
                self._anchors[key] = load_anchors(_anchor_config(recipe))
            except DetcliError as error:
                self._anchors[key] = error
        if isinstance(anchors := self._anchors[key], DetcliError):
            raise anchors
        return anchors

    def __call__(self, recipe: Recipe, config: Config, rows: int) -> Coder | None:
        """Return None if the recipe is not for this many rows of the config's tensors."""
        try:
            anchors = self.anchors(recipe)
            if anchors is not None and len(anchors) != rows and not isinstance(recipe.decode, decoders.Decoded):
                return None
            angle = config.angle if config.tensors.has("angle") else None
            rules = _anchor_config(recipe).rules
            coder = make_coder(recipe.decode, anchors, rules, recipe.input_size, config.keypoints, angle)
        except DetcliError:
            return None
        return coder if coder.bins == getattr(config.decode, "bins", 1) else None


def _anchor_config(recipe: Recipe) -> AnchorConfig:
    return AnchorConfig(compat=recipe.compat, model=Model(input_size=recipe.input_size), anchors=recipe.anchors)


def center_size(box_format: Centred, variances: Variances) -> decoders.CenterSize:
    """Spell the factors as each ecosystem does: TensorFlow, which puts y first, divides by scales."""
    if all(variance == 1 for variance in variances):
        return decoders.CenterSize(format=box_format)
    if box_format == "cycxhw":
        return decoders.CenterSize(format=box_format, scales=Scales(*(float(f"{1 / v:.6g}") for v in variances)))
    return decoders.CenterSize(format=box_format, variances=variances)


def swapped(decode: DecodeSpec) -> DecodeSpec:
    return replace(decode, format=SWAPPED[decode.format])


Candidate = tuple[AnchorSpec, DecodeSpec, str, float]  # with the source of the anchors' sizes, and a penalty


def _distances(pyramid: Pyramid, config: Config) -> Iterator[Candidate]:
    per_cell, bins = pyramid.per_cell[0], getattr(config.decode, "bins", 1)
    # Heads with two points in a cell (SCRFD), and those with the classes first (NanoDet), have no offset.
    offsets = (0.0, 0.5) if per_cell > 1 or config.tensors.fields[:1] == ("scores",) else (0.5, 0.0)
    for order, offset in enumerate(offsets if len(set(pyramid.per_cell)) == 1 else ()):
        points = generators.PointAnchors(offset=offset, per_cell=per_cell, **pyramid.placement)
        yield points, decoders.Distance(bins=bins), "", 0.004 * order
        yield points, decoders.Distance(bins=bins, unit="pixels"), "", 0.004 * order + 0.005


def _cells(pyramid: Pyramid, config: Config) -> Iterator[Candidate]:
    for offset in (0.0, 0.5) if max(pyramid.per_cell) == 1 else ():
        yield generators.PointAnchors(offset=offset, **pyramid.placement), decoders.Grid(), "", 0.008 * offset


def _heat_map(pyramid: Pyramid, config: Config) -> Iterator[Candidate]:
    """CenterNet has its channels and x first. TensorFlow's has its channels last, and y first."""
    box_format = CENTRED[config.tensors.all()[0].layout == "HWC"]
    points = generators.PointAnchors(offset=0.0, **pyramid.placement)
    for decode in (decoders.Linear(format=box_format), decoders.Grid(format=box_format)):
        yield from [(points, decode, "", 0.0)] * config.tensors.has("sizes")


def _pixel_offsets(pyramid: Pyramid, config: Config) -> Iterator[Candidate]:
    """MediaPipe's detectors give offsets and sizes in input pixels, from anchors whose size is 1."""
    if pyramid.strides:
        layers = zip(pyramid.strides, pyramid.per_cell, strict=True)
        anchors = generators.MediaPipeAnchors(
            strides=tuple(stride for stride, per_cell in layers for _ in range(per_cell)),
            min_scale=1,
            max_scale=1,
            interpolated_scale_aspect_ratio=0,
            fixed_anchor_size=True,
        )
        yield anchors, decoders.Linear(format="cxcywh", unit="pixels"), "", 0.0


def _yolo(pyramid: Pyramid, config: Config) -> Iterator[Candidate]:
    for name, (text, penalty) in _YOLO_SIZES.items() if set(pyramid.per_cell) == {3} else ():
        numbers = list(map(float, text.split()))
        pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
        if len(pairs) == sum(pyramid.per_cell):
            finest_first = pyramid.levels[0].count >= pyramid.levels[-1].count
            sizes = tuple(tuple(pairs[at : at + 3]) for at in range(0, len(pairs), 3))[:: 1 if finest_first else -1]
            order: Literal["anchor", "cell"] = "anchor" if pyramid.anchor_major else "cell"
            anchors = generators.YoloAnchors(sizes=sizes, order=order, **pyramid.placement)
            for at, decode in enumerate(YOLO_DECODES[:2][:: -1 if "tiny" in name else 1]):
                yield anchors, decode, f"the published anchors of {name}", penalty + 0.002 * at


def _priors(pyramid: Pyramid, config: Config) -> Iterator[Candidate]:
    """Each framework's generator with its defaults, and the decode that goes with it."""
    where, per_cell, first = pyramid.placement, pyramid.per_cell, pyramid.levels[0].stride[0]
    tensorflow, caffe = center_size("cycxhw", VARIANCES[0]), center_size("cxcywh", VARIANCES[0])
    if len(per_cell) >= 4:
        for count, interpolated in product((5, 3), (1.0, 0.0)):
            ssd = generators.SsdAnchors(
                aspect_ratios=(1.0, 2.0, 0.5, 3.0, 0.3333)[:count],
                interpolated_scale_aspect_ratio=interpolated,
                reduce_boxes_in_lowest_layer=per_cell[0] != per_cell[-1],
                **where,
            )
            if count + interpolated == per_cell[-1]:
                yield ssd, tensorflow, "the defaults of TensorFlow's SSD generator", 0.0
        extra = tuple((2.0, 3.0)[: count // 2 - 1] for count in per_cell)
        for low, high in ((0.2, 0.95), (0.15, 0.9)) if set(per_cell) <= {4, 6} else ():
            boxes = generators.DefaultBoxAnchors(aspect_ratios=extra, min_scale=low, max_scale=high, **where)
            yield boxes, caffe, "torchvision's usual default boxes", 0.005
    if per_cell[0] % 3 or len(per_cell) < 3 or len(set(per_cell)) > 1:
        return
    octaves = per_cell[0] // 3
    for scale, penalty in ((4.0, 0.0), (3.0, 0.002), (5.0, 0.03)):
        efficient = generators.EfficientDetAnchors(anchor_scale=scale, scales_per_octave=octaves, **where)
        yield efficient, center_size("cycxhw", VARIANCES[1]), "EfficientDet's usual anchors", penalty
        multiscale = generators.MultiscaleAnchors(anchor_scale=scale, scales_per_octave=octaves, **where)
        yield multiscale, tensorflow, "TensorFlow's usual multiscale anchors", penalty
    sides = [4 * first * 2**level for level in range(len(per_cell))]
    sizes = tuple(tuple(float(int(side * 2 ** (step / octaves))) for step in range(octaves)) for side in sides)
    torch = generators.AnchorGeneratorAnchors(sizes=sizes, aspect_ratios=((0.5, 1.0, 2.0),) * len(sizes), **where)
    yield torch, center_size("cxcywh", VARIANCES[1]), "torchvision's usual RetinaNet anchors", 0.0


class Family(msgspec.Struct, frozen=True):
    """`suits` says whether tensors with so many anchors in a cell are like the family's own. The rest are defaults."""

    decodes: tuple[type, ...]
    candidates: Callable[[Pyramid, Config], Iterator[Candidate]] | None
    suits: Callable[[Config, int], bool]
    resize: Resize
    nms: Nms


def _nms(method: Literal["regular", "weighted"], score: float, iou: float, multi_label: bool = True) -> Nms:
    return Nms(method=method, score_threshold=score, iou_threshold=iou, multi_label=multi_label)


def _gated(config: Config) -> bool:
    return config.tensors.has("objectness")


HEAT_MAP = Family(
    (), _heat_map, lambda config, per_cell: True, "letterbox",
    Nms(method="none", score_threshold=0.3, local_peaks=True, max_detections=100),
)  # fmt: skip
FAMILIES = (
    Family(
        (decoders.Distance,), _distances,
        lambda config, per_cell: getattr(config.decode, "bins", 1) > 1 or (per_cell <= 2 and not config.tensors.fused),
        "letterbox", _nms("regular", 0.25, 0.6, False),
    ),
    Family(
        (decoders.Grid,), _cells, lambda config, per_cell: _gated(config),
        "letterbox_top_left", _nms("regular", 0.25, 0.45, False),
    ),
    Family(
        (decoders.Yolo,), _yolo, lambda config, per_cell: _gated(config) and per_cell > 1,
        "letterbox", _nms("regular", 0.25, 0.45, False),
    ),
    Family(
        (decoders.Linear,), _pixel_offsets,
        lambda config, per_cell: bool(config.keypoints) and not config.tensors.has("keypoints"),
        "letterbox", _nms("weighted", 0.5, 0.3),
    ),
    Family(
        (decoders.CenterSize, decoders.Corner, decoders.CornerSize), _priors,
        lambda config, per_cell: not (config.tensors.fused or _gated(config)),
        "stretch", _nms("regular", 0.25, 0.5),
    ),
    Family((decoders.Decoded,), None, lambda config, per_cell: True, "letterbox", _nms("regular", 0.25, 0.6, False)),
)  # fmt: skip


def family_of(decode: DecodeSpec, config: Config) -> Family:
    if config.tensors.has("sizes") and not isinstance(decode, decoders.Decoded):
        return HEAT_MAP
    return next(family for family in FAMILIES if isinstance(decode, family.decodes))


def goes_with(anchors: AnchorSpec | None, decode: DecodeSpec) -> bool:
    """Distances and a grid's codes count in strides, so their anchors are points."""
    in_strides = isinstance(decode, decoders.Distance | decoders.Grid)
    points = generators.PointAnchors | generators.AnchorGeneratorAnchors | generators.FileAnchors
    return not in_strides or isinstance(anchors, points)


def unsuited(recipe: Recipe, config: Config) -> float:
    per_cell = max(recipe.pyramid.per_cell) if recipe.pyramid else 1
    return _UNSUITED * (not family_of(recipe.decode, config).suits(config, per_cell))


def usual_recipes(pyramid: Pyramid, config: Config) -> Iterator[Recipe]:
    """Yield the recipes that need no anchor sizes of the model's own, for the tensors of `config`."""
    bins, size = getattr(config.decode, "bins", 1), pyramid.input_size
    families = [HEAT_MAP] if config.tensors.has("sizes") else FAMILIES[:1] if bins > 1 else FAMILIES
    for family in families:
        if family.candidates and (decoders.Yolo in family.decodes or not pyramid.anchor_major):
            for anchors, decode, source, penalty in family.candidates(pyramid, config):
                penalty += 0.01 * (not pyramid.strides)
                recipe = Recipe(
                    input_size=size, anchors=anchors, decode=decode, source=source, penalty=penalty, pyramid=pyramid
                )
                yield recipe
                yield replace(recipe, decode=swapped(decode), penalty=penalty + 0.01)


def other_decodes(recipe: Recipe) -> Iterator[Recipe]:
    """Yield a recipe's anchors with each other usual decode."""
    own = recipe.decode
    others: list[DecodeSpec] = [center_size(*choice) for choice in product(CENTRED, VARIANCES)]
    others += [decoders.CornerSize(variances=VARIANCES[0]), decoders.Corner(variances=VARIANCES[2])]
    if isinstance(recipe.anchors, generators.YoloAnchors):
        others = [replace(each, activation=getattr(own, "activation", "sigmoid")) for each in YOLO_DECODES]
    elif not isinstance(own, decoders.CenterSize | decoders.Corners) and not recipe.source:
        linear = [decoders.Linear(format="cxcywh", unit=unit) for unit in ("pixels", "anchors")]
        others += [decoders.Grid(), decoders.Distance(), decoders.Distance(unit="pixels"), *linear]
    for decode in others:
        decode = replace(decode, per_class=own.per_class)
        penalty = 0.03 if isinstance(decode, decoders.Corners) else 0.01
        if decode != own:
            yield replace(recipe, decode=decode, penalty=recipe.penalty + penalty, preset=None)


def decoded_recipes(input_size: Size) -> Iterator[Recipe]:
    for box_format, unit in product(get_args(BoxFormat), get_args(Unit)):
        yield Recipe(input_size=input_size, anchors=None, decode=decoders.Decoded(format=box_format, unit=unit))


def with_rounded_anchors(recipe: Recipe) -> Iterator[Recipe]:
    """TensorFlow Lite's converter stores a quantized model's anchors as uint8, from 0 to the largest of them."""
    anchors = Coders().anchors(recipe)
    if recipe.anchors and not recipe.anchors.quantization and anchors and anchors.centred and not anchors.pixels:
        rounding = Quantization(dtype="uint8", scale=float(f"{anchors.boxes.max() / 255:.8g}"))
        source = f"{recipe.source}, rounded to uint8 as a quantized model stores them".lstrip(", ")
        yield replace(recipe, anchors=replace(recipe.anchors, quantization=rounding), source=source)
