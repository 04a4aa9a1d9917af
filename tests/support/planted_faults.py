"""The faults of the study, which the tests plant too. A fault gives nothing where it does not apply."""

from dataclasses import dataclass, replace

import numpy as np

from detcli.api import Pipeline
from detcli.config.loading import load_config
from detcli.config.overrides import to_plain
from detcli.matching.pairs import match

from tests.support.planted_forms import (
    channels_first,
    decoded,
    file_anchors,
    fused,
    heads,
    layouts,
    logits,
    probabilities,
    quantised,
    separate,
    sigmoid,
)

_THRESHOLD = "wrong_nms nothing_passes threshold_above_one"
SWAPPED = {"xyxy": "yxyx", "yxyx": "xyxy", "cxcywh": "cycxhw", "cycxhw": "cxcywh"}


def same_results(truth, found, floor=0.0):
    """Whether 98% of the detections pair up, in class, within 0.01 in score, and at an IoU of 0.9."""
    if found is None:
        return False
    truth, found = ([frame[frame.scores > floor] for frame in frames] for frames in (truth, found))
    most = max(sum(map(len, truth)), sum(map(len, found)))
    return match(truth, found, min_iou=0.9, max_score_gap=0.01).matched >= 0.98 * most


def outcome(fault, sound, faulty, findings):
    errors = [finding for finding in findings if finding.severity == "error"]
    named = [finding for finding in errors if finding.code in fault.codes.split()]
    if not errors:
        return "only a warning" if any(finding.severity == "warning" for finding in findings) else "not found"
    if not fault.mendable:
        return "restored" if any(finding.fix is None for finding in named) else "misnamed"
    mended = faulty.set({key: value for finding in errors for key, value in (finding.fix or {}).items()})
    # Without a reference, no threshold is the right one: the results must agree above the one that doctor picks.
    floor = mended.config.nms.score_threshold if fault.codes == _THRESHOLD and not fault.referenced else 0
    if floor:
        sound = sound.set({"nms.score_threshold": floor})
    found = mended.results()
    if not (same_results(sound.results(), found) and any(map(len, found))):
        return "found, not restored"
    return "restored" if named else "misnamed"


# Faults: each returns the sound detector and the same frames under a faulty config.


def _setting(d, overrides):
    return d and overrides and (d, d.set(overrides))


def _rescaled(d, centre, size):
    """Multiply the divisors of the codes."""
    if d.decode not in ("center_size", "linear"):
        return None
    coder = Pipeline(d.config).coder
    divisors = np.array(coder.scales) / coder.factors[0] * [centre, centre, size, size]
    if d.config.decode.scales or d.decode == "linear":
        return _setting(d, {"decode.scales": dict(zip("xywh", divisors.tolist(), strict=True))})
    return _setting(d, {"decode.variances": (1 / divisors).tolist()})


def _exchanged(d, first, second, keys=("scale", "zero_point")):
    if d is None:
        return None
    tensors = to_plain(d.config.tensors)
    try:
        one, other = (tensors[role][at]["quantization"] for role, at in (first, second))
    except IndexError:
        return None
    for key in keys:
        one[key], other[key] = other.get(key, 0), one.get(key, 0)
    return d, d.rebuilt(tensors, d.frames)


def _integers(d):
    return d if d.config.tensors.all()[0].quantization else quantised(separate(d))


def _resized(d, width, height):
    size = d.config.model.input_size
    faulty = d.set({"model.input_size": {"width": width(size), "height": height(size)}})
    return (d, faulty) if Pipeline(d.config).anchors.levels else None


def _foreign_anchors(d):
    """The config has another family's anchors, at another input size."""
    preset = load_config("retinaface")
    return d, d.set({"anchors": {"type": "points"}}).set({"anchors": preset.anchors, "model.input_size": "640x640"})


def _renamed(d):
    if d is None:
        return None
    names = {name: f"Identity_{at}" for at, name in enumerate(sorted(next(iter(d.frames.values())))[::-1])}
    frames = {frame: {names[name]: array for name, array in own.items()} for frame, own in d.frames.items()}
    return d, replace(d, frames=frames)


def _misshapen(d):
    """Channels-first bytes, saved under a channels-last shape."""
    d = fused(d) if d.config.tensors.fused else separate(d)
    frames = {
        frame: {name: a.swapaxes(1, 2).reshape(a.shape) for name, a in own.items()} for frame, own in d.frames.items()
    }
    return d, replace(d, frames=frames)


