"""Small regions give what the twins give, and are made where they should be.

The table's rows take turns. With PULLBACK_TABLE=full, each runs with every sample, alone and in
a batch.
"""

import os

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import pullback as pb
from pullback.backends.cpu.program import CpuProgram
from pullback.core.calls import use_kernels
from tests.ops import checks
from tests.ops.table import all_rows

IS_FULL = os.environ.get("PULLBACK_TABLE") == "full"
ROWS = [row for row in all_rows() if row.traces and row.batches and row.samples[0]]

pytestmark = pytest.mark.usefixtures("guard_pages")


@pytest.fixture(autouse=True)
def native():
    with use_kernels("auto"):
        yield


def planned(function, *arguments):
    compiled = pb.compile(function)
    compiled(*arguments)
    return compiled.latest.plan.graph


def kernels_of(function, *arguments):
    """The names of a function's kernels, once its results have been checked against the twins'."""
    compiled = pb.compile(function)
    found = checks.leaves(compiled(*arguments))
    with use_kernels("twin"):
        expected = checks.leaves(function(*arguments))
    checks.assert_close(found, expected, found[0].dtype, slack=30)
    return [step.name for step in compiled.latest.plan.steps if hasattr(step, "code")]


@pytest.fixture
def vector_bytes(request, monkeypatch):
    """Packs vectors as for another processor. LLVM splits or widens them for this one."""
    launch = CpuProgram.launch

    def with_lanes(program, kernel, *arguments, **constants):
        if "block" in constants and "members" in constants:
            constants["lanes"] = constants["lanes"] * request.param // program.target.vector_bytes
        return launch(program, kernel, *arguments, **constants)

    monkeypatch.setattr(CpuProgram, "launch", with_lanes)


@pytest.mark.parametrize(
    ("row", "vector_bytes"),
    [(row, (16, 32, 64)[at % 3]) for at, row in enumerate(ROWS if IS_FULL else ROWS[::13])],
    indirect=["vector_bytes"],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_row_of_the_table_in_a_loop(row, vector_bytes):
    def scanned(*sequences):
        def step(_, operands):
            return (), checks.leaves(checks.values_and_gradients(row, *operands))

        return pb.scan(step, (), sequences)[1]

    dtypes, number = checks.dtypes_of(row), ROWS.index(row)
    cases = [(scanned, dtypes[0]), (pb.vmap(scanned), dtypes[number % len(dtypes)])]
    cases += [(scanned, dtypes[-1 - number % len(dtypes)])]
    for function, dtype in cases if IS_FULL else [cases[number % 3]]:
        for sample in row.samples if IS_FULL else row.samples[:1]:
            draws = zip(*(row.arrays(sample, dtype, seed) for seed in range(6)), strict=True)
            lead = (6,) if function is scanned else (3, 2)
            sequences = checks.tensors(np.reshape(x, lead + x[0].shape) for x in draws)
            with use_kernels("twin"):
                expected = function(*sequences)
            checks.assert_close(function(*sequences), expected, dtype, 4 * row.slack)


@pytest.mark.parametrize(
    ("left", "right"),
    [((6, 6), (6, 6)), ((3, 11), (11, 1)), ((1, 9), (9, 10)), ((2, 5, 3), (3, 2))],
)
@pytest.mark.parametrize("vector_bytes", [16, 64], indirect=True)
def test_products_in_every_orientation(rng, left, right, vector_bytes):
    def step(_, pair):
        a, b = pair
        return (), (a @ b, b.mT @ a.mT, (a @ b).mT * 2 + (b.mT @ a.mT), a.sum(-1), a.max(-2))

    a, b = rng.standard_normal((3, *left)), rng.standard_normal((3, *right))
    assert kernels_of(lambda a, b: pb.scan(step, (), (a, b))[1], pb.tensor(a), pb.tensor(b)) == [
        "region"
    ]


def test_a_filter_and_its_gradient_are_a_function_each(rng):
    def likelihood(dynamics, observations):
        def step(spread, seen):
            spread = dynamics @ spread @ dynamics.T + pb.eye(5, dtype=pb.float64)
            doubt = spread[:3, :3]
            gain = pb.linalg.solve(doubt, spread[:3]).T
            cost = seen @ pb.linalg.inv(doubt) @ seen + pb.linalg.slogdet(doubt)[1]
            return spread - gain @ doubt @ gain.T, cost

        return pb.scan(step, pb.eye(5, dtype=pb.float64), observations)[1].sum()

    arguments = pb.tensor(rng.standard_normal((5, 5)) / 3), pb.tensor(rng.standard_normal((9, 3)))
    assert kernels_of(pb.value_and_grad(likelihood), *arguments).count("region") == 2


def test_draws_are_those_of_a_python_loop():
    def step(x, _):
        return x + pb.random.normal((9,)) * pb.random.uniform(()), None

    pb.seed(3)
    found, after = pb.scan(step, pb.zeros(9), length=5)[0], pb.random.uniform(())
    pb.seed(3)
    expected = pb.zeros(9)
    for _ in range(5):
        expected = step(expected, None)[0]
    assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)
    assert after == pb.random.uniform(())


