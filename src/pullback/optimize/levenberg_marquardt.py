"""`least_squares`, by Levenberg and Marquardt's method, with Nielsen's rule for the damping."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.optimize.implicit import Function, regular
from pullback.optimize.problems import Problem, is_finite


class Fit(NamedTuple):
    x: Any
    cost: Tensor
    fun: Tensor
    jac: Tensor
    success: Tensor
    nit: Tensor


class _Model(NamedTuple):
    """Near `x`, the cost is about `cost + gradient·step + step·normal·step / 2`."""

    x: Tensor
    cost: Tensor
    gradient: Tensor
    normal: Tensor

    @classmethod
    def at(cls, function: Function, x: Tensor) -> "_Model":
        jacobian, residuals = pb.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(x)
        return cls(x, residuals @ residuals / 2, residuals @ jacobian, jacobian.T @ jacobian)

    @property
    def is_finite(self) -> Tensor:
        return pb.isfinite(self.cost) & is_finite(self.normal)

    def is_stationary(self, gtol: float) -> Tensor:
        """Whether the residuals are at right angles to every column of the Jacobian."""
        lengths = pb.sqrt(pb.diag(self.normal)) * pb.sqrt(2 * self.cost)
        return (abs(self.gradient) <= gtol * lengths).all()


class _State(NamedTuple):
    """`weights` are the largest squares of the Jacobian's columns, which make units irrelevant.

    Steps can be short merely because of the damping. So a search that seems to have settled drops
    that, and is done only if it settles again with no progress between. Meanwhile it
    `is_confirming`.
    """

    model: _Model
    weights: Tensor
    damping: Tensor
    growth: Tensor
    is_done: Any = False
    is_blocked: Any = False
    is_confirming: Any = False
    nit: Any = -1

    @classmethod
    def before(cls, x: Tensor) -> "_State":
        """A level model, whose step of zero evaluates `x`. So the function is compiled once."""
        zeros, one = pb.zeros_like(x), pb.ones_like(x[0])
        return cls(_Model(x, 0 * one, zeros, pb.diag(zeros)), zeros, 1e-3 * one, 2 * one)


def _iterate(function: Function, state: _State, ftol: float, xtol: float, gtol: float) -> _State:
    old, squares = state.model, pb.diag(state.model.normal)
    weights, eps = pb.maximum(state.weights, squares), float(pb.finfo(squares.dtype).eps)
    penalty = pb.maximum(state.damping * pb.where(weights > 0, weights, 1), eps * squares)
    step = pb.linalg.solve(regular(old.normal + pb.diag(penalty))[0], -old.gradient)
    new = _Model.at(function, old.x + step)
    fall, expected = old.cost - new.cost, step @ (penalty * step - old.gradient) / 2
    is_first = state.nit < 0
    is_taken = is_first | (new.is_finite & (fall > 0))
    gain = pb.where(is_first, 0.5, fall / expected)  # A gain of a half keeps the damping.
    model = _Model(*(pb.where(is_taken, *pair) for pair in zip(new, old, strict=True)))

    factor = pb.where(is_taken, pb.maximum(1 - (2 * gain - 1) ** 3, 1 / 3), state.growth)
    # The least damping holds back no unknown, even one whose column is far below its weight.
    least = eps * pb.where(squares > 0, squares / weights, 1).min()
    least = pb.maximum(least, float(pb.finfo(least.dtype).smallest_normal))
    damping = pb.maximum(factor * state.damping, least)
    growth = pb.where(is_taken, 2, 2 * state.growth)

    # Steps that are short only because longer ones leave the domain are no sign of a minimum.
    is_blocked = ~new.is_finite | (state.is_blocked & (state.damping > 1))
    is_short = (abs(step) <= xtol * abs(old.x)).all()
    is_level = (abs(fall) <= ftol * old.cost) & (expected <= ftol * old.cost)
    has_settled = ~(is_first | is_blocked) & (is_short | is_level)
    is_done = (has_settled & state.is_confirming) | model.is_stationary(gtol)
    is_confirming = has_settled | (state.is_confirming & ~is_taken)
    damping, growth = pb.where(has_settled, least, damping), pb.where(has_settled, 2, growth)
    flags = is_done, is_blocked, is_confirming
    return _State(model, weights, damping, growth, *flags, nit=state.nit + 1)


def least_squares(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    ftol: float | None = None,
    xtol: float | None = None,
    gtol: float | None = None,
    maxiter: int = 1000,
    throw: bool = True,
) -> Fit:
    """The `x` near `x0` with the least sum of the squares of `fun(x, *args)`.

    The result has `x`, the residuals `fun` as a vector, their Jacobian `jac`, half the sum of their
    squares `cost`, `success` and `nit`. It is differentiable in `args` and in what `fun` closes
    over. It stops when the cost changes by under `ftol` of itself or `x` by under `xtol`, or when
    the cosines between `fun` and the columns of `jac` are under `gtol`. All are 1e-8 by default.
    A failure raises `RuntimeError`, or with `throw=False` makes `success` false.

    >>> fit = pb.optimize.least_squares(lambda x: x - pb.tensor([1.0, 2.0, 6.0]), pb.zeros(()))
    >>> round(fit.x.item(), 3), round(fit.cost.item(), 3)
    (3.0, 7.0)
    """
    problem = Problem("least_squares", fun, x0, args)
    given = {"ftol": ftol, "xtol": xtol, "gtol": gtol}
    tolerances = {what: problem.tolerance(what, each, 1e-8) for what, each in given.items()}
    maxiter = problem.limit("maxiter", maxiter)

    def goes_on(state: _State) -> Any:
        can_move = state.model.is_finite & (state.damping < problem.eps**-2)
        return ~state.is_done & can_move & (state.nit < maxiter)

    with pb.no_grad():
        start = _State.before(problem.start)
        last = pb.while_loop(goes_on, lambda x: _iterate(problem.flat, x, **tolerances), start)
    failures = {
        "fun or its Jacobian is NaN or infinite at x0": ~last.model.is_finite,
        "every step downhill makes fun NaN or infinite": last.is_blocked & ~last.is_done,
        f"did not converge in {maxiter} iterations. Raise maxiter": ~last.is_done,
    }
    x, success = problem.outcome(last.model.x, failures, throw)
    gradient = pb.grad(lambda x: pb.square(problem.flat(x)).sum() / 2)
    x = problem.differentiable(x, success, gradient, is_hessian=True)
    jacobian, residuals = pb.jacfwd(lambda x: (problem.flat(x),) * 2, has_aux=True)(x)
    return Fit(problem.nested(x), residuals @ residuals / 2, residuals, jacobian, success, last.nit)
