"""Boxes, tags and keypoints on a picture, in sizes that follow the picture's."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from detcli.core.arrays import Array
from detcli.writers.colours import DARK, WHITE, Colour, ink_on
from detcli.writers.fonts import Lettering, line_height

Rectangle = tuple[int, int, int, int]  # left, top, right, bottom; the last two are just outside it

VISIBLE = 0.5  # the least visibility of a keypoint that is drawn

# COCO's person: 0 nose; then left and right of eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
_FACE = ((0, 1), (0, 2), (1, 3), (2, 4))
_TORSO = ((5, 6), (5, 11), (6, 12), (11, 12))
_LIMBS = tuple((joint, joint + 2) for joint in (5, 6, 7, 8, 11, 12, 13, 14))
SKELETONS = {17: _FACE + _TORSO + _LIMBS}

_LONGEST_TAG = 80  # characters


class Mark(NamedTuple):
    """A box to draw, in the picture's pixels. Its tag reads `label`, which may be shortened, then `detail`."""

    xyxy: Sequence[float]
    colour: Colour
    label: str = ""
    detail: str = ""
    keypoints: Array | None = None
    dashed: bool = False


class _Tag(NamedTuple):
    place: Rectangle
    colour: Colour
    words: list[Image.Image]


class Canvas:
    """Draws on an RGB picture, in place. Tags stay inside it, and off each other."""

    def __init__(self, image: Image.Image, lettering: Lettering | None = None) -> None:
        self.image = image
        self.lettering = lettering or Lettering()
        self.width, self.height = image.size
        extent = math.sqrt(self.width * self.height)
        self.text_size = max(9, round(3 + extent / 44))
        self.stroke = max(1, round(0.7 + extent / 260))
        self._margin = round(self.text_size * 0.3)
        self._draw = ImageDraw.Draw(image)
        self._room = _Room(self.width, self.height, cell=max(1, self.text_size // 6))
        self._written: list[_Tag] = []  # kept, to stay on top of boxes that come later

    def draw(self, marks: Sequence[Mark]) -> None:
        """Draw marks that are given best first. The best lie on top; in a crowd, the weakest go without a tag."""
        shown = [(mark, box) for mark in marks if (box := self._clipped(mark.xyxy))]
        for _, (left, top, right, bottom) in shown:
            if max(right - left, bottom - top) < 4 * self.text_size:  # a tag would hide much of it
                self._room.spare((left, top, right, bottom))
        tags = [tag for mark, box in shown if (tag := self._place_tag(box, mark))]
        for mark, box in reversed(shown):
            self._outline(box, mark.colour, mark.dashed)
            if mark.keypoints is not None:
                self._keypoints(mark.keypoints, mark.colour)
        self._written += tags
        for tag in reversed(self._written):
            self._write(tag)

    def caption(self, text: str, colour: Colour = DARK) -> None:
        """Write a line in the lowest free place at the left. Call it before `draw` to be sure of a place."""
        words, height = self._words(text, ""), line_height(self.text_size)
        rows = range(max(self.height - height, 0), -1, -height)
        if words and (place := self._room.claim(((0, top) for top in rows), self._span(words), height)):
            self._written.append(_Tag(place, colour, words))
            self._write(self._written[-1])

    def dot(self, x: float, y: float, colour: Colour) -> None:
        """Draw a point with a white rim."""
        if 0 <= x <= self.width and 0 <= y <= self.height:
            for radius, fill in ((self.stroke + max(1, self.stroke // 2), WHITE), (self.stroke, colour)):
                self._draw.bitmap((int(x) - radius, int(y) - radius), _disc(radius), fill)

    def _clipped(self, xyxy: Sequence[float]) -> Rectangle | None:
        """Return the pixels that a box covers, at least one; None if it misses the picture."""
        x1, y1, x2, y2 = xyxy
        left, right = (x1, x2) if x1 <= x2 else (x2, x1)
        top, bottom = (y1, y2) if y1 <= y2 else (y2, y1)
        if not (right >= 0 and bottom >= 0 and left <= self.width and top <= self.height):
            return None
        x, y = min(round(max(left, 0)), self.width - 1), min(round(max(top, 0)), self.height - 1)
        return x, y, max(round(min(right, self.width)), x + 1), max(round(min(bottom, self.height)), y + 1)

    def _outline(self, box: Rectangle, colour: Colour, dashed: bool) -> None:
        left, top, right, bottom = box
        stroke = max(1, min(self.stroke, min(right - left, bottom - top) // 6))  # a small object stays in sight
        if not dashed:
            self._draw.rectangle((left, top, right - 1, max(bottom - 1, top)), outline=colour, width=stroke)
            return
        dash = 3 * stroke + 2
        for x in range(left, right, dash + 2 * stroke):
            for y in (top, bottom - stroke):
                self._draw.rectangle((x, y, min(x + dash, right) - 1, y + stroke - 1), colour)
        for y in range(top, bottom, dash + 2 * stroke):
            for x in (left, right - stroke):
                self._draw.rectangle((x, y, x + stroke - 1, min(y + dash, bottom) - 1), colour)

    def _keypoints(self, keypoints: Array, colour: Colour) -> None:
        reach = 2 * max(self.width, self.height)  # Pillow walks a line's whole length, seen or not
        points = {
            index: (x, y)
            for index, (x, y, *visibility) in enumerate(keypoints.tolist())
            if abs(x) < reach and abs(y) < reach and all(value >= VISIBLE for value in visibility)
        }
        for start, end in SKELETONS.get(len(keypoints), ()):
            if start in points and end in points:
                self._draw.line((points[start], points[end]), colour, self.stroke)
        for x, y in points.values():
            self.dot(x, y, colour)

    def _words(self, label: str, detail: str) -> list[Image.Image]:
        """Return a tag's masks, with the label cut short where the picture is too narrow."""
        tail = [self.lettering.mask(detail, self.text_size)] if detail else []
        label = " ".join(label.split())
        for length in range(min(len(label), _LONGEST_TAG), 0, -1):
            text = label if length == len(label) else f"{label[:length].rstrip()}.."
            words = [self.lettering.mask(text, self.text_size), *tail]
            if self._span(words) <= self.width:
                return words
        return tail

    def _span(self, words: list[Image.Image]) -> int:
        return sum(word.width + self._margin for word in words) + self._margin if words else 0

    def _place_tag(self, box: Rectangle, mark: Mark) -> _Tag | None:
        words = self._words(mark.label, mark.detail)
        width, height = self._span(words), line_height(self.text_size)
        left, top, right, bottom = box
        # Each place touches a corner of the box, or failing that its side, so that it is clear whose tag it is.
        rows = (top - height, top, bottom - height, bottom) if bottom - top > 3 * height else (top - height, bottom)
        places = [(x, y) for y in rows for x in (left, right - width)]
        places += [(left, y) for y in range(top + height, min(bottom - height, top + 6 * height), height)]
        places += [(right, top), (left - width, top)]
        place = self._room.claim(places, width, height) if words else None
        return _Tag(place, mark.colour, words) if place else None

    def _write(self, tag: _Tag) -> None:
        left, top, right, bottom = tag.place
        self._draw.rectangle((left, top, right - 1, bottom - 1), tag.colour)
        for word in tag.words:
            self._draw.bitmap((left + self._margin, top), word, ink_on(tag.colour))
            left += self._margin + word.width


class _Room:
    """Where tags may go. A grid keeps the cost linear in the number of boxes."""

    def __init__(self, width: int, height: int, cell: int) -> None:
        self._width, self._height, self._cell = width, height, cell
        self._tags, self._objects = np.zeros((2, height // cell + 1, width // cell + 1), bool)

    def spare(self, box: Rectangle) -> None:
        """Have tags cover this only where they have no other place."""
        self._objects[self._cells(*box)] = True

    def claim(self, places: Iterable[tuple[int, int]], width: int, height: int) -> Rectangle | None:
        """Take the first place that hides least, once moved into the picture; None if each would spoil a tag."""
        best, least = None, math.inf
        for x, y in places:
            x, y = max(0, min(x, self._width - width)), max(0, min(y, self._height - height))
            cells = self._cells(x, y, x + width, y + height)
            tags = self._tags[cells]
            covered = np.count_nonzero(tags)
            if covered and tags[1:-1, 1:-1].any():  # margins may touch
                continue
            hidden = covered + np.count_nonzero(self._objects[cells])
            if hidden < least:
                best, least = (x, y, x + width, y + height), hidden
            if not hidden:
                break
        if best:
            self._tags[self._cells(*best)] = True
        return best

    def _cells(self, left: int, top: int, right: int, bottom: int) -> tuple[slice, slice]:
        return slice(top // self._cell, bottom // self._cell), slice(left // self._cell, right // self._cell)


@lru_cache(maxsize=64)
def _disc(radius: int) -> Image.Image:
    """Return a smooth disc of 2 * radius + 1 pixels, as a mask."""
    side = 4 * (2 * radius + 1)
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).ellipse((0, 0, side - 1, side - 1), 255)
    return mask.reduce(4)
