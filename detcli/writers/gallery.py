"""index.html: one page over the annotated photos, which needs no server and no network."""

import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import msgspec
import numpy as np

from detcli.config.schema import Output
from detcli.readers.frame_result import FrameResult
from detcli.writers.colours import class_colour
from detcli.writers.files import replacing
from detcli.writers.pictures import display_threshold, picture_name

PAGE = "index.html"
LISTED = 30  # of a frame's detections; the best of every other class is listed too, which keeps the filters exact


class _Frame(msgspec.Struct, array_like=True):
    id: str
    picture: str
    width: int
    height: int
    total: int
    drawn: int  # how many of the detections are in the picture
    rows: list[tuple[int, float, int, int, int, int]]  # class id, score and box in pixels; best first


def write_gallery(
    folder: str | os.PathLike[str], results: Iterable[FrameResult], failed: Iterable[tuple[str, str]], output: Output
) -> None:
    """Write the gallery into a run's folder, a frame at a time. `failed` gives each failed frame's id and reason."""
    head, tail = _template().split(b"{{run}}")
    names: dict[int, str | None] = {}
    with replacing(Path(folder, PAGE)) as page:
        page.write(head + b'{"frames":[')
        for position, result in enumerate(results):
            page.write((b",\n" if position else b"\n") + _embedded(_frame(result, output, names)))
        page.write(b'],\n"failed":[')
        for position, failure in enumerate(failed):
            page.write((b",\n" if position else b"\n") + _embedded(failure))
        classes = [
            (class_id, name or f"class {class_id}", "#" + bytes(class_colour(class_id)).hex())
            for class_id, name in sorted(names.items())
        ]
        rest = {"classes": classes, "threshold": display_threshold(output), "listed": LISTED}
        page.write(b"],\n" + _embedded(rest).removeprefix(b"{") + tail)


def _frame(result: FrameResult, output: Output, names: dict[int, str | None]) -> _Frame:
    """Return what the page needs of a frame, and add the classes that it mentions to `names`."""
    found = result.detections
    width, height = result.width or 1, result.height or 1
    scale = (width, height, width, height) if result.unit == "normalized" else (1, 1, 1, 1)
    boxes = np.rint(found.xyxy * np.array(scale, float)).clip(-1e9, 1e9).astype(np.int64).tolist()
    scores, class_ids = found.scores.tolist(), found.class_ids.tolist()
    rows, seen = [], set()
    for rank, index in enumerate(np.argsort(-found.scores, kind="stable").tolist()):
        class_id = class_ids[index]
        if rank < LISTED or class_id not in seen:
            seen.add(class_id)
            names.setdefault(class_id, result.labels.name(class_id))
            rows.append((class_id, round(scores[index], 4), *boxes[index]))
    drawn = int(np.count_nonzero(found.scores >= np.float32(display_threshold(output))))
    return _Frame(result.id, quote(picture_name(result.id, output)), width, height, len(found), drawn, rows)


def _embedded(value: object) -> bytes:
    """Return JSON that can stand in a script element: without "<", no text of the user's can end the element."""
    return msgspec.json.encode(value).replace(b"<", b"\\u003c")


def _template() -> bytes:
    parts = files("detcli.writers") / "gallery_page"
    page = (parts / "page.html").read_bytes()
    for name in ("style.css", "script.js"):
        page = page.replace(b"{{%b}}" % name.encode(), (parts / name).read_bytes())
    return page
