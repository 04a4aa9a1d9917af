"""Plain values into the schema's types, with errors that name the key and the nearest valid choice."""

import re
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from detcli.config.values import Section, Size, Step
from detcli.errors import DetcliError, suggest

T = TypeVar("T")
Key = tuple[str, ...]

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
SPELLINGS = {"nchw": "chw", "nhwc": "hwc", "nhcw": "hcw", "nc1hwc2": "chwc"}
SPELLINGS |= {"normalised": "normalized", "centre": "center", "jpg": "jpeg"}
_FLOAT32_MAX = 3.4028234e38


class SettingError(DetcliError):
    """A fault at one key."""

    def __init__(self, key: Key, message: str, hint: str | None = None) -> None:
        super().__init__(f"{'.'.join(key)}: {message}" if key else message, hint)
        self.key = key


def convert(value: object, kind: type[T]) -> T:
    result: T = _field(value, kind, ())
    return result


def members_of(kind: Any) -> tuple[Any, ...]:
    """Return the types of a union, without None. A `Pair` or a `Triple` becomes a plain tuple of that length."""
    if get_origin(kind) in (Union, UnionType):
        return tuple(members_of(member)[0] for member in get_args(kind) if member is not NoneType)
    if get_origin(kind) is Annotated and (length := get_args(kind)[1].max_length):
        return (GenericAlias(tuple, get_args(get_args(kind)[0])[:1] * length),)
    return (kind,)


def item_of(kind: Any) -> Any:
    """Return the type of an item that may stand for a list of one, or None if `kind` is not such a flat list."""
    members = members_of(kind)
    if len(members) == 1 and get_origin(members[0]) is tuple:
        item, *rest = get_args(members[0])
        if rest == [...] and get_origin(item) is not tuple:
            return item
    return None


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and get_origin(kind) is None and issubclass(kind, Section)


def _field(value: object, kind: Any, key: Key) -> Any:
    if not isinstance(value, list) and (item := item_of(kind)):
        return (_convert(value, item, key),)
    return _convert(value, kind, key)


def _convert(value: object, kind: Any, key: Key) -> Any:
    members = members_of(kind)
    if members[0] in (Size, Step) and isinstance(value, str | int | float):
        sides = re.split(r"\s*[x\u00d7]\s*", str(value).lower(), maxsplit=1)
        value = {"width": sides[0], "height": sides[-1]}
    if isinstance(value, dict):
        if _is_section(members[0]):
            return _section(value, _variant(value, members, key), key)
        if get_origin(members[0]) is dict:
            names, items = get_args(members[0])
            return {_convert(n, names, key): _convert(item, items, (*key, str(n))) for n, item in value.items()}
    elif isinstance(value, list):
        for member in members:
            if get_origin(member) is tuple:
                return _tuple(value, get_args(member), key)
    elif value is not None:
        for member in members:
            if (found := _scalar(value, member)) is not None:
                return found
    raise _wrong_value(value, kind, key)


def _wrong_value(value: object, kind: Any, key: Key) -> SettingError:
    members = members_of(kind)
    choices = [str(choice) for member in members if get_origin(member) is Literal for choice in get_args(member)]
    only_choices = all(get_origin(member) is Literal or _is_section(member) for member in members)
    if only_choices and len(choices) > 1 and isinstance(value, str):
        return SettingError(key, f'"{value}" is not a valid choice.', suggest(value, choices))
    expected = " or ".join(dict.fromkeys(map(_describe, members)))
    return SettingError(key, f"expected {expected}, but found {_show(value)}.", _remedy(value, kind))


