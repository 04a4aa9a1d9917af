"""The batch's shortcut, which reads and writes in C++, against the ordinary way through Python."""

from pathlib import Path

import numpy as np
import pytest

import detcli
from detcli.api import Pipeline
from detcli.batch.chunks import Chunk
from detcli.batch.shortcut import find_shortcut
from detcli.batch.worker import Worker
from detcli.native import kernels
from detcli.writers import rows

from tests.support import ROOT, SAMPLES, call
from tests.support.batches import BOXES, contents, parse_lines, postprocess, put, toy_line, toy_scores

pytestmark = pytest.mark.skipif(kernels is None, reason="the native engine was not built")

PHOTO = detcli.Size(width=333, height=217)


def both_ways(config, **settings):
    """Return the line of each frame in raw/ by the shortcut, which is None where it declines, and the ordinary way."""
    config = detcli.load_config(
        config, {"input": {"path": "raw", "images": None, "image_size": str(PHOTO)}, **settings}
    )
    worker = Worker(Pipeline(config), None)
    sources = worker.frames.sources
    quick, _ = find_shortcut(worker.pipeline, sources[0]).lines(sources, [PHOTO] * len(sources))
    return quick, [worker.process(Chunk([source], 1)).lines or None for source in sources]


def masks():
    for path in (SAMPLES / "yolov8-seg").iterdir():
        put(f"raw/{path.name}", dict(np.load(path)))
    return ROOT / "configs/masks.yaml", b"\\\\"  # a run-length code that needs escaping


def random_rows(preset, channels, word):
    for number in range(3):
        output = np.random.default_rng(number).random((1, channels, 40), np.float32)
        output[:, :4] *= 300
        put(f"raw/{number}.npz", {"output0": output})
    return preset, word


KINDS = {
    "masks": masks,
    "rotated": lambda: random_rows("yolov8-obb", 20, b'"rotated":['),
    "keypoints": lambda: random_rows("yolov8-pose", 56, b'"keypoints":[['),
}


@pytest.mark.parametrize("unit", ["pixels", "normalized"])
@pytest.mark.parametrize("kind", KINDS)
def test_both_writers_give_the_same_bytes(kind, unit):
    config, word = KINDS[kind]()
    quick, ordinary = both_ways(config, **{"output.coordinates": unit})
    assert quick == ordinary
    assert word in b"".join(quick)


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_is_the_same_without_the_native_module(kind, monkeypatch):
    config, _ = KINDS[kind]()
    options = ["postprocess", "raw", "--config", config, "--no-annotate", "--format=coco", "--format=csv"]
    call(*options, "--format=yolo", "--output=native", "--set=input.images=null")
    monkeypatch.setattr(rows, "kernels", None)
    call(*options, "--format=yolo", "--output=plain", "--set=input.images=null")
    assert contents("native") == contents("plain")


@pytest.mark.parametrize("padding", [0, 4671, 4672, 4679, 18_656, 18_664, 70_003])
def test_the_checksum_of_a_member_of_any_length_is_checked(padding):
    """The lengths lie around those where the CRC changes its method, and where it begins another block."""
    rng = np.random.default_rng(padding)
    for number in range(8):
        extra = rng.integers(0, 256, padding, np.uint8)
        put(f"raw/{number}.npz", {"b": extra, "scores": toy_scores(number), "boxes": BOXES})
    for number, place in enumerate((0, padding // 2, padding - 2400, padding - 1), 4):
        data = bytearray(Path(f"raw/{number}.npz").read_bytes())
        data[data.index(b"\x93NUMPY") + 128 + max(place, 0) - (not padding)] ^= 16
        put(f"raw/{number}.npz", bytes(data))
    quick, ordinary = both_ways("toy.yaml")
    assert quick == [*ordinary[:4], None, None, None, None]
    assert all(ordinary[:4])


def test_no_changed_byte_of_an_archive_gives_another_line_than_the_ordinary_way():
    put("raw/0.npz", {"boxes": BOXES, "scores": toy_scores(0)})
    good = Path("raw/0.npz").read_bytes()
    for place in range(len(good)):
        put(f"raw/{place + 1}.npz", good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
    quick, ordinary = both_ways("toy.yaml")
    assert all(one in (None, other) for one, other in zip(quick, ordinary, strict=True))
    # Each member's time is stated twice, and the CRC of its local header is one that no reader uses.
    assert sum(map(bool, quick)) == 1 + 2 * (4 + 4 + 4)


def test_archives_of_other_kinds_and_a_damaged_one_among_many():
    for number in range(64):
        put(f"raw/{number}.npz", {"boxes": BOXES, "scores": toy_scores(number)})
    np.savez_compressed("raw/5.npz", boxes=BOXES, scores=toy_scores(5))
    np.savez("raw/6.npz", scores=toy_scores(6), boxes=BOXES)
    put("raw/9.npz", Path("raw/9.npz").read_bytes().replace(toy_scores(9).tobytes(), toy_scores(8).tobytes()))
    done = postprocess("raw", "--output", "-", status=1)
    assert parse_lines(done.stdout) == [toy_line(number, number) for number in range(64) if number != 9]
    assert "9.npz" in done.stderr
    assert "Bad CRC-32" in done.stderr
