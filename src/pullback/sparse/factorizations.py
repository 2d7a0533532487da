"""Which factorization `solve` uses for a matrix, and a memory of the factors.

A factor is found again by a digest of the matrix, which costs about as much as solving with it.
That holds wherever the values come from: a tensor, the tape or a plan's scratch memory. A factor is
kept for as long as the array that it was made from lives, and the most recent ones a while longer.
"""

import hashlib
import threading
from collections import OrderedDict
from typing import Any, TypeAlias
from weakref import WeakValueDictionary, finalize

import numpy as np
from numpy.linalg import LinAlgError

from pullback.backends import settings
from pullback.core.primitive import NATIVE_FROM
from pullback.ir.failures import Unsupported
from pullback.sparse import superlu
from pullback.sparse.supernodes import DefiniteFactor, Supernodes

Factor: TypeAlias = superlu.Factor | DefiniteFactor

_RECENT_BYTES = 128 << 20
_RECENT_FACTORS = 256
_MOST_SKEW = 16 * np.finfo(np.float64).eps
"""An asymmetry that is no more than the rounding of the factorization itself."""

_lock = threading.RLock()
_living: WeakValueDictionary[bytes, Factor] = WeakValueDictionary()
_recent: OrderedDict[bytes, Factor] = OrderedDict()
_by_array: dict[int, Factor] = {}
_structures: WeakValueDictionary[bytes, Supernodes] = WeakValueDictionary()
"""By the digest of a pattern, for as long as some factor has that structure."""


def factor_of(xp: Any, values: Any, indptr: Any, indices: Any) -> Factor:
    """The factor of a matrix, made now unless it is remembered."""
    arrays = [np.ascontiguousarray(superlu.on_host(xp, x)) for x in (values, indptr, indices)]
    digest = hashlib.sha256(f"{values.dtype} {indptr.size}".encode())
    for array in arrays[1:]:
        digest.update(array.data)
    pattern_key = digest.digest()
    digest.update(arrays[0].data)
    key = digest.digest()
    factor = _living.get(key)
    if factor is None:
        matrix = superlu.square_matrix("solve", *arrays)
        factor = _definite(matrix, values.dtype, pattern_key) or superlu.Factor(
            matrix, values.dtype
        )
    with _lock:
        if id(values) not in _by_array:
            finalize(values, _by_array.pop, id(values))
        _by_array[id(values)] = _living[key] = _recent[key] = factor
        _recent.move_to_end(key)
        held = sum(each.nbytes for each in _recent.values())
        while len(_recent) > (1 if held > _RECENT_BYTES else _RECENT_FACTORS):
            held -= _recent.popitem(last=False)[1].nbytes
    return factor


def _definite(matrix: Any, dtype: Any, pattern_key: bytes) -> DefiniteFactor | None:
    """Cholesky's factor, if a kernel should make it and the matrix is clearly positive definite."""
    is_large = settings.kernels == "auto" and matrix.nnz >= NATIVE_FROM
    if not (is_large or settings.kernels == "native") or matrix.dtype.kind == "c":
        return None
    diagonal, skew = matrix.diagonal(), superlu.symmetric_skew(matrix)
    if skew is None or skew > _MOST_SKEW or (diagonal < 0).any():
        return None
    try:
        supernodes = _structures.get(pattern_key) or Supernodes(matrix.indptr, matrix.indices)
        factor = DefiniteFactor(supernodes, matrix.data)
    except (LinAlgError, Unsupported):
        return None
    _structures[pattern_key] = supernodes
    shares = factor.pivots() / diagonal
    return None if superlu.is_nearly_singular(matrix, factor, shares, dtype) else factor
