"""Real and made-up cases as `init --tensors` meets them: tensors under meaningless names, results as JSON Lines."""

import json

import numpy as np

from detcli import Postprocessor
from detcli.config.loading import build_config, override
from detcli.config.schema import Input
from detcli.frames.results import read_results
from detcli.frames.sampler import Sample
from detcli.guess.facts import Facts
from detcli.guess.init import guess
from detcli.guess.init.init import review
from detcli.guess.known import presets as presets_by_name
from detcli.guess.reference.frames import ReferenceFrames
from detcli.matching.pairs import iou

from tests.support import CASES, case_expected, case_frames, synthetic

SSD_QUANTIZATION = {
    "tensors.boxes.quantization": {"scale": 0.079027876, "zero_point": 191},
    "tensors.scores.quantization": {"scale": 0.00390625, "zero_point": 0},
}
# Each case's input size, what else must be given, and its expected results.
REAL_CASES = {
    "ssd-mobilenet-v1": ("300x300", SSD_QUANTIZATION, "expected_fast.json"),
    "ultraface-rfb-320": ("320x240", {}, "expected.json"),
    "yolox-nano": ("416x416", {}, "expected_class_agnostic.json"),
    "blazeface-short": ("128x128", {}, "expected.json"),
    "caffe-yufacedetectnet": ("320x240", {}, "expected.json"),
    "openvino-face-0004": ("300x300", {}, "expected.json"),
}


def guess_config(overrides, input, reference=None, presets=None):
    """`presets` are the names of those that may be candidates; by default, all."""
    known = {name: config for name, config in presets_by_name().items() if presets is None or name in presets}
    draft = guess.guess_config(facts := Facts.of(None, overrides), input, reference, known)
    if not reference:
        review(draft, input, lambda key: not facts.states(key))
    return draft


def write_renamed(case, folder):
    """Write a case's frames with their tensors renamed and in the other order."""
    folder.mkdir(parents=True)
    for frame, tensors in case_frames(case).items():
        np.savez(
            folder / f"{frame}.npz", **{f"out{at}": tensors[name] for at, name in enumerate(sorted(tensors)[::-1])}
        )
    return folder


def write_reference(case, name, path, frames=None):
    """Write a case's expected results, or those of its first frames, as JSON Lines."""
    expected = case_expected(case, name)
    with open(path, "w") as file:
        for frame, found in list(expected["images"].items())[:frames]:
            rows = zip(found["boxes"], found["scores"], found["classes"], strict=True)
            detections = [{"box": box, "score": score, "class_id": int(class_id)} for box, score, class_id in rows]
            size = {"width": found["width"], "height": found["height"]}
            print(json.dumps({"id": frame, **size, "unit": expected["box_unit"], "detections": detections}), file=file)
    return path


class RealCase:
    """A real case in a folder, to guess its config and to judge that by the framework's own results."""

    def __init__(self, case, folder):
        self.case, self.folder = case, folder
        self.size, self.facts, self.expected = REAL_CASES[case]
        self.input = Input(path=(str(write_renamed(case, folder / "raw")),), sizes=str(CASES / case / "sizes.json"))
        self.results = list(read_results(write_reference(case, self.expected, folder / "all.jsonl")))
        self.samples = [Sample(each.id, dict(np.load(folder / "raw" / f"{each.id}.npz"))) for each in self.results]

    def guess(self, presets=None, give_size=True, reference_frames=0):
        overrides = self.facts | ({"model.input_size": self.size} if give_size else {})
        reference = write_reference(self.case, self.expected, self.folder / "some.jsonl", reference_frames)
        self.draft = guess_config(overrides, self.input, str(reference) if reference_frames else None, presets)
        return build_config(self.draft.tree)

    def agreement(self, config):
        return ReferenceFrames.of(self.samples, self.results, config.model.input_size).compare(config)

    def best_overlaps(self, config):
        """Return, for each expected box that scores over 0.5, its best IoU with one of the config's, of any class."""
        postprocess, overlaps = (
            Postprocessor(override(config, {"nms.score_threshold": min(config.nms.score_threshold, 0.5)})),
            [],
        )
        for sample, result in zip(self.samples, self.results, strict=True):
            wanted, found = result.in_unit("pixels"), postprocess(sample.tensors, result.size)
            overlaps += list(iou(wanted.xyxy[wanted.scores > 0.5, None], found.xyxy).max(axis=1, initial=0))
        return np.array(overlaps)


class Planted:
    """A made-up detector's dump in a folder, to guess its config and to judge that by what was planted."""

    def __init__(self, name, folder, frames=6, objects=6, seed=0, **changes):
        self.detector, self.folder = synthetic.make(name, **changes), folder
        self.detector.write(folder, frames, objects, seed)
        self.input = Input(path=(str(folder / "raw"),), sizes=str(folder / "sizes.json"))
        self.results = list(read_results(folder / "reference.jsonl"))
        self.samples = [Sample(each.id, dict(np.load(folder / "raw" / f"{each.id}.npz"))) for each in self.results]

    def guess(self, presets=(), give_size=True, reference=False, **overrides):
        facts = {"model.input_size": "{}x{}".format(*self.detector.size)} if give_size else {}
        if self.detector.quantization:
            facts["tensors.fused"] = [{"name": n, "quantization": q} for n, q in self.detector.quantization.items()]
        path = str(self.folder / "reference.jsonl") if reference else None
        self.draft = guess_config(facts | overrides, self.input, path, presets)
        return build_config(self.draft.tree)

    agreement = RealCase.agreement

    def boxes_agreement(self, config):
        """Return the agreement once what tensors cannot show has been set right."""
        nms = {"method": "regular", "score_threshold": self.detector.threshold, "iou_threshold": self.detector.limit}
        model = {"resize": self.detector.resize, "rounding": "none"}
        return self.agreement(override(config, {"model": model, "nms": nms, "output.clip": False}))
