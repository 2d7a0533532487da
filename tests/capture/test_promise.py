"""Every trap of a tracing compiler: the compiled function equals the plain one, or it raises."""

import collections
import dataclasses
import functools
import gc
import io
import itertools
import queue
import random
import sys
import types
import warnings
import weakref

import numpy as np
import pytest

import pullback as pb
from tests.capture.scenarios import X, assert_agrees, scenario, thrice

SCALE = 1.0
OFFSET = 0.0


def shifted(x):
    return x + OFFSET


@scenario(recordings=2)
def test_closure_value(wrap):
    scale = 2.0
    f = wrap(lambda x: x * scale)
    yield thrice(f, X)
    scale = 3.0
    yield thrice(f, X)
    scale = float("2")
    yield thrice(f, X)


@scenario(recordings=2)
def test_sign_of_zero(wrap):
    f = wrap(lambda x, zero: pb.copysign(x, zero))
    yield thrice(f, X, 0.0), thrice(f, X, -0.0)


@scenario(recordings=3)
def test_equal_numbers_of_other_types(wrap):
    f = wrap(lambda x, n: x * isinstance(n, float) + isinstance(n, bool))
    yield [thrice(f, X, n) for n in (1, 1.0, True)]


@scenario(recordings=3)
def test_global_and_global_of_a_helper(wrap):
    global SCALE, OFFSET
    SCALE, OFFSET = 1.0, 0.0
    f = wrap(lambda x: shifted(x * SCALE))
    yield thrice(f, X)
    SCALE = 5.0
    yield thrice(f, X)
    OFFSET = 7.0
    yield thrice(f, X)


@scenario(recordings=4)
def test_attributes_of_every_kind(wrap):
    class Settings:
        shared = 1.0

        @property
        def gain(self):
            return self.own * self.shared

    @dataclasses.dataclass(slots=True)
    class Slotted:
        shift: float

    settings, slotted = Settings(), Slotted(0.0)
    settings.own, settings.unread = 2.0, 0
    f = wrap(lambda x: x * settings.gain + slotted.shift)
    changes = [
        (settings, "unread", 5),
        (Settings, "shared", 3.0),
        (settings, "shared", 4.0),
        (slotted, "shift", 1.0),
    ]
    yield thrice(f, X)
    for change in changes:
        setattr(*change)
        yield thrice(f, X)


@scenario(recordings=4)
def test_items_of_lists_and_dicts(wrap):
    table, long = {"gains": [1.0, 2.0]}, list(range(100))
    f = wrap(lambda x: x * sum(table["gains"]) + long[50])
    yield thrice(f, X)
    table["gains"][0] = 4.0
    yield thrice(f, X)
    table["gains"].append(1.0)
    yield thrice(f, X)
    long[50] = 0
    yield thrice(f, X)


@scenario(recordings=2)
def test_attribute_named_at_run_time(wrap):
    config, which = types.SimpleNamespace(rate_1=1.0), 1
    f = wrap(lambda x: x * getattr(config, f"rate_{which}"))
    yield thrice(f, X)
    config.rate_1 = 2.0
    yield thrice(f, X)


@scenario(recordings=2)
def test_partial_of_a_method(wrap):
    class Scaler:
        def scaled(self, shift, x):
            return x * self.gain + shift

    scaler = Scaler()
    scaler.gain = 2.0
    f = wrap(functools.partial(scaler.scaled, 1.0))
    yield thrice(f, X)
    scaler.gain = 3.0
    yield thrice(f, X)


@scenario(recordings=3)
def test_replaced_layer(wrap):
    pb.seed(0)
    model = pb.nn.Sequential(pb.nn.Linear(2, 3), pb.nn.ReLU())
    holder = pb.nn.Module()
    holder.body = model
    f = wrap(lambda x: holder.body(x))
    yield thrice(f, X)
    model[1] = pb.nn.Tanh()
    yield thrice(f, X)
    holder.body = pb.nn.Linear(2, 3)
    yield thrice(f, X)


@scenario(recordings=2)
def test_two_models_through_one_function(wrap):
    pb.seed(0)
    models = [pb.nn.Linear(2, 2) for _ in range(2)]
    pairs = [(model, pb.optim.Adam(model.parameters(), lr=0.1)) for model in models]

    @wrap
    def step(model, optimizer, x):
        optimizer.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        optimizer.step()
        return loss

    yield [step(*pair, X) for _ in range(4) for pair in pairs]