def _collapsed(d, dequantised):
    """Scores share one int8 tensor, and so one scale, with boxes in pixels."""
    d = fused(decoded(probabilities(d), "cxcywh", "pixels"))
    scale = max(d.config.model.input_size.width, d.config.model.input_size.height) / 255
    frames = {frame: {"output": np.rint(own["output"] / scale).clip(0, 255)} for frame, own in d.frames.items()}
    for own in frames.values():
        own["output"] = (own["output"] * scale).astype("f4") if dequantised else own["output"].astype("u1")
    return d, replace(d.set({"tensors.fused.quantization": {"scale": scale}}), frames=frames)


def _decoded_again(d, box_format, unit):
    sound = decoded(d, box_format, unit)
    return sound, sound.set({"decode": to_plain(d.config.decode)})


def _above_every_score(d):
    best = max(float(frame.scores.max(initial=0)) for frame in d.results())
    return _setting(d, best < 0.999 and {"nms.score_threshold": max(round(best + 0.006, 2), 0.95)})


def _larger_anchors(d):
    anchors = to_plain(d.config.anchors)
    if anchors["type"] == "ssd":
        return _setting(d, {"anchors.min_scale": 0.15, "anchors.max_scale": 0.8})
    for layer in anchors.get("layers", ()):
        for key in layer.keys() & {"min_sizes", "widths", "heights"}:
            layer[key] = [round(1.25 * side) for side in layer[key]]
    return _setting(d, "layers" in anchors and {"anchors": anchors})


def _both(first, second):
    def plant(d):
        sound, faulty = first(d) or (None, None)
        return sound and (overrides := second(sound)) and (sound, faulty.set(overrides))

    return plant


def _swap(d):
    return {"decode.format": SWAPPED[d.config.decode.format]}


def _sigmoid_twice(d):
    return _setting(probabilities(d), {"scores.activation": "sigmoid"})


