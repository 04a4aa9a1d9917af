"""Messages on standard error, and reports on standard output. rich is imported only where it shows."""

import sys
from collections.abc import Iterable, Sequence

import msgspec

from detcli.errors import DetcliError


def note(message: str, label: str = "", style: str = "") -> None:
    """Print a line on standard error, led by a label that is coloured on a terminal. The message is never markup."""
    lead = f"{label}: " if label else ""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        Console(stderr=True, soft_wrap=True).print(Text.assemble((lead, style), message))
    else:
        print(lead + message, file=sys.stderr)


def warn(message: str) -> None:
    note(message, "warning", "bold yellow")


def error(fault: DetcliError) -> None:
    note(fault.message, "error", "bold red")
    if fault.hint:
        note(fault.hint, "hint", "bold cyan")


def print_json(report: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(report), indent=2).decode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table on standard output; it is wrapped only on a terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
