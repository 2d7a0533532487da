import numpy as np
import pytest

from pullback.backends.cpu.kernels.sparse import structure, triangles
from tests.backends.cpu.kernels.harness import run
from tests.backends.cpu.kernels.sparse.patterns import KINDS, assert_close, matrix_of, sample


def ones_on(matrix):
    return type(matrix)((np.ones(matrix.nnz), matrix.indices, matrix.indptr), shape=matrix.shape)


def transpose(matrix):
    specs = [((matrix.shape[1] + 1,), "i4"), *[((matrix.nnz,), "i4")] * 3]
    return run(structure.transpose, specs, matrix.indptr, matrix.indices, columns=matrix.shape[1])


@pytest.mark.parametrize("kind", KINDS)
def test_transpose(kind):
    matrix = matrix_of(np.random.default_rng(0), kind, "float64")
    indptr, indices, sources, places = transpose(matrix)
    expected = matrix.tocsc()
    np.testing.assert_array_equal(indptr, expected.indptr)
    np.testing.assert_array_equal(indices, expected.indices)
    np.testing.assert_array_equal(matrix.data[sources], expected.data)
    np.testing.assert_array_equal(expected.data[places], matrix.data)


@pytest.mark.parametrize(("dtype", "columns"), [("float32", 900), ("complex128", 1 << 21)])
@pytest.mark.parametrize("kinds", [("even", "heavy"), ("heavy", "even"), ("ragged", "ragged")])
def test_a_product_and_its_gradients(kinds, dtype, columns):
    rng = np.random.default_rng(1)
    left = matrix_of(rng, kinds[0], dtype, (40, 2000))
    right = matrix_of(rng, kinds[1], dtype, (2000, 900))
    both = (ones_on(left) @ ones_on(right)).sorted_indices()
    arrays = [array for side in (left, right, both) for array in (side.indptr, side.indices)]

    (lengths,) = run(structure.product_lengths, [((40,), "i4")], *arrays[:4], columns=900)
    np.testing.assert_array_equal(lengths, np.diff(both.indptr))
    (found,) = run(
        structure.product_columns, [((both.nnz,), "i4")], both.indptr, *arrays[:4],
        columns=900, entries=both.nnz,
    )  # fmt: skip
    np.testing.assert_array_equal(found[np.lexsort((found, both.tocoo().row))], both.indices)

    both.data = sample(rng, both.nnz, dtype).astype(left.dtype)
    sides = [left, right, both]
    for onto, expected in enumerate([both @ right.T, left.T @ both, left @ right]):
        values = [side.data.astype(dtype) for side in sides if side is not sides[onto]]
        (got,) = run(
            triangles.triangle_sum, [((sides[onto].nnz,), dtype)], *values, *arrays,
            *transpose(left)[:3], onto=onto, columns=columns,
        )  # fmt: skip
        assert_close(got, expected.toarray()[sides[onto].tocoo().coords])
