"""What `compare --gallery` shows."""

import numpy as np

from detcli.analysis.compare.aligning import FRACTIONS, Both
from detcli.analysis.compare.report import Judged
from detcli.config.values import Size
from detcli.core.geometry.resize import Transform
from detcli.drawing.gallery.contents import Contents, Scene, enclosing
from detcli.readers.results.runs import FailedFrame

_SIDE = 1000  # of the square on which fractions of an unknown size are shown


def compared(judged: Judged, paths: tuple[str, str]) -> Contents:
    """The slider starts at the lowest score, where the page's counts are the report's."""
    frames = (_scene(judged.aligned.frames[at], judged) for at in judged.order)
    failed = [FailedFrame(each, "neither run has this frame, because it failed.") for each in judged.aligned.failed]
    return Contents(
        subject="compare", sources=paths, threshold=None, frames=frames, names=judged.aligned.names, failed=failed
    )


def _scene(frame: Both, judged: Judged) -> Scene:
    limits, (paired, match) = judged.limits, judged.pairing.of(frame)
    relabelled = np.isin(frame.a.class_ids[match.a], frame.relabelled if limits.exact else ())
    sets, extent = [frame.a, frame.b], frame.extent
    if extent == FRACTIONS:
        sets, extent = [found.moved(Transform(factor=(_SIDE, _SIDE))) for found in sets], (_SIDE, _SIDE)
    return Scene(
        id=frame.id,
        size=Size(*map(int, extent)) if extent else enclosing(sets),
        sets=sets,
        pairs=list(zip(match.a.tolist(), match.b.tolist(), strict=True)),
        changed=sorted({*limits.broken_by(paired), *np.flatnonzero(relabelled).tolist()}),
        excused=(match.borderline_a.tolist(), match.borderline_b.tolist()),
        only_in=frame.only_in,
    )
