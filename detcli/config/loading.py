"""A file or a preset's name into a Config."""

import os
import re
from collections.abc import Mapping
from typing import TypeVar

from detcli import inputs, limits
from detcli.config.convert import Key, SettingError, convert
from detcli.config.document import read_yaml
from detcli.config.overrides import Tree, apply_overrides, fold_keys, merge, split_key, to_plain
from detcli.config.schema import BUILTIN_LABELS, AnchorConfig, Config
from detcli.errors import DetcliError, suggest

T = TypeVar("T", bound=AnchorConfig)
Source = str | os.PathLike[str]
Overrides = Mapping[str, object] | None

PRESETS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "presets")
PATH_KEYS = (
    ("model", "labels"),
    ("anchors", "path"),
    ("anchors", "variances"),
    ("input", "path"),
    ("input", "list"),
    ("input", "images"),
    ("input", "sizes"),
    ("output", "path"),
    ("output", "font"),
)


def load_config(source: Source, overrides: Overrides = None) -> Config:
    """Load a YAML file or a preset. `overrides` maps dotted keys, such as `nms.method`, to values."""
    return _load(source, overrides, Config)


def load_anchor_config(source: Source, overrides: Overrides = None) -> AnchorConfig:
    """Load only what anchors depend on; the other sections may be absent."""
    return _load(source, overrides, AnchorConfig)


def build_config(tree: Mapping[str, object], overrides: Overrides = None) -> Config:
    """Make a Config from plain values, whose paths are relative to the working folder."""
    return _noted(convert(apply_overrides(fold_keys(to_plain(tree)), overrides or {}), Config))


def override(config: Config, overrides: Overrides) -> Config:
    return build_config(to_plain(config), overrides)


def preset_names() -> list[str]:
    return sorted(name.removesuffix(".yaml") for name in os.listdir(PRESETS) if name.endswith(".yaml"))


def named_files(config: AnchorConfig) -> dict[str, str]:
    """Return the single files that a config names to be read, by dotted key."""
    values = {f"{section}.{name}": getattr(getattr(config, section, None), name, None) for section, name in PATH_KEYS}
    return {
        key: value
        for key, value in values.items()
        if isinstance(value, str)
        and key not in ("input.images", "output.path")
        and not (key == "model.labels" and value.lower() in BUILTIN_LABELS)
    }


def _noted(config: T) -> T:
    inputs.note(*named_files(config).values())
    return config


def load_tree(source: Source, overrides: Overrides = None) -> Tree:
    """Return a config's plain values, unchecked."""
    return apply_overrides(_merged(_read_layers(os.fspath(source), "", ())), overrides or {})


def _merged(layers: list[tuple[str, Tree]]) -> Tree:
    tree: Tree = {}
    for _, layer in layers:
        tree = merge(tree, layer)
    return tree


def _load(source: Source, overrides: Overrides, kind: type[T]) -> T:
    layers = _read_layers(os.fspath(source), "", ())
    tree = _merged(layers)
    try:
        tree = apply_overrides(tree, overrides or {})
        unread = set(Config.__struct_fields__) - set(kind.__struct_fields__)
        return _noted(convert({name: value for name, value in tree.items() if name not in unread}, kind))
    except SettingError as error:
        raise error.within(_blame(error.key, layers, overrides or {})) from None


def _blame(key: Key, layers: list[tuple[str, Tree]], overrides: Mapping[str, object]) -> str:
    """Name the layer that last set `key`."""
    top = layers[-1][0]
    # A new type replaces its whole mapping.
    touched = [given[:-1] if given[-1] == "type" else given for given in map(split_key, overrides)]
    if key and any(key[: len(given)] == given[: len(key)] for given in touched):
        return f"{top} with overrides"
    for name, layer in reversed(layers):
        node = layer
        for part in key:
            if isinstance(node, dict) and part not in node:
                break
            node = node[part] if isinstance(node, dict) else node
        else:
            return name
    return top


