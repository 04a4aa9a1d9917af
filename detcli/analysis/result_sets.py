"""The coordinates of a result set, where they are not those of the photo that it is held against."""

from msgspec.structs import replace

from detcli.config.convert import convert
from detcli.config.schema import Model
from detcli.config.values import Size
from detcli.frames.results import FrameResult, ResultSet, RunRecord
from detcli.readers.results.frame_result import InputSpace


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
