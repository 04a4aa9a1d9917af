"""The reference beside its tensors, and the row that each of its detections came from, found by its score."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.schema import Config, Input, Model, Scores
from detcli.config.values import Size
from detcli.core.arrays import Array, Floats, Indices
from detcli.core.detections import Detections
from detcli.core.tensors.heads import Heads
from detcli.errors import DetcliError
from detcli.frames.results import FrameResult, open_results
from detcli.frames.sampler import Sample
from detcli.frames.sizes import ImageSizes
from detcli.guess.tensors.rows import FrameRows
from detcli.matching.pairs import Agreement, match
from detcli.readers.annotations.coco import ImageId, default_image_id
from detcli.readers.labels.labels import load_labels

_FRAMES = 2000  # of a reference, among which the dump's are looked for
_DETECTIONS = 300  # of a frame, that are looked for
_CHOICES = 8  # rows with one score that are kept for a detection
_SCORE_GAP = 0.1  # between the best scores, beyond which the reference is not this model's


class Reference(msgspec.Struct, frozen=True):
    path: str
    results: list[FrameResult]
    by_category: bool  # the class ids are COCO's category ids

    @staticmethod
    def read(path: str, input: Input) -> "Reference":
        found = open_results(path, ImageSizes(Input(sizes=input.sizes)))
        results = [result for result, _ in zip(found, range(_FRAMES), strict=False)]
        if found.kind == "coco" and not ImageSizes(input).given:
            raise DetcliError(
                f"{path}: COCO results are in pixels of photos whose sizes they do not state.",
                "add --sizes with the annotation file, or --images.",
            )
        return Reference(path, results, found.kind == "coco")

    @property
    def ids(self) -> set[ImageId]:
        return {result.image_id for result in self.results} | {result.id for result in self.results}

    def numbered_as(self, model: Model) -> list[FrameResult] | None:
        """Return the results with categories turned into the class ids of the model's labels; None if one has none."""
        labels = load_labels(model)
        if not (self.by_category and labels.category_ids):
            return self.results
        classes = {category: index - labels.offset for index, category in enumerate(labels.category_ids)}
        renumbered = []
        for result in self.results:
            categories = result.detections.class_ids.tolist()
            if not classes.keys() >= set(categories):
                return None
            found = replace(result.detections, class_ids=np.array([classes[each] for each in categories], np.int64))
            renumbered.append(replace(result, detections=found))
        return renumbered


class Trusted(msgspec.Struct, frozen=True, eq=False):
    """Frames that have a reference. Its boxes are fractions of the photo, and go by falling score."""

    samples: list[Sample]
    detections: list[Detections]

    @staticmethod
    def of(samples: Sequence[Sample], reference: Iterable[FrameResult], input_size: Size) -> "Trusted":
        trusted, strangers = Trusted([], []), []
        # A COCO image id is a number, where the frame's may have leading zeros.
        by_id = {str(default_image_id(each.id)): each for each in samples} | {each.id: each for each in samples}
        for result in reference:
            if (sample := by_id.pop(result.id, None)) is None:
                strangers.append(result.id)
                continue
            size = result.size or sample.image_size
            # Without a photo's size, pixels are the input's own.
            outer = size or input_size
            found = replace(result, width=outer.width, height=outer.height).in_unit("normalized")
            trusted.samples.append(replace(sample, image_size=size))
            trusted.detections.append(found[np.argsort(-found.scores, kind="stable")])
        if not trusted.samples:
            theirs = f'ids such as "{strangers[0]}"' if strangers else "no frames"
            raise DetcliError(
                f'the reference has {theirs}, but the frames have ids such as "{samples[0].id}".',
                "name the frames after their photos; for COCO results, give the annotation file as --sizes.",
            )
        if not any(map(len, trusted.detections)):
            raise DetcliError("the reference has no detection in these frames.", "give frames that show objects.")
        return trusted

    @property
    def lowest(self) -> float:
        return min(float(found.scores.min()) for found in self.detections if len(found))

    def compare(self, config: Config, most: int | None = None) -> Agreement:
        """Run a config on the frames, down to the `most` best detections. A frame that overflows finds nothing."""
        scores = np.sort(np.concatenate([found.scores for found in self.detections]))
        if most and len(scores) > most and (floor := float(scores[-most]) * 0.999) > config.nms.score_threshold:
            best = Trusted(self.samples, [found[found.scores > floor] for found in self.detections])
            return best.compare(replace(config, nms=replace(config.nms, score_threshold=floor)))
        pipeline = Pipeline(replace(config, output=replace(config.output, coordinates="normalized")))
        found = []
        for sample in self.samples:
            try:
                found.append(pipeline.run(sample.arrays(config), sample.image_size))
            except DetcliError:
                found.append(Detections.empty())
        # A wrong threshold can let through tens of thousands, of which a few are enough to show it.
        found = [ours[: 2 * len(theirs) + 50] for ours, theirs in zip(found, self.detections, strict=True)]
        return match(self.detections, found)


def shortfall(agreement: Agreement) -> float:
    """Return one number for how far results are from the reference; 0 where they are the same."""
    faults = agreement.lost + agreement.new + agreement.borderline / 2
    if not agreement.matched:
        return 3.0
    errors = np.mean(1 - agreement.ious) + np.mean(abs(agreement.score_errors))
    return float(faults / (faults + agreement.matched) + errors)


