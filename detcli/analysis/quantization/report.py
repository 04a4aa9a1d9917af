"""Judges two dumps as a whole. To find the cause it takes each tensor from B in turn, and measures what that does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from detcli.analysis.compare.accuracy import Accuracy
from detcli.analysis.compare.aligning import Aligned, Both, Side
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.report import Comparison, Judged, compare
from detcli.analysis.evaluate.truth import GroundTruth
from detcli.analysis.evaluate.variants import Aps, Variants
from detcli.analysis.quantization.causes import Evidence, Finding, diagnose
from detcli.analysis.quantization.dumps import Dump, DumpPair, FramePair
from detcli.analysis.quantization.effects import Change, effect, visible
from detcli.analysis.quantization.reading import Reader
from detcli.analysis.quantization.values import Field, Sums
from detcli.analysis.result_sets import config_difference, stated_cuts
from detcli.analysis.spool import Spool
from detcli.config.overrides import to_plain
from detcli.config.schema import Config, Model
from detcli.core.arrays import Array
from detcli.core.detections import Detections
from detcli.errors import DetcliError
from detcli.frames.sizes import ImageSizes
from detcli.models.graphs.loading import is_model
from detcli.readers.results.runs import FailedFrame


class TensorReport(Change, frozen=True, kw_only=True):
    """The counts are for A with this one tensor taken from B. The errors are of real values."""

    name: str  # in B
    roles: list[str]
    dtype: str  # in B
    rms_error: float
    max_error: float
    saturated: float | None  # the share of B's values at either end of its range; None if it is not quantised
    clipped: float | None  # the share of A's values beyond that range
    AP_loss: Aps


class Costs(msgspec.Struct, frozen=True, kw_only=True):
    agree: bool  # the whole keeps to its limits, and no tensor is at fault
    comparison: Comparison  # of the whole
    frames: int
    detections: int  # in A, from MIN_SCORE up
    findings: list[Finding]  # the one that changes most detections first
    tensors: list[TensorReport]
    all_tensors: Change
    AP_a: Aps
    AP_b: Aps
    failed: list[FailedFrame]
    notes: list[str]
    warnings: list[str]


def compare_dumps(
    a: str,
    b: str,
    config: Config,
    limits: Limits,
    truth: GroundTruth | None = None,
    subset: bool = False,
    keeps_resize: bool = False,
) -> tuple[Costs, Judged]:
    """`a` may be the float model; see `FloatRun`. With `subset`, the frames that a dump lacks are left out."""
    config, run = replace(config, output=replace(config.output, coordinates="pixels")), None
    board = Dump(b, config)
    if is_model(a):
        from detcli.analysis.quantization.float_run import FloatRun

        run = FloatRun(a, board, config, keeps_resize)
    pair, notes = DumpPair(run or Dump(a, config), board, config), []
    if _integers(pair.sample[0].a) > _integers(pair.sample[0].b):
        pair.swap()
        notes.append(f"{a} is the quantised dump, so it is called B here, and {b} is A.")
    study, failed = _Study(config, run.feeding.model if run else config.model, pair, truth), []

    def fail(frame_id: str, error: DetcliError) -> None:
        failed.append(FailedFrame(frame_id, error.message, error.hint))

    for frame in pair.frames(fail):
        try:
            study.add(frame)
        except DetcliError as error:
            fail(frame.id, error)
    if not study.frames:
        raise DetcliError(f"every frame fails; the first: {failed[0].error}", failed[0].hint)

    ap = study.average_precisions()
    skipped = len(study.variants.pairing.skipped) if study.variants and not subset else 0
    accuracy = Accuracy(a=ap["a"], b=ap["b"], frames_without_annotations=skipped) if truth else None
    judged = compare(study.whole([frame.id for frame in failed], subset), limits, accuracy)
    measured = [study.conclude(index, ap) for index in range(len(config.tensors.all()))]
    findings = list(run.findings(judged.is_harmed)) if run else []  # these spoil every tensor, so they stand alone
    findings = findings or [*_misplaced(pair, config), *diagnose([each for _, each in measured], judged.is_harmed)]
    costs = Costs(
        agree=judged.report.agree and not findings,
        comparison=judged.report,
        frames=study.frames,
        detections=study.detections,
        findings=findings,
        tensors=[report for report, _ in measured],
        all_tensors=study.effect("b")[0],
        AP_a=ap["a"],
        AP_b=ap["b"],
        failed=failed,
        notes=[*notes, *_renamed(pair)],
        warnings=[
            *(run.warnings if run else ()),
            *study.a.notes,
            *study.b.notes,
            *_cautions(pair, study),
            *judged.report.warnings,
        ],
    )
    return costs, judged


def _integers(arrays: Sequence[Array]) -> int:
    return sum(array.dtype.kind in "iu" for array in arrays)


class _Study:
    """A variant of a frame is "a", "b", a tensor's index for A with that tensor from B, or ("clipped", index)."""

    def __init__(self, config: Config, model_a: Model, pair: DumpPair, truth: GroundTruth | None) -> None:
        self.a, self.b = Reader(replace(config, model=model_a), pair, pair.a), Reader(config, pair, pair.b)
        self.frames = self.detections = 0
        self._whole: Spool[Both] = Spool()
        self._changed: dict[object, Spool[Both]] = defaultdict(Spool)  # A, and each variant
        self._cuts = stated_cuts(self.a.pipeline.config.nms, self.a.pipeline.labels)
        self.variants = Variants(truth) if truth else None
        self._pair, self._sizes = pair, ImageSizes(config.input)
        self._fields: list[dict[str, Field]] = [defaultdict(Field) for _ in self.b.tensors]

    def add(self, frame: FramePair) -> None:
        size = self._sizes.lookup(frame.id)
        size = self.variants.size(frame.id, size) if self.variants else size
        extent = size or self.a.pipeline.config.model.input_size

        def detect(reader: Reader, arrays: Sequence[Array]) -> Detections:
            found = reader.pipeline.run(arrays, extent)
            return found if found.masks is None else replace(found, masks=found.masks.coded())

        found: dict[object, Detections] = {"a": detect(self.a, frame.a), "b": detect(self.b, frame.b)}
        floats = [
            array
            if array.dtype.kind == "f" or self.a.tensors[index].is_list
            else self.a.as_floats(frame.a, index, self.a.fields(frame.a, index))
            for index, array in enumerate(frame.a)
        ]
        for index, array in enumerate(frame.b):
            found[index] = detect(self.b, [*floats[:index], array, *floats[index + 1 :]])
            if (clipped := self._compare_values(frame, index)) is not None:
                found["clipped", index] = detect(self.b, [*floats[:index], clipped, *floats[index + 1 :]])
        if self.variants:
            self.variants.add(frame.id, size, {key: each for key, each in found.items() if not isinstance(key, tuple)})
        reference = visible(found["a"])
        for variant, detections in found.items():
            if variant != "a":
                self._changed[variant].append(Both(frame.id, reference, visible(detections), None))
        self._whole.append(Both(frame.id, found["a"], found["b"], (extent.width, extent.height)))
        self.frames += 1
        self.detections += len(reference)

    def whole(self, failed: list[str], subset: bool) -> Aligned:
        """Return both dumps' own detections. A frame that only one has is listed, but not processed."""
        sides: dict[Side, Dump] = {} if subset else {"A": self._pair.a, "B": self._pair.b}
        for side, dump in sides.items():
            for frame_id in self._pair.only_in(dump):
                self._whole.append(Both(frame_id, Detections.empty(), Detections.empty(), None, only_in=side))
        labels = self.a.pipeline.labels
        return Aligned(
            unit="pixels",
            frames=self._whole,
            names={at - labels.offset: name for at, name in enumerate(labels.names) if name},
            cuts=(self._cuts, self._cuts),
            failed=[] if subset else failed,
            input_size=self.a.pipeline.config.model.input_size,
        )

    def effect(self, variant: object) -> tuple[Change, int]:
        return effect(self._changed[variant], self._cuts)

    def _compare_values(self, frame: FramePair, index: int) -> Array | None:
        """Measure one tensor. Return A's, clipped to B's range, if that changes it."""
        a, b, levels = self.a.fields(frame.a, index), self.b.fields(frame.b, index), self.b.levels(frame.b, index)
        tiles = ((role, pair) for role in a for pair in zip(a[role], b[role], strict=True))
        clipped = [self._fields[index][role].add(*pair, levels[role]) for role, pair in tiles]
        if not any(clipped):
            return None
        limited = {role: [tile.clip(own.low, own.high) for tile in a[role]] for role, own in levels.items() if own}
        return self.a.as_floats(frame.a, index, limited)

    def average_precisions(self) -> dict[object, Aps]:
        return self.variants.score(self.a.pipeline.labels) if self.variants else defaultdict(dict)

    def conclude(self, index: int, ap: dict[object, Aps]) -> tuple[TensorReport, Evidence]:
        fields, stored = self._fields[index], self._pair.sample[0].b[index]
        change, slightly_altered = self.effect(index)
        whole = sum((field.all for field in fields.values()), Sums())
        count, quantised = max(whole.count, 1), any(field.step for field in fields.values())
        tensor, names = self.b.tensors[index], [name or "" for name in self._pair.names(self._pair.b)]
        alike = [at for at, other in enumerate(self.b.tensors) if other.quantization == tensor.quantization]
        evidence = Evidence(
            tensor=tensor,
            name=names[index] or tensor.title.strip('"'),
            same_scale=next((names[at] for at in alike if at != index and tensor.quantization), None),
            is_integer=stored.dtype.kind != "f",
            fields=fields,
            change=change,
            by_clipping=self.effect(("clipped", index))[0],
            slightly_altered=slightly_altered,
            detections=self.detections,
        )
        report = TensorReport(
            *msgspec.structs.astuple(change),
            name=evidence.name,
            roles=list(fields),
            dtype=stored.dtype.name,
            rms_error=whole.error,
            max_error=max(field.largest_error for field in fields.values()),
            saturated=1 - sum(field.inside.count for field in fields.values()) / count if quantised else None,
            clipped=sum(field.clipped for field in fields.values()) / count if quantised else None,
            AP_loss={kind: value - ap[index][kind] for kind, value in ap["a"].items()},
        )
        return report, evidence


