"""Sizes at which a function is likely to take another path than for its examples."""

import random
from collections.abc import Sequence
from itertools import islice, product

import numpy as np
from numpy.typing import NDArray

Sizes = tuple[int, ...]

_SWEPT = [*range(2, 1026), *(2**power + step for power in range(11, 25) for step in (-1, 0, 1))]
_MIXTURES, _MOST_ELEMENTS = 500, 1 << 32


def groups_in(examples: Sequence[Sizes]) -> list[list[int]]:
    """The positions of the sizes that are equal to each other in every example."""
    groups: dict[Sizes, list[int]] = {}
    for at, values in enumerate(zip(*examples, strict=True)):
        groups.setdefault(values, []).append(at)
    return list(groups.values())


def probes(base: Sizes, groups: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    """Rows of variations on `base` that keep each group equal, the likeliest to be met first."""
    usual = [base[group[0]] for group in groups]
    count = len(usual)
    rows = [list(each) for each in islice(product(*[(size, 1) for size in usual]), 64)]
    steps = sorted(product(_SWEPT, range(count)), key=lambda pair: abs(pair[0] - usual[pair[1]]))
    for others in (usual, *([*usual[:at], 1, *usual[at + 1 :]] for at in range(count))):
        rows += [[*others[:at], value, *others[at + 1 :]] for value, at in steps]
    rows += [[value] * count for value in _SWEPT if value**count <= _MOST_ELEMENTS]
    choose = random.Random(0).choice
    rows += [[choose(_SWEPT[: choose((8, 64, 1024))]) for _ in usual] for _ in range(_MIXTURES)]
    group_of = {at: number for number, group in enumerate(groups) for at in group}
    return np.array(rows, np.int64)[:, [group_of[at] for at in range(len(base))]]
