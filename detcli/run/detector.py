"""The Detector: what `run` does, for one photo at a time from Python."""

import os
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from PIL import Image

from detcli.api import Postprocessor
from detcli.config.loading import build_config
from detcli.config.schema import Config
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.frames.tile_files import stack_tiles
from detcli.importers.saving import arrays_on_disk
from detcli.models.inference import Inference
from detcli.models.inputs import Photo, as_image, size_of
from detcli.readers.labels.labels import load_labels
from detcli.readers.photos import orientation_of, upright_rgb
from detcli.run.from_photos import Request, configure
from detcli.run.photo_set import PhotoSet
from detcli.samples import SAMPLE_PHOTOS
from detcli.verdict import passes

if TYPE_CHECKING:
    from detcli.drawing.annotating import Annotator

P = TypeVar("P", Image.Image, Array)
_ADVICE = "Check the config.yaml that `detcli run` writes for your own photos, and pass that as the config."


class Detector:
    """An .onnx or .tflite model with its preprocessing and post-processing. Threads may share one.

    `config` is a `Config`, a YAML file or a preset's name. What it and the model leave open is guessed as `run` does,
    on detcli's sample photos, with a warning; `verdict` is `run`'s too.

    A photo is an RGB array of uint8 [height, width, 3], or a Pillow image.
    """

    def __init__(self, model: str | os.PathLike[str], config: Config | str | os.PathLike[str] | None = None) -> None:
        source = config if config is None or isinstance(config, Config) else os.fspath(config)
        network, draft = configure(Request(model=os.fspath(model), photos=PhotoSet([SAMPLE_PHOTOS]), source=source))
        with arrays_on_disk(draft) as paths:
            self.config = build_config(draft.tree, paths)
            self._postprocess = Postprocessor(self.config)
        self._infer = Inference(network, self.config)
        self.verdict = (judgement := draft.judgement).verdict
        for note in draft.warnings:
            if note.message != judgement.reason:
                warnings.warn(note.message, stacklevel=2)
        if not passes(self.verdict):
            warnings.warn(f"the config is {judgement} {_ADVICE}", stacklevel=2)
        elif guessed := [key for key in draft.unknown if key != "model.labels"]:
            warnings.warn(f"these settings are guesses: {', '.join(guessed)}. {_ADVICE}", stacklevel=2)

    def label(self, class_id: int) -> str | None:
        """Return a class's name, or None if the config gives it none."""
        return self._postprocess.label(class_id)

    def __call__(self, photo: Photo, score_threshold: float | None = None) -> Detections:
        """Return the detections, in the photo's `output.coordinates`. `score_threshold` replaces the config's."""
        photo = _as_rgb(photo)
        return self._postprocess(self._infer(photo), size_of(photo), score_threshold=score_threshold)

    def prepare(self, photo: Photo) -> Array:
        """Return the model's input for a photo. With tiles in the config, they are its first axis."""
        pieces, count = self._infer.pieces(_as_rgb(photo))
        inputs = map(self._infer.prepare, pieces)
        return stack_tiles(({"": each} for each in inputs), count)[""] if self.config.tiles else next(inputs)

    def draw(self, photo: P, found: Detections) -> P:
        """Return a copy of the photo, of the same kind, with all of `found` drawn on it."""
        picture = as_image(_as_rgb(photo))
        picture = picture.copy() if picture is photo else picture
        self._annotator.draw(picture, found, self.config.output.coordinates)
        return picture if isinstance(photo, Image.Image) else np.array(picture)

    @cached_property
    def _annotator(self) -> "Annotator":
        from detcli.drawing.annotating import Annotator

        return Annotator(self.config.output, load_labels(self.config.model), threshold=-np.inf)


def _as_rgb(photo: Photo) -> Photo:
    """Return a photo as `run` would read its file. The caller's is not changed."""
    if isinstance(photo, Image.Image):
        is_plain = photo.mode == "RGB" and not photo.has_transparency_data and orientation_of(photo) == 1
        return photo if is_plain else upright_rgb(photo.copy())
    if not isinstance(photo, np.ndarray):
        raise DetcliError(f"expected a photo as an array or a Pillow image, but found a {type(photo).__name__}.")
    if photo.dtype != np.uint8 or photo.shape[2:] != (3,) or not photo.size:
        raise DetcliError(
            f"expected a photo of uint8 [height, width, 3], but found {photo.dtype} {list(photo.shape)}.",
            "give RGB pixels from 0 to 255. For grey or transparent ones, pass PIL.Image.fromarray(photo).",
        )
    return np.ascontiguousarray(photo)
