"""Values as YAML's flow style: in a config's file, and after `--set`."""

import json
import math
import re
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml

_PLAIN = re.compile(r"[A-Za-z_./][\w./+-]*( [\w./+-]+)*", re.ASCII)


def as_options(overrides: Mapping[str, object]) -> str:
    """Return overrides as they are typed in a shell."""
    return " ".join(f"--set {shlex.quote(f'{key}={flow(value)}')}" for key, value in overrides.items())


def flow_parts(value: Any) -> list[str]:
    """Return a value's flow form, in the pieces between which a line may break."""
    if isinstance(value, dict):
        items, ends = [f"{_scalar(name)}: {flow(item)}" for name, item in value.items()], "{}"
    elif isinstance(value, list | tuple):
        items, ends = [flow(item) for item in value], "[]"
    else:
        return [_scalar(value)]
    parts = [f"{item}," for item in items[:-1]] + ["".join(items[-1:]) + ends[1]]
    return [ends[0] + parts[0], *parts[1:]]


def flow(value: Any) -> str:
    """Return a plain value as YAML on one line."""
    return " ".join(flow_parts(value))


def _scalar(value: object) -> str:
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, str) and _PLAIN.fullmatch(value) and yaml.safe_load(value) == value:
        return value
    if isinstance(value, str):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=1 << 30).strip()
    return json.dumps(value)


def _number(value: float) -> str:
    """Return the shortest text for a number; one that spells out a float32 is taken to be that float32."""
    if value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    single = np.float32(value)
    mantissa, e, exponent = (
        str(single) if math.isclose(float(single), value, rel_tol=1e-9) else repr(value)
    ).partition("e")
    # Without the point, YAML 1.1 readers take 1e-8 for text.
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}e{int(exponent):+d}" if e else mantissa
