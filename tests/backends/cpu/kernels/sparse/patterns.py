"""Seeded SciPy matrices with the kinds of rows that kernels must share out."""

import numpy as np
import scipy.sparse

KINDS = ["even", "heavy", "ragged", "empty"]


def sample(rng, shape, dtype):
    values = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def in_double(array):
    return array.astype(complex if array.dtype.kind == "c" else float)


def matrix_of(rng, kind, dtype, shape=(300, 9000)):
    """A matrix in double precision whose values `dtype` holds exactly, with int32 indices."""
    rows, columns = shape
    lengths = {
        "even": np.full(rows, 7),
        "heavy": np.where(np.isin(np.arange(rows), [0, 7, 8, rows - 1]), columns, 1),
        "ragged": (rng.pareto(0.6, rows) * rng.integers(0, 2, rows)).clip(0, columns).astype(int),
        "empty": np.zeros(rows, int),
    }[kind]
    indices = np.concatenate([np.sort(rng.choice(columns, n, replace=False)) for n in lengths])
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    values = in_double(sample(rng, indices.size, dtype))
    return scipy.sparse.csr_array((values, indices.astype("i4"), indptr.astype("i4")), shape=shape)


def assert_close(got, expected, scale=None):
    """Equal to the rounding of `got`'s dtype, relative to the largest expected entry."""
    tolerance = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-6, "complex64": 2e-6}
    scale = np.abs(expected).max(initial=0) if scale is None else scale
    limit = tolerance.get(got.dtype.name, 1e-14) * scale
    np.testing.assert_allclose(in_double(got), expected, rtol=0, atol=limit)
