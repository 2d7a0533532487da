import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels
from tests.backends.cpu.kernels.sparse.patterns import assert_close, in_double, matrix_of, sample
from tests.sparse.samples import check_through_values, dense_of, holey

FORMS = ["plain", "transpose", "adjoint"]
SIDES = {"left": (True, False), "right": (False, True), "both": (True, True)}


def operands_of(side, *arrays):
    pairs = zip(arrays, SIDES[side], strict=True)
    return [
        pb.sparse.from_dense(each) if is_sparse else pb.tensor(each) for each, is_sparse in pairs
    ]


def in_form(matrix, form):
    return {"plain": matrix, "transpose": matrix.mT, "adjoint": matrix.mT.conj()}[form]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("batch", [(), (2,)], ids=["single", "batched"])
def test_every_flag(rng, side, batch):
    a, b = holey(rng, (*batch, 3, 4), "complex128"), holey(rng, (*batch, 4, 2), "complex128", 0.7)
    for a_form, b_form, turn, conjugate in itertools.product(FORMS, FORMS, *[[False, True]] * 2):
        flags = {"transpose_output": turn, "conjugate_output": conjugate}
        for name, form in [("a", a_form), ("b", b_form)]:
            flags |= {
                f"transpose_{name}": form == "transpose",
                f"adjoint_{name}": form == "adjoint",
            }
        operands = operands_of(side, in_form(a, a_form), in_form(b, b_form))
        expected = (a @ b).mT if turn else a @ b
        result = pb.matmul(*operands, **flags)
        assert isinstance(result, pb.sparse.SparseTensor) == (side == "both")
        assert_allclose(dense_of(result), expected.conj() if conjugate else expected, atol=1e-14)
        if turn and conjugate:
            check_through_values(
                lambda x, y, flags=flags: pb.matmul(x, y, **flags), *operands, order=1
            )


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    ("first", "second"),
    [((), (2,)), ((2,), ()), ((2, 1), (3,)), ((1, 2), (3, 1)), ((1,), (2, 1, 2)), ((0,), (1,))],
)
def test_batches_broadcast(rng, side, first, second):
    a, b = holey(rng, (*first, 3, 4)), holey(rng, (*second, 4, 2))
    operands = operands_of(side, a, b)
    assert_allclose(dense_of(operands[0] @ operands[1]), a @ b, atol=1e-14, strict=True)
    check_through_values(pb.matmul, *operands, order=1)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_vectors_and_numpy_arrays(rng, batch):
    dense, left, right = holey(rng, (*batch, 3, 4)), rng.random(3), rng.random(4)
    matrix = pb.sparse.from_dense(dense)
    assert_allclose((matrix @ right).numpy(), dense @ right, strict=True)
    assert_allclose((left @ matrix).numpy(), left @ dense, strict=True)
    assert pb.matmul(matrix, right, transpose_output=True).shape == (*batch, 3)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("c16", "c16"), ("f8", "c16")])
def test_higher_derivatives(rng, side, dtypes):
    a, b = holey(rng, (3, 4), dtypes[0]), holey(rng, (4, 2), dtypes[1], 0.7)
    check_through_values(lambda x, y: (x @ y) * (x @ y), *operands_of(side, a, b), order=3)


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize("needs", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("dtype", ["float32", "complex64", "float16"])
def test_large_gradients_match_scipy(rng, kernels, needs, dtype):
    reference = matrix_of(rng, "heavy", dtype)
    dense, upstream = sample(rng, (9000, 7), dtype), sample(rng, (300, 7), dtype)
    with use_kernels(kernels):
        values = pb.tensor(reference.data, dtype=dtype, requires_grad=needs[0])
        operand = pb.tensor(dense, requires_grad=needs[1])
        product = pb.sparse.from_scipy(reference).with_values(values) @ operand
        product.backward(upstream)
    dense, upstream = in_double(dense), in_double(upstream)
    assert_close(product.numpy(), reference @ dense)
    if needs[0]:
        assert_close(values.grad.numpy(), (upstream @ dense.conj().T)[reference.tocoo().coords])
    if needs[1]:
        assert_close(operand.grad.numpy(), reference.conj().T @ upstream)


def test_the_gradient_has_one_entry_per_stored_value(device):
    values = pb.tensor([1.0, 0.0, 3.0], device=device, requires_grad=True)
    matrix = pb.sparse.csr([0, 2, 2, 3], [0, 1, 1], values, (3, 2))
    product = matrix @ pb.tensor([[1.0, 2.0], [3.0, 4.0]], device=device)
    assert product.tolist() == [[1, 2], [0, 0], [9, 12]]
    assert product.backward()[values].tolist() == [3, 7, 7]


def test_an_entry_that_is_not_stored_never_meets_a_nan():
    matrix = pb.sparse.from_dense([[2.0, 0.0]])
    assert (matrix @ pb.tensor([3.0, np.nan])).tolist() == [6]


def test_a_million_rows_never_become_dense():
    n = 1_000_000
    values = pb.ones(n).requires_grad_()
    shift = pb.sparse.csr(np.arange(n + 1), (np.arange(n) + 1) % n, values, (n, n))
    (shift @ pb.full((n, 4), 2.0)).sum().backward()
    assert_array_equal(values.grad.numpy(), np.full(n, 8))
    assert (shift @ shift + shift).nnz == 2 * n


def test_a_product_keeps_entries_that_cancel():
    product = pb.sparse.from_dense([[1.0, 1.0]]) @ pb.sparse.from_dense([[1.0], [-1.0]])
    assert product.values.tolist() == [0]


@pytest.mark.parametrize("batches", [((), (), ()), ((2,), (), ()), ((), (2,), (3, 1))])
def test_sampled_matmul(rng, batches):
    a, b = sample(rng, (*batches[0], 3, 2), "c16"), sample(rng, (*batches[1], 2, 4), "c16")
    mask = holey(rng, (*batches[2], 3, 4))
    pattern = pb.sparse.from_dense(mask)
    assert_allclose(dense_of(pb.sparse.sampled_matmul(a, b, pattern)), a @ b * (mask != 0))
    check_through_values(lambda x, y: pb.sparse.sampled_matmul(x, y, pattern), a, b)


def test_mistakes_are_named():
    eye = pb.sparse.eye(2)
    with pytest.raises(ValueError, match="adjoint_a"):
        pb.matmul(eye, pb.ones((2, 2)), transpose_a=True, adjoint_a=True)
    with pytest.raises(ValueError, match=r"inner sizes must match, got \(2, 2\) and \(3,\)"):
        eye @ pb.ones(3)
    with pytest.raises(ValueError, match="batch axes"):
        pb.sparse.zeros((2, 2, 2)) @ pb.ones((3, 2, 2))
    with pytest.raises(ValueError, match="rows and columns of the pattern"):
        pb.sparse.sampled_matmul(pb.ones((2, 3)), pb.ones((3, 3)), eye)
