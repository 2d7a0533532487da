"""Sizes as symbols: one recording serves many, and Python cannot tell."""

import gc
import json
import math
import tracemalloc
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from functools import lru_cache

import einops
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels
from pullback.core.errors import UncompiledWarning
from pullback.core.tree import flatten

SIZES = [5, 7, 12, 8, 3, 40, 9]


def rows(count, width=3, **options):
    return pb.tensor(np.random.default_rng(count).standard_normal((count, width)), **options)


def assert_same(found, expected):
    (got, structure), (wanted, other) = flatten(found), flatten(expected)
    assert structure == other
    for x, y in zip(got, wanted, strict=True):
        assert type(x) is type(y)
        if isinstance(y, pb.Tensor):
            assert_allclose(x.numpy(), y.numpy(), rtol=1e-6, atol=1e-9, strict=True)
        else:
            assert x == y


def recordings(function, arguments=lambda n: [rows(n)], sizes=SIZES, **options):
    compiled = pb.compile(function, **options)
    for size in sizes:
        assert_same(compiled(*arguments(size)), function(*arguments(size)))
    return compiled.recordings


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[0] * 3) / x.shape[0] ** 0.5,
        lambda x: x[: x.shape[0] - 1] * pb.arange(1, x.shape[0])[:, None],
        lambda x: x[x.shape[0] // 2] + pb.full(3, x.size % 5),
        lambda x: pb.eye(x.shape[0]) @ x if x.shape[0] > 2 else x,
        lambda x: (x.shape, x.size / 2, {"rows": x.shape[0] - 1}, math.ceil(x.size / 4)),
        lambda x: x * (isinstance(x.shape[0], int) + isinstance(x.shape, tuple)),
        lambda x: pb.scan(lambda total, row: (total + row / x.shape[0], total), x[0], x),
        lambda x: pb.fori_loop(0, x.shape[0], lambda at, total: total + x[at], x[0]),
        lambda x: pb.vmap(lambda row: row @ x.T)(x),
        lambda x: pb.grad(lambda y: pb.tanh(y @ y.T).mean())(x),
        lambda x: pb.jvp(lambda y: y.var(0), (x,), (x * x,)),
        lambda x: pb.einsum("ia,ja,jb->ib", x, x, x) if x.shape[0] > 2 else x,
        lambda x: pb.linspace(0, 1, x.shape[0]) + pb.fft.fftfreq(x.shape[0]),
        lambda x: (x[[0, x.shape[0] - 1]], pb.tensor(x.shape), pb.tensor([[x.size / 2, 1]])),
        lambda x: pb.repeat(x[:1], x.shape[0], axis=0),
        lambda x: einops.rearrange(x, "rows width -> (width rows)"),
        pb.grad(lambda x: pb.cond(x.sum() > 0, lambda: x * x.shape[0], lambda: x).sum()),
    ],
)
def test_a_size_works_as_a_number(function):
    assert recordings(function, sizes=[15, 17, 12, 18, 40, 9]) == 2


@pytest.mark.parametrize(
    "function",
    [
        pb.vmap(lambda x, y: x @ y),
        pb.grad(lambda x, y: pb.fori_loop(0, 3, lambda at, total: y * total, x).sum()),
        lambda x, y: pb.cond(x.sum() > 0, lambda: x * 2, lambda: y),
    ],
)
def test_two_arguments_may_share_a_size(function):
    assert recordings(function, lambda n: [rows(n), rows(n) + 1]) == 2


@pytest.mark.parametrize("nine", [IntEnum("Size", {"NINE": 9}).NINE, np.int64(9), Fraction(9)])
def test_a_size_is_compared_with_other_kinds_of_number(nine):
    assert recordings(lambda x: x * 2 if x.shape[0] == nine else x) == 3


def test_a_function_that_a_symbol_upsets_meets_only_one():
    kinds = set()

    def function(x):
        kinds.add(type(x.shape[0]))
        return x * len(json.dumps(x.shape))

    function(rows(2))
    compiled = pb.compile(function)
    compiled(rows(3)), compiled(rows(4))
    assert len(kinds) == 2
    kinds.intersection_update({int})
    assert_same([compiled(rows(n)) for n in (5, 6)], [function(rows(n)) for n in (5, 6)])
    assert kinds == {int}


