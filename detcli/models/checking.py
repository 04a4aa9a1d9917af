"""A config that someone wrote, against the model's own tail."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from msgspec.structs import replace

from detcli.config.changes import plain
from detcli.config.flow import flow
from detcli.config.schema import Config, Nms
from detcli.core.arrays import Array, sigmoid, softmax
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, draft_of, lookup
from detcli.importers.notes import Note
from detcli.importers.saving import config_of
from detcli.models.proof import Proof, Prover
from detcli.models.tail.oracle import Oracle
from detcli.models.tail.reference import Reference
from detcli.models.tail.rows import IN_PIXELS, Quantity, Rows
from detcli.models.tail.tail import are_probabilities
from detcli.models.tail.verifying import Difference, checking_samples, compare_on_outputs, verify
from detcli.readers.anchors import load_anchors
from detcli.verdict import Verdict

_ASSUMED_KEYS = ("scores.background", "scores.combine")  # where the graph leaves them open, the config's own stand
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"none": np.asarray, "sigmoid": sigmoid, "softmax": softmax}


def check_config(prover: Prover, config: Config) -> Proof:
    """Compare every row that a config gives with the tail's. Its tensors have the model's own names and layouts.

    The proof's draft is the model's own config for those tensors.
    """
    names = [tensor.name or "" for tensor in config.tensors.all()]
    faults = _size_and_scales(prover, config)
    if prover.oracle is None:
        return _check_activation(prover, config, names, faults)
    own = prover.config_for(names)
    if own.draft is None:
        return replace(own, findings=faults + own.findings)
    try:
        found = _differences(prover, config, own.draft, names)
    except DetcliError as error:
        faults.append(Note("rows_differ", f"the config cannot read the model's tensors: {error.message}"))
        found = {}
    faults += [_row_fault(quantity, difference) for quantity, difference in found.items() if not difference.is_allowed]
    choices = [] if faults else _other_choices(prover, config, own.draft)
    verdict: Verdict = "likely" if choices and own.verdict == "verified" else own.verdict
    if faults:
        verdict = "wrong" if own.verdict == "verified" else "doubtful"
    differences = {quantity: difference.largest for quantity, difference in found.items()}
    return replace(own, verdict=verdict, differences=differences, findings=[*faults, *choices, *own.findings])


def _size_and_scales(prover: Prover, config: Config) -> list[Note]:
    faults = []
    if config.model.input_size != prover.size:
        message = f"model.input_size is {config.model.input_size}, but the model's input is {prover.size}."
        faults.append(Note("size_differs", message))
    for tensor in config.tensors.all():
        stated, own = tensor.quantization, prover.quantization(tensor.name or "")
        if stated and own:
            is_same_type = stated.dtype in (None, own.dtype)
            if not (is_same_type and stated.zeros == own.zeros and np.allclose(stated.scales, own.scales, 1e-5, 0)):
                message = f"{tensor.title} is {own.dtype} with the scale {own.scale:.8g} and zero point {own.zero}."
                faults.append(Note("scale_differs", f"in the model, {message}", {"tensor": tensor.name}))
    return faults


def _differences(prover: Prover, config: Config, own: Draft, names: Sequence[str]) -> dict[Quantity, Difference]:
    oracle, anchors = prover.oracle, load_anchors(config)
    assert oracle
    config = replace(config, scores=replace(config.scores, class_offset=lookup(own.tree, "scores.class_offset") or 0))
    if any(name in prover.tail.finished for name in names):
        outputs = prover.tail.finish(prover.tail.probe(0))
        return compare_on_outputs(Rows(config, anchors, outputs), Rows.of(own, outputs), outputs)
    if assumed := [key for key in _ASSUMED_KEYS if key in oracle.reference.draft.unknown]:
        draft = deepcopy(oracle.reference.draft)
        draft.override({key: lookup(plain(config), key) for key in assumed})
        oracle = Oracle(prover.tail, prover.tracer, replace(oracle.reference, draft=draft))
    samples = checking_samples(oracle, names)
    return verify(oracle, Rows(config, anchors, samples[0].arrays), samples)


def _row_fault(quantity: Quantity, difference: Difference) -> Note:
    name, fields = quantity.replace("_", " "), {"part": quantity, "difference": difference.largest}
    if difference.largest is None:
        return Note("rows_differ", f"the config does not give the model's rows and columns of {name}.", fields)
    amount = f"{difference.largest:.3g}{' pixels' if quantity in IN_PIXELS else ''}"
    return Note("rows_differ", f"the config's {name} differ from the model's own, by up to {amount}.", fields)


def _other_choices(prover: Prover, config: Config, own: Draft) -> list[Note]:
    """A config may number the classes or suppress in another way than the model. It then does not reproduce it."""
    selection, keys = prover.selection, ["scores.class_offset"]
    if selection and "nms" not in own.unknown and prover.tail.knows(config.tensors.all()[0].name or ""):
        keys += ["scores.objectness_threshold", *(f"nms.{key}" for key in Nms.__struct_fields__)]
        if not selection.has_threshold:
            keys.remove("nms.score_threshold")
    ours, theirs = as_written(plain(config)), as_written(plain(config_of(own)))
    differing = {key: lookup(theirs, key) for key in keys if lookup(ours, key) != lookup(theirs, key)}
    return [
        Note("setting_differs", f"in the model, {key} is {flow(value)}.", {"key": key, "value": value})
        for key, value in differing.items()
    ]


def as_written(tree: Any) -> Any:
    """Return a tree with each number as the shortest text for its float32, as a config's file has it."""
    if isinstance(tree, dict):
        return {key: as_written(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [as_written(value) for value in tree]
    return float(str(np.float32(tree))) if isinstance(tree, float) else tree


def _check_activation(prover: Prover, config: Config, names: list[str], faults: list[Note]) -> Proof:
    """A graph without a decode still shows which values share a row, and whether scores are probabilities."""
    unproven = prover.config_for(names)
    if all(map(prover.tail.knows, names)) and prover.tail.heads:
        reference = Reference(draft_of(config), {name: (prover.tail.own_name(name), None) for name in names})
        try:
            faults += _score_faults(Oracle(prover.tail, prover.tracer, reference))
        except DetcliError as error:
            faults.append(Note("rows_differ", f"the config cannot read the model's tensors: {error.message}"))
    return replace(unproven, verdict="wrong" if faults else "doubtful", findings=faults + unproven.findings)


def _score_faults(oracle: Oracle) -> list[Note]:
    """Where the tail ends in probabilities, the config's class scores must be among them."""
    tail, config = oracle.tail, oracle.rows.config
    ends = [tail.wide[part.name].take(part.places[:, part.columns("scores")]) for part in oracle.parts(tail.ends)]
    own = np.concatenate([values.ravel() for values in ends])
    if not own.size or not are_probabilities(own):
        return []
    stored = oracle.rows.stored(oracle.reference.view(tail.wide))["scores"]
    found = _ACTIVATIONS[config.scores.activation](stored)
    if own.size != found.size or np.allclose(np.sort(found.ravel()), np.sort(own), atol=1e-4):
        return []
    message = f"with scores.activation {config.scores.activation}, the scores are not the model's own probabilities."
    return [Note("rows_differ", message, {"part": "scores"})]
