"""A box coding: the input size, the anchors and the decode, which together turn codes into boxes."""

from contextlib import suppress
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from detcli.config import anchors as generators
from detcli.config import decode as decoders
from detcli.config.anchors import AnchorSpec
from detcli.config.compat import Compat
from detcli.config.decode import DecodeSpec, Scales
from detcli.config.schema import AnchorConfig, Config, Model
from detcli.config.values import BoxFormat, Quantization, Size, Step, Variances
from detcli.core.anchors.table import Anchors
from detcli.core.decode.codes import Coder, anchors_from_tensor, make_coder
from detcli.core.tensors.heads import read
from detcli.errors import DetcliError
from detcli.guess import known
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.tensors.reading import Reading, bins_of, with_strides
from detcli.readers.anchors import load_anchors

DecodeT = TypeVar("DecodeT", bound=DecodeSpec)
Centred = Literal["cxcywh", "cycxhw"]
CENTRED: tuple[Centred, ...] = ("cxcywh", "cycxhw")
SWAPPED: dict[str, BoxFormat] = {"xyxy": "yxyx", "yxyx": "xyxy", "cxcywh": "cycxhw", "cycxhw": "cxcywh"}
_ALSO_SWAPPED = {"xywh": "yxhw", "yxhw": "xywh", "xxyy": "yyxx", "yyxx": "xxyy"}  # only decoded boxes have these


