import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb


def recurrent(w, state, xs, reverse=False):
    def step(carry, x):
        hidden = pb.tanh(w @ carry["hidden"] + x)
        return {"count": carry["count"] + 1, "hidden": hidden}, (hidden * x, carry["count"])

    return pb.scan(step, {"hidden": state, "count": 0}, xs, reverse=reverse)


@pytest.mark.parametrize("length", [0, 1, 5, 261])
@pytest.mark.parametrize("reverse", [False, True])
def test_it_equals_a_loop(rng, length, reverse):
    w, hidden, xs = rng.random((2, 2)), rng.random(2), rng.random((length, 2))
    carry, (ys, counts) = recurrent(w, hidden, xs, reverse)
    for count, at in enumerate(range(length)[:: -1 if reverse else 1]):
        hidden = np.tanh(w @ hidden + xs[at])
        assert_allclose(ys[at].numpy(), hidden * xs[at])
        assert counts[at].item() == count
    assert_allclose(carry["hidden"].numpy(), hidden)
    assert (ys.shape, carry["count"].item()) == ((length, 2), length)


@pytest.mark.parametrize(("unit", "reverse"), [(1, False), (1 + 0.5j, True)])
def test_gradients(rng, unit, reverse):
    arguments = [unit * rng.random(shape) / 2 for shape in [(2, 2), 2, (3, 2)]]
    pb.testing.check_grads(lambda *args: recurrent(*args, reverse), arguments, order=2)


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0)])
def test_a_batch_equals_a_loop(rng, axes):
    def f(*args):
        carry, (ys, _) = recurrent(*args)
        return carry["hidden"].sum() + ys.sum()

    batches = [rng.random((2, *shape)) for shape in [(2, 2), (2,), (3, 2)]]

    def element(at):
        return [x[at if axis == 0 else 0] for x, axis in zip(batches, axes, strict=True)]

    found = pb.vmap(pb.grad(f), axes)(*element(slice(None)))
    assert_allclose(found.numpy(), [pb.grad(f)(*element(at)).numpy() for at in range(2)])


def test_a_gradient_finds_its_way_through_several_carries():
    def f(x):
        return pb.scan(lambda c, _: ((c[0], 2 * c[0], 3 * c[1]), None), (x, 0.0, 0.0), length=2)

    assert pb.grad(lambda x: f(x)[0][2])(1.0).item() == 6


def test_a_half_precision_gradient_is_summed_in_float32():
    def f(w):
        return pb.scan(lambda carry, x: (carry, w * x), None, pb.ones(400, pb.bfloat16))[1].sum()

    assert pb.grad(f)(pb.ones((), pb.bfloat16)).item() == 400


def test_a_long_loop_is_not_unrolled():
    def steps(length):
        f = pb.compile(pb.grad(lambda x: pb.scan(lambda c, _: (c * x, None), x, length=length)[0]))
        assert_allclose(f(pb.tensor(1.0)).item(), length + 1)
        return f.explain().count("\n")

    assert steps(500) == steps(5)


def test_writes_and_draws_are_made_at_every_step():
    total, weight = pb.tensor(0.0), pb.tensor(2.0, requires_grad=True)
    seen = pb.tensor(0.0)

    def step(carry, x):
        nonlocal total
        total += weight * x
        seen.set(seen + weight)
        return carry, pb.random.uniform(())

    pb.seed(3)
    _, draws = pb.scan(step, None, pb.tensor([1.0, 2.0, 3.0]))
    after = pb.random.uniform(()).item()
    pb.seed(3)
    assert [*draws.tolist(), after] == [pb.random.uniform(()).item() for _ in range(4)]
    assert (total.item(), seen.item(), seen.requires_grad) == (12, 6, False)
    assert total.backward()[weight].item() == 6


def test_a_python_number_takes_the_dtype_that_it_meets():
    total, _ = pb.scan(lambda total, x: (total + x, None), 0.1, np.zeros(2))
    assert (total.dtype, total.item()) == (pb.float64, 0.1)


def test_sparse_carries_slices_and_outputs():
    matrix = pb.sparse.from_dense([[0, 1.0], [2.0, 0]])
    last, each = pb.scan(lambda a, b: (2 * a, b * a.sum()), matrix, pb.sparse.stack([matrix] * 2))
    assert (last.values.tolist(), each.values.tolist()) == ([4, 8], [3, 6, 6, 12])
    with pytest.raises(ValueError, match="another sparse pattern"):
        pb.scan(lambda a, _: (pb.sparse.eye(2), None), matrix, length=1)


def test_a_compiled_loop_reads_a_captured_array_anew():
    rates = np.ones(2, np.float32)
    f = pb.compile(lambda x: pb.scan(lambda x, _: (x * rates, None), x, length=2)[0])
    for rate in (1, 2, 3):
        rates[:] = rate
        assert f(pb.ones(2)).tolist() == [rate**2] * 2


@pytest.mark.parametrize(
    ("step", "options", "error", "message"),
    [
        (lambda c, x: c, {"length": 1}, TypeError, "must return a pair"),
        (lambda c, x: (c.sum(), x), {"length": 1}, TypeError, "keep its shapes"),
        (lambda c, x: ((c, c), x), {"length": 1}, TypeError, "the new carry"),
        (lambda c, x: (c, x), {}, ValueError, "one number of steps"),
        (lambda c, x: (c, x), {"length": -1}, ValueError, "one number of steps"),
        (lambda c, x: (c, x), {"xs": np.ones(2), "length": 3}, ValueError, r"got \[2, 3\]"),
        (lambda c, x: (c, x), {"xs": 3}, ValueError, "first axis"),
        (lambda c, x: (c, c[x]), {"xs": np.arange(3)}, IndexError, "out of range"),
    ],
)
def test_mistakes(step, options, error, message):
    with pytest.raises(error, match=message):
        pb.scan(step, pb.ones(2), **options)
