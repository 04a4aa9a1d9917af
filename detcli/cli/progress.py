"""What `postprocess` says while it runs, and when it is done. All of it goes to standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from detcli.batch.worker import Tally
from detcli.cli import terminal
from detcli.errors import DetcliError, plural
from detcli.readers.labels.labels import Labels
from detcli.readers.results.runs import FailedFrame

_PLAIN_SECONDS = 10  # between lines, where there is no terminal to draw a bar on
_CLASSES_SHOWN = 8


@contextmanager
def progress(done: int, total: int, quiet: bool) -> Iterator[Callable[[int], None]]:
    """Give a function that is told of each number of frames that is finished."""
    if quiet or total - done < 2:
        yield lambda _: None
    elif sys.stderr.isatty():
        with _bar() as bar:
            task = bar.add_task("", total=total, completed=done)
            yield lambda frames: bar.advance(task, frames)
    else:
        yield _Lines(done, total).advance


def _bar() -> Any:
    from rich import progress
    from rich.console import Console
    from rich.text import Text

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            return Text(f"{task.speed or 0:,.0f} frames/s", "progress.data.speed")

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), Rate(), progress.TimeRemainingColumn(), "left")
    return progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


class _Lines:
    def __init__(self, done: int, total: int) -> None:
        self.first = self.done = done
        self.total = total
        self.started = self.said = time.monotonic()

    def advance(self, frames: int) -> None:
        self.done += frames
        if (now := time.monotonic()) - self.said >= _PLAIN_SECONDS:
            self.said, rate = now, (self.done - self.first) / (now - self.started)
            left = (self.total - self.done) / rate
            terminal.note(f"{self.done:,} of {self.total:,} frames, {rate:,.0f} frames/s, {left:,.0f} s left")


class Failures:
    """Names the frames that fail, up to `most` of them, and gives each hint once."""

    def __init__(self, most: int | None) -> None:
        self.most, self.count = most, 0
        self._hints: set[str | None] = set()

    def tell(self, frames: list[FailedFrame]) -> None:
        for frame in frames:
            self.count += 1
            if self.most is None or self.count <= self.most:
                hint = None if frame.hint in self._hints else frame.hint
                self._hints.add(hint)
                terminal.error(DetcliError(f'frame "{frame.id}" is skipped: {frame.error}', hint))


def summarise(tally: Tally, labels: Labels, seconds: float, fresh: int) -> None:
    """Say what was found. `fresh` frames were done in `seconds`; the others by the run that this one resumed."""
    rate = f" ({fresh / seconds:,.0f} frames/s)" if fresh >= 100 else ""
    detections = plural(sum(tally.by_class.values()), "detection")
    terminal.note(f"{plural(tally.frames, 'frame')}, {detections}, in {seconds:.2f} s{rate}", "done", "bold green")
    ranked = sorted(tally.by_class.items(), key=lambda item: (-item[1], item[0]))
    shown = [f"{labels.name(class_id) or f'class {class_id}'} {count:,}" for class_id, count in ranked[:_CLASSES_SHOWN]]
    if rest := ranked[_CLASSES_SHOWN:]:
        shown.append(f"and {sum(count for _, count in rest):,} in {len(rest)} other class{'es' * (len(rest) > 1)}")
    if shown:
        terminal.note(", ".join(shown), "classes", "bold")
