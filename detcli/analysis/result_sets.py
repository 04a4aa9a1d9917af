"""The coordinates of a result set, where they are not those of the photo that it is held against."""

from msgspec.structs import replace

from detcli.config.values import Size
from detcli.readers.results import FrameResult, ResultSet


def lacks_sizes(results: ResultSet) -> bool:
    """Whether the run knew no photo's size, so that its boxes, widths and heights are the network input's."""
    config = results.record.config if results.record else {}
    return "model" in config and not any(config.get("input", {}).get(key) for key in ("images", "sizes", "image_size"))


def keeps_letterbox(results: ResultSet) -> bool:
    """Whether the boxes are fractions of a padded input, and so not of the photo."""
    config = results.record.config if results.record else {}
    return lacks_sizes(results) and config["model"].get("resize", "stretch") != "stretch"


def stretched_to(frame: FrameResult, size: Size | None) -> FrameResult:
    """Return the frame as that of a photo of this size: each box keeps its share of the width and height."""
    if size is None or size == frame.size:
        return frame
    if frame.size:
        frame = replace(frame, unit="normalized", detections=frame.in_unit("normalized"))
    return replace(frame, width=size.width, height=size.height)
