"""What the ranks run in the tests: `python programs.py NAME FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_raises_regex

import pullback as pb
from pullback.backends.cpu.runtime.threads import available_cores
from pullback.backends.settings import launched_rank
from pullback.distributed import (
    DataParallel,
    all_gather,
    all_reduce,
    broadcast,
    rank,
    reduce_scatter,
    shift,
    size,
)


def train(wrap):
    """The weights after some steps of two half batches each. Every world sees the same data."""
    pb.seed(rank())
    layers = pb.nn.Linear(5, 6), pb.nn.Tanh(), pb.nn.Linear(6, 3)
    model = pb.nn.Sequential(*layers).to(pb.float64)
    optimizer = DataParallel(pb.optim.SGD(model.parameters(), 0.5, momentum=0.9), bucket_bytes=200)

    @wrap
    def accumulate(x, y):
        pb.nn.mse_loss(model(x), y).backward()

    @wrap
    def finish(x, y):
        accumulate(x, y)
        norm = pb.optim.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
        return norm

    for step, (first, second) in enumerate(np.random.default_rng(0).normal(size=(5, 2, 8, 8))):
        first, second = (pb.tensor(half[rank() :: size()]) for half in (first, second))
        if step % 2:
            accumulate(first[:, :5], first[:, 5:])
        else:
            with optimizer.no_sync():
                accumulate(first[:, :5], first[:, 5:])
        assert finish(second[:, :5], second[:, 5:]) > 0.1
    return np.concatenate([each.numpy().ravel() for each in model.parameters()])


def training(folder):
    np.save(folder / f"{rank()}.npy", [train(lambda step: step), train(pb.compile)])


def collectives(folder):
    own = rank()
    assert size() == 2
    assert pb.get_num_threads() == max(available_cores() // 2, 1)
    for run in (all_reduce, pb.compile(all_reduce)):
        x = pb.tensor([[1.0, -2.0], [3.0, 4.0]]).T * (own + 1)
        assert run(x).tolist() == [[3, 9], [-6, 12]]
        assert run(x, "max").tolist() == [[2, 6], [-2, 8]]
        assert run(pb.tensor(1j * own), "mean").item() == 0.5j
    assert all_reduce(pb.tensor(100, pb.int8)).item() == 200
    assert all_reduce(pb.zeros((0, 2))).shape == (0, 2)
    assert np.isnan(all_reduce([1.0, np.nan][own], "min").item())
    for dtype, large in [(pb.float16, 60000.0), (pb.bfloat16, 256.0)]:
        mean = all_reduce(pb.tensor(large, dtype), "mean")
        assert (mean.dtype, mean.item()) == (dtype, large)
        assert broadcast(pb.tensor(own, dtype), root=1).item() == 1
    assert pb.vmap(broadcast)(pb.tensor([own, 5 + own])).tolist() == [0, 5]

    def loss(x):
        return (own + 1) * (all_reduce(x * x) + 10 * broadcast(x) + 100 * all_reduce(x, "max"))

    for gradient in (pb.grad(loss), pb.compile(pb.grad(loss))):
        assert gradient(pb.tensor(own + 1.0)).item() == [6 + 30, 12 + 300][own]

    pb.seed(0)
    state = broadcast(pb.random.get_state())
    for _ in range(2):
        draws = pb.random.uniform(4)
        assert bool((broadcast(draws) == draws).any()) == (own == 0)
        pb.random.set_state(state)

    used = [pb.nn.Parameter(np.ones(2)), pb.nn.Parameter(pb.ones(2, pb.bfloat16))]
    optimizer = DataParallel(pb.optim.SGD(used, lr=1.0), fill_unused=True)
    (3 * used[own]).sum().backward()
    for parameter in used:
        assert_allclose(parameter.grad.astype(pb.float32), 1.5)
    assert_array_equal(optimizer.lr, 1)


def partitions(folder):
    """Each collective and its derivatives, against what NumPy makes of all the ranks' values."""
    own, count = rank(), size()
    xs = np.random.default_rng(0).normal(size=(count, 2, 2 * count))
    for ours, on_all in [
        (lambda x: all_gather(x, axis=1), lambda xs: np.stack([np.concatenate(xs, 1)] * count)),
        (lambda x: reduce_scatter(x, -1), lambda xs: np.stack(np.split(xs.sum(0), count, -1))),
        (lambda x: shift(x, -5), lambda xs: np.roll(xs, -5, 0)),
    ]:
        x, ys = pb.tensor(xs[own]), on_all(xs)
        basis = np.eye(xs.size).reshape(-1, *xs.shape)
        slopes = np.reshape([(2 * ys * on_all(each)).sum() for each in basis], xs.shape)
        assert_allclose(ours(x), ys[own])
        assert_allclose(pb.jvp(ours, [x], [3 * x])[1], 3 * ys[own])
        assert_allclose(pb.vmap(ours)(pb.stack([x, -x])), [ys[own], -ys[own]])
        gradient = pb.compile(pb.grad(lambda x, ours=ours: (ours(x) ** 2).sum()))
        assert_allclose(gradient(x), slopes[own])
    assert all_gather(pb.tensor(own, pb.bfloat16)).tolist() == list(range(count))
    assert shift(pb.tensor(own == 0)).item() == (own == 1)
    assert reduce_scatter(pb.full(count, 100, dtype=pb.int8)).tolist() == [100 * count]
    assert all_gather(pb.zeros((0, 2))).shape == (0, 2)
    assert_raises_regex(ValueError, "equal parts", reduce_scatter, pb.ones(count + 1))

    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    from heat import misfit_and_gradient

    np.save(folder / f"{own}.npy", all_gather(misfit_and_gradient(cells=8, steps=6)[1]))


def raises(folder):
    if rank() == 1:
        raise KeyError("the data is missing")
    all_reduce(1.0)


def raises_before_joining(folder):
    if launched_rank() == "1":
        raise KeyError("the data is missing")
    all_reduce(1.0)


def exits_early(folder):
    if rank() == 1:
        sys.exit()
    pb.compile(all_reduce)(pb.ones(3))


def differs(folder):
    parameters = [pb.nn.Parameter(1.0), pb.nn.Parameter(1.0)]
    optimizer = DataParallel(pb.optim.SGD(parameters, lr=1.0))
    (2 * parameters[rank()]).backward()
    optimizer.step()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
