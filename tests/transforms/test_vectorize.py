import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.modes import switched


def test_axes_nest_like_the_arguments(rng):
    a, b, c = rng.standard_normal((3, 4)), rng.standard_normal(3), rng.standard_normal(4)

    def f(p, name, *, shift):
        return {name: p["a"] * p["b"] + shift, "same": p["b"].sum(), "one": 1.0}

    mapped = pb.vmap(f, ({"b": None, "a": -1}, None), {"y": 1, "same": None, "one": 0})
    result = mapped({"a": a, "b": pb.tensor(b)}, "y", shift=c)
    assert_allclose(result["y"].numpy(), a * b[:, None] + c)
    assert_allclose(result["same"].numpy(), b.sum())
    assert result["one"].tolist() == [1] * 4


def test_it_is_not_a_loop():
    def count_operations(size):
        calls = []
        with switched(observer=lambda call, operands, results: calls.append(call)):
            pb.vmap(pb.grad(lambda x: pb.tanh(x @ pb.ones((3, 3))).max()))(np.ones((size, 3)))
        return len(calls)

    assert count_operations(50) == count_operations(5)


@pytest.mark.parametrize("size", [0, 1, 4])
def test_per_sample_gradients(rng, size):
    w, x, y = rng.standard_normal(3), rng.standard_normal((size, 3)), rng.standard_normal(size)
    found = pb.vmap(pb.grad(lambda w, x, y: (w @ x - y) ** 2), (None, 0, 0))(w, x, y)
    assert_allclose(found.numpy(), 2 * (x @ w - y)[:, None] * x)


def test_writes_into_an_element_leave_the_argument_alone():
    def f(row, at):
        row[at] = 5.0
        return row

    x = pb.zeros((2, 2))
    assert pb.vmap(f)(x, pb.tensor([1, 0])).tolist() == [[0, 5], [5, 0]]
    assert not x.any()


def test_gradients_stop_where_the_function_stops_them():
    w = pb.tensor(3.0, requires_grad=True)

    def f(x):
        with pb.no_grad():
            fixed = w * x
        return fixed + w.detach() * x + w * x

    assert pb.vmap(f)(pb.ones(2)).backward()[w].item() == 2


def test_a_shared_write_is_made_once_and_a_batched_one_is_refused():
    count, last = pb.tensor(0), pb.tensor(0.0)
    pb.vmap(lambda x: count.set(count + 1))(pb.ones(3))
    with pytest.raises(RuntimeError, match="differs between the elements"):
        pb.vmap(lambda x: (count.set(count + 1), last.set(x)))(pb.ones(3))
    assert (count.item(), last.item()) == (1, 0)


def noisy(x):
    return x * pb.random.uniform(())


@pytest.mark.parametrize(
    "f",
    [
        noisy,
        pb.checkpoint(noisy),
        lambda x: pb.scan(lambda carry, _: (noisy(carry), None), x, length=2)[0],
        lambda x: pb.cond(pb.tensor(True), noisy, pb.negative, x),
        lambda x: pb.cond(x < 0, pb.negative, noisy, x),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile])
def test_each_element_draws_afresh_and_its_gradient_sees_that_draw(f, wrap):
    pb.seed(0)
    mapped = wrap(pb.vmap(pb.vmap(pb.value_and_grad(f))))
    values, slopes = zip(*(mapped(pb.ones((2, 3))) for _ in range(3)), strict=True)
    assert np.unique(values).size == 18
    assert_allclose(slopes, values, rtol=1e-6)


def test_a_batch_of_sparse_matrices_with_one_pattern(rng):
    dense = rng.standard_normal((4, 2, 3)) * [[1, 0, 1], [0, 1, 0]]
    x = rng.standard_normal((4, 3))
    gradient = pb.grad(lambda a, x: (a @ x).square().sum() / 2)
    found = pb.vmap(gradient)(pb.sparse.from_dense(dense), x)
    expected = (dense @ x[..., None]) * x[:, None] * (dense != 0)
    assert_allclose(found.to_dense().numpy(), expected)
    dense[0, 0, 0] = 0
    with pytest.raises(ValueError, match="share one pattern"):
        pb.vmap(gradient)(pb.sparse.from_dense(dense), x)


def test_axis_size_alone():
    assert_array_equal(pb.vmap(lambda: pb.arange(2), axis_size=3)(), [[0, 1]] * 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pb.vmap(pb.add)(x, x[1:]), ValueError, r"one size, got \[3, 2\]"),
        (lambda x: pb.vmap(pb.add)(x, 1.0), ValueError, "scalar has no axis"),
        (lambda x: pb.vmap(pb.add, (0,))(x, x), TypeError, "in_axes must have a tuple of 2"),
        (lambda x: pb.vmap(pb.sin, "0")(x), TypeError, "integer or None"),
        (lambda x: pb.vmap(pb.sin, 1)(x), ValueError, "out of range"),
        (lambda x: pb.vmap(pb.sin, None)(x), ValueError, "no argument is mapped"),
        (lambda x: pb.vmap(pb.sin, 0, None)(x), ValueError, "out_axes is None"),
        (lambda x: pb.vmap(lambda x: x if x > 0 else -x)(x), pb.CompileError, "pb.cond"),
        (lambda x: pb.vmap(lambda x: "text")(x), TypeError, "got a str"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(pb.ones(3))


def test_backward_inside_is_refused():
    w = pb.ones((), requires_grad=True)
    with pytest.raises(RuntimeError, match=r"Use pb\.grad"):
        pb.vmap(lambda x: (w * x).backward()[w])(pb.ones(3))
    assert w.grad is None
