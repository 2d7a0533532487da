import numpy as np
import pytest

from pullback.ir.dtypes import bfloat16, complex64, complex128, float16, float32, float64
from tests.backends.cuda.harness import assert_close, normal, run, softmax, wide

COLUMNS = 30


def pattern_of(rng, lengths):
    indptr = np.cumsum([0, *lengths]).astype(np.int32)
    indices = rng.integers(0, COLUMNS, indptr[-1], np.int32)
    return np.repeat(np.arange(len(lengths)), lengths), (indptr, indices)


@pytest.mark.parametrize(
    ("width", "dtype", "lengths"),
    [
        (64, float32, [3, 0, 20, 1] * 9),
        (64, float32, [2, 600, *[1] * 40, 520]),
        (1, float64, [40, 0, 90] * 12),
        (7, complex64, [5, 0, 17] * 13),
        (32, complex128, [4, 9]),
        (264, float16, [4, 0, 9]),
        (35, bfloat16, [4, 0, 9]),
        (64, float32, [0, 0]),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value),
)
def test_products(backend, width, dtype, lengths):
    rng = np.random.default_rng(0)
    rows, pattern = pattern_of(rng, lengths)
    values, dense = normal(rng, rows.size, dtype), normal(rng, (COLUMNS, width), dtype)
    own = normal(rng, (len(lengths), width), dtype)
    product = np.zeros_like(wide(own))
    np.add.at(product, rows, wide(values)[:, None] * wide(dense)[pattern[1]])
    dots = (wide(own).conj()[rows] * wide(dense)[pattern[1]]).sum(1)
    specs = [(own.shape, dtype), (rows.shape, dtype)]
    got = run(backend, "sparse.product.matmul_and_sampled", specs, values, own, dense, *pattern)
    assert_close(got[0], product)
    assert_close(got[1], dots)
    if dtype in (float32, complex64) and rows.size:
        (got,) = run(backend, "sparse.product.matmul", specs[:1], values, dense, *pattern)
        assert_close(got, product)
        (got,) = run(backend, "sparse.product.sampled", specs[1:], own, dense, *pattern)
        assert_close(got, dots)


@pytest.mark.parametrize("lengths", [[3, 0, 1] * 50, [9000, 0, 2]])
def test_along_rows(backend, lengths):
    rng = np.random.default_rng(0)
    rows, pattern = pattern_of(rng, lengths)
    values, by_entry = normal(rng, rows.size, float32), [(rows.shape, float32)]
    (sums,) = run(backend, "sparse.rows.row_sum", [((len(lengths),), float32)], values, *pattern)
    assert_close(sums, np.bincount(rows, values, len(lengths)))
    assert (run(backend, "sparse.rows.spread", by_entry, sums, *pattern)[0] == sums[rows]).all()
    wanted = [softmax(row) for row in np.split(wide(values), pattern[0][1:-1]) if row.size]
    (got,) = run(backend, "sparse.rows.softmax", by_entry, values, *pattern)
    assert_close(got, np.concatenate(wanted))
    order = rng.permutation(rows.size).astype(np.int32)
    assert (run(backend, "sparse.rows.permute", by_entry, values, order)[0] == values[order]).all()


def test_a_damaged_pattern_stays_inside_its_buffers(backend):
    indptr, indices = np.array([0, -5, 99, 2], np.int32), np.array([-1, 1 << 30, 2], np.int32)
    operands = np.ones(3, float32), np.ones((4, 64), float32), indptr, indices
    (got,) = run(backend, "sparse.product.matmul", [((3, 64), float32)], *operands)
    assert np.isfinite(got).all()
