"""Steps as calls into the driver, made ready in Python and then run without a pause.

Python handles signals only between bytecodes. Every call here is into compiled code, and so is the
loop over them, so Ctrl-C cannot leave a step's parameters half updated.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call
from typing import Any, TypeAlias

import numpy as np

from pullback.backends.cuda.program import Gemm, KernelLaunch
from pullback.backends.cuda.runtime import cublas
from pullback.backends.cuda.source import Array
from pullback.ir.sizes import Expression
from pullback.ir.views import View

Call: TypeAlias = Callable[[], int | None]
"""It enqueues work, and returns nothing or the status of cuBLAS."""

Locate: TypeAlias = Callable[[View | Expression], tuple[int, int]]
"""Which of a run's base addresses a view lies behind, and by how many bytes.

A size has a base of its own, which is its value.
"""

Binding: TypeAlias = Callable[[Sequence[int], Any], Call]
"""From a run's base addresses and a stream to a call, which is valid until the next such use."""

_NOTHING: Call = int


def run(calls: Iterable[Call]) -> None:
    cublas.check(next(filter(None, map(call, calls)), 0))


def as_parameter(words: Any) -> Any:
    """A row of words as an array of one element, which CuPy passes to a kernel by value."""
    return words.view(f"V{words.nbytes}")


def bind_launch(step: KernelLaunch, function: Any, locate: Locate) -> Binding:
    numbers = [0 if isinstance(x, Array | Expression) else x % (1 << 64) for x in step.words]
    words = np.array(numbers, np.uint64)
    cells = words.view(np.int64).data
    changing = [
        (cell, *locate(word.view if isinstance(word, Array) else word))
        for cell, word in enumerate(step.words)
        if isinstance(word, Array | Expression)
    ]
    rest = (step.kernel.threads,), (as_parameter(words),), 0
    count = locate(step.blocks)[0] if isinstance(step.blocks, Expression) else None

    def binding(bases: Sequence[int], stream: Any) -> Call:
        for cell, base, offset in changing:
            cells[cell] = bases[base] + offset
        blocks = step.blocks if count is None else bases[count]
        return partial(function, (blocks,), *rest, stream) if blocks else _NOTHING

    return binding


def bind_gemm(step: Gemm, library: cublas.Cublas, locate: Locate) -> Binding:
    gemm, places = library.bind(step), [locate(view) for view in step.views]
    return lambda bases, stream: gemm(*[bases[base] + offset for base, offset in places])


@dataclass(eq=False)
class Segment:
    """Launches that are enqueued together, or else one step in Python."""

    steps: list[Any]
    bindings: list[Binding] = field(default_factory=list)
    can_fail: bool = False
    uses_cublas: bool = False
