"""`solve_ivp`: its arguments, its result and its failures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pullback as pb
from pullback.autodiff.trace import Trace
from pullback.core.dispatch import apply_many
from pullback.core.graph import Graph
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor, TensorLike
from pullback.integrate.methods import Equation, Method
from pullback.integrate.probing import POSTPONED, Probed, change_of
from pullback.integrate.radau import RADAU
from pullback.integrate.stepping import integrate, interpolate
from pullback.integrate.tableaus import DOP853, RK45
from pullback.ir.substitution import Substitution
from pullback.ops.values.checks import checked
from pullback.optimize.problems import Problem, is_finite

_METHODS: dict[str, Method] = {"RK45": RK45, "DOP853": DOP853, "Radau": RADAU}
_MOST_ROUNDING = 0.01
"""The share by which rounding its ends to single precision may change the length of a span."""


class Solution(NamedTuple):
    t: Tensor
    y: Any
    success: Tensor
    steps: Tensor


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    *,
    method: str = "RK45",
    t_eval: TensorLike | None = None,
    args: Any = (),
    rtol: float = 1e-3,
    atol: Any = 1e-6,
    max_step: float = pb.inf,
    max_steps: int = 1_000_000,
    throw: bool = True,
) -> Solution:
    """Solves `dy/dt = fun(t, y, *args)` over `t_span`, a pair of times, starting from `y0`.

    The result has the times `t`, which are `t_eval` or else the end alone, the states `y` with time
    as their last axis, `success`, and the number of `steps` attempted. `y` is differentiable in
    `y0`, the times, `args` and what `fun` closes over. `method` is "RK45", "DOP853" for many
    digits, or "Radau" for stiff equations. Each step keeps its error under `atol + rtol * |y|`, and
    is no longer than `max_step`.

    A failure raises `RuntimeError`. With `throw=False` it makes `success` false, and the states
    that were not reached NaN.

    >>> solution = pb.integrate.solve_ivp(lambda t, y: -y, (0, 2), [1.0], t_eval=[0, 1, 2])
    >>> [round(y, 2) for y in solution.y[0].tolist()]
    [1.0, 0.37, 0.14]
    """
    if method not in _METHODS:
        raise ValueError(f"solve_ivp: method must be one of {list(_METHODS)}, got {method!r}")
    if not max_step > 0:
        raise ValueError(f"solve_ivp: max_step must be positive, got {max_step}")
    if args is None or isinstance(args, list):
        args = tuple(args or ())
    problem = Problem("solve_ivp", fun, y0, args, takes_time=True)
    rtol, max_steps = problem.tolerance("rtol", rtol, 1e-3), problem.limit("max_steps", max_steps)
    span = _span(problem, t_span)
    times = span[1:] if t_eval is None else _times(problem, t_eval, span)
    atol, state = _absolute_tolerance(problem, atol), spec_of(problem.start)
    trace = Trace("solve_ivp", lambda t, y: [problem.alike(t, y)], [state.like(()), state])
    solver = _Solver(_METHODS[method], trace.graph(), rtol, t_eval is not None, max_step, max_steps)
    flag, count = state.like((), pb.bool), state.like((), pb.int64)
    specs = state.like((state.size, times.size)), count, flag, flag, flag
    y, steps, is_done, has_underflowed, was_finite = apply_many(
        POSTPONED, span, times, atol, problem.start, *trace.captured, function=solver, specs=specs
    )
    advice = "" if method == "Radau" else ', or use method="Radau" if the equation is stiff'
    failures = {
        "fun or the solution became NaN or infinite, however short the step": (
            has_underflowed & ~was_finite
        ),
        "the step size underflowed. The solution may blow up there, or the tolerances may be too "
        f"tight for {problem.dtype}": has_underflowed,
        f"did not reach the end in {max_steps} steps. Raise max_steps{advice}": ~is_done,
    }
    y, success = problem.outcome(y, failures, throw)
    return Solution(times, problem.nested(y), success, steps)


@dataclass(frozen=True, eq=False)
class _Solver:
    """A solve as a function of tensors alone. `graph` takes `t`, `y` and the `parameters`."""

    method: Method
    graph: Graph
    rtol: float
    interpolates: bool
    max_step: float
    max_steps: int

    def substituted(self, substitute: Substitution) -> "_Solver":
        return substitute.attributes(self)

    def __call__(self, needs: Sequence[bool], *operands: Tensor) -> list[Tensor]:
        (span, times, atol, y0, *parameters), (_, _, _, moves, *needs) = operands, needs
        equation = Equation(lambda t, y: self.graph.replay([t, y, *parameters])[0], self.rtol, atol)
        probe = None
        if moves or any(needs):
            equation = Probed.of(equation, self.graph, parameters, needs)
            probe = change_of(y0) if moves else pb.zeros_like(y0)
        logged, limits = times if self.interpolates else None, (self.max_step, self.max_steps)
        last = integrate(self.method, equation, span, y0, probe, logged, *limits)
        if last.log is None:
            y = pb.where(last.is_done, last.y, pb.nan)[:, None]
        else:
            y = interpolate(last.log, times, len(self.method.dense), y0.size)
        return [y, last.attempts, last.is_done, last.has_underflowed, last.is_finite]


def _absolute_tolerance(problem: Problem, atol: Any) -> Tensor:
    """One number, or one for each unknown."""
    is_one = isinstance(atol, int | float) or getattr(atol, "shape", None) == ()
    values = problem.real("atol", atol) if is_one else problem.spread("atol", atol)
    return checked(values.detach(), values >= 0, "solve_ivp: atol must be at least 0")


def _span(problem: Problem, t_span: Any) -> Tensor:
    span = problem.real("t_span", t_span)
    if span.shape != (2,):
        raise ValueError(f"solve_ivp: t_span must be a pair of times, got shape {span.shape}")
    span = checked(span, is_finite(span), "solve_ivp: t_span must be finite")
    if problem.dtype == pb.float64:
        return span
    given = pb.stack([pb.asarray(t, pb.float64, device=span.device).reshape(()) for t in t_span])
    length, rounded = given[1] - given[0], (span[1] - span[0]).astype(pb.float64)
    message = (
        f"solve_ivp: t_span is too short for times that large in {problem.dtype}. "
        "Start from float64, or count the time from the start"
    )
    return checked(span, abs(rounded - length) <= _MOST_ROUNDING * abs(length), message)


def _times(problem: Problem, t_eval: Any, span: Tensor) -> Tensor:
    times = problem.real("t_eval", t_eval)
    if times.ndim != 1 or not times.size:
        raise ValueError(f"solve_ivp: t_eval must be a vector of times, got shape {times.shape}")
    gaps = pb.diff(pb.concat([span[:1], times, span[1:]]))
    is_ordered = (gaps >= 0).all() | (gaps <= 0).all()
    return checked(times, is_ordered, "solve_ivp: t_eval must be within t_span, and in its order")
