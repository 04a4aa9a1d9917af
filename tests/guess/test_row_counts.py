"""The grids that published models' numbers of rows suggest."""

import pytest

from detcli.config.values import Size
from detcli.guess.boxes.grids import Similarity, find_pyramids


@pytest.mark.parametrize(
    ("rows", "size", "story"),
    [
        (1917, (300, 300), "19x19x3 + 10x10x6 + 5x5x6 + 3x3x6 + 2x2x6 + 1x1x6"),
        (2034, (320, 320), "20x20x3 + 10x10x6 + 5x5x6 + 3x3x6 + 2x2x6 + 1x1x6"),
        (8400, (640, 640), "80x80 + 40x40 + 20x20"),
        (5040, (640, 384), "80x48 + 40x24 + 20x12"),
        (49104, (512, 512), "64x64x9 + 32x32x9 + 16x16x9 + 8x8x9 + 4x4x9"),
        (8732, (300, 300), "38x38x4 + 19x19x6 + 10x10x6 + 5x5x6 + 3x3x4 + 1x1x4"),
    ],
)
def test_row_counts_tell_their_story(rows, size, story):
    assert str(find_pyramids([rows], Size(*size), Similarity(None), by_anchor=False)[0]) == story
