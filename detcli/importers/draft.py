"""A config on its way to a file: what an importer or the guesser has found, and what it wants to say about it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from detcli.config.overrides import Tree, apply_overrides, split_key, to_plain
from detcli.config.schema import Activation, AnchorConfig
from detcli.core.anchors.table import Level
from detcli.core.arrays import Array
from detcli.errors import DetcliError
from detcli.importers.notes import Note, NoteCode
from detcli.verdict import Judgement, Remedy, Verdict, passes

STATED_SECTIONS = ("model", "preprocess", "nms", "output")  # that do not depend on the form of the outputs
RARELY_STATED = ("pad", "interpolation")  # keys of `preprocess` in which a preset knows more than a model's file
Shape = tuple[int | None, ...]  # None where a size is dynamic
UNCONFIRMED = "this was only guessed. If you know that it is right, take it off the config's list `unconfirmed`"
_FAULTS = ("does_not_fit", "reference_differs")
_CAUSES = ("unlike_model", "rows_differ", "inexpressible", "not_checked", "no_decode")  # of a failed proof, in order
_REASONS = {
    "verified": "the config gives the boxes and scores of the model's own graph. CHECK in it marks what is assumed",
    "likely": "the evidence supports the config, and no rival comes near. CHECK in it marks what is assumed",
    None: "the config is as its source states it, but no tensors have confirmed it",
    "doubtful": "the model's graph does not prove the config",
    "wrong": "the config does not fit the model",
}


class Output(Struct, frozen=True, kw_only=True):
    """One of a model's tensors, as its file describes it."""

    name: str
    shape: Shape
    quantization: Mapping[str, object] | None = None
    activation: Activation | Literal["unknown"] | None = None  # that its scores need; unknown: they are logits
    levels: tuple[Level, ...] = ()  # whose rows it joins, where the graph shows them

    @property
    def title(self) -> str:
        return f"{self.name} [{', '.join(str(size or '?') for size in self.shape)}]"

    @property
    def stored(self) -> Tree:
        """The keys that say how it is stored."""
        return {"quantization": self.quantization} if self.quantization else {}


