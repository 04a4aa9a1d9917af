"""detcli explain"""

import math
import re
from typing import Annotated

import typer

from detcli.analysis.explain.place import Query
from detcli.analysis.explain.remedies import Fix
from detcli.analysis.explain.report import Box, Explanation, explain
from detcli.analysis.explain.tiled import explain_tiles
from detcli.api import Pipeline
from detcli.cli import terminal
from detcli.cli.options import (
    ConfigOption,
    ImagesOption,
    InputsArgument,
    JsonOption,
    PatternOption,
    RedrawOption,
    SetOption,
    SizesOption,
    config_from,
    numbers_from,
)
from detcli.cli.pipes import while_read
from detcli.config.flow import as_options
from detcli.errors import DetcliError, suggest
from detcli.files.guard import check_target
from detcli.frames.frame import Frame, Frames
from detcli.frames.tiles import result_size
from detcli.readers.labels.labels import model_classes


def command(
    source: ConfigOption,
    inputs: InputsArgument = None,
    frame_id: Annotated[
        str | None, typer.Option("--frame", metavar="ID", help="The frame to look at, if there are several.")
    ] = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="X,Y", help="A point on the object, in the results' coordinates.")
    ] = None,
    box: Annotated[
        str | None, typer.Option("--box", metavar="X1,Y1,X2,Y2", help="The object's box, instead of --at.")
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", metavar="LABEL|ID", help="List only this class. Repeatable.")
    ] = None,
    top: Annotated[int, typer.Option("--top", min=1, max=100, metavar="N", help="How many candidates to list.")] = 8,
    draw: Annotated[
        str | None, typer.Option("--draw", metavar="FILE", help="Draw the candidates on the photo (.png or .jpg).")
    ] = None,
    overwrite: RedrawOption = False,
    settings: SetOption = None,
    images: ImagesOption = None,
    sizes: SizesOption = None,
    pattern: PatternOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say why an object is missing or detected twice, and which setting would change that."""
    if (at and box) or not (at or box or classes):
        raise DetcliError(
            "explain needs one place to look at.", "give --at X,Y or --box X1,Y1,X2,Y2, or just a --class."
        )
    point, corners = numbers_from("--at", at, "X,Y"), numbers_from("--box", box, "X1,Y1,X2,Y2")
    if corners and (corners[2] <= corners[0] or corners[3] <= corners[1]):
        raise DetcliError(
            f"--box {box}: X2 and Y2 must be larger than X1 and Y1.", "give two corners, not a width and height."
        )
    config = config_from(source, settings, inputs, images, sizes, pattern)
    pipeline = Pipeline(config)
    frame = Frames(pipeline).find(frame_id)
    if draw and not frame.photo:
        raise DetcliError(f'--draw needs the photo of frame "{frame.id}".', "name its folder with --images.")
    if draw:
        check_target(draw, overwrite)
    query = Query(point, corners, _class_ids(classes, pipeline, frame) if classes else None)
    _check_place(query, pipeline, frame)
    try:
        size = result_size(config, frame.image_size)
        if config.tiles:
            explanation = explain_tiles(pipeline, config.tiles, frame.id, frame.arrays, size, query, top)
        else:
            explanation = explain(config, frame.id, frame.arrays, size, query, top)
    except DetcliError as error:
        raise error.within(f"frame {frame.id}") from None
    if draw and frame.photo:
        from detcli.analysis.explain.picture import draw_explanation
        from detcli.drawing.annotating import Annotator, save_picture

        picture = draw_explanation(explanation, frame.photo, Annotator(config.output, pipeline.labels))
        save_picture(picture, draw)
        terminal.note(f"wrote {draw}")
    with while_read():
        if as_json:
            terminal.print_json(explanation)
        else:
            _print(explanation)


def _class_ids(references: list[str], pipeline: Pipeline, frame: Frame) -> tuple[int, ...]:
    labels, known = pipeline.labels, model_classes(pipeline.plan(frame.arrays))
    found = []
    for text in map(str.strip, references):
        ids = labels.class_ids(text) or ([int(text)] if re.fullmatch("-?[0-9]{1,9}", text) else [])
        if not ids or (known and set(known).isdisjoint(ids)):
            span = f"class ids run from {known[0]} to {known[-1]}." if known else "give a class id."
            raise DetcliError(
                f'--class: the model has no class "{text}".', suggest(text, filter(None, labels.names)) or span
            )
        found += ids
    return tuple(found)


def _check_place(query: Query, pipeline: Pipeline, frame: Frame) -> None:
    """Warn of a place that seems to be in the other unit."""
    place, size = query.at or query.box, result_size(pipeline.config, frame.image_size)
    if not place:
        return
    if pipeline.config.output.coordinates == "normalized":
        if max(place) > 2:
            raise DetcliError(
                f"the results' coordinates are normalised, from 0 to 1, but the place is {_listed(place)}.",
                "give fractions of the width and height.",
            )
    elif not frame.image_size:
        terminal.note(f"without --images or --sizes, the place is in pixels of the network's {size} input.", "note")
    elif place[0] > size.width or place[1] > size.height or 0 < max(place) <= 1:
        terminal.warn(f"check the place: it is read in pixels, and the photo is {size}.")


def _listed(values: tuple[float, ...] | list[float], form: str = "g") -> str:
    return ",".join(format(value, form) for value in values)


def _advice(verb: str, fix: Fix | None, side_effects: int | None) -> str:
    if not fix:
        return f"no setting was found that would {verb} it"
    others = (
        f"  ({side_effects:,} other detection{'s change' if side_effects > 1 else ' changes'})" if side_effects else ""
    )
    return f"to {verb} it: {as_options(fix)}{others}"


def _shape(one: Box, form: str) -> str:
    if not one.rotated:
        return f"box {_listed(one.box, form)}"
    centre, size, degrees = one.rotated[:2], one.rotated[2:4], math.degrees(one.rotated[4])
    return f"centre {_listed(centre, form)}, size {_listed(size, form)}, angle {degrees:z.0f} degrees"


def _print(explanation: Explanation) -> None:
    query, form = explanation.query, "z.0f" if explanation.unit == "pixels" else "z.3f"
    place = f" at {_listed(where)} ({explanation.unit})" if (where := query.at or query.box) else ""
    if not explanation.candidates:
        terminal.say(
            f"{explanation.frame}: the model has no box{place or ' of that class'}, not even with a low score."
        )
        return
    terminal.say(f"{explanation.frame}: the best candidates{place}\n")
    for number, one in enumerate(explanation.candidates, 1):
        terminal.say(f"{number:>2}. {one}, {_shape(one, form)}\n    {one.reason}")
        if one.fate != "kept":
            terminal.say(f"    {_advice('keep', one.fix, one.side_effects)}")
    for twice in explanation.duplicates:
        terminal.say(f"\nDetected twice: {twice.second} repeats {twice.first}\n    {twice.reason}")
        terminal.say(f"    {_advice('remove', twice.fix, twice.side_effects)}")
