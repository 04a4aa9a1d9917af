"""A config against the graph of its model."""

from collections.abc import Sequence

from msgspec.structs import replace

from detcli.config.changes import changes, plain
from detcli.config.loading import build_config
from detcli.config.schema import Config
from detcli.config.tensors import Tensor
from detcli.core.arrays import squeezed_shape
from detcli.errors import DetcliError
from detcli.frames.sampler import Sampler
from detcli.guess.checks.findings import Finding, Fix, Severity
from detcli.guess.tensors.views import Shape
from detcli.importers.notes import Note
from detcli.importers.saving import config_of
from detcli.models.checking import as_written, check_config
from detcli.models.fitting.drafts import FITTED_SECTIONS
from detcli.models.graphs.loading import load_graph
from detcli.models.network import photo_input
from detcli.models.proof import Proof, Prover
from detcli.readers.names import match_names
from detcli.readers.tensors.wanted import Wanted
from detcli.verdict import Verdict

_DIFFERENCES = ("rows_differ", "size_differs", "scale_differs", "inexpressible")
_HELD_BY_GRAPH = (*FITTED_SECTIONS, "masks.count", "model.input_size", "nms.clip")
_OF_FILES = (".shape", ".dtype", ".ignore")  # keys about the dump, and not the model
_BY_ROLE = (
    "the config's tensors do not have the model's names or shapes. They are taken for the model's tensors of the same "
    "roles, so their order and layout are not checked against it."
)
_NO_TENSORS = "the config's tensors are not among the model's, by name or by role. `detcli inspect MODEL` lists those."


def check_against_model(config: Config, path: str, has_dump: bool) -> tuple[Verdict, list[Finding]]:
    prover = Prover(path, photo_input(load_graph(path).inputs).size or config.model.input_size)
    shapes = _dumped_shapes(config) if has_dump else [tensor.shape for tensor in config.tensors.all()]
    named, notes = _by_name(prover, config, shapes), []
    if named is None:
        named, notes = _by_role(prover, config), [Note("not_checked", _BY_ROLE)]
    if named is None:
        return "doubtful", [Finding("warning", "other_model", _NO_TENSORS)]
    proof = check_config(prover, named)
    findings = [_finding(note, proof.verdict) for note in (*proof.findings, *notes)]
    if proof.verdict == "wrong" and (fix := _fix(named, proof, has_names=not notes)):
        findings[0] = replace(findings[0], fix=fix)
    return "likely" if notes and proof.verdict == "verified" else proof.verdict, findings


def _dumped_shapes(config: Config) -> list[Shape | None]:
    try:
        return [array.shape for array in Sampler(config.input, count=1).stacks(Wanted.of(config))[0].arrays(config)]
    except DetcliError:  # the check of the dump says why
        return [tensor.shape for tensor in config.tensors.all()]


def _with_tensors(config: Config, tensors: list[Tensor]) -> Config:
    roles: dict[str, tuple[Tensor, ...]] = {}
    for (role, _), tensor in zip(config.tensors.by_role(), tensors, strict=True):
        roles[role] = (*roles.get(role, ()), tensor)
    return replace(config, tensors=replace(config.tensors, **roles))


def _by_name(prover: Prover, config: Config, shapes: Sequence[Shape | None]) -> Config | None:
    """Return the config with the model's spelling of its names, if it reads the tensors as the model gives them."""
    tail, tensors = prover.tail, config.tensors.all()
    found = match_names([*prover.graph.roles, *prover.graph.tensors], [tensor.name or "" for tensor in tensors])
    own = {name: spelling for spelling, name in found.items()}
    for tensor, shape in zip(tensors, shapes, strict=True):
        if (name := own.get(tensor.name or "")) is None or tensor.byte_strides or tensor.grid:
            return None
        if shape and tail.knows(name):
            expected = tail.wide[tail.own_name(name)].squeeze().shape
            if squeezed_shape(shape)[-len(expected) :] != expected:  # a stack has one more axis
                return None
    return _with_tensors(config, [replace(tensor, name=own[tensor.name or ""]) for tensor in tensors])


def _by_role(prover: Prover, config: Config) -> Config | None:
    """Return the config with the tensors of the first cut that has the same roles. Its own scales stay."""
    given = config.tensors.by_role()
    for proof in (prover.cut(), prover.config_for(prover.outputs)):
        own = config_of(proof.draft).tensors.by_role() if proof.draft else []
        if [role for role, _ in own] == [role for role, _ in given]:
            pairs = zip(own, given, strict=True)
            return _with_tensors(
                config, [replace(ours, quantization=theirs.quantization) for (_, ours), (_, theirs) in pairs]
            )
    return None


def _finding(note: Note, verdict: Verdict) -> Finding:
    severity: Severity = "error" if verdict == "wrong" and note.code in _DIFFERENCES else "warning"
    return Finding(severity, note.code, note.message, None, note.fields)


def _fix(config: Config, proof: Proof, has_names: bool) -> Fix:
    """Return the model's own settings. A table of anchors cannot be typed, so `init --from` must write that."""
    if proof.draft is None or proof.draft.arrays:
        return {}
    ours, theirs = (build_config(as_written(plain(each))) for each in (config, config_of(proof.draft)))
    fix = {key: value for key, value in changes(ours, theirs).items() if key.startswith(_HELD_BY_GRAPH)}
    return {key: value for key, value in fix.items() if not key.endswith(_OF_FILES) and (key != "tensors" or has_names)}
