"""The post-processing operators, each from its own attributes into a config that still lacks anchors and a size."""

from typing import Any

import msgspec

from detcli.config.compat import Compat
from detcli.config.overrides import Tree
from detcli.config.values import Count, Fraction, Positive
from detcli.errors import DetcliError
from detcli.importers.attributes import REQUIRED, Attributes
from detcli.importers.draft import Draft

_CODE_TYPES = {"1": "corner", "2": "center_size", "3": "corner_size", "decode_center_size": "center_size"}
_ONLY_SHOWN = ("visualize", "visualize_threshold", "save_file", "save_output_param")
_PADDLE_BOOKKEEPING = (
    *("op_role", "op_role_var", "op_namescope", "op_callstack", "op_device", "with_quant_attr"),
    *("use_mkldnn", "use_onednn", "return_index", "return_rois_num", "name"),
)
# Old Model Optimizers copied Caffe's resize and save options into the layer.
_CAFFE_RESIDUE = (
    *("pad_mode", "pad_value", "resize_mode", "interp_mode", "prob", "height", "width", "height_scale", "width_scale"),
    *("output_directory", "output_name_prefix", "output_format", "label_map_file", "name_size_file", "num_test_image"),
)


class Selection(msgspec.Struct, kw_only=True):
    """What every kind of DetectionOutput states. A negative background, top_k or keep_top_k means none."""

    background: int
    score_threshold: float
    iou_threshold: float
    top_k: int
    keep_top_k: int
    eta: float = 1.0
    columns: int = 0


def detection_postprocess(attributes: Attributes, compat: Compat) -> Draft:
    """TFLite's TFLite_Detection_PostProcess, and MindSpore Lite's DetectionPostProcess."""
    attributes.ignore("_output_quantized", "_output_types", "_output_shapes", "out_quantized", "format", "input_size")
    attributes.ignore("_support_output_type_float_in_quantized_op")
    regular = attributes.one("use_regular_nms", bool, False)
    nms = {
        "method": "regular" if regular else "fast",
        "score_threshold": attributes.one("nms_score_threshold", float),
        "iou_threshold": attributes.one("nms_iou_threshold", Fraction),
        "max_detections": attributes.one("max_detections", Count),
        "detections_per_class": attributes.one("detections_per_class", Count if regular else int, 100),
        "max_classes_per_detection": attributes.one("max_classes_per_detection", Count, 1),
    }
    if nms["detections_per_class"] < 1:
        del nms["detections_per_class"]
    if "scale" in attributes:  # MindSpore's later form
        scales = dict(zip("hwxy", _four(attributes, "scale"), strict=True))
    else:
        scales = {axis: attributes.one(f"{axis}_scale", Positive) for axis in "yxhw"}
    tree = {
        "version": 1,
        "compat": compat,
        "tensors": {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}},
        "anchors": {"type": "file", "path": None, "format": "cycxhw"},
        "decode": {"type": "center_size", "format": "cycxhw", "scales": scales},
        "scores": {"activation": "none"},
        "nms": nms,
    }
    classes = attributes.one("num_classes", Count)
    draft = Draft(tree=tree, columns=tuple(range(classes, classes + (3 if compat == "mindspore" else 2))))
    draft.skip_columns(1)
    draft.mark(
        "scores.background",
        f"the scores are taken to have {classes + 1} columns, the background first. If they have {classes}, "
        "set background to null and class_offset to 0; --tensors settles it.",
    )
    return draft


def caffe_detection_output(attributes: Attributes) -> Draft:
    attributes.ignore(*_ONLY_SHOWN)
    nested = attributes.child("nms_param")

    def of_nms(name: str, kind: Any, default: float) -> Any:
        """Viewers show nms_param's fields nested, dotted or bare."""
        return nested.one(name, kind, attributes.one(f"nms_param.{name}", kind, attributes.one(name, kind, default)))

    selection = Selection(
        background=attributes.one("background_label_id", int, 0),
        score_threshold=attributes.one("confidence_threshold", float, -3.4e38),
        iou_threshold=of_nms("nms_threshold", Fraction, 0.3),
        top_k=of_nms("top_k", int, -1),
        eta=of_nms("eta", Fraction, 1.0),
        keep_top_k=attributes.one("keep_top_k", int, -1),
        columns=attributes.one("num_classes", int, 0),
    )
    decode = _prior_decode(attributes, "CORNER", "variance_encoded_in_target")
    draft = _detection_output("caffe", selection, decode, "flat")
    if "confidence_threshold" not in attributes:
        draft.comments["nms.score_threshold"] = "the layer has no confidence_threshold, so every score passes"
    return draft


