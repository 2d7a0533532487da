"""The exponential, the square root and the logarithm of a matrix, from SciPy.

Their derivatives need no eigenvectors, so they hold at repeated eigenvalues and at defective
matrices. The derivative of `f` at `A` along `E` is the upper right block of `f([[A, E], [0, A]])`,
and each further direction doubles the matrix again.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from pullback.core.calls import Call
from pullback.core.dispatch import apply
from pullback.core.extras import import_extra
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, DType, working
from pullback.linalg.lapack import OnMatrices, adjoint, square_matrices

_ROUNDINGS = 8


class MatrixFunction(OnMatrices):
    """SciPy's function of this name or, with more operands, its derivative along each of them."""

    def infer(self, a: Spec, *directions: Spec) -> Spec:
        return a

    def twin(self, xp: Any, *operands: Any, dtype: DType) -> Any:
        shape = operands[0].shape
        stacks = [x.reshape(prod(shape[:-2]), *shape[-2:]) for x in operands]
        results = np.empty_like(stacks[0])
        if results.size:
            for result, a, *directions in zip(results, *stacks, strict=True):
                result[...] = self._of_one(a, directions, float(np.finfo(working(dtype)).eps))
        return results.reshape(shape)

    def bind_twin(self, call: Call) -> Callable[..., Any]:
        backend, dtype = call.backend, call.results[0].dtype
        return lambda *arrays: backend.from_host(
            self.twin(np, *map(backend.to_host, arrays), dtype=dtype)
        )

    def _of_one(self, a: Any, directions: Sequence[Any], eps: float) -> Any:
        sizes = [abs(direction).max() for direction in directions]
        if 0 in sizes:  # An unused matrix gets a gradient of 0, whatever it holds.
            return 0
        if not np.isfinite([abs(a).max(), *sizes]).all():
            return np.nan
        if self is not EXPM and (directions or self is LOGM):
            self._check_eigenvalues(a, needs_gradient=bool(directions))
        # Each direction is brought to the scale on which the function changes.
        scale, blocks = 1 if self is EXPM else abs(a).max(), a
        for direction, size in zip(directions, sizes, strict=True):
            corner = np.kron(np.eye(len(blocks) // len(a)), direction / size * scale)
            blocks = np.block([[blocks, corner], [np.zeros_like(blocks), blocks]])
        whole = getattr(import_extra("scipy.linalg", "scipy", self.name), self.name)(blocks)
        if self is not EXPM and not np.isfinite(whole).all():
            raise LinAlgError(f"{self.name}: there is none for this singular matrix")
        # Rounding can put an eigenvalue of 0 just below it, whose root is small and imaginary.
        bound = (_ROUNDINGS * len(a) * eps) ** 0.5 * abs(whole).max()
        if a.dtype not in COMPLEX and abs(whole.imag).max() > bound:
            raise self._not_real()
        result = whole[: len(a), -len(a) :]
        for size in sizes:
            result = result / scale * size
        return result if a.dtype in COMPLEX else result.real

    def _check_eigenvalues(self, a: Any, *, needs_gradient: bool) -> None:
        """The root and the logarithm jump across the negative axis, which ends at 0."""
        values = np.linalg.eigvals(a)
        rounding = _ROUNDINGS * np.finfo(a.dtype).eps * abs(values)
        is_on_cut = (values.real <= 0) & (abs(values.imag) <= rounding)
        if needs_gradient and is_on_cut.any():
            raise LinAlgError(f"{self.name}: there is no gradient at an eigenvalue of 0 or less")
        if (values == 0).any():
            raise LinAlgError(f"{self.name}: the matrix is singular")
        if a.dtype not in COMPLEX and is_on_cut.any():
            raise self._not_real()

    def _not_real(self) -> LinAlgError:
        return LinAlgError(
            f"{self.name}: the matrix has a negative eigenvalue, so the result is not real. "
            "Pass a complex matrix"
        )

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(len(needs))

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        # The trace of a derivative times one more direction is symmetric in all the directions.
        a, *directions = (adjoint(x) for x in step.operands)
        others = [directions[:at] + directions[at + 1 :] for at in range(len(directions))]
        pairs = zip(step.needs, [directions, *others], strict=True)
        return [apply(self, a, *rest, g) if need else None for need, rest in pairs]


EXPM, SQRTM, LOGM = MatrixFunction("expm"), MatrixFunction("sqrtm"), MatrixFunction("logm")


def expm(a: TensorLike, /) -> Tensor:
    """The exponential of each matrix. It needs SciPy.

    >>> pb.linalg.expm(pb.tensor([[0.0, 2.0], [0.0, 0.0]])).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    return apply(EXPM, square_matrices("expm", a))


def sqrtm(a: TensorLike, /) -> Tensor:
    """The principal square root of each matrix. It needs SciPy.

    A real matrix with a negative eigenvalue raises `LinAlgError`, since its root is complex.

    >>> pb.linalg.sqrtm(pb.tensor([[4.0, 4.0], [0.0, 4.0]])).tolist()
    [[2.0, 1.0], [0.0, 2.0]]
    """
    return apply(SQRTM, square_matrices("sqrtm", a))


def logm(a: TensorLike, /) -> Tensor:
    """The principal logarithm of each matrix. It needs SciPy.

    A singular matrix raises `LinAlgError`, and so does a real one with a negative eigenvalue.

    >>> pb.linalg.logm(pb.tensor([[1.0, 2.0], [0.0, 1.0]])).tolist()
    [[0.0, 2.0], [0.0, 0.0]]
    """
    return apply(LOGM, square_matrices("logm", a))
