"""Matrix products against NumPy in double precision."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pullback.backends.cpu.kernels import gemm
from pullback.backends.cpu.kernels.gemm import dots
from pullback.backends.cpu.kernels.gemm.multiply import Right, multiplier
from pullback.backends.cpu.kernels.gemm.tile import Panels
from pullback.backends.cpu.kernels.gemm.tuning import TUNINGS
from pullback.backends.cpu.program import CpuProgram
from pullback.backends.cpu.runtime import compiler, jit, threads
from pullback.backends.cpu.runtime.executable import CpuExecutable
from pullback.backends.cpu.runtime.guard import GuardedExecutable
from pullback.codegen.targets import TARGETS
from pullback.ir.dtypes import (
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
)
from pullback.ir.epilogue import Epilogue
from pullback.ir.failures import Unsupported
from pullback.ir.formula import Formula, Instruction
from tests.backends.cpu.kernels import harness

LAYOUTS = ["rows", "columns", "window", "reversed", "scattered"]
SHAPES = [
    (1, 1, 1),
    (32, 64, 64),
    (32, 64, 10),
    (7, 3, 17),
    (1, 700, 333),
    (3, 2100, 70),
    (301, 45, 1),
    (200, 77, 3),
    (1, 40_000, 1),
    (13, 9000, 7),
    (131, 600, 150),
    (65, 1, 1100),
]
ROUTINES = [
    ((50, 7, 203), "hold_left"),
    ((3, 2, 4500), "hold_left"),
    ((1001, 3, 5), "hold_right"),
    ((700, 2, 29), "hold_right"),
    ((5, 3000, 3), "multiply"),
    ((11, 900, 21), "multiply"),
    ((3, 900, 37), "multiply"),
    ((17, 70, 333), "multiply"),
    ((1, 403, 278), "multiply"),
    ((7, 1301, 39), "dots"),
    ((1, 9, 199), "dots"),
    ((1, 3001, 1), "dots"),
    ((1, 1301, 25), "weighted_rows"),
    ((1303, 25, 1), "row_dots"),
    ((4100, 6, 1), "hold_right"),
    ((400, 19, 11), "hold_right"),
    ((100, 300, 104), "multiply"),
]


def whole_numbers(rng, shape, dtype, layout="rows"):
    """Small integers, whose products sum exactly in any order, with NaN in the gaps around them."""
    values = rng.integers(-3, 4, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    *batch, rows, columns = shape
    room = np.full((*batch, 2 * rows + 1, 3 * columns + 2), np.nan, dtype)
    array = {
        "rows": np.empty(shape, dtype),
        "columns": np.empty((*batch, columns, rows), dtype).swapaxes(-1, -2),
        "window": room[..., 1 : rows + 1, 1 : columns + 1],
        "reversed": room[..., :rows, :columns][..., ::-1, :],
        "scattered": room[..., 1::2, 2::3],
    }[layout]
    array[...] = values.astype(dtype)
    return array


def expected(a, b):
    wide = complex128 if a.dtype.kind == "c" else float64
    return (a.astype(wide) @ b.astype(wide)).astype(a.dtype)


def product(a, b, **options):
    return harness.run(gemm.matmul, [((*a.shape[:-1], b.shape[-1]), a.dtype)], a, b, **options)[0]


def check(rng, shape, dtype, layouts, batch=(), **options):
    m, k, n = shape
    a = whole_numbers(rng, (*batch, m, k), dtype, layouts[0])
    b = whole_numbers(rng, (*batch, k, n), dtype, layouts[1])
    assert_array_equal(product(a, b, **options), expected(a, b), f"{batch} {shape} {layouts}")


@pytest.mark.parametrize(
    "dtype", [float32, float64, float16, bfloat16, complex64, complex128], ids=str
)
def test_each_path_and_dtype(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for layouts in np.ndindex(2, 2):
            check(rng, shape, dtype, [LAYOUTS[at] for at in layouts])


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("dtype", [float32, float64, float16], ids=str)
def test_thin_products_touch_nothing_outside_their_operands(name, dtype):
    rng, usual = np.random.default_rng(8), jit.host()[0]
    target = replace(TARGETS[name], architecture=usual.architecture)
    for (m, k, n), _ in ROUTINES:
        for layouts in [("rows", "rows"), ("columns", "window"), ("window", "columns")]:
            a = whole_numbers(rng, (m, k), dtype, layouts[0])
            b = whole_numbers(rng, (k, n), dtype, layouts[1])
            for side in ("before", "after"):
                result = np.empty((m, n), dtype)
                program = harness.build(gemm.matmul, [result], a, b, target=target)
                GuardedExecutable(program, side)([a, b, result])
                assert_array_equal(result, expected(a, b), f"{m, k, n} {layouts}")


@pytest.mark.parametrize(("shape", "name"), [*ROUTINES, ((100, 300, 104), "with_edge")])
def test_each_thin_shape_reaches_its_routine(shape, name):
    m, k, n = shape
    a, result = np.empty((m, k), float32), np.empty((m, n), float32)
    b = np.empty((n, k), float32).T if name == "dots" else np.empty((k, n), float32)
    program = harness.build(gemm.matmul, [result], a, b, target=TARGETS["avx512"])
    assert name in [code.name for step in program.steps for code in step.codes]


@pytest.mark.parametrize(
    ("rows", "dtype", "has_epilogue"),
    [(9000, float32, True), (9000, float16, False), (4000, float32, False)],
)
def test_short_rows_times_a_vector_fill_the_lanes_along_the_result(rows, dtype, has_epilogue):
    """As a column, the result would be computed or finished one element at a time."""
    a, b, result = (np.empty(shape, dtype) for shape in [(rows, 4), (4, 1), (rows, 1)])
    epilogue = Epilogue.identity(dtype) if has_epilogue else None
    program = harness.build(
        gemm.matmul, [result], a, b, epilogue=epilogue, target=TARGETS["avx512"]
    )
    assert "pack_transposed" in [code.name for step in program.steps for code in step.codes]


@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_no_tile_keeps_its_sums_in_memory(name):
    target, panels = TARGETS[name], Panels(1, 1, 1)
    machine = compiler.baseline(target, "x86_64-unknown-linux-gnu")
    for tile in TUNINGS[name].tiles:
        lanes, unrolled = target.lanes(float32), tile._replace(steps=4)
        code = multiplier(unrolled, lanes, float32, panels, panels, Right.PADDED).code
        blocks = compiler.assembly(code.generate(target), machine).split("\tj")
        steps = [block for block in blocks if "vfmadd" in block]
        assert len(steps) >= 4
        assert not re.search(r"[yz]mm\d+, -?\d*\(%r[sb]p\)", "".join(steps)), tile


def test_random_shapes_and_layouts():
    rng = np.random.default_rng(1)
    for _ in range(300):
        shape = (2 ** rng.uniform(0, 8.5, 3)).astype(int).tolist()
        batch = rng.integers(1, 4, rng.integers(3)).tolist()
        check(rng, shape, float32, rng.choice(LAYOUTS, 2), batch)


@pytest.mark.parametrize("dtype", [float32, float16, complex64], ids=str)
@pytest.mark.parametrize(("left", "right"), [((3, 4), (1, 1)), ((1, 1), (3, 4)), ((3, 1), (1, 4))])
def test_broadcast_batches(dtype, left, right):
    rng = np.random.default_rng(2)
    for layout in LAYOUTS:
        a = np.broadcast_to(whole_numbers(rng, (*left, 5, 9), dtype, layout), (3, 4, 5, 9))
        b = np.broadcast_to(whole_numbers(rng, (*right, 9, 20), dtype, layout), (3, 4, 9, 20))
        assert_array_equal(product(a, b), expected(a, b))


def test_operands_that_repeat_one_element():
    ones, b = (
        np.broadcast_to(np.float32(1), (40, 40)),
        np.arange(1600, dtype=float32).reshape(40, 40),
    )
    assert_array_equal(product(ones, b), expected(ones, b))
    assert_array_equal(product(b, ones), expected(b, ones))


def test_an_empty_depth_gives_zeros():
    assert_array_equal(
        product(np.ones((3, 0), float32), np.ones((0, 5), float32)), np.zeros((3, 5))
    )


def test_infinity_and_nan_stay_in_their_rows_and_columns():
    a, b = np.ones((13, 21), float32), np.ones((21, 19), float32)
    a[12, 20], b[0, 18] = np.inf, np.nan
    right = np.full((13, 19), 21.0)
    right[12], right[:, 18] = np.inf, np.nan
    assert_array_equal(product(a, b), right)


def test_integers_are_left_to_the_twin():
    with pytest.raises(Unsupported):
        product(np.ones((2, 2), np.int32), np.ones((2, 2), np.int32))


@pytest.mark.parametrize("shape", [(1, 1 << 20, 1), (1, 1 << 16, 64), (8, 1 << 17, 16)])
def test_long_sums_stay_accurate(shape):
    m, k, n = shape
    result = product(np.full((m, k), 0.1, float32), np.ones((k, n), float32))
    assert np.abs(result / (k * float(np.float32(0.1))) - 1).max() < 1e-5


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (12, 12), (40, 2)])
def test_long_dot_products_add_few_blocks_in_a_row(rows, columns):
    """The error itself shows only with gigabytes of operands."""
    program = CpuProgram(TARGETS["avx512"])
    a = program.argument((rows, 1 << 30), float32)
    b = program.argument((columns, 1 << 30), float32).transpose([1, 0])
    method = dots.method(program.target, a, b)
    assert method.chunk.depth <= 300 * method.block_depth


@pytest.mark.parametrize("shape", [(300, 700, 200), (10, 30_000, 12)])
def test_any_number_of_threads_gives_the_same_bits(shape):
    rng, (m, k, n) = np.random.default_rng(3), shape
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    usual, results = threads.get_num_threads(), []
    try:
        for count in (1, 3):
            threads.set_num_threads(count)
            results.append(product(a, b))
    finally:
        threads.set_num_threads(usual)
    assert_array_equal(*results)


@pytest.mark.parametrize("dtype", [float32, bfloat16], ids=str)
@pytest.mark.parametrize(
    "shape",
    [(7, 0, 5), (70, 30, 1), (5, 9000, 7), (131, 600, 150), (99, 9, 33), (999, 3, 5), (40, 5, 99)],
)
def test_an_epilogue_with_two_results_and_one_in_place(dtype, shape):
    rng, (m, k, n) = np.random.default_rng(4), shape
    a, b = whole_numbers(rng, (2, m, k), dtype), whole_numbers(rng, (k, n), dtype)
    bias, total = whole_numbers(rng, (m, n), dtype, "columns"), whole_numbers(rng, (2, m, n), dtype)
    instructions = (
        Instruction("add", dtype, (0, 1)),
        Instruction("add", dtype, (3, 2)),
        Instruction("less", bool_, (0, 1)),
    )
    formula = Formula((dtype,) * 3, instructions, (4, 5))

    def launcher(program, results, a, b, bias):
        epilogue = Epilogue(formula, (bias, results[0]))
        gemm.matmul(program, results, a, b.broadcast((2, k, n)), epilogue=epilogue)

    right = [expected(a, b) + bias + total, expected(a, b) < bias]
    results = [total, np.empty((2, m, n), bool)]
    CpuExecutable(harness.build(launcher, results, a, b, bias))([a, b, bias, *results])
    for result, wanted in zip(results, right, strict=True):
        assert_array_equal(result, wanted)


@pytest.mark.parametrize("name", TARGETS)
def test_the_tiles_of_each_instruction_set_on_this_processor(name):
    rng = np.random.default_rng(5)
    target = replace(TARGETS[name], architecture=jit.host()[0].architecture)
    for shape in SHAPES:
        for layout in LAYOUTS[:2]:
            check(rng, shape, float32, [layout, layout], target=target)
            check(rng, shape, float32, ["rows", layout], target=target)
    check(rng, (131, 600, 150), float64, ["columns", "columns"], target=target)


@pytest.mark.parametrize("name", TARGETS)
def test_each_instruction_set_compiles_to_its_own_fused_multiply_add(name):
    a = np.empty((600, 600), float32)
    program = harness.build(gemm.matmul, [a], a.T, a.T, target=TARGETS[name])
    pattern = {"avx512": r"vfmadd\w+.*zmm", "avx2": r"vfmadd\w+.*ymm", "neon": r"fmla.*\.4s"}[name]
    assert len(re.findall(pattern, "".join(harness.assemblies(program)))) >= 12


@pytest.mark.parametrize("dtype", [float32, complex128], ids=str)
def test_strassen_steps_on_even_and_odd_sizes(dtype):
    rng = np.random.default_rng(6)
    for (m, k, n), steps in [((8, 6, 10), 1), ((37, 27, 45), 2), ((9, 8, 15), 3)]:
        for layouts in np.ndindex(2, 2):
            a = whole_numbers(rng, (2, m, k), dtype, LAYOUTS[layouts[0]])
            b = whole_numbers(rng, (2, k, n), dtype, LAYOUTS[layouts[1]])
            (result,) = harness.run(gemm.fast_matmul, [((2, m, n), dtype)], a, b, steps=steps)
            assert_array_equal(result, expected(a, b))


def test_a_strassen_step_multiplies_seven_eighths_as_much():
    a = np.empty((64, 64), float32)
    steps = harness.build(gemm.fast_matmul, [a], a, a, steps=1).steps
    assert sum(step.flops for step in steps if step.name == "gemm") == 2 * 64**3 * 7 // 8


def test_a_packed_operand_is_not_kept_from_one_call_to_the_next():
    a, b = np.ones((400, 100), float32), np.ones((100, 100), float32).T
    result = np.empty((400, 100), float32)
    executable = CpuExecutable(harness.build(gemm.matmul, [result], a, b))
    for value in (1, 2):
        b[...] = value
        executable([a, b, result])
        assert_array_equal(result, 100 * value)


@pytest.mark.parametrize(
    ("shape", "dtype", "layouts", "name"),
    [
        ((3, 3, 3), float32, ["rows", "rows"], "avx512"),
        ((17, 10, 35), float32, ["columns", "window"], "avx512"),
        ((9, 5, 41), float64, ["scattered", "reversed"], "avx512"),
        ((13, 8, 21), float32, ["rows", "rows"], "avx2"),
        ((2, 3, 2), complex64, ["rows", "rows"], "neon"),
    ],
)
def test_a_long_batch_of_small_matrices(shape, dtype, layouts, name):
    target = replace(TARGETS[name], architecture=jit.host()[0].architecture)
    check(np.random.default_rng(7), shape, dtype, layouts, batch=(3, 87), target=target)
