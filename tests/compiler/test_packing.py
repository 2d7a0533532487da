"""Weights that a compiled function only reads are packed once, and again when they change."""

import numpy as np
import pytest

import pullback as pb

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def assert_close(got, expected):
    np.testing.assert_allclose(got.numpy(), expected, atol=1e-5 * np.abs(expected).max())


def packs(function, *arguments):
    """How many kernels a call runs beyond those of its plan."""
    with pb.profile() as times:
        function(*arguments)
    return len(times.events) - len(function.latest.plan.steps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [*[((n,), 70, 131) for n in (4, 5, 7, 8, 9, 12, 49)], ((3, 100), 65, 200), ((32,), 1100, 128)],
)
def test_products(rows, depth, columns, dtype):
    x, w = normal(*rows, depth, dtype=dtype), normal(columns, depth, dtype=dtype)
    weight = pb.tensor(w)
    layer = pb.compile(lambda x: pb.nn.relu(x @ weight.T + 1))
    assert_close(layer(x), np.maximum(x.astype(float) @ w.T + 1, 0))
    assert "packed_matmul" in layer.explain()


@pytest.mark.parametrize(
    ("image", "window", "stride", "padding"),
    [
        ((1, 15, 14), (3, 3), 1, 1),
        ((2, 5, 4), (3, 3), 1, 1),
        ((2, 9, 9), (3, 2), 2, 2),
        ((2, 5, 7), (1, 1), 1, 0),
        ((2, 5, 7), (1, 1), 2, 0),
        ((3, 20), (5,), 1, 2),
    ],
)
def test_convolutions(image, window, stride, padding):
    x, w = normal(*image, 65), normal(70, 65, *window)
    weight, order = pb.tensor(w), (*range(2, w.ndim), 1, 0)
    options = {"stride": stride, "padding": padding}
    layer = pb.compile(lambda x: pb.convolution(x, weight.transpose(order), **options) * 2)
    padded = np.pad(x, [(0, 0), *[(padding, padding)] * len(window), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, window, range(1, len(image)))
    windows = windows[:, *[slice(None, None, stride)] * len(window)].astype(float)
    assert_close(layer(x), 2 * np.tensordot(windows, np.moveaxis(w, 0, -1), w.ndim - 1))
    assert "packed_convolution" in layer.explain()


def test_every_kind_of_change_is_seen():
    layer, x = pb.nn.Linear(80, 128, bias=False), normal(8, 80)
    predict, optimizer = (
        pb.compile(pb.no_grad()(layer.forward)),
        pb.optim.SGD(layer.parameters(), 1),
    )

    def train():
        optimizer.zero_grad()
        layer(x).sum().backward()
        optimizer.step()

    @pb.no_grad()
    def write():
        layer.weight[3] = 7

    def replace():
        layer.weight = pb.nn.Parameter(normal(128, 80))

    step = pb.compile(train)
    for change in (
        train,
        step,
        step,
        step,
        write,
        lambda: layer.weight.set(normal(128, 80)),
        replace,
    ):
        predict(x), predict(x)
        assert packs(predict, x) == 0
        change()
        assert packs(predict, x) > 0
        assert_close(predict(x), x @ layer.weight.detach().numpy().T)


def test_a_weight_that_changes_before_every_call_is_soon_written_in_place_again():
    weight, x, addresses = pb.tensor(normal(80, 128)), normal(8, 80), []
    predict = pb.compile(lambda x: x @ weight)
    for turn in range(8):
        weight[0] = turn
        addresses.append(weight.numpy().ctypes.data)
        assert_close(predict(x), x @ weight.numpy())
    assert len(set(addresses[3:])) == 1


def test_borrowed_memory_is_read_anew():
    weight, x = pb.tensor(normal(80, 128)), normal(8, 80)
    predict, array = pb.compile(lambda x: x @ weight), normal(80, 128)
    predict(x)
    weight.set(pb.asarray(array))
    for _ in range(3):
        array += 1
        assert_close(predict(x), x @ array)
