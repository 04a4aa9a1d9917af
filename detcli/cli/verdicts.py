"""How `init`, `run`, `cut` and `doctor` end: what to check, and then the verdict with what would settle it."""

from collections.abc import Mapping

from detcli.importers.notes import Note
from detcli.verdict import Judgement, Remedy

_MOST_CHECKS = 3
_FIRST = ("anchors", "tensors", "model.input_size", "model.resize", "decode", "preprocess", "model.labels", "scores")
_REFERENCE = "Trusted detections for a few frames settle it: add --reference RESULTS."
_LOOK_UP = "Look it up in the model's own code, and"
_ON_A_DUMP: dict[Remedy, str] = {
    "frames": "More frames, with a few clear objects, settle it.",
    "reference": _REFERENCE,
    "wider_reference": "A reference with objects of those sizes, or with a lower threshold, settles it.",
    "setting": f"{_LOOK_UP} state it with --set KEY=VALUE.",
}
_REMEDIES: dict[str, dict[Remedy, str]] = {
    "init": _ON_A_DUMP,
    "doctor": _ON_A_DUMP,
    "run": dict.fromkeys(_ON_A_DUMP, _ON_A_DUMP["setting"]) | {"frames": "Photos of what the model detects settle it."},
    "cut": dict.fromkeys(_ON_A_DUMP, f"{_LOOK_UP} correct the config if need be.")
    | {"frames": "Photos of what the model detects settle it: add --images DIR."},
}


def verdict_line(judgement: Judgement, command: str) -> str:
    return f"{judgement} {_REMEDIES[command][judgement.settled_by]}" if judgement.settled_by else str(judgement)


def verdict_fields(judgement: Judgement) -> dict[str, object]:
    return {"verdict": judgement.verdict, "reason": judgement.reason, "settled_by": judgement.settled_by}


def check_lines(marks: Mapping[str, Note], judgement: Judgement) -> list[str]:
    """Return the few marks that matter most, doubts first. One that the data supports asks nothing of the user."""

    def rank(key: str) -> tuple[bool, int]:
        place = next((at for at, start in enumerate(_FIRST) if key.startswith(start)), len(_FIRST))
        return not marks[key].settled_by, place

    keys = [key for key, note in marks.items() if note.settled_by or note.code != "usual_for_values"]
    lines: dict[str, str] = {}  # one line speaks for all the tensors
    for key in sorted(keys, key=rank):
        if key != judgement.key:
            lines.setdefault("tensors" if key.startswith("tensors") else key, f"{key}: {marks[key].message}")
    return list(lines.values())[:_MOST_CHECKS]
