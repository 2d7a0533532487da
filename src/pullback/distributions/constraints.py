"""The sets that parameters and values must lie in."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import pullback as pb
from pullback.core.tensor import Tensor


class Constraint(NamedTuple):
    """A set. `check(x)` says whether each event of `x`, in its last `event_dim` axes, is in it.

    >>> pb.distributions.constraints.positive.check(pb.tensor([1.0, 0.0]))
    tensor([ True, False])
    """

    description: str
    """It follows "must be" in a message."""
    check: Callable[[Tensor], Tensor]
    event_dim: int = 0
    lower_bound: Tensor | float = -inf
    upper_bound: Tensor | float = inf
    is_discrete: bool = False
    relaxed_check: Callable[[Tensor], Tensor] | None = None
    """For whole numbers: `check`, but it lets the fractions between them pass."""


def interval(lower: Tensor | float, upper: Tensor | float, description: str = "") -> Constraint:
    """The numbers from `lower` to `upper`, with both ends.

    >>> pb.distributions.constraints.interval(0, 2).description
    'from 0 to 2'
    """
    description = description or f"from {lower} to {upper}"
    return Constraint(description, lambda x: (x >= lower) & (x <= upper), 0, lower, upper)


def integer_interval(lower: float, upper: Tensor | float, description: str = "") -> Constraint:
    """The whole numbers from `lower` to `upper`, with both ends.

    >>> pb.distributions.constraints.integer_interval(0, 2).check(pb.tensor([1.5, 2.0]))
    tensor([False,  True])
    """
    description = description or f"a whole number from {lower} to {upper}"
    between = interval(lower, upper, description)

    def is_between(x: Tensor) -> Tensor:
        return between.check(x) & (x < inf)

    def check(x: Tensor) -> Tensor:
        return is_between(x) & (x == pb.floor(x))

    return between._replace(check=check, is_discrete=True, relaxed_check=is_between)


def independent(base: Constraint, count: int) -> Constraint:
    """`base`, with `count` more axes in each event.

    >>> from pullback.distributions import constraints
    >>> constraints.independent(constraints.positive, 1).check(pb.tensor([1.0, 0.0]))
    tensor(False)
    """
    axes, relaxed = tuple(range(-count, 0)), base.relaxed_check
    return base._replace(
        check=lambda x: base.check(x).all(axes),
        event_dim=base.event_dim + count,
        relaxed_check=relaxed and (lambda x: relaxed(x).all(axes)),
    )


def _tolerance(x: Tensor) -> float:
    """Values that were rounded to float32 on their way still pass."""
    return max(1e-5, 4 * float(pb.finfo(x).eps))


def _is_simplex(x: Tensor) -> Tensor:
    return (x >= 0).all(-1) & (abs(x.sum(-1) - 1) <= _tolerance(x))


def _are_weights(x: Tensor) -> Tensor:
    total = x.sum(-1)
    return (x >= 0).all(-1) & (total > 0) & (total < inf)


def _is_symmetric(x: Tensor) -> Tensor:
    sizes = pb.sqrt(abs(pb.linalg.diagonal(x)))
    return (abs(x - x.mT) <= _tolerance(x) * sizes[..., None] * sizes[..., None, :]).all((-2, -1))


def _is_lower_cholesky(x: Tensor) -> Tensor:
    return (pb.tril(x) == x).all((-2, -1)) & (pb.linalg.diagonal(x) > 0).all(-1)


real = Constraint("a number, not NaN", lambda x: x == x)
finite = Constraint("finite", lambda x: abs(x) < inf)
positive = Constraint("positive and finite", lambda x: (x > 0) & (x < inf), lower_bound=0)
finite_nonnegative = Constraint("finite, and at least 0", lambda x: (x >= 0) & (x < inf), 0, 0)
nonnegative = interval(0, inf, "at least 0")
unit_interval = interval(0, 1)
boolean = integer_interval(0, 1, "0 or 1")
nonnegative_integer = integer_interval(0, inf, "a whole number, at least 0")
real_vector = independent(real, 1)
simplex = Constraint("at least 0, with a sum of 1", _is_simplex, 1)
weights = Constraint("at least 0, with a positive and finite sum", _are_weights, 1)
log_weights = Constraint(
    "below inf and not NaN, with one above -inf", lambda x: pb.isfinite(x.max(-1)), 1
)
symmetric = Constraint("symmetric, with no NaN", _is_symmetric, 2)
lower_cholesky = Constraint("lower triangular, with a positive diagonal", _is_lower_cholesky, 2)
