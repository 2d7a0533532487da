"""Loops and branches inside a program: where carries lie, stacks, failures and Ctrl-C."""

import signal
import threading
from functools import partial, reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.backends import stacks
from pullback.backends.cpu.runtime import memory
from pullback.core.calls import use_kernels
from pullback.ir.control import Begin, End, Reserve
from pullback.ir.program import HostCall
from tests.compiler import loops

SMALL_AND_LARGE = pytest.mark.parametrize("size", [2, 1000])


@pytest.fixture(autouse=True)
def native():
    with use_kernels("auto"):
        yield


def steps_in_loops(compiled):
    depth, found = 0, []
    for step in compiled.latest.plan.steps:
        depth += isinstance(step, Begin) - isinstance(step, End)
        found += [step] if depth and hasattr(step, "code") else []
    return found


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.usefixtures("guard_pages")
def test_random_loops(seed):
    loops.check(seed)


def test_rows_and_carries_are_not_copied(rng):
    def step(x, row):
        return pb.flip(x) * 0.5 + row, (x, row * row + 1)

    start, rows = rng.random(1000), rng.random((5, 1000))
    run = pb.compile(lambda x, rows: [y.sum() for y in pb.scan(step, x, rows)[1]])
    history = [start]
    for row in rows[:-1]:
        history.append(history[-1][::-1] * 0.5 + row)
    assert_allclose([y.item() for y in run(start, rows)], [np.sum(history), (rows**2 + 1).sum()])
    assert len(steps_in_loops(run)) <= 2
    assert "\n  loop of 5 steps:" in run.explain()


def test_a_table_is_written_in_place_through_loops_and_branches():
    def visit(i, table):
        def write(table):
            table = table.copy()
            table[i * 7 % len(table)] += i
            return table

        return pb.cond(i % 3 > 0, write, lambda table: table, table)

    run = pb.compile(lambda x: pb.fori_loop(0, 40, lambda i, x: pb.fori_loop(0, i, visit, x), x))
    expected = np.zeros(10_000)
    for i in (i for stop in range(40) for i in range(stop) if i % 3):
        expected[i * 7] += i
    assert_array_equal(run(np.zeros(10_000)).numpy(), expected)
    assert not steps_in_loops(run)
    assert getattr(run.latest.plan.execute, "scratch_bytes", 0) < 1000


def test_a_carry_is_not_overwritten_while_a_branchs_result_lies_in_it():
    def step(_, state):
        x, total = state
        x = pb.cond(total > 0, lambda x: x, lambda x: x + 1, x)
        doubled = x * 2
        return doubled, pb.flip(doubled) @ x

    x, total = pb.fori_loop(0, 3, step, (pb.ones(1000), pb.zeros(())))
    assert (x[0].item(), total.item()) == (16, 16 * 8 * 1000)


@SMALL_AND_LARGE
@pytest.mark.parametrize("staged", [pb.compile, lambda function: function])
@pytest.mark.usefixtures("guard_pages")
def test_stacks_grow_for_the_gradient_of_a_while_loop(size, staged):
    def grown(x):
        return pb.while_loop(lambda y: y[0] < 2, lambda y: y * pb.exp(x), pb.ones_like(x)).sum()

    gradient = staged(pb.grad(grown))
    for rate in (1, 1e-3, 0.01):
        steps = np.ceil(np.log(2) / rate)
        assert_allclose(gradient(pb.full(size, rate, pb.float64)), steps * np.exp(rate * steps))


@pytest.mark.parametrize("count", [6, pb.tensor(6)], ids=["scan", "counted"])
@pytest.mark.usefixtures("guard_pages")
def test_the_gradient_of_triangular_loops_keeps_a_stack_of_stacks(rng, count):
    def total(x, loop):
        def write(i, j, x):
            x = x.copy()
            x[i + 2 * j] = pb.sin(x[j] * x[i + 1])
            return x

        return loop(0, count, lambda i, x: loop(0, 9 * i, partial(write, i), x), x).sum()

    def in_python(start, stop, body, x):
        return reduce(lambda x, i: body(i, x), range(start, int(stop)), x)

    x, gradient = pb.tensor(rng.random((9000, 3)) + 1), pb.compile(pb.grad(total))
    assert_allclose(gradient(x, pb.fori_loop), pb.grad(total)(x, in_python), atol=1e-14)
    assert any(
        isinstance(step, Reserve) and step.buffer.inner for step in gradient.latest.plan.steps
    )


@SMALL_AND_LARGE
def test_an_endless_gradient_runs_out_of_memory(monkeypatch, size):
    monkeypatch.setattr(stacks, "_CHECKED_FROM", 1 << 20)
    monkeypatch.setattr(memory, "spare_bytes", lambda held: 1 << 22)
    gradient = pb.grad(lambda x: pb.while_loop(lambda y: y[0] < 9, pb.sin, x).sum())
    with pytest.raises(MemoryError, match="checkpoints="):
        gradient(pb.ones(size))


@pytest.mark.parametrize("shape", [(1, 2), (1, 1000), (64, 2)])
def test_ctrl_c_stops_an_endless_loop_and_changes_nothing(shape):
    calls = pb.zeros(())

    @pb.compile
    def settle(x):
        calls.set(calls + 1)
        return pb.vmap(lambda x: pb.while_loop(lambda y: y[0] < 0, pb.sin, x))(x)

    for _ in range(3):
        settle(pb.ones(shape))
    last_never_ends = np.ones(shape, "f4")
    last_never_ends[-1] = -1
    with pytest.raises(KeyboardInterrupt):  # On a busy machine it may come before `start` returns.
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        settle(pb.tensor(last_never_ends))
    assert calls.item() == 3


def test_a_callback_in_a_loop_is_a_step_whose_exception_arrives():
    total = pb.zeros(2)

    def halve(x):
        if x[0] < 1:
            raise ArithmeticError("too small")
        return x / 2

    @pb.compile
    def run(x):
        total.set(total + pb.fori_loop(0, 3, lambda _, y: pb.pure_callback(halve, y, y), x))

    run(pb.full(2, 8.0))
    assert sum(isinstance(step, HostCall) for step in run.latest.plan.steps) == 1
    with pytest.raises(ArithmeticError, match="too small"):
        run(pb.full(2, 2.0))
    assert total.tolist() == [1, 1]


def test_a_scan_reads_a_row_of_a_stack_as_a_tensor():
    def total(x, steps):
        def twice(_, x):
            return pb.scan(lambda x, _: (pb.sin(x), None), x, length=2)[0]

        return pb.fori_loop(0, steps, twice, x).sum()

    x = np.linspace(0.1, 1, 300)
    slope = pb.compile(pb.grad(total))(pb.tensor(x), pb.tensor(1))
    np.testing.assert_allclose(slope, np.cos(x) * np.cos(np.sin(x)))
