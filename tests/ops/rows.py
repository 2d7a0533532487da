"""What a row of the table says, and how its samples become arrays."""

import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

import pullback as pb
from pullback.ir.dtypes import COMPLEX, FLOAT, INEXACT, UNSIGNED, bool_


@dataclass(frozen=True)
class Draw:
    """A random operand in the dtype under test. `then` reshapes it, say into a definite matrix."""

    shape: tuple[int, ...]
    low: float = -2
    high: float = 2
    then: Callable = np.asarray

    def array(self, rng, dtype):
        values = rng.uniform(self.low, self.high, self.shape)
        if dtype in COMPLEX:
            values = values + 1j * rng.uniform(-1, 1, self.shape)
        elif dtype is bool_:
            values = values > (self.low + self.high) / 2
        elif dtype not in INEXACT:
            values = np.ceil(3 * (abs(values) if dtype in UNSIGNED else values))
        return np.asarray(self.then(values)).astype(dtype)


@dataclass(frozen=True)
class Row:
    """`function` takes tensors and `reference` NumPy arrays. Both return one result, or a tuple.

    A sample holds one entry for each operand: a shape, a `Draw`, or an array that is passed as it
    is, such as indices. The first sample is the one that kernels and plans are compiled for.
    """

    name: str
    function: Callable
    reference: Callable
    samples: Sequence[Sequence]
    dtypes: Collection = FLOAT
    order: int = 2
    """How many derivatives there are. With 0, the results have none."""
    slack: float = 1
    """How many times the usual rounding error a result may have."""
    traces: bool = True
    """False if the function reads values or sizes, so that `vmap` and `compile` must refuse it."""
    batches: bool = True
    """False if `vmap` does not apply for another reason."""

    def arrays(self, sample, dtype, seed=0):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        operands = [Draw(each) if isinstance(each, tuple) else each for each in sample]
        return [each.array(rng, dtype) if isinstance(each, Draw) else each for each in operands]


def grown_samples(sample):
    """The sample with one of its sizes made larger wherever it occurs, for each size."""
    draws = [Draw(each) if isinstance(each, tuple) else each for each in sample]
    sizes = {size for each in draws if isinstance(each, Draw) for size in each.shape if size > 1}
    for grown in sorted(sizes):
        for added in (3, 18):

            def larger(draw, grown=grown, added=added):
                return replace(draw, shape=tuple(n + added * (n == grown) for n in draw.shape))

            yield [larger(each) if isinstance(each, Draw) else each for each in draws]


def like_numpy(
    name, samples, dtypes, *arguments, label="", order=2, slack=1, traces=True, **keywords
):
    """A row for a function that NumPy has under the same name, with the same further arguments."""

    def call(namespace):
        function = attrgetter(name)(namespace)
        return lambda *operands: function(*operands, *arguments, **keywords)

    return Row(f"{name} {label}".strip(), call(pb), call(np), samples, dtypes, order, slack, traces)
