"""XML, with errors that give their line."""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from detcli.errors import DetcliError
from detcli.readers.annotations.polygons import coordinate


class Document:
    def __init__(self, data: bytes) -> None:
        self._data = data.lstrip()
        self._blank_lines = data.count(b"\n", 0, len(data) - len(self._data))
        try:
            self.root = ElementTree.fromstring(self._data)
        except (ElementTree.ParseError, ValueError, LookupError) as error:  # the last two are of its encoding
            raise DetcliError(f"this is not valid XML: {error}.", "it may be cut short, or not UTF-8.") from None

    @contextmanager
    def within(self, element: Element) -> Iterator[None]:
        try:
            yield
        except DetcliError as error:
            parser, lines = expat.ParserCreate(), []
            parser.StartElementHandler = lambda *_: lines.append(parser.CurrentLineNumber + self._blank_lines)
            parser.Parse(self._data, True)
            raise error.within(f"line {lines[list(self.root.iter()).index(element)]}") from None


def text(element: Element, name: str) -> str:
    """Return an attribute, or else the text of a child."""
    if not (found := (element.get(name) or element.findtext(name) or "").strip()):
        raise DetcliError(f"<{element.tag}> has no {name}.")
    return found


def numbers(element: Element, *names: str) -> list[float]:
    return [coordinate(text(element, name)) for name in names]
