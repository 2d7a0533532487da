"""`while_loop`, `fori_loop`, and what gradients through any loop store and compute."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.autodiff.trace import Trace
from pullback.compiler.simplify import simplified
from pullback.core import tree
from pullback.core.calls import use_kernels
from pullback.core.control import Looping, calls_within
from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.primitive import Primitive


def graph_of(f, *args):
    """The graph that a plan for `f` is made from."""
    specs = [spec_of(pb.asarray(x)) for x in args]
    trace = Trace("test", lambda *xs: tree.flatten(f(*xs))[0], specs)
    return simplified(trace.graph(), lambda call: call.primitive.name == "custom_vjp")


def loops_of(f, *args):
    calls = [op.call for op in graph_of(f, *args).ops]
    return [call.params["loop"] for call in calls if isinstance(call.primitive, Looping)]


def stacked_shapes(loop):
    return sorted(node.spec.shape for node in loop.body.outputs[loop.carried :])


def names_in(loop):
    return [call.primitive.name for call in calls_within([op.call for op in loop.body.ops])]


def grown(a, limit=10.0, checkpoints=None):
    """The first power of `a` that reaches `limit`."""
    return pb.while_loop(lambda x: x < limit, lambda x: a * x, a, checkpoints=checkpoints)


@pytest.mark.parametrize("checkpoints", [None, 9])
def test_one_recording_serves_any_number_of_steps(checkpoints, device):
    f = pb.compile(pb.value_and_grad(lambda a: grown(a, checkpoints=checkpoints)))
    for a, power in [(11.0, 1), (2.0, 4), (1.1, 25)]:
        value, slope = f(pb.tensor(a, pb.float64, device))
        assert_allclose([value.item(), slope.item()], [a**power, power * a ** (power - 1)])
    assert f.recordings == 1


def test_each_element_stops_by_itself(device):
    a, powers = np.array([11.0, 2.0, 1.5]), np.array([1, 4, 6])
    slopes = pb.vmap(pb.grad(grown))(pb.tensor(a, device=device))
    assert_allclose(slopes.tolist(), powers * a ** (powers - 1))


def test_third_derivatives_and_a_batch_of_batches():
    with use_kernels("twin"):
        assert_allclose(pb.grad(pb.grad(pb.grad(grown)))(np.array(2.0)), 4 * 3 * 2 * 2.0)
        slopes = pb.vmap(pb.vmap(pb.grad(grown)))(np.array([[11.0, 2.0], [3.0, 4.0]]))
        assert slopes.tolist() == [[1, 32], [27, 8]]
        assert pb.vmap(pb.grad(grown))(pb.zeros(0)).shape == (0,)


@use_kernels("twin")
def test_a_finished_element_raises_nothing_and_spoils_no_gradient():
    def walk(weights, count):
        def step(at, x):  # One more step would take the root of -1, and read past the end.
            root = pb.sqrt((count - at - 1).astype(x.dtype))
            return weights @ (x * (1 + root)) * pb.ones(3, x.dtype)[3 - count + at]

        return pb.fori_loop(0, count, step, pb.ones(2, weights.dtype)).sum()

    counts, weights = pb.tensor([0, 1, 3]), np.array([[0.5, 0.1], [0.2, 0.7]])
    found = pb.grad(lambda w: pb.vmap(walk, (None, 0))(w, counts).sum())(weights)
    assert_allclose(found, sum(pb.grad(walk)(weights, count) for count in counts))


@use_kernels("twin")
def test_an_element_that_never_starts_may_have_any_weights():
    def f(shared, own, count):
        return pb.fori_loop(0, count, lambda i, x: own @ (shared @ x), shared[0]).sum()

    own = np.stack([np.full((2, 2), np.nan), np.eye(2) + 1, np.eye(2) / 2])
    counts, shared = pb.tensor([0, 1, 3]), np.array([[0.5, 0.1], [0.2, 0.7]])
    found = pb.grad(lambda w: pb.vmap(f, (None, 0, 0))(w, own, counts).sum())(shared)
    assert_allclose(found, sum(pb.grad(f)(shared, *each) for each in zip(own, counts, strict=True)))


@use_kernels("twin")
@pytest.mark.parametrize("checkpoints", [None, 2, 40])
def test_in_a_batch_derivatives_see_the_draws_that_the_values_saw(checkpoints):
    def f(x, count):
        def shrunk(y):
            return y * pb.random.uniform((), dtype=y.dtype)

        def step(state):
            at, y = state
            return at + 1, pb.cond((at + count) % 2 == 0, shrunk, lambda y: y, shrunk(y))

        return pb.while_loop(lambda state: state[0] < count, step, (0, x), checkpoints=checkpoints)[
            1
        ]

    values, slopes = pb.vmap(pb.value_and_grad(f))(np.ones(4), np.array([3, 0, 11, 11]))
    assert len(set(values.tolist())) == 4
    assert_allclose(slopes, values)


@pytest.mark.parametrize("checkpoints", [None, 2, 40])
def test_derivatives_see_the_draws_of_elements_with_their_own_states(checkpoints):
    def step(y, _):
        share = pb.while_loop(
            lambda u: u < 0.5, lambda u: pb.random.uniform((), dtype=u.dtype), 0.0
        )
        return y * share, None

    def f(x):
        return pb.scan(step, x, length=11, checkpoints=checkpoints)[0]

    def by_jvp(x):
        return pb.jvp(f, [x], [x])

    for both in (pb.vmap(pb.value_and_grad(f)), pb.vmap(by_jvp)):
        values, slopes = both(np.ones(4))
        assert len(set(values.tolist())) == 4
        assert_allclose(slopes, values)


def test_a_loop_that_fails_has_written_nothing_even_in_its_first_test():
    tests = pb.tensor(0)

    def goes_on(at):
        tests.set(tests + 1)
        return at < 5

    with pytest.raises(IndexError):
        pb.while_loop(goes_on, lambda at: at + pb.ones(2, pb.int64)[at], 0)
    assert tests.item() == 0
    assert (pb.while_loop(goes_on, lambda at: at + 1, 0).item(), tests.item()) == (5, 6)


def test_a_finished_element_keeps_no_inner_loop_alive():
    def total(x):
        def step(state):  # For a negative number the inner loop would never end.
            return state[0] - 1, state[1] + pb.while_loop(
                lambda y: y != 0, lambda y: y - 1, state[0]
            )

        return pb.while_loop(lambda state: state[0] >= 0, step, (x, 0))[0]

    with use_kernels("twin"):
        assert pb.vmap(total)(pb.tensor([-5, 0, 3])).tolist() == [-5, -1, -1]


def test_fori_loop_takes_tensors_and_bounds_in_any_order():
    def total(lower, upper):
        return pb.fori_loop(lower, upper, lambda i, total: total + i, 0)

    assert [total(2, 5).item(), total(5, 2).item()] == [9, 0]
    assert pb.vmap(total)(pb.tensor([2, 5, -2]), pb.tensor([5, 2, 0])).tolist() == [9, 0, -3]
    assert pb.fori_loop(0, pb.tensor(2, pb.int32), lambda i, _: i, 0).dtype == pb.int32


def test_python_numbers_take_the_dtypes_that_they_meet():
    x = pb.tensor(0.1, pb.float64)
    last = pb.fori_loop(0, 2, lambda i, c: (c[0] + x, c[0] + c[1], 1), (0.1, 0, x))
    assert [each.item() for each in last] == [0.1 + 0.1 + 0.1, 0.1 + 0.2, 1]
    assert {each.dtype for each in last} == {pb.float64}


def test_invariant_work_is_done_once_and_never_for_a_loop_that_does_not_run():
    def f(matrix, count):
        return pb.fori_loop(0, count, lambda i, x: pb.linalg.inv(matrix) @ x, pb.ones(2)).sum()

    assert "inv" not in names_in(*loops_of(f, pb.eye(2), pb.tensor(3)))
    value, slope = pb.value_and_grad(f)(pb.zeros((2, 2)), pb.tensor(0))
    assert (value.item(), slope.tolist(), f(pb.zeros((2, 2)), 0).item()) == (2, [[0, 0]] * 2, 2)


def test_a_gradient_saves_products_and_computes_the_rest_again():
    def f(w, x):
        return pb.fori_loop(0, 9, lambda i, x: pb.sin(pb.exp(w @ x) * x.sum()), x).sum()

    forward, backward = loops_of(pb.grad(f, 1), pb.ones((4, 4)), pb.ones(4))
    assert [np.prod(shape) for shape in stacked_shapes(forward)] == [1, 4]
    assert names_in(backward).count("matmul") == 1


@pytest.mark.parametrize("reverse", [False, True])
def test_a_weight_meets_all_steps_in_large_products(rng, reverse):
    def step(w, h, x):
        return pb.tanh(pb.concat([x, h], axis=-1) @ w)

    def staged(w, xs):
        return pb.scan(lambda h, x: (step(w, h, x), None), xs[0], xs, reverse=reverse)[0].sum()

    def plain(w, xs):
        h = xs[0]
        for x in pb.unstack(xs)[:: -1 if reverse else 1]:
            h = step(w, h, x)
        return h.sum()

    w, xs = rng.standard_normal((128, 64)) / 9, rng.standard_normal((5, 2, 64))
    assert [names_in(x).count("matmul") for x in loops_of(pb.grad(staged), w, xs)] == [1, 1]
    with use_kernels("twin"):
        for found, expected in zip(
            *(pb.grad(f, (0, 1))(w, xs) for f in (staged, plain)), strict=True
        ):
            assert_allclose(found, expected, atol=1e-12)


def substitute(lower, b):
    def step(i, x):
        x[i] = (b[i] - lower[i] @ x) / lower[i, i]
        return x

    return pb.fori_loop(0, len(b), step, pb.zeros_like(b))


def test_a_carry_that_is_written_by_index_saves_what_is_overwritten(rng):
    lower, b = np.tril(rng.random((40, 40))) + 9 * np.eye(40), rng.random(40)
    gradient = pb.grad(lambda lower, b: substitute(lower, b).sum(), (0, 1))
    forward, _ = loops_of(gradient, lower, b)
    assert sum(np.prod(shape) == 40 for shape in stacked_shapes(forward)) == 1  # A row of `lower`.
    by_b = np.linalg.solve(lower.T, np.ones(40))
    found = gradient(lower, b)
    assert_allclose(found[1], by_b)
    assert_allclose(found[0], -np.tril(np.outer(by_b, np.linalg.solve(lower, b))), atol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: pb.jvp(grown, (a,), (a,)),
        lambda a: pb.jacfwd(lambda a: (grown(a),) * 2, has_aux=True)(a),
    ],
)
def test_forward_mode_is_one_loop_that_stores_nothing(f):
    (loop,) = loops_of(f, 2.0)
    assert stacked_shapes(loop) == []


@pytest.mark.parametrize(("length", "checkpoints"), [(23, 1), (23, 4), (23, 9), (23, 12), (23, 99)])
def test_checkpoints_change_no_result_and_replay_draws(length, checkpoints, rng):
    xs = rng.random((length, 2))

    def run(checkpoints):
        def loss(w, xs):
            def step(h, x):
                h = pb.sin(w * h + x * pb.random.uniform(2, dtype=pb.float64))
                return h, h * x

            h, ys = pb.scan(step, w, xs, reverse=True, checkpoints=checkpoints)
            return h.sum() + (ys * xs).sum()

        pb.seed(0)
        return pb.ravel_tree([pb.value_and_grad(loss, (0, 1))(xs[0], xs), pb.random.uniform(())])[0]

    with use_kernels("twin"):
        assert_allclose(run(checkpoints), run(None))


@pytest.mark.parametrize("checkpoints", [10, 100, 1000])
def test_checkpoints_bound_what_is_kept(checkpoints):
    def f(x):
        return pb.scan(lambda x, _: (pb.sin(x), None), x, length=10**5, checkpoints=checkpoints)[0]

    graph = graph_of(pb.grad(lambda x: f(x).sum()), pb.ones(7))
    specs = [x for call in calls_within([op.call for op in graph.ops]) for x in call.results]
    assert 0 < sum({spec.size // 7 for spec in specs if spec.ndim == 2}) <= 1.25 * checkpoints


@use_kernels("twin")
def test_a_saved_graph_keeps_a_while_loop_and_its_gradient(tmp_path):
    a = pb.variable(np.array(2.0), "a")
    pb.save_graph(tmp_path / "loop.graph", {"slope": pb.derive(grown(a), a)})
    loaded = pb.load_graph(tmp_path / "loop.graph")
    loaded["a"].set(3.0)
    assert loaded["slope"].evaluate().item() == 27
    assert pb.derive(loaded["slope"], loaded["a"]).evaluate().item() == 18


@use_kernels("twin")
def test_a_sparse_jacobian_follows_any_number_of_steps():
    def f(x):
        return pb.while_loop(lambda y: y.sum() < 50, lambda y: 2 * y + x[::-1], x)

    jacobian = pb.sparse.jacobian(f, pb.ones(4))
    assert jacobian.nnz == 8
    assert_allclose(jacobian.to_dense(), 8 * np.eye(4) + 7 * np.eye(4)[::-1])


@pytest.mark.parametrize(
    ("cond", "body", "options", "error", "message"),
    [
        (
            None,
            lambda c: {"h": c["h"][:1]},
            {},
            TypeError,
            r"carry\['h'\] is float32\[2\] at first",
        ),
        (None, lambda c: {"h": c["h"] > 0}, {}, TypeError, r"bool\[2\] after a step. Give init"),
        (None, lambda c: None, {}, TypeError, "return missing"),
        (None, lambda c: c["h"], {}, TypeError, "the new carry must have a dict"),
        (lambda c: c["h"] < 3, None, {}, ValueError, "needs one bool"),
        (lambda c: c["h"][0], None, {}, TypeError, "must be bool"),
        (lambda c: None, None, {}, TypeError, "return missing"),
        (None, None, {"checkpoints": 0}, ValueError, "at least 1"),
        (None, None, {"checkpoints": 2.5}, TypeError, "number of carries"),
    ],
)
def test_mistakes(cond, body, options, error, message):
    cond, body = cond or (lambda c: c["h"][1] < 0), body or (lambda c: c)
    with pytest.raises(error, match=message):
        pb.while_loop(cond, body, {"h": pb.ones(2)}, **options)


def test_a_bound_must_be_an_integer():
    with pytest.raises(TypeError, match="must be an integer"):
        pb.fori_loop(0, 2.0, lambda i, x: x, 0)


@pytest.mark.parametrize("transform", [lambda f: f, pb.compile])
def test_a_while_loop_writes_a_tensor_that_it_closes_over(transform):
    def powers(x):
        table = pb.ones(4)

        def step(at):
            table[at] = table[at - 1] * x
            return at + 1

        pb.while_loop(lambda at: at < 4, step, 1)
        return table.sum()

    value, slope = transform(pb.value_and_grad(powers))(pb.tensor(2.0))
    assert (value.item(), slope.item()) == (15, 17)


def test_a_composition_may_make_an_array_inside_a_loop():
    class Weighted(Primitive):
        def infer(self, x):
            return x

        def composition(self, x):
            return pb.sin(x * pb.tensor([1.0, 2.0], x.dtype))

    weighted = Weighted("weighted", register=False)

    def twice(x):
        return pb.scan(lambda x, _: (apply(weighted, x), None), x, length=2)[0].sum()

    x, w = np.array([0.3, 0.4]), np.array([1.0, 2.0])
    expected = w * w * np.cos(w * x) * np.cos(w * np.sin(w * x))
    np.testing.assert_allclose(pb.grad(twice)(x), expected)
