"""`custom_jvp`: a function whose tangent rule the user writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from pullback.autodiff import linearity
from pullback.autodiff.attach import attach
from pullback.autodiff.custom import WithRule
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.autodiff.trace import Trace, own_handle
from pullback.autodiff.trees import Skeleton, fitted, split
from pullback.core.graph import Graph
from pullback.core.handles import array_of, history_of, node_of, spec_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, wrap
from pullback.ir.dtypes import INEXACT
from pullback.ops.shapes.movement import filled


class custom_jvp(WithRule):
    """`function`, with the derivative that `defjvp` gives it, in both modes and to any order.

    Arguments are passed by position. Those at `nondiff_argnums` may be any objects.

    >>> @pb.custom_jvp
    ... def softplus(x):
    ...     return pb.log(1 + pb.exp(x))
    >>> @softplus.defjvp
    ... def _(primals, tangents):
    ...     return softplus(*primals), pb.sigmoid(*primals) * tangents[0]
    >>> pb.grad(softplus)(100.0)
    tensor(1.)
    """

    rule: Callable[..., Any] | None = None

    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Sets the rule, and returns it. `rule(*nondiff_args, primals, tangents)` returns the
        result and its tangent, which for reverse mode must be linear in `tangents`."""
        self.rule = rule
        return rule

    def __call__(self, *args: Any) -> Any:
        if self.rule is None:
            raise TypeError(f"{self.name}: has no rule yet. Call its defjvp(rule)")
        fixed, inputs, around_arguments = self.separated(args)

        def run(*given: Tensor) -> tuple[Any, None]:
            arguments = around_arguments.fill(map(own_handle, given))
            return self.function(*self.joined(fixed, arguments)), None

        result, _, closed_over = self.evaluated(run, inputs)
        outputs, around_result = split(self.name, result)
        held, around_fixed = split(self.name, fixed, convert=False)
        specs = tuple(map(spec_of, outputs))
        rule = _Rule(
            self.name, self.rule, around_fixed, len(held), around_arguments, around_result, specs
        )
        return around_result.fill(attach(rule, outputs, inputs, [*held, *inputs], closed_over))


@dataclass(frozen=True, eq=False)
class _Rule:
    """The user's rule, on flat lists. The residuals are `held` fixed tensors, then the inputs."""

    name: str
    function: Callable[..., Any]
    fixed: Skeleton
    held: int
    arguments: Skeleton
    result: Skeleton
    specs: tuple[Spec, ...]

    def tangents(
        self, residuals: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> list[Tensor]:
        inputs = residuals[self.held :]
        pairs = zip(inputs, tangents, strict=True)
        given = [
            filled(spec_of(x), 0) if tangent is None else own_handle(tangent)
            for x, tangent in pairs
        ]
        returned = self.function(
            *self.fixed.fill(residuals[: self.held]),
            self.arguments.fill(map(own_handle, inputs)),
            self.arguments.fill(given),
        )
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError(f"{self.name}: its rule must return a pair, (result, tangent)")
        leaves = self.result.take(self.name, "the tangent from its rule", returned[1])
        return [
            filled(spec, 0) if leaf is None or spec.dtype not in INEXACT
            else fitted(self.name, "the tangent from its rule", leaf, spec)
            for leaf, spec in zip(leaves, self.specs, strict=True)
        ]  # fmt: skip

    def __call__(self, residuals: Sequence[Tensor], gs: Sequence[Tensor]) -> list[Tensor | None]:
        """The transpose of `tangents`. That is linear, so its gradient at zero will do."""
        specs = list(map(spec_of, residuals[self.held :]))
        is_float = [spec.dtype in INEXACT for spec in specs]
        floats, has_tangent = (
            list(compress(specs, is_float)),
            [x.dtype in INEXACT for x in self.specs],
        )

        def pushed(*given: Tensor) -> list[Tensor]:
            return list(compress(self.tangents(residuals, scattered(is_float, given)), has_tangent))

        with switched(grad_enabled=True):
            trace = Trace(
                self.name, _recorded(pushed, floats) if _are_plain(residuals) else pushed, floats
            )
            is_linear = linearity.is_linear(trace)
        if not is_linear:
            raise TypeError(
                f"{self.name}: has no gradient, because its rule is not linear in the tangents. "
                "Use pb.jvp or pb.jacfwd, or give it a pb.custom_vjp"
            )

        def replayed(given: Sequence[Tensor]) -> list[Tensor]:
            return trace.finish(trace.graph().replay([*given, *trace.captured]))

        start, seeds = [filled(spec, 0) for spec in floats], list(compress(gs, has_tangent))
        return scattered(is_float, pulled_back(replayed, start, [True] * len(start), seeds))


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether they have values and no history."""
    are_known = all(array_of(x) is not None and history_of(x) is None for x in tensors)
    return are_known and modes.recording is None


def _recorded(
    function: Callable[..., list[Tensor]], specs: Sequence[Spec]
) -> Callable[..., list[Tensor]]:
    """`function`, run now. Only its arguments are symbolic, so it may read other values."""
    inputs = [Node(spec) for spec in specs]
    outputs = function(*map(wrap, inputs))
    if any(map(history_of, outputs)):  # It closes over a tensor whose gradient a graph would lose.
        return function
    graph = Graph(inputs, list(map(node_of, outputs)))
    return lambda *given: graph.replay(given)
