"""Gamma draws that have a gradient by their concentration."""

from collections.abc import Sequence

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.distributions import samplers
from pullback.distributions.source import Source
from pullback.ir.dtypes import float64
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.shapes.movement import all_batched, expanded
from pullback.ops.values.conversion import cast
from pullback.special import digamma
from pullback.special.densities import log_gamma_factor
from pullback.special.incomplete import lower_gamma
from pullback.special.iterated import evaluated

_TINY_LOG = -40
"""Below `exp` of this, the first term of the incomplete gamma function's series is all of it."""


def _slope(a: Tensor, logarithm: Tensor) -> Tensor:
    """How the logarithm of a draw moves with `a`, while the probability below it stays the same."""
    x = pb.exp(pb.maximum(logarithm, _TINY_LOG))
    usual = -evaluated(lower_gamma, [a, x], by=0) * pb.exp(-log_gamma_factor(a, x))
    return pb.where(logarithm <= _TINY_LOG, (digamma(a + 1) - logarithm) / a, usual)


class LogGammaDraw(Primitive):
    """Its second operand, the logarithm of a gamma draw, as a function of the concentration.

    The draw keeps its quantile as the concentration moves. This is the implicit
    reparameterisation of Figurnov, Mohamed and Mnih (2018).
    """

    def infer(self, concentration: Spec, draw: Spec) -> Spec:
        if concentration != draw or draw.dtype is not float64:
            raise TypeError(f"{self.name}: needs float64 of one shape, got {concentration}, {draw}")
        return draw

    def composition(self, concentration: Tensor, draw: Tensor) -> Tensor:
        return draw + 0 * concentration  # A plan then keeps the concentration's own check.

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        return [chain(g, evaluated(_slope, [step.operands[0], step.results[0]])), None]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor) -> Tensor:
        return apply(self, *all_batched(size, batched, operands))


LOG_GAMMA_DRAW = LogGammaDraw("log_gamma_draw")


def log_gamma(source: Source, concentration: Tensor) -> Tensor:
    """Logarithms of gamma draws of rate 1, in float64. The draws themselves may underflow."""
    draws = source.each_by(samplers.log_gamma, concentration)
    return apply(LOG_GAMMA_DRAW, expanded(cast(concentration, float64), source.shape), draws)