def _half_as_large_again(d):
    return _resized(d, lambda size: size.width * 3 // 2, lambda size: size.height * 3 // 2)


@dataclass(frozen=True)
class Fault:
    name: str
    codes: str  # of which the finding must have one
    plant: object
    mendable: bool = True
    referenced: bool = False


def _faults(codes, plants, **options):
    return [Fault(name, codes, plant, **options) for name, plant in plants.items()]


def _missing(d, softmax, given="none"):
    return d.softmax == softmax and _setting(logits(d), {"scores.activation": given})


def _misread(d, stored, given):
    return (d := heads(d, stored)) and _setting(d, layouts(d, given))


FAULTS = [
    *_faults(
        "wrong_activation", {"sigmoid missing": lambda d: _missing(d, False), "sigmoid applied twice": _sigmoid_twice}
    ),
    Fault(
        "sigmoid applied twice in the model",
        "activation_twice_in_model",
        lambda d: (d, probabilities(d).mapped(sigmoid)),
        False,
    ),
    *_faults(
        "wrong_activation",
        {
            "softmax missing": lambda d: _missing(d, True),
            "sigmoid in place of softmax": lambda d: _missing(d, True, "sigmoid"),
            "softmax applied twice": lambda d: (
                d.softmax and _setting(probabilities(d), {"scores.activation": "softmax"})
            ),
        },
    ),
    Fault("tensors transposed", "wrong_layout", lambda d: _setting(c := channels_first(d), layouts(c, "NC"))),
    Fault("transposed bytes under the right shape", "shapes_transposed", _misshapen, False),
    Fault("CHW read as HWC", "wrong_layout", lambda d: _misread(d, "CHW", "HWC")),
    Fault("HWC read as CHW", "wrong_layout", lambda d: _misread(d, "HWC", "CHW")),
    *_faults(
        "wrong_format wrong_anchors",
        {
            "x and y swapped in the codes": lambda d: _setting(d, _swap(d)),
            "x and y swapped in decoded boxes": lambda d: _setting(e := decoded(d).set({"anchors": None}), _swap(e)),
            "x and y swapped in the anchors' file": lambda d: _setting(file_anchors(d), {"anchors.format": "yxyx"}),
        },
    ),
    *_faults(
        "wrong_decode",
        {
            "scales left out": lambda d: _rescaled(d, *((0.1, 0.2) if d.decode == "center_size" else (1 / 128,) * 2)),
            "scales doubled": lambda d: _rescaled(d, 2, 2),
            "scales halved": lambda d: _rescaled(d, 0.5, 0.5),
            "centres' and sizes' scales exchanged": lambda d: d.decode == "center_size" and _rescaled(d, 0.5, 2),
            "only the sizes' scales doubled": lambda d: _rescaled(d, 1, 2),
        },
    ),
    *_faults(
        "wrong_format wrong_anchors wrong_decode",
        {
            "decoded corners read as centres": lambda d: _setting(decoded(d), {"decode.format": "cxcywh"}),
            "decoded centres read as corners": lambda d: _setting(decoded(d, "cxcywh"), {"decode.format": "xyxy"}),
            "anchors' corners read as centres": lambda d: _setting(file_anchors(d), {"anchors.format": "cxcywh"}),
            "centre codes read as corner codes": lambda d: (
                d.decode == "center_size"
                and _setting(d, {"decode": to_plain(d.config.decode) | {"type": "corner", "format": "xyxy"}})
            ),
        },
    ),
    Fault("decoded corners decoded again", "wrong_decode", lambda d: _decoded_again(d, "xyxy", "normalized")),
    Fault("decoded pixel centres decoded again", "wrong_decode", lambda d: _decoded_again(d, "cxcywh", "pixels")),
    Fault("input size half as large again", "wrong_input_size", _half_as_large_again),
    Fault(
        "input's width and height exchanged",
        "wrong_input_size",
        lambda d: _resized(d, lambda s: s.height, lambda s: s.width),
    ),
    Fault("another family's anchors", "wrong_anchors", _foreign_anchors),
    Fault(
        "background taken for a class",
        "wrong_scores",
        lambda d: _setting(d, d.config.scores.background and {"scores.background": None, "scores.class_offset": 0}),
    ),
    *_faults(
        "wrong_quantization",
        {
            "quantisations exchanged": lambda d: _exchanged(_integers(d), ("boxes", 0), ("scores", 0)),
            "scales exchanged, not zero points": lambda d: _exchanged(
                _integers(d), ("boxes", 0), ("scores", 0), ["scale"]
            ),
            "two box heads' quantisations exchanged": lambda d: _exchanged(
                quantised(heads(d, "HWC")), ("boxes", 0), ("boxes", 1)
            ),
        },
    ),
    Fault("scores collapsed in uint8", "scores_collapsed", lambda d: _collapsed(d, False), False),
    Fault("scores collapsed, then dequantised", "scores_collapsed", lambda d: _collapsed(d, True), False),
    Fault("threshold above every score", _THRESHOLD, _above_every_score),
    Fault("threshold given in percent", _THRESHOLD, lambda d: _setting(d, {"nms.score_threshold": 50})),
    Fault("tensors under other names", "wrong_names", _renamed),
    Fault("heads under other names", "wrong_names", lambda d: _renamed(heads(d, "CHW"))),
    Fault(
        "scores' scale left out",
        "wrong_quantization",
        lambda d: _setting(_integers(probabilities(d)), {"tensors.scores.quantization": None}),
    ),
    Fault(
        "boxes' scale left out",
        "wrong_quantization",
        lambda d: _setting(_integers(d), {"tensors.boxes.quantization": None}),
    ),
    Fault("sigmoid twice, and x and y swapped", "wrong_format", _both(_sigmoid_twice, _swap)),
    Fault("input size, and x and y swapped", "wrong_format", _both(_half_as_large_again, _swap)),
    Fault(
        "other names, and CHW read as HWC",
        "wrong_layout",
        _both(lambda d: _renamed(heads(d, "CHW")), lambda d: layouts(d, "HWC")),
    ),
    Fault(
        "wrong letterbox",
        "wrong_resize",
        lambda d: _setting(d, {"model.resize": "letterbox" if d.config.model.resize != "letterbox" else "stretch"}),
        referenced=True,
    ),
    Fault("wrong anchor sizes", "wrong_anchors", _larger_anchors, referenced=True),
    Fault(
        "wrong class offset",
        "wrong_scores",
        lambda d: _setting(d, {"scores.class_offset": d.config.scores.class_offset + 1}),
        referenced=True,
    ),
    Fault(
        "wrong NMS method",
        "wrong_nms",
        lambda d: _setting(d, {"nms.method": "weighted" if d.config.nms.method == "regular" else "regular"}),
        referenced=True,
    ),
    Fault("wrong IoU threshold", _THRESHOLD, lambda d: _setting(d, {"nms.iou_threshold": 0.85}), referenced=True),
    Fault(
        "wrong score threshold",
        _THRESHOLD,
        lambda d: _setting(d, {"nms.score_threshold": 0.1 if d.config.nms.score_threshold > 0.6 else 0.7}),
        referenced=True,
    ),
]
