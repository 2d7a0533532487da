"""What the passes make of a graph, and that plans give the twins' results."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.compiler.nesting import MOST_OPERATIONS
from pullback.core.calls import use_kernels
from tests.compiler import programs


@pytest.fixture(autouse=True)
def native():
    with use_kernels("native"):
        yield


def planned(function, *arrays):
    """The names of the primitives in each kernel. The result is checked against NumPy's."""
    compiled = pb.compile(lambda *tensors: function(pb, *tensors))
    assert_allclose(compiled(*arrays).numpy(), function(np, *arrays), rtol=1e-10)
    groups = dict.fromkeys(compiled.latest.plan.origins)
    return [[op.call.primitive.name for op in group.ops] for group in groups if group]


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.usefixtures("guard_pages")
def test_random_program(seed):
    programs.check(seed, checks_threads=seed % 4 == 1)


def test_a_chain_fuses_into_the_reduction_that_reads_it(rng):
    kernels = planned(lambda xp, x: xp.sum(xp.exp(x) * x, axis=1), rng.random((5, 70)))
    assert kernels == [["exp", "multiply", "sum"]]


def test_bias_and_activation_fuse_into_a_product(rng):
    arrays = rng.random((9, 20)), rng.random((30, 20)), rng.random(30)
    kernels = planned(lambda xp, x, w, b: xp.tanh(x @ w.T + b), *arrays)
    assert kernels == [["matmul", "add", "tanh"]]


def test_a_long_formula_after_a_product_in_cache_joins_the_sum_instead(rng):
    arrays = rng.random((4, 20)), rng.random((600, 20))
    kernels = planned(lambda xp, x, w: xp.sum(xp.log1p(xp.exp(x @ w.T)), axis=1), *arrays)
    assert kernels == [["matmul"], ["exp", "log1p", "sum"]]


def test_repeats_constants_and_dead_code_go(rng):
    def function(xp, x):
        xp.cos(x)
        return xp.sin(x) * 1 + xp.sin(x.T.T) * (xp.ones((), float) + 2)

    assert planned(function, rng.random((3, 4))) == [["sin", "multiply", "add"]]


def test_a_long_chain_is_cut_and_needs_no_deep_stack(rng):
    def function(xp, x):
        for _ in range(3000):
            x = 1.5 - x
        return x

    assert max(map(len, planned(function, rng.random(9)))) <= MOST_OPERATIONS


def test_a_step_without_a_kernel_runs_between_kernels(rng):
    arrays = rng.random((4, 4)) + 4 * np.eye(4), rng.random((4, 2))
    assert len(planned(lambda xp, a, b: xp.linalg.solve(a * 2, b) + 1, *arrays)) == 3


def test_scratch_is_reused(rng):
    def function(x):
        for _ in range(20):
            x = x @ x / 64
        return x

    compiled = pb.compile(function)
    compiled(pb.ones((64, 64)))
    assert compiled.latest.plan.execute.scratch_bytes <= 3 * 64 * 64 * 4


def test_state_is_updated_where_it_lies():
    state = pb.zeros(1000)
    compiled = pb.compile(lambda x: state.set(state * 0.5 + x))
    x = pb.ones(1000)
    compiled(x), compiled(x)
    address, launched = state._node.data.ctypes.data, pb.kernel_stats()["launched"]
    compiled(x)
    assert state._node.data.ctypes.data == address
    assert pb.kernel_stats()["launched"] == launched + 1
    assert state[0].item() == 1.75


def test_a_profile_counts_work_and_exports_a_trace(tmp_path):
    x = pb.ones((64, 64))
    with pb.profile() as profile:
        x @ x, x @ x
    assert sum(row.flops for row in profile.rows()) == 2 * 2 * 64**3
    assert "GFLOP/s" in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == len(profile.events) >= 2
    assert all(event["ph"] == "X" and event["dur"] > 0 for event in events)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_dividing_by_a_constant_rounds_as_numpy_does(dtype, rng):
    limits = np.finfo(dtype)
    scales = rng.integers(limits.minexp - limits.nmant, limits.maxexp - 3, 500)
    x = np.ldexp(rng.standard_normal(500), scales).astype(dtype)
    divisors = [2.0, -0.25, 3.0, float(limits.smallest_subnormal), 2.0 ** (limits.maxexp - 1)]
    found = pb.compile(lambda x: [x / each for each in divisors])(pb.tensor(x))
    with np.errstate(all="ignore"):
        expected = [x / each for each in divisors]
    np.testing.assert_array_equal([each.numpy() for each in found], expected)
