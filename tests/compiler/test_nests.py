"""What fuses into one kernel, what is never stored, and that the values are NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels


@pytest.fixture(autouse=True)
def native(guard_pages):
    with use_kernels("native"):
        yield


def plan_of(function, *arrays, device="cpu"):
    """The plan of `function(pb, ...)`, whose results are checked against `function(np, ...)`."""
    compiled = pb.compile(lambda *tensors: function(pb, *tensors))
    found = compiled(*(pb.tensor(array, device=device) for array in arrays))
    for got, wanted in zip(found, function(np, *arrays), strict=True):
        assert_allclose(got.numpy(), wanted, rtol=1e-11, atol=1e-11, strict=True)
    return compiled.latest.plan


def nests_of(plan):
    groups = dict.fromkeys(plan.origins)
    return [group.nest for group in groups if group and not group.checks_indices]


def softmax(xp, x):
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return [weights / xp.sum(weights, axis=-1, keepdims=True)]


def standardised(xp, x):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return [centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1)]


def periodic_stencil(xp, x):
    return [sum(xp.roll(x, by, axis) for by in (1, -1) for axis in (0, 1)) - 4 * x]


def padded_stencil(xp, x):
    wide = xp.pad(x * 2, 1)
    return [wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]]


def through_reshapes(xp, x):
    return [xp.reshape(xp.reshape(xp.sin(x), (len(x), 2, -1))[:, ::-1] + 1, (-1,)) * 2]


def through_a_join(xp, x):
    return [xp.concat([x[:, 9:], -x[:, :9]], axis=1) * x]


def several_reductions(xp, x):
    return [xp.sum(x * x, axis=0), xp.max(x, axis=1), xp.sum(xp.abs(x))]


def distribution(xp, x):
    running = xp.cumulative_sum(xp.exp(x), axis=-1)
    return [running / xp.sum(running, axis=-1, keepdims=True)]


def causal_mask(xp, x):
    rows, columns = (xp.arange(size, device=x.device) for size in x.shape)
    return [xp.where(columns <= rows[:, None], x, 0)]


ONE_NEST = [
    softmax, standardised, periodic_stencil, padded_stencil, through_reshapes, through_a_join,
    several_reductions, distribution, causal_mask,
]  # fmt: skip


@pytest.mark.parametrize("function", ONE_NEST)
@pytest.mark.parametrize("shape", [(11, 106), (150, 1100)])
def test_is_one_nest_that_stores_only_its_results(rng, device, function, shape):
    plan = plan_of(function, rng.standard_normal(shape), device=device)
    (nest,) = nests_of(plan)
    assert len(nest.stores) == len(plan.fresh)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8"])
@pytest.mark.parametrize("shifts", [(0,), (1,), (-21, 4), (2, 3, -7)])
def test_rolls_of_rolls_wrap_inside_a_vector(rng, dtype, shifts):
    def rolled(xp, x):
        for shift in shifts:
            x = xp.roll(x, (1, shift), (0, 1))
        return x + 1

    x = rng.integers(-50, 50, (9, 37)).astype(dtype)
    compiled = pb.compile(lambda x: rolled(pb, x))
    assert_array_equal(compiled(x).numpy(), rolled(np, x))
    assert {step.name for step in compiled.latest.plan.steps} == {"nest"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int8"])
def test_every_other_element_is_read_and_written_alone(rng, device, dtype):
    def relaxed(x):
        x = x.copy()
        x[:, 1::2] = x[:, :-1:2] * 2
        x[::2, ::2] += x[1::2, ::2]
        return x

    x = rng.integers(-20, 20, (6, 75)).astype(getattr(pb, dtype))
    assert_array_equal(pb.compile(relaxed)(pb.tensor(x, device=device)).numpy(), relaxed(x))


@pytest.mark.parametrize("step", [1, 2, 3, -2])
def test_a_strided_slice_of_a_wide_border(guard_pages, device, step):
    x = np.arange(1, 3 * 341 + 1, dtype=np.float32).reshape(3, 341)
    widths = (1, 1), (70, 90)
    compiled = pb.compile(lambda x: pb.pad(x, widths)[:, ::step] * 2)
    found = compiled(pb.tensor(x, device=device)).numpy()
    assert_array_equal(found, np.pad(x, widths)[:, ::step] * 2)


def test_the_slope_of_a_root_is_positive_at_both_zeros():
    slopes = pb.compile(pb.grad(lambda x: (x**0.5).sum()))(np.array([-0.0, 0.0]))
    assert_array_equal(slopes.numpy(), np.inf)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [-12, -1.5, -1, 0.5, 2.5, 7])
def test_a_small_constant_power_is_a_product(rng, quiet_numpy, dtype, exponent):
    corners = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e30, 1e-30]
    x = np.append(rng.standard_normal(300), corners).astype(dtype)
    compiled = pb.compile(lambda x: x**exponent)
    found, exact = compiled(x).numpy(), np.array([np.longdouble(y) ** exponent for y in x])
    roundings = 0.51 if dtype == np.float32 else abs(exponent) / 2 + 1
    assert_allclose(found, exact.astype(dtype), rtol=roundings * np.finfo(dtype).eps)
    assert_array_equal(np.signbit(found[300:302]), np.signbit(exact[300:302]))
    assert "pow" not in compiled.explain("groups")


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_integers_are_divided_by_powers_of_two_with_shifts(dtype):
    x = np.append(np.arange(-130, 130), [np.iinfo(np.int64).min, np.iinfo(np.int64).max]).astype(
        dtype
    )

    def divided(x):
        return [part for by in (1, 2, 64) for part in (x // by, x % by)]

    compiled = pb.compile(divided)
    assert_array_equal([each.numpy() for each in compiled(x)], divided(x), strict=True)
    assert "remainder" not in compiled.explain("groups")


def test_a_kernel_serves_every_size(rng):
    plan_of(softmax, rng.standard_normal((11, 106)))
    before = pb.kernel_stats()
    plan_of(softmax, rng.standard_normal((17, 99)))
    assert [pb.kernel_stats()[key] - before[key] for key in ("compiled", "loaded")] == [0, 0]


@pytest.mark.parametrize("width", [3, 40])
def test_pairwise_distances_take_memory_for_their_result_alone(rng, width):
    def distances(xp, x):
        gaps = x[:, None] - x[None]
        return [xp.sqrt(xp.sum(gaps * gaps, axis=-1))]

    plan = plan_of(distances, rng.standard_normal((200, width)))
    scratch = {view.buffer for step in plan.steps for view in step.views if view.size > 1}
    sizes = sorted(buffer.nbytes for buffer in scratch)
    assert sizes[-1] == 200 * 200 * 8 and sum(sizes[:-1]) <= 2 * 200 * width * 8


def test_forces_between_pairs_are_one_pass(rng):
    def energy(x):
        gaps = x[:, None] - x[None]
        return pb.sum(1 / (pb.sum(gaps * gaps, axis=-1) + 1))

    x = rng.standard_normal((150, 3))
    compiled = pb.compile(pb.grad(energy))
    gaps = x[:, None] - x[None]
    expected = (-4 * gaps / ((gaps * gaps).sum(-1, keepdims=True) + 1) ** 2).sum(1)
    assert_allclose(compiled(x).numpy(), expected, atol=1e-11)
    assert [nest.shape for nest in nests_of(compiled.latest.plan)].count((150, 150)) == 1


def test_gathered_rows_are_never_stored(rng, device):
    def scores(xp, table, first, second):
        return [xp.sum(table[first] * table[second], axis=-1)]

    plan = plan_of(scores, rng.random((30, 50)), *rng.integers(-30, 30, (2, 400)), device=device)
    assert [len(nest.stores) for nest in nests_of(plan)] == [1]


@pytest.mark.parametrize("bad", [30, -31])
def test_an_index_is_checked_though_nothing_reads_its_row(device, bad):
    compiled = pb.compile(lambda table, rows: table[rows][:5].sum())
    table, rows = pb.ones((30, 50), device=device), np.zeros(400, int)
    assert compiled(table, pb.tensor(rows, device=device)).item() == 250
    rows[-1] = bad
    with pytest.raises(IndexError, match="axis of size 30"):
        compiled(table, pb.tensor(rows, device=device))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_long_fused_sums_do_not_drift(axis):
    shape = (300_000, 20) if axis == 0 else (2, 3_000_000)
    x = np.full(shape, 0.1, np.float32)
    first, second = pb.compile(lambda x: (x.sum(axis), (x * x).sum(axis)))(x)
    assert_allclose(first.numpy(), x.sum(axis, float), rtol=3e-6)
    assert_allclose(second.numpy(), (x * x).sum(axis, float), rtol=3e-6)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile])
def test_running_totals_are_made_in_order_and_in_double_precision(rng, device, wrap, axis):
    x = (rng.random((37, 3000)) * (rng.random((37, 3000)) < 0.5)).astype(np.float32)
    found = wrap(lambda x: pb.cumulative_sum(x, axis=axis))(pb.tensor(x, device=device))
    assert_array_equal(found.numpy(), np.cumsum(x, axis, float).astype(np.float32))
    factors = pb.tensor([[1e30, 1e30, 1e-30, 0, 1e30] + [1e30] * 20], device=device)
    products = wrap(lambda x: pb.cumulative_prod(x, axis=1))(factors).numpy()
    assert_allclose(products[0, :5], [1e30, np.inf, 1e30, 0, 0], rtol=1e-6)


def test_a_row_that_is_larger_than_the_workspace(rng):
    x, weights = rng.standard_normal((2, 1, 700_000))
    found = pb.grad(lambda x: (pb.nn.log_softmax(x) * weights).sum())(pb.tensor(x))
    assert_allclose(found.numpy(), weights - weights.sum() * softmax(np, x)[0], atol=1e-9)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_loop_packs_its_weights_once(rng, is_transposed):
    def recur(start, weights):
        weights = weights.T if is_transposed else weights
        return pb.scan(lambda x, _: (pb.tanh(x @ weights + 1), None), start, length=5)[0]

    expected, weights = rng.standard_normal((7, 128)), rng.standard_normal((128, 128)) / 10
    compiled = pb.compile(recur)
    found = compiled(expected, weights).numpy()
    for _ in range(5):
        expected = np.tanh(expected @ (weights.T if is_transposed else weights) + 1)
    assert_allclose(found, expected, atol=1e-12)
    before, _, inside = compiled.explain("program").partition("loop of 5 steps")
    assert "arg1" in before and "arg1" not in inside