class BoxCoding(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a config that the search chooses, and where it comes from."""

    input_size: Size
    anchors: AnchorSpec | None
    decode: DecodeSpec
    compat: Compat = "tflite"
    source: str = ""  # of the anchors' sizes, in words; empty unless they are guessed and the boxes depend on them
    penalty: float = 0.0
    pyramid: Pyramid | None = None
    preset: str | None = None
    estimated: tuple[int, ...] = ()  # the anchor shapes whose sizes are only estimates

    @staticmethod
    def of(config: Config) -> "BoxCoding":
        anchors, strides = config.anchors, config.tensors.strides
        if isinstance(anchors, generators.Levels) and strides and not anchors.strides:
            anchors = replace(anchors, strides=strides)
        elif isinstance(anchors, generators.Layered) and len(strides) == len(anchors.layers):
            layers = zip(anchors.layers, strides, strict=True)
            anchors = replace(anchors, layers=tuple(replace(at, stride=at.stride or stride) for at, stride in layers))
        size = config.model.input_size
        return BoxCoding(input_size=size, anchors=anchors, decode=config.decode, compat=config.compat)

    def but(self, penalty: float = 0.0, **changes: object) -> "BoxCoding":
        return replace(self, penalty=self.penalty + penalty, **changes)

    @property
    def in_pixels(self) -> bool:
        """Whether the codes are in pixels. Only such codes can show how large the input is."""
        return getattr(self.decode, "unit", None) == "pixels"

    @property
    def in_photo(self) -> bool:
        return getattr(self.decode, "unit", None) == "image_pixels"

    def goes_with(self, config: Config) -> bool:
        try:
            return bool(self.applied_to(config))
        except ValueError:
            return False

    def applied_to(self, config: Config) -> Config:
        """Tensors that state strides get this coding's, and the anchors then need none."""
        anchors, tensors = self.anchors, config.tensors
        if tensors.strides and anchors != BoxCoding.of(config).anchors:
            tensors = with_strides(tensors, getattr(anchors, "strides", ()))
            if isinstance(anchors, generators.Levels) and tensors.strides:
                anchors = replace(anchors, strides=())
        elif tensors.strides:
            anchors = config.anchors
        model = replace(config.model, input_size=self.input_size)
        decode = replace(self.decode, per_class=config.decode.per_class)  # which belongs to the tensors' reading
        return replace(config, model=model, tensors=tensors, anchors=anchors, decode=decode, compat=self.compat)


class Coders:
    """Makes the engine's anchors and coders. Many codings share their anchors, which are made once."""

    def __init__(self, reading: Reading | None = None) -> None:
        self._reading = reading  # its first frame gives any anchors that a tensor holds
        self._anchors: dict[object, Anchors | DetcliError | None] = {}

    def anchors(self, coding: BoxCoding) -> Anchors | None:
        if (
            isinstance(coding.anchors, generators.TensorAnchors)
            and (reading := self._reading)
            and reading.heads.anchors
        ):
            return anchors_from_tensor(coding.anchors, read(reading.heads.anchors, reading.arrays[0]))
        key = (coding.anchors, coding.input_size, coding.compat)
        if key not in self._anchors:
            if len(self._anchors) > 32:
                self._anchors.clear()
            try:
                self._anchors[key] = load_anchors(_anchor_config(coding))
            except DetcliError as error:
                self._anchors[key] = error
        if isinstance(anchors := self._anchors[key], DetcliError):
            raise anchors
        return anchors

    def pyramid(self, coding: BoxCoding) -> Pyramid | None:
        """Return the levels of a coding's anchors, if they can be made and have any."""
        with suppress(DetcliError):
            if (anchors := self.anchors(coding)) and anchors.levels:
                return Pyramid(coding.input_size, anchors.levels, anchors.anchor_major)
        return None

    def coder(self, coding: BoxCoding, config: Config, rows: int) -> Coder | None:
        """Return None if the coding is not for this many rows of the config's tensors."""
        try:
            anchors = self.anchors(coding)
            if anchors is not None and len(anchors) != rows and not is_decoded(coding.decode):
                return None
            angle = config.angle if config.tensors.has("angle") else None
            rules = _anchor_config(coding).rules
            coder = make_coder(coding.decode, anchors, rules, coding.input_size, config.keypoints, angle)
        except DetcliError:
            return None
        return coder if coder.bins == bins_of(config.decode) else None


def _anchor_config(coding: BoxCoding) -> AnchorConfig:
    return AnchorConfig(compat=coding.compat, model=Model(input_size=coding.input_size), anchors=coding.anchors)


def is_decoded(decode: DecodeSpec) -> bool:
    return isinstance(decode, decoders.Decoded)


def center_size(box_format: Centred, variances: Variances) -> decoders.CenterSize:
    """Spell the factors as each ecosystem does: TensorFlow, which puts y first, divides by scales."""
    if variances == known.NO_VARIANCES:
        return decoders.CenterSize(format=box_format)
    if box_format == "cycxhw":
        return decoders.CenterSize(format=box_format, scales=Scales(*(float(f"{1 / v:.6g}") for v in variances)))
    return decoders.CenterSize(format=box_format, variances=variances)


def swapped(decode: DecodeT) -> DecodeT:
    return replace(decode, format={**SWAPPED, **_ALSO_SWAPPED}[decode.format])


def with_whole_steps(coding: BoxCoding) -> BoxCoding | None:
    """Where a stride does not divide the input, priors are either spread evenly over it, or a whole stride apart."""
    anchors, size = coding.anchors, coding.input_size
    if not isinstance(anchors, generators.Layered):
        return None
    strides = [each.stride for each in anchors.layers if each.stride and not each.step]
    if len(strides) < len(anchors.layers) or not any(size.width % each or size.height % each for each in strides):
        return None
    layers = tuple(replace(each, step=Step(at, at)) for each, at in zip(anchors.layers, strides, strict=True))
    return coding.but(anchors=replace(anchors, layers=layers))


def with_rounded_anchors(coding: BoxCoding) -> BoxCoding | None:
    """TensorFlow Lite's converter stores a quantized model's anchors as uint8, from 0 to the largest of them."""
    anchors = Coders().anchors(coding)
    if not (coding.anchors and anchors and anchors.centred) or coding.anchors.quantization or anchors.pixels:
        return None
    rounding = Quantization(dtype="uint8", scale=float(f"{anchors.boxes.max() / 255:.8g}"))
    source = f"{coding.source}, rounded to uint8 as a quantized model stores them".lstrip(", ")
    return coding.but(anchors=replace(coding.anchors, quantization=rounding), source=source)
