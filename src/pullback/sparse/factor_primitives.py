"""The values of a Cholesky factor, and its derivatives, on the factor's own pattern.

The pattern is that of `Lᵀ`, so row `k` holds column `k` of `L`, the diagonal first. It is *filled*:
whenever a column has entries in rows `i` and `j`, there is an entry (i, j). A change `D` of the
factor changes the matrix by `J(D) = D·Lᴴ + L·Dᴴ`, so the derivative solves with `J` and the
gradient with its transpose. Both are triangular, and take one sweep over the columns.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.sparse import superlu
from pullback.sparse.checks import scipy_module
from pullback.sparse.pattern import Pattern
from pullback.sparse.primitives.layout import Stacking, check_indices, check_values, rows_of_entries
from pullback.sparse.tensor import SparseTensor

_MOST_ASYMMETRY = 1e-3
"""Relative to the diagonal. It lets rounding and finite differences through, but not a mistake."""


class _OnFactor(Primitive):
    """Takes two vectors of values, `indptr` and `indices`, and runs on the host."""

    def on_host(self, first: Any, second: Any, indptr: Any, indices: Any, **params: Any) -> Any:
        raise NotImplementedError

    def infer(self, first: Spec, second: Spec, *pattern: Spec, **params: Any) -> Spec:
        for values in (first, second):
            check_indices(self.name, pattern, check_values(self.name, values))
        return first

    def twin(self, xp: Any, *arrays: Any, **params: Any) -> Any:
        first, second, *pattern = (superlu.on_host(xp, array) for array in arrays)
        values = superlu.in_double(first), superlu.in_double(second)
        if not first.size:
            return xp.asarray(values[0])
        return xp.asarray(self.on_host(*values, *pattern, dtype=first.dtype, **params))

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Tensor:
        stacking = Stacking(size, batched, operands)
        pattern = stacking.indptr(2), stacking.indices(3, stacking.length(2) - 1)
        result = apply(self, stacking.merged(0), stacking.merged(1), *pattern, **params)
        return stacking.split(result, stacking.length(0))


def _keys(indptr: Any, indices: Any) -> Any:
    return rows_of_entries(np, indptr, indices.size) * (indptr.size - 1) + indices


class Cholesky(_OnFactor):
    """The factor of a matrix, from its lower triangle and the conjugate of its upper one."""

    def on_host(self, first: Any, second: Any, indptr: Any, indices: Any, **params: Any) -> Any:
        transposed = superlu.square_matrix("cholesky", (first + second) / 2, indptr, indices)
        diagonal = transposed.diagonal().real
        if not (diagonal > 0).all():
            raise _indefinite("its diagonal has an entry that is not above zero")
        roots = np.sqrt(diagonal)
        scales = roots[rows_of_entries(np, indptr, indices.size)] * roots[indices]
        if (abs(first - second) > _MOST_ASYMMETRY * scales).any():
            raise LinAlgError(
                "cholesky: the matrix is not symmetric or Hermitian. Both triangles must be stored"
            )
        sparse = scipy_module("cholesky", "sparse")
        matrix = sparse.csc_array(transposed.T + sparse.triu(transposed, 1).conj())
        try:
            lu = scipy_module("cholesky", "sparse.linalg").splu(
                matrix, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError as error:
            raise _indefinite("it is singular") from error
        pivots, is_in_order = lu.U.diagonal().real, np.array_equal(lu.perm_r, range(roots.size))
        dtype = params["dtype"]
        if not is_in_order or superlu.is_nearly_singular(matrix, lu, pivots / diagonal, dtype):
            raise _indefinite(f"a pivot is negative, or zero to within rounding in {dtype}")
        # SuperLU leaves out the entries that came to exactly zero.
        found, values = lu.L.tocoo(), np.zeros_like(first)
        (rows, columns), is_kept = found.coords, found.data != 0
        keys = columns.astype(np.int64) * roots.size + rows
        places = np.searchsorted(_keys(indptr, indices), keys[is_kept])
        values[places] = (found.data * np.sqrt(pivots)[columns])[is_kept]
        return values

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return 2, 3, -1

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        half = apply(DERIVATIVE, g, step.results[0], *step.operands[2:], transposed=True) / 2
        return half, half, None, None


def _indefinite(cause: str) -> LinAlgError:
    return LinAlgError(f"cholesky: the matrix is not positive definite: {cause}")


def _columns(indptr: Any, indices: Any, *, backwards: bool) -> Iterator[tuple[Any, ...]]:
    """For each column: its diagonal entry, those below it, a mask of their pairs (j, i) with i ≥ j,
    and the entries (i, j) of those pairs."""
    keys, size = _keys(indptr, indices), indptr.size - 1
    for column in range(size)[:: -1 if backwards else 1]:
        below = slice(indptr[column] + 1, indptr[column + 1])
        rows = indices[below].astype(np.int64)
        pairs = rows[:, None] <= rows
        yield indptr[column], below, pairs, keys.searchsorted((rows[:, None] * size + rows)[pairs])


class Derivative(_OnFactor):
    """Solves with `J` or its transpose, from a right side and the factor. Diagonals are real."""

    def on_host(self, first: Any, second: Any, indptr: Any, indices: Any, **params: Any) -> Any:
        x, factor = first, second
        for corner, below, pairs, places in _columns(
            indptr, indices, backwards=params["transposed"]
        ):
            column, root = factor[below], factor[corner].real
            if params["transposed"]:
                later = np.zeros(pairs.shape, x.dtype)
                later[pairs] = x[places]
                x[below] = (x[below] - (later.T + later.conj()) @ column) / root
                x[corner] = (x[corner] - np.vdot(column, x[below])).real / (2 * root)
            else:
                x[corner] = x[corner].real / (2 * root)
                x[below] = (x[below] - column * x[corner]) / root
                half = np.outer(column.conj(), x[below])
                x[places] -= (half + half.T.conj())[pairs]
        return x

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        (_, factor, *arrays), transposed = step.operands, step.params["transposed"]
        pulled = apply(self, g, factor, *arrays, transposed=not transposed)
        if not step.needs[1]:
            return pulled, None, None, None
        pattern = Pattern((arrays[0].size - 1,) * 2, arrays)
        change, weights = (pulled, step.results[0]) if transposed else (step.results[0], pulled)
        weight = SparseTensor(pattern, weights)
        product = SparseTensor(pattern, change) @ (weight + weight.mT.conj())
        return pulled, (product * SparseTensor(pattern, -pb.ones_like(g)))._values, None, None


CHOLESKY = Cholesky("sparse_cholesky")
DERIVATIVE = Derivative("sparse_cholesky_derivative")
