"""What the annotated photos and the gallery agree on. This needs no Pillow."""

import os

from detcli.config.schema import Output
from detcli.drawing.gallery import PHOTOS
from detcli.files.writing import safe_name

FOLDER = "annotated"
_SHOWN_BY_BROWSERS = (".png", ".webp", ".bmp")  # beside JPEG, which any other photo becomes
DEFAULT_DISPLAY_THRESHOLD = 0.3
VISIBLE = 0.5  # the least visibility of a keypoint that is drawn

# COCO's person: 0 nose; then left and right of eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
_FACE = ((0, 1), (0, 2), (1, 3), (2, 4))
_TORSO = ((5, 6), (5, 11), (6, 12), (11, 12))
_LIMBS = tuple((joint, joint + 2) for joint in (5, 6, 7, 8, 11, 12, 13, 14))
SKELETONS = {17: _FACE + _TORSO + _LIMBS}


def display_threshold(output: Output) -> float:
    """Return the least score that is drawn."""
    return DEFAULT_DISPLAY_THRESHOLD if output.display_threshold is None else output.display_threshold


def picture_name(frame_id: str, output: Output) -> str:
    """Return the path of a frame's annotated photo within the output folder."""
    return f"{FOLDER}/{safe_name(frame_id)}.{'png' if output.image_format == 'png' else 'jpg'}"


def copy_name(frame_id: str, source: str) -> str:
    """Return the path of a photo's clean copy within the gallery's folder."""
    extension = os.path.splitext(source)[1].lower()
    return f"{PHOTOS}/{safe_name(frame_id)}{extension if extension in _SHOWN_BY_BROWSERS else '.jpg'}"
