"""The native engine's spelling of numbers against Python's."""

import numpy as np

from detcli.writers.rows import number, numbers


def test_every_magnitude_is_spelled_alike_and_reads_back():
    values = np.random.default_rng(0).integers(0, 2**32, 20_000, dtype=np.uint32).view(np.float32)
    values = np.append(values[np.isfinite(values)], np.float32([0, 1, 0.1, 2**24 - 1, 2**24, 1e-45]))
    assert numbers(values) == [number(value) for value in values]
    assert np.array_equal(np.float32([float(text) for text in numbers(values)]), values)