@scenario(recordings=2)
def test_gradient_accumulation(wrap):
    weight = pb.tensor([1.0, 3.0], requires_grad=True)
    f = wrap(lambda x: (weight * weight * x).backward()[weight])
    for call in range(9):
        yield f(X * call), weight.grad
        if call % 3 == 2:
            weight.grad = None


@scenario(recordings=1)
def test_eager_step_between_compiled_ones(wrap):
    weight = pb.tensor([1.0, 3.0], requires_grad=True)
    optimizer = pb.optim.Adam([weight], lr=0.1)

    def step(x):
        optimizer.zero_grad()
        (weight * x).square().sum().backward()
        optimizer.step()

    fast = wrap(step)
    for run in [fast, fast, fast, step, fast, step, step, fast]:
        run(X)
        yield weight.detach(), weight.grad


@scenario(recordings=1)
def test_state_that_others_still_hold(wrap):
    state = pb.zeros(3)
    f = wrap(lambda: state.set(state + 1))
    held = []
    for hold in [pb.Tensor.detach, pb.Tensor.numpy, lambda x: x[1:], lambda x: 0] * 2:
        held.append(hold(state))
        f()
    yield held, state


@scenario(recordings=1)
def test_borrowed_state(wrap):
    array = np.zeros(3)
    state = pb.asarray(array)
    thrice(wrap(lambda: state.set(state + 1)))
    yield array, state


@scenario(recordings=1)
def test_swapped_and_transposed_state(wrap):
    a, b = pb.arange(4.0).reshape(2, 2).copy(), pb.ones((2, 2))

    @wrap
    def f():
        old = a.detach()
        a.set(b + a.T)
        b.set(old)
        return old

    yield thrice(f), a, b


@scenario(recordings=1)
def test_written_argument(wrap):
    @wrap
    def f(x):
        x[0] += 1
        return x

    for x in [pb.zeros(2), pb.ones(2), pb.zeros(2)]:
        yield f(x) is x, x


@scenario(recordings=2)
def test_argument_that_is_also_state(wrap):
    state = pb.ones(2)

    @wrap
    def f(x):
        state.set(state * 2)
        return x + 0

    yield thrice(f, X), thrice(f, state), thrice(f, pb.zeros(2))


@scenario(recordings=1)
def test_rebound_captured_tensor(wrap):
    f = wrap(lambda: batch * 2)
    for call in range(8):
        batch = X + call
        yield f()


@scenario(recordings=1)
def test_captured_array_changed_in_place(wrap):
    array = np.float32([1, 2])
    f = wrap(lambda x: x * array)
    for _ in range(8):
        yield f(X)
        array += 1


@scenario(recordings=2)
def test_python_value_from_a_captured_array(wrap):
    array = np.float32([1, 2])
    f = wrap(lambda x: x * array + float(array[0]))
    for position in [1, 1, 1, 0, 1]:
        yield f(X)
        array[position] += 1


@pytest.mark.parametrize("read", [lambda a: a[0], lambda a: pb.tensor(a)[0], lambda a: a.max()])
def test_a_branch_on_an_element_that_has_changed_harmlessly(read):
    def results(wrap):
        array = np.float32([1, 2])
        f = wrap(lambda x: x * array if read(array) < 4 else x - array)
        for array[0] in range(7):
            yield thrice(f, X)

    assert_agrees(results, recordings=2)


def test_an_array_that_changes_now_and_then_stays_compiled():
    array, runs = np.float32([1, 2]), io.StringIO()
    f = pb.compile(lambda x: (print(file=runs), x * array)[1])
    for array[0] in range(12):
        assert thrice(f, X)[-1].tolist() == [array[0], 4]
    assert runs.getvalue() == "\n" * 13  # The first recording, and an audit for each content.


def test_an_array_that_changes_with_every_call_is_named():
    array = np.float32([1, 2])
    f = pb.compile(lambda x: x * array)
    with pytest.warns(UserWarning, match="array changed. Pass numbers and arrays"):
        for array[0] in range(40):
            assert f(X).tolist() == [array[0], 4]


