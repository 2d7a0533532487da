"""NumPy's names, signatures and float64 defaults, on tensors.

>>> import pullback.numpy as np
>>> pb.grad(lambda x: np.trapezoid(np.sin(x)))(np.zeros(3))
tensor([0.5, 1. , 0.5], dtype=float64)

This file is the export list. A name that is not in it, such as `pi` or `random`, is NumPy's own.
"""

import typing as _typing

import numpy as _numpy

from pullback.numpy import fft, linalg
from pullback.numpy.calculus import diff, ediff1d, gradient, trapezoid, interp, unwrap
from pullback.numpy.creation import frombuffer, fromfile, fromstring, bartlett, blackman, hamming, hanning, array, asarray, asanyarray, ascontiguousarray, asfortranarray, astype, copy, from_dlpack, fromiter, full, zeros, ones, empty, full_like, zeros_like, ones_like, empty_like, eye, identity, tri, arange, linspace, logspace, geomspace
from pullback.numpy.elementwise import clip, round, around, fix, angle, sinc, i0, kaiser, nan_to_num, iscomplex, isreal, isposinf, isneginf, isclose, allclose, array_equal, array_equiv, packbits, unpackbits
from pullback.numpy.grids import diag_indices, tril_indices, triu_indices, mgrid, ogrid, r_, c_, meshgrid, indices, fromfunction, ix_, tril_indices_from, triu_indices_from, diag_indices_from, mask_indices, ravel_multi_index, unravel_index
from pullback.numpy.histograms import histogram_bin_edges, histogram, histogramdd, histogram2d, bincount, digitize
from pullback.numpy.joining import concatenate, concat, stack, vstack, hstack, dstack, column_stack, block, append, insert, delete, tile, repeat, resize, roll, diagflat, tril, triu
from pullback.numpy.ordering import lexsort, argsort, sort, sort_complex, partition, argpartition, searchsorted, unique, unique_all, unique_counts, unique_inverse, unique_values, isin, union1d, intersect1d, setdiff1d, setxor1d
from pullback.numpy.padding import pad
from pullback.numpy.polynomials import polyval, polyadd, polysub, polymul, polydiv, polyder, polyint, poly, roots, vander, polyfit
from pullback.numpy.products import dot, vdot, inner, outer, tensordot, kron, cross, trace, einsum, einsum_path, convolve, correlate
from pullback.numpy.quantiles import median, quantile, percentile, nanmedian, nanquantile, nanpercentile
from pullback.numpy.reductions import sum, nansum, prod, nanprod, max, amax, nanmax, argmax, nanargmax, min, amin, nanmin, argmin, nanargmin, all, any, ptp, count_nonzero, cumsum, nancumsum, cumulative_sum, cumprod, nancumprod, cumulative_prod
from pullback.numpy.scalars import bool_, int8, int16, int32, int64, int_, intp, uint8, uint16, uint32, uint64, float16, float32, single, float64, double, complex64, complex128, ndarray, shape, ndim, size, iscomplexobj, isrealobj, isscalar, iterable, result_type, can_cast, isdtype
from pullback.numpy.selection import where, nonzero, flatnonzero, argwhere, take, take_along_axis, compress, extract, choose, select, piecewise, apply_along_axis, apply_over_axes, put, place, putmask, put_along_axis, fill_diagonal, copyto
from pullback.numpy.statistics import mean, var, std, nanmean, nanvar, nanstd, average, cov, corrcoef
from pullback.numpy.ufunc_methods import ufunc
from pullback.numpy.ufuncs import add, multiply, maximum, minimum, logical_and, logical_or, logaddexp, bitwise_and, bitwise_or, bitwise_xor, logical_xor, hypot, fmax, fmin, gcd, lcm, logaddexp2, absolute, abs, arccos, acos, arccosh, acosh, arcsin, asin, arcsinh, asinh, arctan, atan, arctan2, atan2, arctanh, atanh, conjugate, conj, divide, true_divide, invert, bitwise_not, bitwise_invert, left_shift, bitwise_left_shift, right_shift, bitwise_right_shift, power, pow, remainder, mod, ceil, copysign, cos, cosh, equal, exp, expm1, floor, floor_divide, greater, greater_equal, isfinite, isinf, isnan, less, less_equal, log, log10, log1p, log2, logical_not, matmul, negative, nextafter, not_equal, positive, reciprocal, sign, signbit, sin, sinh, sqrt, square, subtract, tan, tanh, trunc, vecdot, bitwise_count, cbrt, fabs, float_power, fmod, frexp, heaviside, ldexp, matvec, modf, rint, spacing, vecmat, deg2rad, radians, rad2deg, degrees, divmod, exp2
from pullback.numpy.views import reshape, ravel, transpose, permute_dims, matrix_transpose, swapaxes, moveaxis, rollaxis, squeeze, expand_dims, atleast_1d, atleast_2d, atleast_3d, broadcast_to, broadcast_arrays, flip, fliplr, flipud, rot90, real, imag, diagonal, diag, unstack, split, array_split, vsplit, hsplit, dsplit, trim_zeros


def __getattr__(name: str) -> _typing.Any:
    if name.startswith("_") and name != "__version__":
        raise AttributeError(f"module 'pullback.numpy' has no attribute {name!r}")
    globals()[name] = getattr(_numpy, name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)


__all__ = sorted(name for name in _numpy.__all__ if name[0] != "_")
