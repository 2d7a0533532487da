import numpy as np
import pytest

from pullback.backends.cpu.kernels.sparse import product
from pullback.backends.cpu.runtime import threads
from pullback.codegen.targets import TARGETS, WORKSPACE_BYTES
from pullback.ir.dtypes import bfloat16
from pullback.ir.epilogue import Epilogue
from pullback.ir.formula import single
from tests.backends.cpu.kernels.harness import assemblies, build, run
from tests.backends.cpu.kernels.sparse.patterns import (
    KINDS,
    assert_close,
    in_double,
    matrix_of,
    sample,
)

CASES = [
    *[("float32", width) for width in (1, 7, 64, 150, 256)],
    *[("complex64", width) for width in (1, 5, 40)],
    ("float64", 3),
    ("complex128", 17),
    ("float16", 130),
    (bfloat16, 16),
]


@pytest.mark.parametrize(("dtype", "width"), CASES)
def test_products_match_scipy(dtype, width):
    rng = np.random.default_rng(width)
    own, dense = sample(rng, (300, width), dtype), sample(rng, (9000, width), dtype)
    for kind in KINDS:
        matrix = matrix_of(rng, kind, dtype)
        values, pattern = matrix.data.astype(dtype), (matrix.indptr, matrix.indices)
        specs = [(own.shape, dtype), (values.shape, dtype)]
        expected = matrix @ in_double(dense)
        dots = (in_double(own).conj() @ in_double(dense).T)[matrix.tocoo().coords]
        both = run(product.matmul_and_sampled, specs, values, own, dense, *pattern)
        apart = run(product.matmul, specs[:1], values, dense, *pattern)
        apart += run(product.sampled, specs[1:], own, dense, *pattern) if matrix.nnz else both[1:]
        for got, right in zip([*both, *apart], [expected, dots] * 2, strict=True):
            assert_close(got, right)


def with_bias(program, results, bias, *operands):
    epilogue = Epilogue(single("add", (bias.dtype,) * 2, bias.dtype), (bias,))
    product.matmul(program, results, *operands, epilogue=epilogue)


@pytest.mark.parametrize("kind", KINDS)
def test_an_epilogue_sees_each_whole_row_once(kind):
    rng = np.random.default_rng(1)
    matrix = matrix_of(rng, kind, "float32")
    dense, bias = sample(rng, (7, 9000), "float32").T, sample(rng, 7, "float32")
    operands = bias, matrix.data.astype("f4"), dense, matrix.indptr, matrix.indices
    assert_close(run(with_bias, [((300, 7), "f4")], *operands)[0], matrix @ dense + bias)


def test_an_epilogue_on_rows_wider_than_the_workspace():
    dense = np.arange(WORKSPACE_BYTES // 4 + 7, dtype="f4")[None]
    operands = np.ones(1, "f4"), np.full(1, 2, "f4"), dense, np.int32([0, 1]), np.int32([0])
    np.testing.assert_array_equal(
        run(with_bias, [(dense.shape, "f4")], *operands)[0], 2 * dense + 1
    )


def test_one_heavy_row_is_shared_out_and_summed_accurately():
    count = 1 << 21
    operands = np.full(count, 0.1, "f4"), np.ones((count, 1), "f4")
    operands += np.int32([0, count]), np.arange(count, dtype="i4")
    result = np.empty((1, 1), "f4")
    assert build(product.matmul, [result], *operands).steps[0].chunks >= 32
    assert run(product.matmul, [((1, 1), "f4")], *operands)[0] == pytest.approx(count / 10, 2e-5)


def test_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(2)
    matrix = matrix_of(rng, "heavy", "float32")
    operands = matrix.data.astype("f4"), sample(rng, (9000, 7), "f4"), matrix.indptr, matrix.indices
    before, results = threads.get_num_threads(), set()
    try:
        for count in (1, 2, 3):
            threads.set_num_threads(count)
            results.add(run(product.matmul, [((300, 7), "f4")], *operands)[0].tobytes())
    finally:
        threads.set_num_threads(before)
    assert len(results) == 1


def test_a_damaged_pattern_reads_and_writes_nothing_outside():
    rng = np.random.default_rng(3)
    values, dense = np.ones(50_000, "f4"), np.ones((300, 7), "f4")
    for _ in range(20):
        indptr, indices = (
            rng.integers(-(2**31), 2**31, n).astype("i4") for n in (301, values.size)
        )
        indptr >>= rng.integers(0, 20, indptr.size).astype("i4")
        specs = [(dense.shape, "f4"), (values.shape, "f4")]
        _, dots = run(product.matmul_and_sampled, specs, values, dense, dense, indptr, indices)
        assert (np.isnan(dots) | (dots == 7)).all()


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_sweep_uses_fused_multiply_add_on_every_processor(target):
    values, dense = np.ones(4, "c8"), np.ones((2, 11), "c8")
    operands = values, dense, dense, np.int32([0, 2, 4]), np.int32([0, 1, 0, 1])
    program = build(product.matmul_and_sampled, [dense, values], *operands, target=target)
    assert any("fmla" in text or "vfmadd" in text for text in assemblies(program))
