"""The colours of classes, in pictures and in the gallery."""

import math
from functools import lru_cache

import numpy as np

Colour = tuple[int, int, int]

WHITE: Colour = (255, 255, 255)
BLACK: Colour = (0, 0, 0)
DARK: Colour = (20, 22, 28)

# Oklab (Ottosson, 2020), in which equal distances look about equal: to cube roots of cone responses, and on to sRGB.
_CONES = np.array([[1, 0.39633778, 0.21580376], [1, -0.10556135, -0.06385417], [1, -0.08948418, -1.29148555]])
_LIGHT = np.array([[4.076742, -3.307712, 0.23097], [-1.268438, 2.609757, -0.341319], [-0.004196, -0.703419, 1.707615]])


@lru_cache(maxsize=4096)
def class_colour(class_id: int) -> Colour:
    """Return a colour that depends on the id alone. The steps were searched for, to keep near ids far apart."""
    hue = math.tau * (0.71 + class_id * 0.2802)
    lightness = 0.63 + 0.26 * (class_id * 0.6488 % 1) + 0.07 * math.sin(hue)  # dark yellows are muddy
    light = _LIGHT @ (_CONES @ (lightness, 0.19 * math.cos(hue), 0.19 * math.sin(hue))) ** 3
    red, green, blue = np.rint(255 * light.clip(0, 1) ** (1 / 2.2)).astype(int).tolist()
    return red, green, blue


@lru_cache(maxsize=4096)
def ink_on(colour: Colour) -> Colour:
    """Return white or black, whichever reads better on `colour`."""
    luminance = np.dot((0.2126, 0.7152, 0.0722), (np.array(colour) / 255) ** 2.2)
    return BLACK if luminance > 0.22 else WHITE
