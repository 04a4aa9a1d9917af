"""The quick way through a chunk: files that look just like an earlier frame's go to the native engine unopened.

A second thread pays only when a whole chunk is read and processed in one call that does not hold the GIL.
"""

import os
from collections.abc import Sequence

import numpy as np

from detcli.api import Pipeline
from detcli.config.values import Size
from detcli.core.arrays import Array
from detcli.core.tensors.picking import pick_names
from detcli.errors import DetcliError
from detcli.frames.source import Source
from detcli.frames.stacks import open_stack
from detcli.readers.tensors.formats import extension
from detcli.readers.tensors.templates import KINDS, FileTemplate, read_template
from detcli.writers.jsonl import class_fragment, line_start

Place = tuple[int, int]  # of an array: the position of its file in the frame, and its start there
_MOST_UNUSED_BYTES = 1 << 20  # in a frame's files; reading more than that costs what the shortcut saves


class Shortcut:
    def __init__(
        self,
        pipeline: Pipeline,
        model: Source,
        like: list[Array],
        templates: dict[int, FileTemplate],
        places: list[Place],
    ) -> None:
        """`like` is the picked arrays of the frame `model`. `templates` has the files that hold them, by position."""
        self.pipeline, self.like, self.templates = pipeline, like, templates
        self.places = [(list(templates).index(position), start) for position, start in places]
        self.parts, self.form = model.parts, _form(model)
        columns, offset = len(pipeline.plan(like).selection.floors), pipeline.config.scores.class_offset
        self.fragments = [class_fragment(column + offset, pipeline.labels) for column in range(columns)]

    def fits(self, source: Source) -> bool:
        return source.parts is self.parts or _form(source) == self.form

    def lines(self, sources: Sequence[Source], sizes: Sequence[Size]) -> tuple[list[bytes | None], dict[int, int]]:
        """Return each frame's line, or None if it must go the ordinary way, and the detections of each class."""
        unit = self.pipeline.config.output.coordinates
        # One call encodes all the paths of a part.
        paths = ("\0".join([source.parts[at].path(source.key) for source in sources]) for at in self.templates)
        files = list(zip(*(os.fsencode(joined).split(b"\0") for joined in paths), strict=True)) if sources else []
        starts = [line_start(source.id, size, unit) for source, size in zip(sources, sizes, strict=True)]
        kernel, templates = self.pipeline.compiled(self.like).kernel, list(self.templates.values())
        lines, class_ids = kernel.lines(files, templates, self.places, starts, list(sizes), self.fragments)
        classes, counts = np.unique(class_ids, return_counts=True)
        return lines, dict(zip(classes.tolist(), counts.tolist(), strict=True))


def find_shortcut(pipeline: Pipeline, source: Source) -> Shortcut | None:
    """Return the shortcut for frames like `source`, if it is one frame whose files hold its values as they are."""
    tensors = pipeline.config.tensors
    if pipeline.engine != "native" or pipeline.config.tiles or any(kind not in KINDS for _, kind in _form(source)):
        return None
    try:
        templates = list(filter(None, map(read_template, source.paths)))
        if len(templates) < len(source.parts):
            return None
        stack = open_stack(pipeline, source)
        _, like = next(stack.frames(stop=1))
        plain = all(array.flags.forc and array.dtype.isnative for array in like)
        if not plain or stack.length or pipeline.plan(like).heads.class_ids:
            return None
        arrays = source.load()
        names = pick_names(tensors.all(), arrays, tensors.ignore)
    except (DetcliError, OSError):
        return None
    every = [(position, start) for position, file in enumerate(templates) for start in file.starts]
    places = [every[list(arrays).index(name)] for name in names]
    needed = {position: templates[position] for position, _ in places}
    unused = sum(file.size for file in needed.values()) - sum(array.nbytes for array in like)
    return Shortcut(pipeline, source, like, needed, places) if unused <= _MOST_UNUSED_BYTES else None


def _form(source: Source) -> list[tuple[str | None, str]]:
    return [(part.name, extension(part.path(source.key))) for part in source.parts]
