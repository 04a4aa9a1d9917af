"""A reference beside its frames, and how far a config's results are from it."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.api import Pipeline
from detcli.config.schema import Config, Input, Model
from detcli.config.values import Size
from detcli.core.detections import Detections
from detcli.core.geometry.boxes import to_cxcywh
from detcli.errors import DetcliError
from detcli.frames.results import FrameResult, open_results
from detcli.frames.sampler import Sample
from detcli.frames.sizes import ImageSizes
from detcli.guess import thresholds
from detcli.matching.borderline import Cuts
from detcli.matching.pairs import Agreement, match
from detcli.readers.annotations.coco import ImageId, default_image_id
from detcli.readers.labels.labels import load_labels

_FRAMES = 2000  # of a reference, among which the dump's are looked for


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


class ReferenceFrames(msgspec.Struct, frozen=True, eq=False):
    """Frames that have a reference. Its boxes are fractions of the photo, and go by falling score."""

    samples: list[Sample]
    detections: list[Detections]

    @staticmethod
    def of(samples: Sequence[Sample], reference: Iterable[FrameResult], input_size: Size) -> "ReferenceFrames":
        trusted, unmatched = ReferenceFrames([], []), []
        # A COCO image id is a number, where the frame's may have leading zeros.
        by_id = {str(default_image_id(each.id)): each for each in samples} | {each.id: each for each in samples}
        for result in reference:
            if (sample := by_id.pop(result.id, None)) is None:
                unmatched.append(result.id)
                continue
            size = result.size or sample.image_size
            # Without a photo's size, pixels are the input's own.
            outer = size or input_size
            found = replace(result, width=outer.width, height=outer.height).in_unit("normalized")
            trusted.samples.append(replace(sample, image_size=size))
            trusted.detections.append(found[np.argsort(-found.scores, kind="stable")])
        if not trusted.samples:
            theirs = f'ids such as "{unmatched[0]}"' if unmatched else "no frames"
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

    @property
    def has_keypoints(self) -> bool:
        return any(found.keypoints is not None for found in self.detections)

    def compare(self, config: Config, most: int | None = None) -> Agreement:
        """Run a config on the frames. A frame that overflows finds nothing.

        A search gives `most`, to judge by that many best detections and to suppose the cuts that it has yet to find.
        Otherwise a box without a partner is excused only at a threshold or a cap that is stated or plain to see.
        """
        scores = np.sort(np.concatenate([found.scores for found in self.detections]))
        if most and len(scores) > most and (floor := float(scores[-most]) * (1 - 1e-3)) > config.nms.score_threshold:
            best = ReferenceFrames(self.samples, [found[found.scores > floor] for found in self.detections])
            return best.compare(replace(config, nms=replace(config.nms, score_threshold=floor)), len(scores))
        pipeline = Pipeline(replace(config, output=replace(config.output, coordinates="normalized")))
        found = []
        for sample in self.samples:
            try:
                found.append(pipeline.run(sample.arrays(config), sample.image_size))
            except DetcliError:
                found.append(Detections.empty())
        # A wrong threshold can let through tens of thousands, of which a few are enough to show it.
        found = [ours[: 2 * len(theirs) + 50] for ours, theirs in zip(found, self.detections, strict=True)]
        stated = None if most else (Cuts(), Cuts(config.nms.score_threshold, cap=config.nms.max_detections))
        return _with_keypoints(match(self.detections, found, stated=stated), self.detections, found)


def _with_keypoints(agreement: Agreement, theirs: Sequence[Detections], ours: Sequence[Detections]) -> Agreement:
    """Where both sides have keypoints, a pair's IoU is at most 1 less their mean distance, as a share of its box."""
    a, b = ([each.keypoints for each in side if len(each) and each.keypoints is not None] for side in (theirs, ours))
    if sum(map(len, a)) < sum(map(len, theirs)) or not (a and b):
        return agreement
    if a[0].shape[1] != b[0].shape[1]:
        return replace(agreement, ious=0 * agreement.ious)
    wanted, found = np.concatenate(a)[agreement.match.a, :, :2], np.concatenate(b)[agreement.match.b, :, :2]
    sides = to_cxcywh(np.concatenate([each.xyxy for each in theirs])[agreement.match.a])[:, None, 2:]
    errors = (abs(wanted.clip(0, 1) - found.clip(0, 1)) / np.maximum(sides, 1e-3)).mean(axis=(1, 2))
    return replace(agreement, ious=np.minimum(agreement.ious, 1 - errors.clip(max=1)))


def mismatch(agreement: Agreement) -> float:
    """Return one number for how far results are from the reference; 0 where they are the same."""
    faults = agreement.lost + agreement.new + agreement.borderline / 2
    if not agreement.matched:
        return 3.0  # more than any that has a match
    errors = np.mean(1 - agreement.ious) + np.mean(abs(agreement.score_errors))
    return float(faults / (faults + agreement.matched) + errors)


def reaches(agreement: Agreement, share: float) -> bool:
    """Whether this share of the detections is found again, with this mean IoU."""
    return bool(agreement.rate >= share and agreement.ious.mean() >= share)


def reproduces(agreement: Agreement) -> bool:
    """Whether the results are the reference's, but for another framework's arithmetic."""
    return not agreement.lost + agreement.new and mismatch(agreement) < thresholds.OTHER_ARITHMETIC
