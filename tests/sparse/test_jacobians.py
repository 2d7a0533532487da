import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.modes import switched

RING = pb.sparse.from_dense(np.eye(12) + 2 * np.roll(np.eye(12), 1, 1))
ORDER = np.array([3, 3, 0, 11, -2])


def residual(u):
    around = pb.pad(u, 1)
    neighbours = around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:]
    return 4 * u - neighbours + pb.exp(u)


def passes_of(f, x):
    """The Jacobian, and the most copies of x or of f(x) that any float result held."""
    sizes = []

    def note(call, operands, results):
        sizes.extend(spec.shape[0] for spec in call.results if spec.ndim == x.ndim + 1)

    with switched(observer=note):
        return pb.sparse.jacobian(f, x), max(sizes)


def test_a_five_point_stencil_takes_few_passes(rng):
    u = rng.random((300, 300))
    found, passes = passes_of(residual, u)
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(300, 300))
    expected = scipy.sparse.kronsum(line, line) + scipy.sparse.diags_array(np.exp(u).ravel())
    assert 5 <= passes <= 10
    assert found.nnz == 5 * 300**2 - 4 * 300
    assert abs(found.to_scipy() - expected).max() < 1e-14


@pytest.mark.parametrize(
    "f",
    [lambda x: pb.concat([x * x, x.sum()[None]]), lambda x: x[1:] * x[0]],
    ids=["row", "column"],
)
def test_one_dense_line_takes_two_passes(f):
    assert passes_of(f, pb.ones(50))[1] == 2


def written(x):
    y = x * x
    y[2:5] = x[:3]
    y[ORDER] = x[5:10]
    return y


@pb.custom_vjp
def shifted(x):
    return pb.roll(x.detach(), 1)


shifted.defvjp(lambda x: (shifted(x), None), lambda saved, g: (pb.roll(g, -1),))

KERNEL = np.arange(1.0, 9.0).reshape(2, 2, 2)
EXACT = {
    "broadcast": lambda x: x[:3, None] * x[3:7],
    "movement": lambda x: pb.concat([*pb.split(x.reshape(3, 4).T, 2)[::-1]])[::-1],
    "gather": lambda x: x[ORDER] * x[pb.arange(5) * 2],
    "writes": written,
    "segments": lambda x: pb.segment_sum(x * x, np.arange(12) % 5, 5),
    "reductions": lambda x: x.reshape(2, 3, 2).sum((0, 2)) * x[:6].reshape(3, 2).prod(1),
    "matmul": lambda x: x[:8].reshape(2, 2, 2) @ x[8:].reshape(2, 2),
    "softmax": lambda x: pb.nn.softmax(x.reshape(3, 4)),
    "norm": lambda x: pb.nn.layer_norm(x.reshape(3, 4), 4),
    "convolution": lambda x: pb.convolution(x.reshape(1, 6, 2), KERNEL, stride=2, padding=1),
    "transposed": lambda x: pb.convolution_transpose(x.reshape(1, 6, 2), KERNEL, stride=3),
    "sparse product": lambda x: RING.mT @ (x * x),
    "sparse values": lambda x: RING.with_values(pb.concat([x, x])) @ np.ones((12, 2)),
    "sampled": lambda x: pb.sparse.sampled_matmul(x[:, None], x[None], RING).values,
    "sparse softmax": lambda x: pb.sparse.softmax(RING * x).values,
    "sparse sums": lambda x: (RING * x).sum(1),
    "determinants": lambda x: pb.linalg.det(x.reshape(3, 2, 2)),
    "detached": lambda x: x[1:] + 0 * x[:-1].detach(),
    "constant": lambda x: pb.ones(3, pb.float64),
    "checkpoint": pb.checkpoint(lambda x: x[1:] * x[:-1]),
    "custom_vjp": lambda x: shifted(x * x),
    "scan": lambda x: pb.scan(lambda c, at: (c * x[at], c), x[0], np.arange(1, 5), reverse=True)[1],
    "scan of slices": lambda x: pb.scan(
        lambda c, row: (row, c * row), 1 + x[:3] * 0, x.reshape(4, 3)
    )[1],
    "vmap": lambda x: pb.vmap(lambda row: row @ row)(x.reshape(4, 3)),
    "hessian": pb.grad(lambda x: ((x[1:] - x[:-1]) ** 4).sum()),
}
WIDER = {
    "cond": lambda x: pb.cond(x[0] > 0, lambda: x[:6], lambda: x[6:]),
    "indices from x": lambda x: x[pb.argsort(x)[:3]],
    "sort": lambda x: pb.sort(x.reshape(3, 4), axis=0),
    "cumulative": lambda x: pb.cumulative_sum(x.reshape(3, 4), axis=0),
    "fft": lambda x: pb.abs(pb.fft.rfft(x.reshape(2, 6))),
    "solve": lambda x: pb.sparse.solve(RING, x),
}


def differences(f, x):
    steps = 1e-6 * np.eye(x.size)
    columns = [(f(pb.tensor(x + step)) - f(pb.tensor(x - step))).flatten() for step in steps]
    return np.stack(columns, 1) / 2e-6


