"""A few eigenpairs of a symmetric SciPy matrix, with none of them left out.

ARPACK alone can miss copies of a repeated eigenvalue, and an eigenvalue of exactly 0. So it is
always asked for the largest magnitudes, of an operator that has the wanted values there, and is
then asked again at right angles to what it found.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from pullback.sparse import checks
from pullback.sparse.factorizations import factor_of

Product = Callable[[Any], Any]

RANKINGS: dict[str, Any] = {
    "LM": lambda w: -abs(w),
    "SM": abs,
    "LA": np.negative,
    "SA": np.positive,
}
_MOST_DENSE = 200
"""Up to this size all the eigenvalues cost less than a few from ARPACK."""
_TIED = 1e-13
"""Magnitudes that differ by less than this share count as equal."""
_SEARCH_TOLERANCE = 1e-8
"""Enough for a value, whose error is about the square of its vector's."""


def eigenpairs(matrix: Any, k: int, which: str) -> tuple[Any, Any]:
    """The `k` values that `which` ranks first, in rising order, and their vectors as columns."""
    size, bound = matrix.shape[0], abs(matrix).sum(1).max()
    if size <= max(_MOST_DENSE, 2 * k):
        values, vectors = np.linalg.eigh(matrix.toarray())
    elif bound == 0:
        values, vectors = np.zeros(k), np.eye(size, k)
    elif which == "SM":
        factor = factor_of(np, matrix.data, matrix.indptr, matrix.indices)
        inverses, vectors = _largest(lambda x: factor.solve(x, adjoint=False) * bound, size, k)
        values = bound / inverses
    else:
        scaled, shift = matrix / bound, {"LM": 0, "LA": 2, "SA": -2}[which]
        _, vectors = _largest(lambda x: scaled @ x + shift * x, size, k)
        values = (vectors * (matrix @ vectors)).sum(0)
    chosen = np.argsort(RANKINGS[which](values), kind="stable")[:k]
    chosen = chosen[np.argsort(values[chosen], kind="stable")]
    vectors = vectors[:, chosen]
    return values[chosen], vectors * np.copysign(1, np.random.default_rng(0).random(size) @ vectors)


def _largest(product: Product, size: int, k: int) -> tuple[Any, Any]:
    """The `k` eigenpairs of the largest magnitude, in any order."""
    random = np.random.default_rng(0)
    values, vectors = _arpack(product, k, random.random(size))
    for _ in range(k - 1):
        rest, start = partial(_outside, vectors, product), random.standard_normal(size)
        weakest = abs(values).argmin()
        if abs(rest(start)).max() <= _TIED * abs(values[weakest]):
            break
        value, vector = _arpack(rest, 1, start, _SEARCH_TOLERANCE)
        if abs(value[0]) <= (1 + _TIED) * abs(values[weakest]):
            break
        value, vector = _arpack(rest, 1, vector[:, 0])
        values[weakest], vectors[:, weakest] = value[0], vector[:, 0]
    return values, vectors


def _outside(vectors: Any, product: Product, x: Any) -> Any:
    """`product`, within the space at right angles to `vectors`."""
    y = product(x - vectors @ (x @ vectors))
    return y - vectors @ (y @ vectors)


def _arpack(product: Product, k: int, start: Any, tolerance: float = 0) -> Any:
    linalg = checks.scipy_module("eigsh", "sparse.linalg")
    operator = linalg.LinearOperator((start.size, start.size), product, dtype=start.dtype)
    try:
        return linalg.eigsh(operator, k, v0=start, tol=tolerance)
    except linalg.ArpackError as error:
        raise LinAlgError(f"eigsh: did not converge. {error}") from None