def _remedy(value: object, kind: Any) -> str | None:
    """Return a hint for a value of the wrong form."""
    members, text = members_of(kind), str(value).strip().lower()
    if members[0] in (Size, Step):
        return "write {width: 640, height: 480} or 640x480; a list does not say which comes first."
    if isinstance(value, str) and re.match(r"\w+:\S", text):
        return "put a space after each colon."
    if _is_section(members[0]):
        keys = ("type",) if members[0].__struct_config__.tag else members[0].__struct_fields__[:4]
        return f"write it as {{{', '.join(f'{name}: ...' for name in keys)}}}."
    if text in ("none", "-1", "0") and (NoneType in get_args(kind) or Literal["last"] in members):
        return "for none, or for no limit, write null."
    return "write decimals with a point, and a list as [a, b]." if isinstance(value, str) and "," in text else None


def _tuple(values: list[object], items: tuple[Any, ...], key: Key) -> tuple[Any, ...]:
    if items[-1] is ...:
        items = items[:1] * len(values)
    if len(items) != len(values):
        raise SettingError(key, f"expected {len(items)} values, but found {len(values)}.")
    return tuple(_convert(value, items[index], (*key, str(index))) for index, value in enumerate(values))


def _variant(mapping: dict[str, object], members: tuple[Any, ...], key: Key) -> Any:
    by_tag = {member.__struct_config__.tag: member for member in members if _is_section(member)}
    if None in by_tag:
        return members[0]
    if mapping.get("type") is None:
        raise SettingError((*key, "type"), "this key is required.", suggest("", by_tag))
    return by_tag[_convert(mapping["type"], Literal[tuple(by_tag)], (*key, "type"))]


def _section(mapping: dict[str, object], section: Any, key: Key) -> Any:
    kinds = {
        name: kind for base in section.__mro__[::-1] for name, kind in getattr(base, "__annotations__", {}).items()
    }
    names, tag = section.__struct_fields__, section.__struct_config__.tag
    # Unknown keys come first: one that is wrongly indented is also missing from its own section.
    for name in mapping:
        if name not in names and not (tag and name == "type"):
            from detcli.config.misplaced import advise

            where = f" for the type {tag}" if tag else ""
            raise SettingError((*key, name), f"there is no such key{where}.", advise(key, name, names))
    given = [name for name in mapping if name in names and mapping[name] is not None]
    values = {name: _field(mapping[name], kinds[name], (*key, name)) for name in given}
    try:
        return section(**values)
    except (TypeError, ValueError) as error:
        from msgspec.structs import fields

        for field in fields(section):
            if field.required and field.name not in values:
                expected = _describe(members_of(kinds[field.name])[0])
                raise SettingError((*key, field.name), "this key is required.", f"give {expected}.") from None
        raise SettingError(key, f"{error}.") from None


def _scalar(value: object, kind: Any) -> Any:
    """Return `value` as a `kind`, or None if it is not one."""
    text = str(value).strip().lower()
    if get_origin(kind) is Literal:
        text = SPELLINGS.get(text, text)
        return next((choice for choice in get_args(kind) if str(choice).lower() == text), None)
    if get_origin(kind) is Annotated:
        base, meta = get_args(kind)
        number = _scalar(value, base)
        if number is None or (meta.gt is not None and number <= meta.gt) or (meta.ge is not None and number < meta.ge):
            return None
        return None if meta.le is not None and number > meta.le else number
    if kind is bool:
        return BOOLEANS.get(text)
    if kind in (int, float):
        try:
            number = float(text)
        except ValueError:
            return None
        return kind(number) if abs(number) <= _FLOAT32_MAX and (kind is float or number.is_integer()) else None
    return str(value) if kind is str else None


def _describe(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin is Annotated:
        base, meta = arguments
        bounds = [f"above {meta.gt}" if meta.gt is not None else f"of at least {meta.ge}"]
        bounds += [f"at most {meta.le}"] if meta.le not in (None, 2**31 - 1) else []
        return f"{_describe(base)} {' and '.join(bounds)}"
    if origin is tuple:
        return "a list" if arguments[-1] is ... else f"a list of {len(arguments)} numbers"
    if kind in (Size, Step):
        return "{width: ..., height: ...}"
    return {bool: "true or false", int: "a whole number", float: "a number", str: "text"}.get(kind, "a mapping of keys")


def _show(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else f'"{str(value)[:60]}"'