@pytest.mark.parametrize("name", EXACT | WIDER)
def test_pattern_and_values(rng, name):
    f, x = (EXACT | WIDER)[name], rng.random(12) + 0.5
    found, expected = pb.sparse.jacobian(f, x), differences(f, x)
    assert_allclose(found.to_dense().numpy(), expected, atol=1e-6)
    if name in EXACT:
        assert found.nnz == np.count_nonzero(expected)


def test_compiled_it_follows_the_point_and_the_indices(rng):
    order = pb.tensor([0, 1])
    f = pb.compile(lambda x: pb.sparse.jacobian(lambda x: x[order] ** 2, x))
    for _ in range(3):
        x = rng.random(3)
        assert_allclose(f(pb.tensor(x)).to_dense().numpy(), np.diag(2 * x)[:2])
    assert f.recordings == 1
    order.set([2, 0])
    assert_allclose(f(pb.tensor(x)).to_dense().numpy(), np.diag(2 * x)[[2, 0]])


def test_it_is_differentiable_and_can_be_batched(rng):
    x = rng.random((2, 4))
    total = pb.grad(lambda x: pb.sparse.jacobian(lambda x: x**3, x).sum())
    assert_allclose(pb.vmap(total)(x).numpy(), 6 * x)


def test_a_given_pattern_lets_the_function_read_values():
    found = pb.sparse.jacobian(lambda x: x * x[1].item(), [1.0, 3.0], pattern=pb.sparse.eye(2))
    assert_array_equal(found.values, [3, 3])
    with pytest.raises(ValueError, match=r"pattern of shape \(2, 2\)"):
        pb.sparse.jacobian(pb.sin, [1.0, 3.0], pattern=pb.sparse.eye(3))


@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(12, 5), (3, 12)])
def test_a_pattern_that_lacks_any_one_entry_is_refused(shape, dtype, wrap, rng):
    dense = (rng.uniform(1, 2, shape) * (rng.random(shape) < 0.5)).astype(dtype)
    x, locations = pb.tensor(np.zeros(shape[1], dtype)), np.argwhere(dense)

    def values(kept, **options):
        pattern = pb.sparse.from_dense(dense, kept)
        return wrap(
            lambda x: pb.sparse.jacobian(lambda x: dense @ pb.sin(x), x, pattern=pattern, **options)
        )(x).values

    assert_allclose(values(locations), dense[dense != 0], rtol=1e-6)
    for at in range(0, len(locations), 8 if wrap is pb.compile else 1):
        with pytest.raises(ValueError, match="the pattern lacks an entry"):
            values(np.delete(locations, at, 0))
    assert values(locations[1:], check_pattern=False).size == len(locations) - 1


def test_rounding_is_not_taken_for_a_missing_entry(rng):
    def f(x):
        return pb.concat([x * x, pb.nn.softmax(x).sum()[None]])

    x = rng.standard_normal(30).astype(np.float32)
    found = pb.sparse.jacobian(f, x, pattern=pb.sparse.from_dense(np.eye(31, 30)))
    assert_allclose(found.values, 2 * x, rtol=1e-6)


def test_a_compiled_gradient_through_a_lacking_pattern_is_refused():
    def total(x):
        return pb.sparse.jacobian(lambda x: x * x[::-1], x, pattern=pattern).values.sum()

    pattern = pb.sparse.eye(2)
    with pytest.raises(ValueError, match="the pattern lacks an entry"):
        pb.compile(pb.grad(total))(pb.ones(2))


def test_on_any_device(device):
    x, order = pb.tensor([1.0, 2.0, 3.0], device=device), pb.tensor([2, 0], device=device)
    found = pb.sparse.jacobian(lambda x: x[order] * x[1], x)
    assert (str(found.device), found.to_dense().tolist()) == (device, [[0, 3, 2], [2, 1, 0]])


def test_complex_values():
    z = np.array([1 + 2j, 3 - 1j])
    found = pb.sparse.jacobian(lambda z: (z * z).sum(), z, holomorphic=True)
    assert_allclose(found.values.numpy(), 2 * z)
    with pytest.raises(TypeError, match="holomorphic"):
        pb.sparse.jacobian(pb.conj, z)


def test_a_large_dense_jacobian_is_refused_with_its_cause():
    with pytest.raises(ValueError, match=r"not sparse\. subtract"):
        pb.sparse.jacobian(lambda x: x - x.mean(), pb.ones(20_000))


def test_several_results_are_refused():
    with pytest.raises(TypeError, match="one dense tensor, got a tuple"):
        pb.sparse.jacobian(lambda x: (x, x), pb.ones(2))


def test_a_mapped_branch_stays_sparse():
    def f(x):
        return pb.vmap(lambda u, at: pb.cond(u > 0, lambda: u * x[at], lambda: u))(x, pb.arange(3))

    jacobian = pb.sparse.jacobian(f, pb.tensor([-1.0, 2.0, 3.0]))
    assert jacobian.values.tolist() == [1, 4, 6]
