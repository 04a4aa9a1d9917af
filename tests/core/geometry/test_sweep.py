import numpy as np

from detcli.core.geometry.sweep import Sweep


def test_the_sweep_finds_what_trying_every_pair_does():
    random = np.random.default_rng(0)
    corners = random.integers(0, 60, (2, 700, 2)) * random.choice([1] * 30 + [-1e7, 1e7, np.nan], (2, 700, 1))
    sides = random.integers(0, 40, (2, 700, 2)) * random.choice([1] * 30 + [1e30], (2, 700, 2))
    (a, b), groups = np.concatenate([corners, corners + sides], axis=2), random.integers(0, 2, (2, 700))
    meet = ((a[:, None, :2] <= b[:, 2:]) & (a[:, None, 2:] >= b[:, :2])).all(axis=2)
    blocks = list(Sweep(b, groups[1]).pairs(a, groups[0]))
    found = sorted(np.concatenate(blocks, axis=1).T.tolist())
    assert len(blocks) > 1
    assert found == np.argwhere(meet & (groups[0][:, None] == groups[1])).tolist()
    sweep = Sweep(b)
    assert [sweep.near(box).tolist() for box in a] == [np.flatnonzero(row).tolist() for row in meet]