def test_a_size_as_an_option_of_a_solver():
    def function(x):
        step = 1 / x.shape[0]
        return pb.integrate.solve_ivp(lambda t, y: -y, (0.0, 1.0), x[0], max_step=step).y

    with use_kernels("twin"):
        assert recordings(function, sizes=SIZES[:3]) == 2


def test_a_scan_with_checkpoints_takes_rows_of_any_size():
    def total(x):
        def step(carry, column):
            return pb.tanh(carry * column.sum()), None

        return pb.scan(step, x[:, 0], x.T, checkpoints=8)[0].sum()

    with use_kernels("twin"):
        assert recordings(pb.grad(total), lambda n: [rows(n, 20)], [70, 71, 80, 95]) == 2


def test_dynamic_chooses_when_sizes_become_symbols():
    assert recordings(pb.tanh, dynamic=True) == 1
    assert recordings(pb.tanh, sizes=SIZES[:4] * 2, dynamic=False) == 4
    with pytest.raises(TypeError, match="dynamic must be"):
        pb.compile(pb.tanh, dynamic="yes")


@lru_cache
def cached_scale(count):
    return 1 / count


def swallowing(x):
    try:
        return x * len(json.dumps(x.shape[0]))
    except TypeError:
        return x * 0


@pytest.mark.filterwarnings("ignore", category=UncompiledWarning)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(x),
        lambda x: x * sum(range(x.shape[0])),
        lambda x: x * list(range(50))[x.shape[0]],
        lambda x: x * (x.shape[0] in {8, 9}),
        lambda x: x * {8: 2}.get(x.shape[0], 1),
        lambda x: x * {(8, 3): 2}.get(x.shape, 1),
        lambda x: x * cached_scale(x.shape[0]),
        lambda x: (x, f"{x.shape[0]} rows", f"{x.size:03d}", str(x.shape), "%d" % x.size),  # noqa: UP031
        lambda x: x * (type(x.shape[0]) is int) + (type(x.shape) is tuple),
        lambda x: x * math.sqrt(x.shape[0]) + float(np.prod(x.shape)),
        lambda x: x * x.shape[0].bit_length() + float(Fraction(1, x.shape[0])),
        lambda x: x + np.arange(x.shape[0])[:, None] + np.float32(2) * x.shape[0],
        lambda x: x * max(x.shape[0], 8) if x.shape[0] % 2 else x - min(x.shape),
        lambda x: x * 2 ** (x.shape[0] - 8),
        lambda x: (x, slice(x.shape[0]), [0] * x.shape[0]),
        lambda x: x + pb.arange(x.shape[0]).sum().item(),
        lambda x: pb.pure_callback(lambda array: array * x.shape[0], x, x),
        swallowing,
        eval("lambda x: x * {8: 2}.get(x.shape[0], 1)", {"__name__": "wave"}),
    ],
)
def test_python_cannot_tell_a_symbol_from_a_number(function):
    assert recordings(function, sizes=[5, 7, 7, 12, 8, 9]) > 2


def test_explain_says_why_sizes_are_fixed_and_names_symbols():
    fixed, free = pb.compile(lambda x: x / len(x)), pb.compile(lambda x: x.reshape(-1))
    for size in (4, 5):
        fixed(rows(size)), free(rows(size))
    assert "sizes are fixed, because it needs the value of each size" in fixed.explain()
    assert "float64[3*n0] = reshape" in free.explain("graph")


def test_sizes_0_and_1_and_a_late_broadcast():
    pairs = [(4, 4), (5, 5), (6, 6), (6, 1), (1, 7), (1, 1), (0, 0), (0, 1), (9, 9)]
    function = pb.grad(lambda x, y: (pb.squeeze(x * y, None) ** 2).sum(), (0, 1))
    recordings(function, lambda pair: list(map(rows, pair)), pairs)


def test_sizes_that_do_not_fit_raise_as_eagerly_and_write_nothing():
    total = pb.zeros(3, pb.float64)

    def step(x, y, index):
        total.set(total + x.sum(0))
        return (x + y)[index]

    compiled, index = pb.compile(step), pb.tensor([2])
    for size in (4, 5, 6, 7):
        compiled(rows(size), rows(size), index)
    before = total.numpy().copy()
    with pytest.raises(ValueError, match=r"shapes must broadcast, got \(8, 3\) and \(9, 3\)"):
        compiled(rows(8), rows(9), index)
    with pytest.raises(IndexError, match="out of range for an axis of size 11"):
        compiled(rows(11), rows(11), pb.tensor([11]))
    assert_array_equal(total.numpy(), before)


