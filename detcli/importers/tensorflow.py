"""The TensorFlow Object Detection API's pipeline.config. Defaults are those of its .proto files."""

from detcli.config.overrides import Tree
from detcli.config.values import Count, Fraction, NonNegative, Positive, Size
from detcli.errors import DetcliError
from detcli.importers.attributes import Attributes
from detcli.importers.draft import Draft
from detcli.importers.source import Source, size_of
from detcli.importers.textproto import parse_textproto

_MOST_LEVELS = 20
# Each feature extractor scales the pixels itself. Its mean and std, by a word in its type.
_SCALINGS = {
    "mobile": ([127.5], [127.5]),
    "inception": ([127.5], [127.5]),
    "resnet": ([123.68, 116.779, 103.939], [1.0]),
    "efficientnet": ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
}
_FROM_TENSORS = "`detcli init --tensors INPUT` works from the network's output tensors alone."


def import_pipeline(source: Source) -> Draft:
    model = parse_textproto(source.text(), "the pipeline").child("model")
    if "ssd" not in model:
        found = ", ".join(model.leftovers()) or "no model"
        raise DetcliError(f"expected model {{ ssd {{ ... }} }}, but found {found}.", _FROM_TENSORS)
    ssd = model.child("ssd")
    ssd.place = "ssd"
    tensors = {"boxes": {"name": "boxes"}, "scores": {"name": "scores"}}
    draft = Draft(tree={"version": 1, "compat": "tensorflow", "tensors": tensors}, header=f"From {source.name}.")
    _read_resizer(draft, ssd.child("image_resizer"), source)
    _read_scaling(draft, ssd.child("feature_extractor").one("type", str, ""))
    _read_anchors(draft, ssd)
    _read_coder(draft, ssd.child("box_coder"))
    _read_scores(draft, ssd)
    _read_nms(draft, ssd.child("post_processing").child("batch_non_max_suppression"))
    return draft


def _read_resizer(draft: Draft, resizer: Attributes, source: Source) -> None:
    fixed, keeping = resizer.child("fixed_shape_resizer"), resizer.child("keep_aspect_ratio_resizer")
    stated, padded = None, keeping.one("pad_to_max_dimension", bool, False)
    if "fixed_shape_resizer" in resizer:
        stated = Size(fixed.one("width", Count, 300), fixed.one("height", Count, 300))
    elif padded:
        stated = size_of(*[keeping.one("max_dimension", Count, 1024)] * 2)
    draft.set("model.input_size", source.input_size(stated, resizable=True))
    if "fixed_shape_resizer" in resizer:
        draft.set("model.resize", "stretch")
    elif padded:
        draft.set("model.resize", "letterbox_top_left")
        if keeping.one("min_dimension", Count, 600) < keeping.one("max_dimension", Count, 1024):
            draft.mark("model.resize", "min_dimension is below max_dimension, so a photo may not fill the input.")


def _read_scaling(draft: Draft, extractor: str) -> None:
    if word := next((word for word in _SCALINGS if word in extractor), None):
        draft.set_preprocess(
            "rgb", *_SCALINGS[word], pad=[0] if draft.tree["model"].get("resize") != "stretch" else None
        )
        draft.set("preprocess.interpolation", "asymmetric")
        draft.comments["preprocess"] = f"of {extractor}, for a TFLite export"


def _read_anchors(draft: Draft, ssd: Attributes) -> None:
    generators = ssd.child("anchor_generator")
    if "ssd_anchor_generator" in generators:
        options = generators.child("ssd_anchor_generator")
        _read_ssd_anchors(draft, options, ssd.child("feature_extractor"))
    elif "multiscale_anchor_generator" in generators:
        options = generators.child("multiscale_anchor_generator")
        options.ignore("normalize_coordinates")  # the same boxes in another unit
        anchors = {
            "type": "multiscale",
            "strides": _strides(options.one("min_level", Count, 3), options.one("max_level", Count, 7)),
            "anchor_scale": options.one("anchor_scale", Positive, 4.0),
            "aspect_ratios": options.several("aspect_ratios", Positive),
            "scales_per_octave": options.one("scales_per_octave", Count, 2),
        }
        draft.set("anchors", anchors)
    else:
        found = ", ".join(generators.leftovers()) or "none"
        raise DetcliError(
            f"expected ssd_anchor_generator or multiscale_anchor_generator, but found {found}.", _FROM_TENSORS
        )
    draft.warnings += options.leftover_warnings()


def _strides(first: int, last: int) -> list[int]:
    if not first <= last <= _MOST_LEVELS:
        raise DetcliError(f"the levels run from {first} to {last}, but they must rise, to at most {_MOST_LEVELS}.")
    return [2**level for level in range(first, last + 1)]


