"""Example detectors on emulated boards, and the sizes of three on the Cortex-M7: `make test-boards`."""

import re

import pytest

from tests.support.embedded import embed_example
from tests.support.stated import STATED
from tests.support.toolchains import BOARDS, CORTEX_M7, PROGRAMS, shell

EXAMPLES = ["ssd", "yolo", "blazeface"]
SSD_LIMITS = {"code": 48_000, "workspace": 48_000, "stack": 2_000}


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("example", [*EXAMPLES, *STATED])
def test_the_self_test_passes_and_hard_frames_agree(example, board, tmp_path):
    embed_example(tmp_path, example).check(BOARDS[board])
    print(f"{example} on {board}: {BOARDS[board].self_test(tmp_path)}")


@pytest.mark.parametrize("example", EXAMPLES)
def test_sizes_on_the_cortex_m7(example, tmp_path):
    detector = embed_example(tmp_path, example)
    CORTEX_M7.compile(tmp_path)
    # Linked alone, the detector brings just what it needs of the C and maths libraries.
    shell(f"{CORTEX_M7.cc} {CORTEX_M7.flags} -nostartfiles -Wl,-e,detector_run detector.o -lm -o alone", tmp_path)
    assert not re.search("malloc|sbrk", shell("arm-none-eabi-nm alone", tmp_path))
    sections = dict(re.findall(r"^\.(\w+) +(\d+)", shell("arm-none-eabi-size -A alone", tmp_path), re.MULTILINE))
    measured = ["detector.o", PROGRAMS / "stack.c", "-Wl,--wrap=detector_run"]
    _, stacks = detector.run(CORTEX_M7, [*detector.frames, *detector.hard_frames()], measured)
    sizes = {
        "code": int(sections["text"]),
        "constants": int(sections["rodata"]),
        "workspace": detector.constant("WORKSPACE_BYTES"),
        "stack": max(map(int, stacks.split())),
    }
    print(f"{example} on cortex-m7, in bytes: {', '.join(f'{name} {size:,}' for name, size in sizes.items())}")
    assert min(sizes.values()) > 100
    assert sizes["constants"] <= 10_000
    if example == "ssd":
        assert all(sizes[name] <= limit for name, limit in SSD_LIMITS.items())
