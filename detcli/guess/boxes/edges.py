"""Evidence that needs no object: a model learns that boxes end with the input, so those of its outer cells end there.

A wrong offset moves them off that edge, even where all the rows of an object move alike. So do wrong anchor sizes, but
that shows only roughly: most boxes met the edge at 0.7 to 1 times their true size.
"""

import numpy as np

from detcli.core.arrays import Array
from detcli.guess import thresholds
from detcli.guess.boxes.agreement import Evidence, decode_normalized
from detcli.guess.tensors.reading import Reading

_FRAMES, _FEWEST_CELLS = 4, 6


class Edges:
    """The boxes of the outer cells, for each level and axis."""

    def __init__(self, reading: Reading, evidence: Evidence) -> None:
        self._sides: list[list[tuple[Array, Array]]] = []  # at each end: the centres' distances from it, and half sizes
        frames, first = reading.frames[:_FRAMES], 0
        for level in evidence.levels:
            for axis, cells in enumerate((level.grid.width, level.grid.height)):
                places, ends = evidence.coder.centres[first : first + level.count, axis], []
                for edge, place in enumerate((places.min(), places.max()) if cells >= _FEWEST_CELLS else ()):
                    rows = first + np.flatnonzero(abs(places - place) <= np.ptp(places) / cells / 2)
                    codes = np.stack([frame.codes[rows] for frame in frames])
                    boxes = decode_normalized(evidence.coder, codes, np.tile(rows, len(frames)), evidence.input_size)
                    low, high = boxes[:, axis] * cells, boxes[:, axis + 2] * cells
                    ends.append((cells - (low + high) / 2 if edge else (low + high) / 2, (high - low) / 2))
                self._sides += [ends] if ends else []
            first += level.count

    def share(self, factor: float = 1.0, shift: float = 0.0) -> float:
        """Return the share of the boxes that end at the input's edge, if they are `factor` times as large and moved by
        `shift` cells."""
        shares = [
            min(
                (abs(centres + sign * shift - factor * halves) < thresholds.ON_EDGE).mean()
                for sign, (centres, halves) in zip((1, -1), ends, strict=True)
            )
            for ends in self._sides
        ]
        return float(np.mean(shares)) if shares else 0.0


def is_clearly_more(share: float, other: float) -> bool:
    factor, more = thresholds.MORE_ON_EDGES
    return share > factor * other + more