def _read_ssd_anchors(draft: Draft, options: Attributes, extractor: Attributes) -> None:
    pyramid = next((extractor.child(name) for name in ("fpn", "bifpn") if name in extractor), None)
    first = pyramid.one("min_level", Count, 3) if pyramid else 4
    layers, scales = options.one("num_layers", Count, 6), options.several("scales", Positive)
    anchors: Tree = {"type": "ssd", "strides": _strides(first, first + min(layers, len(scales) or layers) - 1)}
    ends = {"min_scale": options.one("min_scale", Positive, 0.2), "max_scale": options.one("max_scale", Positive, 0.95)}
    anchors |= {"scales": scales[: layers + 1]} if scales else ends
    anchors["aspect_ratios"] = options.several("aspect_ratios", Positive)
    if (ratio := options.one("interpolated_scale_aspect_ratio", NonNegative, 1.0)) != 1:
        anchors["interpolated_scale_aspect_ratio"] = ratio
    if not options.one("reduce_boxes_in_lowest_layer", bool, True):
        anchors["reduce_boxes_in_lowest_layer"] = False
    base = {side: options.one(f"base_anchor_{side}", Positive, 1.0) for side in ("width", "height")}
    if set(base.values()) != {1}:
        anchors["base_size"] = base
    anchors |= _steps_and_offsets(options, len(anchors["strides"]))
    if "steps" in anchors and all(step["width"] == step["height"] for step in anchors["steps"]):
        anchors["strides"] = [step["width"] for step in anchors["steps"]]
    elif extractor.one("type", str, "") == "ssd_inception_v3":
        anchors["grids"] = _inception_v3_grids(draft.tree["model"]["input_size"], len(anchors.pop("strides")))
        draft.mark("anchors.grids", "the file does not state the grids; these are those of Inception v3.")
    elif not pyramid:
        draft.mark("anchors.strides", "the file does not state the strides; these are those of MobileNet.")
    draft.set("anchors", anchors)


def _steps_and_offsets(options: Attributes, layers: int) -> Tree:
    found = {}
    for key, name in (("steps", "stride"), ("offsets", "offset")):
        widths, heights = options.several(f"width_{name}", int), options.several(f"height_{name}", int)
        if (widths or heights) and not len(widths) == len(heights) == layers:
            raise DetcliError(f"{options.place}: expected a width_{name} and a height_{name} for each layer.")
        if widths:
            found[key] = [{"width": width, "height": height} for width, height in zip(widths, heights, strict=True)]
    return found


def _inception_v3_grids(size: Tree, levels: int) -> list[Tree]:
    """Inception v3 does not pad, so that 300 pixels give 35, 17 and 8 cells. SSD's extra layers do: 4, 2 and 1."""

    def sides(pixels: int) -> list[int]:
        def halved(side: int) -> int:
            return (side - 3) // 2 + 1

        found = [halved(halved(halved(pixels) - 2) - 2)]
        while len(found) < levels:
            found.append(halved(found[-1]) if len(found) < 3 else (found[-1] + 1) // 2)
        return found

    grids = zip(sides(size["width"]), sides(size["height"]), strict=True)
    return [{"width": width, "height": height} for width, height in grids]


def _read_coder(draft: Draft, coders: Attributes) -> None:
    if "mean_stddev_box_coder" in coders:
        spread = coders.child("mean_stddev_box_coder").one("stddev", Positive, 0.01)
        draft.set("decode", {"type": "corner", "format": "yxyx", "variances": [spread] * 4})
        return
    name = "keypoint_box_coder" if "keypoint_box_coder" in coders else "faster_rcnn_box_coder"
    if name not in coders:
        raise DetcliError(f"expected {name}, but found {', '.join(coders.leftovers()) or 'no box coder'}.")
    coder = coders.child(name)
    defaults = {"y": 10.0, "x": 10.0, "height": 5.0, "width": 5.0}
    scales = {axis[0]: coder.one(f"{axis}_scale", Positive, default) for axis, default in defaults.items()}
    draft.set("decode", {"type": "center_size", "format": "cycxhw", "scales": scales})
    if name == "keypoint_box_coder":
        draft.set("keypoints.count", coder.one("num_keypoints", Count))
    draft.warnings += coder.leftover_warnings()


def _read_scores(draft: Draft, ssd: Attributes) -> None:
    options = ssd.child("post_processing")
    converter = options.one("score_converter", str, "IDENTITY").lower()
    if converter in ("sigmoid", "softmax"):
        reason = "right for the network's logits. A TFLite export has applied it already: then use none."
        draft.assume("scores.activation", converter, reason)
    else:
        draft.set("scores.activation", "none" if converter == "identity" else converter)
    background = ssd.one("add_background_class", bool, True) or ssd.one("explicit_background_class", bool, False)
    draft.skip_columns(int(background))
    draft.columns = (ssd.one("num_classes", Count) + background,)
    if options.one("logit_scale", float, 1.0) != 1 or "calibration_config" in options:
        draft.warn("unsupported", "logit_scale and calibration_config are not applied, so scores will differ.")


def _read_nms(draft: Draft, options: Attributes) -> None:
    options.ignore(
        "use_static_shapes", "use_partitioned_nms", "use_combined_nms", "use_cpu_nms", "change_coordinate_frame"
    )
    nms = {
        "method": "regular",
        "score_threshold": options.one("score_threshold", float, 0.0),
        "iou_threshold": options.one("iou_threshold", Fraction, 0.6),
        "max_detections": options.one("max_total_detections", Count, 100),
        "detections_per_class": options.one("max_detections_per_class", Count, 100),
    }
    sigma, hard = options.one("soft_nms_sigma", NonNegative, 0.0), options.one("use_hard_nms", bool, False)
    classes = options.one("max_classes_per_detection", Count, 1)
    agnostic = options.one("use_class_agnostic_nms", bool, False)
    if sigma and not hard:
        nms |= {"method": "soft", "decay": "gaussian", "sigma": sigma}
        nms |= {"class_agnostic": True, "multi_label": False} if agnostic else {}
    elif agnostic:
        nms |= {"method": "fast", "max_classes_per_detection": classes}
    draft.set("nms", nms, "TensorFlow also clips the results to the photo (output.clip); a TFLite export does not")
    draft.warnings += options.leftover_warnings()
