"""The normal distribution of vectors."""

from math import log, pi

import pullback as pb
from pullback import linalg
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.base import Distribution, Parameter
from pullback.distributions.source import Source
from pullback.ir.dtypes import working
from pullback.ops.shapes.movement import expanded
from pullback.ops.values.conversion import cast


class MultivariateNormal(Distribution):
    """A Gaussian vector. Give its covariance, the inverse of that, or its Cholesky factor.

    A matrix that is not positive definite raises `LinAlgError`, which is a `ValueError`.

    >>> pb.distributions.MultivariateNormal(pb.zeros(2), 4 * pb.eye(2)).stddev
    tensor([2., 2.])
    """

    loc = Parameter(constraints.real_vector)
    scale_tril = Parameter(constraints.lower_cholesky, lambda self: self._batched(self.factor()))
    covariance_matrix = Parameter(constraints.symmetric, lambda self: self._covariance())
    precision_matrix = Parameter(constraints.symmetric, lambda self: self._precision())
    support = constraints.real_vector

    def __init__(
        self,
        loc: TensorLike,
        covariance_matrix: TensorLike | None = None,
        precision_matrix: TensorLike | None = None,
        scale_tril: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        chosen = self._one_of(
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        super().__init__((), (), validate_args, loc=loc, **chosen)
        (name,), self.event_shape = chosen, self.loc.shape[-1:]
        if self.given[name].shape[-2:] != self.event_shape * 2:
            raise ValueError(
                f"{self._name}: {name} must end in the shape {self.event_shape * 2}, to fit loc, "
                f"got {self.given[name].shape}"
            )

    def factor(self) -> Tensor:
        """`scale_tril`, without the batch axes that only `loc` has."""
        if "scale_tril" in self.given:
            return pb.tril(self.given["scale_tril"])
        if "covariance_matrix" in self.given:
            return linalg.cholesky(self.given["covariance_matrix"])
        # With its axes reversed, the precision's factor is the transposed inverse of this one.
        reversed_factor = linalg.cholesky(pb.flip(self.given["precision_matrix"], axis=(-2, -1)))
        return self._inverted(pb.flip(reversed_factor, axis=(-2, -1)).mT)

    def _inverted(self, lower: Tensor) -> Tensor:
        identity = pb.eye(self.event_shape[0], dtype=self.dtype, device=self.device)
        return linalg.solve_triangular(lower, identity, upper=False)

    def _batched(self, matrices: Tensor) -> Tensor:
        return expanded(matrices, self.batch_shape + self.event_shape * 2)

    def _covariance(self) -> Tensor:
        factor = self.factor()
        return self._batched(factor @ factor.mT)

    def _precision(self) -> Tensor:
        inverse = self._inverted(self.factor())
        return self._batched(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return expanded((self.factor() ** 2).sum(-1), self.batch_shape + self.event_shape)

    def entropy(self) -> Tensor:
        constant = self.event_shape[0] * (1 + log(2 * pi)) / 2
        return expanded(log_volume(self.factor()) + constant, self.batch_shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        factor, constant = self.factor(), self.event_shape[0] * log(2 * pi) / 2
        return -0.5 * squared_distance(factor, x - self.loc) - log_volume(factor) - constant

    def _draw(self, source: Source) -> Tensor:
        factor, noise = cast(self.factor(), working(self.dtype)), source.normal()
        if factor.ndim == 2:
            return self.loc + noise @ factor.mT
        return self.loc + (factor @ noise[..., None])[..., 0]


def log_volume(factor: Tensor) -> Tensor:
    """The logarithm of a triangular matrix's determinant."""
    return pb.log(linalg.diagonal(factor)).sum(-1)


def squared_distance(factor: Tensor, gap: Tensor) -> Tensor:
    """The square of the Mahalanobis length of `gap`, for the covariance with this factor."""
    if factor.ndim == 2:  # One solve then serves all the vectors.
        solved = linalg.solve_triangular(factor, gap.reshape(-1, gap.shape[-1]).mT, upper=False)
        return (solved**2).sum(0).reshape(gap.shape[:-1])
    return (linalg.solve_triangular(factor, gap[..., None], upper=False) ** 2).sum((-2, -1))