@pytest.mark.parametrize("size", [3, 40, 5000])
def test_each_failure_raises_its_own_error_and_changes_nothing(size):
    table = pb.ones(size, pb.float64)

    @pb.compile
    def run(indices):
        def step(_, index):
            table[index] = table[index] - 1
            return (), pb.linalg.inv(table[index].reshape(1, 1) + 1)

        return pb.scan(step, (), indices)[1]

    for indices, kind in [
        ([0, size], IndexError),
        ([1, -size - 1], IndexError),
        ([1, 1], LinAlgError),
    ]:
        with pytest.raises(kind):
            run(pb.tensor(indices))
        assert table.tolist() == [1] * size
    run(pb.tensor([0, -1]))
    assert table.tolist() == [0, *[1] * (size - 2), 0]


def test_a_new_length_or_step_size_compiles_nothing():
    def decayed(rate, length):
        return pb.scan(lambda y, _: (y - rate * y, y), pb.ones(2), length=length)[1]

    decayed(0.25, 40)
    before = pb.kernel_stats()
    assert_allclose(decayed(0.125, 50)[:, 0].numpy(), 0.875 ** np.arange(50), rtol=1e-5)
    assert pb.kernel_stats() | {"launched": 0} == before | {"launched": 0}


def test_a_long_run_of_small_operations_is_one_function(rng):
    def unrolled(a, x):
        for _ in range(15):
            x = pb.tanh(a @ pb.concat([x[1:], x[:1]]))
        return x

    a, x = pb.tensor(rng.standard_normal((3, 3))), pb.tensor(rng.standard_normal(3))
    assert kernels_of(unrolled, a, x) == ["region"]
    assert "region" not in kernels_of(lambda a, x: pb.tanh(a @ x), a, x)


def test_small_work_between_large_kernels_is_gathered(rng):
    def run(field, y):
        def step(carry, _):
            field, y = carry
            y = pb.stack([y[1] * y.sum(), field.mean() - y[0]]) / y.max()
            return (field * y[0], y), None

        return pb.scan(step, (field, y), length=3)[0]

    assert "region" in kernels_of(run, pb.tensor(rng.random(3000)), pb.tensor(rng.random(2)))


def collatz(start, table):
    """Counts the steps to 1. A finished element's next index would be out of range."""

    def step(state):
        n, count, weight = state
        n = pb.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
        return n, count + 1, weight + table[count % 5 + 99 * (state[0] == 1)]

    return pb.while_loop(lambda state: state[0] != 1, step, (start, 0 * start, table[0] * 0))[1:]


@pytest.mark.parametrize("size", [1, 5, 300])
def test_each_element_of_a_batch_has_a_lane_and_stops_by_itself(size):
    expected = []
    for n in range(1, size + 1):
        expected.append(0)
        while n != 1:
            n, expected[-1] = 3 * n + 1 if n % 2 else n // 2, expected[-1] + 1
    run = pb.compile(pb.vmap(collatz, (0, None)))
    counts, weights = run(pb.arange(1, size + 1), pb.ones(5))
    assert counts.tolist() == weights.tolist() == expected
    assert "region" in run.explain()
    assert "loop" not in run.explain()
    with pytest.raises(IndexError):
        run(pb.arange(7, size + 7), pb.ones(3))


@pytest.mark.parametrize("side", [2, 14])
def test_a_batch_of_scans_matches_the_masked_loop(rng, side):
    def trajectory(a, x, pushes):
        return pb.scan(lambda x, push: (pb.tanh(a @ x @ a) + push, x[0]), x, pushes)

    shapes = [(side, side), (11, side, side), (11, 6, side)]
    arguments = [pb.tensor(rng.standard_normal(shape) / side) for shape in shapes]
    kernels_of(pb.vmap(trajectory, (None, 0, 0)), *arguments)