def _misplaced(pair: DumpPair, config: Config) -> Iterator[Finding]:
    """Yield the tensors that the config cannot read in one dump. They were put right before they were measured."""
    if pair.follower.counterparts:  # those of a model, whose tensors the config is not meant to read
        if pair.is_read_rightly is False:
            message = "The config does not decode these tensors as the model's graph does. Write it again: "
            yield Finding("", "config", f"{message}detcli init --from {pair.a.path} --tensors {pair.b.path} ...")
        return
    side = "A" if pair.follower is pair.a else "B"
    described = zip(config.tensors.all(), pair.counterparts, pair.follower.names, pair.follower_shapes, strict=True)
    for (tensor, counterpart, picked, shape), array in zip(described, pair.sample[0].a, strict=True):
        name = counterpart.name
        if picked not in (None, name):
            message = f'In {side}, {tensor.title} is in the array "{name}", but the config reads it from "{picked}".'
            yield Finding(name, "swapped", f"{message} Check the order of that model's outputs.")
        if counterpart.twin.is_rearranged and (picked or not pair.is_read_rightly):
            message = (
                f'"{name}" is in another layout in {side}: {counterpart.describe(shape, array.shape, tensor.layout)}. '
                "The figures below are for its values put back in order."
            )
            yield Finding(name, "layout", message)


def _renamed(pair: DumpPair) -> Iterator[str]:
    names = zip(pair.names(pair.a), pair.names(pair.b), strict=True)
    pairs = [f'"{b}" is A\'s "{a}"' for a, b in names if a and b and a != b]
    if pairs and None in pair.follower.names and not pair.a.is_model:  # a board's files never have a model's names
        yield f"the names differ, so tensors were paired by size and values. In B, {', '.join(pairs)}."


def _cautions(pair: DumpPair, study: _Study) -> Iterator[str]:
    a, b = pair.a.own_config, pair.b.own_config
    if a and b and (difference := config_difference(to_plain(a), to_plain(b))):
        yield difference
    if study.variants:
        if skipped := study.variants.pairing.skipped:
            yield f"the AP leaves out the frames without annotations: {len(skipped):,}."
        yield from study.variants.warnings