@scenario(recordings=1)
def test_numpy_arguments(wrap):
    f = wrap(lambda x, y: pb.multiply(x, y[0]))
    yield [f(np.float32([n, 2]), y=[np.float32([3, n])]) for n in range(4)]


@scenario(recordings=1)
def test_nested_results(wrap):
    pair = collections.namedtuple("Pair", "low high")
    f = wrap(
        lambda batch: {
            "pair": pair(batch["x"].min(), batch["x"].max()),
            "size": batch["x"].size,
            "no": None,
        }
    )
    for result in thrice(f, {"x": X}):
        yield result["pair"].high, result["size"], result["no"] is None


@scenario(recordings=1)
def test_set_up_by_the_first_call(wrap):
    pb.seed(0)
    lazy = types.SimpleNamespace(layer=None)

    @wrap
    def f(x):
        if lazy.layer is None:
            lazy.layer = pb.nn.Linear(x.size, 1)
        return lazy.layer(x).sum()

    for _ in range(5):
        f(X).backward()
        yield lazy.layer.weight.grad, lazy.layer.weight.detach()


@scenario(recordings=2)
def test_no_grad_around_the_call(wrap):
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    f = wrap(lambda x: x * x)
    yield [y.requires_grad for y in thrice(f, x)]
    with pb.no_grad():
        yield [y.requires_grad for y in thrice(f, x)]


@scenario(recordings=1)
def test_frozen_for_part_of_the_call(wrap):
    weight = pb.tensor([1.0, 2.0], requires_grad=True)

    @wrap
    def f(x):
        frozen = weight.requires_grad_(False) * x
        return frozen * weight.requires_grad_()

    yield [y.backward()[weight] for y in thrice(f, X)]


@scenario(recordings=1)
def test_gradients_of_some_results(wrap):
    x = pb.tensor([0.0, 4.0], requires_grad=True)
    f = wrap(lambda x: (x.exp().reshape(1, 2) @ x, x.sqrt(), x.detach() * 2, x > 1))
    for _ in range(3):
        first, second, *rest = f(x * 1)
        yield first.backward(retain_graph=True)[x], (first + second[1]).backward()[x]
        yield [y.requires_grad for y in rest]


@scenario(recordings=1)
def test_state_with_a_history(wrap):
    weight = pb.tensor([0.5, 2.0], requires_grad=True)
    hidden = weight * 1

    @wrap
    def advance(x):
        nonlocal hidden
        hidden *= weight * x

    thrice(advance, X)
    yield hidden, hidden.backward()[weight]


@scenario(recordings=2)
def test_higher_derivatives_and_transforms(wrap):
    f = wrap(lambda x: (x.sin() * x).sum())
    yield thrice(pb.grad(lambda x: pb.grad(f)(x).sum()), X), pb.hessian(f)(X)
    yield pb.vmap(f)(pb.stack([X, X * 2])), pb.jvp(f, (X,), (X,)), f(X)


@scenario(recordings=0)
def test_inside_another_recording(wrap):
    inner = wrap(lambda x: x * 3)
    yield thrice(pb.compile(lambda x: inner(x) + 1), X)
    yield inner(pb.variable(X, "x")).evaluate()


@scenario(recordings=1)
def test_exception_while_recording(wrap):
    state, fails = pb.zeros(2), [True]

    @wrap
    def f(x):
        if fails[0]:
            x.exp() @ pb.ones(5)
        state.set(state + x)

    with pytest.raises(ValueError, match="matmul"):
        f(X)
    fails[0] = False
    thrice(f, X)
    yield state


def counter():
    calls = 0

    def f(x):
        nonlocal calls
        calls += 1
        return x

    return f


def appender():
    log = []
    return lambda x: log.append(x * 2)


def stasher():
    holder = types.SimpleNamespace()
    return lambda x: setattr(holder, "last", x * 2)


def hidden_stasher():
    holder = queue.SimpleQueue()
    return lambda x: holder.put(x * 2)


def drawing(draw):
    return lambda: lambda x: x * draw()


def array_writer():
    calls = np.zeros(1)
    return lambda x: (calls.__iadd__(1), x)[1]


