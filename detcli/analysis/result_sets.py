"""What a run's config says of its results: their coordinates, where they were cut, and how two runs differ."""

import os
from collections.abc import Mapping
from pathlib import PurePath
from textwrap import shorten
from typing import Any

from msgspec.structs import replace

from detcli.config.convert import convert
from detcli.config.loading import PATH_KEYS
from detcli.config.schema import Model, Nms
from detcli.config.values import Size
from detcli.frames.results import FrameResult, ResultSet, RunRecord
from detcli.matching.borderline import Cuts
from detcli.readers.labels.labels import Labels
from detcli.readers.results.frame_result import InputSpace

_LISTED, _LONGEST = 3, 60  # settings that a sentence names, and the characters of a value


def input_space(results: ResultSet, peer: ResultSet | None = None) -> InputSpace | None:
    """Return the network input to which the boxes belong, or None if they are the photo's, as far as is known.

    That is so for a run without sizes, and for an operator's tensors, whose model, if unknown, is the peer's.
    """
    record = results.record or (peer.record if peer and results.kind == "tensors" else None)
    if record and (record.lacks_sizes or results.kind == "tensors") and (model := recorded_model(record)):
        return InputSpace(model, bool(record.config.get("output", {}).get("clip")))
    return None


def recorded_model(record: RunRecord | None) -> Model | None:
    return convert(record.config["model"], Model) if record and "model" in record.config else None


def on_photo(frame: FrameResult, size: Size | None, space: InputSpace | None) -> FrameResult:
    """Return the frame as that of a photo of this size. Without a `space`, a frame of another size is stretched."""
    if size is None:
        return frame
    if space:
        return frame.on_photo(space, size)
    if frame.size not in (None, size):
        frame = replace(frame, unit="normalized", detections=frame.in_unit("normalized"))
    return replace(frame, width=size.width, height=size.height)


def short_names(a: str, b: str) -> tuple[str, str]:
    """Return names for two paths on a page that is sent on: their last parts, or two parts where those are the same."""
    own, other = (PurePath(os.path.abspath(path)) for path in (a, b))
    if own.name != other.name or own == other:
        return own.name, other.name
    return f"{own.parent.name}/{own.name}", f"{other.parent.name}/{other.name}"


def stated_cuts(nms: Nms, labels: Labels, as_categories: bool = False) -> Cuts:
    """Return where a config cuts its results. A class name that `labels` lacks is passed over."""
    by_name = {name.casefold(): at - labels.offset for at, name in enumerate(labels.names) if name}
    by_class = {}
    for reference, threshold in nms.class_thresholds.items():
        if (class_id := by_name.get(reference.casefold()) if isinstance(reference, str) else reference) is not None:
            by_class[labels.category_id(class_id) if as_categories else class_id] = threshold
    threshold = max(nms.score_threshold, nms.post_threshold) if nms.method == "matrix" else nms.score_threshold
    return Cuts(threshold, cap=nms.max_detections, class_thresholds=by_class)


def recorded_cuts(record: RunRecord | None, as_categories: bool) -> Cuts:
    if not record or "nms" not in record.config:
        return Cuts()
    nms = record.config["nms"]
    # JSON has made text of the class ids among the keys.
    by_class = {int(key) if key.isdecimal() else key: value for key, value in nms.get("class_thresholds", {}).items()}
    return stated_cuts(convert(nms | {"class_thresholds": by_class}, Nms), record.labels, as_categories)


def config_difference(a: Mapping[str, Any], b: Mapping[str, Any]) -> str | None:
    """Return a sentence that names the settings in which two plain configs differ, if that can change the results."""
    own, others = _settings(a), _settings(b)
    differing = [key for key in own | others if own.get(key) != others.get(key)]

    def value(settings: Mapping[str, object], key: str) -> str:
        return shorten(str(settings.get(key, "the default")), _LONGEST, placeholder=" ...")

    listed = [f"{key} is {value(own, key)} in A and {value(others, key)} in B" for key in differing[:_LISTED]]
    more = [f"and {len(differing) - _LISTED} more"] if len(differing) > _LISTED else []
    return f"the configs of A and B differ: {'; '.join(listed + more)}." if differing else None


def _settings(config: Mapping[str, Any]) -> dict[str, object]:
    """Leave out what says only where things are, or how a dump is stored."""
    found = {}
    for section in (section for section in config if section not in ("version", "input", "output", "tensors")):
        values = config[section] if isinstance(config[section], dict) else {"": config[section]}
        for name, value in values.items():
            if (section, name) not in PATH_KEYS:
                found[f"{section}.{name}".rstrip(".")] = value
    return found
