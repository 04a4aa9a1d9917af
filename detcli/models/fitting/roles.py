"""The `tensors` section for tensors whose columns have known roles."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product

from detcli.config.overrides import Tree
from detcli.config.tensors import Role

Columns = Mapping[str, Sequence[Role | None]]  # the role of each column in a row, by tensor, in the order of the rows


def role_settings(columns: Columns, entries: Mapping[str, Tree], classes: int) -> Iterator[Tree]:
    """Yield `tensors` and `scores` keys to try. `entries` has each tensor's own keys.

    The tail may make its `classes` scores from one more column, which is then the objectness or the background.
    """
    widths = {name: roles.count("scores") for name, roles in columns.items() if "scores" in roles}
    variants = [columns]
    if odd := [name for name, width in widths.items() if width != classes]:
        ways: Iterator[tuple[Role | None, int]] = product(("objectness", None), (0, -1))
        variants = [_relabelled(columns, odd, role, place) for role, place in ways]
    elif classes == 1 and len(widths) == 2 * sum("boxes" in roles for roles in columns.values()):
        variants = [_relabelled(columns, list(widths)[first::2], "objectness", 0) for first in (0, 1)]
    yield from filter(None, (tensor_settings(variant, entries) for variant in variants))


def _relabelled(columns: Columns, names: Sequence[str], role: Role | None, place: int) -> Columns:
    """Give another role to the first or the last score column of these tensors."""
    changed = {name: list(roles) for name, roles in columns.items()}
    for roles in (changed[name] for name in names):
        roles[[at for at, each in enumerate(roles) if each == "scores"][place]] = role
    return changed


def tensor_settings(columns: Columns, entries: Mapping[str, Tree]) -> Tree | None:
    """Return the keys for these columns, or None if no config has them side by side as they are."""
    tensors: Tree = {}
    scores: Tree = {}
    for name, own in columns.items():
        runs = [(role, len(list(group))) for role, group in groupby(own)]
        roles, entry = [role for role, _ in runs if role], entries[name]
        if {"boxes", "scores"} <= set(roles):
            tensors.setdefault("fused", []).append(entry)
            tensors["fields"] = [role or {"skip": count} for role, count in runs]
            continue
        if len(roles) != 1 and roles != ["boxes", "keypoints"]:  # keypoints may follow their box without a role
            return None
        if roles == ["scores"] and None in own:
            background = [at for at, role in enumerate(own) if role is None]
            scores = {"background": background, "class_offset": -own.index("scores")}
        elif own[-1] is None:
            entry = entry | {"channels": len(own) - runs[-1][1]}
        tensors.setdefault(roles[0], []).append(entry)
    return {"tensors": tensors, "scores": scores}
