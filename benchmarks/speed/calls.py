"""The rows that time calls in this process. A row is a function that yields lines of the table."""

from dataclasses import replace
from functools import partial

import numpy as np
import ours
import released
import workloads
from checks import agreement
from peers import PEERS, SCRIPT
from powerboxes import rtree_nms
from table import NO_SLOWER, READ, Line, Target
from timing import cpu_time, frame_timer, take_turns

import detcli

_SAMPLE = 8  # frames, on which all peers are tried
_HOPELESS = 3  # times the best peer's time on that sample


def compare(title, work, *targets, beside=None, without=(), from_memory=False):
    """Time one piece of work: detcli, the released build, the peers, one read, and detcli on the works `beside`."""
    named = {"LiteRT", SCRIPT, *(target.other for target in targets)}
    peers = {name: ready for name, peer in PEERS.items() if name not in without and (ready := peer(work))}
    peers = _worth_timing(peers, work.frames, named)
    same = {name: agreement(work, ready, exact=name == "LiteRT" and not work.softmax) for name, ready in peers.items()}
    if released.folder():
        assert released.call(ours.detections, work) == ours.detections(work), "the released build gives other bits"
    for cached in (True, False)[: 1 + from_memory]:
        make = partial(ours.frames_timer, work, cached)
        timers = released.with_ours(make)
        timers |= {name: ours.frames_timer(other, cached) for name, other in (beside or {}).items()}
        timers |= {name: frame_timer(ready, work.frames, cached) for name, ready in peers.items()}
        timers[READ] = frame_timer(lambda frame: frame["scores"].max, _scores_alone(work), cached)
        times = take_turns(timers, few=[*peers, released.NAME])
        if cached:
            yield Line(title, times, targets or (NO_SLOWER,), same)
        else:
            yield Line("the same, from memory", times, agreement=same)


