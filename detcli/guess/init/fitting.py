"""A known config's tensors, found among a dump's arrays."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product

import numpy as np
from msgspec.structs import replace

from detcli.config.changes import plain
from detcli.config.loading import build_config
from detcli.config.schema import Config, Input
from detcli.config.tensors import Skip, Tensors
from detcli.core.anchors.table import Anchors
from detcli.core.arrays import Array, squeezed_shape
from detcli.core.tensors.heads import read
from detcli.core.tensors.picking import pick_names
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample, Sampler
from detcli.guess import penalties, thresholds
from detcli.guess.facts import Facts
from detcli.guess.penalties import when
from detcli.guess.tensors.arrays import headerless_names, shaped
from detcli.guess.tensors.columns import are_probabilities, span
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.readings import reassigned, suggested_role
from detcli.importers.draft import Draft, tensor_entries
from detcli.importers.saving import anchors_of
from detcli.readers.names import spells
from detcli.readers.tensors.wanted import EVERYTHING, Wanted


@np.errstate(all="ignore")
def fit_to_dump(draft: Draft, frames: Input, overrides: Mapping[str, object] | None = None) -> None:
    """Give the draft the names and layouts of the dump's first frame, and settle what its values show.

    `overrides` are laid over the tensors that are found, whose heads may be more than the draft had.
    """
    sampler, is_whole = Sampler(frames, count=1), "decode" in draft.tree
    stated = build_config(draft.tree).tensors.all() if is_whole else []
    wanted = Wanted(tuple(stated)) if stated and all(each.shape for each in stated) else EVERYTHING
    arrays = sampler.stacks(wanted)[0].tensors
    if not any(array.size for array in arrays.values()):  # the dump has other names, and unwanted arrays are not read
        arrays = sampler.stacks(EVERYTHING)[0].tensors
    if not is_whole:
        _rename_outputs(draft, arrays)
        return
    arrays = _take_anchors(draft, arrays)
    config, anchors = build_config(draft.tree), anchors_of(draft)
    headerless = headerless_names(sampler)
    readings = _fitting(config, anchors, draft, arrays, headerless)
    if not readings and (boxes_only := _without_masks(config)):
        readings = _fitting(boxes_only, anchors, draft, arrays, headerless)
        if readings:
            fields = plain(boxes_only.tensors.fields)
            draft.override({"tensors.prototypes": None, "masks": None, "tensors.fields": fields})
            draft.warn("no_role", "the dump has no prototypes, so the config gives boxes without masks.")
    if not readings:
        raise _shape_error(config, anchors, draft, arrays).within(sampler.sources[0].place)
    best = readings[0]
    _set_tensors(draft, config, best.config.tensors)
    _mark_tensors(draft, readings, list(arrays), bool(headerless))
    draft.override(overrides or {})
    if not config.tensors.fused:
        draft.settle_columns(best.columns)
    _check_values(draft, best)


def _without_masks(config: Config) -> Config | None:
    if not (config.masks and "mask_coefficients" in config.tensors.fields):
        return None
    fields = tuple(Skip(config.masks.count) if each == "mask_coefficients" else each for each in config.tensors.fields)
    return replace(config, masks=None, tensors=replace(config.tensors, prototypes=(), fields=fields))


def _mark_tensors(draft: Draft, readings: Sequence[Reading], names: Sequence[str], is_headerless: bool) -> None:
    best, tensors = readings[0], readings[0].config.tensors
    draft.unknown.pop("tensors", None)
    if best.doubts and is_headerless:
        reason = "the files have no header, so their shapes and types come from their sizes."
        draft.mark("tensors", reason, "guessed_shape")
    elif any(abs(other.penalty - best.penalty) < 1e-6 and _names(other) != _names(best) for other in readings[1:]):
        reason = "other arrays of the dump fit these roles as well; their order in the dump decided."
        draft.mark("tensors", reason, "close_rival")
    used = {*pick_names(tensors.all(), best.samples[0].tensors, tensors.ignore), *tensors.ignore}
    if others := [name for name in names if name not in used]:
        reason = f"the config has no role for {', '.join(others)}, so the results leave that out."
        draft.assume("tensors.ignore", [*tensors.ignore, *others], reason, "no_role", names=others)


def _names(reading: Reading) -> list[str | None]:
    return [tensor.name for tensor in reading.config.tensors.all()]


def _fitting(
    config: Config, anchors: Anchors | None, draft: Draft, arrays: Mapping[str, Array], headerless: set[str]
) -> list[Reading]:
    """Return the config's readings of the arrays, or of the first of their stack, the likeliest first."""
    found, facts = [], replace(Facts.stored_as(config), size=config.model.input_size)
    for stacked in (False,) if headerless else (False, True):
        frame = {name: array[0] if stacked and array.ndim > 1 else array for name, array in arrays.items()}
        for each in islice(
            shaped([Sample("", frame)], headerless, facts, len(anchors or ()) or None), None if headerless else 1
        ):
            readings = list(reassigned(config, each, assume_scales=False))
            readings = list(_by_anchors(readings, anchors)) if config.decode.per_class else readings
            if not each.reshaped or all(head.shape for head in config.tensors.all()):
                readings = [*_as_stated(config, anchors, each.samples), *readings]
            penalty = when(stacked, penalties.STACK)
            found += [reading.but(reading.config, penalty) for reading in readings if _fits(reading, anchors, draft)]
    return sorted(found, key=lambda reading: reading.penalty)


