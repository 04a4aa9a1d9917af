"""One way to get each row's scores and box codes out of the frames, whatever the anchors and the decode are."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config.decode import DecodeSpec
from detcli.config.schema import Config
from detcli.config.tensors import ROLES, Tensors
from detcli.config.values import Size
from detcli.core.anchors.table import Anchors, Level
from detcli.core.arrays import Array, Indices
from detcli.core.tensors.heads import Heads
from detcli.core.tensors.locate import locate
from detcli.errors import DetcliError
from detcli.frames.sampler import Sample
from detcli.guess.tensors.quantization import with_unit_scales
from detcli.guess.tensors.rows import FrameRows, SampledRows, TopRows, background_columns, box_codes
from detcli.importers.notes import Note

_SAMPLED_VALUES = 150_000


def bins_of(decode: DecodeSpec) -> int:
    return int(getattr(decode, "bins", 1))


def with_strides(tensors: Tensors, strides: tuple[int, ...]) -> Tensors:
    """Return the tensors with other strides, wherever they state any. Without one for each head, they state none."""
    changed = {}
    for role in ("fused", *ROLES):
        heads = getattr(tensors, role)
        if any(head.stride for head in heads):
            new = strides if len(strides) == len(heads) else [None] * len(heads)
            changed[role] = tuple(replace(head, stride=stride) for head, stride in zip(heads, new, strict=True))
    return replace(tensors, **changed) if changed else tensors


class Reading(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A config whose tensors and scores fit the frames. Its anchors and decode may be only stand-ins."""

    config: Config
    levels: tuple[Level, ...]  # one for each head
    samples: Sequence[Sample]
    penalty: float = 0.0
    comments: dict[str, str] = {}  # the evidence for a setting, by its key
    doubts: dict[str, Note] = {}  # why a setting is only assumed
    origin: Literal["config", "values", "rescaled"] = "config"  # rescaled: a config with another quantization

    @staticmethod
    def of(config: Config, anchors: Anchors | None, samples: Sequence[Sample]) -> "Reading":
        """Return a whole config's own reading. Raises DetcliError where the tensors do not fit it."""
        arrays = samples[0].arrays(config)
        heads = locate(with_unit_scales(config, arrays), anchors, arrays)
        if not heads.rows:
            raise DetcliError("the tensors have no rows.")
        return Reading(config, _levels(heads), samples)

    def but(self, config: Config, penalty: float = 0.0) -> "Reading":
        return replace(self, config=config, penalty=self.penalty + penalty)

    @property
    def rows(self) -> int:
        return sum(level.count for level in self.levels)

    @property
    def grids(self) -> list[Size]:
        """The heads' grids, where their layout shows them."""
        return [level.grid for level in self.levels] if "H" in self.config.tensors.all()[0].layout else []

    @property
    def bins(self) -> int:
        return bins_of(self.config.decode)

    @property
    def columns(self) -> int:
        """The score columns, the background among them; or the classes of a list by class."""
        listed = self.heads.detection_list
        return self.heads.listed_classes or (listed and listed.classes) or self.heads.score_columns

    def classes(self, config: Config) -> list[int]:
        """Return the class ids that a config gives the score columns."""
        background = background_columns(config.scores, self.columns)
        return [at + config.scores.class_offset for at in range(self.columns) if at not in background]

    def fits(self, anchors: Anchors) -> bool:
        """Whether the anchors are as many as the rows, and lie on the same levels where both show any."""
        if not anchors.levels or (len(self.levels) == 1 and not self.grids):
            return len(anchors) == self.rows
        same_grids = self.grids in ([], [level.grid for level in anchors.levels])
        return same_grids and [level.count for level in self.levels] == [level.count for level in anchors.levels]

    @cached_property
    def arrays(self) -> list[list[Array]]:
        return [sample.arrays(self.config) for sample in self.samples]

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
    def sampled(self) -> SampledRows:
        return SampledRows.of(self.heads, self.arrays, _SAMPLED_VALUES)

    @cached_property
    def frames(self) -> list[FrameRows]:
        return [
            FrameRows.of(self.heads, self.config.scores, each, self.config.decode.per_class) for each in self.arrays
        ]

    @cached_property
    def top(self) -> TopRows:
        return TopRows.of(self.frames)

    def _is_stored_as(self, config: Config) -> bool:
        ours, theirs = ([tensor.quantization for tensor in each.tensors.all()] for each in (self.config, config))
        return ours == theirs

    def sampled_under(self, config: Config) -> SampledRows:
        """Return a few rows, as a config with perhaps another quantization gives them."""
        if self._is_stored_as(config):
            return self._few
        return SampledRows.of(self.locate(config), self.arrays[:2], _SAMPLED_VALUES // 20)

    @cached_property
    def _few(self) -> SampledRows:
        return SampledRows.of(self.heads, self.arrays[:2], _SAMPLED_VALUES // 20)

    def top_under(self, config: Config) -> TopRows:
        """Return the same top rows, with their codes as another quantization gives them."""
        if self._is_stored_as(config) or config.decode.per_class:
            return self.top
        top = replace(self.top, codes=self.top_values(partial(box_codes, self.locate(config))))
        vars(top).update(vars(self.top))
        return top

    def top_values(self, take: Callable[[Sequence[Array], Indices], Array]) -> Array:
        """Return what `take` reads from each frame's arrays at its top rows."""
        return np.concatenate(list(map(take, self.arrays, self.top.rows.reshape(len(self.samples), -1))))


def _levels(heads: Heads) -> tuple[Level, ...]:
    levels = []
    for head in max((getattr(heads, role) for role in ROLES), key=len):
        grid = heads.grids[head.array] or Size(head.rows, 1)
        levels.append(Level(grid, head.rows // (grid.width * grid.height), (1, 1)))
    return tuple(levels)
