"""An operator's attributes, as `{"operator": ..., "params": {...}}` in JSON or YAML."""

from collections.abc import Callable
from functools import partial

from detcli.config.values import Positive, Size
from detcli.errors import DetcliError, suggest
from detcli.importers import operators
from detcli.importers.attributes import Attributes, fold
from detcli.importers.draft import Draft
from detcli.importers.source import Source

# Each operator's readers, by framework.
_POSTPROCESS: dict[str, Callable[[Attributes], Draft]] = {
    "tflite": partial(operators.detection_postprocess, compat="tflite"),
    "mindspore": partial(operators.detection_postprocess, compat="mindspore"),
}
_DETECTION_OUTPUT: dict[str, Callable[[Attributes], Draft]] = {
    "caffe": operators.caffe_detection_output,
    "openvino": operators.openvino_detection_output,
    "anakin": operators.anakin_detection_output,
    "paddle": operators.paddle_detection_output,
}
_MULTICLASS_NMS: dict[str, Callable[[Attributes], Draft]] = {"paddle": operators.paddle_multiclass_nms}
_OPERATORS = {
    "TFLite_Detection_PostProcess": _POSTPROCESS,
    "DetectionPostProcess": dict(reversed(_POSTPROCESS.items())),
    "DetectionOutput": _DETECTION_OUTPUT,
    "detection_out": _DETECTION_OUTPUT,
    "multiclass_nms": _MULTICLASS_NMS,
    "multiclass_nms2": _MULTICLASS_NMS,
    "multiclass_nms3": _MULTICLASS_NMS,
}
_FRAMEWORK_NAMES = {
    "litert": "tflite",
    "tensorflowlite": "tflite",
    "mindsporelite": "mindspore",
    "paddlepaddle": "paddle",
}
# Attributes that only one framework's DetectionOutput has.
_MARKS = {
    "anakin": ("background_id", "conf_thresh", "nms_thresh", "class_num", "variance_encode_in_target"),
    "paddle": ("background_label", "score_threshold", "box_normalized"),
    "caffe": ("nms_param", "nms_param.nms_threshold", "nms_param.top_k", "nms_param.eta"),
}
_OPENVINO_MARKS = ("clip_before_nms", "clip_after_nms", "decrease_label_id", "input_width", "normalized")
# Where each input's scale and zero point go, under the operator's names and ours.
_QUANTIZED = {
    "tensors.boxes": ("box_encodings", "boxes"),
    "tensors.scores": ("class_predictions", "scores"),
    "anchors": ("anchors",),
}


def import_operator(source: Source, values: object) -> Draft:
    document = Attributes(values, "the file")
    if "operator" not in document or "params" not in document:
        raise DetcliError(
            'expected {"operator": NAME, "params": {...}}, an Ultralytics metadata.yaml or a PaddleDetection '
            "infer_cfg.yml, but this is none of them.",
            "to start from a detcli config, pass it to --preset.",
        )
    name = document.one("operator", str).strip()
    # A suffix may name a variant or a version, as in DetectionOutput-8.
    known = [known for known in _OPERATORS if any(fold(known) == fold(stem) for stem in _stems(name))]
    if not known:
        raise DetcliError(f'the operator "{name}" is not one that detcli imports.', suggest(name, _OPERATORS))
    readers = _OPERATORS[known[0]]
    params = document.child("params")
    params = params.child("detection_output_param") if "detection_output_param" in params else params
    params.place = name
    framework, certain = _framework(document, name, params, list(readers))
    draft = readers[framework](params)
    _add_quantization(draft, params.child("quantization"))
    document.ignore("version", "tags", "suppresses", "note", "seed", "case", "name")
    document.refuse_leftovers()
    draft.header = f"From {source.name}: {name}, by the rules of {framework}."
    if not certain:
        draft.mark("compat", 'these attributes are OpenVINO\'s too; for its rules, add "framework": "openvino".')
    _note_gaps(draft, source.size)
    return draft


def _stems(name: str) -> list[str]:
    return [name, *(name[:at] for at, letter in enumerate(name) if letter in "_-" and at < 40)]


def _framework(document: Attributes, name: str, params: Attributes, choices: list[str]) -> tuple[str, bool]:
    """Return the framework, and whether the file leaves no doubt of it."""
    if "framework" in document:
        given = document.one("framework", str)
        framework = _FRAMEWORK_NAMES.get(fold(given), fold(given))
        if framework not in choices:
            raise DetcliError(f'the framework "{given}" has no operator {name}.', suggest(given, choices))
        return framework, True
    if "caffe" not in choices:
        return choices[0], True
    for framework, marks in _MARKS.items():
        if any(mark in params for mark in marks):
            return framework, True
    if name.startswith("detection_") and "background_label_id" not in params and "confidence_threshold" not in params:
        return "paddle", True
    spelled_by_openvino = params.one("code_type", str, "").lower().startswith("caffe.priorboxparameter.")
    if spelled_by_openvino or any(mark in params for mark in _OPENVINO_MARKS):
        return "openvino", True
    return "caffe", False


def _add_quantization(draft: Draft, given: Attributes) -> None:
    for key, names in _QUANTIZED.items():
        for entry in (entry for name in names for entry in given.children(name)):
            values = {"scale": entry.one("scale", Positive), "zero_point": entry.one("zero_point", int, 0)}
            draft.set(f"{key}.quantization", ({"dtype": entry.one("dtype", str)} if "dtype" in entry else {}) | values)


def _note_gaps(draft: Draft, size: Size | None) -> None:
    """Attributes hold neither the anchors nor, as a rule, the input's size."""
    if "model" not in draft.tree and size is None:
        reason = (
            "the operator does not state it; pass --input-size. It matters for boxes in pixels and for a letterbox."
        )
        draft.assume("model.input_size", {"width": 300, "height": 300}, reason)
    if "anchors" not in draft.tree:
        return
    centred = draft.tree["anchors"]["format"] == "cycxhw"
    name, content = (
        ("anchors.npy", "[N, 4] as y, x, h, w") if centred else ("priors.npy", "[1, 2, 4N] or [N, 4] corners")
    )
    reason = f"the anchors are an input of the operator: save them as {name} ({content}) beside the config"
    draft.expect("anchors.path", name, f"{reason}, or pass --set anchors.path=FILE.")
    if not centred and "variances" not in draft.tree["decode"]:
        draft.mark(
            "anchors.variances",
            "priors of shape [1, 2, 4N] hold theirs; for [N, 4], set this to four numbers or a file, "
            "or they are all 1.",
        )
