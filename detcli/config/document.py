"""YAML text into lists, mappings and strings, within the limits.

Scalars stay text, apart from null. The schema then says what each one is, so that `1e-8` is a number where a number
belongs and `no` or `007` is a name where a name belongs.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from detcli import inputs, limits
from detcli.errors import DetcliError

_NULLS = {"", "~", "null", "Null", "NULL"}
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TOO_DEEP = f"the nesting is deeper than the limit of {limits.YAML_DEPTH}."


class _Builder:
    """Builds a tree from parser events; unlike PyYAML's composer it can stop at a depth or a size."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.nodes = 0
        self.aliases: dict[str, tuple[Any, int, int]] = {}  # the value, its nodes and its height

    def build(self, event: Any, depth: int) -> tuple[Any, int]:
        """Return the value that starts at `event`, and its height."""
        before, height = self.nodes, 0
        self.nodes += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.aliases:
                raise _fault(event, f"the alias *{event.anchor} is not defined.", "put quotes around text with a *.")
            value, nodes, height = self.aliases[event.anchor]
            self.nodes += nodes
        if depth + height > limits.YAML_DEPTH:
            raise _fault(event, _TOO_DEEP)
        if self.nodes > limits.YAML_NODES:
            raise _fault(event, f"there are more values than the limit of {limits.YAML_NODES:,}.")
        if isinstance(event, yaml.AliasEvent):
            return value, height
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        else:
            children = []
            while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
                item, below = self.build(child, depth + 1)
                children.append((child, item))
                height = max(height, below + 1)
            value = _mapping(children) if isinstance(event, yaml.MappingStartEvent) else [item for _, item in children]
        if event.anchor:
            self.aliases[event.anchor] = (value, self.nodes - before, height)
        return value, height


def _mapping(children: list[tuple[Any, Any]]) -> dict[str, Any]:
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for (event, key), (_, value) in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key, str):
            raise _fault(event, "a key must be text.", "put quotes around a value that starts with { or [.")
        if key in own:
            raise _fault(event, f'the key "{key}" is given twice.', "keep one of them.")
        sources = value if isinstance(value, list) else [value]
        if key == "<<" and all(isinstance(source, dict) for source in sources):
            for source in sources:
                merged = source | merged
        else:
            own[key] = value
    return merged | own


def _fault(event: Any, message: str, hint: str | None = None) -> DetcliError:
    return DetcliError(f"line {event.start_mark.line + 1}: {message}", hint)


def parse_yaml(text: str | bytes) -> Any:
    """Return the one document in `text`, or None if there is none."""
    if len(text) > limits.YAML_BYTES:
        raise DetcliError(f"the YAML is larger than the limit of {limits.YAML_BYTES >> 20} MiB.")
    try:
        events = yaml.parse(text, Loader=_LOADER)
        builder = _Builder(events)
        documents = [builder.build(event, 0)[0] for event in events if isinstance(event, yaml.NodeEvent)]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        if "nesting depth" in (error.problem or ""):  # the scanner looks far ahead, and has a limit of its own
            raise DetcliError(place + _TOO_DEEP) from None
        hint = "indent with spaces, not tabs, put a space after each colon, and close every bracket and quote."
        raise DetcliError(f"{place}this is not valid YAML: {error.problem}.", hint) from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise DetcliError(f"this is not YAML text: {reason}.", "save the file as UTF-8.") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise DetcliError(
            f"there are {len(documents)} YAML documents, but one is expected.", "remove the --- between them."
        )
    return documents[0] if documents else None


def read_yaml(path: str) -> Any:
    try:
        with inputs.open_input(path) as file:
            return parse_yaml(file.read(limits.YAML_BYTES + 1))
    except OSError as error:
        raise DetcliError(f"{path}: {error.strerror}.") from None
    except DetcliError as error:
        raise error.within(path) from None
