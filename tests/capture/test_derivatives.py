"""How derivatives read, and `derive` on more than elementwise functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb


@pytest.mark.parametrize(
    ("function", "order", "text"),
    [
        (lambda x: x * x, 1, "2 * x"),
        (lambda x: x**3, 1, "3 * x**2"),
        (lambda x: x**3, 2, "6 * x"),
        (lambda x: pb.sin(x), 2, "-sin(x)"),
        (lambda x: pb.exp(2 * x), 1, "2 * exp(2 * x)"),
        (lambda x: pb.log(x).sum(), 1, "1 / x"),
        (lambda x: x.detach() * x, 1, "detach(x)"),
    ],
)
def test_a_derivative_prints_as_one_would_write_it(function, order, text):
    x = pb.variable(np.array([1.0, 2.0]), "x")
    y = function(x)
    for _ in range(order):
        y = pb.derive(y, x)
    assert str(y) == text


def test_printing_keeps_the_order_of_operations():
    x, y = pb.variable(1.0, "x"), pb.variable(1.0, "y")
    assert str(x - (y - x) / (x * y) + (-x) ** y) == "x - (y - x) / (x * y) + (-x)**y"


def test_a_heavily_shared_expression_prints_briefly():
    y = pb.variable(1.0, "x")
    for _ in range(500):
        y = y * pb.sin(y)
    assert len(str(y)) < 10_000


FUNCTIONS = {
    "layer norm": lambda x: pb.nn.layer_norm(x, (4,)) * x,
    "cross-entropy": lambda x: pb.nn.cross_entropy(x, pb.tensor([0, 3, 1])),
    "softmax and gelu": lambda x: pb.nn.gelu(pb.nn.softmax(x, axis=0) * x),
    "indexing": lambda x: x[[0, 0, 2], 1:] ** 3,
    "scan": lambda x: pb.scan(lambda h, row: (pb.tanh(h + row), h), x[0], x)[0],
    "solve": lambda x: pb.linalg.solve(x @ x.T + pb.eye(3), x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_two_derivatives_match_differences_and_survive_a_file(rng, name, tmp_path):
    data = rng.standard_normal((3, 4))
    x = pb.variable(data, "x")
    y = FUNCTIONS[name](x)
    first = pb.derive(y, x) * data
    pb.save_graph(tmp_path / "f.graph", {"y": y, "first": first, "second": pb.derive(first, x)})
    loaded = pb.load_graph(tmp_path / "f.graph")
    direction, sums = rng.standard_normal(data.shape), []
    for step in (1e-6, -1e-6):
        x.set(data + step * direction)
        sums.append(np.array([y.evaluate().sum(), first.evaluate().sum()]))
    slopes = [loaded["first"].evaluate() / data, loaded["second"].evaluate()]
    assert_allclose(
        [np.vdot(slope, direction) for slope in slopes], (sums[0] - sums[1]) / 2e-6, rtol=1e-5
    )


def test_an_inner_expression_and_its_variable_at_once():
    x = pb.variable(np.array(2.0), "x")
    inner = x * 3
    by_inner, by_x = pb.derive(inner * inner + x, [inner, x])
    assert pb.evaluate([by_inner, by_x, pb.derive(by_inner, inner)]) == [12, 37, 2]


def test_an_equal_expression_is_not_the_same_one():
    x = pb.variable(np.array(2.0), "x")
    assert pb.derive(pb.sin(x) * 2, pb.sin(x)).evaluate() == 0


def test_mistakes_are_explained():
    x = pb.variable([1.0], "x")
    with pytest.raises(TypeError, match=r"pb\.variable"):
        pb.derive(x, pb.ones(1))
    with pytest.raises(TypeError, match="evaluate"):
        bool(x > 0)
    with pytest.warns(UserWarning, match="another variable named 'x'"):
        pb.derive(x * 2, pb.variable([1.0], "x"))
    with pytest.raises(ValueError, match="shape"):
        x.set([1.0, 2.0])


def test_a_large_evaluation_plans_once(rng):
    data = rng.random(200_000)
    x = pb.variable(data, "x")
    slope = pb.derive(pb.sin(x) * x, x)
    first = slope.evaluate()
    before = pb.kernel_stats()["compiled"]
    x.set(data + 1)
    assert_allclose(slope.evaluate(), np.sin(data + 1) + (data + 1) * np.cos(data + 1), atol=1e-12)
    assert_allclose(first, np.sin(data) + data * np.cos(data), atol=1e-12)
    assert pb.kernel_stats()["compiled"] == before
