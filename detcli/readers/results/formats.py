"""The one table of the formats of results that can be read. A new one is a reader's file, and a row here."""

import codecs
import os
from collections.abc import Callable, Iterator, Sequence

import msgspec

from detcli.readers.annotations.coco import Category
from detcli.readers.labels.labels import Labels
from detcli.readers.results.coco import read_coco_results
from detcli.readers.results.frame_result import FrameResult

Reader = Callable[[str, Sequence[Category], Labels | None], Iterator[FrameResult]]


class ResultFormat(msgspec.Struct, frozen=True):
    """A file is known by one of the `extensions`; failing that, by how it `starts`, or by a `usual` extension.

    JSON Lines and tensors may be many files, which frames/results.py gathers, so they have no `read`.
    """

    name: str
    words: str  # for --help
    extensions: tuple[str, ...] = ()
    starts: tuple[bytes, ...] = ()
    usual: tuple[str, ...] = ()
    read: Reader | None = None


JSONL = ResultFormat("jsonl", "JSON Lines", starts=(b"{",), usual=(".jsonl", ".json"))
TENSORS = ResultFormat(
    "tensors", "TFLite's four output tensors or DetectionOutput rows", (".npy", ".npz", ".pb", ".raw", ".bin")
)
FORMATS = (JSONL, ResultFormat("coco", "COCO results", starts=(b"[",), read=read_coco_results), TENSORS)


def format_of(path: str) -> ResultFormat:
    """Return the format of a file, a pipe or a glob. What is no other format may be tensors as text."""
    if not os.path.isfile(path):
        return JSONL if os.path.exists(path) else TENSORS
    with open(path, "rb") as file:
        start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    extension = os.path.splitext(path)[1].lower()
    fitting = [each for each in FORMATS if extension in each.extensions]
    fitting += [each for each in FORMATS if start.startswith(each.starts)]
    fitting += [each for each in FORMATS if extension in each.usual]
    return fitting[0] if fitting else TENSORS if start else JSONL
