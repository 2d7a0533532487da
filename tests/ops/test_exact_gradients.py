"""Small gradients to the last bit, and the corners that libraries get wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from tests.leaves import assert_same_floats, leaf

EXP = [20.085537, 2.7182817, 54.59815, 1.1618342]
INVERSE = [0.33333334, 1, 0.25, 6.6666665]
EXACT = {
    "log": (lambda x: x.log() + 1, [2.0986123, 1, 2.3862944, -0.89712], INVERSE),
    "exp": (lambda x: x.exp(), EXP, EXP),
    "exp squared": (
        lambda x: x.exp().square(),
        [403.4288, 7.3890557, 2980.9578, 1.3498588],
        [806.8576, 14.778111, 5961.9155, 2.6997175],
    ),
    "square": (lambda x: x.square(), [9, 1, 16, 0.0225], [6, 2, 8, 0.3]),
    "root of square": (lambda x: x.square().sqrt(), [3, 1, 4, 0.15], [1, 1, 1, 1]),
    "negative": (lambda x: -x, [-3, -1, -4, -0.15], [-1, -1, -1, -1]),
    "affine": (lambda x: pb.affine(x, 0.2, 1), [1.6, 1.2, 1.8, 1.03], [0.2] * 4),
    "divide into": (
        lambda x: pb.tensor(1.0, device=x.device) / x,
        INVERSE,
        [-0.11111111, -1, -0.0625, -44.444443],
    ),
    "divide by": (lambda x: x / pb.tensor(0.5, device=x.device), [6, 2, 8, 0.3], [2] * 4),
}


@pytest.mark.parametrize("copies", [1, 100_000], ids=["small", "large"])
@pytest.mark.parametrize("name", EXACT)
def test_unary_values_and_gradients_to_the_last_bit(device, name, copies):
    function, value, gradient = EXACT[name]
    x = leaf(np.tile([3, 1, 4, 0.15], copies), device)
    y = function(x)
    assert_same_floats(y, np.tile(value, copies))
    assert_same_floats(y.backward()[x], np.tile(gradient, copies))


def test_sine_and_cosine(device):
    x = leaf([3, 1, 4, 0.15], device)
    sine, cosine = np.sin([3, 1, 4, 0.15]), np.cos([3, 1, 4, 0.15])
    assert_allclose(x.sin().numpy(), sine, atol=1e-7)
    assert_allclose(x.cos().numpy(), cosine, atol=1e-7)
    assert_allclose(x.sin().backward()[x].numpy(), cosine, atol=1e-7)
    assert_allclose(x.cos().backward()[x].numpy(), -sine, atol=1e-7)


CORNERS = {
    "tied maximum": (lambda x: x.max(), [2, 2, 1], [0.5, 0.5, 0]),
    "product with a zero": (lambda x: x.prod(), [3, 0, 5], [0, 15, 0]),
    "product with two zeros": (lambda x: x.prod(), [0, 0, 5], [0, 0, 0]),
    "branch not taken": (lambda x: pb.where(x > 0, x.sqrt(), x), [-9, 0, 4], [1, 1, 0.25]),
    "kink": (lambda x: abs(x), [-2, 0, 2], [-1, 0, 1]),
    "spread of equal values": (lambda x: x.std(), [2, 2], [0, 0]),
    "powers of zero": (lambda x: x**0 + x**1 + x**2 + x**3, [0], [1]),
    "repeated index": (lambda x: x[[1, 1, 0]] * pb.tensor([2.0, 5.0, 7.0]), [0, 0, 0], [7, 7, 0]),
    "on a bound": (lambda x: x.clip(0, 1), [0, 1, 2], [1, 1, 0]),
    "tied pair": (lambda x: pb.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "steps": (lambda x: pb.floor(x) + pb.sign(x) + x.round(), [0, 0.5], [0, 0]),
    "entry left out": (lambda x: x.log()[1:], [0, 2], [0, 0.5]),
    "running product of zeros": (pb.cumulative_prod, [2, 0, 3, 0], [1, 8, 0, 0]),
    "list of entries": (lambda x: pb.tensor([x[1] * 3, 5.0, x[0]]), [1, 2], [1, 3]),
    "ends of a line": (lambda x: pb.linspace(x[0], x[1], 3)[1:], [0, 8], [0.5, 1.5]),
    "origin": (lambda x: pb.hypot(x[0], x[1]) + pb.atan2(x[0], x[1]), [0, 0], [0, 0]),
}


@pytest.mark.parametrize("name", CORNERS)
def test_gradient_in_a_corner(name):
    function, point, expected = CORNERS[name]
    x = leaf(point)
    assert_same_floats(function(x).backward()[x], expected)


def test_arange_does_not_drop_a_gradient():
    with pytest.raises(TypeError, match="would drop a gradient"):
        pb.arange(leaf(1), 5)


@pytest.mark.parametrize(
    ("function", "slope", "at", "seed"),
    [
        (pb.log, lambda x: 1 / x, 2.0**-17, 2.0**-10),
        (pb.reciprocal, lambda x: -(x**-2), 2.0**-9, 2.0**-10),
        (lambda x: x**-2, lambda x: -2 * x**-3, 2.0**-7, 2.0**-10),
        (pb.atan, lambda x: 1 / (1 + x * x), 300, 1024),
    ],
)
def test_a_slope_beyond_half_precision_still_gives_its_gradient(function, slope, at, seed, device):
    x = pb.tensor(at, pb.float16, device, requires_grad=True)
    assert_allclose(function(x).backward(seed)[x].item(), seed * slope(at), rtol=1e-3)


def symbolic_hessian(f):
    def at(point):
        x = pb.variable(point, "x")
        gradient = pb.derive(f(x), x)
        return pb.tensor(pb.stack([pb.derive(slope, x) for slope in gradient]).evaluate())

    return at


@pytest.mark.parametrize(
    "hessian",
    [
        pb.hessian,
        lambda f: pb.compile(pb.hessian(f)),
        lambda f: pb.hessian(pb.compile(f)),
        lambda f: pb.hessian(lambda x: pb.vmap(f)(x[None])[0]),
        symbolic_hessian,
    ],
)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: (abs(x) ** 2).sum(),
        lambda x: (abs(x) ** 2.0).sum(),
        lambda x: abs(pb.complex(x[0], x[1])).square(),
        lambda x: (abs(x) * abs(x)).sum(),
        lambda x: abs(z := pb.complex(x[0], x[1])) * abs(z),
        lambda x: (size := pb.linalg.norm(x)) * size,
        lambda x: pb.linalg.norm(x) ** 2,
        lambda x: pb.linalg.norm(x[None], "fro") ** 2,
    ],
)
def test_the_square_of_abs_or_a_norm_is_smooth_at_zero(hessian, f):
    for point in [0.0, 0.0], [3.0, -4.0]:
        assert_allclose(hessian(f)(pb.tensor(point)).numpy(), 2 * np.eye(2), atol=1e-6)


@pytest.mark.parametrize("run", [lambda f: f, pb.compile])
def test_the_square_of_abs_respects_where_gradients_stop(run):
    def stopped(x):
        with pb.no_grad():
            size = abs(x)
        return size**2 + abs(x).detach() ** 2 + x

    x = pb.tensor(-3.0)
    assert run(pb.grad(stopped))(x).item() == pb.grad(run(stopped))(x).item() == 1
    assert run(lambda x: pb.grad(pb.square)(abs(x)))(leaf(-3)).item() == 6


@pytest.mark.parametrize("run", [lambda f: f, pb.compile])
def test_a_product_of_unlike_sizes_is_no_square(run):
    def products(x, y):
        before = abs(x)
        x = x.copy()
        x += 1
        return before * abs(x) + abs(x) * abs(y) + abs(y) * abs(y.detach())

    x, y = pb.tensor(-3.0), pb.tensor(5.0)
    for f in run(pb.value_and_grad(products, (0, 1))), pb.value_and_grad(run(products), (0, 1)):
        value, gradients = f(x, y)
        assert [each.item() for each in (value, *gradients)] == [41, -10, 7]


def test_deriving_by_a_result_of_abs():
    def by_size(x):
        size = abs(x)
        return pb.derive(size**2, size)

    assert by_size(pb.variable(-3.0, "x")).evaluate() == 6
    with pytest.raises(pb.CompileError, match="result of abs"):
        pb.compile(by_size)(pb.tensor(-3.0))


@pytest.mark.parametrize("run", [lambda f: f, pb.compile])
def test_infinite_entries_share_the_gradient_of_logsumexp(run):
    x = pb.tensor([[np.inf, 1, -np.inf], [np.inf, 0, np.inf], [2, 2, -np.inf]])
    gradient = run(pb.grad(lambda x: pb.logsumexp(x, 1).sum()))(x)
    assert gradient.tolist() == [[1, 0, 0], [0.5, 0, 0.5], [0.5, 0.5, 0]]
    edges = pb.tensor([[np.inf, 0], [-np.inf, -np.inf], [np.nan, np.inf]])
    assert_allclose(run(pb.logsumexp)(edges, 1).numpy(), [np.inf, -np.inf, np.nan])
