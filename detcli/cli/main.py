"""The entry point: picks a command, and turns errors into messages and exit statuses."""

import gc
import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from detcli import __version__
from detcli.cli import terminal
from detcli.errors import DetcliError
from detcli.files.guard import guarding

# By job, as --help lists them. Each is the function `command` in the module of the same name, which is imported only
# when it is needed.
_JOBS = {
    "Try it": ("samples",),
    "Get detections": ("run", "postprocess", "export"),
    "Write and check a config": ("init", "inspect", "doctor", "anchors", "schema"),
    "Judge the results": ("explain", "compare", "eval", "tune"),
    "Ship it on a board": ("cut", "embed"),
    "Other tensor operators": ("squeeze", "correlate"),
}
COMMANDS = {name: job for job, names in _JOBS.items() for name in names}


def _show_version(wanted: bool) -> None:
    if wanted:
        from detcli.native import describe_engine

        terminal.say(f"detcli {__version__}, {describe_engine()}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and the engine.")
    ] = False,
) -> None:
    """Turn an object detector's raw output tensors into detections."""


def _build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.command(name, rich_help_panel=COMMANDS[name])(import_module(f"detcli.cli.{name}").command)
    return app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a pipe or a file a code page that lacks most letters
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Nothing here multiplies large matrices, and OpenBLAS's idle threads spin on the cores that the frames need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing makes many objects and no garbage; collecting among them, now and at exit, is a tenth of a short run.
    gc.disable()
    try:
        app = _build_app(sys.argv[1:])
        gc.freeze()
        gc.enable()
        with guarding():
            app(prog_name="detcli", windows_expand_args=False)  # a glob is ours to expand, as on other systems
    except DetcliError as error:
        terminal.error(error)
        sys.exit(2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        terminal.error(DetcliError(f"{place}{error.strerror or error}."))
        sys.exit(2)
    except MemoryError:
        in_threads = sys.argv[1:2] in (["postprocess"], ["run"])
        terminal.error(DetcliError("there is not enough memory.", "try fewer --jobs." if in_threads else None))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:  # a bug, or a library that ran out of memory; Python's own status would read as a failed gate
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
