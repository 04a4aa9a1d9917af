"""A config from a model's output shapes alone. Without values, the penalties are all there is."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
from msgspec.structs import replace

from detcli.config import decode as decoders
from detcli.config.schema import Config
from detcli.config.tensors import Tensor, Tensors
from detcli.config.values import Unit
from detcli.errors import DetcliError
from detcli.guess import known, penalties, thresholds
from detcli.guess.boxes.coding import BoxCoding, Coders, center_size
from detcli.guess.boxes.families import YOLO_DECODES, family_of, suits
from detcli.guess.boxes.sizes import SizedDecode, sized_coding, usual_sizes
from detcli.guess.facts import Facts
from detcli.guess.init.report import draft_from
from detcli.guess.penalties import when
from detcli.guess.search.candidates import Candidates, fitting_coder
from detcli.guess.search.defaults import with_defaults, with_labels
from detcli.guess.tensors.fields import formats_of_shapes
from detcli.guess.tensors.reading import Reading
from detcli.guess.tensors.readings import stand_in
from detcli.guess.tensors.roles import find_assignments
from detcli.guess.tensors.views import Shape
from detcli.importers.draft import Draft

_ASSIGNMENTS = 8


def propose(shapes: Mapping[str, Shape], facts: Facts, presets: Mapping[str, Config]) -> Draft | None:
    """Return the likeliest config for one frame's shapes, or None if they are no detector's."""
    found = [(each, coding) for each in _readings(shapes) for coding in _codings(Candidates(each, facts, presets))]
    if not found:
        return None
    reading, coding = min(found, key=lambda pair: _penalty(*pair))
    preset, is_final = presets.get(coding.preset or ""), coding.anchors is None and reading.rows <= thresholds.FEW_ROWS
    config = with_defaults(coding.applied_to(reading.config), reading, coding, preset, is_final)
    if preset and not reading.grids:
        config = replace(config, scores=replace(config.scores, activation=preset.scores.activation))
    draft = draft_from(with_labels(config, reading, preset), reading, coding)
    draft.header = "Proposed from the outputs' shapes alone. CHECK marks what they cannot show."
    return draft


def _penalty(reading: Reading, coding: BoxCoding) -> float:
    return reading.penalty + coding.penalty + when(not suits(coding, reading.config), 2 * penalties.UNLIKE_FAMILY)


def _readings(shapes: Mapping[str, Shape]) -> Iterator[Reading]:
    blanks = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}
    for assignment in find_assignments(shapes)[:_ASSIGNMENTS]:
        heads = {
            role: tuple(Tensor(name=view.name, layout=view.layout) for view in group)
            for role, group in assignment.heads.items()
        }
        for row in formats_of_shapes(assignment):
            try:
                config = stand_in(assignment, Tensors(**heads, fields=row.fields, ignore=()), row)
                reading = Reading(config, assignment.levels, blanks=blanks)
                classes = when(reading.columns not in known.COCO_COLUMNS, penalties.EACH_CLASS * reading.columns)
            except (ValueError, DetcliError):  # roles or columns that do not go together
                continue
            angle = when("angle" in assignment.heads and not reading.grids, penalties.ANGLE_OFF_GRID)
            yield reading.but(config, assignment.penalty + row.penalty + classes + angle)


def _codings(candidates: Candidates) -> Iterator[BoxCoding]:
    reading, pyramids, coders = candidates.reading, candidates.pyramids, Coders()
    are_queries = reading.rows <= thresholds.FEW_ROWS and not pyramids
    codings = list(candidates.published(_decoded(candidates, are_queries), are_queries or reading.heads.classes_chosen))
    decodes: tuple[SizedDecode, ...] = (YOLO_DECODES[0], center_size("cxcywh", known.SSD_VARIANCES))
    for pyramid, decode in product(pyramids[:2], decodes):
        coding = sized_coding(pyramid, decode, np.round(usual_sizes(pyramid)))
        codings.append(coding.but(penalties.PLACEHOLDER_SIZES, source="placeholders"))
    for coding in codings:
        if fitting_coder(coders, coding, reading, reading.config):
            order = pyramids.index(coding.pyramid) if coding.pyramid in pyramids else 0
            is_joined = family_of(coding.decode).rows_by_anchor and not reading.grids
            yield coding.but(penalties.NEXT_PYRAMID_UNSEEN * order).but(when(is_joined, penalties.UNUSUAL_EXPORT))


def _decoded(candidates: Candidates, are_queries: bool) -> list[BoxCoding]:
    """Return the usual format of decoded boxes, if these could be such."""
    reading, pyramids, size = candidates.reading, candidates.pyramids, candidates.facts.size
    if size is None or reading.bins > 1 or reading.grids or not (are_queries or pyramids):
        return []
    tensors, has_class_ids = reading.config.tensors, reading.heads.classes_chosen
    unit: Unit = "normalized" if are_queries and not has_class_ids else "pixels"
    decode = decoders.Decoded(format="xyxy" if has_class_ids else "cxcywh", unit=unit)
    per_cell = known.YOLO_ANCHORS if tensors.has("objectness") else 1  # as YOLOv5 and YOLOv8 have
    is_usual = are_queries or has_class_ids or (tensors.fused and max(pyramids[0].per_cell) == per_cell)
    return [
        BoxCoding(input_size=size, anchors=None, decode=decode, penalty=when(not is_usual, penalties.UNUSUAL_EXPORT))
    ]
