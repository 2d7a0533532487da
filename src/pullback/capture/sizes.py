"""Recording a function with symbols for its sizes, and finding those sizes in a later call."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from pullback.capture.audit import difference
from pullback.capture.axes import with_numbers
from pullback.capture.trace import TracedCall
from pullback.compiler.sized import SizedRunner
from pullback.core.arrays import to_numpy
from pullback.core.control import calls_within
from pullback.core.graph import Graph
from pullback.core.recording import Recording
from pullback.core.tensor import Tensor
from pullback.ir.evaluation import Evaluator, evaluator
from pullback.ir.symbols import is_symbol


class FixedSizes(Exception):
    """Why a function cannot be recorded with symbols."""


class Disturbed(FixedSizes):
    """The attempt may have upset the function's own state, so it is not made again."""


def sized_trace(
    fixed: TracedCall,
    numbers: Sequence[int],
    free: Mapping[int, int],
    skipped: Collection[int] = (),
) -> TracedCall:
    """The call that `fixed` recorded, with symbols for the numbers that `Axes.free` gave.

    Python can tell a symbol from an `int`, by `type` for one. So this raises `FixedSizes` unless
    both recordings are the same for the present sizes.
    """
    recording = Recording(fixed.name)
    recording.measures = recording.is_sized = True
    scope = recording.open_scope()
    sizes = [
        scope.size(number, least=free[at]) if at in free and number >= free[at] else number
        for at, number in enumerate(numbers)
    ]
    if not (fixed.measured or any(map(is_symbol, sizes))):
        raise FixedSizes("its sizes are 0 or 1")
    args, kwargs = with_numbers(fixed.given, sizes, skipped)
    try:
        trace = TracedCall(fixed.function, args, kwargs, recording)
        found = difference(trace, fixed, [size.value for size in scope.sizes])
    except Exception as error:
        raise Disturbed(f"with a symbol for a size it raises {error!r}") from error
    if trace.change:
        raise Disturbed(f"it would keep a symbol for a size in {trace.change}")
    if sign := found or trace.refusal or trace.reach.unguarded:
        raise FixedSizes(f"with a symbol for a size it does something else: {sign}")
    calls = calls_within([op.call for op in trace.graph.ops])
    if any(call.primitive.has_effects and not call.primitive.is_remembered for call in calls):
        raise FixedSizes("a callback may read the sizes after the recording")
    if sum(not is_symbol(size) for size in scope.solved.values()) == len(scope.sizes):
        raise FixedSizes("it needs the value of each size, as len(), range() and int() do")
    return trace


class Sizer:
    """From the sizes in a call's arguments to all of a scope's, or to None if a guard fails.

    A size that depends on values has a plan of its own, which computes what leads to it.
    """

    def __init__(self, trace: TracedCall) -> None:
        assert trace.scope is not None
        self._scope, self._trace = trace.scope, trace
        self._latest: tuple[int, ...] = ()
        self._thread = threading.local()

    @property
    def latest(self) -> tuple[int, ...]:
        """The sizes that last fitted: in this thread, if any did, since an audit compares those."""
        return getattr(self._thread, "latest", self._latest)

    @cached_property
    def _fits(self) -> Evaluator:
        return evaluator(self._scope)

    @cached_property
    def _stages(self) -> list[tuple[Evaluator, Callable[[tuple[int, ...]], Any]]]:
        scope, graph, measured = self._scope, self._trace.graph, self._trace.measured
        return [
            (
                evaluator(scope, level=level),
                SizedRunner(Graph(graph.inputs, [graph.outputs[at]]), scope).at,
            )
            for level, at in enumerate(measured, len(scope.sizes) - len(measured))
        ]

    def __call__(self, sizes: tuple[int, ...], tensors: list[Tensor]) -> tuple[int, ...] | None:
        for fits, runner_at in self._stages:
            if fits(sizes) is None:
                return None
            try:
                sizes += (int(to_numpy(runner_at(sizes)(tensors)[0]).item()),)
            except Exception:  # The next recording meets it again, where the function may catch it.
                return None
        if self._fits(sizes) is None:
            return None
        self._latest = self._thread.latest = sizes
        return sizes
