"""Variables that take values of other sizes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb


def test_expressions_and_derivatives_follow_the_sizes(rng):
    x = pb.variable(np.ones((4, 3)), "x", free_axes=0)
    y = pb.variable(np.ones(4), "y", free_axes=0)
    w = pb.variable(rng.random(3), "w")
    loss = ((x @ w - y) ** 2).mean()
    gradient, ramp = pb.derive(loss, w), pb.arange(x.shape[0])
    function = pb.lambdify([x, y, w], loss)
    for count in (7, 1, 3, 4):
        a, b, c = rng.random((count, 3)), rng.random(count), w.evaluate()
        x.set(a), y.set(b)
        assert_allclose(gradient.evaluate(), 2 * a.T @ (a @ c - b) / count)
        assert ramp.evaluate().tolist() == list(range(count))
        assert_allclose(function(a[:2], b[:2], c).item(), np.mean((a[:2] @ c - b[:2]) ** 2))
    assert "x @ w" in str(loss)


def test_sizes_that_do_not_fit_are_explained():
    x, y = (pb.variable(np.ones((4, 3)), name, free_axes=0) for name in "xy")
    total, head = x + y, x[:6]
    with pytest.raises(ValueError, match=r"variable's shape \(n\d+, 3\), got \(4, 2\)"):
        x.set(np.ones((4, 2)))
    x.set(np.ones((5, 3)))
    with pytest.raises(ValueError, match="shapes must broadcast"):
        total.evaluate()
    x.set(np.ones((9, 3)))
    with pytest.raises(ValueError, match="was built for sizes where"):
        head.evaluate()
    with pytest.raises(ValueError, match="2 or more elements"):
        pb.variable([1.0], "z", free_axes=0)


def test_a_derivative_that_relied_on_equal_sizes_is_refused_for_others():
    x, y, z = (pb.variable(np.ones(4), name, free_axes=0) for name in "xyz")
    slopes = pb.derive((x[:4] ** 2).sum(), x), pb.derive(pb.sin(y * z).sum(), y)
    x.set(np.ones(6)), y.set(np.ones(1))
    for slope in slopes:
        with pytest.raises(ValueError, match="was built for sizes where"):
            slope.evaluate()


def test_a_graph_file_has_the_present_sizes(tmp_path):
    x = pb.variable([1.0, 2.0], "x", free_axes=0)
    mean = x.mean()
    x.set([1.0, 2.0, 6.0])
    pb.save_graph(tmp_path / "mean.graph", {"mean": mean})
    assert pb.load_graph(tmp_path / "mean.graph")["mean"].evaluate() == 3
