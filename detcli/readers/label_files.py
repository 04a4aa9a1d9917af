"""Label files. One that gives ids puts each name at its id; one that does not counts from 0."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice, product

import msgspec

from detcli import limits
from detcli.config.document import parse_yaml
from detcli.config.schema import BUILTIN_LABELS
from detcli.errors import DetcliError, suggest
from detcli.readers.coco import parse_annotations
from detcli.readers.text import as_text, parse_json, read_bytes

_ID = re.compile(r"-?[0-9]{1,18}")
_ID_FIRST = re.compile(rf"({_ID.pattern})(?:\s*[:,;=]\s*|\s+)(.*)")
_ID_LAST = re.compile(rf"(.*?\S)(?:\s*[:,;=]| *\t)\s*({_ID.pattern})")
_ID_HEADING = re.compile(r"(?i)((class|label|category)[ _]?)?(id|index)")
_NAME_HEADING = re.compile(r"(?i)((class|label|category|display)[ _]?)?name|label|class")
_PBTXT_START = re.compile(r"(?m)^[ \t]*item\s*:?\s*\{")
_PBTXT_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[^\s:,;{}"'#]+|[{}"']""")
_YAML_NAMES = re.compile(r"(?m)^names\s*:")
_JSON_START = re.compile(r'\s*(\{|\[\s*["{\]])')
_NAME_KEYS = ("names", "id2label", "labels", "classes", "categories")


class LabelFile(msgspec.Struct, frozen=True):
    names: list[str]  # empty where an id is not used
    categories: bool = False  # the ids are COCO category ids
    blank_lines: int = 0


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
    if (annotations := parse_annotations(data) if b'"id"' in data else None) is not None:
        return LabelFile(_placed((item.id, item.name) for item in annotations.categories), categories=True)
    text = as_text(data).replace("\r\n", "\n").replace("\r", "\n")
    if extension == ".json" or _JSON_START.match(text):
        return _from_tree(parse_json(text))
    if extension in (".yaml", ".yml") or _YAML_NAMES.search(text):
        return _from_tree(parse_yaml(text))
    if extension == ".pbtxt" or _PBTXT_START.search(text):
        return LabelFile(_placed(_pbtxt_items(text)))
    table = _from_table(text)
    return table or _from_lines(text, is_table=extension in (".csv", ".tsv"))


def _placed(pairs: Iterable[tuple[int, str]]) -> list[str]:
    names: dict[int, str] = {}
    for number, name in pairs:
        if not 0 <= number < limits.CLASSES:
            raise DetcliError(f'"{name}" has the id {number}, but ids run from 0 to {limits.CLASSES - 1:,}.')
        if names.setdefault(number, name) != name:
            raise DetcliError(f'the id {number} is given to both "{names[number]}" and "{name}".', "keep one of them.")
    return [names.get(number, "") for number in range(max(names, default=-1) + 1)]


def _from_table(text: str) -> LabelFile | None:
    """Read the rows under a header that has a column of ids and one of names. None: there is no such header."""
    lines = text.splitlines(keepends=True)
    for start, delimiter in product(range(min(len(lines), 10)), ",;\t"):
        rows = csv.reader(islice(lines, start, None), delimiter=delimiter, skipinitialspace=True)
        try:
            header = [cell.strip() for cell in next(rows)]
            ids, names = (
                [column for column, cell in enumerate(header) if heading.fullmatch(cell)]
                for heading in (_ID_HEADING, _NAME_HEADING)
            )
            if ids and names:
                filled = [row + [""] * len(header) for row in rows if "".join(row).strip()]
                return LabelFile(_placed((_id(row[ids[0]]), row[names[-1]]) for row in filled))
        except csv.Error as error:
            raise DetcliError(f"line {start + rows.line_num}: {error}.") from None
    return None


