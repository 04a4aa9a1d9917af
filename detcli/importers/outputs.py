"""A model that states no post-processing, only its input and outputs. The recipe is left to the guesser."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from detcli.config.overrides import Tree
from detcli.config.schema import Model
from detcli.config.values import Size
from detcli.errors import DetcliError
from detcli.importers.draft import Draft, Output, tensor_entries
from detcli.importers.source import Source, size_of
from detcli.readers.label_sets import LABEL_SETS
from detcli.readers.labels import likely_offset, load_labels

T = TypeVar("T", bound=Hashable)

_MOVES = {"concat", "concatenation", "reshape", "transpose", "flatten", "squeeze", "unsqueeze", "identity", "cast"}
_MOVES |= {"quantize", "dequantize", "quantizelinear", "dequantizelinear", "convert", "result", "permute"}
_SQUASHES = {"sigmoid", "logistic", "softmax"}
_LINEAR = {"conv", "conv_2d", "depthwise_conv_2d", "convolution", "add", "gemm", "matmul", "fully_connected"}


def image_size(shape: Sequence[int | None]) -> Size | None:
    """Return the size in an input's shape, whose channels are first or last."""
    if len(shape) not in (3, 4):
        return None
    first, second, third = shape[-3:]
    return size_of(second, first) if third in (1, 3, 4) else size_of(third, second)


def is_squashed(tensor: T, producer: Callable[[T], tuple[str, Sequence[T]]]) -> bool | None:
    """Say whether a sigmoid or softmax leads to an output, or only linear layers do; None if neither is sure.

    `producer` gives the kind of operator that writes a tensor, and that operator's inputs.
    """
    pending, seen, ends = [tensor], {tensor}, set()
    while pending:
        kind, inputs = producer(pending.pop())
        if (kind := kind.lower()) not in _MOVES:
            ends.add(kind)
            continue
        fresh = set(inputs if kind.startswith("concat") else inputs[:1]) - seen
        pending += fresh
        seen |= fresh
    return True if ends & _SQUASHES else False if ends and ends <= _LINEAR else None


def outline(source: Source, size: Size, outputs: Sequence[Output]) -> Draft:
    """Return a draft without a `decode`, which lists every output under `tensors.fused`."""
    if not outputs:
        raise DetcliError("the model has no outputs.")
    entries = [{"name": output.name} | output.stored for output in outputs]
    listing = "".join(f"\n  {output.title}" for output in outputs)
    draft = Draft(tree={}, header=f"From {source.name}, which states no post-processing. Its outputs:{listing}")
    draft.set("model.input_size", size)
    draft.set("tensors.fused", entries)
    draft.outputs = tuple(outputs)
    return draft


def apply_outline(draft: Draft, base: Draft) -> None:
    """Put what the model's file states into a recipe that was found for its outputs."""
    if "labels" in base.tree["model"]:
        draft.tree["model"].pop("label_offset", None)
    for key, value in base.tree["model"].items():
        draft.override({f"model.{key}": value})
    outputs = {output.name: output for output in base.outputs}
    for key, entry in tensor_entries(draft.tree):
        output = outputs.get(entry.get("name", ""))
        if output and output.quantization:
            draft.override({f"{key}.quantization": output.quantization})
        if output and output.squashed is not None and key.startswith(("tensors.scores", "tensors.fused")):
            _apply_squashing(draft, output.squashed)
    draft.header = "\n".join(dict.fromkeys(f"{base.header}\n{draft.header}".strip().split("\n")))
    draft.warnings += [warning for warning in base.warnings if warning not in draft.warnings]


def _apply_squashing(draft: Draft, squashed: bool) -> None:
    """The graph settles only what a dump's values have not."""
    if "scores.activation" not in draft.unknown:
        return
    scores = draft.tree.get("scores") or {}
    if squashed:
        draft.override({"scores.activation": "none"})
        draft.comments["scores.activation"] = "the model applies it"
        return
    usual = "softmax" if scores.get("background") is not None else "sigmoid"
    activation = usual if scores.get("activation", "none") == "none" else scores["activation"]
    draft.assume(
        "scores.activation", activation, "the model ends in logits, but does not say which function they are for"
    )


def label_settings(names: Sequence[str], classes: Sequence[int] = ()) -> Tree:
    """Return the `model` keys for a model's own labels; a built-in set where they are one, for its category ids."""
    labels = load_labels(Model(input_size=Size(1, 1), labels=tuple(names)))
    offset = likely_offset(labels, classes, {}) or 0
    source: object = list(names)
    for name, (builtin, _) in LABEL_SETS.items():
        skipped = len(names) - len(builtin)  # a background's line
        if 0 <= skipped <= offset and labels.names[skipped:] == builtin:
            source, offset = name, offset - skipped
    return {"labels": source} | ({"label_offset": offset} if offset else {})
