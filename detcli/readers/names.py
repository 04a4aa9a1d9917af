"""The names of tensors and frames, as tools spell them in a file's name or a dump."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from unicodedata import normalize

SLASH = "%2F"  # in a file's name, as in a URL
_MARK = r"[\W_]"


def name_pattern(name: str) -> str:
    """Return a regular expression for the spellings of a name.

    Any marks may have become others, as `/` and `::` become `_`. A leading mark may be gone, and so may TensorFlow's
    `:0`. Qualcomm puts `_` before a leading digit, and `_native` after a tensor that it left quantised.
    """
    bare = name.removesuffix(":0")
    words = re.split(f"{_MARK}+", re.sub(f"^{_MARK}+(?=.)", "", bare))
    lead = f"{_MARK}*" if re.match(rf"{_MARK}|\d", name) else ""
    port = f"(?:{_MARK}0)?" if bare != name else "(?::0)?"
    return lead + f"{_MARK}+".join(map(re.escape, words)) + port + "(?:_native)?"


@cache
def _compiled(name: str) -> re.Pattern[str]:
    return re.compile(name_pattern(name), re.IGNORECASE)


def spells(spelling: str, name: str) -> bool:
    return _compiled(name).fullmatch(spelling) is not None


def match_names(found: Iterable[str], wanted: Iterable[str]) -> dict[str, str]:
    """Return {found name: wanted name}. Exact spellings come first; another counts only if it is the only one."""
    found, wanted = list(found), list(wanted)
    matched = {name: name for name in wanted if name in found}
    for name in wanted:
        if name not in found:
            spellings = [spelling for spelling in found if spelling not in matched and spells(spelling, name)]
            if len(spellings) == 1:
                matched[spellings[0]] = name
    return matched


class Spellings:
    """Gives a name as it is spelt among `known`. macOS may store "é" as two characters, where others store one."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known
        self._by_usual = {_usual(name): name for name in known if not name.isascii() or SLASH in name}

    def __call__(self, name: str) -> str:
        return name if name in self._known else self._by_usual.get(_usual(name), name)


def _usual(name: str) -> str:
    return frame_id_of(normalize("NFC", name))


def frame_id_of(stem: str) -> str:
    """Return the frame that a file is named after. `a%2F1.npz` holds the tensors of the photo `a/1.jpg`."""
    return stem.replace(SLASH, "/")


_DIGITS = re.compile(r"[0-9]+")


def natural_key(text: str) -> str:
    """Return a key that sorts `2` before `10`. It is a string because those are small and compare quickly."""
    return _DIGITS.sub(_by_length, text) + "\0" + text


def _by_length(match: re.Match[str]) -> str:
    digits = match[0].lstrip("0")
    return f"\1{chr(len(digits))}{digits}"
