"""What crosses the edge of a compiled function: handles, histories, containers and wreckage."""

import functools
import pickle
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb
from tests.capture.scenarios import X, scenario, thrice


@scenario(recordings=1)
def test_a_users_rule_reads_the_world_when_it_runs(wrap):
    pb.seed(0)
    strength, config, seen = pb.tensor(1.0), types.SimpleNamespace(sign=1.0), []

    def backward(saved, g):
        return (config.sign * strength * g + pb.random.normal((2,)),)

    reversal = pb.custom_vjp(lambda x: x * 1)
    reversal.defvjp(lambda x: (x * 1, None), backward)
    f, x = wrap(lambda x: reversal(x).sum()), pb.ones(2, requires_grad=True)
    for call in range(4):
        y = f(x)
        strength.set(float(call))
        config.sign = -1.0
        seen.append(y.backward()[x])
        config.sign = 1.0
    yield seen


@scenario(recordings=1)
def test_a_returned_leaf_keeps_its_grad(wrap):
    @wrap
    def attack(x):
        x = x.detach().requires_grad_()
        (x * x).sum().backward()
        return x

    yield [(x.grad, x.requires_grad) for x in thrice(attack, X)]


@scenario(recordings=1)
def test_a_returned_leaf_gets_gradients_later(wrap):
    @wrap
    def energy(x):
        position = x.detach().requires_grad_()
        return position, (position * position).sum()

    yield [y.backward()[position] for position, y in thrice(energy, X)]


@scenario(recordings=1)
def test_a_set_ends_a_history(wrap):
    weight = pb.tensor([1.0, 2.0], requires_grad=True)
    f = wrap(lambda hidden: hidden.set(X) or hidden * weight)
    for _ in range(3):
        hidden = weight * 3
        yield f(hidden).backward()[weight], hidden.requires_grad


@scenario(recordings=1)
def test_enable_grad_inside_no_grad(wrap):
    weight = pb.tensor([1.0, 2.0], requires_grad=True)
    f = wrap(pb.enable_grad()(lambda x: weight * x))
    with pb.no_grad():
        results = thrice(f, X)
    yield [y.backward()[weight] for y in results]


@scenario(recordings=1)
def test_a_weight_frozen_for_a_while_with_patterns_of_other_sizes(wrap):
    weight = pb.ones((3, 2), requires_grad=True)

    @wrap
    def f(matrix):
        frozen = matrix @ weight.requires_grad_(False)
        return (frozen * (matrix @ weight.requires_grad_())).sum()

    for band in [-1, 0, 1]:
        yield f(pb.sparse.from_dense(np.tri(3, k=band, dtype=np.float32))).backward()[weight]


@scenario(recordings=1)
def test_one_handle_stays_one(wrap):
    first, second = wrap(lambda x: [x * 2] * 2)(X)
    yield first is second


@pytest.mark.parametrize(
    "change",
    [
        lambda batch: batch.pop("x") * 2,
        lambda batch: batch.update(x=batch["x"] + 1),
        lambda batch: batch["log"].append(1),
    ],
)
def test_a_change_to_an_argument_is_undone_and_refused(change):
    batch = {"x": X, "log": []}
    with pytest.raises(pb.CompileError, match="in argument 1"):
        pb.compile(change)(batch)
    assert list(batch) == ["x", "log"]
    assert batch["x"] is X
    assert batch["log"] == []


def test_state_that_a_refused_function_stored_has_its_value():
    cell = types.SimpleNamespace(hidden=X * 1)
    f = pb.compile(lambda x: setattr(cell, "hidden", cell.hidden + x))
    f(X)
    with pytest.raises(pb.CompileError, match=r"cell\.hidden"):
        f(X)
    assert cell.hidden.tolist() == [3, 6]


def test_a_failed_recording_does_not_spoil_a_cache():
    doubled = functools.cache(lambda: X * 2)
    with pytest.raises(ValueError, match="matmul"):
        pb.compile(lambda: doubled() @ pb.ones(5))()
    assert doubled().tolist() == [2, 4]


@pytest.mark.parametrize("wrap", [pb.compile, pb.checkpoint])
def test_a_wrapped_layer_keeps_its_parameters(wrap):
    model = pb.nn.Module()
    model.block = wrap(pb.nn.Linear(2, 2))
    assert list(model.state_dict()) == ["block.weight", "block.bias"]


def test_a_compiled_model_has_the_models_attributes():
    model = pb.nn.Dropout(0.5)
    compiled = pb.compile(model)
    compiled.eval()
    assert compiled(X).tolist() == [1, 2]
    compiled.training = True
    assert model.training


def test_threads_that_begin_together_share_one_recording():
    f, start = pb.compile(lambda x: x * 2), threading.Barrier(4)

    def run(number):
        start.wait()
        return f(X * number).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [[2 * n, 4 * n] for n in range(4)]
    assert f.recordings == 1


@pb.compile
def decorated(x):
    return x


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
