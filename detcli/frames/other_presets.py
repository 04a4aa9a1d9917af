"""Which presets a frame's shapes fit, when they do not fit its config."""

from collections.abc import Mapping
from functools import cache, partial
from itertools import permutations

import numpy as np
from msgspec.structs import replace

from detcli.config.loading import load_config, preset_names
from detcli.config.schema import Config
from detcli.core.arrays import Array
from detcli.core.tensors.locate import locate
from detcli.core.tensors.picking import pick
from detcli.errors import DetcliError
from detcli.frames.stacks import first_frame
from detcli.readers.anchors import load_anchors
from detcli.readers.labels.labels import load_labels

_NO_FIT, _OTHER_CLASSES, _FITS = range(3)
_MOST_RENAMED = 3  # tensors that are tried in every order, where the names are not a preset's own
_MOST_NAMED = 3  # presets in one hint


def with_other_presets(error: DetcliError, config: Config, arrays: Mapping[str, Array]) -> DetcliError:
    if (advice := other_presets(config, arrays)) is None:
        return error
    return DetcliError(error.message, f"{advice} Otherwise, {error.hint}" if error.hint else advice)


def other_presets(config: Config, arrays: Mapping[str, Array]) -> str | None:
    """Return a sentence that names them; None if the arrays fit the config, or a preset of the same kind."""
    blanks = {name: np.broadcast_to(np.float32(0), array.shape) for name, array in arrays.items()}
    if config.tiles or _fit(config, blanks) != _NO_FIT:
        return None
    fits = {name: _best_fit(preset, config, blanks) for name, preset in _presets().items()}
    best = [name for name, fit in fits.items() if fit == max(fits.values()) != _NO_FIT]
    best = [name for name in best if _has_names(_presets()[name], arrays)] or best
    if not best or any(_kind(_presets()[name]) == _kind(config) for name in best):
        return None
    names = " or ".join(best[:_MOST_NAMED])
    return f"the tensors' shapes fit the preset {names}; try that as the config, or in `extends`."


@cache
def _presets() -> dict[str, Config]:
    return {name: load_config(name) for name in preset_names()}


def _kind(config: Config) -> object:
    roles = [role for role, _ in config.tensors.by_role()]
    return type(config.decode), type(config.anchors), roles, config.tensors.fields


def _has_names(preset: Config, arrays: Mapping[str, Array]) -> bool:
    return len(arrays) > 1 and all(tensor.name in arrays for tensor in preset.tensors.all())


def _best_fit(preset: Config, config: Config, arrays: Mapping[str, Array]) -> int:
    """Try the preset at its own input size and at the config's, with the arrays as they are named or in any order."""
    names = [str(tensor.name) for tensor in preset.tensors.all()]
    if _has_names(preset, arrays):
        namings = [arrays]
    elif len(arrays) == len(names) <= _MOST_RENAMED:
        namings = [dict(zip(names, order, strict=True)) for order in permutations(arrays.values())]
    else:
        return _NO_FIT
    sizes = {preset.model.input_size, config.model.input_size}
    sized = [replace(preset, model=replace(preset.model, input_size=size)) for size in sizes]
    return max(_fit(each, named) for each in sized for named in namings)


def _fit(config: Config, arrays: Mapping[str, Array]) -> int:
    """Any table fits some presets if its rows may be taken for classes, so the labels must agree with that."""
    try:
        find = partial(locate, config, load_anchors(config))
        heads = find(first_frame(config, pick(config.tensors.all(), arrays, config.tensors.ignore), find))
    except DetcliError:
        return _NO_FIT
    labels = len(load_labels(config.model).names)
    unnamed = (0, len(config.scores.background), -config.model.label_offset)  # columns that may have no label
    if heads.classes_chosen or not labels or heads.score_columns - labels in unnamed:
        return _FITS
    return _OTHER_CLASSES if heads.score_columns <= max(heads.rows, labels) else _NO_FIT
