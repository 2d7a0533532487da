"""Invertible functions of each element, for `TransformedDistribution`."""

from math import log

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.constraints import Constraint
from pullback.ir.views import Shape
from pullback.ops.operands import as_tensor, common_shape
from pullback.special import log_expit, logit


class Transform:
    """A monotonic function. A subclass gives `__call__`, `inv` and `log_abs_det_jacobian`.

    >>> isinstance(pb.distributions.ExpTransform(), pb.distributions.Transform)
    True
    """

    codomain: Constraint = constraints.real
    shape: Shape = ()
    """That of its own parameters."""

    def __eq__(self, other: object) -> bool:
        """One with parameters equals only itself."""
        return self is other or (type(self) is type(other) and not vars(self))

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def inv(self, y: Tensor) -> Tensor:
        """The `x` that gives `y`."""
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the size of the slope at `x`, where the function's value is `y`."""
        raise NotImplementedError

    @property
    def sign(self) -> Tensor | int:
        """1 where it rises, and -1 where it falls."""
        return 1


class AffineTransform(Transform):
    """`loc + scale * x`.

    >>> pb.distributions.AffineTransform(1.0, 2.0)(pb.tensor(3.0))
    tensor(7.)
    """

    def __init__(self, loc: TensorLike, scale: TensorLike) -> None:
        # Python numbers stay as they are, so that they take the precision of what they meet.
        self.loc = loc if isinstance(loc, int | float) else as_tensor(loc)
        self.scale = scale if isinstance(scale, int | float) else as_tensor(scale)
        shapes = [as_tensor(each).shape for each in (loc, scale)]
        self.shape = common_shape("AffineTransform", shapes)

    def __call__(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def inv(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return pb.log(abs(self.scale * pb.ones_like(x)))

    @property
    def sign(self) -> Tensor | int:
        if isinstance(self.scale, Tensor):
            return pb.sign(self.scale)
        return 1 if self.scale > 0 else -1


class ExpTransform(Transform):
    """`exp(x)`, onto the positive numbers.

    >>> pb.distributions.ExpTransform().inv(pb.tensor(1.0))
    tensor(0.)
    """

    codomain = constraints.positive

    def __call__(self, x: Tensor) -> Tensor:
        return pb.exp(x)

    def inv(self, y: Tensor) -> Tensor:
        return pb.log(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SoftplusTransform(Transform):
    """`log(1 + exp(x))`, onto the positive numbers.

    >>> pb.distributions.SoftplusTransform()(pb.tensor(50.0))
    tensor(50.)
    """

    codomain = constraints.positive

    def __call__(self, x: Tensor) -> Tensor:
        return pb.logaddexp(x, 0)

    def inv(self, y: Tensor) -> Tensor:
        return y + pb.log(-pb.expm1(-y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_expit(x)


class SigmoidTransform(Transform):
    """The sigmoid, onto the numbers between 0 and 1. Its values never round to either.

    >>> pb.distributions.SigmoidTransform()(pb.tensor(0.0))
    tensor(0.5)
    """

    codomain = Constraint("between 0 and 1", lambda x: (x > 0) & (x < 1), 0, 0, 1)

    def __call__(self, x: Tensor) -> Tensor:
        y = pb.sigmoid(x)
        return pb.clip(y, pb.finfo(y).smallest_normal, 1 - pb.finfo(y).eps / 2)

    def inv(self, y: Tensor) -> Tensor:
        return logit(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_expit(x) + log_expit(-x)


class TanhTransform(Transform):
    """`tanh(x)`, onto the numbers between -1 and 1. Its values never round to either.

    >>> pb.distributions.TanhTransform()(pb.tensor(0.0))
    tensor(0.)
    """

    codomain = Constraint("between -1 and 1", lambda x: abs(x) < 1, 0, -1, 1)

    def __call__(self, x: Tensor) -> Tensor:
        y = pb.tanh(x)
        highest = 1 - pb.finfo(y).eps / 2
        return pb.clip(y, -highest, highest)

    def inv(self, y: Tensor) -> Tensor:
        return pb.atanh(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_expit(2 * x) + log_expit(-2 * x) + log(4)
