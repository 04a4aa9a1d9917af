"""The colours of classes, in pictures and in the gallery."""

import colorsys
from functools import lru_cache

Colour = tuple[int, int, int]

WHITE: Colour = (255, 255, 255)
DARK: Colour = (20, 22, 28)

_SHADES = ((0.90, 1.00), (0.80, 0.95), (0.55, 1.00), (0.95, 0.72))  # saturation and value


@lru_cache(maxsize=4096)
def class_colour(class_id: int) -> Colour:
    """Return a colour that depends on the id alone. Steps of the golden angle keep near ids far apart in hue."""
    hue = (0.58 + class_id * 0.6180339887) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, *_SHADES[class_id % len(_SHADES)])
    return round(red * 255), round(green * 255), round(blue * 255)


def ink_on(colour: Colour) -> Colour:
    """Return white or near black, whichever reads better on `colour`."""
    red, green, blue = colour
    return DARK if 0.299 * red + 0.587 * green + 0.114 * blue > 140 else WHITE
