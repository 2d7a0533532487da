"""An order of elimination that keeps a factor sparse."""

from math import isqrt

import numpy as np
from numpy.typing import NDArray

from pullback.sparse.checks import scipy_module
from pullback.sparse.structure import Indices


def is_crowded(indptr: Indices) -> NDArray[np.bool]:
    """The rows so long that a minimum degree ordering would take quadratic time over them."""
    return np.diff(indptr) > 10 * isqrt(indptr.size - 1)


def minimum_degree(name: str, indptr: Indices, indices: Indices) -> Indices:
    """SuperLU's ordering for the pattern of `A + Aᵀ`, with crowded rows last."""
    sparse, size, is_last = scipy_module(name, "sparse"), indptr.size - 1, is_crowded(indptr)
    kept, last = np.flatnonzero(~is_last), np.flatnonzero(is_last)
    if not kept.size:
        return last
    links = sparse.csr_array((np.ones(indices.size), indices, indptr), shape=(size, size))
    if last.size:
        links = links[kept][:, kept]
    # SciPy gives an ordering only with a factorization, so ask for one that drops everything.
    dominant = sparse.csc_array(links + sparse.eye_array(kept.size) * (size + 1))
    settings = {"permc_spec": "MMD_AT_PLUS_A", "panel_size": 1, "relax": 1}
    factor = scipy_module(name, "sparse.linalg").spilu(
        dominant, 1, 1, options={"SymmetricMode": True}, **settings
    )
    return np.concatenate([kept[np.argsort(factor.perm_c)], last])
