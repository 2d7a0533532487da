"""Arithmetic, transcendental functions, comparisons and casts."""

import numpy as np
import scipy.special

import pullback as pb
from pullback.core.dispatch import apply
from pullback.ir.dtypes import ALL, COMPLEX, FLOAT, HALF, INEXACT, INTEGER, NUMERIC, REAL
from pullback.ops.elementwise.arithmetic import LENGTH, chain, chain_divide
from tests.ops.rows import Draw, Row

ANY, POSITIVE, UNIT = (-2, 2), (0.4, 2), (-0.8, 0.8)
BITS = INTEGER | {pb.bool}


def unary(name, dtypes, domain=ANY, reference=None, **options):
    samples = [(Draw(shape, *domain),) for shape in [(2, 3), (), (0, 2), (17,)]]
    return Row(name, getattr(pb, name), reference or getattr(np, name), samples, dtypes, **options)


def binary(name, dtypes, domains=(ANY, ANY), reference=None, function=None, **options):
    shapes = [((2, 3), (3,)), ((2, 1), (1, 3)), ((), ()), ((0, 2), (2,)), ((17,), ())]
    samples = [(Draw(a, *domains[0]), Draw(b, *domains[1])) for a, b in shapes]
    function = function or getattr(pb, name)
    return Row(name, function, reference or getattr(np, name), samples, dtypes, **options)


def same(name, function, samples, dtypes, **options):
    """A row whose function is also its reference, because it uses only operators."""
    return Row(name, function, function, samples, dtypes, **options)


MASK = np.array([[True, False, True], [False, False, True]])

ROWS = [
    *(unary(name, NUMERIC) for name in ["negative", "positive", "square", "sign", "round"]),
    *(unary(name, NUMERIC) for name in ["conj", "real", "imag"]),
    *(unary(name, REAL) for name in ["floor", "ceil", "trunc"]),
    *(unary(name, INEXACT) for name in ["exp", "expm1", "sin", "cos", "sinh", "cosh", "asinh"]),
    *(unary(name, INEXACT, UNIT) for name in ["tan", "tanh", "asin", "acos", "atan", "atanh"]),
    *(unary(name, INEXACT, POSITIVE) for name in ["log", "log2", "log10", "sqrt"]),
    *(unary(name, ALL, order=0) for name in ["isnan", "isinf", "isfinite", "logical_not"]),
    unary("log1p", INEXACT, POSITIVE, reference=scipy.special.log1p),
    unary("abs", ALL),
    same("squared abs", lambda x: abs(x) ** 2, [((2, 3),), ((),)], INEXACT),
    Row("squared norm", lambda x: pb.linalg.norm(x) ** 2, lambda x: np.sum(x * x), [((2, 3),)]),
    Row(
        "length",
        lambda x: (apply(LENGTH, x), apply(LENGTH, x) ** 2),
        lambda x: (np.sqrt(x), np.sqrt(x) ** 2),
        [[Draw((5,), *POSITIVE)]],
    ),
    unary("reciprocal", INEXACT, POSITIVE),
    unary("acosh", INEXACT, (1.2, 3)),
    unary("erf", FLOAT, reference=scipy.special.erf),
    unary("erfc", FLOAT, reference=scipy.special.erfc),
    unary("sigmoid", FLOAT, reference=scipy.special.expit),
    unary("signbit", FLOAT, order=0),
    unary("bitwise_invert", BITS),
    binary("add", ALL),
    binary("multiply", ALL),
    binary("subtract", NUMERIC),
    binary("chain", INEXACT, reference=np.multiply, function=chain),
    binary("chain_divide", INEXACT, (ANY, POSITIVE), np.divide, chain_divide),
    binary("divide", NUMERIC, (ANY, POSITIVE)),
    binary("floor_divide", REAL, (ANY, POSITIVE)),
    binary("remainder", REAL, (ANY, POSITIVE)),
    binary("pow", NUMERIC, (POSITIVE, (0, 1))),
    *(binary(name, ALL - COMPLEX) for name in ["maximum", "minimum"]),
    *(binary(name, FLOAT) for name in ["copysign", "hypot", "atan2", "logaddexp"]),
    binary("nextafter", FLOAT),
    binary("complex", FLOAT - HALF, reference=lambda a, b: a + 1j * b),
    *(binary(name, ALL, order=0) for name in ["equal", "not_equal"]),
    *(binary(f"logical_{name}", ALL, order=0) for name in ["and", "or", "xor"]),
    *(binary(name, ALL - COMPLEX, order=0) for name in ["less", "less_equal"]),
    *(binary(name, ALL - COMPLEX, order=0) for name in ["greater", "greater_equal"]),
    *(binary(f"bitwise_{name}", BITS) for name in ["and", "or", "xor"]),
    *(binary(f"bitwise_{side}_shift", INTEGER, (ANY, (0, 2))) for side in ["left", "right"]),
    same("whole powers", lambda x: (x**0, x**1, x**2, x**3, x**4), [[(5,)]], NUMERIC),
    same("negative powers", lambda x: (x**-1, x**-0.5), [[Draw((5,), *POSITIVE)]], INEXACT),
    same("scalar operands", lambda x: (2 - x, 3 / x, 2**x), [[Draw((5,), 1, 2)]], INEXACT),
    Row("affine", pb.affine, lambda x, a, b: x * a + b, [[(2, 3), (3,), ()]], NUMERIC),
    Row("clip", pb.clip, np.clip, [[(9,), Draw((9,), -1, 0.5), Draw((), 0, 1)]], REAL),
    Row("where", pb.where, np.where, [[MASK, (2, 3), (3,)], [MASK[0], (), (2, 1)]], ALL),
    Row("cast", lambda x: x.astype(pb.bool), lambda x: x != 0, [[(5,)]], ALL, order=0),
    Row(
        "cast there and back",
        lambda x: x.astype(pb.complex128).real.astype(x.dtype),
        lambda x: x,
        [[(5,)]],
        REAL,
    ),
]
