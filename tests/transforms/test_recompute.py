import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels


@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile])
def test_a_model_with_dropout_and_running_statistics_trains_alike(rng, wrap):
    x = pb.tensor(rng.standard_normal((8, 4)), pb.float32)

    def train(transform):
        pb.seed(0)
        model = pb.nn.Sequential(pb.nn.Linear(4, 4), pb.nn.BatchNorm(4), pb.nn.Dropout(0.5))
        optimizer = pb.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step():
            optimizer.zero_grad()
            (transform(model)(x) * x).mean().backward()
            optimizer.step()

        for _ in range(3):
            step()
        assert all(buffer.is_leaf for buffer in model.buffers())
        return [*model.state_dict().values(), pb.random.get_state()]

    for got, expected in zip(train(pb.checkpoint), train(lambda model: model), strict=True):
        assert_allclose(got.numpy(), expected.numpy(), atol=1e-6)


def deep(x):
    for _ in range(20):
        x = pb.sin(x)
    return x


def test_intermediate_values_are_not_kept():
    x = pb.ones(2000, requires_grad=True)

    def bytes_kept(f):
        f(x)
        tracemalloc.start()
        y = f(x)
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert y.requires_grad
        return kept

    with use_kernels("twin"):
        assert bytes_kept(pb.checkpoint(deep)) < bytes_kept(deep) / 4


def test_a_plan_computes_it_twice():
    def products(transform):
        f = pb.compile(pb.value_and_grad(transform(lambda x: pb.tanh(x @ x).sum())))
        with use_kernels("native"):
            f(pb.ones((2, 2)))
            return f.explain().count("matmul")

    assert products(pb.checkpoint) == products(lambda f: f) + 1


def test_other_results_and_differentiable_writes_pass_through():
    x, total = pb.tensor(3.0, requires_grad=True), pb.tensor(1.0)

    def f(total, *, name):
        total += x * x
        return {"name": name, "nothing": None, "sparse": x * pb.sparse.eye(2)}

    result = pb.checkpoint(f)(total, name="text")
    assert (result["name"], result["nothing"], total.item()) == ("text", None, 10)
    assert (total + result["sparse"].sum()).backward()[x].item() == 8


def test_an_array_is_saved_as_it_was():
    x, scale = pb.ones(2, requires_grad=True), np.array([2.0, 3.0], np.float32)
    y = pb.checkpoint(lambda: x * scale)()
    scale[:] = 0
    assert y.backward()[x].tolist() == [2, 3]
