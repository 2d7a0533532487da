"""NumPy's functions on tensors give NumPy's values, and keep the gradient or raise."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core import tree

A = np.array([[4.0, 0.3, -1.0], [0.7, 6.0, 0.5], [1.2, -0.4, 9.0]])

PROGRAMS = {
    "operators": lambda a: A * a + np.float64(2) ** a - A @ a,
    "reductions": lambda a: (np.sum(a, 0), np.prod(a, 1, keepdims=True), np.amax(a), np.mean(a, 1)),
    "spreads": lambda a: (np.var(a, 1, ddof=1), np.std(a, out=None)),
    "ufunc methods": lambda a: (np.add.reduce(a), np.minimum.reduce(a, axis=1)),
    "running": lambda a: (np.cumsum(a), np.cumprod(a, 1), np.add.accumulate(a), np.diff(a, 2, 0)),
    "joins": lambda a: (np.concatenate([a, A], 1), np.hstack([a[0], 1.0]), np.vstack([a, a[0]])),
    "shapes": lambda a: (np.transpose(a), np.reshape(a, -1), np.roll(a, 1, 0), np.tile(a, 2)),
    "choices": lambda a: (np.where(a > 1, a, 0), np.clip(a, 0, 5), np.sort(a, None)),
    "loose forms": lambda a: (np.stack(a, 1), np.where(np.eye(3), a, 0), np.clip(a, max=5)),
    "line": lambda a: np.linspace(a[0], 1.0, 4),
    "padding": lambda a: (np.pad(a, 1, constant_values=2), np.pad(a, 2, mode="wrap")),
    "diagonals": lambda a: (np.trace(np.stack([a, a])), np.diagonal(a, 1), np.triu(a, 1)),
    "products": lambda a: (
        np.dot(a, a),
        np.outer(a, a[0]),
        np.einsum("ij,jk", a, A, optimize=True),
    ),
    "vectors": lambda a: (np.vdot(a, A), np.cross(a, A[::-1]), np.multiply.outer(a[0], a)),
    "systems": lambda a: (np.linalg.solve(a, a[0]), np.linalg.det(a), np.linalg.norm(a, 2)),
    "one triangle": lambda a: (np.linalg.cholesky(a), np.linalg.eigvalsh(a, "U")),
    "other triangle": lambda a: (np.linalg.cholesky(a, upper=True), np.linalg.eigh(a)),
    "pairs": lambda a: (np.subtract.outer(a[0], A), np.add.outer(A, a[0, 0]), np.inner(a, A)),
    "blocks": lambda a: (np.kron(a[:2], A), np.kron(A[0], a), np.linalg.multi_dot([a[0], A, a])),
    "more joins": lambda a: (np.append(a, A[0]), np.append(a, A, 1), np.column_stack([A[0], a])),
    "flips": lambda a: (np.fliplr(a), np.flipud(a), np.astype(a, np.complex128)),
    "polynomials": lambda a: (np.polyval(a[0], A), np.polyval([1, 2, 3], a)),
    "areas": lambda a: (np.trapezoid(a, dx=0.1), np.trapezoid(A, a[0], axis=0), np.trapezoid(a, A)),
    "fourier": lambda a: np.abs(np.fft.fftshift(np.fft.rfft(a, 5, 0))),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_numpy_code_runs_on_tensors_and_has_gradients(name):
    program = PROGRAMS[name]
    results = tree.flatten(program(pb.tensor(A, requires_grad=True)))[0]
    for result, expected in zip(results, tree.flatten(program(A))[0], strict=True):
        assert result.requires_grad
        assert_allclose(result.numpy(), expected, atol=1e-12, strict=True)
    pb.testing.check_grads(program, (A,))


@pytest.mark.parametrize(
    "name", [x for x in pb.special.__all__ if isinstance(getattr(scipy.special, x), np.ufunc)]
)
def test_scipys_special_functions_keep_the_gradient(name):
    ufunc = getattr(scipy.special, name)
    operands = [np.array([0.4, 0.7]), np.array([0.9, 0.2]), np.array([0.3, 0.6])][: ufunc.nin]
    result = ufunc(*(pb.tensor(each, requires_grad=True) for each in operands))
    assert result.requires_grad
    assert_allclose(result.numpy(), ufunc(*operands), strict=True)


def test_scipy_computes_what_is_special_and_complex():
    assert scipy.special.erf(pb.tensor(np.array(1j))) == scipy.special.erf(1j)


def test_the_order_of_a_norm_keeps_its_gradient():
    pb.testing.check_grads(lambda order: pb.linalg.norm(A[0], order), (np.array(2.5),))


def add_into_array(x):
    array = np.zeros(2, np.float32)
    array += x
    return array


@pytest.mark.parametrize(
    "function",
    [
        np.asarray,
        scipy.special.j0,
        np.real_if_close,
        add_into_array,
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.pad(x, 1, "reflect", reflect_type="odd"),
        lambda x: np.ravel(x, "K"),
        lambda x: np.sum(x, dtype=np.longdouble),
    ],
)
def test_what_would_drop_a_gradient_raises_and_otherwise_runs_in_numpy(function):
    values = np.float32([1, 8])
    with pytest.raises(TypeError, match=r"drop (its|the) gradient"):
        function(pb.tensor(values, requires_grad=True))
    with pytest.raises(TypeError, match=r"drop (its|the) gradient"):
        pb.vjp(function, values)
    assert_allclose(function(pb.tensor(values)), function(values), strict=True)
    with pb.no_grad():
        assert_allclose(function(pb.tensor(values, requires_grad=True)), function(values))


def test_questions_without_a_gradient_are_answered():
    x = pb.tensor([3.0, 1.0], requires_grad=True)
    assert (np.shape(x), np.ndim(x), np.argsort(x).tolist()) == ((2,), 1, [1, 0])
    assert np.allclose(x, [3, 1]) and np.array_equal(x, [3, 1])


def test_numpys_own_code_cannot_write_into_a_tensor():
    x = pb.ones(2)
    for write in [
        lambda: scipy.special.j0(x, out=x),
        lambda: scipy.special.j0.at(x, [0]),
        lambda: np.asarray(x).fill(5),
    ]:
        with pytest.raises((TypeError, ValueError)):
            write()
    assert x.tolist() == [1, 1]


def test_a_numpy_scalar_on_the_left_takes_the_tensors_dtype():
    x = pb.tensor([0.1])
    assert (np.float64(2) * x).dtype == pb.float32
    assert (np.float64(0.1) == x).item() == (x == np.float64(0.1)).item()


def test_an_array_on_the_left_gives_the_dtype_that_it_does_on_the_right():
    counts = pb.arange(1, 4)
    assert (np.arange(3) / counts).dtype == (counts / np.arange(1, 4)).dtype == pb.float32
    assert np.sqrt(counts).dtype == pb.float64


def test_numpy_code_is_compiled_and_mapped():
    def program(a):
        return np.sum(np.exp(-np.square(a)), axis=-1)

    for transformed in (pb.compile(program), pb.vmap(program)):
        assert_allclose(transformed(pb.tensor(A)).numpy(), program(A))
