"""Reductions and statistics."""

import numpy as np
import scipy.special

import pullback as pb
from pullback.ir.dtypes import ALL, COMPLEX, FLOAT, INEXACT, NUMERIC
from tests.ops.rows import Row

FILLED = [[(2, 3, 2)], [(1, 1, 1)], [(17, 1, 1)]]
WITH_EMPTY = [*FILLED, [(0, 2, 3)], [(2, 0, 1)]]


def reduction(name, dtypes, samples, axes=(0, 2), reference=None, order=2, **keywords):
    def over_axes(function):
        return lambda x: (
            function(x, axis=axes, **keywords),
            function(x, axis=-1, keepdims=True, **keywords),
            function(x, **keywords),
        )

    reference = over_axes(reference or getattr(np, name))
    return Row(name, over_axes(getattr(pb, name)), reference, samples, dtypes, order)


ROWS = [
    reduction("sum", ALL, WITH_EMPTY),
    reduction("prod", ALL, WITH_EMPTY),
    reduction("max", ALL - COMPLEX, FILLED),
    reduction("min", ALL - COMPLEX, FILLED),
    reduction("argmax", ALL - COMPLEX, FILLED, axes=1, order=0),
    reduction("argmin", ALL - COMPLEX, FILLED, axes=0, order=0),
    reduction("any", ALL, WITH_EMPTY, order=0),
    reduction("all", ALL, WITH_EMPTY, order=0),
    reduction("mean", NUMERIC, FILLED),
    reduction("var", INEXACT, FILLED[:1], correction=1),
    reduction("std", INEXACT, FILLED),
    reduction("logsumexp", FLOAT, FILLED, reference=scipy.special.logsumexp),
]