class Draft(Struct, kw_only=True):
    """`tree` holds plain values, with paths relative to the working folder. The mappings go by dotted key."""

    tree: Tree
    header: str = ""  # the comment at the top; may have several lines
    comments: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, Note] = field(default_factory=dict)  # why a value is only assumed; also told on the terminal
    warnings: list[Note] = field(default_factory=list)  # for the terminal alone
    remarks: list[Note] = field(default_factory=list)  # likewise
    arrays: dict[str, Array] = field(default_factory=dict)  # see `attach`
    expected: dict[str, str] = field(default_factory=dict)  # see `expect`
    columns: tuple[int, ...] = ()  # the counts of score columns that the source allows; see `settle_columns`
    outputs: tuple[Output, ...] = ()  # of a network that has no post-processing operator
    verdict: Verdict | None = None  # of the model's graph, a reference or the tensors, before any doubts

    @property
    def doubts(self) -> dict[str, Note]:
        return {key: note for key, note in self.unknown.items() if note.settled_by}

    @property
    def judgement(self) -> Judgement:
        if fault := next((note for note in self.warnings if note.code in _FAULTS), None):
            return Judgement("wrong", fault.message)
        for key, note in self.doubts.items():
            return Judgement("doubtful", note.message, note.settled_by, key)
        causes = [note for code in _CAUSES for note in self.warnings if note.code == code]
        if self.verdict and not passes(self.verdict) and causes:
            return Judgement(self.verdict, causes[0].message)
        if self.verdict == "verified" and any(note.code == "reference_agreement" for note in self.remarks):
            return Judgement("verified", "the config gives the reference's detections")
        return Judgement(self.verdict or "likely", _REASONS[self.verdict])

    def set(self, key: str, value: object, comment: str | None = None) -> None:
        self.tree = apply_overrides(self.tree, {key: value})
        if comment:
            self.comments[key] = comment

    def mark(self, key: str, reason: str, code: NoteCode = "not_stated", **fields: object) -> None:
        """Mark a key with CHECK: its value is only assumed."""
        if key not in self.doubts:
            self.unknown[key] = Note(code, reason, fields)

    def doubt(self, key: str, reason: str, code: NoteCode, settled_by: Remedy, **fields: object) -> None:
        """Mark a key whose value may well be wrong, and would then give other detections."""
        if key not in self.doubts:
            self.unknown[key] = Note(code, reason, fields, settled_by)

    def assume(self, key: str, value: object, reason: str, code: NoteCode = "not_stated", **fields: object) -> None:
        """Set a value that the source does not show, and mark it."""
        self.set(key, value)
        self.mark(key, reason, code, **fields)

    def warn(self, code: NoteCode, message: str, **fields: object) -> None:
        self.warnings.append(Note(code, message, fields))

    def remark(self, code: NoteCode, message: str, **fields: object) -> None:
        self.remarks.append(Note(code, message, fields))

    def set_preprocess(
        self, channels: str, mean: Sequence[float], std: Sequence[float], pad: Sequence[float] | None = None
    ) -> None:
        """Each of the numbers is in pixel units, and given once or for each channel."""
        self.set("preprocess.channels", channels)
        for key, values in (("mean", mean), ("std", std), ("pad", pad)):
            if values:
                rounded = [round(value, 5) for value in values]
                self.set(f"preprocess.{key}", rounded if len(set(rounded)) > 1 else rounded[0])

    def attach(self, key: str, array: Array) -> None:
        """Give a key that names a file an array, which is saved beside the config."""
        self.set(key, f"{key}.npy")
        self.arrays[key] = array

    def expect(self, key: str, name: str, reason: str) -> None:
        """Give a key the name of a file that the user is to put beside the config."""
        self.assume(key, name, reason, "missing_file")
        self.expected[key] = name

    def skip_columns(self, count: int) -> None:
        """Make the first `count` score columns the background, and the next one class 0."""
        background = list(range(count)) if count > 1 else 0 if count else None
        self.set("scores", {"background": background, "class_offset": -count})

    def settle_columns(self, count: int) -> None:
        """Where the source counts only the classes, as TFLite's does, any further columns are the background."""
        if len(self.columns) < 2 or "scores.background" not in self.unknown:
            return
        if count not in self.columns:
            raise DetcliError(f"there are {self.columns[0]} classes, but the scores have {count} columns.")
        self.skip_columns(count - self.columns[0])
        self.columns = (count,)
        del self.unknown["scores.background"]

    def facts(self) -> "Draft":
        """Return an outline without the outputs and their decode, for a file that says nothing of those."""
        sections = [key for key in STATED_SECTIONS if key in self.tree and key not in self.unknown]
        unknown = {key: note for key, note in self.unknown.items() if split_key(key)[0] in sections}
        tree = {key: self.tree[key] for key in (*sections, "input") if key in self.tree}
        return Draft(tree=tree, header=self.header, unknown=unknown, warnings=self.warnings)

    def override(self, overrides: Mapping[str, object]) -> None:
        """Apply the user's own settings. What was noted about the values that they replace no longer holds."""
        before, self.tree = self.tree, apply_overrides(self.tree, overrides)
        given = {".".join(split_key(key)) for key in _leaves(overrides)}
        for notes in (self.comments, self.arrays, self.expected, self.unknown):
            for key in list(notes):
                old, new = lookup(before, key), lookup(self.tree, key)
                lost = old.get("type") != lookup(new, "type") if isinstance(old, dict) else old != new
                if lost or any(f"{key}.".startswith(f"{name}.") for name in given):
                    del notes[key]


def _leaves(overrides: Mapping[str, object]) -> Iterator[str]:
    for key, value in overrides.items():
        yield from (f"{key}.{leaf}" for leaf in _leaves(value)) if isinstance(value, dict) else [key]


def lookup(tree: Any, key: str) -> Any:
    """Return the value at a dotted key, or None."""
    for part in split_key(key):
        if isinstance(tree, list) and part.isdecimal() and int(part) < len(tree):
            tree = tree[int(part)]
        else:
            tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def tensor_entries(tree: Tree) -> list[tuple[str, Tree]]:
    """Return each tensor's dotted key and its mapping."""
    entries = []
    for role, value in (tree.get("tensors") or {}).items():
        if isinstance(value, dict):
            entries.append((f"tensors.{role}", value))
        elif isinstance(value, list) and role not in ("fields", "ignore"):
            entries += [(f"tensors.{role}.{index}", item) for index, item in enumerate(value)]
    return entries


def draft_of(config: AnchorConfig) -> Draft:
    """Return a draft that holds a whole config, without its defaults."""
    tree = {"version": config.version, "compat": config.compat} | to_plain(config)
    for section in ("tensors", "scores", "input"):
        for name, value in tree.get(section, {}).items():
            if isinstance(value, list) and len(value) == 1:
                tree[section][name] = value[0]
    draft = Draft(tree=tree)
    for key in tree.pop("unconfirmed", ()):
        draft.unknown[key] = Note("unconfirmed", UNCONFIRMED, settled_by="reference")
    return draft
