"""Whether a message names only flags that the user can give."""

import re
from functools import cache

import typer.main

from detcli.cli.main import _build_app

_FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]+")
_OTHER_PROGRAMS = re.compile(r"trtexec|[Pp]olygraphy|--save-outputs|\bpip\b")


@cache
def flags_by_command():
    commands = typer.main.get_command(_build_app([])).commands
    return {
        name: {"--help", "--version", *(flag for option in each.params for flag in option.opts + option.secondary_opts)}
        for name, each in commands.items()
    }


def wrong_flags(message, commands):
    """Return the flags that none of `commands` has, nor a command that the message names."""
    flags = flags_by_command()
    named = [name for name in re.findall(r"(?:detcli |`(?!detcli))([a-z]+)", message) if name in flags]
    known = set().union(*(flags[name] for name in (*commands, *named)))
    return set() if _OTHER_PROGRAMS.search(message) else set(_FLAG.findall(message)) - known


def check_hints(arguments, done):
    """Every command that a test runs comes through here. JSON is left out, because it repeats the users' text."""
    if arguments and arguments[0] in flags_by_command() and "--help" not in arguments:
        typed = set(_FLAG.findall(" ".join(map(str, arguments))))
        report = done.stdout if isinstance(done.stdout, str) and not done.stdout.startswith(("{", "[")) else ""
        for line in (done.stderr + "\n" + report).splitlines():
            assert not wrong_flags(line, arguments[:1]) - typed, f"{arguments[0]} lacks a flag that it names: {line}"