def _locate(source: str, folder: str, children: tuple[str, ...]) -> tuple[str, str]:
    """Return the path of a config, and what messages call it."""
    path = os.path.join(folder, os.path.expanduser(source))
    is_file = os.path.exists(path) and not os.path.isdir(path)
    preset = source.strip().lower()
    # A file that is named after a preset may still extend that preset.
    if preset in preset_names() and (not is_file or os.path.realpath(path) in children):
        return os.path.join(PRESETS, f"{preset}.yaml"), f"preset {preset}"
    if path.lower().endswith((".onnx", ".tflite")):
        raise DetcliError(
            f"{path}: this is a model, but a YAML config or a preset's name is expected.",
            f"`detcli run {path} PHOTOS --output DIR` runs it, and `detcli init --from` writes its config.",
        )
    if is_file:
        return path, path
    if os.path.isdir(path):
        raise DetcliError(f"{path}: this is a folder, but a YAML file or a preset's name is expected.")
    if os.path.dirname(source) or source.lower().endswith((".yaml", ".yml", ".json")):
        raise DetcliError(f"{path}: there is no such config file.", "`detcli init --list` shows the presets.")
    raise DetcliError(f'there is no file or preset "{source}".', _suggest_presets(preset))


def _suggest_presets(wanted: str) -> str:
    """A preset's first line also names the detectors that it serves under another name, such as YOLO11."""
    serving = []
    for name in preset_names():
        with open(os.path.join(PRESETS, f"{name}.yaml"), encoding="utf-8") as file:
            if wanted in re.findall(r"[\w-]+", file.readline().partition(":")[0].lower()):
                serving.append(name)
    return f"the presets for it are {', '.join(serving)}." if serving else suggest(wanted, preset_names())


def _read_layers(source: str, folder: str, children: tuple[str, ...]) -> list[tuple[str, Tree]]:
    """Return the named layers of a config, the one that it extends first."""
    path, name = _locate(source, folder, children)
    if os.path.realpath(path) in children:
        raise DetcliError(f"{name} extends itself.")
    if len(children) > limits.EXTENDS_DEPTH:
        raise DetcliError(f"the chain of extended files is longer than the limit of {limits.EXTENDS_DEPTH} files.")
    tree = read_yaml(path)
    if not isinstance(tree, dict):
        found = "is empty" if tree is None else "holds no keys"
        raise DetcliError(f"{name}: the config {found}.", "`detcli init --preset NAME --output FILE` writes one.")
    try:
        tree = fold_keys(tree)
    except DetcliError as error:
        raise error.within(name) from None
    if children:
        tree.pop("input", None)
        if isinstance(tree.get("output"), dict):
            tree["output"].pop("path", None)
    _anchor_paths(tree, os.path.dirname(path))
    parent = tree.pop("extends", None)
    if parent is None:
        return [(name, tree)]
    if not isinstance(parent, str):
        raise DetcliError(f"{name}: extends: expected one preset's name or one file.")
    try:
        return [*_read_layers(parent, os.path.dirname(path), (*children, os.path.realpath(path))), (name, tree)]
    except DetcliError as error:
        raise (error if children else error.within(f"{name}: extends")) from None


def _anchor_paths(tree: Tree, folder: str) -> None:
    """Make a file's paths, which are relative to it, relative to the working folder."""

    def resolve(path: object) -> object:
        return os.path.join(folder, os.path.expanduser(path)) if isinstance(path, str) and path != "-" else path

    for section, name in PATH_KEYS:
        value = tree[section].get(name) if isinstance(tree.get(section), dict) else None
        if isinstance(value, list) and section == "input":
            tree[section][name] = [resolve(item) for item in value]
        elif isinstance(value, str) and not (name == "labels" and value.lower() in BUILTIN_LABELS):
            tree[section][name] = resolve(value)
