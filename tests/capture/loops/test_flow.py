"""Loops, branches and jumps."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest

import pullback as pb
from tests.capture.loops.ways import agrees, floats, integer, is_native


def substitute(lower, b):
    x = np.zeros_like(b)
    for i in range(b.shape[0]):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def test_a_recording_does_not_grow_with_the_steps():
    counts = []
    for size in (6, 300):
        compiled = agrees(
            substitute, (np.tril(floats(size, size)) / size + np.eye(size), floats(size))
        )
        counts.append(len(compiled.latest.trace.graph.ops))
    assert counts[0] == counts[1] < 10


def test_the_gradient_of_a_substitution_is_a_transposed_solve():
    lower, b = np.tril(floats(7, 7)) + 3 * np.eye(7), floats(7)
    gradient = pb.grad(lambda lower, b: pb.loops(substitute)(lower, b).sum(), (0, 1))
    by_b = np.linalg.solve(lower.T, np.ones(7))
    by_lower = -np.tril(np.outer(by_b, np.linalg.solve(lower, b)))
    for way in (gradient, pb.compile(gradient)):
        for got, right in zip(way(pb.tensor(lower), pb.tensor(b)), (by_lower, by_b), strict=True):
            np.testing.assert_allclose(got.numpy(), right, atol=1e-14)


def collatz(start):
    n, steps = start + 0, 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


def test_each_element_of_a_batch_takes_its_own_path():
    starts = [1, 2, 7, 27]
    assert pb.vmap(pb.loops(collatz))(pb.tensor(starts)).tolist() == [0, 1, 16, 111]


def test_forward_and_second_derivatives_pass_through_a_while():
    @pb.loops
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x += (a / x - x) / 2
        return x

    a = pb.tensor(4.0, pb.float64)
    assert pb.compile(pb.jacfwd(root))(a).item() == pytest.approx(1 / 4)
    assert pb.compile(pb.grad(pb.grad(root)))(a).item() == pytest.approx(-1 / 32)


def test_jumps_leave_nested_loops():
    def search(m, level):
        for i in range(len(m)):
            for j in range(len(m)):
                if j == i:
                    continue
                if m[i, j] > level:
                    break
                if m[i, j] < -level:
                    return i, j
            else:
                m[i] = 0
        return -1, -1

    calls = [(floats(5, 5, seed=seed), np.array(x)) for seed in (0, 1) for x in (0.3, 0.9, 1.0)]
    assert is_native(agrees(search, *calls))


def test_what_is_skipped_is_not_evaluated():
    def scan(x, n):
        i = 0
        while i < len(x) and not x[i] > 0.8:
            i += 1
        return i, (n != 0 and 7 // int(n) > 1) or i >= len(x) or x[i] > 0.9

    agrees(scan, (floats(6), integer(0)), (floats(6) / 2, integer(9)), (floats(6), integer(2)))


def test_an_assignment_may_stand_in_a_test():
    def halve(x):
        y = x.copy()
        while (size := abs(y).max()) > 0.1:
            y /= 2
        return y, size

    assert is_native(agrees(halve, (floats(3),), (floats(3) / 100,)))


def test_the_counter_and_the_last_values_outlive_a_loop():
    def last(x):
        for i in range(1, 6, 2):
            y = x * i
        return i, y

    assert is_native(agrees(last, (floats(3),)))


def test_a_loop_is_staged_once_its_first_step_has_given_the_shapes():
    def total(m, n):
        rows, previous, steps = 0, None, 0.0
        for row in m:
            rows = rows + row
        for i in range(n):
            if previous is not None:
                steps += abs(m[i, 0] - previous)
            previous = m[i, 0]
        return rows, steps

    assert is_native(agrees(total, *((floats(9, 3), integer(n)) for n in (0, 1, 5))))


def test_a_loop_on_python_numbers_alone_gives_python_numbers():
    def padded(x):
        size = 1
        while size < len(x):
            size *= 2
        result = np.zeros(size)
        for i in range(2):
            result[:size:2] += [1.0] * (size // 2)
            result[i] += x[i]
        return result

    agrees(padded, (floats(5),))


@pytest.mark.parametrize("effect", ["append", "index", "print", "attribute", "key", "next"])
def test_a_body_that_needs_python_is_unrolled(effect, capsys):
    class Box:
        count = 0

    def run(x):
        kept, box, table, items = [1.0], Box(), {1: 2.0}, iter([1, 2, 3, 4])
        total = 0.0
        for i in range(4):
            total += x[i]
            if effect == "append":
                kept.append(total)
            elif effect == "index":
                total *= [2, 3, 5, 7][i]
            elif effect == "print":
                print("step", i)
            elif effect == "attribute":
                box.count += 1
            elif effect == "key":
                total += table.get(i, 0.5)
            else:
                total *= next(items)
        return total, kept, box.count

    assert not is_native(agrees(run, (floats(4),)))
    assert capsys.readouterr().out == "step 0\nstep 1\nstep 2\nstep 3\n" * 3 * (effect == "print")


def test_only_the_loop_that_needs_python_is_unrolled():
    def run(x):
        totals = []
        for scale in range(3):
            total = 0.0
            for i in range(len(x)):
                parts = [x[i]]
                parts.append(scale)
                total += sum(part * part for part in parts)
            totals.append(total)
        return totals

    graph = agrees(run, (floats(50),)).latest.trace.graph
    assert [op.call.primitive.name for op in graph.ops].count("loop") == 3


def test_unrolling_a_long_loop_warns():
    @pb.compile
    @pb.loops
    def run(x):
        seen = []
        for i in range(1000):
            seen.append(i)
        return x * len(seen)

    with pytest.warns(UserWarning, match="unrolled.*append"):
        assert run(pb.ones(())).item() == 1000


class State(NamedTuple):
    place: float
    speed: float


@dataclasses.dataclass(frozen=True)
class Clock:
    time: float
    name: str = "clock"


class Base:
    def force(self, x):
        return -x if x > 0 else -2 * x


class Spring(Base):
    def __init__(self, stiffness):
        self.__stiffness = stiffness

    def force(self, x):
        return self.__stiffness * super().force(x)

    def __call__(self, state, *, dt=0.1):
        return State(state.place + dt * state.speed, state.speed + dt * self.force(state.place))


def test_methods_records_partials_and_lambdas_are_converted():
    limit, _ = (lambda x: x if x < 0.5 else 0.5), (lambda x: -x)

    def run(start, n):
        state, clock = State(start[0], 0), Clock(0.0)
        for _ in range(n):
            state = functools.partial(Spring(3.0), dt=0.3)(state)
            state, clock = state._replace(speed=limit(state.speed)), Clock(clock.time + 0.3)
        return tuple(state), clock.time

    assert is_native(agrees(run, (floats(1), integer(20)), (floats(1), integer(0))))


def test_a_method_can_be_decorated():
    class Model(pb.nn.Module):
        @pb.loops
        def forward(self, x):
            while x.sum() < 10:
                x = x * 2
            return x

    assert pb.compile(Model())(pb.ones(2)).tolist() == [8, 8]


def test_other_statements_keep_their_meaning():
    def powers(x):
        for k in range(3):
            yield x**k

    def run(x, mode):
        count = 0

        def bump():
            nonlocal count
            count += 1

        first, *rest = x
        for power in powers(first):
            bump()
            x[0] += power
        try:
            for i in range(len(x)):
                with np.errstate(all="ignore"):
                    if x[i] > 0:
                        x[i] *= 2
            del first
            {}[mode]
        except KeyError:
            count: int = count + 10
        finally:
            bump()
        match mode:
            case 1 | 2:
                return count, rest
        return -count

    assert is_native(agrees(run, (floats(4), 1), (floats(4), 3)))


def test_a_converted_function_nests_with_the_librarys_own_loops():
    @pb.loops
    def run(xs, n):
        total = 0.0
        for i in range(n):
            total += pb.scan(lambda c, x, i=i: (c + i * x if x > 0 else c, None), 0.0, xs)[0]
        return total

    assert pb.compile(run)(pb.tensor([1.0, -5.0, 2.0]), pb.tensor(4)).item() == 18


def test_each_step_draws_afresh():
    @pb.loops
    def draws():
        found = pb.zeros(5)
        for i in range(5):
            found[i] = pb.random.uniform(())
        return found

    pb.seed(0)
    expected = draws().tolist()
    pb.seed(0)
    assert pb.compile(draws)().tolist() == expected and len(set(expected)) == 5


def test_one_recording_serves_other_sizes():
    sizes = (9, 12, 50, 13, 20)
    calls = [(np.tril(floats(n, n)) / n + np.eye(n), floats(n)) for n in sizes]
    assert agrees(substitute, *calls).recordings == 2


def test_lists_and_dicts_can_be_carried():
    def train(x):
        weights, pair = {"w": x * 1, "b": 0.0}, [x, x * 2]
        for _ in range(20):
            weights = {name: value * 0.9 + x.sum() for name, value in weights.items()}
            pair = [pair[1], pair[0] - pair[1] / 2]
        weights["b"] = 1.0
        return weights, pair

    assert is_native(agrees(train, (floats(3),)))


def test_grids_staged_steps_and_sums_of_terms_are_native():
    def run(m, n):
        for i, j in itertools.product(range(1, 4), range(n)):
            m[i, j] += m[i - 1, j]
        for i, j in np.ndindex(m.shape):
            m[i, j] *= sum(m[k, j] / (k + 1) for k in range(i) if k != n)
        for i in range(3, -1, n - 5):
            m[i] += 1
        width = 1
        while width < n:
            for i in range(0, 4 - width, 2 * width):
                m[0, i] += m[0, i + width] + i
            width *= 2

    compiled = agrees(run, *((floats(4, 4), integer(n)) for n in (0, 2, 3, 4)))
    assert len(compiled.latest.trace.graph.ops) < 50


def test_the_forward_of_a_module_that_is_called_is_converted():
    class Gate(pb.nn.Module):
        level = 0.0

        def forward(self, x):
            return x if x.sum() > self.level else -x

    gate = Gate()
    function = pb.compile(pb.loops(lambda x: gate(x)))
    assert [function(pb.ones(1)).item() for _ in range(3)] == [1] * 3
    gate.level = 2.0
    assert function(pb.ones(1)).item() == -1
