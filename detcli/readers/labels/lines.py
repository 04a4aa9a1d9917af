"""Label files with one class a line: plain names, names with ids, and tables."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product, zip_longest

import msgspec

from detcli import limits
from detcli.errors import DetcliError

ID = re.compile(r"-?[0-9]{1,18}")
_ID_FIRST = re.compile(rf"(?P<id>{ID.pattern})(?:\s*[:,;=]\s*|\s+-\s+|\s+)(?P<name>.*?)(?: #[0-9a-fA-F]{{6}})?")
_ID_LAST = re.compile(rf"(?P<name>.*?\S)(?:\s*[:,;=]| *\t)\s*(?P<id>{ID.pattern})")
_NUMBER_LAST = re.compile(r"(?P<name>.*\S) +(?P<id>[0-9]{1,18})")
_COLOUR = re.compile(r"[0-9.]*|#[0-9a-fA-F]{6}")  # one value of it
# Headings, without spaces and underscores, the most telling first. pandas gives its index no heading.
_ID_HEADINGS = ("(class|label)(id|index)", "id|index", "category(id|index)", "class|label", "|unnamed:0")
_NAME_HEADINGS = ("displayname", "name", "classname", "labelname", "categoryname", "label", "class")
_DELIMITERS = ",;\t"
_TITLE_LINES = 10  # that may stand above a header
_CODE = re.compile(r"""(^|= ?)[\[({] ?["']|= ?[\[({]$|^<\?xml""")  # the start of a list in a program, or of XML
# A separator, the numbering of a list, numbers in a row, or a colour.
_SEVERAL_VALUES = re.compile(r"\t|[,;|](?! )|^[0-9]+[.)] |^([0-9]+ +){2}\D|[^ ](,? +[0-9]+){3}$| #[0-9a-fA-F]{6}$")
_WRITE_A_TABLE = "write one name a line, or a table under the header id,name. Put a name with a comma in quotes."


class LabelFile(msgspec.Struct, frozen=True):
    names: list[str]  # empty where an id is not used
    category_ids: tuple[int, ...] | None = None  # COCO's, beside the names
    blank_lines: int = 0


def placed(pairs: Iterable[tuple[int, str]]) -> list[str]:
    """Return a list with each name at its id."""
    names: dict[int, str] = {}
    for number, name in pairs:
        if not 0 <= number < limits.CLASSES:
            raise DetcliError(f'"{name}" has the id {number}, but ids run from 0 to {limits.CLASSES - 1:,}.')
        if names.setdefault(number, name) != name:
            raise DetcliError(f'the id {number} is given to both "{names[number]}" and "{name}".', "keep one of them.")
    return [names.get(number, "") for number in range(max(names, default=-1) + 1)]


def as_id(value: object) -> int:
    if not ID.fullmatch(str(value).strip()):
        raise DetcliError(f'an id must be a whole number, but one is "{str(value)[:40]}".')
    return int(str(value))


def unquoted(name: str) -> str:
    match = re.fullmatch(r"""(["'])((?:(?!\1\s*,\s*\1).)*)\1,?""", name)
    return match[2] if match else name


def read_lines(text: str, is_table: bool) -> LabelFile:
    """`is_table` says that the file is named as a CSV is, so that a comma outside quotes is no part of a name."""
    every = text.rstrip().split("\n")
    lines = {number: line for number, line in enumerate(every, 1) if line.strip() and not line.strip().startswith("# ")}
    if len(lines) > limits.CLASSES + _TITLE_LINES:
        raise DetcliError(f"there are {len(lines):,} lines of labels, more than the limit of {limits.CLASSES:,}.")
    try:
        columns = _table(list(lines.values()))
        if found := _under_header(list(lines.values())) or _without_header(columns):
            return found
    except csv.Error as error:
        raise DetcliError(f"this is not a valid table: {error}.", _WRITE_A_TABLE) from None
    names = {number: line.strip() for number, line in lines.items()}
    if is_table or sum(map(any, columns)) == 1:
        # Empty cells and empty rows, as a spreadsheet leaves them.
        names = {number: name for number, line in names.items() if (name := line.strip(f" {_DELIMITERS}"))}
        if names and _heading(names[min(names)]) in _NAME_HEADINGS:
            del names[min(names)]
    if pairs := _numbered(names):
        if all(name.startswith(f"{class_id} ") for class_id, name in pairs.values()) and len(pairs) > 1:
            raise _several_values(lines, min(pairs))
        if min(Counter(name for _, name in pairs.values()).values()) > 1:  # as in "1 euro" and "2 euro"
            raise DetcliError(
                f'every name is repeated, so the number in "{lines[min(pairs)].strip()[:40]}" may be part of it.',
                "use a JSON or YAML list, or a table under the header id,name.",
            )
        _refuse_columns({number: name for number, (_, name) in pairs.items()}, lines, strict=False)
        return LabelFile(placed((class_id, unquoted(name)) for class_id, name in pairs.values()))
    _refuse_columns(names, lines, strict=is_table or len(names) == 1)
    return LabelFile([unquoted(name) for name in names.values()], blank_lines=sum(not line.strip() for line in every))


def _rows(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    rows = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]


def _columns(rows: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    if max(map(len, rows), default=0) * len(rows) > limits.LABEL_BYTES:
        raise DetcliError(f"the table has more cells than the limit of {limits.LABEL_BYTES:,}.")
    return list(zip_longest(*rows, fillvalue=""))


def _heading(cell: str) -> str:
    return re.sub(r"[ _\"]", "", cell).lower()


def _are_ids(cells: Iterable[str]) -> bool:
    return all(map(ID.fullmatch, cells))


def _under_header(lines: Sequence[str]) -> LabelFile | None:
    """Read the rows under a header that has a column of ids and one of names. None: there is no such header."""
    for start, delimiter in product(range(min(len(lines), _TITLE_LINES)), _DELIMITERS):
        header = [_heading(cell) for cell in lines[start].split(delimiter)]
        if len(header) < 2 or not set(header) & set(_NAME_HEADINGS):
            continue
        table = [(_heading(top), cells) for top, *cells in _columns(_rows(lines[start:], delimiter)) if any(cells)]
        # A column that is headed "class" or "label" may hold either.
        numbers = [(top, cells) for top, cells in table if _are_ids(cells)]
        words = [column for column in table if column not in numbers]
        names = _best(words, _NAME_HEADINGS) or _best(numbers, _NAME_HEADINGS)
        ids = _best([column for column in numbers if column[1] is not names], _ID_HEADINGS)
        ids = _best(words, _ID_HEADINGS[:3]) if ids is None else ids
        if names and ids:
            return LabelFile(placed(zip(map(as_id, ids), names, strict=True)))
    return None


def _best(table: Sequence[tuple[str, list[str]]], headings: Sequence[str]) -> list[str] | None:
    """Return the column with the most telling heading."""
    for heading in headings:
        found = [(top, cells) for top, cells in table if re.fullmatch(heading, top)]
        if any(cells != found[0][1] for _, cells in found):
            raise DetcliError(f'the columns "{found[0][0]}" and "{found[-1][0]}" disagree.', "keep one of them.")
        if found:
            return found[0][1]
    return None


def _table(lines: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the columns, or none unless the first line has a delimiter beside a value."""
    first = lines[0] if lines and lines[0].strip(f" {_DELIMITERS}") else ""
    delimiter = next((mark for mark in _DELIMITERS if mark in first), None)
    return _columns(_rows(lines, delimiter)) if delimiter else []


def _without_header(table: Sequence[tuple[str, ...]]) -> LabelFile | None:
    """Read a table whose columns are plain from their values. None: it may be a list of names, or of ids and names."""
    columns = [cells for cells in table if any(cells)]
    if len(columns) < 2:
        return LabelFile([]) if len(table) > 1 and any(table[0]) and _are_ids(table[0]) else None
    first, second, *rest = columns
    if _are_ids(first) and _are_ids(second) and len(rest) == 1 and not _are_ids(rest[0]):
        return _caffe_coco(list(map(int, first)), list(map(int, second)), rest[0])
    for ids, names in ((first, second), (second, first)):
        is_plain = not rest or (ids is first and not _are_ids(names))
        if is_plain and _are_ids(ids) and all(_COLOUR.fullmatch(cell) for cells in rest for cell in cells):
            return LabelFile(placed(zip(map(int, ids), map(unquoted, names), strict=True)))
    return None


def _caffe_coco(categories: list[int], ids: list[int], names: Sequence[str]) -> LabelFile:
    """Caffe's list for COCO has a category id, which has gaps, then the class id, which has none, then the name."""
    if categories != ids and (_has_gaps(ids) or not _has_gaps(categories)):
        raise DetcliError("each line has two numbers, and either could be the class id.", _WRITE_A_TABLE)
    found, by_id = placed(zip(ids, names, strict=True)), dict(zip(ids, categories, strict=True))
    return LabelFile(found, tuple(by_id.get(class_id, class_id) for class_id in range(len(found))))


def _has_gaps(ids: Sequence[int]) -> bool:
    return max(ids) - min(ids) + 1 != len(ids)


def _numbered(lines: Mapping[int, str]) -> dict[int, tuple[int, str]]:
    """Return each line's id and name, by the line's number; nothing if the lines have no ids."""
    if long := [number for number, line in lines.items() if len(line) > limits.LABEL_LENGTH]:
        raise DetcliError(
            f"line {long[0]} is longer than the limit of {limits.LABEL_LENGTH:,} characters.", _WRITE_A_TABLE
        )
    for pattern in (_ID_FIRST, _ID_LAST, _NUMBER_LAST):
        matches = {number: pattern.fullmatch(line) for number, line in lines.items()}
        pairs = {number: (int(match["id"]), match["name"]) for number, match in matches.items() if match}
        if pattern is _NUMBER_LAST and not _count_classes(list(pairs.values())):
            continue
        if len(pairs) == len(lines):
            return pairs
        if 2 * len(pairs) >= len(lines) > 2:
            number = next(number for number in lines if number not in pairs)
            raise DetcliError(
                f'line {number}, "{lines[number][:40]}", has no id and name, but {len(pairs)} other lines do.',
                "give every line an id. If the numbers are part of the names, use a JSON or YAML list.",
            )
    return {}


def _count_classes(pairs: Sequence[tuple[int, str]]) -> bool:
    """Whether last numbers are ids, as in "person 0", and not part of the names, as in "class 0" or "speed 30".

    Ids start at 0 or 1, and the names before them differ, apart from a few fillers.
    """
    ids, names = {class_id for class_id, _ in pairs}, {name for _, name in pairs}
    return len(ids) == len(pairs) and len(names) > 0.8 * len(pairs) and min(ids) <= min(len(ids) - 1, 1)


def _refuse_columns(names: Mapping[int, str], lines: Mapping[int, str], strict: bool) -> None:
    """Refuse names that are really code or several values. Unless `strict`, a name may hold a comma and a space."""
    bare = {number: name for number, name in names.items() if name == unquoted(name)}
    several = [number for number, name in bare.items() if _SEVERAL_VALUES.search(name) or (strict and "," in name)]
    # In "0, person, red", the comma in the name is written as the one after the id is.
    if all(lines[number].count(", ") > name.count(", ") > 0 for number, name in names.items()):
        several = list(bare)
    if several and (strict or 2 * len(several) >= len(names)):
        raise _several_values(lines, several[0])
    if code := [number for number, name in bare.items() if _CODE.search(name)]:
        raise _several_values(lines, code[0])


def _several_values(lines: Mapping[int, str], number: int) -> DetcliError:
    return DetcliError(f'line {number}, "{lines[number].strip()[:40]}", looks like several values.', _WRITE_A_TABLE)