def openvino_detection_output(attributes: Attributes, normalized_by_default: bool = False) -> Draft:
    attributes.ignore(*_ONLY_SHOWN, *_CAFFE_RESIDUE, "objectness_score")  # the last acts only with five inputs
    keep_top_k = attributes.several("keep_top_k", int) or [attributes.one("keep_top_k", int)]
    selection = Selection(
        background=attributes.one("background_label_id", int, 0),
        score_threshold=attributes.one("confidence_threshold", float, 0.0),
        iou_threshold=attributes.one("nms_threshold", Fraction),
        top_k=attributes.one("top_k", int, -1),
        keep_top_k=keep_top_k[0],
        columns=attributes.one("num_classes", int, 0),
    )
    decode = _prior_decode(attributes, "CORNER", "variance_encoded_in_target")
    draft = _detection_output("openvino", selection, decode, "flat")
    if attributes.one("eta", float, 1.0) != 1:
        draft.warn("unsupported", "OpenVINO ignores the layer's eta, and so does this config; nms.eta would apply it.")
    if attributes.one("clip_before_nms", bool, False) | attributes.one("clip", bool, False):
        draft.set("nms.clip", True)
    if attributes.one("clip_after_nms", bool, False):
        draft.set("output.clip", True)
    if attributes.one("decrease_label_id", bool, False):
        _decrease_label_id(draft, selection)
    size = {side: attributes.one(f"input_{side}", Count, 1) for side in ("width", "height")}
    if not attributes.one("normalized", bool, normalized_by_default):
        draft.set("anchors.unit", "pixels", "normalized is false: a prior is a batch index and four pixel corners")
        draft.set("model.input_size", size)
        if "normalized" not in attributes:
            draft.mark("anchors.unit", "that is OpenVINO's default, but nearly every SSD has normalized true.")
    elif min(size.values()) > 1:
        draft.set("model.input_size", size)
    return draft


def _decrease_label_id(draft: Draft, selection: Selection) -> None:
    if selection.background != 0:
        raise DetcliError(f"decrease_label_id needs background_label_id 0, but it is {selection.background}.")
    draft.set("nms.multi_label", False, "decrease_label_id: a prior offers only its best class")
    draft.set("scores.class_offset", -1)
    if top_k := draft.tree["nms"].pop("top_k", None):
        draft.set("nms.max_candidates", top_k, "top_k, which then counts over the whole image")


def anakin_detection_output(attributes: Attributes) -> Draft:
    selection = Selection(
        background=attributes.one("background_id", int),
        score_threshold=attributes.one("conf_thresh", float),
        iou_threshold=attributes.one("nms_thresh", Fraction),
        top_k=attributes.one("nms_top_k", int),
        keep_top_k=attributes.one("keep_top_k", int),
        eta=attributes.one("nms_eta", Fraction, 1.0),
        columns=attributes.one("class_num", int, 0),
    )
    decode = _prior_decode(attributes, REQUIRED, "variance_encode_in_target")
    return _detection_output("anakin", selection, decode, "CN")


def paddle_detection_output(attributes: Attributes) -> Draft:
    """box_coder and multiclass_nms in one; the defaults are those of the Python layer."""
    decode = _code_type(attributes, "decode_center_size")
    if decode["type"] != "center_size":
        raise DetcliError(f"code_type: Paddle has no {decode['type']} coding.", "use decode_center_size.")
    if attributes.one("axis", int, 0) != 0:
        raise DetcliError("axis: only 0, with the priors along the codes' second axis, is supported.")
    if attributes.several("variance"):
        decode["variances"] = _four(attributes, "variance")
    draft = _paddle(attributes, decode, (0.01, 400, 200))
    if not attributes.one("box_normalized", bool, True):
        draft.set("decode.plus_one", True, "box_normalized is false")
    if "plus_one" in draft.tree["decode"] or "overlap" in draft.tree["nms"]:
        draft.set("anchors.unit", "pixels")
    return draft


