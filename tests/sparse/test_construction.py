import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from tests.sparse.samples import check_through_values, dense_of, holey

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
numbers = st.integers(-1, 4) | st.sampled_from([2**31, -(2**63), 2**63, 2**70, 1.5])


def test_unsorted_and_repeated_columns():
    values = pb.tensor([1.0, 5.0, -3.0], requires_grad=True)
    dense = pb.sparse.csr([0, 3], [2, 0, 2], values, (1, 3)).to_dense()
    assert dense.tolist() == [[5, 0, -2]]
    assert dense.backward(pb.tensor([[1.0, 2.0, 4.0]]))[values].tolist() == [4, 1, 4]


@pytest.mark.parametrize(
    ("indptr", "indices", "error", "message"),
    [
        ([0, 1, 1], [3], IndexError, "index 3 along the columns"),
        ([0, 1, 1], [-1], IndexError, "index -1"),
        ([0, 1, 1], [2**32], IndexError, "index 4294967296"),
        ([0, 1, 2], [0], ValueError, "from 0 to the number of indices"),
        ([1, 1, 1], [0], ValueError, "from 0 to"),
        ([0, 2, 1], [0], ValueError, "never fall"),
        ([0, 1], [0], ValueError, "needs 3 numbers"),
        ([0, 1, 1], [0.5], TypeError, "must be integers"),
        ([0, 1, 2], [0, 1], ValueError, "vector of 2 values"),
    ],
)
def test_a_broken_pattern_is_refused(indptr, indices, error, message):
    with pytest.raises(error, match=message):
        pb.sparse.csr(indptr, indices, [1.0], (2, 3))


@quick
@given(st.data())
def test_any_csr_arrays_give_their_matrix_or_an_error(data):
    lengths = data.draw(st.lists(st.integers(0, 3), max_size=4))
    indptr, columns = [0, *np.cumsum(lengths, dtype=int).tolist()], data.draw(st.integers(0, 4))
    indices = [data.draw(st.integers(0, max(columns - 1, 0))) for _ in range(indptr[-1])]
    damaged = data.draw(st.sampled_from([[], [], indptr, indices]))
    if damaged:
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(numbers)
    values, shape = np.arange(1.0, len(indices) + 1), (len(lengths), columns)
    is_valid = (
        all(isinstance(number, int) for number in indptr + indices)
        and (indptr[0], indptr[-1], indptr) == (0, len(indices), sorted(indptr))
        and all(0 <= index < columns for index in indices)
    )
    if not is_valid:
        with pytest.raises((ValueError, IndexError, TypeError), match=r"^csr: "):
            pb.sparse.csr(indptr, indices, values, shape)
        return
    expected = np.zeros(shape)
    np.add.at(expected, (np.repeat(range(shape[0]), np.diff(indptr)).astype(int), indices), values)
    assert_array_equal(dense_of(pb.sparse.csr(indptr, indices, values, shape)), expected)


@quick
@given(st.data())
def test_any_locations_give_their_matrices_or_an_error(data):
    shape = tuple(data.draw(st.lists(st.integers(0, 3), min_size=2, max_size=4)))
    inside = st.tuples(*(st.integers(0, max(size - 1, 0)) for size in shape))
    locations = data.draw(st.lists(inside, max_size=8))
    locations += data.draw(st.lists(st.lists(numbers, min_size=1, max_size=4), max_size=1))
    values = np.arange(1.0, len(locations) + 1)
    if not all(tuple(location) in set(np.ndindex(shape)) for location in locations):
        with pytest.raises((ValueError, IndexError, TypeError), match=r"^from_coo: "):
            pb.sparse.from_coo(locations, values, shape)
        return
    expected = np.zeros(shape)
    for location, value in zip(locations, values, strict=True):
        expected[tuple(location)] += value
    matrix = pb.sparse.from_coo(locations, values, shape)
    assert_array_equal(dense_of(matrix), expected)
    assert_array_equal(dense_of(matrix.mT), expected.mT)
    assert_array_equal(matrix.to_coo()[0].numpy(), np.argwhere(expected))
    assert_array_equal(dense_of(matrix @ np.ones((shape[-1], 1)))[..., 0], expected.sum(-1))
    assert_array_equal(dense_of(matrix @ matrix.mT), expected @ expected.mT)


