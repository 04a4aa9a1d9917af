"""A dump beside its float model: each file's twin, and how the board prepared the photos."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean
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
from detcli.models.twins.search import STRAY, Candidate, find_twins, likeness, rivals, tamed
from detcli.models.twins.storage import Form
from detcli.readers.photos import open_photo
from detcli.readers.tensors.formats import is_headerless
from detcli.readers.tensors.wanted import EVERYTHING, Wanted
from detcli.verdict import Verdict

# The likeness of whole dumps: 0.95 and more for int8 YOLOv8n, 0.85 for int8 UltraFace, 0.78 for a sister model's.
_SOUND, CONVINCING, _PLAUSIBLE, RELATED, _FAINT = 0.95, 0.88, 0.82, 0.5, 0.2
_FRAMES, _VALUES = 10, 1 << 24
_TRIAL_FRAMES = 4  # of those, on which a feeding is tried if it does well on the first
_SOME_LEAD, _CLEAR_LEAD, _NEAR = 0.25, 0.5, 0.7  # of `own_lead`; a feeding that is near needs no wider search
_LUCK = 4  # standard errors: the best of a small tensor's many storages is that alike by chance
_BETTER = 0.85  # another feeding may leave only this share of the unlikeness
_BETTER_MARGINS = 0.5  # an int8 model errs most on even ground, so other margins often fit better by chance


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
        self._has_queries, self._added = bool(prover.tail.queries), prover.tail.squashed
        self._sample(Sampler(frames, count=_FRAMES, values=_VALUES), wanted)
        self.input, self._forms = photo_input(prover.graph.inputs), _forms(prover)
        self._model = FloatModel(prover, list(self._forms))
        self._match()
        if self.files and self.verdict == "doubtful" and (better := self._far_feeding()) != self.feeding:
            self.feeding = better
            self._match()

    @property
    def likeness(self) -> float:
        """The mean of the twins' own, by their sizes. A few strays, such as score sums, are left out."""
        sizes = {twin: math.prod(twin.form.shape) for twin in self.twins.values()}
        related = {twin: size for twin, size in sizes.items() if twin.likeness >= STRAY}
        sizes = related if 2 * sum(related.values()) > sum(sizes.values()) else sizes
        return fmean([twin.likeness for twin in sizes], list(sizes.values())) if sizes else 0.0

    @property
    def own_lead(self) -> float:
        """How much better the frames fit their own photos than the next ones, up to 1. Decoded boxes fit any well."""
        if len(self.photos) == 1:
            return _lead(self.likeness, _FAINT)
        own = {name: twin for name, twin in self.twins.items() if twin.likeness >= RELATED}
        others = [likeness(twin.form, np.roll(self.real(name), 1, 0), self.stored(name)) for name, twin in own.items()]
        return _lead(fmean(twin.likeness for twin in own.values()), fmean(others)) if own else 0

    @property
    def is_of_these_photos(self) -> bool:
        return self.likeness >= RELATED and self.own_lead > _SOME_LEAD

    @property
    def verdict(self) -> Verdict:
        """How sure it is that the dump is this model's, for these photos."""
        if self.likeness < _PLAUSIBLE or self.own_lead <= _CLEAR_LEAD:
            return "doubtful"
        return "verified" if self.likeness >= CONVINCING and len(self.photos) > 1 else "likely"

    @property
    def strays(self) -> list[str]:
        """The files that follow no tensor."""
        return [name for name in self.first if name not in self.twins or self.twins[name].likeness < STRAY]

    @property
    def has_moving_rows(self) -> bool:
        """A transformer that ranks its queries gives them in another order after the least change to its input."""
        return self._has_queries and self.verdict == "doubtful"

    @property
    def doubt(self) -> str:
        """Why the twins do not convince."""
        if not self.is_of_these_photos:
            checks = "Check the model, each frame's photo, and the quantisation."
            return f"the dump is not what this model gives for these photos. {checks}"
        cause = (
            "Its queries may be in another order"
            if self._has_queries
            else "It may be of another model, or badly quantised"
        )
        return f"the dump follows the model only loosely (a correlation of {self.likeness:.2f}). {cause}."

    def mistakes(self, right: Feeding) -> dict[Part, str]:
        """A model that its quantisation has ruined fits some wrong feeding best by chance, so it shows none."""
        return self.feeding.mistakes(right) if self.own_lead > _CLEAR_LEAD else {}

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
        return [
            Candidate(name, form, [run[name] for run in runs], name in self._added)
            for name, form in self._forms.items()
        ]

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

    def _far_feeding(self) -> Feeding:
        """The storages may be wrong too, so each feeding needs a search of its own.

        A wrong resize hides the right scaling, and the other way round, so those are tried in pairs.
        """
        scalings = [each for each in self._variants(self.right, "pixel_scaling") if not each.clips_to]
        pairs = [each for scaling in scalings for each in self._variants(scaling, "resize")]
        singles = [each for part in get_args(Part) for each in self._variants(self.right, part)]
        best, most = self.feeding, _FAINT
        for feeding in dict.fromkeys([self.feeding, *pairs, *singles]):
            if (found := self._evidence(feeding)) > most:
                best, most = feeding, found
            if most > _NEAR:
                break
        return best

    def _evidence(self, feeding: Feeding) -> float:
        """Return how much better the largest file's first frame fits its photo than its last frame does, up to 1."""
        size = feeding.model.input_size
        pixels = size.width * size.height * self.input.channels  # a dump may hold the input too, which has no twin
        name = max(self.files, key=lambda name: (self.files[name][0].nbytes % pixels > 0, self.files[name].nbytes))
        frames, candidates, found = self.files[name], {each.name: each for each in self._candidates(feeding, 1)}, [0.0]
        for twin in rivals(frames[:1], name in self.bare, list(candidates.values()), is_quick=True):
            other = (
                likeness(twin.form, candidates[twin.tensor].values, twin.read(frames[-1:])) if len(frames) > 1 else 0
            )
            found.append(_lead(twin.likeness, other) - _LUCK / math.sqrt(twin.places.size))
        return max(found)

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
            near = [each for each in ranked if _BETTER * unlikeness(each, 0) < unlikeness(best, 0)]
            rival = min(near, key=overall, default=best)
            if overall(rival) < (_BETTER_MARGINS if part == "margins" else _BETTER) * overall(best):
                best = rival
        return best


def _lead(own: float, other: float) -> float:
    """Return the share of the `other` likeness's distance from 1 that `own` covers."""
    return float(1 - (1 - own) / (1 - np.clip(other, 0, 0.999)))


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
