"""`custom_vjp`: a function whose reverse rule the user writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any

from pullback.autodiff.attach import attach
from pullback.autodiff.sweep import whole_of
from pullback.autodiff.trace import Trace, own_handle, reached
from pullback.autodiff.trees import Skeleton, fitted, split
from pullback.core import tree
from pullback.core.arrays import literal
from pullback.core.handles import array_of, history_of, node_of, spec_of
from pullback.core.modes import Reads, modes, switched
from pullback.core.spec import Spec
from pullback.core.tape import History, Link, clock
from pullback.core.tensor import Tensor, resolve, wrap
from pullback.ir.dtypes import INEXACT
from pullback.ops.values.conversion import detach

_in_forward: ContextVar[frozenset[custom_vjp]] = ContextVar("in_forward", default=frozenset())
"""The functions whose forward rule is running."""


class WithRule:
    """A function whose derivative a user gives. Those arguments at `nondiff_argnums` have none."""

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.nondiff_argnums = function, sorted(nondiff_argnums)
        own_name = getattr(function, "__name__", type(function).__name__)
        self.name = f"{type(self).__name__} {own_name}"

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError

    def separated(self, args: Sequence[Any]) -> tuple[tuple[Any, ...], list[Tensor], Skeleton]:
        """The fixed arguments, and the tensors in the others with their skeleton."""
        if not all(0 <= at < len(args) for at in self.nondiff_argnums):
            raise TypeError(
                f"{self.name}: nondiff_argnums is {self.nondiff_argnums}, "
                f"but the call has {len(args)} arguments"
            )
        fixed = tuple(tree.tree_map(_detached, args[at]) for at in self.nondiff_argnums)
        varying = tuple(arg for at, arg in enumerate(args) if at not in self.nondiff_argnums)
        tensors, skeleton = split(self.name, varying)
        return fixed, [own_handle(x) for x in tensors], skeleton

    def joined(self, fixed: Sequence[Any], varying: Sequence[Any]) -> list[Any]:
        """The arguments, back in their places."""
        arguments = list(varying)
        for at, value in zip(self.nondiff_argnums, fixed, strict=True):
            arguments.insert(at, value)
        return arguments

    def evaluated(self, run: Run, inputs: Sequence[Tensor]) -> tuple[Any, Any, list[Tensor]]:
        """The result, what was saved, and the other tensors that the result has a gradient by."""
        return (_traced if _are_symbolic(inputs) else _taped)(self.name, run, inputs)


def _are_symbolic(inputs: Sequence[Tensor]) -> bool:
    return any(array_of(x) is None for x in inputs) or modes.recording is not None


class custom_vjp(WithRule):
    """`function`, with the gradient that `defvjp` gives it. Arguments are passed by position.

    Those at `nondiff_argnums` may be any objects, and get no gradient.

    >>> @pb.custom_vjp
    ... def straight_through(x):
    ...     return pb.round(x)
    >>> straight_through.defvjp(lambda x: (pb.round(x), None), lambda saved, g: (g,))
    >>> pb.value_and_grad(straight_through)(0.7)
    (tensor(1.), tensor(1.))
    """

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        super().__init__(function, nondiff_argnums)
        self.forward: Callable[..., Any] | None = None
        self.backward: Callable[..., Any] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """Sets the rule. `forward(*args)` returns the result, and anything that it wants saved.

        `backward(*nondiff_args, saved, g)` returns a tuple with the gradient of each of the other
        arguments, or None for zeros.
        """
        self.forward, self.backward = forward, backward

    def __call__(self, *args: Any) -> Any:
        if self.forward is None:
            raise TypeError(f"{self.name}: has no rule yet. Call its defvjp(forward, backward)")
        fixed, inputs, around_arguments = self.separated(args)
        is_symbolic = _are_symbolic(inputs)
        # A rule that calls its own function cannot be run before it is needed, or it never ends.
        is_deferred = self in _in_forward.get() or not (
            is_symbolic or any(history_of(x) is not None for x in inputs)
        )

        def run(*given: Tensor) -> tuple[Any, Any]:
            arguments = around_arguments.fill(map(own_handle, given))
            if is_deferred or not modes.grad_enabled:
                return self.function(*self.joined(fixed, arguments)), given
            return self.run_forward(fixed, arguments)

        result, saved, closed_over = self.evaluated(run, inputs)
        outputs, around_result = split(self.name, result)
        residuals, around_saved = split(self.name, (fixed, saved), convert=False)
        specs = tuple(spec_of(x) for x in inputs)
        rule = _Rule(
            self, around_arguments, specs, around_saved, around_result, is_deferred, is_symbolic
        )
        return around_result.fill(attach(rule, outputs, inputs, residuals, closed_over))

    def run_forward(self, fixed: Sequence[Any], varying: Sequence[Any]) -> tuple[Any, Any]:
        assert self.forward is not None
        token = _in_forward.set(_in_forward.get() | {self})
        try:
            returned = self.forward(*self.joined(fixed, varying))
        finally:
            _in_forward.reset(token)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError(f"{self.name}: forward must return a pair, (result, saved)")
        return returned[0], returned[1]


def _detached(leaf: Any) -> Any:
    return detach(leaf) if isinstance(leaf, Tensor) and leaf.dtype in INEXACT else leaf


@dataclass(frozen=True, eq=False)
class _Rule:
    """The user's `backward`, on flat lists. If it `is_deferred`, the arguments are saved."""

    owner: custom_vjp
    arguments: Skeleton
    specs: tuple[Spec, ...]
    saved: Skeleton
    result: Skeleton
    is_deferred: bool
    is_symbolic: bool

    @property
    def name(self) -> str:
        return self.owner.name

    def __call__(self, residuals: Sequence[Tensor], gs: Sequence[Tensor]) -> list[Tensor | None]:
        fixed, saved = self.saved.fill(residuals)
        if self.is_deferred:
            # An eager call may read values, so it stays eager inside the recording of a Jacobian.
            recording = modes.recording if self.is_symbolic else None
            with switched(grad_enabled=True, recording=recording):
                _, saved = self.owner.run_forward(fixed, self.arguments.fill(saved))
        assert self.owner.backward is not None
        returned = self.owner.backward(*fixed, saved, self.result.fill(gs))
        if not isinstance(returned, tuple | list):
            raise TypeError(
                f"{self.name}: backward must return a tuple with one gradient for each argument, "
                f"got a {type(returned).__name__}. For one argument write (gradient,)"
            )
        gradients = self.arguments.take(self.name, "the result of backward", returned)
        return [
            None if g is None or spec.dtype not in INEXACT
            else fitted(self.name, "a gradient from backward", g, spec)
            for g, spec in zip(gradients, self.specs, strict=True)
        ]  # fmt: skip


