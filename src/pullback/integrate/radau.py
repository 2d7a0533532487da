"""Radau IIA of order 5, an implicit method for stiff equations (Hairer and Wanner, IV.8).

Newton's method finds the three stages, with one Jacobian `J` for the step. In the eigenvectors of
the tableau its matrix falls apart into `I - h·λ·J` for one real `λ` and a conjugate pair.
"""

from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.integrate.methods import Equation, Method, Past, combined
from pullback.optimize.implicit import Function, regular

_MOST_ITERATIONS = 7
_ERROR_IF_UNSOLVED = 10.0
"""This error halves the step."""

_ROOT = 6**0.5
_NODES = np.array([(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1])
_POWERS = np.arange(1, 4)
_SLOPE = np.linalg.inv(np.vander(_NODES, increasing=True))
"""Row `j` weighs the stages into the coefficient of `θʲ` in the parabola through them."""
_DENSE = _SLOPE / _POWERS[:, None]
_A = _NODES[:, None] ** _POWERS @ _DENSE
_ERROR = (np.array([-13 - 7 * _ROOT, -13 + 7 * _ROOT, -1]) / 3 @ _A).tolist()


def _eigenvectors() -> tuple[float, complex, Any, Any]:
    """The real eigenvalue and a complex one, then the real basis that they give and its inverse."""
    values, vectors = np.linalg.eig(_A)
    _, real, upper = np.argsort(values.imag)
    basis = np.stack([vectors[:, real].real, vectors[:, upper].real, -vectors[:, upper].imag], 1)
    inverse = np.linalg.inv(basis)
    return float(values[real].real), complex(values[upper]), basis.tolist(), inverse.tolist()


_REAL, _COMPLEX, _FROM_BASIS, _TO_BASIS = _eigenvectors()


class _Newton(NamedTuple):
    k: Tensor
    change: Tensor
    count: Any = 0
    is_done: Any = False
    is_diverging: Any = False


class Radau(Method):
    def residual(self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, k: Tensor) -> Tensor:
        rows = zip(self.a, self.c, strict=True)
        return k - pb.stack([equation.f(t + c * h, y + h * combined(a, k)) for a, c in rows])

    def solve(self, residual: Function, k: Tensor, b: Tensor, transposes: bool) -> Tensor:
        matrix = pb.jacfwd(residual)(k).reshape(k.size, k.size)
        return pb.linalg.solve(matrix.T if transposes else matrix, b.flatten()).reshape(k.shape)

    def attempt(
        self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, past: Past
    ) -> tuple[Tensor, Tensor]:
        jacobian, slope = pb.jacfwd(lambda y: (equation.f(t, y),) * 2, has_aux=True)(y)
        # Any matrix will do for Newton's method if the step is short enough.
        jacobian = pb.where(pb.isfinite(jacobian), h * jacobian, 0)
        identity = pb.eye(len(y), dtype=y.dtype, device=y.device)
        real, paired = (
            pb.linalg.inv(regular(identity - value * jacobian)[0]) for value in (_REAL, _COMPLEX)
        )
        eps = float(pb.finfo(y.dtype).eps)
        goal = max(10 * eps / equation.rtol, min(0.03, equation.rtol**0.5))

        def iterate(state: _Newton) -> _Newton:
            residual = self.residual(equation, t, y, h, state.k)
            first, *others = (combined(row, residual) for row in _TO_BASIS)
            both = paired @ pb.complex(*others)
            parts = real @ first, both.real, both.imag
            step = pb.stack([combined(row, parts) for row in _FROM_BASIS])
            k = state.k - step
            change = equation.size(h * step, y, y + h * combined(self.b, k))
            # The changes shrink at a steady rate, which tells how much is still to come.
            rate = pb.where(state.count > 0, change / state.change, 0.99)
            is_done = (rate * change <= goal * (1 - rate)) | (change <= 0.01 * goal)
            return _Newton(k, change, state.count + 1, is_done, ~(rate < 1))

        def goes_on(state: _Newton) -> Any:
            return ~(state.is_done | state.is_diverging) & (state.count < _MOST_ITERATIONS)

        last = pb.while_loop(goes_on, iterate, _Newton(self._guess(h, past), pb.ones_like(h)))
        k, end = last.k, y + h * combined(self.b, last.k)

        def estimate(first: Tensor) -> Tensor:
            return real @ (_REAL * h * (first + combined(_ERROR, k)))

        # Stiff components inflate the estimate. After a failure, a second pass damps them.
        error = estimate(slope)
        error = pb.where(past.has_failed, estimate(equation.f(t, y + error)), error)
        unsolved = pb.where(pb.isfinite(last.change), _ERROR_IF_UNSOLVED, last.change)
        return k, pb.where(last.is_done, equation.size(error, y, end), unsolved)

    def _guess(self, h: Tensor, past: Past) -> Tensor:
        """The stages that the parabola through those of the last step foretells."""
        constant, linear, square = (combined(row, past.stages) for row in _SLOPE.tolist())
        ratio = pb.where(past.h == 0, 0, h / past.h)
        shares = [1 + node * ratio for node in self.c]
        return pb.stack([constant + share * (linear + share * square) for share in shares])


RADAU = Radau(_A.tolist(), _A[-1].tolist(), _NODES.tolist(), _DENSE.tolist(), error_power=4)
