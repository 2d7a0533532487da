"""Loops over slices of any size and length: their values, their errors and their plans."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.compiler.regions.integers import Integers, atom
from pullback.core.calls import use_kernels
from pullback.ir.control import Begin
from pullback.ir.sweep import ZERO, Affine
from pullback.ops.indexing.windows import Span
from tests.compiler import slices

pytestmark = pytest.mark.usefixtures("guard_pages")


@pytest.fixture(autouse=True)
def native():
    with use_kernels("auto"):
        yield


def repeat(lower, upper, body):
    pb.fori_loop(lower, upper, lambda at, _: body(at), None)


def regions_of(compiled):
    """How many regions a plan launches, given that the runner steers no loop of steps in it."""
    steps = compiled.latest.plan.steps
    assert not any(isinstance(step, Begin) and "steps" in step.title for step in steps)
    return sum(getattr(step, "name", "") == "region" for step in steps)


@pytest.mark.parametrize("seed", [10, 23])
def test_windows_on_every_device(seed, device):
    slices.check(seed, device)


@pytest.mark.parametrize("seed", [2, 3, 6, 7, 8, 19])
def test_a_random_program(seed):
    slices.check(seed)


@pytest.mark.parametrize(("side", "is_steered"), [(20, False), (140, True)])
def test_a_loop_that_would_copy_large_grids_is_left_to_nests(rng, side, is_steered):
    def step(xp, old, new):
        newer = xp.roll(new, 1, 0) + xp.roll(new, 1, 1) - old
        newer[5, 7] += 1
        return new, newer

    start = expected = tuple(rng.standard_normal((2, side, side)))
    for _ in range(6):
        expected = step(np, *expected)
    compiled = pb.compile(lambda *start: pb.fori_loop(0, 6, lambda _, x: step(pb, *x), start))
    assert_allclose(compiled(*start)[1], expected[1], atol=1e-12)
    assert ("loop of 6 steps" in compiled.explain("program")) == is_steered


def cholesky(a):
    a, side = a.copy(), a.shape[0]

    def row(i):
        def entry(j):
            a[i, j] -= a[i, Span(0, j, side)] @ a[j, Span(0, j, side)]
            a[i, j] /= a[j, j]

        repeat(0, i, entry)
        a[i, i] = pb.sqrt(a[i, i] - (a[i, Span(0, i, side)] ** 2).sum())

    repeat(0, side, row)
    return pb.tril(a)


def test_a_triangular_nest_is_one_function_and_so_is_its_gradient(rng):
    root = rng.standard_normal((41, 41))
    a = root @ root.T + np.eye(41)
    factor = pb.compile(cholesky)
    assert_allclose(factor(a), np.linalg.cholesky(a), atol=1e-12)
    assert regions_of(factor) == 1
    gradient = pb.compile(pb.grad(lambda a: 2 * pb.log(pb.linalg.diagonal(cholesky(a))).sum()))
    inverse = np.linalg.inv(a)  # That of the log determinant, folded into the lower triangle.
    assert_allclose(gradient(a), np.tril(inverse) + np.tril(inverse, -1), atol=1e-11)
    assert regions_of(gradient) == 2
    kept = gradient.explain("graph").split("= loop(")[0].splitlines()[-1]
    assert kept.count("41, 41") == 1, "only the last version of the matrix is kept"


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_every_dtype_forwards_backwards_and_strided(rng, dtype):
    def mix(x, table, steps, span):
        x, table = x.copy(), table.copy()

        def step(i):
            ahead, back = span(1, i, 1), span(i, i, -1)
            x[ahead] = x[back] - table[ahead, i]
            table[back, i - 1] = x[ahead] * (table[i, ahead] != 0)
            table[i, 0] = (x[ahead] * table[0, ahead]).sum().astype(table.dtype)

        steps(1, 19, step)
        return x, table

    def in_python(lower, upper, step):
        for at in range(lower, upper):
            step(at)

    unit = 1 + 1j if dtype[0] == "c" else 1
    x, table = ((rng.integers(0, 2, shape) * unit).astype(dtype) for shape in (21, (21, 21)))
    expected = mix(x, table, in_python, lambda at, n, by: slice(at, at + n * by, by))
    staged = pb.compile(lambda *xs: mix(*xs, repeat, lambda at, n, by: Span(at, n, 21, by)))
    for got, wanted in zip(staged(x, table), expected, strict=True):
        assert_array_equal(got.numpy(), wanted, strict=True)
    assert regions_of(staged) == 1


@pytest.mark.parametrize("size", [8, 300])
@pytest.mark.parametrize(("start", "step"), [(-1, 1), (6, 1), (1, -1), (1 << 62, 1)])
def test_a_span_out_of_range_raises_and_changes_nothing(size, start, step):
    state = pb.zeros(size)

    @pb.compile
    def fill(start, count):
        def write(i):
            state[Span(start, count, size, step)] += 1

        repeat(0, 2, write)

    start += (size - 8) * (start == 6)
    fill(pb.tensor(start), pb.tensor(0))
    with pytest.raises(IndexError):
        fill(pb.tensor(start), pb.tensor(3))
    assert not state.any()


def test_a_looked_up_index_is_checked_only_before_the_padding():
    x, order = pb.arange(40.0), pb.tensor([*range(39), 40])

    @pb.compile
    def total(count):
        return pb.fori_loop(0, count, lambda i, _: x[order[Span(0, i + 1, 40)]].sum(), 0.0)

    assert total(pb.tensor(39)).item() == sum(range(39))
    with pytest.raises(IndexError):
        total(pb.tensor(40))


def test_padding_keeps_the_sign_of_a_zero_that_it_passes():
    def add(x, count):
        def step(x, _):
            x[Span(0, count, 4)] += 1
            return x, None

        return pb.scan(step, x, length=1)[0]

    found = pb.compile(pb.vmap(add))(-pb.zeros((1, 4)), pb.tensor([2]))
    assert np.signbit(found.numpy()).tolist() == [[False, False, True, True]]


@pytest.mark.parametrize("seed", range(4))
def test_span_of_takes_what_a_slice_takes(seed):
    rng, x = np.random.default_rng(seed), np.arange(1, 8)
    for start, stop, step in zip(
        *rng.integers(-10, 10, (2, 25)), [1, -1, 2, -3, 9] * 5, strict=True
    ):
        found = pb.tensor(x)[Span.of(slice(pb.tensor(start), pb.tensor(stop), step), 7)]
        assert np.trim_zeros(found.numpy(), "b").tolist() == x[start:stop:step].tolist()


def test_bounds_cancel_and_are_not_trusted_past_overflow():
    integers, (outer, inner, free) = Integers(), map(atom, range(3))
    integers.note_counter(0, ZERO, 1, Affine(10))
    integers.note_counter(1, outer, 1, Affine(10).plus(outer, -1))
    assert (integers.least(inner), integers.greatest(inner)) == (0, 9)
    assert integers.is_ordered(outer, inner)
    assert not integers.is_ordered(outer, inner, 1)
    assert not integers.is_ordered(free, free.plus(1))


def test_an_element_that_every_step_writes_is_seen_by_other_reads():
    @pb.compile
    def gather_into(x, at, count):
        def step(i, x):
            x[at] += x[i]
            return x

        return pb.fori_loop(0, count, step, x)

    x = pb.arange(20.0)
    assert gather_into(x, pb.tensor(2), pb.tensor(4))[2].item() == 2 * (2 + 0 + 1) + 3
    assert gather_into(x, pb.tensor(20), pb.tensor(0)).tolist() == x.tolist()
    with pytest.raises(IndexError):
        gather_into(x, pb.tensor(20), pb.tensor(1))


def test_the_gradient_of_three_counted_loops_is_one_plan(rng):
    def total(x, steps):
        def nest(depth, x):
            if not depth:
                return pb.sin(x)
            return pb.fori_loop(0, steps, lambda _, x: nest(depth - 1, x), x)

        return nest(3, x).sum()

    x, gradient = rng.uniform(-1, 1, 10_000), pb.compile(pb.grad(total))
    slope, y = np.ones_like(x), x
    for _ in range(8):
        slope, y = slope * np.cos(y), np.sin(y)
    assert_allclose(gradient(x, pb.tensor(2)), slope)
    assert gradient.latest.plan is not None
