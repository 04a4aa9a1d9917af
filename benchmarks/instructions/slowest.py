"""The slowest frames that we know for YOLO11's int8 heads, against a typical one: `make bench-slowest`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

from detcli.embed.frames import GivenFrame
from detcli.frames.inventory import spread

from benchmarks.instructions.counting import count_instructions
from benchmarks.speed.workloads import BIN_CHANNELS, HEAD_QUANTIZATION, STRIDES, int8_heads
from tests.support.embedded import embed
from tests.support.toolchains import BOARDS

SCALE, ZERO = HEAD_QUANTIZATION
QUIET, LOW, HIGH = -30, 28, 70  # stored logits: of no object, and the range of scores above the threshold of 0.25
TILE = 120  # pixels; DFL's 16 bins reach this far at stride 8, so all the cells of such a tile can give one box
KEPT = 299  # one less than nms.max_detections, at which the work would end


class Scene:
    """A frame in which each row is a candidate of the first class, and has its tile as its box."""

    def __init__(self, side, tile=TILE):
        self.side, self.rng = side, np.random.default_rng(0)
        cells = np.array([(x, y, s) for s in STRIDES for y in range(side // s) for x in range(side // s)])
        centres, strides = (cells[:, :2] + 0.5) * cells[:, 2:], cells[:, 2:]
        corners = centres // tile * tile
        self.rows = np.full((len(cells), BIN_CHANNELS + 80), QUIET, np.int8)
        self.rows[:, :BIN_CHANNELS] = bins_for(np.hstack([centres - corners, corners + tile - centres]) / strides)
        self.scores = self.rows[:, BIN_CHANNELS:]
        self.scores[:, 0] = self.rng.integers(LOW, HIGH, len(cells))
        self.first_of_each_tile = np.unique(corners, axis=0, return_index=True)[1]

    def tied(self):
        self.scores[:, 0] = LOW
        return self

    def in_many_classes(self):
        shifts = self.rng.integers(0, KEPT // len(self.first_of_each_tile), len(self.rows))
        self.scores[:] = [np.roll(row, shift) for row, shift in zip(self.scores, shifts, strict=True)]
        return self

    def behind_small_boxes(self):
        """Each candidate is compared with the small boxes first, because they were kept last."""
        others = np.setdiff1d(np.arange((self.side // STRIDES[0]) ** 2), self.first_of_each_tile)
        small = self.rng.choice(others, KEPT - len(self.first_of_each_tile), replace=False)
        self.rows[small, :BIN_CHANNELS] = bins_for(np.full((len(small), 4), 0.25))
        self.scores[self.first_of_each_tile, 0], self.scores[small, 0] = HIGH + 2, HIGH + 1
        return self

    def arrays(self):
        levels = np.split(self.rows, np.cumsum([(self.side // s) ** 2 for s in STRIDES])[:-1])
        return [rows.reshape(1, self.side // s, self.side // s, -1) for rows, s in zip(levels, STRIDES, strict=True)]


def bins_for(distances):
    shares = np.maximum(1 - abs(distances[..., np.newaxis] - np.arange(16)), 1e-9)
    return np.rint((np.log(shares) + 10) / SCALE + ZERO).reshape(len(distances), BIN_CHANNELS)


SCENES = {
    "all overlap, in one class": Scene,
    "all overlap, in several classes": lambda side: Scene(side).in_many_classes(),
    "all overlap, all scores tied": lambda side: Scene(side).tied(),
    "none overlap, all scores tied": lambda side: Scene(side, tile=8).tied(),
    "299 are kept, and the first of them suppress all others": lambda side: Scene(side).behind_small_boxes(),
}


def enlarged(frame, side):
    """Return a frame of 640 x 640 with its own objects, and no more, in a larger input."""
    margins = [(side - 640) // stride for stride in STRIDES]
    return {
        name: np.pad(head, [(0, 0), (0, margin), (0, margin), (0, 0)], constant_values=QUIET)
        for (name, head), margin in zip(frame.items(), margins, strict=True)
    }


def instructions(detector, toolchain, frames):
    for frame, (words, _) in zip(frames, detector.run(toolchain, frames)[0], strict=True):
        assert_array_equal(words, detector.expected(frame)[0])
    return count_instructions(toolchain, detector.folder).total() / len(frames)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", type=int, default=[640, 1280])
    parser.add_argument("--boards", nargs="*", default=["aarch64", "cortex-m7"])
    options, work = parser.parse_args(), int8_heads(0.25)
    for side in options.sides:
        with tempfile.TemporaryDirectory() as folder:
            config = work.changed({"model.input_size": side}).config
            detector = embed(Path(folder), config, [enlarged(frame, side) for frame in spread(work.frames, 3)])
            for board in options.boards:
                if board == "cortex-m7" and side > 640:
                    continue  # the tensors do not fit its 4 MB of RAM
                toolchain = BOARDS[board].plus("-O2")
                toolchain.compile(folder)
                typical = instructions(detector, toolchain, detector.frames)
                print(f"{side}, {board}: {typical:,.0f} in a typical frame; workspace", end=" ")
                print(f"{detector.constant('WORKSPACE_BYTES'):,} bytes", flush=True)
                for name, make in SCENES.items():
                    count = instructions(detector, toolchain, [GivenFrame(name, make(side).arrays(), None)])
                    print(f"{count / typical:7.1f} times: {name}", flush=True)


if __name__ == "__main__":
    main()
