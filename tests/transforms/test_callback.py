import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels


@pytest.fixture
def sine():
    """NumPy's sine, with a derivative. `calls` has the argument of each call."""
    calls = []

    @pb.custom_jvp
    def f(x):
        return pb.pure_callback(lambda x: calls.append(x.item()) or np.sin(x), x, x)

    f.defjvp(lambda xs, ts: (f(*xs), pb.cos(*xs) * ts[0]))
    f.calls = calls
    return f


def test_nested_arguments_and_results(device):
    def on_host(pair, name):
        assert (type(pair["x"]), name) == (np.ndarray, "text")
        pair["x"] *= 2
        return {"sum": pair["x"].sum() + pair["y"], "order": np.argsort(pair["x"])}

    @pb.compile
    def f(x):
        like = {"order": x.astype(pb.int32), "sum": x[0]}
        return pb.pure_callback(on_host, like, {"x": x, "y": 1}, "text"), x + 0

    for values, order in [([3.0, 1.0], [1, 0]), ([1.0, 3.0], [0, 1])]:
        result, same = f(pb.tensor(values, device=device))
        assert (result["sum"].item(), result["order"].tolist(), same.tolist()) == (9, order, values)


def test_a_batch_calls_only_for_elements_that_get_there(sine):
    def f(x, count):
        return pb.fori_loop(0, count, lambda i, x: pb.cond(i != 1, sine, pb.negative, x), x)

    found = pb.vmap(f)(np.array([1.0, 2.0, 3.0]), np.array([0, 1, 3]))
    assert_allclose(found, [1, np.sin(2), np.sin(-np.sin(3))])
    assert_allclose(sine.calls, [2, 3, -np.sin(3)])


def repeated(f, x, count, checkpoints=None):
    step = lambda state: (state[0] + 1, f(state[1]))  # noqa: E731
    return pb.while_loop(lambda state: state[0] < count, step, (0, x), checkpoints=checkpoints)[1]


LOOPS = {
    "while": lambda f, x: repeated(f, x, 12, 2),
    "nested": lambda f, x: repeated(lambda x: repeated(f, x, 4), x, 3),
    "nested with checkpoints": lambda f, x: repeated(lambda x: repeated(f, x, 4), x, 3, 1),
    "segments": lambda f, x: pb.scan(lambda x, _: (f(x), None), x, length=12, checkpoints=9)[0],
    "checkpoint": lambda f, x: pb.checkpoint(repeated)(f, x, 12),
}


@pytest.mark.parametrize(
    ("name", "wrap"), [*((name, use_kernels("twin")) for name in LOOPS), ("nested", pb.compile)]
)
def test_a_gradient_never_repeats_a_call(sine, name, wrap):
    x, slope = 1.0, 1.0
    for _ in range(12):
        x, slope = np.sin(x), slope * np.cos(x)
    found = wrap(pb.value_and_grad(lambda x: LOOPS[name](sine, x)))(pb.tensor(1.0, pb.float64))
    assert_allclose(found, [x, slope])
    assert len(sine.calls) == 12


def test_an_exception_reaches_the_caller_and_changes_nothing():
    steps = pb.tensor(0)

    def fragile(x):
        if x > 2:
            raise KeyError("too far")
        return x + 1

    def step(x):
        steps.set(steps + 1)
        return pb.pure_callback(fragile, x, x)

    def run(x):
        return pb.while_loop(lambda x: x < 9, step, x)

    for f in (run, pb.compile(run)):
        with pytest.raises(KeyError, match="too far"):
            f(pb.tensor(0))
        assert steps.item() == 0


@pytest.mark.parametrize("checkpoints", [None, 2])
def test_without_a_rule_there_is_no_gradient_but_an_unused_one_is_harmless(checkpoints):
    def f(x, at):
        def step(carry, _):
            return (2 * carry[0], pb.pure_callback(np.sin, x, carry[0])), None

        return pb.scan(step, (x, x), length=5, checkpoints=checkpoints)[0][at]

    with use_kernels("twin"):
        assert pb.grad(f)(1.0, 0).item() == 32
        with pytest.raises(TypeError, match="pure_callback: has no gradient"):
            pb.grad(f)(1.0, 1)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (np.sum, ValueError, r"must return float32\[2\], as like says, got shape \(\)"),
        (lambda x: 1j * x, TypeError, "got complex64"),
        (lambda x: None, TypeError, "got None"),
        (lambda x: (x, x), TypeError, "must have a tensor"),
        ("text", TypeError, "needs a function"),
    ],
)
def test_mistakes(function, error, message):
    with pytest.raises(error, match=message):
        pb.pure_callback(function, pb.ones(2), pb.ones(2))
