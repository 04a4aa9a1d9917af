"""The engine's workspace: how much of each buffer a plan needs, and where it lies."""

from collections.abc import Mapping

import msgspec

from detcli.core.plan.structs import Tree, fields, size_of

NO_LIMIT = 2**32 - 1


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    """Only `entries` can run out. Less of the others costs time, and never changes a result."""

    entries: int  # candidates that a method may hold on to
    band: int  # candidates that are sorted at once
    counter_bits: int  # of one pass of that sort
    decoded: int  # boxes that are remembered for their row's other classes
    strip: int  # columns of a mask that are drawn at once
    grids: bool  # many boxes of one group go into a spatial grid


# Memory that is never touched costs nothing on a desk.
DESK = Budget(entries=1 << 16, band=1 << 20, counter_bits=11, decoded=NO_LIMIT, strip=2048, grids=True)
BOARD = Budget(entries=1024, band=384, counter_bits=8, decoded=128, strip=256, grids=False)

_GRID_FROM = 128  # boxes, as in index.h
_GRID_WORDS = 160  # for each box: its share of a grid's lists, and of the smaller grids before


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def nms_needs(selection: Tree, entries: int, groups: int, rotated: bool, budget: Budget) -> dict[str, int]:
    """Return the buffers of the methods of NMS, for `entries` candidates in at most `groups` groups."""
    method = selection["method"]
    blocks = min(groups, entries) + entries // 8
    list_words = 1 + blocks * size_of("Block") // 4
    grid_words = min(entries * _GRID_WORDS, NO_LIMIT - list_words) if budget.grids and entries >= _GRID_FROM else 0
    return {
        "counters": (1 << budget.counter_bits) + 1,
        "entries": entries + 1,
        "turned": (entries + 1) * rotated,
        "heap": entries * (method in ("soft", "matrix")),
        "order": entries * (method == "soft"),
        "near": entries * (method == "soft"),
        "pool": list_words + grid_words,
        "list_words": list_words,
    }


def lay_out(needs: Mapping[str, int]) -> Tree:
    """Return a `Workspace` with these counts of items. A buffer that is not named is empty."""
    layout: dict[str, object] = {"list_words": needs["list_words"]}
    end = 0
    for field in fields("Workspace"):
        if field.type == "Region":
            layout[field.name] = {"offset": end, "count": (count := needs.get(field.name, 0))}
            end += -(-count * size_of(field.holds) // 16) * 16
    return layout | {"bytes": end}
