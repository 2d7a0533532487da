"""SciPy's sparse LU factorization, with errors that name the cause."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from pullback.sparse.checks import scipy_module
from pullback.sparse.orderings import is_crowded

_EPSILON, _SINGLE_EPSILON = (float(np.finfo(each).eps) for each in (np.float64, np.float32))


def on_host(xp: Any, array: Any) -> NDArray[Any]:
    """For twins that SciPy runs."""
    host: NDArray[Any] = array if xp is np else xp.asnumpy(array)
    return host


def in_double(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def square_matrix(name: str, values: NDArray[Any], indptr: Any, indices: Any) -> Any:
    """A validated SciPy copy in double precision. SciPy's own routines trust their patterns."""
    if not np.isfinite(values).all():
        raise LinAlgError(f"{name}: the matrix holds NaN or infinity")
    arrays = in_double(values), indices.copy(), indptr.copy()
    matrix = scipy_module(name, "sparse").csr_array(arrays, shape=(indptr.size - 1,) * 2)
    matrix.check_format()
    return matrix


def is_nearly_singular(matrix: Any, lu: Any, shares: NDArray[Any], dtype: Any) -> bool:
    """Whether only rounding keeps a matrix from being singular: the elimination's, or its dtype's.

    `shares` are the pivots, as shares of the terms that made them.
    """
    least = shares.min() / (16 * shares.size**0.5)
    if not least > _EPSILON:
        return True
    # Roundings that all lean one way add up to more. Sound matrices have such pivots too, so look
    # for a null vector.
    own = _epsilon_of(dtype)
    is_doubtful = least <= max(64 * shares.size**0.5 * _EPSILON, own)
    return bool(is_doubtful) and not min(_cancellations(matrix, lu)) > own


def _epsilon_of(dtype: Any) -> float:
    return _EPSILON if dtype in (np.float64, np.complex128) else _SINGLE_EPSILON


def _cancellations(matrix: Any, lu: Any) -> Iterator[float]:
    """`|A·x|` as a share of `|A|·|x|`, for two steps of inverse iteration towards a null vector."""
    sizes, x = abs(matrix), np.random.default_rng(0).random(matrix.shape[0])
    scales = sizes.sum(axis=1)
    for _ in range(2):
        with np.errstate(all="ignore"):
            x = lu.solve(scales * x / abs(x).max())
            share = np.nan_to_num(1 / (sizes @ abs(x) / scales).max())
        yield float(share)


def _is_clearly_regular(matrix: Any, lu: Any, dtype: Any) -> bool:
    """A test that most matrices pass with one solve, which spares them a copy of their factors."""
    spread = matrix.shape[0] ** 0.5
    doubt = max(1e3 * spread * _EPSILON, 8 * _epsilon_of(dtype))
    # The first step starts from a random vector, of which a null vector is only a small part.
    margins = zip(_cancellations(matrix, lu), (100 * spread, 1), strict=True)
    return any(share > margin * doubt for share, margin in margins)


def symmetric_skew(matrix: Any) -> float | None:
    """The largest difference from the transpose, once the diagonal is scaled to ones.

    It is None unless the pattern is symmetric and the diagonal is likely to give the pivots: no
    entry outweighs its two diagonal ones, as in a positive definite matrix.
    """
    columns, roots = matrix.tocsc(), np.sqrt(abs(matrix.diagonal()))
    pairs = (matrix.indptr, columns.indptr), (matrix.indices, columns.indices)
    if not (roots.all() and all(np.array_equal(*pair) for pair in pairs)):
        return None
    scales = np.repeat(roots, np.diff(matrix.indptr)) * roots[matrix.indices]
    if (abs(matrix.data) > 1.001 * scales).any():
        return None
    return float((abs(matrix.data - columns.data) / scales).max())


def _settings(matrix: Any) -> dict[str, Any]:
    """How SuperLU should order a matrix."""
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
    if (rows <= matrix.indices).all() or (rows >= matrix.indices).all():
        return {"permc_spec": "NATURAL", "diag_pivot_thresh": 0, "relax": 1}
    if symmetric_skew(matrix) is None or is_crowded(matrix.indptr).any():
        return {}
    # A symmetric ordering fills in far less, but only while the pivots stay on the diagonal.
    options = {"SymmetricMode": True}
    return {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.1, "options": options}


def _check_pattern(matrix: Any) -> None:
    """SuperLU fails in ways of its own on a pattern that no values could make regular."""
    if matrix.diagonal().all():
        return
    rank, size = scipy_module("solve", "sparse.csgraph").structural_rank(matrix), matrix.shape[0]
    if rank < size:
        raise LinAlgError(
            f"solve: the matrix is singular whatever its values: its pattern has rank {rank} "
            f"of {size}. Look for rows or columns with no stored entries"
        )


class Factor:
    """The LU factors of a square matrix that is not singular."""

    def __init__(self, matrix: Any, dtype: Any) -> None:
        _check_pattern(matrix)
        splu = scipy_module("solve", "sparse.linalg").splu
        try:
            self._lu = splu(matrix.tocsc(), **_settings(matrix))
        except RuntimeError as error:
            raise LinAlgError("solve: the matrix is singular: a pivot is zero") from error
        self._is_complex = matrix.dtype.kind == "c"
        self.nbytes = self._lu.nnz * (matrix.dtype.itemsize + 4)
        if not _is_clearly_regular(matrix, self._lu, dtype):
            self._check_pivots(matrix, dtype)

    def _check_pivots(self, matrix: Any, dtype: Any) -> None:
        lower, upper = abs(self._lu.L), abs(self._lu.U)
        self.nbytes *= 2  # SuperLU keeps those copies beside its own.
        terms = np.asarray(lower.multiply(upper.T).sum(axis=1)).ravel()
        if is_nearly_singular(matrix, self._lu, upper.diagonal() / terms, dtype):
            raise LinAlgError(
                f"solve: the matrix is singular: a pivot is zero to within rounding in {dtype}"
            )

    def solve(self, right: NDArray[Any], *, adjoint: bool) -> Any:
        if right.dtype.kind == "c" and not self._is_complex:
            real, imaginary = (
                self.solve(part, adjoint=adjoint) for part in (right.real, right.imag)
            )
            return real + 1j * imaginary
        return self._lu.solve(in_double(right), "H" if adjoint else "N")