def test_lanes_draw_what_the_masked_loop_draws():
    def walk(x):
        return pb.while_loop(lambda y: y.sum() < 3, lambda y: y + pb.random.uniform((5,)) / 4, x)

    def after_seeding():
        pb.seed(1)
        return pb.vmap(walk)(pb.linspace(-1, 1, 50).reshape(10, 5)), pb.random.uniform((3,))

    with use_kernels("twin"):
        expected = after_seeding()
    checks.assert_close(after_seeding(), expected, pb.float32)
    assert "lanes" in [op.call.primitive.name for op in planned(pb.vmap(walk), pb.ones((3, 5))).ops]


@pytest.mark.parametrize("width", [2, 300], ids=["lanes", "masked"])
def test_elements_that_draw_in_inner_loops_have_streams_of_their_own(width):
    def waits(chance):
        """Draws uniform numbers until one is below `chance`, several times."""

        def again(_):
            return pb.random.uniform((width,), dtype=pb.float64)[1]

        def step(*_):
            return (), pb.while_loop(lambda y: y >= chance, again, pb.ones_like(chance))

        return pb.scan(step, (), length=4)[1]

    def after_seeding(chances):
        pb.seed(1)
        return pb.vmap(waits)(np.array(chances)), pb.random.uniform((3,), dtype=pb.float64)

    with use_kernels("twin"):
        expected = after_seeding([0.5, 0.5, 0.3])
    found, later = after_seeding([0.5, 0.5, 0.3])
    checks.assert_close((found, later), expected, pb.float64)
    assert len(np.unique(np.append(found, later))) == 15
    beside_a_slower, later_still = after_seeding([0.5, 0.5, 0.01])
    assert (beside_a_slower[:2] == found[:2]).all() and (later_still == later).all()
    names = [op.call.primitive.name for op in planned(pb.vmap(waits), np.ones(3) / 2).ops]
    assert ("lanes" in names) == (width == 2)


def test_the_gradient_of_a_batch_of_scans_has_lanes_and_sums_what_is_shared(rng):
    def by_scan(a, x, pushes):
        return pb.scan(lambda x, push: (pb.sin(a @ x) + push, None), x, pushes)[0]

    def by_python(a, x, pushes):
        for push in pushes:
            x = pb.sin(a @ x) + push
        return x

    def gradients(trajectory):
        batch = pb.vmap(trajectory, (None, 0, None))
        return pb.grad(lambda *arguments: (batch(*arguments) ** 2).sum(), (0, 1, 2))

    arguments = [pb.tensor(rng.standard_normal(shape)) for shape in [(2, 2), (9, 2), (4, 2)]]
    compiled = pb.compile(gradients(by_scan))
    checks.assert_close(compiled(*arguments), gradients(by_python)(*arguments), pb.float64, 30)
    assert "loop" not in compiled.explain()


@pytest.mark.parametrize("size", [3, 500])
def test_the_gradients_of_slices_are_added_up(size):
    def product(x):
        return pb.scan(lambda total, _: (total + x[0] * x[1:3].sum() + x[1], None), 0.0, length=4)[
            0
        ]

    def by_index(x):
        return pb.scan(lambda total, i: (total * x[i] + x[1] * total, None), 1.0, pb.arange(2))[0]

    x = pb.arange(1.0, size + 1)
    assert pb.grad(product)(x).tolist() == [20, 8, 4, *[0] * (size - 3)]
    assert pb.grad(by_index)(x).tolist() == [4, 10, *[0] * (size - 2)]


@pytest.mark.parametrize("knots", [1, 6, 1000])
@pytest.mark.parametrize("axes", [None, (None, 0), (0, 0)])
def test_a_loop_that_searches_a_table_is_one_function(rng, knots, axes):
    def step(xp, table, x):
        found = xp.searchsorted(table, x) + 2 * xp.searchsorted(table, xp.round(x), side="right")
        return (x + found) % 9

    def walk(table, x):
        return pb.fori_loop(0, 20, lambda _, x: step(pb, table, x), x)

    tables, starts = np.sort(rng.integers(0, 9, (11, knots)) * 1.0), 9 * rng.random((11, 2))
    is_shared = axes != (0, 0)
    expected = starts.copy()
    for at in list(range(11)) * 20:
        expected[at] = step(np, tables[0 if is_shared else at], expected[at])
    compiled = pb.compile(pb.vmap(walk, axes) if axes else walk)
    found = compiled(tables[0] if is_shared else tables, starts if axes else starts[0])
    assert_allclose(found, expected if axes else expected[0], rtol=1e-14)
    names = [getattr(each, "name", "") for each in compiled.latest.plan.steps]
    assert "region" in names and "search" not in names
