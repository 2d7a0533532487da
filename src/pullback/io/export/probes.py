"""Sizes at which a function is likely to take another path than for its examples."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice, product

Sizes = tuple[int, ...]

_SWEPT = [*range(2, 1026), *(2**power + step for power in range(11, 25) for step in (-1, 0, 1))]
_MIXTURES, _MOST_ELEMENTS = 500, 1 << 32


def groups_in(examples: Sequence[Sizes]) -> list[list[int]]:
    """The positions of the sizes that are equal to each other in every example."""
    groups: dict[Sizes, list[int]] = {}
    for at, values in enumerate(zip(*examples, strict=True)):
        groups.setdefault(values, []).append(at)
    return list(groups.values())


def probes(base: Sizes, groups: Sequence[Sequence[int]]) -> Iterator[Sizes]:
    """Variations on `base` that keep each group equal, the likeliest to be met first."""

    def sizes(values: Sequence[int]) -> Sizes:
        found = {at: value for group, value in zip(groups, values, strict=True) for at in group}
        return tuple(found[at] for at in range(len(base)))

    usual = [base[group[0]] for group in groups]
    yield from map(sizes, islice(product(*[(value, 1) for value in usual]), 64))
    for value in _SWEPT:
        for others, at in product((usual, [1] * len(usual)), range(len(usual))):
            yield sizes([*others[:at], value, *others[at + 1 :]])
        if value ** len(usual) <= _MOST_ELEMENTS:
            yield sizes([value] * len(usual))
    choose = random.Random(0).choice
    for _ in range(_MIXTURES):
        yield sizes([choose(_SWEPT[: choose((8, 64, 1024))]) for _ in usual])
