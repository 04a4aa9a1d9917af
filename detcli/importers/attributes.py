"""A layer's or an operator's attributes, read by name and type from values that may all be text."""

import re
from collections.abc import Mapping
from typing import Any

from detcli.config.convert import convert
from detcli.errors import DetcliError, suggest
from detcli.importers.notes import Note

REQUIRED: Any = object()
_BITS = {"0": "false", "1": "true"}


def fold(name: object) -> str:
    """Return the form in which `nms_iou_threshold` and `NmsIouThreshold` are one name."""
    return re.sub(r"[\s_-]", "", str(name)).lower()


class Attributes:
    """Remembers which names were asked for, so that the others can be reported."""

    def __init__(self, values: object, place: str) -> None:
        if not isinstance(values, Mapping):
            raise DetcliError(f"{place}: expected a mapping of names to values.")
        self.place = place
        self._names = {fold(name): str(name) for name in values}
        self._values = {fold(name): value for name, value in values.items() if value is not None}
        self._asked: dict[str, str] = {}
        self._children: list[Attributes] = []
        if len(self._names) < len(values):
            twice = next(name for name in values if self._names[fold(name)] != name)
            raise DetcliError(f"{place}: {twice} is given twice, also as {self._names[fold(twice)]}.")

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._values

    def ignore(self, *names: str) -> None:
        """Accept attributes that have no effect on the detections."""
        self._asked |= {fold(name): name for name in names}

    def _items(self, name: str) -> list[Any]:
        self.ignore(name)
        value = self._values.get(fold(name), [])
        return list(value) if isinstance(value, list | tuple) else [value]

    def _convert(self, name: str, value: object, kind: Any) -> Any:
        try:
            return convert(_BITS.get(str(value).strip(), value) if kind is bool else value, kind)
        except DetcliError as error:
            raise error.within(f"{self.place}: {name}") from None

    def texts(self, name: str) -> list[str]:
        return [self._convert(name, item, str) for item in self._items(name)]

    def several(self, name: str, kind: Any = float) -> list[Any]:
        """Return a list, which may be written as `1, 2` or `[1, 2]`; empty if it is absent."""
        words = [word for text in self.texts(name) for word in re.split(r"[\s,\[\]()]+", text) if word]
        return [self._convert(name, word, kind) for word in words]

    def one(self, name: str, kind: Any, default: Any = REQUIRED) -> Any:
        values = self.texts(name) if kind is str else self.several(name, kind)
        if len(set(values)) > 1:
            raise DetcliError(f"{self.place}: {name}: expected one value, but found {len(values)}.")
        if not values and default is REQUIRED:
            near = suggest(name, self.leftovers()).partition("?")
            hint = f"is {near[0].removeprefix('did you mean ')} meant to be it?" if near[1] else None
            raise DetcliError(f"{self.place}: {name} is missing.", hint)
        return values[0] if values else default

    def each_channel(self, name: str, kind: Any, default: float) -> list[float]:
        """Return a number for each of a photo's three channels, from one number or three."""
        values = self.several(name, kind) or [default]
        if len(values) not in (1, 3):
            raise DetcliError(f"{self.place}: {name}: expected 1 or 3 values, but found {len(values)}.")
        return values * (3 // len(values))

    def children(self, name: str) -> list["Attributes"]:
        found = [Attributes(item, f"{self.place}: {name}") for item in self._items(name)]
        self._children += found
        return found

    def child(self, name: str) -> "Attributes":
        """Return a nested mapping, which is empty if it is absent."""
        found = self.children(name)
        if len(found) > 1:
            raise DetcliError(f"{self.place}: {name} is given {len(found)} times.")
        return found[0] if found else Attributes({}, f"{self.place}: {name}")

    def leftovers(self) -> list[str]:
        """Return the names that nothing has asked for."""
        own = [name for key, name in self._names.items() if key not in self._asked]
        return own + [name for child in self._children for name in child.leftovers()]

    def refuse_leftovers(self) -> None:
        for child in self._children:
            child.refuse_leftovers()
        if names := self.leftovers():
            hint = f"{suggest(names[0], self._asked.values())} Remove it if it has no effect on the detections."
            raise DetcliError(f'{self.place} has no attribute "{names[0]}" that detcli knows.', hint.strip())

    def leftover_warnings(self) -> list[Note]:
        """A model's own file may come from a fork, so what is unknown in it is reported but not refused."""
        names = self.leftovers()
        message = f"{self.place}: detcli does not know {', '.join(names)}; the config leaves it out."
        return [Note("unsupported", message, {"names": names})] if names else []
