"""The box codings that a reading could have. `init` and `doctor` take theirs from here. Nothing here ranks them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import msgspec
import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.schema import Config
from detcli.guess import penalties, thresholds
from detcli.guess.boxes.coding import BoxCoding, Coders, swapped
from detcli.guess.boxes.decoded import DecodedBoxes
from detcli.guess.boxes.extras import usual_angles
from detcli.guess.boxes.families import family_codings, family_of, other_decodes
from detcli.guess.boxes.grids import Similarity, find_pyramids, input_sizes, pyramid_of
from detcli.guess.boxes.presets import preset_codings
from detcli.guess.boxes.pyramid import Pyramid
from detcli.guess.boxes.sizes import estimated_codings
from detcli.guess.facts import Facts
from detcli.guess.search.trial import Trial
from detcli.guess.tensors.reading import Reading


class Candidates(msgspec.Struct, frozen=True, eq=False, dict=True):
    """Facts narrow them: a stated size and the graph's levels the pyramids, and stated anchors the codings."""

    reading: Reading
    facts: Facts
    presets: Mapping[str, Config]
    decoded: DecodedBoxes | None = None
    # Only a config that is being checked has these.
    size_may_be_wrong: bool = False
    grids_may_be_wrong: bool = False
    own_pyramid: Pyramid | None = None

    @cached_property
    def pyramids(self) -> list[Pyramid]:
        """The sums of grids that the rows may be, the likeliest first."""
        if self.decoded and (self.decoded.in_grid_order or self.decoded.by_score):
            return []
        shown, size = self.reading.levels if self.reading.grids else self.facts.levels, self.facts.size
        if sum(level.count for level in shown) != self.reading.rows:
            return self._summed_pyramids()
        grids, per_cell = [level.grid for level in shown], [level.per_cell for level in shown]
        sizes = [size, None] if size and self.size_may_be_wrong else [size]
        return [pyramid for each in sizes if (pyramid := pyramid_of(grids, per_cell, each)).is_even]

    def _summed_pyramids(self) -> list[Pyramid]:
        reading = self.reading
        counts, by_anchor = [level.count for level in reading.levels], reading.config.tensors.has("objectness")
        similarity = Similarity.of(reading.frames)
        found = [self.own_pyramid] if self.own_pyramid else []
        found += find_pyramids(counts, self.facts.size, similarity, by_anchor)[: thresholds.PYRAMIDS]
        if self.grids_may_be_wrong:
            found += find_pyramids(counts, None, similarity, by_anchor)[:3]
        return list(dict.fromkeys(found))

    def usual(self) -> Iterator[BoxCoding]:
        """Yield the stated anchors with each usual decode, or else the published codings, if the codes allow."""
        for coding in self._on_stated_anchors() or self._published():
            yield from _if_plausible(coding, self.reading)

    def _on_stated_anchors(self) -> list[BoxCoding]:
        size = self.facts.size or (self.pyramids[0].input_size if self.pyramids else None)
        if size and self.reading.config.tensors.has("anchors"):
            return _on_own_anchors(replace(BoxCoding.of(self.reading.config), input_size=size))
        if not (size and (stated := self.facts.anchors(size))):
            return []
        decode = decoders.Distance(bins=self.reading.bins)
        coding = BoxCoding(input_size=size, anchors=stated.anchors, decode=decode, compat=stated.compat)
        Coders().anchors(coding)  # raises if they cannot be made
        return [coding, *other_decodes(coding)]

    def _published(self) -> Iterator[BoxCoding]:
        """Yield the presets' codings, those of decoded boxes, and the families' on each pyramid."""
        decoded = self.decoded.codings(self.facts.size) if self.decoded else []
        if self.pyramids or decoded:
            yield from (coding for coding in self._of_presets(decoded) if self.pyramids or coding.anchors is None)
        for order, pyramid in enumerate(self.pyramids):
            yield from (coding.but(penalties.NEXT_PYRAMID * order) for coding in self._of_families(pyramid))

    def _of_presets(self, decoded: list[BoxCoding]) -> list[BoxCoding]:
        sizes, is_final = [self.facts.size] if self.facts.size else [], bool(self.decoded and self.decoded.is_final)
        if is_open := self.size_may_be_wrong or not sizes:
            sizes += [pyramid.input_size for pyramid in self.pyramids]
        found = [*preset_codings(self.reading, self.presets, [*dict.fromkeys(sizes)][:3], decoded, is_final), *decoded]
        if is_open:  # and at each preset's own size
            found += preset_codings(self.reading, self.presets, [], [], is_final)
        return found

    def _of_families(self, pyramid: Pyramid) -> Iterator[BoxCoding]:
        yield from family_codings(pyramid, self.reading.config)
        if self.facts.size is None:
            grids = [level.grid for level in pyramid.levels]
            for size in input_sizes(grids)[1:]:
                other = pyramid_of(grids, pyramid.per_cell, size, pyramid.anchor_major)
                yield from (coding for coding in family_codings(other, self.reading.config) if coding.in_pixels)

    def estimated(self, best: Trial | None) -> Iterator[BoxCoding]:
        """Yield codings with anchor sizes of the model's own, unless the best so far needs none."""
        tensors = self.reading.config.tensors
        needs_none = self.reading.bins > 1 or tensors.has("sizes") or tensors.has("angle") or tensors.has("anchors")
        if self.facts.stated("anchors.type") or needs_none:
            return
        if best and best.has_support and not best.box_faults:
            has_sizes = family_of(best.config.decode).has_anchor_sizes
            if not has_sizes and best.evidence.agreement >= thresholds.NEEDS_NO_SIZES:
                return
        for order, pyramid in enumerate(self.pyramids[:3]):
            for coding in estimated_codings(pyramid, self.reading):
                yield coding.but(penalties.NEXT_ESTIMATED_PYRAMID * order)


def _on_own_anchors(own: BoxCoding) -> list[BoxCoding]:
    found = [own.but(penalties.OTHER_DECODE), *other_decodes(own)]
    return [*found, *(each.but(penalties.SWAPPED_AXES, decode=swapped(each.decode)) for each in found)]


def _if_plausible(coding: BoxCoding, reading: Reading) -> Iterator[BoxCoding]:
    """Lengths are not negative, logarithms are not large, and an activation is applied once."""
    top, family = reading.top, family_of(coding.decode)
    sizes = top.codes[top.weights > thresholds.SOME * top.weights.max(), 2:4]
    if family.has_lengths:
        is_plausible = (sizes < 0).mean() <= thresholds.SOME
        if reading.config.tensors.has("sizes") and family.unit == "anchors" and sizes.max() < thresholds.TINY_SIZES:
            coding = coding.but(penalties.TINY_HEAT_MAP_SIZES)
    else:
        is_plausible = np.median(abs(sizes)) <= thresholds.LARGEST_LOGARITHM
    if is_plausible or reading.bins > 1:
        yield coding.but(decode=family.adapted(coding.decode, top.codes))


def with_each_angle(coding: BoxCoding, reading: Reading) -> Iterator[tuple[BoxCoding, Config]]:
    """Yield a coding with the reading's config under each usual coding of its angle, if it has one."""
    config = reading.config
    angles = usual_angles(coding.decode, reading) if config.tensors.has("angle") else [config.angle]
    for order, angle in enumerate(angles):
        base = replace(config, angle=replace(angle, regularize=config.angle.regularize))
        yield coding.but(penalties.NEXT_ANGLE * order), base
