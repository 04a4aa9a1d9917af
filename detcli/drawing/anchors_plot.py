"""A picture of anchors: for each level, the input with its cells' centres and the shapes of one cell."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from detcli.config.values import Size
from detcli.core.anchors.table import Anchors, Level
from detcli.core.arrays import Array
from detcli.core.geometry.boxes import to_cxcywh
from detcli.drawing.colours import DARK, WHITE, Colour, class_colour
from detcli.drawing.fonts import load_font

_SIDE = 360  # of a panel's drawing, in pixels
_GAP = 24
_LINE = 19
_OVERSAMPLE = 3  # Pillow draws no smooth edges, so panels are drawn larger and reduced
_MOST_PANELS = 24
_MOST_SHAPES = 12  # in a legend, and from a file
_MOST_BOXES = 256  # of one cell
_WIDEST_VIEW = 1.9  # times the input; larger anchors are cut off
_GREY: Colour = (105, 110, 122)
_DOT: Colour = (150, 156, 170)
_PALE: Colour = (243, 244, 247)


class _Panel(NamedTuple):
    """Everything is in input pixels."""

    title: str
    subtitle: str
    centres: Array
    xyxy: Array


def plot_anchors(anchors: Anchors, size: Size) -> Image.Image:
    """All panels have one scale, so that the levels can be compared."""
    sides = np.array([size.width, size.height], np.float64)
    xyxy = anchors.normalized_xyxy(size) * np.tile(sides, 2)
    panels = _level_panels(anchors, xyxy) if anchors.levels else [_file_panel(xyxy, sides)]
    reach = np.max([np.abs(panel.xyxy.reshape(-1, 2) - sides / 2).max(axis=0) for panel in panels], axis=0)
    view = np.clip(2 * reach, sides, sides + (_WIDEST_VIEW - 1) * sides.max()) * 1.03
    drawings = [_draw(panel, sides, view) for panel in panels]
    legends = [_legend(panel.xyxy) for panel in panels]

    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    legend_top = 2 * _LINE + 6 + drawings[0].height + 4
    height = legend_top + _LINE * -(-max(map(len, legends)) // 3) + _GAP
    top = _GAP + 2 * _LINE
    sheet = Image.new("RGB", (_GAP + columns * (_SIDE + _GAP), top + height * -(-len(panels) // columns)), WHITE)
    pen = ImageDraw.Draw(sheet)
    heading = f"{len(anchors):,} anchors, input {size.width} x {size.height}"
    if len(anchors.levels) > len(panels):
        heading += f" (the first {len(panels)} of {len(anchors.levels)} levels)"
    pen.text((_GAP, _GAP - 6), heading, DARK, load_font(20))
    for at, (panel, drawing, legend) in enumerate(zip(panels, drawings, legends, strict=True)):
        x, y = _GAP + at % columns * (_SIDE + _GAP), top + at // columns * height
        pen.text((x, y), panel.title, DARK, load_font(15))
        pen.text((x, y + _LINE + 1), panel.subtitle, _GREY, load_font(13))
        sheet.paste(drawing, (x, y + 2 * _LINE + 6))
        _write_legend(pen, legend, x, y + legend_top)
    return sheet


def _level_panels(anchors: Anchors, xyxy: Array) -> list[_Panel]:
    panels, start = [], 0
    for at, level in enumerate(anchors.levels[:_MOST_PANELS]):
        rows = xyxy[start : start + level.count]
        if anchors.anchor_major:
            rows = rows.reshape(level.per_cell, -1, 4).swapaxes(0, 1)
        panels.append(_level_panel(at, level, start, rows.reshape(level.grid.height, level.grid.width, -1, 4)))
        start += level.count
    return panels


def _level_panel(at: int, level: Level, start: int, cells: Array) -> _Panel:
    boxes = to_cxcywh(cells)
    # A cell's dot is the mean centre of its smallest boxes, which clipping moves least.
    areas = boxes[..., 2] * boxes[..., 3]
    smallest = areas <= areas.min(axis=-1, keepdims=True) * 1.001 + 1e-9
    centres = (boxes[..., :2] * smallest[..., np.newaxis]).sum(axis=-2) / smallest.sum(axis=-1, keepdims=True).clip(1)
    step = " x ".join(dict.fromkeys(f"{side:.4g}" for side in level.stride))
    return _Panel(
        f"Level {at}: {level.grid.width} x {level.grid.height} cells, {level.per_cell} a cell",
        f"step {step} px; rows {start:,} to {start + level.count - 1:,}",
        centres.reshape(-1, 2),
        cells[level.grid.height // 2, level.grid.width // 2, :_MOST_BOXES],
    )


def _file_panel(xyxy: Array, sides: Array) -> _Panel:
    """A file names no levels: show every centre, and a range of its shapes around the middle."""
    boxes = to_cxcywh(xyxy)
    shapes = np.unique(boxes[:, 2:].round(1), axis=0)
    shapes = shapes[np.argsort(shapes.prod(axis=1), kind="stable")]
    chosen = shapes[np.linspace(0, len(shapes) - 1, min(len(shapes), _MOST_SHAPES)).round().astype(int)]
    centred = np.hstack([sides - chosen, sides + chosen]) / 2
    return _Panel("From a file", f"every centre; {len(chosen)} of {len(shapes):,} shapes", boxes[:, :2], centred)


def _draw(panel: _Panel, sides: Array, view: Array) -> Image.Image:
    scale = _SIDE * _OVERSAMPLE / view.max()
    width, height = (max(round(side * scale / _OVERSAMPLE), 1) * _OVERSAMPLE for side in view)
    image = Image.new("RGB", (width, height), WHITE)
    pen = ImageDraw.Draw(image)

    def place(points: Array) -> Array:
        placed: Array = np.clip((points + (view - sides) / 2) * scale, -_SIDE, _SIDE * (_OVERSAMPLE + 1))
        return placed

    pen.rectangle(place(np.array([[0, 0], sides])).ravel().tolist(), _PALE, _GREY, _OVERSAMPLE)
    dots = np.unique(place(panel.centres).round(), axis=0)
    radius = np.clip(np.sqrt(sides.prod() / len(dots)) * scale / 6, 1, 2.5 * _OVERSAMPLE)
    for x, y in dots.tolist():
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), _DOT)
    names = _shape_names(panel.xyxy)
    for box, name in zip(panel.xyxy, names, strict=True):
        corners = np.sort(place(box.reshape(2, 2)), axis=0).ravel().tolist()
        pen.rectangle(corners, outline=_colour(_distinct(names).index(name)), width=_OVERSAMPLE + 2)
    return image.reduce(_OVERSAMPLE)


def _colour(at: int) -> Colour:
    """The classes' colours are made for photos; thin lines on white need darker ones."""
    red, green, blue = (round(channel * 0.82) for channel in class_colour(at))
    return red, green, blue


def _shape_names(xyxy: Array) -> list[str]:
    return [f"{width:.0f} x {height:.0f}" for width, height in (xyxy[:, 2:] - xyxy[:, :2]).round(2).tolist()]


def _distinct(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _legend(xyxy: Array) -> list[tuple[str, Colour | None]]:
    entries: list[tuple[str, Colour | None]] = [
        (name, _colour(at)) for at, name in enumerate(_distinct(_shape_names(xyxy)))
    ]
    if len(entries) > _MOST_SHAPES:
        entries[_MOST_SHAPES - 1 :] = [("and more", None)]
    return entries


def _write_legend(pen: ImageDraw.ImageDraw, legend: list[tuple[str, Colour | None]], left: int, top: int) -> None:
    for at, (text, colour) in enumerate(legend):
        x, y = left + 4 + at % 3 * (_SIDE // 3), top + at // 3 * _LINE
        if colour:
            pen.rectangle((x, y + 3, x + 10, y + 13), colour)
        pen.text((x + 16, y), text, DARK, load_font(13))