def _by_anchors(readings: Sequence[Reading], anchors: Anchors | None) -> Iterator[Reading]:
    """Flat tensors with a box for each class look like one class with more rows. Only the anchors can tell."""
    for reading in readings:
        with suppress(DetcliError):
            yield replace(reading, levels=Reading.of(reading.config, anchors, reading.samples).levels)


def _as_stated(config: Config, anchors: Anchors | None, samples: Sequence[Sample]) -> Iterator[Reading]:
    """Yield the config as it is, if it fits. It may have forms that no search would try."""
    try:
        config = replace(config, tensors=_named(config.tensors, samples[0].tensors))
        yield replace(Reading.of(config, anchors, samples), penalty=penalties.AS_STATED)
    except (DetcliError, ValueError):
        return


def _named(tensors: Tensors, arrays: Mapping[str, Array]) -> Tensors:
    heads: dict[str, tuple[object, ...]] = {}
    for role, tensor in tensors.by_role():
        name = next((name for name in arrays if spells(name, tensor.name or "")), None)
        if name is None and tensor.name is not None:
            raise ValueError
        heads[role] = (*heads.get(role, ()), replace(tensor, name=name or tensor.name))
    return replace(tensors, **heads)


def _fits(reading: Reading, anchors: Anchors | None, draft: Draft) -> bool:
    if draft.columns and reading.columns not in draft.columns and not reading.config.tensors.has("class_ids"):
        return False
    if anchors is None:
        return reading.columns <= 3 * reading.rows or not reading.config.tensors.fused
    return reading.fits(anchors)


def _shape_error(config: Config, anchors: Anchors | None, draft: Draft, arrays: Mapping[str, Array]) -> DetcliError:
    listing = ", ".join(f'"{name}" {list(array.shape)}' for name, array in islice(arrays.items(), 12))
    roles = " and ".join(dict.fromkeys(role for role, _ in config.tensors.by_role()))
    rows = "" if anchors is None else f" for {len(anchors)} anchors"
    columns = f" with {' or '.join(map(str, draft.columns))} score columns" if draft.columns else ""
    return DetcliError(
        f"expected {roles} tensors{rows}{columns}, but found {listing or 'none'}.",
        "check --input-size, and that the dump is this model's. `detcli init --tensors` works from the dump alone.",
    )


def _rename_outputs(draft: Draft, arrays: Mapping[str, Array]) -> None:
    """A dump's array stands for the model's output that it is named after, or else for the next one of its shape."""
    free = list(arrays)
    names: dict[str, str] = {}
    for by_name, output in product((True, False), draft.outputs):
        shape = squeezed_shape(tuple(size or 0 for size in output.shape[1:]))
        if output.name in names:
            continue
        for name in free:
            found = arrays[name].shape
            if spells(name, output.name) if by_name else shape in (squeezed_shape(found), squeezed_shape(found[1:])):
                names[output.name] = name
                free.remove(name)
                break
    draft.outputs = tuple(replace(output, name=names.get(output.name, output.name)) for output in draft.outputs)
    for _, entry in tensor_entries(draft.tree):
        entry["name"] = names.get(entry["name"], entry["name"])


def _take_anchors(draft: Draft, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """A dump of all of an operator's inputs holds its anchors. Return the other arrays of numbers."""
    others = {}
    for name, array in arrays.items():
        key = suggested_role(name) or ""
        if key.startswith("anchors") and key in draft.unknown:
            draft.override({key: None})
            draft.attach(key, np.array(array))
            draft.comments[key] = f"the dump's {name}"
        elif array.dtype.kind in "fiu" and array.size:
            others[name] = array
    return others


def _set_tensors(draft: Draft, config: Config, found: Tensors) -> None:
    """Where the dump splits or joins the heads differently, their strides go to the anchors."""
    if config.tensors.strides and not found.strides and getattr(config.anchors, "strides", None) == ():
        draft.set("anchors.strides", config.tensors.strides)
    for role in dict.fromkeys(role for role, _ in found.by_role()):
        heads = plain(getattr(found, role))
        if len(heads) != len(getattr(config.tensors, role)):
            draft.override({f"tensors.{role}": None})
        draft.tree["tensors"][role] = heads if len(heads) > 1 else heads[0]


def _check_values(draft: Draft, reading: Reading) -> None:
    config = build_config(draft.tree)
    try:
        arrays = reading.samples[0].arrays(config)
        heads = replace(reading, config=config).locate(config)
    except DetcliError as error:
        draft.warn("does_not_fit", f"the config cannot read the dump yet: {error.message} To fix it, {error.hint}")
        return
    scores = read(heads.scores, arrays)
    if "scores.activation" in draft.unknown and (are_probabilities(scores) or config.scores.activation != "none"):
        draft.override({"scores.activation": "none" if are_probabilities(scores) else config.scores.activation})
        draft.comments["scores.activation"] = f"the dump's scores run {span(scores)}"
    if "decode.unit" in draft.unknown:
        largest = np.abs(read(heads.boxes, arrays)).max()
        draft.override({"decode.unit": "pixels" if largest > thresholds.PIXELS else "normalized"})
        draft.comments["decode.unit"] = f"the dump's boxes reach {largest:.4g}"
