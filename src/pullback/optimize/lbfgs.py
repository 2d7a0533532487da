"""`minimize`, by limited-memory BFGS (Nocedal and Wright, Numerical Optimization, chapter 7)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.optimize.problems import Problem, is_finite, norm

_MEMORY = 10
_MOST_TRIALS = 60
_DECREASE, _CURVATURE = 1e-4, 0.9
"""The constants of Wolfe's two conditions."""


class Minimum(NamedTuple):
    x: Any
    fun: Tensor
    success: Tensor
    nit: Tensor


class _Point(NamedTuple):
    x: Tensor
    value: Tensor
    gradient: Tensor


class _History(NamedTuple):
    """The last changes of `x` and of the gradient, newest first. An empty row has a `rho` of 0."""

    s: Tensor
    y: Tensor
    rho: Tensor

    def with_newest(self, s: Tensor, y: Tensor) -> "_History":
        rows = s, y, pb.where(s @ y > 0, 1 / (s @ y), 0)
        pairs = zip(rows, self, strict=True)
        return _History(*(pb.concat([row[None], older[:-1]]) for row, older in pairs))

    def direction(self, gradient: Tensor) -> Tensor:
        """The two-loop recursion: minus the gradient, times the estimate of the inverse Hessian."""

        def backward(q: Tensor, row: _History) -> tuple[Tensor, Tensor]:
            alpha = row.rho * (row.s @ q)
            return q - alpha * row.y, alpha

        def forward(r: Tensor, given: tuple[_History, Tensor]) -> tuple[Tensor, None]:
            row, alpha = given
            return r + (alpha - row.rho * (row.y @ r)) * row.s, None

        q, alphas = pb.scan(backward, -gradient, self)
        curvature = self.rho[0] * (self.y[0] @ self.y[0])
        scale = pb.where(curvature > 0, curvature, norm(gradient))
        direction: Tensor = pb.scan(forward, q / scale, (self, alphas), reverse=True)[0]
        return direction


class _Search(NamedTuple):
    """A length between `short` and `long` satisfies Wolfe's conditions."""

    point: _Point
    length: Any = 1.0
    short: Any = 0.0
    long: Any = pb.inf
    trials: Any = 0
    is_found: Any = False


def _line_search(at: Callable[[Tensor], _Point], start: _Point, direction: Tensor) -> _Search:
    """Lengthens the step until it is too long, and then bisects."""
    slope = start.gradient @ direction
    rounding = 4 * pb.finfo(slope.dtype).eps * abs(start.value)

    def attempt(search: _Search) -> _Search:
        point = at(start.x + search.length * direction)
        rise, new_slope = point.value - start.value, point.gradient @ direction
        # Where rounding hides the decrease, the slopes still show it, as Hager and Zhang noted.
        is_lower = rise <= _DECREASE * search.length * slope
        is_lower |= (abs(rise) <= rounding) & (new_slope <= -_CURVATURE * slope)
        is_lower &= pb.isfinite(rise) & pb.isfinite(new_slope)
        short = pb.where(is_lower, search.length, search.short)
        long = pb.where(is_lower, search.long, search.length)
        length = pb.where(pb.isinf(long), 4 * short, (short + long) / 2)
        is_found = is_lower & (new_slope >= _CURVATURE * slope)
        return _Search(point, length, short, long, search.trials + 1, is_found)

    one = pb.ones_like(slope)
    last: _Search = pb.while_loop(
        lambda search: ~search.is_found & (search.trials < _MOST_TRIALS),
        attempt,
        _Search(start, one, 0 * one, pb.inf * one),
    )
    return last


class _State(NamedTuple):
    point: _Point
    history: _History
    is_done: Tensor
    is_stalled: Any = False
    nit: Any = 0


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    gtol: float = 1e-5,
    ftol: float = 2.220446049250313e-9,
    maxiter: int = 15_000,
    throw: bool = True,
) -> Minimum:
    """A local minimum of the scalar `fun(x, *args)`, by L-BFGS from `x0`.

    The result has `x`, `fun`, `success` and `nit`. The first two are differentiable in `args` and
    in what `fun` closes over. It stops when no element of the gradient exceeds `gtol`, or when a
    step lowers `fun` by less than `ftol * max(|fun|, 1)`, which `ftol=0` turns off. A failure
    raises `RuntimeError`, or with `throw=False` makes `success` false.

    >>> pb.grad(lambda a: pb.optimize.minimize(lambda x: (x - 3 * a) ** 2, 0.0).x)(1.0)
    tensor(3.)
    """
    problem = Problem("minimize", fun, x0, args)
    maxiter = problem.limit("maxiter", maxiter)
    if not (gtol >= 0 and ftol >= 0):
        raise ValueError(f"minimize: gtol and ftol must be at least 0, got {gtol} and {ftol}")

    def objective(x: Tensor) -> Tensor:
        value = problem.flat(x)
        if value.size != 1:
            raise ValueError(f"minimize: fun must return one real number, got {value.size}")
        return value[0]

    def at(x: Tensor) -> _Point:
        return _Point(x, *pb.value_and_grad(objective)(x))

    def is_sound(point: _Point) -> Tensor:
        return pb.isfinite(point.value) & is_finite(point.gradient)

    def goes_on(state: _State) -> Any:
        return ~(state.is_done | state.is_stalled) & is_sound(state.point) & (state.nit < maxiter)

    def iterate(state: _State) -> _State:
        old = state.point
        search = _line_search(at, old, state.history.direction(old.gradient))
        new = _Point(
            *(pb.where(search.is_found, *pair) for pair in zip(search.point, old, strict=True))
        )
        history = state.history.with_newest(new.x - old.x, new.gradient - old.gradient)
        is_level = abs(old.value - new.value) < ftol * pb.maximum(abs(new.value), 1)
        is_done = search.is_found & (is_level | (norm(new.gradient) <= gtol))
        return _State(new, history, is_done, ~search.is_found, state.nit + 1)

    with pb.no_grad():
        first = at(problem.start)
        empty = pb.zeros((_MEMORY, first.x.size), dtype=problem.dtype, device=problem.device)
        start = _State(first, _History(empty, empty, empty[:, 0]), norm(first.gradient) <= gtol)
        last = pb.while_loop(goes_on, iterate, start)
    failures = {
        "fun or its gradient is NaN or infinite at x0": ~is_sound(last.point),
        "the line search failed: fun has no lower bound, is not smooth, or is too coarsely "
        "rounded for gtol and ftol": last.is_stalled,
        f"did not converge in {maxiter} iterations. Raise maxiter": ~last.is_done,
    }
    x, success = problem.outcome(last.point.x, failures, throw)
    x = problem.differentiable(x, success, pb.grad(objective), is_hessian=True)
    return Minimum(problem.nested(x), objective(x), success, last.nit)
