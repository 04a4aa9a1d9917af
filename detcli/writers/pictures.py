"""What the annotated photos and the gallery agree on. This needs no Pillow."""

from detcli.config.schema import Output
from detcli.writers.files import safe_name

FOLDER = "annotated"
DEFAULT_DISPLAY_THRESHOLD = 0.3


def display_threshold(output: Output) -> float:
    """Return the least score that is drawn."""
    return DEFAULT_DISPLAY_THRESHOLD if output.display_threshold is None else output.display_threshold


def picture_name(frame_id: str, output: Output) -> str:
    """Return the path of a frame's annotated photo within the output folder."""
    return f"{FOLDER}/{safe_name(frame_id)}.{'png' if output.image_format == 'png' else 'jpg'}"
