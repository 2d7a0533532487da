"""The native runner: size expressions, blocks, stacks, interrupts and undoing."""

import operator
import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from pullback.backends import settings, stacks
from pullback.backends.cpu import CpuBackend
from pullback.backends.cpu.runtime import memory
from pullback.ir import sizes
from pullback.ir.control import Reserve, Write
from pullback.ir.dtypes import int64
from pullback.ir.program import HostCall
from pullback.ir.views import Stack, View

BACKEND = CpuBackend()


def _fill(k, result, value, per_chunk, count):
    for at in k.range(*k.share(count, per_chunk)):
        result[at] = value


def _fail(k, code):
    k.leave(code)


def fill(program, view, value):
    program.launch(_fill, 1, view, value, view.size, view.size)


def random_size(rng, leaves, depth):
    """An expression, and its value by Python's own arithmetic."""
    if depth == 0:
        number = int(rng.integers(-9, 10))
        return [(number, number), *leaves][rng.integers(len(leaves) + 1)]
    (x, a), (y, b) = (random_size(rng, leaves, int(rng.integers(depth))) for _ in range(2))
    ours, pythons = [
        *((each, each) for each in (operator.add, operator.sub, operator.mul)),
        *((each, each) for each in (operator.floordiv, operator.mod, sizes.ceil_div)),
        (sizes.smaller, min), (sizes.larger, max), (sizes.less, operator.lt),
        (sizes.equal, operator.eq),
    ][rng.integers(10)]  # fmt: skip
    if ours in (operator.floordiv, operator.mod, sizes.ceil_div):
        y, b = sizes.larger(y, 2), max(b, 2)
    return ours(x, y), int(pythons(a, b))


def test_sizes_have_the_values_that_python_gives_them(rng):
    program, values = BACKEND.program(), np.array([-7, 0, 12])
    given, results = program.argument((3,), int64), program.argument((400,), int64)
    leaves = [(program.read(given.row(at)), int(value)) for at, value in enumerate(values)]
    cases = [random_size(rng, leaves, 5) for _ in range(400)]
    program.steps += [Write(results.row(at), size) for at, (size, _) in enumerate(cases)]
    got, wanted = np.zeros(400, int64), [value for _, value in cases]
    BACKEND.finish(program)([values, got])
    assert got.tolist() == wanted
    assert [sizes.evaluate(size, dict(leaves)) for size, _ in cases] == wanted


def test_what_holds_for_every_value_is_an_integer():
    turn = sizes.Register("turn")
    assert (24 * turn + 8) % 8 == 0
    assert (24 * turn + 8) % 16 != 0
    assert (6 * turn + 7) // 3 - 2 * turn == 2
    with pytest.raises(TypeError, match="not known"):
        bool(turn)


def test_one_program_takes_any_size():
    program = BACKEND.program()
    count, result = program.read(program.argument((), int64)), program.argument((99,), int64)
    program.launch(_fill, sizes.ceil_div(count, 8), result, 2 * count, 8, count)
    run = BACKEND.finish(program)
    for size in (0, 1, 8, 61):
        run([np.array(size), got := np.zeros(99, int64)])
        assert got.tolist() == [2 * size] * size + [0] * (99 - size)


@pytest.mark.usefixtures("guard_pages")
def test_blocks_nest_around_moving_views_and_steps_in_python():
    program, seen = BACKEND.program(), []
    table = program.argument((4, 4, 2), int64)
    with program.counting(4) as row, program.counting(row + 1) as column:
        with program.when(sizes.less(column, 2)):
            fill(program, table.row(row).row(column), 10 * row + column + 1)
        look = HostCall("look", lambda x: seen.append(x[0].tolist()) or [], [], [table.row(row)])
        program.steps.append(look)
    run, got = BACKEND.finish(program), np.zeros((4, 4, 2), int64)
    with pb.profile() as times:
        run([got])
    assert got[..., 1].tolist() == [[1, 0, 0, 0], [11, 12, 0, 0], [21, 22, 0, 0], [31, 32, 0, 0]]
    assert seen[1] == [[11, 11], [0, 0], [0, 0], [0, 0]]
    assert sorted(row.calls for row in times.rows()) == [7, 10]


def pushing(program, count):
    stack = View(Stack(), int64, (0, 100), (100, 1))
    with program.counting(count) as turn:
        program.steps.append(Reserve(stack.buffer, (turn + 1) * 800))
        fill(program, stack.row(turn), turn)
    return stack.buffer


def test_a_stack_keeps_its_rows_as_it_grows():
    program = BACKEND.program()
    buffer = pushing(program, 1000)
    BACKEND.finish(program).with_stacks([], blocks := {})
    assert_array_equal(blocks[buffer][:800_000].view(int64), np.arange(1000).repeat(100))


def test_a_stack_that_outgrows_the_memory_raises(monkeypatch):
    monkeypatch.setattr(stacks, "_CHECKED_FROM", 1 << 20)
    monkeypatch.setattr(memory, "spare_bytes", lambda held: 3 << 20)
    program = BACKEND.program()
    pushing(program, 1 << 62)
    with pytest.raises(MemoryError, match="checkpoints="):
        BACKEND.finish(program)([])


def with_two_undoable_writes(risk):
    program = BACKEND.program()
    state, code = program.argument((3,), int64), program.argument((), int64)
    for value in (1, 2):
        old = program.scratch((3,), int64)
        program.copy(old, state)
        with program.undoing():
            program.copy(state, old)
        fill(program, state, value)
        fill(program, program.scratch((3,), int64), -1)
        risk(program, program.read(code), value)
    return BACKEND.finish(program)


def test_a_failure_undoes_the_writes_before_it_and_picks_its_error():
    def fail_at(program, code, value):
        launch = program.launch(_fail, 3, sizes.equal(code, value) * value)
        launch.error, launch.other_errors = (IndexError, "first"), [(ValueError, "second")]

    run, state = with_two_undoable_writes(fail_at), np.array([7, 8, 9])
    for code, kind in [(1, IndexError), (2, ValueError)]:
        with pytest.raises(kind):
            run([state, np.array(code)])
        assert state.tolist() == [7, 8, 9]
    run([state, np.array(0)])
    assert state.tolist() == [2, 2, 2]


@pytest.mark.skipif(settings.guard != "auto", reason="guard pages hide the writes until the end")
def test_ctrl_c_stops_an_endless_loop_and_undoes_its_writes():
    def never_end(program, code, value):
        with program.counting(sizes.equal(code, value) * (1 << 62)):
            pass

    def press():
        while state[0] != 2:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    run, state = with_two_undoable_writes(never_end), np.array([7, 8, 9])
    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        run([state, np.array(2)])
    assert state.tolist() == [7, 8, 9]