def _from_lines(text: str, is_table: bool) -> LabelFile:
    every = [line.strip() for line in text.rstrip().split("\n")]
    lines = {number: line for number, line in enumerate(every, 1) if line and not line.startswith("# ")}
    if is_table and lines and _NAME_HEADING.fullmatch(lines[min(lines)]):
        del lines[min(lines)]
    for pattern, id_group, name_group in ((_ID_FIRST, 1, 2), (_ID_LAST, 2, 1)):
        matches = {number: pattern.fullmatch(line) for number, line in lines.items()}
        pairs = [(int(match[id_group]), _unquoted(match[name_group])) for match in matches.values() if match]
        if len(pairs) == len(lines):
            return LabelFile(_placed(pairs))
        if 2 * len(pairs) >= len(lines) > 2:
            number = next(number for number, match in matches.items() if not match)
            raise DetcliError(
                f'line {number}, "{lines[number]}", has no id and name, but {len(pairs)} other lines do.',
                "give every line an id. If the numbers are part of the names, use a JSON or YAML list.",
            )
    for number, line in lines.items() if is_table or len(lines) == 1 else ():
        if "," in line and line == _unquoted(line):
            raise DetcliError(
                f'line {number}, "{line[:40]}", looks like several values.',
                "write one name a line, or a table under the header id,name. Put a name with a comma in quotes.",
            )
    return LabelFile([_unquoted(line) for line in lines.values()], blank_lines=every.count(""))


def _unquoted(name: str) -> str:
    match = re.fullmatch(r"""(["'])(.*)\1,?""", name)
    return match[2] if match else name


def _from_tree(tree: object) -> LabelFile:
    """Read a list of names, a list of {id, name}, or a map either way round; perhaps under a key such as `names`."""
    if isinstance(tree, dict):
        keys = {key.lower(): value for key, value in tree.items()}
        tree = next((keys[key] for key in _NAME_KEYS if isinstance(keys.get(key), list | dict)), tree)
    if isinstance(tree, list):
        if tree and all(isinstance(item, dict) and {"id", "name"} <= set(item) for item in tree):
            return LabelFile(_placed((_id(item["id"]), _name(item["name"])) for item in tree), categories=True)
        return LabelFile([_name(item) for item in tree])
    if isinstance(tree, dict) and all(_ID.fullmatch(key) for key in tree):
        return LabelFile(_placed((int(key), _name(value)) for key, value in tree.items()))
    if isinstance(tree, dict) and all(_ID.fullmatch(str(value)) for value in tree.values()):
        return LabelFile(_placed((int(value), key) for key, value in tree.items()))
    raise DetcliError(
        "expected a list of names, a map between ids and names, or either under the key `names`.",
        "for example: names: [person, car]",
    )


def _id(value: object) -> int:
    if not _ID.fullmatch(str(value).strip()):
        raise DetcliError(f'an id must be a whole number, but one is "{str(value)[:40]}".')
    return int(str(value))


def _name(value: object) -> str:
    if isinstance(value, list | dict | bool):
        raise DetcliError(f"a name must be text, but one is {str(value)[:40]}.", "put quotes around it.")
    return "" if value is None else str(value)


def _pbtxt_items(text: str) -> Iterator[tuple[int, str]]:
    """Read TensorFlow's StringIntLabelMap. An item's own fields count, not those of its keypoints."""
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
                if name is None or "id" not in fields:
                    raise DetcliError(f"each item needs an id and a name, but one has {fields or 'nothing'}.")
                yield _id(fields["id"]), _pbtxt_string(name)
                fields = {}
        elif key is None:
            key = token.lower()
        else:
            fields |= {key: token} if depth == 1 else {}
            key = None
    if depth:
        raise DetcliError("the braces do not pair up.", "the file may be cut short.")


def _pbtxt_string(token: str) -> str:
    """Protobuf escapes as C does, and writes other scripts as the octal escapes of their UTF-8 bytes."""
    try:
        return _unquoted(token).encode().decode("unicode_escape").encode("latin-1").decode()
    except UnicodeError:
        raise DetcliError(f"the escapes in {token} do not spell UTF-8 text.", "write the name as it is.") from None
