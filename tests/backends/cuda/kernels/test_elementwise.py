"""The formulas are the CPU's, whose own tests hold them to mathematics. So they must agree."""

import numpy as np
import pytest

from pullback.backends.portable import fused
from pullback.codegen.formulas import complex_numbers, real_numbers
from pullback.ir import dtypes
from pullback.ir.formula import Formula, Instruction
from tests.backends.cpu.kernels import harness as cpu
from tests.backends.cuda.emulation import machine
from tests.backends.cuda.harness import assert_close, build, normal, run, wide

COMPARISONS = {"equal", "not_equal", "less", "less_equal"}
BITWISE = {name for name in real_numbers.FORMULAS if name.startswith("bitwise")}
BINARY = COMPARISONS | BITWISE | {"add", "subtract", "multiply", "divide", "chain", "pow"}
BINARY |= {"floor_divide", "remainder", "maximum", "minimum", "copysign", "nextafter"}
BINARY |= {"atan2", "hypot", "chain_divide"}
ON_FLOATS = set(real_numbers.FORMULAS) - BITWISE - {"where", "complex"}
ON_INTEGERS = BINARY - {"divide", "chain_divide", "copysign", "nextafter", "atan2", "hypot"}
ON_INTEGERS |= {"negative", "abs", "sign"}
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, 2.5, 1e-40, 1e-7, 88, -100, 7e4, 3e38]


def side_by_side(inputs, instructions):
    count = len(inputs)
    return Formula(inputs, tuple(instructions), tuple(range(count, count + len(instructions))))


def instruction(name, dtype):
    if name in COMPARISONS or name == "signbit":
        dtype = dtypes.bool_
    elif name in ("abs", "real", "imag"):
        dtype = dtypes.real_part(dtype)
    return Instruction(name, dtype, (0, 1) if name in BINARY else (0,))


def samples(dtype):
    rng = np.random.default_rng(0)
    if dtype == dtypes.bool_:
        return np.array([True, False])
    if dtype in dtypes.INTEGER:
        limits = np.iinfo(dtype)
        edges = np.array([limits.min, limits.max, 0, 1, 2, 7, 8, 64], dtype)
        return np.concatenate([edges, ~edges, rng.integers(limits.min, limits.max, 6, dtype)])
    with np.errstate(all="ignore"):
        return np.concatenate([np.array(SPECIAL).astype(dtype), normal(rng, 9, dtype)])


def assert_same_as_on_cpu(backend, formula, *operands):
    shape = np.broadcast(*operands).shape
    specs = [(shape, formula.dtype_of(register)) for register in formula.outputs]
    got = run(backend, "portable.fused", specs, *operands, formula=formula)
    wanted = cpu.run(fused, specs, *operands, formula=formula)
    for step, *pair in zip(formula.instructions, got, wanted, strict=True):
        if step.dtype not in dtypes.INEXACT:
            np.testing.assert_array_equal(*pair, err_msg=str(step))
            continue
        # Some of these call a math library, and only a real GPU's is not the CPU's.
        may_differ = step.name in real_numbers.TRANSCENDENTAL and not machine.kernels
        closeness = 1e-14 if may_differ else 0
        ours, theirs = (wide(each).view(np.float64) for each in pair)
        np.testing.assert_allclose(ours, theirs, rtol=closeness, err_msg=str(step))
        assert (np.signbit(ours) == np.signbit(theirs))[ours == 0].all(), step


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        (dtypes.float32, ON_FLOATS),
        (dtypes.float64, ON_FLOATS),
        (dtypes.float16, {"add", "divide", "exp", "nextafter", "less"}),
        (dtypes.bfloat16, {"multiply", "sqrt", "nextafter", "maximum"}),
        (dtypes.complex64, set(complex_numbers.FORMULAS) - {"where"}),
        (dtypes.complex128, {"multiply", "divide", "abs", "exp"}),
        (dtypes.int8, ON_INTEGERS),
        (dtypes.uint16, ON_INTEGERS),
        (dtypes.int32, ON_INTEGERS),
        (dtypes.int64, ON_INTEGERS),
        (dtypes.uint64, ON_INTEGERS),
        (dtypes.bool_, COMPARISONS | {"add", "multiply", "bitwise_xor", "maximum"}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_every_formula_gives_the_bits_of_the_cpu(backend, dtype, names):
    values = samples(dtype)
    formula = side_by_side((dtype, dtype), [instruction(name, dtype) for name in sorted(names)])
    assert_same_as_on_cpu(backend, formula, values[:, None], values)


def test_every_cast_gives_the_bits_of_the_cpu(backend):
    every = sorted(dtypes.ALL, key=str)
    for sources in (every[:8], every[8:]):
        casts = [Instruction("cast", to, (at,)) for at in range(len(sources)) for to in every]
        operands = [np.resize(samples(dtype), 24) for dtype in sources]
        assert_same_as_on_cpu(backend, side_by_side(tuple(sources), casts), *operands)


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16])
def test_rounding_to_half_precision(backend, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
    finite = np.sort(every[np.isfinite(every)])[::3].astype(np.float64)
    values = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
    (got,) = run(backend, "portable.single", [(values.shape, dtype)], values, name="cast")
    np.testing.assert_array_equal(got.view(np.uint16), values.astype(dtype).view(np.uint16))


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.float32, dtypes.complex64])
@pytest.mark.parametrize(
    "layout",
    [
        lambda x, y: (x, y),
        lambda x, y: (x.ravel()[:4099], y.ravel()[:4099]),
        lambda x, y: (x.ravel()[1:], y.ravel()[3:4]),
        lambda x, y: (x.T, y[:, 0]),
        lambda x, y: (x[::-1, :71], y[:, :1]),
    ],
    ids=["contiguous", "ragged", "misaligned", "transposed", "odd rows"],
)
def test_layouts(backend, dtype, layout):
    x, y = layout(*normal(np.random.default_rng(0), (2, 64, 72), dtype))
    (got,) = run(backend, "portable.single", [(x.shape, dtype)], x, y, name="subtract")
    np.testing.assert_array_equal(got, x - y)


def test_random_layouts(backend):
    rng = np.random.default_rng(1)
    for _ in range(12):
        shape = tuple(rng.choice([1, 2, 3, 8, 24], rng.integers(0, 5)))
        x = cpu.random_layout(rng, normal(rng, shape, np.float32))
        y = normal(rng, [size if rng.random() < 0.6 else 1 for size in shape], np.float32)
        (got,) = run(backend, "portable.single", [(shape, np.float32)], x, y, name="multiply")
        assert_close(got, wide(x) * wide(np.asarray(y)), roundings=1)


def test_contiguous_operands_move_as_vectors_whatever_the_scalars(backend):
    x = np.zeros(1 << 12, np.float16)
    formula = Formula((x.dtype, dtypes.float64), (Instruction("add", x.dtype, (0, 0)),), (2,))
    (step,) = build(backend, "portable.fused", [x], x, np.zeros(()), formula=formula).steps
    assert step.uses_vectors and step.blocks * step.kernel.threads == x.size // 8