@pytest.mark.parametrize("shape", [(2**31, 1), (1, 2**40), (2**20, 2**20, 1), (3,), (2, -1)])
def test_an_impossible_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"^zeros: "):
        pb.sparse.zeros(shape)


def test_the_pattern_is_copied():
    indptr, indices = np.int32([0, 1]), np.int32([0])
    matrix = pb.sparse.csr(indptr, indices, [1.0], (1, 2))
    indptr[1], indices[0] = 9, 9
    matrix.to_scipy().indices[0] = 1
    assert matrix.to_dense().tolist() == [[1, 0]]


def test_from_dense_keeps_zeros_at_its_locations_and_each_location_once():
    dense = pb.tensor([[0.0, 2.0], [3.0, np.nan]], requires_grad=True)
    matrix = pb.sparse.from_dense(dense, [[1, 0], [0, 0], [1, 0]])
    assert matrix.values.tolist() == [0, 3]
    assert matrix.values.backward()[dense].tolist() == [[1, 0], [1, 0]]
    assert pb.sparse.from_dense(dense).nnz == 3


def test_an_assembler_sums_repeats_and_is_differentiable(rng):
    locations, values = rng.integers(0, 3, (20, 3)), rng.standard_normal(20)
    assemble, expected = pb.sparse.assembler(locations, (3, 3, 3)), np.zeros((3, 3, 3))
    np.add.at(expected, tuple(locations.T), values)
    assert_allclose(dense_of(assemble(values)), expected)
    check_through_values(assemble, values)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "bsr", "dok"])
def test_scipy_round_trip(rng, form):
    dense = holey(rng, (4, 6), "complex128")
    matrix = pb.sparse.from_scipy(scipy.sparse.csr_matrix(dense).asformat(form))
    assert_array_equal(matrix.to_scipy().toarray(), dense)


def test_a_broken_scipy_matrix_is_refused():
    matrix = scipy.sparse.eye_array(2, format="csc")
    matrix.indices[0] = 10**9
    with pytest.raises(IndexError):
        pb.sparse.from_scipy(matrix)


def test_dtypes():
    assert pb.sparse.from_dense(np.eye(2, dtype=int)).dtype == pb.float32
    assert pb.sparse.eye(2).to(dtype=pb.bfloat16).to_scipy().dtype == np.float32
    with pytest.raises(TypeError, match="float or complex"):
        pb.sparse.eye(2).astype(pb.int32)


@pytest.mark.parametrize("key", [1, -1, (0, 2), slice(1, None), (slice(None), [2, 0, 2]), None])
def test_indexing_picks_matrices(rng, key):
    dense = holey(rng, (2, 3, 4, 5))
    matrix = pb.sparse.from_dense(dense)
    assert_array_equal(dense_of(matrix[key]), dense[key])
    assert_array_equal(dense_of(pb.sparse.stack(matrix)), dense)


def test_what_is_not_a_batch_axis_cannot_be_indexed():
    with pytest.raises(IndexError, match="batch axes only"):
        pb.sparse.zeros((2, 3, 3))[0, 0]
    with pytest.raises(IndexError, match="keeps both axes"):
        pb.sparse.eye(2)[0]
    with pytest.raises(IndexError):
        pb.sparse.zeros((2, 3, 3))[2]


def test_values_are_the_matrix_s_own_handle():
    given = pb.tensor([1.0, 2.0])
    matrix = pb.sparse.csr([0, 1, 2], [0, 1], given, (2, 2))
    optimizer = pb.optim.SGD([matrix.values.requires_grad_()], lr=1)
    (matrix @ pb.ones(2)).sum().backward()
    optimizer.step()
    assert (matrix.to_dense().tolist(), given.tolist()) == ([[0, 0], [0, 1]], [1, 2])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies(rng, clone):
    dense = holey(rng, (2, 3, 3))
    matrix = pb.sparse.from_dense(dense)
    assert_allclose(dense_of(matrix @ matrix), dense @ dense)
    assert_array_equal(dense_of(clone(matrix).mT), dense.mT)
