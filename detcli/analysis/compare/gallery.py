"""What `compare --gallery` shows."""

from collections.abc import Sequence

import numpy as np

from detcli.analysis.compare.aligning import Aligned
from detcli.analysis.compare.gate import Limits
from detcli.analysis.compare.pairing import PairedFrame
from detcli.config.values import Size
from detcli.core.geometry.resize import Transform
from detcli.drawing.gallery.contents import Contents, Scene, enclosing
from detcli.readers.results.runs import FailedFrame

_SIDE = 1000  # of the square on which fractions of an unknown size are shown


def compared(aligned: Aligned, frames: Sequence[PairedFrame], limits: Limits, paths: tuple[str, str]) -> Contents:
    """The slider starts at the lowest score, where the page's counts are the report's."""
    unpaired = [
        FailedFrame(frame_id, f"This frame is only in {side}. Detections: {len(class_ids):,}.")
        for side, only in (("A", aligned.only_in_a), ("B", aligned.only_in_b))
        for frame_id, class_ids in only.items()
    ]
    return Contents(
        subject="compare",
        sources=paths,
        threshold=None,
        frames=(_frame(frame, limits, aligned.unit == "normalized") for frame in frames),
        names=aligned.names,
        failed=unpaired,
    )


def _frame(frame: PairedFrame, limits: Limits, in_fractions: bool) -> Scene:
    both, match = frame.both, frame.match
    relabelled = np.isin(both.a.class_ids[match.a], both.relabelled if limits.exact else ())
    sets, extent = [both.a, both.b], both.extent
    if in_fractions:
        sets, extent = [found.moved(Transform(factor=(_SIDE, _SIDE))) for found in sets], (_SIDE, _SIDE)
    return Scene(
        id=both.id,
        size=Size(*map(int, extent)) if extent else enclosing(sets),
        sets=sets,
        pairs=list(zip(match.a.tolist(), match.b.tolist(), strict=True)),
        changed=sorted({*limits.broken_by(frame), *np.flatnonzero(relabelled).tolist()}),
        excused=(match.borderline_a.tolist(), match.borderline_b.tolist()),
    )