def _worth_timing(peers, frames, named):
    """Leave out the peers that are far behind the best on a few frames, unless they are `named`."""
    timers = {
        name: frame_timer(ready, frames[:: -(-len(frames) // _SAMPLE)], seconds=1e-3) for name, ready in peers.items()
    }
    times = take_turns(timers, rounds=2, few=timers)
    best = min((time for name, time in times.items() if name != SCRIPT), default=0)
    return {name: ready for name, ready in peers.items() if name in named or times[name] < _HOPELESS * best}


def _scores_alone(work):
    """Return frames that hold only the class scores, in one piece."""
    tensors = work.config.tensors
    if work.is_ssd:
        return [{"scores": frame["scores"]} for frame in work.frames]
    if work.preset != "yolov8-raw":
        classes = 15 if work.preset == "yolov8-obb" else 80
        return [{"scores": frame["output0"][0, 4 : 4 + classes]} for frame in work.frames]
    heads = tensors.scores or tensors.fused
    logits = np.s_[..., -80:] if heads[0].layout == "HWC" else np.s_[:, -80:]
    return [{"scores": np.concatenate([frame[head.name][logits] for head in heads], None)} for frame in work.frames]


def _layouts(title, *targets, **settings):
    for split in (False, True):
        for layout in ("HWC", "CHW"):
            work = workloads.int8_heads(layout=layout, split=split, **settings)
            yield from compare(f"{title}, {'split' if split else 'fused'} {layout}", work, *targets)


def int8_heads():
    yield from _layouts("YOLO11's int8 heads at 640, threshold 0.25", NO_SLOWER, threshold=0.25)
    yield from _layouts("the same with ten objects", Target(READ, 6), threshold=0.25, objects=10)


def int8_heads_low_threshold():
    yield from _layouts("the same at 0.001, many labels a box, 300 kept", NO_SLOWER, threshold=0.001, multi_label=True)


def float32_heads():
    for title, objects in (("YOLO11's heads at 640 as float32, ten objects", 10), ("the same with 50 objects", None)):
        for layout in ("HWC", "CHW"):
            work = workloads.int8_heads(0.25, layout, split=True, objects=objects)
            frames = [
                {name: workloads.dequantized(a, *workloads.HEAD_QUANTIZATION) for name, a in frame.items()}
                for frame in work.frames
            ]
            work = replace(work, frames=frames)  # the peers' front ends read only int8 heads
            yield from compare(f"{title}, {layout}", work, Target(READ, 3), NO_SLOWER, without=PEERS)


def transposed_view():
    lying, floor = workloads.int8_heads(0.25, "HWC"), "the same memory, described as it lies"
    run = workloads.int8_heads(0.25, "CHW").postprocess()

    def viewed(frame):
        return partial(run, {name: array.transpose(0, 3, 1, 2) for name, array in frame.items()})

    times = take_turns({"detcli": frame_timer(viewed, lying.frames), floor: ours.frames_timer(lying)})
    yield Line("A transposed view of int8 heads", times, (Target(floor, 1.2),))


def rescored(title, method, factor):
    regular = {"regular NMS": workloads.ssd_rescored("regular")}
    target = Target("regular NMS", factor)
    yield from compare(f"{title}, SSD at 0.01, 100 kept", workloads.ssd_rescored(method), target, beside=regular)


def masks():
    targets = Target("Ultralytics", 1 / 30), Target("edgefirst-decoder", 1 / 2)
    yield from compare("YOLOv8n-seg at 320, masks at the input's size", workloads.masks(), *targets)


def run_lengths():
    work = workloads.masks(detcli.Size(width=640, height=480))
    yield from compare("the same at 640 x 480, to run-length codes", work, Target("Ultralytics", 1 / 50))


def rotated():
    for threshold, factor in ((0.25, 20), (0.01, 300)):
        title = f"Rotated NMS, YOLO11n-obb at {threshold}"
        yield from compare(title, workloads.rotated(threshold), Target("Ultralytics", 1 / factor))


def ssd_float32():
    targets = Target(READ, 2.2), Target("ONNX Runtime", 1 / 7), NO_SLOWER
    yield from compare("SSD, regular NMS at 0.3, float32", workloads.ssd("regular", 0.3), *targets, from_memory=True)


def growth():
    for method in workloads.METHODS:
        works = {"detcli": workloads.crowd(30_000, method), "3,000": workloads.crowd(3_000, method)}
        timers = {name: partial(cpu_time, partial(one.postprocess(), one.frames[0])) for name, one in works.items()}
        times = take_turns(timers, rounds=20, few=timers)
        yield Line(f"30,000 candidates, no cap, {method}", times, (Target("3,000", 15),))


def ssd():
    for title, settings in {
        "regular NMS at 0.01, 100 kept, uint8": ("regular", 0.01, 100, False),
        "regular NMS at 0.01, 100 kept, float32": ("regular", 0.01, 100, True),
        "regular NMS at 0.3, uint8": ("regular", 0.3, 100, False),
        "fast NMS as shipped, uint8": ("fast", 1e-8, 10, False),
        "fast NMS as shipped, float32": ("fast", 1e-8, 10, True),
    }.items():
        yield from compare(f"SSD, {title}", workloads.ssd(*settings), from_memory=True)


def decoded_yolo():
    yield from compare("Decoded YOLO at 416, threshold 0.25", workloads.decoded_yolo(0.25))
    yield from compare("the same at 0.001, many labels a box, 300 kept", workloads.decoded_yolo(0.001, True))


def hard_cases():
    for title, work in workloads.hard_cases().items():
        yield from compare(f"SSD at 0.01, {title}", work, without=[SCRIPT])


def many_boxes():
    for title, count, far_away in (
        ("`detcli.nms`, 100,000 boxes in clusters of ten", 100_000, 0),
        ("the same with one box far away", 100_000, 1e7),
        ("1,000,000 boxes", 1_000_000, 0),
    ):
        rows = workloads.clusters(count)
        boxes, scores = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]), rows[:, 4].copy()
        boxes[scores.argmax()] += far_away
        peer, name = partial(rtree_nms, boxes, scores.astype(np.float64), 0.5, 0.0), "powerboxes' R-tree"
        mine, theirs = set(detcli.nms(boxes, scores, 0.5).tolist()), set(peer().tolist())
        timers = released.with_ours(ours.function_timer, "nms", (boxes, scores, 0.5), {})
        times = take_turns(timers | {name: partial(cpu_time, peer)}, rounds=5, few=[name])
        yield Line(title, times, agreement={name: len(mine & theirs) / len(mine | theirs)})


def correlation():
    first, second = np.random.default_rng(0).normal(size=(2, 1, 256, 48, 64)).astype(np.float32)
    options = {"max_displacement": 20, "pad": 20, "stride_2": 2, "jobs": 1}

    def shift_and_einsum():
        padded = np.pad(second, [(0, 0), (0, 0), (20, 20), (20, 20)])
        windows = [padded[..., y : y + 48, x : x + 64] for y in range(0, 41, 2) for x in range(0, 41, 2)]
        return np.stack([np.einsum("bchw,bchw->bhw", first, window) for window in windows], axis=1) / 256

    same = np.isclose(detcli.correlate(first, second, **options), shift_and_einsum(), rtol=1e-5, atol=1e-6).mean()
    timers = released.with_ours(ours.function_timer, "correlate", (first, second), options)
    times = take_turns(timers | {SCRIPT: partial(cpu_time, shift_and_einsum)})
    yield Line("`detcli.correlate` at FlowNetC's size", times, agreement={SCRIPT: same})
