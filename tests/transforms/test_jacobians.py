import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen_hess

import pullback as pb


@pytest.mark.parametrize("shape", [(2, 5), (5, 2), (0, 3), (3, 0)])
def test_wide_and_tall(rng, shape):
    matrix, x = rng.standard_normal(shape), rng.standard_normal(shape[1])
    found = pb.jacobian(lambda x: pb.tanh(matrix @ x))(x)
    assert_allclose(found.numpy(), (1 - np.tanh(matrix @ x) ** 2)[:, None] * matrix)


@pytest.mark.parametrize("repeats", [1, 9])
def test_blocks_nest_by_result_and_then_by_argument(rng, repeats):
    def f(p, scale):
        return {"y": pb.extend(p["w"] @ p["x"] * scale, [repeats]), "z": [scale**2]}, "aux"

    w, x = rng.standard_normal((2, 3)), rng.standard_normal(3)
    blocks, aux = pb.jacobian(f, (0, 1), has_aux=True)({"w": w, "x": x}, np.array(2.0))
    by_p, by_scale = blocks["y"]
    assert_allclose(by_p["w"][-1].numpy(), 2 * np.eye(2)[:, :, None] * x)
    assert_allclose(by_p["x"][-1].numpy(), 2 * w)
    assert_allclose(by_scale[-1].numpy(), w @ x)
    assert (blocks["z"][0][0]["x"].tolist(), blocks["z"][0][1].item(), aux) == ([0] * 3, 4, "aux")


def test_the_hessian_at_a_minimum():
    assert pb.hessian(lambda x: (pb.sqrt(x) - 2) ** 2)(4.0).item() == 0.125


@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile])
def test_rosenbrock(rng, wrap):
    def f(x):
        return pb.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    x = rng.standard_normal(5)
    assert_allclose(wrap(pb.hessian(f))(pb.tensor(x)).numpy(), rosen_hess(x), atol=1e-10)


def test_complex_conventions():
    z, x = np.array([1 + 2j, 3 - 1j]), np.array([0.5, 2.0])
    for f in (lambda z: z**3, lambda z: pb.concat([z**3, z])):
        assert_allclose(pb.jacobian(f, holomorphic=True)(z).numpy()[:2], np.diag(3 * z**2))
    assert_allclose(pb.hessian(lambda z: (z**3).sum(), holomorphic=True)(z).numpy(), np.diag(6 * z))
    assert_allclose(pb.jacobian(lambda x: pb.exp(1j * x).sum())(x).numpy(), 1j * np.exp(1j * x))
    squares = pb.jacobian(lambda z: pb.concat([pb.abs(z) ** 2, z.imag]))(z)
    assert_allclose(squares.numpy(), np.vstack([np.diag(2 * z), 1j * np.eye(2)]))


def test_a_sparse_argument_gives_a_block_by_its_values():
    matrix = pb.sparse.from_dense([[1.0, 0], [2.0, 3.0]])
    assert pb.jacobian(lambda a: a @ [5.0, 7.0])(matrix).tolist() == [[5, 0, 0], [0, 5, 7]]


@pytest.mark.parametrize("wrap", [lambda f: f, pb.checkpoint])
def test_all_rows_see_one_random_draw(wrap):
    def f(x):
        y = wrap(lambda x: x * pb.random.normal(3))(x)
        return y, y

    slopes, value = pb.jacobian(f, has_aux=True)(pb.ones(3))
    assert_allclose(slopes.numpy(), np.diag(value.numpy()))


@pytest.mark.parametrize(
    ("f", "x", "options", "message"),
    [
        (pb.conj, 1j, {}, "only if it is holomorphic"),
        (pb.abs, 1j, {"holomorphic": True}, "must be complex"),
        (lambda x: (x, x > 0), 1.0, {}, "bool result has no derivative"),
    ],
)
def test_a_jacobian_that_does_not_exist(f, x, options, message):
    with pytest.raises(TypeError, match=message):
        pb.jacobian(f, **options)(x)
