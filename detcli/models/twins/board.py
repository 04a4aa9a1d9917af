"""A dump beside its float model: each file's twin, and how the board prepared the photos."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import get_args

import numpy as np
from PIL.Image import Image

from detcli.config.schema import Input
from detcli.core.arrays import Array, dequantize, sigmoid
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.models.graphs.graph import Arrays
from detcli.models.network import feed, photo_input
from detcli.models.proof import Prover
from detcli.models.twins.feeding import Feeding, Part
from detcli.models.twins.search import Candidate, find_twins, likeness, rivals, tamed
from detcli.models.twins.storage import Form
from detcli.readers.photos import open_photo
from detcli.readers.tensors.formats import is_headerless
from detcli.readers.tensors.wanted import EVERYTHING, Wanted
from detcli.verdict import Verdict

# The likeness of whole dumps: 0.95 and more for int8 YOLOv8n, 0.85 for int8 UltraFace, 0.78 for a sister model's.
_SOUND, CONVINCING, _PLAUSIBLE, RELATED, _FAINT = 0.95, 0.88, 0.82, 0.5, 0.2
_FRAMES, _VALUES = 10, 1 << 24
_TRIAL_FRAMES = 4  # of those, on which a feeding is tried if it does well on the first
_LEAD = 0.85  # another feeding may leave only this share of the unlikeness
_MARGINS_LEAD = 0.5  # an int8 model errs most on even ground, so other margins often fit a little better by chance


class FloatModel:
    """Gives the real values of some of a model's tensors for a photo."""

    def __init__(self, prover: Prover, names: Sequence[str]) -> None:
        self._graph, self._squashed = prover.graph, prover.tail.squashed
        self._own = {name: self._squashed.get(name) or prover.graph.roles.get(name, name) for name in names}
        self._scales = {name: prover.quantization(name) for name in self._own.values()}
        self._run, self.input = prover.graph.load(list(self._scales)), photo_input(prover.graph.inputs)

    def __call__(self, photo: Image, feeding: Feeding) -> Arrays:
        arrays = self._run(feed(self._graph.inputs, feeding.prepare(self.input, photo)))
        for name, scale in self._scales.items():
            if scale and arrays[name].dtype.kind in "iu":
                arrays[name] = dequantize(arrays[name], scale.scales[0], scale.zero)
        found = {name: arrays[own] for name, own in self._own.items()}
        return found | {name: sigmoid(found[name]) for name in found if name in self._squashed}


class NoPhotosError(DetcliError):
    """None of the sampled frames has a photo."""


