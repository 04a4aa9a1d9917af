"""Whether a config gives the rows that the tail gives."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from detcli.core.arrays import Indices
from detcli.models.graphs.graph import Arrays
from detcli.models.tail.oracle import Oracle, Sample
from detcli.models.tail.rows import Quantity, Rows
from detcli.models.tail.tail import WIDE

# The seeds differ from those of every fit. The last probe meets the tail's upper limits; its boxes are far too large
# for their differences to be reported.
_PROBES = ((101, -1.0, 1.0), (102, -4.0, 4.0), (103, -4.0, WIDE))


class Difference(Struct, frozen=True):
    largest: float | None  # None where the two cannot even be laid side by side
    is_allowed: bool


_INCOMPARABLE = Difference(None, False)


def checking_samples(oracle: Oracle, names: Sequence[str]) -> list[Sample]:
    return [oracle.sample(oracle.tail.probe(*probe), names, clipped=True) for probe in _PROBES]


def row_order(rows: Rows, numbers: Arrays, count: int) -> Indices | None:
    """Return the oracle's number for each of a config's rows, or None if it does not read every row once."""
    order = rows.stored(numbers)["boxes"][:, 0].astype(np.int64)
    return order if np.array_equal(np.sort(order), np.arange(count)) else None


@np.errstate(invalid="ignore")
def difference(rows: Rows, order: Indices, sample: Sample, quantity: Quantity) -> Difference:
    found = rows.decoded(sample.arrays, quantity, sample.clipped)
    truth, allowed = sample.truth[quantity], sample.allowed[quantity]
    if found.shape != truth.shape:
        return _INCOMPARABLE
    if quantity != "prototypes" and (order[1:] < order[:-1]).any():
        truth, allowed = truth[order], allowed[order]
    errors = np.where(found == truth, 0, np.abs(found - truth))  # both may have overflowed
    return Difference(float(errors.max()), bool((errors <= allowed).all()))


def verify(oracle: Oracle, rows: Rows, samples: Sequence[Sample]) -> dict[Quantity, Difference]:
    """Compare every row, in each quantity that either side has."""
    order = row_order(rows, oracle.row_numbers(samples[0].arrays), len(oracle.cells))
    found = dict.fromkeys([*oracle.rows.quantities, *rows.quantities], _INCOMPARABLE)
    if order is None:
        return found
    for quantity in set(oracle.rows.quantities).intersection(rows.quantities):
        each = [difference(rows, order, sample, quantity) for sample in samples]
        same_classes = quantity != "scores" or np.array_equal(rows.classes, oracle.rows.classes)
        if same_classes and _INCOMPARABLE not in each:
            shown = next((one for one in each if not one.is_allowed), max(each[:-1], key=lambda one: one.largest or 0))
            found[quantity] = shown
    return found


def compare_on_outputs(rows: Rows, own: Rows, outputs: Arrays) -> dict[Quantity, Difference]:
    """Compare two configs for the same finished detections."""
    truth = {quantity: own.decoded(outputs, quantity) for quantity in own.quantities}
    sample = Sample(outputs, truth, {quantity: 1e-4 * (1 + np.abs(truth[quantity])) for quantity in truth}, True)
    found = dict.fromkeys([*own.quantities, *rows.quantities], _INCOMPARABLE)
    ids = [each.stored(outputs).get("class_ids") for each in (rows, own)]
    for quantity in set(truth).intersection(rows.quantities) if np.array_equal(*ids) else ():  # type: ignore[arg-type]
        found[quantity] = difference(rows, np.arange(len(truth["boxes"])), sample, quantity)
    return found
