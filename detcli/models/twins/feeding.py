"""How a board may have prepared its input, rightly or by one of the usual mistakes."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from PIL import Image

from detcli.config.convert import convert
from detcli.config.schema import Model, Preprocess, Resize
from detcli.core.arrays import Array
from detcli.models.inputs import Preparer
from detcli.models.network import NetworkInput
from detcli.models.ways import other_channel_order, usual_ways, with_channels

Part = Literal["resize", "pixel_scaling", "input_layout", "channel_order", "margins"]  # in the order of trial
Scramble = Literal["transposed", "interleaved", "planar", "signed"]

_RESIZES = {
    "stretch": "a stretched photo",
    "letterbox": "a centred letterbox",
    "letterbox_top_left": "a letterbox at the top left",
    "crop": "a centre crop",
}
_SCRAMBLES: dict[Scramble | None, str] = {
    None: "the pixels in its input's own layout and type",
    "transposed": "a transposed photo, with x and y swapped",
    "interleaved": "an input laid out as HWC, channels last",
    "planar": "an input laid out as CHW, channels first",
    "signed": "uint8 pixels that are read as int8",
}


class Feeding(Struct, frozen=True):
    """One way from a photo to the input."""

    model: Model
    preprocess: Preprocess
    crops: bool = False
    scramble: Scramble | None = None
    clips_to: Preprocess | None = None  # a quantised input holds only the range of the scaling that it was made for

    @staticmethod
    def of(input: NetworkInput, tree: Mapping[str, Any]) -> "Feeding":
        """Return the feeding that a config's tree states, with the commonest choice for the rest."""
        model = convert({"resize": "letterbox"} | tree["model"], Model)
        return Feeding(model, usual_ways(input, None, tree.get("preprocess") or {})[0])

    def prepare(self, input: NetworkInput, photo: Image.Image) -> Array:
        way, size = self.preprocess, self.model.input_size
        if self.scramble == "transposed":
            photo = photo.transpose(Image.Transpose.TRANSPOSE)
        if self.scramble == "signed":
            photo, way = photo.point(lambda pixel: pixel ^ 128), replace(way, pad=(float(np.mean(way.pad)) + 128) % 256)
        if self.crops:
            gain = max(size.width / photo.width, size.height / photo.height)
            left, top = round((photo.width - size.width / gain) / 2), round((photo.height - size.height / gain) / 2)
            photo = photo.crop((left, top, photo.width - left, photo.height - top))
        array = Preparer(input, self.model, way)(photo)
        if self.clips_to:
            ends = (np.array([[0], [255]]) - self.clips_to.mean) / self.clips_to.std
            array = array.clip(ends.min(), ends.max()).astype(array.dtype)
        if self.scramble in ("interleaved", "planar"):
            array = np.moveaxis(array, *((-1, -3) if input.channels_last else (-3, -1))).reshape(array.shape)
        return array

    def variants(self, part: Part, input: NetworkInput, right: Preprocess) -> Iterator["Feeding"]:
        """Yield the usual choices for one part. `right` is the scaling that the model is taken to want."""
        way = self.preprocess
        if part == "pixel_scaling":
            for each in (with_channels(usual, way.channels) for usual in usual_ways(input, right, {})):
                scaled = replace(self, preprocess=replace(way, mean=each.mean, std=each.std), clips_to=None)
                yield scaled
                if input.dtype.startswith("float") and each != with_channels(right, way.channels):
                    yield replace(scaled, clips_to=right)
        elif part == "input_layout":
            scrambles = (None, "transposed", "planar" if input.channels_last else "interleaved", "signed")
            yield from (replace(self, scramble=scramble) for scramble in scrambles)
        elif part == "resize":
            yield from (replace(self, model=replace(self.model, resize=each), crops=False) for each in get_args(Resize))
            yield replace(self, model=replace(self.model, resize="stretch"), crops=True)
        elif part == "channel_order" and input.channels > 1:
            yield replace(self, preprocess=other_channel_order(way))
        elif part == "margins" and self.model.resize != "stretch":
            yield from (replace(self, preprocess=replace(way, pad=pad)) for pad in (114.0, 0.0))

    def words(self, part: Part) -> str:
        """Return what the model is fed, in this part."""
        way = with_channels(self.preprocess, "rgb")
        mean, std, pad = (", ".join(f"{each:g}" for each in np.ravel(key)) for key in (way.mean, way.std, way.pad))
        ends = (np.array([[0], [255]]) - way.mean) / way.std
        return {
            "pixel_scaling": f"pixels from {ends.min():.3g} to {ends.max():.3g} (mean {mean}; std {std})",
            "input_layout": _SCRAMBLES[self.scramble],
            "resize": _RESIZES["crop" if self.crops else self.model.resize],
            "channel_order": self.preprocess.channels.upper(),
            "margins": f"margins of the value {pad}",
        }[part]

    def mistakes(self, right: "Feeding") -> dict[Part, str]:
        """Return a sentence for each part in which this board's feeding is not the right one."""
        words = {part: (self.words(part), right.words(part)) for part in get_args(Part)}
        return {
            part: f"the board's tensors fit the model fed {found}, but it should get {wanted}."
            for part, (found, wanted) in words.items()
            if found != wanted
        }
