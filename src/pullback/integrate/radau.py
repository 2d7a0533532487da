"""Radau IIA of order 5, an implicit method for stiff equations (Hairer and Wanner, IV.8).

Newton's method finds the three stages, with one Jacobian `J` for the step. In the eigenvectors of
the tableau its matrix falls apart into `I - h·λ·J` for one real `λ` and a conjugate pair. Call the
real one `B`. The others are multiples of `B - δ` for a complex number `δ`, and

    (B - δ)⁻¹ = (I - conj(δ)·B⁻¹) · (B - 2·Re(δ) + |δ|²·B⁻¹)⁻¹

so two real inverses serve all three.
"""

from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.integrate.methods import Equation, Method, Past, combined, table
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


def _newton_constants() -> tuple[float, complex, Any]:
    """The real `λ`, `δ`, and how the stages are mixed for `B⁻¹`, the second inverse, and both."""
    values, vectors = np.linalg.eig(_A)
    projectors = vectors.T[:, :, None] * np.linalg.inv(vectors)[:, None]
    _, real, upper = np.argsort(values.imag)
    shift = 1 - values[real] / values[upper]
    pair = 2 * (1 - shift) * projectors[upper]
    mixes = np.real([projectors[real], pair, -shift.conjugate() * pair])
    return float(values[real].real), complex(shift), mixes


_REAL, _SHIFT, _MIXES = _newton_constants()


class _Inverses:
    """Solves with Newton's matrices, given `h·J`. A probe shares them with the state."""

    def __init__(self, jacobian: Tensor) -> None:
        identity = pb.eye(jacobian.shape[0], dtype=jacobian.dtype, device=jacobian.device)
        # Any matrix will do for Newton's method if the step is short enough.
        matrix = identity - _REAL * pb.where(pb.isfinite(jacobian), jacobian, 0).T
        self._first = pb.linalg.inv(regular(matrix)[0])
        matrix = matrix - 2 * _SHIFT.real * identity + abs(_SHIFT) ** 2 * self._first
        self._second = pb.linalg.inv(regular(matrix)[0])

    def of_real(self, x: Tensor) -> Tensor:
        return _times(x, self._first)

    def of_stages(self, k: Tensor) -> Tensor:
        divided = _times(k, self._second)
        first, second, both = (table(mix, k) for mix in _MIXES)
        return self.of_real(first @ k + both @ divided) + second @ divided


def _times(x: Tensor, matrix: Tensor) -> Tensor:
    return (x.reshape(-1, matrix.shape[0]) @ matrix).reshape(x.shape)


class _Newton(NamedTuple):
    k: Tensor
    change: Tensor
    count: Any = 0
    is_done: Any = False
    is_diverging: Any = False


class Radau(Method):
    def residual(self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, k: Tensor) -> Tensor:
        slopes: Tensor = pb.vmap(equation.f)(t + h * table(_NODES, y), y + h * (table(_A, y) @ k))
        return k - slopes

    def solve(self, residual: Function, k: Tensor, b: Tensor, transposes: bool) -> Tensor:
        matrix = pb.jacfwd(residual)(k).reshape(k.size, k.size)
        return pb.linalg.solve(matrix.T if transposes else matrix, b.flatten()).reshape(k.shape)

    def attempt(
        self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, past: Past
    ) -> tuple[Tensor, Tensor]:
        inverses = _Inverses(h * equation.jacobian(t, y))
        eps = float(pb.finfo(y.dtype).eps)
        goal = max(10 * eps / equation.rtol, min(0.03, equation.rtol**0.5))

        def iterate(state: _Newton) -> _Newton:
            step = inverses.of_stages(self.residual(equation, t, y, h, state.k))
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
            return inverses.of_real(_REAL * h * (first + combined(_ERROR, k)))

        # Stiff components inflate the estimate. After a failure, a second pass damps them.
        error = estimate(equation.f(t, y))
        error = pb.where(past.has_failed, estimate(equation.f(t, y + error)), error)
        unsolved = pb.where(pb.isfinite(last.change), _ERROR_IF_UNSOLVED, last.change)
        return k, pb.where(last.is_done, equation.size(error, y, end), unsolved)

    def _guess(self, h: Tensor, past: Past) -> Tensor:
        """The stages that the parabola through those of the last step foretells."""
        constant, linear, square = table(_SLOPE, h) @ past.stages
        shares = 1 + table(_NODES[:, None], h) * pb.where(past.h == 0, 0, h / past.h)
        return constant + shares * (linear + shares * square)


RADAU = Radau(_A.tolist(), _A[-1].tolist(), _NODES.tolist(), _DENSE.tolist(), error_power=4)
