"""Boxes, masks, tags and keypoints on a picture, in sizes that follow the picture's."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from detcli.core.arrays import Array
from detcli.core.masks import Patch
from detcli.drawing.colours import DARK, WHITE, Colour, ink_on
from detcli.drawing.fonts import Lettering, line_height
from detcli.drawing.pictures import SKELETONS, VISIBLE

Rectangle = tuple[int, int, int, int]  # left, top, right, bottom; the last two are just outside it

_MASK_OPACITY = 100  # of 255
_LONGEST_TAG = 80  # characters
_MOST_TAGS = 300  # more than a picture has room for


class Mark(NamedTuple):
    """A box to draw, in the picture's pixels. Its tag reads `label`, which may be shortened, then `detail`."""

    xyxy: Sequence[float]
    colour: Colour
    label: str = ""
    detail: str = ""
    keypoints: Array | None = None
    dashed: bool = False
    corners: Array | None = None  # [4, 2], of a rotated box, which is drawn in place of the upright one
    mask: Patch | None = None


class _Tag(NamedTuple):
    words: list[Image.Image]
    width: int
    colour: Colour


class Canvas:
    """Draws on an RGB picture, in place. Tags stay inside it, and off each other."""

    def __init__(self, image: Image.Image, lettering: Lettering | None = None) -> None:
        self.image = image
        self.lettering = lettering or Lettering()
        self.width, self.height = image.size
        extent = math.sqrt(self.width * self.height)
        self.text_size = max(9, round(3 + extent / 44))
        self.stroke = max(1, round(0.7 + extent / 260))
        self._line = line_height(self.text_size)
        self._margin = round(self.text_size * 0.3)
        self._reach = 2 * max(image.size)  # Pillow walks a line's whole length, seen or not
        self._draw = ImageDraw.Draw(image)
        self._tags: dict[Rectangle, _Tag] = {}
        self._small: list[Rectangle] = []  # objects that a tag would hide

    def draw(self, marks: Sequence[Mark]) -> None:
        """Draw marks that are given best first. The best lie on top; in a crowd, the weakest go without a tag."""
        shown = [(mark, box) for mark in marks if (box := self._clipped(mark.xyxy))]
        tagged = shown[:_MOST_TAGS]
        self._small += [box for _, box in tagged if max(box[2] - box[0], box[3] - box[1]) < 4 * self.text_size]
        for mark, box in tagged:
            tag = self._tag(mark.label, mark.detail, mark.colour)
            places = self._places_beside(box, tag.width) if mark.corners is None else self._places_at(mark.corners, tag)
            self._place(tag, places)
        for mark, _ in reversed(shown):
            if mark.mask is not None:
                self._tint(mark.mask, mark.colour)
        for mark, box in reversed(shown):
            if mark.corners is None:
                self._outline(box, mark.colour, mark.dashed)
            else:
                self._polygon(mark.corners, mark.colour, mark.dashed)
            if mark.keypoints is not None:
                self._keypoints(mark.keypoints, mark.colour)
        for place in self._tags:
            self._write(place)

    def caption(self, text: str, colour: Colour = DARK) -> None:
        """Write a line in the lowest free place at the left. Call it before `draw` to be sure of a place."""
        rows = range(max(self.height - self._line, 0), -1, -self._line)
        if place := self._place(self._tag(text, "", colour), ((0, top) for top in rows)):
            self._write(place)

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

    def _polygon(self, corners: Array, colour: Colour, dashed: bool) -> None:
        points = corners.clip(-self._reach, self._reach).astype(float)
        sides = list(zip(points, np.roll(points, -1, axis=0), strict=True))
        stroke = max(1, min(self.stroke, int(min(math.dist(*side) for side in sides)) // 6))
        if not dashed:  # the first side is drawn again, which rounds the corner where the line starts
            self._draw.line([*points.flat, *points[:2].flat], colour, stroke, "curve")
            return
        for start, end in sides:
            dashes = max(1, round(math.dist(start, end) / (5 * stroke + 2)))
            for dash in np.linspace(start, end, 2 * dashes).reshape(-1, 4).tolist():
                self._draw.line(dash, colour, stroke)

    def _tint(self, patch: Patch, colour: Colour) -> None:
        """Lay a mask's colour over the picture: see-through inside, and solid along its edge."""
        left, top, pixels = patch
        opacity = pixels * np.uint8(255)
        inner = pixels[1:-1, 1:-1] & pixels[:-2, 1:-1] & pixels[2:, 1:-1] & pixels[1:-1, :-2] & pixels[1:-1, 2:]
        opacity[1:-1, 1:-1] -= inner * np.uint8(255 - _MASK_OPACITY)
        if opacity.size:  # Pillow blends a picture in nearly twice as fast as a colour
            self.image.paste(Image.new("RGB", opacity.shape[::-1], colour), (left, top), Image.fromarray(opacity))

    def _keypoints(self, keypoints: Array, colour: Colour) -> None:
        points = {
            index: (x, y)
            for index, (x, y, *visibility) in enumerate(keypoints.tolist())
            if abs(x) < self._reach and abs(y) < self._reach and all(value >= VISIBLE for value in visibility)
        }
        for start, end in SKELETONS.get(len(keypoints), ()):
            if start in points and end in points:
                self._draw.line((points[start], points[end]), colour, self.stroke)
        for x, y in points.values():
            self.dot(x, y, colour)

    def _tag(self, label: str, detail: str, colour: Colour) -> _Tag:
        """Return a tag, with its label cut short where the picture is too narrow."""
        label = " ".join(label.split())
        for length in range(min(len(label), _LONGEST_TAG), -1, -1):
            text = f"{label[:length].rstrip()}.." if 0 < length < len(label) else label[:length]
            words = [self.lettering.mask(word, self.text_size) for word in (text, detail) if word]
            width = self._margin + sum(word.width + self._margin for word in words)
            if width <= self.width:
                break
        return _Tag(words, width, colour)

    def _places_beside(self, box: Rectangle, width: int) -> Iterator[tuple[int, int]]:
        """Yield a tag's top left. It touches a corner of the box, or else a side, so that it is clear whose it is."""
        left, top, right, bottom = box
        line = self._line
        for y in (top - line, top, bottom - line, bottom) if bottom - top > 3 * line else (top - line, bottom):
            yield left, y
            yield right - width, y
        for y in range(top + line, min(bottom - line, top + 6 * line), line):
            yield left, y
        yield right, top
        yield left - width, top

    def _places_at(self, corners: Array, tag: _Tag) -> Iterator[tuple[int, int]]:
        """Yield a tag's top left, so that it touches a corner of a rotated box; the highest corner first."""
        points = corners[np.argsort(corners[:, 1])].clip(-self._reach, self._reach).round().astype(int).tolist()
        for rank, (x, y) in enumerate(points):
            top = y - self._line if rank < 2 else y
            yield x, top
            yield x - tag.width, top

    def _place(self, tag: _Tag, corners: Iterable[tuple[int, int]]) -> Rectangle | None:
        """Give a tag the first free place that hides least, once moved into the picture; None if none is free."""
        best, least = None, math.inf
        for x, y in corners if tag.words else ():
            x, y = max(0, min(x, self.width - tag.width)), max(0, min(y, self.height - self._line))
            place = x, y, x + tag.width, y + self._line
            if not _covered(place, self._tags) and (hidden := _covered(place, self._small)) < least:
                best, least = place, hidden
                if not hidden:
                    break
        if best:
            self._tags[best] = tag
        return best

    def _write(self, place: Rectangle) -> None:
        left, top, right, bottom = place
        words, _, colour = self._tags[place]
        self._draw.rectangle((left, top, right - 1, bottom - 1), colour)
        for word in words:
            self._draw.bitmap((left + self._margin, top), word, ink_on(colour))
            left += self._margin + word.width


def _covered(place: Rectangle, others: Iterable[Rectangle]) -> int:
    """Return the area that `place` shares with the others."""
    left, top, right, bottom = place
    area = 0
    for x1, y1, x2, y2 in others:
        if y1 < bottom and top < y2 and x1 < right and left < x2:
            area += (min(right, x2) - max(left, x1)) * (min(bottom, y2) - max(top, y1))
    return area


@lru_cache(maxsize=64)
def _disc(radius: int) -> Image.Image:
    """Return a smooth disc of 2 * radius + 1 pixels, as a mask."""
    side = 4 * (2 * radius + 1)
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).ellipse((0, 0, side - 1, side - 1), 255)
    return mask.reduce(4)