def paddle_multiclass_nms(attributes: Attributes) -> Draft:
    draft = _paddle(attributes, {"type": "decoded", "format": "xyxy", "unit": "pixels"}, (REQUIRED,) * 3)
    del draft.tree["anchors"]
    if "overlap" not in draft.tree["nms"]:
        draft.assume("decode.unit", "normalized", "`normalized` only turns the +1 rule off; boxes may still be pixels.")
    return draft


def paddle_matrix_nms(attributes: Attributes) -> Draft:
    draft = paddle_multiclass_nms(attributes)
    del draft.tree["nms"]["iou_threshold"]
    draft.set("nms", {"method": "matrix", "post_threshold": attributes.one("post_threshold", float)})
    if attributes.one("use_gaussian", bool, False):
        draft.set("nms", {"decay": "gaussian", "sigma": attributes.one("gaussian_sigma", Positive, 2.0)})
    return draft


def _paddle(attributes: Attributes, decode: Tree, defaults: tuple[Any, ...]) -> Draft:
    attributes.ignore(*_PADDLE_BOOKKEEPING)
    selection = Selection(
        background=attributes.one("background_label", int, 0),
        score_threshold=attributes.one("score_threshold", float, defaults[0]),
        iou_threshold=attributes.one("nms_threshold", Fraction, 0.3),
        top_k=attributes.one("nms_top_k", int, defaults[1]),
        keep_top_k=attributes.one("keep_top_k", int, defaults[2]),
        eta=attributes.one("nms_eta", Fraction, 1.0),
    )
    draft = _detection_output("paddle", selection, decode, "CN")
    if not attributes.one("normalized", bool, True):
        draft.set("nms.overlap", "iou_plus_one", "normalized is false")
    return draft


def _four(attributes: Attributes, name: str) -> list[float]:
    values = attributes.several(name, Positive)
    if len(values) != 4:
        raise DetcliError(f"{attributes.place}: {name}: expected 4 values, but found {len(values)}.")
    return values


def _code_type(attributes: Attributes, default: Any) -> Tree:
    given = attributes.one("code_type", str, default)
    name = given.rpartition(".")[2].strip().lower()
    name = _CODE_TYPES.get(name, name)
    if name == "encode_center_size":
        raise DetcliError(
            "code_type encode_center_size turns boxes into training targets, so it cannot give detections.",
            "a deployed model uses decode_center_size; export it for inference.",
        )
    if name not in _CODE_TYPES.values():
        raise DetcliError(
            f'code_type "{given}" is unknown, so the boxes cannot be decoded.',
            "the code types are CORNER, CENTER_SIZE and CORNER_SIZE; Paddle's is decode_center_size.",
        )
    return {"type": name, "format": "cxcywh" if name == "center_size" else "xyxy"}


def _prior_decode(attributes: Attributes, default: Any, in_target: str) -> Tree:
    decode = _code_type(attributes, default)
    if attributes.one(in_target, bool, False):
        decode["variances"] = [1, 1, 1, 1]
    if not attributes.one("share_location", bool, True):
        decode["per_class"] = True
    return decode


def _detection_output(compat: Compat, selection: Selection, decode: Tree, scores_layout: str) -> Draft:
    nms: Tree = {"method": "regular", "score_threshold": selection.score_threshold}
    nms["iou_threshold"] = selection.iou_threshold
    for key, name, cap in (("top_k", "top_k", selection.top_k), ("max_detections", "keep_top_k", selection.keep_top_k)):
        if cap == 0:
            raise DetcliError(f"{name} is 0, so the operator gives no detections.", "-1 means no limit.")
        if cap > 0:
            nms[key] = cap
    if selection.eta != 1:
        nms["eta"] = selection.eta
    if compat == "paddle":
        tensors = {"boxes": {"name": "boxes"}, "scores": {"name": "scores", "layout": scores_layout}}
    else:
        tensors = {"boxes": {"name": "loc", "layout": "flat"}, "scores": {"name": "conf", "layout": scores_layout}}
    tree = {
        "version": 1,
        "compat": compat,
        "tensors": tensors,
        "anchors": {"type": "file", "path": None, "format": "xyxy"},
        "decode": decode,
        "scores": {"activation": "none", "background": selection.background if selection.background >= 0 else None},
        "nms": nms,
    }
    return Draft(tree=tree, columns=(selection.columns,) if selection.columns > 0 else ())
