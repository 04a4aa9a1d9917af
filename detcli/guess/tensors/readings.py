"""The ways to get each row's scores and box codes out of the frames, whatever the anchors and the decode are."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.anchors import PointAnchors
from detcli.config.schema import Config, Keypoints, MaskSettings, Model, Nms
from detcli.config.tensors import FRAME_ROLES, ROLES, Skip, Tensor, Tensors
from detcli.config.values import Quantization, Size
from detcli.core.anchors.table import Anchors, Level
from detcli.core.arrays import Array, squeezed_shape
from detcli.core.tensors.heads import Heads
from detcli.core.tensors.layouts import Cells, axes_of, fit_rank
from detcli.core.tensors.locate import locate
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample
from detcli.guess.boxes.calibrate import requantized
from detcli.guess.boxes.families import with_strides
from detcli.guess.checks.checks import Rows
from detcli.guess.search.agreement import Readout, TopRows, box_codes
from detcli.guess.tensors.arrays import Arrays
from detcli.guess.tensors.columns import is_score_sum
from detcli.guess.tensors.fields import Meaning, find_meanings
from detcli.guess.tensors.wiring import Wiring, find_wirings
from detcli.readers.names import spells

_SAMPLED_VALUES = 150_000
_WIRINGS = 40  # whose values are examined
# What a name suggests, the most telling words first: mbox_conf holds scores, and box_logits boxes.
_WORDS = {
    "anchors.variances": r"(^|_)var(iances?)?$",
    "anchors.path": "anchor|prior|proposal",
    "objectness": "obj|cent(e|re?)r?ness",
    "keypoints": "kp|landm|keypoint",
    "sizes": "(^|_)(wh|sizes?)$",
    "scores": "score|conf|cls|class|prob|heat|^hm$",
    "boxes": "box|loc|reg|delta|offset",
}


class Reading(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A config whose tensors and scores fit the frames. Its anchors and decode may be only stand-ins.

    `levels` has one entry for each head. `notes` and `checks` are as in Meaning.
    """

    config: Config
    levels: tuple[Level, ...]
    samples: Sequence[Sample] = ()
    penalty: float = 0.0
    notes: dict[str, str] = {}
    checks: dict[str, str] = {}
    blanks: dict[str, Array] = {}  # arrays of the right shapes, where there are no samples

    @staticmethod
    def of(config: Config, anchors: Anchors | None, samples: Sequence[Sample]) -> "Reading":
        """Return a whole config's own reading. Raises DetcliError where the tensors do not fit it."""
        arrays = samples[0].arrays(config)
        heads = locate(with_unit_scales(config, arrays), anchors, arrays)
        if not heads.rows:
            raise DetcliError("the tensors have no rows.")
        return Reading(config, _levels(config, heads, arrays), samples)

    @property
    def rows(self) -> int:
        return sum(level.count for level in self.levels)

    @property
    def grids(self) -> list[Size]:
        """The heads' grids, where their layout shows them."""
        return [level.grid for level in self.levels] if "H" in self.config.tensors.all()[0].layout else []

    @property
    def bins(self) -> int:
        return self.config.decode.bins if isinstance(self.config.decode, decoders.Distance) else 1

    @property
    def columns(self) -> int:
        """The score columns, the background among them; or the classes of the layout by_class."""
        return self.heads.listed_classes or self.heads.score_columns

    def classes(self, config: Config) -> list[int]:
        """Return the class ids that a config gives the score columns."""
        background = {self.columns - 1 if column == "last" else column for column in config.scores.background}
        return [at + config.scores.class_offset for at in range(self.columns) if at not in background]

    @property
    def has_estimated_scale(self) -> bool:
        return self.checks.get("tensors.boxes", "").endswith("an estimate")

    @cached_property
    def arrays(self) -> list[list[Array]]:
        return [sample.arrays(self.config) for sample in self.samples or [Sample("", self.blanks)]]

    def locate(self, config: Config) -> Heads:
        """Return the heads of a config that has this reading's levels, with each cell's rows side by side."""
        anchors = Anchors(
            boxes=np.broadcast_to(np.float32(0), (self.rows, 4)), centred=True, pixels=True, levels=self.levels
        )
        return locate(replace(config, tensors=with_strides(config.tensors, ())), anchors, self.arrays[0])

    @cached_property
    def heads(self) -> Heads:
        return self.locate(with_unit_scales(self.config, self.arrays[0]))

    @cached_property
    def sampled(self) -> Rows:
        return Rows.sample(self.heads, self.arrays, _SAMPLED_VALUES)

    @cached_property
    def readouts(self) -> list[Readout]:
        return [Readout.of(self.heads, self.config.scores, each, self.config.decode.per_class) for each in self.arrays]

    @cached_property
    def top(self) -> TopRows:
        return TopRows.of(self.readouts)

    def _is_stored_as(self, config: Config) -> bool:
        ours, theirs = ([tensor.quantization for tensor in each.tensors.all()] for each in (self.config, config))
        return ours == theirs

    def sampled_under(self, config: Config) -> Rows:
        """Return a few rows, as a config with perhaps another quantization gives them."""
        if self._is_stored_as(config):
            return self._few
        return Rows.sample(self.locate(config), self.arrays[:2], _SAMPLED_VALUES // 20)

    @cached_property
    def _few(self) -> Rows:
        return Rows.sample(self.heads, self.arrays[:2], _SAMPLED_VALUES // 20)

    def top_under(self, config: Config) -> TopRows:
        """Return the same top rows, with their codes as another quantization gives them."""
        if self._is_stored_as(config) or config.decode.per_class:
            return self.top
        heads, rows = self.locate(config), self.top.rows.reshape(len(self.samples), -1)
        codes = [box_codes(heads, *each) for each in zip(self.arrays, rows, strict=True)]
        top = replace(self.top, codes=np.concatenate(codes))
        vars(top).update(vars(self.top))
        return top

    def but(self, config: Config, penalty: float = 0.0) -> "Reading":
        return replace(self, config=config, penalty=self.penalty + penalty)


def _levels(config: Config, heads: Heads, arrays: list[Array]) -> tuple[Level, ...]:
    levels = []
    for head in max((getattr(heads, role) for role in ROLES), key=len):
        tensor, grid = config.tensors.all()[head.array], Size(head.rows, 1)
        if "H" in tensor.layout:
            axes, array = axes_of(tensor), arrays[head.array]
            array = fit_rank(array, len(axes))
            cells = Cells.of(array if array.ndim == len(axes) else np.expand_dims(array, axes.index("C")), axes)
            grid = Size(cells.width, cells.height)
        levels.append(Level(grid, head.rows // (grid.width * grid.height), (1, 1)))
    return tuple(levels)


def with_unit_scales(config: Config, arrays: Sequence[Array]) -> Config:
    """Return a config whose shapes can be checked, though an integer tensor lacks a scale of its own type."""
    scaled = {}
    for at, ((role, tensor), array) in enumerate(zip(config.tensors.by_role(), arrays, strict=True)):
        given = tensor.quantization
        lacking = role not in ("class_ids", "count") if given is None else given.dtype not in (None, array.dtype.name)
        if lacking and array.dtype.kind != "f":
            scaled[at] = Quantization(scale=1.0)
    return requantized(config, scaled) if scaled else config


def stand_in(wiring: Wiring, tensors: Tensors, meaning: Meaning) -> Config:
    """Return a config that reads the tensors, on whatever anchors."""
    return Config(
        model=Model(input_size=Size(1, 1)),
        tensors=replace(tensors, fields=meaning.fields),
        anchors=PointAnchors(),
        decode=decoders.Distance(bins=meaning.bins) if meaning.bins > 1 else decoders.Grid(),
        scores=meaning.scores,
        keypoints=meaning.keypoints,
        masks=MaskSettings(count=wiring.widths["prototypes"]) if "prototypes" in wiring.widths else None,
        nms=Nms(method="none", score_threshold=0),
    )


def find_readings(arrays: Arrays) -> list[Reading]:
    """Return the readings that the values allow, the likeliest first."""
    found, faults = list[Reading](), []
    for wiring in arrays.wirings[:_WIRINGS]:
        try:
            found += _readings(arrays, wiring)
        except DetcliError as error:
            faults.append((wiring.penalty, error))
    found.sort(key=lambda reading: reading.penalty)
    if faults and (not found or faults[0][0] + 0.05 < found[0].penalty):
        raise faults[0][1]
    return found


def _readings(arrays: Arrays, wiring: Wiring) -> Iterator[Reading]:
    heads = {role: arrays.tensors(role, views, wiring.widths[role]) for role, views in wiring.heads.items()}
    roles = {
        role: arrays.columns(role, wiring.heads[role], wiring.widths[role]) for role in heads if role != "prototypes"
    }
    sums = _score_sums(arrays, wiring)
    ignored = {name: _why_ignored(arrays, name, sums) for name in arrays.first if name not in wiring.names}
    stated = arrays.facts.stated("tensors.fields")
    # Keypoints that come as [rows, points, 3], in any order, show by their shape that each has three values.
    tables = [view for view in wiring.heads.get("keypoints", ())[:1] if view.layout in ("NC", "CN")]
    shape = squeezed_shape(arrays.first[tables[0].name].shape) if tables else ()
    for meaning in find_meanings(wiring, roles):
        if meaning.keypoints and len(shape) == 3 and 3 in shape[1:]:
            meaning = meaning.but(keypoints=Keypoints(count=wiring.widths["keypoints"] // 3, values=3))
        try:
            tensors = Tensors(**heads, fields=meaning.fields, ignore=tuple(ignored))
            config = stand_in(wiring, tensors, meaning)
            Reading(config, wiring.levels, arrays.samples[:1]).locate(config)
        except (ValueError, DetcliError):  # roles or columns that do not go together
            continue
        notes, checks = dict(meaning.notes), dict(meaning.checks)
        for role, views in wiring.heads.items():
            width = wiring.widths[role]
            rows = " + ".join(f"{view.cells * (view.channels // width):,}" for view in views)
            if role not in FRAME_ROLES:
                notes[f"tensors.{role}"] = f"{rows} rows of {width} column{'s' * (width > 1)}"
            if doubts := _storage_doubts(arrays, wiring, role):
                checks[f"tensors.{role}"] = doubts
        if ignored:
            reasons = {why: [name for name in ignored if ignored[name] == why] for why in ignored.values()}
            text = "; ".join(f"{', '.join(names)}: {why}" for why, names in reasons.items())
            (checks if _NO_ROLE in reasons else notes)["tensors.ignore"] = text
        if skipped := sum(field.skip for field in meaning.fields if isinstance(field, Skip)):
            checks.setdefault("tensors.fields", f"no role was found for {skipped} of the columns, which are skipped")
        penalty = wiring.penalty + meaning.penalty + arrays.doubt + 0.005 * len(checks)
        penalty -= 0.1 * len(sums) / len(arrays.shapes) + 0.02 * bool(sums)
        penalty += 0.3 * (stated is not None and len(stated) != len(meaning.fields))
        yield Reading(config, wiring.levels, arrays.samples, penalty, notes, checks)


_NO_ROLE = "no role was found, so the results leave this out"


def _why_ignored(arrays: Arrays, name: str, sums: set[str]) -> str:
    if name in sums:
        return "the sum or the best of each cell's class scores, which is no objectness"
    if name in arrays.constant:
        return "the same in every frame, as anchors are"
    return _NO_ROLE if name in arrays.shapes else "as stated"


def _score_sums(arrays: Arrays, wiring: Wiring) -> set[str]:
    """Return the unused arrays that only repeat the scores."""
    for other in arrays.wirings[:_WIRINGS] if "scores" in wiring.heads else ():
        views = other.heads.get("objectness", ())
        if views and other.heads.get("scores") == wiring.heads["scores"] and views[0].name not in wiring.names:
            scores = arrays.columns("scores", wiring.heads["scores"], wiring.widths["scores"]).table
            column = arrays.columns("objectness", views, 1).table[:, 0]
            if len(column) == len(scores) and is_score_sum(column, scores):
                return {view.name for view in views}
    return set()


def _storage_doubts(arrays: Arrays, wiring: Wiring, role: str) -> str:
    views, doubts = wiring.heads[role], []
    if any(view.name in arrays.described and not arrays.facts.named(view.name).get("shape") for view in views):
        doubts.append("the files state no shape, so the shapes and types are worked out from their sizes and values")
    if any(view.padding and not arrays.facts.named(view.name).get("channels") for view in views):
        doubts.append("the last channels never change, so they are taken for padding")
    if how := arrays.assumed.get((role, views)):
        doubts.append(f"tensors cannot show their quantization, so set the model's own; {how}")
    return "; ".join(doubts)


def suggested_role(name: str) -> str | None:
    return next((role for role, words in _WORDS.items() if re.search(words, name, re.IGNORECASE)), None)


def rewired(config: Config, arrays: Arrays, estimate: bool = True) -> Iterator[Reading]:
    """Yield a config's own roles and meaning on each choice of the arrays, in each layout that their shapes allow.
    With `estimate`, a missing scale is filled in where the values show it."""
    roles = {role for role, _ in config.tensors.by_role()}
    for wiring in find_wirings(arrays.shapes, _ShapesOnly(arrays)):
        if wiring.heads.keys() != roles:
            continue
        for order in (1, -1)[: 1 + (len(wiring.levels) > 1)]:
            turned = replace(wiring, heads={role: views[::order] for role, views in wiring.heads.items()})
            try:
                reading = _on_wiring(config, arrays, turned, estimate)
                reading.heads  # noqa: B018 (raises unless the columns fit)
            except (DetcliError, ValueError):
                continue
            yield replace(reading, penalty=reading.penalty + 0.001 * (order < 0))


class _ShapesOnly(Arrays):
    """Values that are read with a wrong setting must not rule a wiring out."""

    def __init__(self, arrays: Arrays) -> None:
        vars(self).update(vars(arrays))

    def penalty(self, role: str, heads: tuple, width: int) -> float:  # type: ignore[type-arg]
        return 0.0


def _on_wiring(config: Config, arrays: Arrays, wiring: Wiring, estimate: bool) -> Reading:
    heads, checks, penalty = {}, {}, wiring.penalty + arrays.doubt
    for role, views in wiring.heads.items():
        old, width = getattr(config.tensors, role), wiring.widths[role]
        new, fit = tuple(arrays.stated(role, at, view) for at, view in enumerate(views)), None
        with suppress(DetcliError):
            fit = 0.0 if role in ("fused", "prototypes") else arrays.penalty(role, views, width)
            new = arrays.tensors(role, views, width) if estimate else new
        heads[role] = tuple(map(_in_place_of, new, old)) if len(old) == len(new) else new
        for at, head in enumerate(new):
            was = old[min(at, len(old) - 1)]
            hint = {role: 0.004, None: 0.005}.get(suggested_role(head.name or ""), 0.007)
            same = spells(head.name or "", was.name or "") or (
                was.shape and math.prod(was.shape) == arrays.first[head.name or ""].size
            )
            penalty += ((not same) * hint + 0.001 * (head.layout != was.layout)) / len(new)
        penalty += 0.002 if fit is None else fit / 20
        if doubts := _storage_doubts(arrays, wiring, role):
            checks[f"tensors.{role}"] = doubts
    ignore = tuple(name for name in config.tensors.ignore if name not in wiring.names)
    tensors = replace(config.tensors, **heads, ignore=ignore)
    return Reading(replace(config, tensors=tensors), wiring.levels, arrays.samples, penalty, checks=checks)


def _in_place_of(head: Tensor, old: Tensor) -> Tensor:
    """Keep the old head's stride, and its way to write the same shape."""
    same = old.shape and head.shape and head.shape == (1, *old.shape)
    return replace(head, stride=old.stride, shape=old.shape if same else head.shape)