Run = Callable[..., tuple[Any, Any]]


def _traced(name: str, run: Run, inputs: Sequence[Tensor]) -> tuple[Any, Any, list[Tensor]]:
    """`WithRule.evaluated`, for symbolic values."""
    skeletons: list[Skeleton] = []
    counts: list[int] = []

    def flat(*given: Tensor) -> list[Tensor]:
        result, saved = run(*given)
        outputs, around_result = split(name, result)
        residuals, around_saved = split(name, saved, convert=False)
        skeletons.extend([around_result, around_saved])
        counts.append(len(outputs))
        return outputs + residuals

    trace = Trace(name, flat, [spec_of(x) for x in inputs])
    graph = trace.graph()
    closed_over = [
        own_handle(outer)
        for outer, node in trace.free
        if node.data is None
        and outer.dtype in INEXACT
        and any(reached(graph, [each is node for each in graph.inputs])[: counts[0]])
    ]
    results = trace.finish(graph.replay([*inputs, *trace.captured]))
    result, saved = skeletons[0].fill(results[: counts[0]]), skeletons[1].fill(results[counts[0] :])
    return result, saved, closed_over


def _taped(name: str, run: Run, inputs: Sequence[Tensor]) -> tuple[Any, Any, list[Tensor]]:
    """`WithRule.evaluated`, for known values. The function runs as it is, so it may use NumPy."""
    start = next(clock)
    read: Reads = {}
    with switched(read=read, expects_reverse=False):
        result, saved = run(*inputs)
    if modes.read is not None:  # The rule supplies the gradient, so `float(x)` has cut none.
        modes.read.update(dict.fromkeys(read.keys() - modes.read.keys()))
    outputs, around_result = split(name, result)
    seen: set[History | None] = {None, *(history_of(x) for x in inputs)}
    waiting, closed_over = [history_of(resolve(y)) for y in outputs], []
    while waiting:
        if (history := waiting.pop()) is None or history in seen:
            continue
        seen.add(history)
        link = whole_of(history)
        if link.order < start:
            # Only the history matters: it is there to raise if a gradient is sent to it.
            closed_over.append(
                wrap(node_of(literal(0, outputs[0].dtype, outputs[0].device)), history)
            )
        elif isinstance(link, Link):
            waiting += link.parents
    return around_result.fill(outputs), saved, closed_over