@dataclass
class Batch:
    features: pb.Tensor
    count: int


def test_sizes_within_records_and_as_integers():
    def function(batch, options):
        return pb.zeros((batch.count, 1), pb.float64) + batch.features * options["x"]

    assert recordings(function, lambda n: [Batch(rows(n), n), {"x": rows(n)}]) == 2


def test_gradients_through_a_compiled_call_from_some_of_its_results():
    def function(x):
        return pb.tanh(x @ x.T).sum(1), x[1:].mean(0)

    compiled = pb.compile(function)
    leaves = [rows(size, requires_grad=True) for size in SIZES]
    pending = [(x, compiled(x), function(x)) for x in leaves]
    for at, (x, found, expected) in enumerate(pending):
        gradients = [results[at % 2].sum().backward()[x] for results in (found, expected)]
        assert_same(*gradients)
    second = [pb.hessian(lambda x, f=f: f(x)[0].sum())(rows(6)) for f in (compiled, function)]
    assert_same(*second)
    assert compiled.recordings <= 3


def test_training_on_new_sizes_matches_eager_training():
    def trainer():
        pb.random.seed(0)
        model = pb.nn.Sequential(pb.nn.Linear(3, 8), pb.nn.Dropout(0.5), pb.nn.Linear(8, 2))
        optimizer = pb.optim.Adam(model.to(pb.float64).parameters())

        def step(x):
            optimizer.zero_grad()
            loss = pb.nn.cross_entropy(model(x), pb.arange(x.shape[0]) % 2)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    step = trainer()
    expected = [step(rows(size)) for size in SIZES]
    compiled = pb.compile(trainer())
    assert_same([compiled(rows(size)) for size in SIZES], expected)
    assert compiled.recordings == 2


def test_sparse_matrices_of_other_shapes_and_entries():
    def arguments(size):
        matrix = scipy.sparse.random_array((size + 4, size), density=0.6, rng=size)
        return [pb.sparse.from_scipy(matrix), rows(size)]

    def function(matrix, x):
        scaled = matrix.with_values(matrix.values / matrix.nnz)
        return scaled, pb.grad(lambda y: pb.tanh(scaled @ y).sum())(x)

    assert recordings(function, arguments) == 2


def masked(x):
    y, mask = x + 0, x > 0
    y[mask] = pb.cumulative_sum(x[mask])
    return y, pb.nonzero(mask), pb.grad(lambda z: (z[z[:, 0] < 1] ** 2).mean())(x)


def test_masks():
    assert recordings(masked, lambda seed: [rows(seed)[:30]], range(30, 38)) == 1
    recordings(lambda x: x[x > 0] * 2, lambda low: [pb.arange(low, 5 + low)], [0, -1, -3, -4, 1])


def test_slices_with_tensors_as_bounds():
    def function(x, start, stop):
        return x[start:stop], x[stop:start:-2], pb.grad(lambda y: (y[start:stop] ** 2).sum())(x)

    def arguments(bounds):
        return [rows(20), *map(pb.tensor, bounds)]

    assert recordings(function, arguments, [(2, 9), (1, 12), (-15, 11), (3, -4)]) == 1
    recordings(function, arguments, [(2, 9), (0, 20), (9, 2), (-50, 50), (4, 5)])


def test_a_size_from_values_is_refused_inside_a_transform():
    with pytest.raises(pb.CompileError, match="depends on a tensor's values"):
        pb.compile(pb.vmap(lambda row: row[row > 0].sum()))(rows(4))


@pytest.mark.filterwarnings("ignore", category=UncompiledWarning)
def test_an_error_on_the_way_to_a_size_may_be_caught():
    def function(x, index):
        try:
            return x[x[index] > 0].sum()
        except IndexError:
            return x.sum() * 100

    indices = [[0, 1, 2, 9], [3, 2, 1, 0], [0, 0, 9, 0], [1, 1, 2, 2]]
    recordings(function, lambda index: [rows(4)[:, 0], pb.tensor(index)], indices)


def test_memory_does_not_grow_with_the_sizes_met():
    compiled, held = pb.compile(lambda x: (x * x).sum(), dynamic=True), []
    tracemalloc.start()
    for sizes in (range(300, 700), range(700, 1100)):
        assert all(compiled(pb.ones(size)).item() == size for size in sizes)
        pb.core.calls.forget()
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 100_000
