"""Label files. One that gives ids puts each name at its id; one that does not counts from 0."""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from detcli import limits
from detcli.config.document import parse_yaml
from detcli.config.schema import BUILTIN_LABELS
from detcli.errors import DetcliError, suggest
from detcli.readers.annotations.coco import parse_coco
from detcli.readers.labels.lines import ID, LabelFile, as_id, placed, read_lines, unquoted
from detcli.readers.text import as_text, parse_json, read_bytes

_PBTXT_START = re.compile(r"(?m)^[ \t]*item\s*:?\s*\{")
_PBTXT_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[^\s:,;{}"'#]+|[{}"']""")
_YAML = re.compile(r"(?m)^names\s*:|\A(?:\s*-[ \t]*\n)*\s*- +\S.*\s+-\s")  # "-" alone is also an unused entry
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*["{\]])')
# A list, tuple or dict as Python writes it, perhaps given to a variable. "[unknown]" on the first line is a name,
# and so are "(" and ")" on the first two.
_PYTHON = re.compile(r"(?s)\s*(?:#[^\n]*\n\s*)*(?:\w+ *= *)?([\[({])(?!(?:[^\n,'\"]*|\s*)[\])}])(.*)[\])}];?\s*")
_NAME_KEYS = ("names", "id2label", "labels", "label_list", "classes", "categories")


def read_label_file(path: str) -> LabelFile:
    if not os.path.exists(path):
        hint = f"model.labels is a file, a list of names or a built-in set; {suggest(path, BUILTIN_LABELS)}"
        raise DetcliError(f"{path}: there is no such label file.", hint)
    try:
        extension = os.path.splitext(path)[1].lower()
        found = _parse(read_bytes(path, limits.JSON_BYTES if extension == ".json" else limits.LABEL_BYTES), extension)
        if not any(found.names):
            raise DetcliError("the label file holds no names.", "write one name a line.")
        if len(found.names) > limits.CLASSES:
            raise DetcliError(f"there are {len(found.names):,} labels, more than the limit of {limits.CLASSES:,}.")
    except DetcliError as error:
        raise error.within(path) from None
    return found


def _parse(data: bytes, extension: str) -> LabelFile:
    text = as_text(data).replace("\r\n", "\n").replace("\r", "\n")
    for format in _FORMATS:
        if (extension in format.extensions or format.sign(text)) and (found := format.read(text, extension)):
            return found
    return read_lines(text, is_table=extension in (".csv", ".tsv"))


def _coco(text: str, _: str) -> LabelFile | None:
    dataset = parse_coco(text.encode())
    return _categories(placed((item.id, item.name) for item in dataset.categories)) if dataset else None


def _json(text: str, extension: str) -> LabelFile | None:
    try:
        return _from_tree(parse_json(text))
    except DetcliError:
        if extension == ".json" or not _PYTHON.fullmatch(text):
            raise
        return None


def _python(text: str, _: str) -> LabelFile:
    """Read it as YAML, which refuses a missing comma where Python would join the two names."""
    literal = _PYTHON.fullmatch(text)
    assert literal is not None
    items = "\n" * text.count("\n", 0, literal.start(2)) + literal[2].expandtabs()
    return _from_tree(parse_yaml(f"{{{items}}}" if literal[1] == "{" else f"[{items}]"))


class _Format(NamedTuple):
    extensions: tuple[str, ...]
    sign: Callable[[str], object]  # in the text, whatever the extension
    read: Callable[[str, str], LabelFile | None]  # gets the text and the extension; None passes it to the next


# In the order in which they are tried. What is left has a class on each line.
_FORMATS = (
    _Format((), re.compile('"id"').search, _coco),
    _Format((".json",), _JSON_START.match, _json),
    _Format((".yaml", ".yml"), _YAML.search, lambda text, _: _from_tree(parse_yaml(text))),
    _Format((".pbtxt", ".prototxt"), _PBTXT_START.search, lambda text, _: LabelFile(placed(_pbtxt_items(text)))),
    _Format((), _PYTHON.fullmatch, _python),
)


def _categories(names: list[str]) -> LabelFile:
    """COCO's categories: each name is at its category id."""
    return LabelFile(names, tuple(range(len(names))))


def names_in(tree: object) -> list[str]:
    """Return the names in a list, or in a map of ids, that is part of another file."""
    return _from_tree({str(key): name for key, name in tree.items()} if isinstance(tree, dict) else tree).names


def _from_tree(tree: object) -> LabelFile:
    """Read a list of names, a list of {id, name}, or a map either way round; perhaps under a key such as `names`."""
    if isinstance(tree, dict):
        keys = {key.lower(): value for key, value in tree.items()}
        tree = next((keys[key] for key in _NAME_KEYS if isinstance(keys.get(key), list | dict)), tree)
    if isinstance(tree, list):
        if tree and all(isinstance(item, dict) and {"id", "name"} <= set(item) for item in tree):
            return _categories(placed((as_id(item["id"]), _name(item["name"])) for item in tree))
        return LabelFile([_name(item) for item in tree])
    if isinstance(tree, dict) and all(ID.fullmatch(key) for key in tree):
        return LabelFile(placed((int(key), _name(value)) for key, value in tree.items()))
    if isinstance(tree, dict) and all(ID.fullmatch(str(value)) for value in tree.values()):
        return LabelFile(placed((int(value), key) for key, value in tree.items()))
    raise DetcliError(
        "expected a list of names, a map between ids and names, or either under the key `names`.",
        "for example: names: [person, car]",
    )


def _name(value: object) -> str:
    if isinstance(value, list | dict | bool):
        raise DetcliError(f"a name must be text, but one is {str(value)[:40]}.", "put quotes around it.")
    return "" if value is None else str(value)


def _pbtxt_items(text: str) -> Iterator[tuple[int, str]]:
    """Read a label map: TensorFlow's has an `id`, Caffe's a `label`. The fields of an item's keypoints do not count."""
    depth, key = 0, None
    fields: dict[str, str] = {}
    for token in _PBTXT_TOKEN.findall(text):
        if token.startswith("#"):
            continue
        if token in ('"', "'"):
            raise DetcliError(f"the quotes after {key} are not closed on their line.")
        if token in ("{", "}"):
            depth, key = depth + (1 if token == "{" else -1), None
            if depth == 0:
                name = fields.get("display_name") or fields.get("name")
                number = fields.get("id") or fields.get("label")
                if name is None or number is None:
                    raise DetcliError(f"each item needs an id and a name, but one has {fields or 'nothing'}.")
                yield as_id(number), _pbtxt_string(name)
                fields = {}
        elif key is None:
            key = token.lower()
        else:
            fields |= {key: token} if depth == 1 else {}
            key = None
    if depth:
        raise DetcliError("the braces { and } do not match.", "the file may be cut short.")


def _pbtxt_string(token: str) -> str:
    """Protobuf escapes as C does, and writes other scripts as the octal escapes of their UTF-8 bytes."""
    try:
        return unquoted(token).encode().decode("unicode_escape").encode("latin-1").decode()
    except UnicodeError:
        raise DetcliError(
            f"the escapes in {token} are not valid UTF-8 text.", "write the name without escapes."
        ) from None
