"""Reductions against NumPy."""

from math import prod

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pullback.backends.cpu.kernels.reduce import reduce
from pullback.backends.cpu.runtime import threads
from pullback.ir import dtypes
from pullback.ir.dtypes import float32, float64, int64
from pullback.ir.formula import Formula, Instruction
from tests.backends.cpu.kernels.harness import build, random_layout, run


def reduced(x, kind, axes, dtype=None):
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    dtype = dtype or (int64 if kind.startswith("arg") else x.dtype)
    return run(reduce, [(shape, dtype)], x, kind=kind, axes=axes)[0]


@pytest.mark.parametrize("seed", range(30))
def test_sums_over_any_axes_of_any_layout(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 8, 13, 37, 70], rng.integers(1, 5))
    x = random_layout(rng, rng.integers(-9, 10, shape).astype(float32))
    axes = tuple(np.flatnonzero(rng.random(x.ndim) < 0.5).tolist())
    assert_array_equal(reduced(x, "sum", axes), x.sum(axes), strict=True)


SHAPES = [(1, 1), (300, 3), (90, 7), (41, 77), (3, 70_001), (70_001, 3), (19, 4500), (2100, 45)]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", ["sum", "max", "argmax", "argmin"])
def test_long_and_short_rows_with_ties_and_nan(kind, axis):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        x = rng.integers(-40, 40, shape).astype(float32)
        for spoiler in (0, -np.inf, np.nan):
            x.flat[rng.integers(x.size, size=5)] = spoiler
            assert_array_equal(reduced(x, kind, (axis,)), getattr(x, kind)(axis), strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_of_nothing_but_the_identity_give_their_first_position(axis):
    x = np.full((300, 300), -np.inf, float32)
    assert_array_equal(reduced(x, "argmax", (axis,)), np.zeros(300))


@pytest.mark.parametrize(
    ("kind", "dtype", "result"),
    [
        ("sum", "bool", "int64"),
        ("sum", "int8", "int64"),
        ("sum", "uint8", "uint8"),
        ("sum", "float16", "float16"),
        ("sum", "bfloat16", "float32"),
        ("sum", "complex64", "complex64"),
        ("prod", "int32", "int64"),
        ("prod", "complex128", "complex128"),
        ("max", "bool", "bool"),
        ("min", "uint64", "uint64"),
        ("min", "float64", "float64"),
        ("argmax", "bool", "int64"),
        ("argmin", "int16", "int64"),
    ],
)
def test_dtypes(kind, dtype, result):
    rng = np.random.default_rng(1)
    x = rng.choice([-2, -1, 1, 2] if kind == "prod" else [-100, 0, 0, 3, 100], (21, 43))
    x = (x * 1j ** rng.integers(4, size=x.shape) if "complex" in dtype else x).astype(dtype)
    exact = x.astype(float64) if x.dtype in dtypes.HALF else x
    for axis in (0, 1):
        expected = getattr(exact, kind)(axis).astype(result)
        assert_array_equal(reduced(x, kind, (axis,), result), expected, strict=True)


@pytest.mark.parametrize(
    ("kind", "identity"), [("sum", 0), ("prod", 1), ("max", -np.inf), ("min", np.inf)]
)
def test_an_empty_axis_gives_the_identity(kind, identity):
    assert_array_equal(reduced(np.ones((3, 0), float32), kind, (1,)), [identity] * 3)


def test_an_empty_axis_has_no_position():
    with pytest.raises(ValueError, match="argmax: needs at least one element"):
        reduced(np.ones((3, 0), float32), "argmax", (1,))


@pytest.mark.parametrize("shape", [(1 << 25,), (1 << 22, 9)])
def test_long_sums_do_not_drift(shape):
    x = np.broadcast_to(np.float32(0.1), shape)
    assert_allclose(reduced(x, "sum", (0,)), shape[0] * float(np.float32(0.1)), rtol=4e-6)


def test_results_are_the_same_bits_on_any_number_of_threads():
    x = np.random.default_rng(2).standard_normal((700, 900), float32)
    before, sums = threads.get_num_threads(), []
    try:
        for count in (1, 3):
            threads.set_num_threads(count)
            sums.append([reduced(x, "sum", axes).tobytes() for axes in [(0,), (1,), (0, 1)]])
    finally:
        threads.set_num_threads(before)
    assert sums[0] == sums[1]


@pytest.mark.parametrize("axes", [(0,), (2,), (0, 2), (0, 1, 2)])
def test_a_fused_formula_of_broadcast_operands(axes):
    rng = np.random.default_rng(3)
    x, y, z = rng.random((30, 5, 43)) + 1, rng.random((5, 1)), rng.random(43) + 1
    steps = [("subtract", (0, 1)), ("log", (3,)), ("divide", (4, 2))]
    instructions = tuple(Instruction(name, float64, operands) for name, operands in steps)
    formula = Formula((float64,) * 3, instructions, (5,))
    expected = (np.log(x - y) / z).sum(axes, keepdims=True)
    specs = [(expected.shape, float64)]
    (result,) = run(reduce, specs, x, y, z, kind="sum", axes=axes, formula=formula)
    assert_allclose(result, expected, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_nearby_row_counts_share_their_kernels(axes):
    def codes(rows):
        x = np.empty((rows, 200), float32)
        result = np.empty(x.size // prod(x.shape[axis] for axis in axes), float32)
        return [step.code for step in build(reduce, [result], x, kind="sum", axes=axes).steps]

    assert codes(1000) == codes(1001) == codes(1024) == codes(1100)


@pytest.mark.parametrize("kind", ["sum", "max"])
@pytest.mark.parametrize("seed", range(4))
def test_short_rows_on_both_sides_of_a_kept_axis(kind, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-999, 999, (150, 3, 13, 7)).astype(float32)
    x = random_layout(rng, x) if seed else x
    for axes in [(0, 3), (0, 1, 3), (0, 2)]:
        assert_array_equal(reduced(x, kind, axes), getattr(x, kind)(axes), strict=True)


@pytest.mark.parametrize("width", [2, 3, 5, 8])
@pytest.mark.parametrize(("kind", "dtype"), [("sum", float32), ("max", float32), ("sum", "c8")])
def test_a_few_results_whose_elements_interleave(width, kind, dtype):
    rng = np.random.default_rng(width)
    for shape, axes in [((20_011,), (0,)), ((3, 9, 67), (0, 2)), ((40, 70, 4), (2,))]:
        x = rng.integers(-99, 99, (*shape, width)).astype(dtype)
        x.flat[rng.integers(x.size)] = np.nan
        assert_array_equal(reduced(x, kind, axes), getattr(x, kind)(axes), strict=True)
    turned = np.moveaxis(x, -1, 0)
    assert_array_equal(reduced(turned, kind, (3,)), getattr(turned, kind)(3), strict=True)


@pytest.mark.parametrize("kind", ["sum", "argmax"])
def test_a_large_result_that_lies_across_the_operand(kind):
    x = np.random.default_rng(4).integers(-99, 99, (9, 5, 47, 33)).astype(float32).swapaxes(2, 3)
    assert_array_equal(reduced(x, kind, (1,)), getattr(x, kind)(1), strict=True)


@pytest.mark.parametrize("length", [9, 16, 45])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("sum", float32), ("sum", "c16"), ("min", float64), ("argmax", float32), ("argmin", "i1")],
)
def test_many_short_rows(length, kind, dtype):
    rng = np.random.default_rng(length)
    x = rng.integers(-4, 5, (23, 37, length)).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[rng.integers(x.size, size=99)] = np.nan
    for view in (x, x.swapaxes(0, 1), x[:, :30]):
        assert_array_equal(reduced(view, kind, (2,)), getattr(view, kind)(2), strict=True)


@pytest.mark.parametrize(("dtype", "are_together"), [(np.uint8, True), (bool, False)])
def test_short_rows_are_folded_together_unless_they_are_masks(dtype, are_together):
    x = (np.random.default_rng(0).random((900, 24)) < 0.03).astype(dtype)
    program = build(reduce, [np.empty(900, dtype)], x, kind="max", axes=(1,))
    names = [code.name for step in program.steps for code in step.codes]
    assert ("short_rows" in names) == are_together
    assert_array_equal(reduced(x, "max", (1,)), x.max(1))


@pytest.mark.parametrize("kind", ["max", "min"])
@pytest.mark.parametrize("first", [0.0, -0.0])
def test_a_tie_of_zeros_between_rows_goes_to_the_later(kind, first):
    rows = np.repeat(np.float32([[first], [-first]]), 100, axis=1)
    (result,) = run(reduce, [((100,), rows.dtype)], rows, kind=kind, axes=(0,))
    assert_array_equal(np.signbit(result), np.signbit(rows[1]))