class Board:
    """`right` is the feeding that the model is taken to want, and `feeding` the one that fits the dump best."""

    def __init__(self, prover: Prover, frames: Input, right: Feeding, wanted: Wanted = EVERYTHING) -> None:
        self.right = self.feeding = right
        self._sample(Sampler(frames, count=_FRAMES, values=_VALUES), wanted)
        self.input, self._forms = photo_input(prover.graph.inputs), _forms(prover)
        self._model = FloatModel(prover, list(self._forms))
        self._match()
        if self.likeness < RELATED and (better := self._far_feeding()):
            self.feeding = better
            self._match()

    @property
    def likeness(self) -> float:
        """The mean of the twins' own, by their sizes."""
        twins = self.twins.values()
        sizes = [math.prod(twin.form.shape) for twin in twins]
        return float(np.average([twin.likeness for twin in twins], weights=sizes)) if twins else 0.0

    @property
    def is_of_these_photos(self) -> bool:
        """Whether the frames fit their own photos far better than the next ones. Decoded boxes fit any quite well."""
        if len(self.photos) == 1:
            return self.likeness >= RELATED
        own = {name: twin for name, twin in self.twins.items() if twin.likeness >= RELATED}
        others = [likeness(twin.form, np.roll(self.real(name), 1, 0), self.stored(name)) for name, twin in own.items()]
        return sum(1 - twin.likeness for twin in own.values()) < RELATED * sum(1 - each for each in others)

    @property
    def verdict(self) -> Verdict:
        """How sure it is that the dump is this model's, for these photos."""
        if self.likeness < _PLAUSIBLE or not self.is_of_these_photos:
            return "doubtful"
        return "verified" if self.likeness >= CONVINCING and len(self.photos) > 1 else "likely"

    @property
    def doubt(self) -> str:
        """Why the twins do not convince."""
        if not self.is_of_these_photos:
            return "the dump is not what this model gives for these photos. Check that each frame has its own photo."
        return (
            f"the dump follows the model only loosely (a correlation of {self.likeness:.2f}). "
            "It may be of another model, or badly quantised."
        )

    def real(self, name: str) -> Array:
        """Return the values of a file's twin, as [frames, *shape]."""
        return self._real[self.twins[name].tensor]

    def stored(self, name: str) -> Array:
        return self.twins[name].read(self.files[name])

    def _sample(self, sampler: Sampler, wanted: Wanted) -> None:
        """Take frames that are alike and have a photo. The least square ones go first, since they show the resize."""
        stacks = sampler.stacks(wanted)
        source = sampler.sources[0]
        self.bare = {
            part.name or "" for part in source.parts if is_headerless(part.path(source.key)) and not wanted.tensors
        }
        frames = [
            (
                {name: array.view(np.uint8) if name in self.bare else array for name, array in each.tensors.items()},
                open_photo(path),
            )
            for each in stacks
            if (path := sampler.sizes.photo(each.id))
        ]
        if not frames:
            message = f'{sampler.input.images} has no photo named "{stacks[0].id}".'
            raise NoPhotosError(message, "name each frame's files after its photo.")
        forms = [{name: (array.shape, array.dtype) for name, array in arrays.items()} for arrays, _ in frames]
        frames = [frame for frame, form in zip(frames, forms, strict=True) if form == max(forms, key=forms.count)]
        frames.sort(key=lambda frame: min(frame[1].size) / max(frame[1].size))
        self.photos, self.first = [photo for _, photo in frames], frames[0][0]
        numbers = [name for name, array in self.first.items() if array.size and array.dtype.kind in "fiu"]
        self.files = {name: np.stack([arrays[name].reshape(-1) for arrays, _ in frames]) for name in numbers}

    def _candidates(self, feeding: Feeding, count: int) -> list[Candidate]:
        runs = [self._model(photo, feeding) for photo in self.photos[:count]]
        return [Candidate(name, form, [run[name] for run in runs]) for name, form in self._forms.items()]

    def _match(self) -> None:
        """Find the twins, and then a better feeding, in turns. Two mistakes may hide each other."""
        self._find_twins()
        for _ in range(2):
            if self.likeness < _FAINT or (better := self._better_feeding()) == self.feeding:
                return
            self.feeding = better
            self._find_twins()
            if self.likeness > _SOUND:
                return

    def _find_twins(self) -> None:
        candidates = self._candidates(self.feeding, _FRAMES)
        self.twins = find_twins(self.files, self.bare, candidates)
        self._real = {each.name: each.values for each in candidates}

    def _variants(self, feeding: Feeding, part: Part) -> Iterator[Feeding]:
        return feeding.variants(part, self.input, self.right.preprocess)

    def _far_feeding(self) -> Feeding | None:
        """The storages may be wrong too, so each feeding needs a search of its own.

        A wrong resize hides the right scaling, and the other way round, so those are tried in pairs.
        """
        scalings = [each for each in self._variants(self.right, "pixel_scaling") if not each.clips_to]
        pairs = [each for scaling in scalings for each in self._variants(scaling, "resize")]
        singles = [each for part in get_args(Part) for each in self._variants(self.right, part)]
        best, most = None, max(self.likeness, _FAINT)
        for feeding in dict.fromkeys(pairs + singles):
            if (found := self._likeness_of_largest(feeding)) > most:
                best, most = feeding, found
            if most > _PLAUSIBLE:
                break
        return best

    def _likeness_of_largest(self, feeding: Feeding) -> float:
        """A dump may hold the input too, which has no twin."""
        pixels = feeding.model.input_size.width * feeding.model.input_size.height * self.input.channels
        name = max(self.files, key=lambda name: (self.files[name][0].nbytes % pixels > 0, self.files[name].nbytes))
        found = rivals(self.files[name][:1], name in self.bare, self._candidates(feeding, 1), paddings=2)
        return max((twin.likeness for twin in found), default=0)

    def _better_feeding(self) -> Feeding:
        best, stored = self.feeding, {name: self.stored(name)[:_TRIAL_FRAMES] for name in self.twins}

        @cache
        def unlikeness(feeding: Feeding, frame: int) -> float:
            run = self._model(self.photos[frame], feeding)
            pairs = ((twin.form, run[twin.tensor], stored[name][frame]) for name, twin in self.twins.items())
            return sum(1 - likeness(form, tamed(a).reshape(1, *b.shape), b[None]) for form, a, b in pairs)

        def overall(feeding: Feeding) -> float:
            return sum(unlikeness(feeding, frame) for frame in range(len(self.photos[:_TRIAL_FRAMES])))

        for part in get_args(Part):
            ranked = sorted(self._variants(best, part), key=lambda each: unlikeness(each, 0))[:2]
            near = [each for each in ranked if _LEAD * unlikeness(each, 0) < unlikeness(best, 0)]
            rival = min(near, key=overall, default=best)
            if overall(rival) < (_MARGINS_LEAD if part == "margins" else _LEAD) * overall(best):
                best = rival
        return best


def _forms(prover: Prover) -> dict[str, Form]:
    """Return the tensors that a config could read. Of those with the same values in the same order, the first."""
    tail, distinct = prover.tail, dict[bytes, str]()
    for name, values in tail.wide.items():
        if tail.knows(name):
            distinct.setdefault(values.tobytes(), name)
    forms = {}
    for name, trace in prover.tracer(list(distinct.values())).items():
        cells = np.atleast_1d(trace.cells.squeeze())
        forms[name] = Form(cells.shape, tuple(axis for axis in range(cells.ndim) if not np.ptp(cells, axis).any()))
    return forms