class Sources(msgspec.Struct, frozen=True, eq=False):
    """The reference detections whose score is in the tensors, each with the [K, choices] rows that have it."""

    frames: Indices
    boxes: Array
    rows: Indices  # the first is repeated where there are fewer
    codes: Floats
    class_offset: int
    tolerance: float  # of a score

    @property
    def certain(self) -> Array:
        alone: Array = (self.rows == self.rows[:, :1]).all(axis=1)
        return alone


def choose_scores(heads: Heads, config: Config, trusted: Trusted) -> Scores:
    """NMS keeps a frame's best score, so the right reading of the scores gives the reference's."""
    frames = [at for at, found in enumerate(trusted.detections) if len(found)][:3]
    arrays = [trusted.samples[at].arrays(config) for at in frames]
    wanted = np.array([trusted.detections[at].scores[0] for at in frames])
    best, least = config.scores, np.inf
    for scores in _readings(config.scores, heads):
        gap = float(
            np.median(abs(np.array([FrameRows.of(heads, scores, each).best.max() for each in arrays]) - wanted))
        )
        if gap < least / 2:
            best, least = scores, gap
        if least < 6e-4:  # as far as rounding to three decimals can move a score
            break
    if not least < _SCORE_GAP:
        raise DetcliError(
            f"the reference's best scores are not in these tensors: under any activation they differ by {least:.2g}.",
            "the reference must come from the same model and photos; check the frames' ids and the quantization.",
        )
    return best


def _readings(own: Scores, heads: Heads) -> Iterator[Scores]:
    yield own
    several = heads.score_columns > 1
    backgrounds = dict.fromkeys((own.background, (), (0,), ("last",)) if several else [()])
    activations = dict.fromkeys((own.activation, "none", "sigmoid", "softmax" if several else "none"))
    combines = ("product", "geometric_mean") if heads.objectness else ("product",)
    gates = product(combines, (None, "sigmoid", "none") if heads.objectness else (None,))
    for (combine, gate), background, activation in product(gates, backgrounds, activations):
        if gate != ("none" if activation == "none" else "sigmoid"):
            yield replace(
                own, activation=activation, background=background, combine=combine, objectness_activation=gate
            )


def find_sources(readouts: Sequence[FrameRows], trusted: Trusted, class_offset: int) -> Sources:
    """`class_offset` is preferred where another fits no better."""
    tolerance = _tolerance(readouts, trusted)
    frames = [
        (at, readout, found[:_DETECTIONS], entries(readout, found.scores[:_DETECTIONS].min() - tolerance))
        for at, (readout, found) in enumerate(zip(readouts, trusted.detections, strict=True))
        if len(found)
    ]
    votes = Counter({class_offset: 0.01})
    for _, _, found, (_, columns, scores) in frames:
        for score, class_id in zip(found.scores[:20], found.class_ids[:20], strict=True):
            offsets = np.unique(class_id - columns[abs(scores - score) <= tolerance]).tolist()
            votes.update(dict.fromkeys(offsets, 1 / max(len(offsets), 1)))
    class_offset = votes.most_common(1)[0][0]
    table = []
    for at, readout, found, (rows, columns, scores) in frames:
        for box, score, class_id in zip(found.xyxy, found.scores, found.class_ids, strict=True):
            near = np.flatnonzero((abs(scores - score) <= tolerance) & (columns == class_id - class_offset))
            # However inexact the scores are, a class's best detection is one of its best rows.
            if 0 < len(near) <= _CHOICES or (len(near) and score == found.scores[found.class_ids == class_id][0]):
                choices = np.append(rows[near], np.repeat(rows[near[0]], _CHOICES))[:_CHOICES]
                table.append((at, box.astype(np.float64), choices, readout.codes[choices]))
    if not table:
        raise DetcliError(
            "no detection of the reference can be traced to a row by its score.",
            "the reference must come from the same model and photos, with scores of three decimals or more.",
        )
    places, boxes, choices, codes = map(np.array, zip(*table, strict=True))
    return Sources(places, boxes, choices, codes, class_offset, tolerance)


def entries(readout: FrameRows, floor: float, most: int = 20_000) -> tuple[Indices, Indices, Floats]:
    """Return the rows, columns and scores from `floor` up, the best first."""
    rows, columns = np.nonzero(readout.scores >= max(floor, 1e-30))
    scores = readout.scores[rows, columns]
    order = np.argsort(-scores, kind="stable")[:most]
    columns = readout.columns[rows] if readout.scores.shape[1] == 1 else columns
    return rows[order], columns[order], scores[order]


def _tolerance(readouts: Sequence[FrameRows], trusted: Trusted) -> float:
    """Return how far a reference's score may be from its row's: by rounding, or by another build of the model."""
    pairs = zip(readouts, trusted.detections, strict=True)
    gaps = [abs(float(readout.best.max() - found.scores[0])) for readout, found in pairs if len(found)]
    scores = np.concatenate([found.scores for found in trusted.detections]).astype(np.float64)
    steps = (0.1**digits for digits in range(2, 6) if abs(scores - scores.round(digits)).max() < 6e-8)
    return max(min(2 * float(np.quantile(gaps, 0.75)), _SCORE_GAP), 0.51 * next(steps, 0.0)) + 6e-7