def batches():
    source = queue.SimpleQueue()
    for _ in range(9):
        source.put(pb.ones(2))
    return lambda x: x + source.get()


def following(values):
    return lambda: lambda x: x * next(values)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (counter, "changes calls"),
        (appender, "length of log"),
        (stasher, "holder.last"),
        (hidden_stasher, "keeps a tensor"),
        (array_writer, "changes calls"),
        (drawing(lambda: random.random()), "state of random"),
        (drawing(lambda: np.random.rand()), "state of numpy.random"),
        (drawing(np.random.default_rng(0).random), "state of draw"),
        (drawing(itertools.count().__next__), "operand of multiply"),
        (batches, "other tensors"),
        (following(iter([1.0, 1.0, 0.1])), "iterator values"),
        (following(rate for rate in [1.0, 1.0, 0.1]), "iterator values"),
        (following(itertools.chain(itertools.repeat(1.0, 5), [0.1])), "iterator values"),
    ],
)
def test_what_cannot_be_replayed_is_refused_by_the_second_call(make, cause):
    f = pb.compile(make())
    f(X)
    with pytest.raises(pb.CompileError, match=cause):
        f(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x[0].item(),
        lambda x: x if x[0] else -x,
        lambda x: pb.unique_values(x),
        lambda x: x.numpy(),
        lambda x: x * pb.evaluate(X),
    ],
)
def test_reading_a_value_names_the_line(function):
    line = function.__code__.co_firstlineno
    with pytest.raises(pb.CompileError, match=rf"test_promise.py:{line}: lambda"):
        pb.compile(function)(X)


def test_a_failure_after_a_write_changes_nothing():
    state = pb.zeros(2)

    @pb.compile
    def f(x):
        state.set(state + 1)
        raise KeyError("late")

    with pytest.raises(KeyError):
        f(X)
    assert state.tolist() == [0, 0]


def test_backward_through_an_outer_history_is_refused():
    x = pb.ones(2, requires_grad=True)
    with pytest.raises(pb.CompileError, match="history"):
        pb.compile(lambda y: y.sum().backward()[x])(x * 2)


def test_results_carry_no_link_after_backward():
    def f(x):
        y = x * x
        y.backward()
        return y

    assert not pb.compile(f)(pb.ones(2, requires_grad=True)).requires_grad


def test_an_object_that_cannot_be_made_again_is_refused():
    with pytest.raises(pb.CompileError, match="SimpleNamespace"):
        pb.compile(lambda x: types.SimpleNamespace(y=x * 2))(X)


def test_print_runs_only_while_recording(capsys):
    f = pb.compile(lambda x: print("recording", file=sys.stdout))
    for _ in range(5):
        f(X)
    assert capsys.readouterr().out == "recording\n" * 2


def test_calls_that_never_repeat_run_plain_and_warn_once():
    f = pb.compile(lambda x, n: x * n)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [f(X, n)[0].item() for n in range(200)] == list(range(200))
    assert len(caught) == 1
    assert "argument 2 changed" in str(caught[0].message)
    assert f.recordings < 10


def test_many_shapes_that_do_repeat_are_all_compiled():
    f = pb.compile(lambda x: x.sum(), dynamic=False)
    for _ in range(6):
        assert [f(pb.ones(n)).item() for n in range(2, 18)] == list(range(2, 18))
    assert f.recordings == 16


def test_a_recording_keeps_no_argument_alive():
    f, x = pb.compile(lambda x: x * 2), pb.ones(4)
    thrice(f, x)
    handle, array = weakref.ref(x), weakref.ref(x._node.data)
    del x
    gc.collect()
    assert handle() is None
    assert array() is None


def test_explain_says_why_it_recorded():
    config = types.SimpleNamespace(gain=1.0)
    f = pb.compile(lambda x: x * config.gain)
    f(X)
    config.gain = 2.0
    f(X)
    assert "2 recordings, the last because config.gain changed" in f.explain()


def test_a_method_can_be_decorated():
    class Counter:
        def __init__(self):
            self.total = pb.zeros(())

        @pb.compile
        def add(self, x):
            self.total += x.sum()

    first, second = Counter(), Counter()
    thrice(first.add, X), second.add(X)
    assert (first.total.item(), second.total.item()) == (9, 3)
