"""What each elementary function should give, and how far from it a kernel may be."""

import numpy as np
from scipy import special

# The reference, and the greatest error in units of the last place for float32 and for float64.
UNARY = {
    "exp": (np.exp, 0.77, 1.1),
    "expm1": (np.expm1, 1.4, 1.4),
    "log": (np.log, 0.62, 1),
    "log1p": (np.log1p, 1, 1),
    "log2": (np.log2, 0.501, 0.51),
    "log10": (np.log10, 0.501, 0.51),
    "sin": (np.sin, 1.6, 1.6),
    "cos": (np.cos, 1.6, 1.6),
    "tan": (np.tan, 0.501, 3.5),
    "asin": (np.arcsin, 0.501, 3),
    "acos": (np.arccos, 0.501, 3),
    "atan": (np.arctan, 0.501, 2.5),
    "sinh": (np.sinh, 0.501, 2.5),
    "cosh": (np.cosh, 0.501, 2.5),
    "tanh": (np.tanh, 2.6, 2.6),
    "asinh": (np.arcsinh, 0.501, 2.5),
    "acosh": (np.arccosh, 0.501, 2.5),
    "atanh": (np.arctanh, 0.501, 2.5),
    "erf": (special.erf, 1.1, None),
    "erfc": (special.erfc, 0.6, None),
}


def errors_in_ulp(got, exact):
    """The error of each result. It is infinite for a wrong NaN, infinity or sign of zero."""
    limits = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        exponents = np.frexp(np.maximum(abs(exact), limits.smallest_normal))[1]
        errors = np.ldexp(abs(got - exact), limits.nmant + 1 - exponents).astype(np.float64)
    is_special = ~np.isfinite(rounded) | ~np.isfinite(got) | (exact == 0)
    got, rounded = got[is_special], rounded[is_special]
    is_same = (got == rounded) & (np.signbit(got) == np.signbit(rounded))
    errors[is_special] = np.where(is_same | (np.isnan(got) & np.isnan(rounded)), 0, np.inf)
    return errors


def corners(dtype):
    """Zeros, infinities, NaN, the ends of the range, and small whole numbers and halves."""
    limits = np.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.smallest_normal, limits.max, 1 + limits.eps]
    sizes = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 7, np.inf, np.nan, *ends], dtype)
    return np.concatenate([sizes, -sizes])


def samples(dtype, count, seed=0):
    """The corners, numbers with random bits, and numbers of everyday sizes."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    anything = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    everyday = [rng.uniform(-size, size, count).astype(dtype) for size in (1, 4, 110, 760)]
    return np.concatenate([corners(dtype), anything[~np.isnan(anything)], *everyday])
