"""`root` by Newton's method, and `fixed_point` by iteration."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.optimize.implicit import Function, solve_dense
from pullback.optimize.problems import Problem, Progress, is_finite, norm

_SHORTEST = 2.0**-30
"""The least share of a Newton step that is tried."""


class Root(NamedTuple):
    x: Any
    success: Tensor
    nit: Tensor


class _Newton(NamedTuple):
    x: Tensor
    value: Tensor
    unsettled: Tensor
    length: Tensor
    nit: Any = 0
    is_done: Any = False
    is_singular: Any = False
    is_stalled: Any = False


def _backtracked(
    function: Function, x: Tensor, value: Tensor, step: Tensor, is_short: Tensor
) -> Any:
    """The first of 1, ½, ¼, … times the step that lowers the residual, and the residual there.

    Beside a root the residual is mostly rounding, so a short step need only keep it finite.
    """
    scale = norm(value)

    def is_too_long(trial: tuple[Tensor, Tensor]) -> Tensor:
        share, reached = trial
        before, after = (pb.square(each / scale).sum() for each in (value, reached))
        is_good = (after <= (1 - 1e-4 * share) * before) | (is_short & is_finite(reached))
        return (share > 1) | (~is_good & (share > _SHORTEST))

    def halved(trial: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return trial[0] / 2, function(x + trial[0] / 2 * step)

    return pb.while_loop(is_too_long, halved, (pb.full_like(scale, 2), value))


def _newton(function: Function, x0: Tensor, tol: float, maxiter: int) -> _Newton:
    def goes_on(state: _Newton) -> Any:
        has_ended = state.is_done | state.is_singular | state.is_stalled
        return ~has_ended & is_finite(state.value) & (state.nit < maxiter)

    def iterate(state: _Newton) -> _Newton:
        x, value = state.x, state.value
        jacobian = pb.jacfwd(function)(x)
        step, is_regular = solve_dense(jacobian, -value)
        is_regular = is_regular & is_finite(jacobian) & is_finite(step)
        step = pb.where(is_regular, step, 0)
        progress = Progress.of(step, x, x0, tol)
        share, reached = _backtracked(function, x, value, step, progress.is_short)
        is_stalled = ~(norm(reached) < norm(value)) & (share < 1e-3)
        # A root at zero has no scale, so rounding can stall the search before a step is short.
        is_beside = is_stalled & (norm(step) <= tol * (norm(x) + 1))
        # Beside a pole the steps are short too, but they do not shrink as the residual falls.
        is_under_way = (norm(step) > 0.99 * state.length) & (norm(reached) < 0.9 * norm(value))
        has_settled = progress.ends(state.unsettled) & ~is_under_way
        is_done = is_regular & (has_settled | is_beside | (norm(reached) == 0))
        x, value = pb.where(is_stalled, x, x + share * step), pb.where(is_stalled, value, reached)
        ending = is_done, ~is_regular, is_stalled & ~is_done
        return _Newton(x, value, progress.unsettled, norm(step), state.nit + 1, *ending)

    value, zero = function(x0), pb.zeros_like(x0[0])
    start = _Newton(x0, value, zero + pb.inf, zero, is_done=norm(value) == 0)
    last: _Newton = pb.while_loop(goes_on, iterate, start)
    return last


def root(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    tol: float | None = None,
    maxiter: int = 100,
    throw: bool = True,
) -> Root:
    """The `x` near `x0` where `fun(x, *args)` is zero, by Newton's method with a line search.

    The result has `x`, `success` and `nit`, the number of iterations. `x` is differentiable in
    `args` and in what `fun` closes over. It stops when each unknown moves by under `tol` of itself,
    by default 1.5e-8. A failure raises `RuntimeError`, or with `throw=False` makes `success` false.

    >>> pb.value_and_grad(lambda a: pb.optimize.root(lambda x: x * x - a, 1.0).x)(4.0)
    (tensor(2.), tensor(0.25))
    """
    problem = Problem("root", fun, x0, args)
    tol, maxiter = problem.tolerance("tol", tol, 1.49012e-8), problem.limit("maxiter", maxiter)
    with pb.no_grad():
        last = _newton(problem.alike, problem.start, tol, maxiter)
    failures = {
        "fun is NaN or infinite at x0": ~is_finite(last.value),
        "the Jacobian is singular or not finite. Try another x0": last.is_singular,
        "no step lowers the residual, so there may be no root near x0": last.is_stalled,
        f"did not converge in {maxiter} iterations. Raise maxiter or tol": ~last.is_done,
    }
    x, success = problem.outcome(last.x, failures, throw)
    x = problem.differentiable(x, success, problem.alike)
    return Root(problem.nested(x), success, last.nit)


class _Stay(NamedTuple):
    """The steps since `x` was at `anchor`, all within the tolerance of it.

    A short step proves nothing, since a slow iteration has many more to take. But once the steps
    have halved, what is left is no more than the way from the anchor.
    """

    anchor: Tensor
    longest: Tensor
    total: Tensor

    @classmethod
    def at(cls, x: Tensor) -> "_Stay":
        return cls(x, pb.zeros_like(x[0]), pb.zeros_like(x[0]))

    def after(self, length: Tensor, x: Tensor, is_near: Tensor) -> "_Stay":
        """With one more step, or begun anew at `x` if that is no longer near the anchor."""
        longer = self.anchor, pb.maximum(self.longest, length), self.total + length
        return _Stay(*(pb.where(is_near, *pair) for pair in zip(longer, self.at(x), strict=True)))

    def has_slowed(self, length: Tensor, x: Tensor) -> Tensor:
        """Whether the steps have halved, or go back and forth as rounding does."""
        is_wandering = (self.total > 0) & (2 * norm(x - self.anchor) <= self.total)
        return (2 * length <= self.longest) | is_wandering


class _Iteration(NamedTuple):
    x: Tensor
    unsettled: Tensor
    stay: _Stay
    nit: Any = 0
    is_done: Any = False


def fixed_point(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    tol: float | None = None,
    maxiter: int = 10_000,
    throw: bool = True,
) -> Root:
    """The `x` that equals `fun(x, *args)`, by applying `fun` again and again from `x0`.

    That needs `fun` to draw points together; otherwise use `root`, whose result this shares. It
    stops when each unknown moves by under `tol` of itself, by default 1e-8, and the steps shrink
    fast enough that those still to come add up to no more.

    >>> round(pb.optimize.fixed_point(pb.cos, 1.0).x.item(), 3)
    0.739
    """
    problem = Problem("fixed_point", fun, x0, args)
    tol, maxiter = problem.tolerance("tol", tol, 1e-8), problem.limit("maxiter", maxiter)

    def goes_on(state: _Iteration) -> Any:
        return ~state.is_done & is_finite(state.x) & (state.nit < maxiter)

    def iterate(state: _Iteration) -> _Iteration:
        x = problem.alike(state.x)
        progress, length = Progress.of(x - state.x, x, problem.start, tol), norm(x - state.x)
        is_near = Progress.of(x - state.stay.anchor, x, problem.start, tol).is_short
        stay = state.stay.after(length, x, is_near)
        is_done = progress.ends(state.unsettled) & stay.has_slowed(length, x)
        return _Iteration(x, progress.unsettled, stay, state.nit + 1, is_done)

    with pb.no_grad():
        unsettled = pb.full_like(problem.start[0], pb.inf)
        start = _Iteration(problem.start, unsettled, _Stay.at(problem.start))
        last = pb.while_loop(goes_on, iterate, start)
    failures = {
        "the iteration reached NaN or infinity. Try pb.optimize.root": ~is_finite(last.x),
        f"did not converge in {maxiter} iterations. Raise maxiter, or use root": ~last.is_done,
    }
    x, success = problem.outcome(last.x, failures, throw)
    x = problem.differentiable(x, success, lambda x: problem.alike(x) - x)
    return Root(problem.nested(x), success, last.nit)
