"""What stands for each of NumPy's functions.

Each counterpart takes its parameters in NumPy's order, or some first few of them. It returns
`NotImplemented` for values of those that it does not cover.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import numpy as np

import pullback as pb
from pullback.interop import compositions
from pullback.interop.compositions import outer_of, with_ndim
from pullback.linalg.lapack import adjoint
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.tiling import PadMode

Function = Callable[..., Any]


def _same(names: str, ours: Any = pb, theirs: Any = np) -> dict[Any, Function]:
    return {getattr(theirs, name): getattr(ours, name) for name in names.split()}


_SAME_UFUNCS = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp expm1
    floor floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log log10
    log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul maximum minimum
    multiply negative nextafter not_equal positive pow reciprocal remainder sign signbit sin sinh
    sqrt square subtract tan tanh trunc vecdot
"""

UFUNCS: dict[str, Function] = {
    **{ufunc.__name__: ours for ufunc, ours in _same(_SAME_UFUNCS).items()},
    "fabs": pb.abs,
    "rint": pb.round,
    "exp2": lambda x: 2.0**x,
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
}
"""By the ufunc's name."""


def _on_reals(function: Function, *operands: Any) -> Any:
    return NotImplemented if any(map(np.iscomplexobj, operands)) else function(*operands)


_SPECIAL = """
    betaln entr erf erfc erfinv expit gamma gammaln log_expit log_ndtr logit ndtr ndtri xlog1py
    xlogy
"""

SCIPY_UFUNCS: dict[str, Function] = {
    **{name: partial(_on_reals, getattr(pb.special, name)) for name in _SPECIAL.split()},
    "psi": partial(_on_reals, pb.special.digamma),
}
"""Those of `scipy.special`, by the ufunc's name."""


def _total(function: Function, default: int | None = None) -> Function:
    def total(a: Any, axis: Any = default, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return function(a, axis, dtype=dtype, keepdims=keepdims)

    return total


def _spread(function: Function) -> Function:
    return lambda a, axis=None, *, ddof=0, keepdims=False: function(
        a, axis, correction=ddof, keepdims=keepdims
    )


def _running(function: Function) -> Function:
    return lambda a, axis=None, dtype=None: function(
        a.flatten() if axis is None else a, axis, dtype=dtype
    )


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return pb.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _hstack(tup: Any) -> Any:
    pieces = [with_ndim(1, x) for x in tup]
    return pb.concat(pieces, min(pieces[0].ndim - 1, 1))


def _hermitian(a: Any, triangle: str) -> Any:
    """NumPy reads one triangle of a Hermitian matrix, and so the gradient is all in that one."""
    a = a if triangle.upper() == "L" else adjoint(a)
    return pb.tril(a) + adjoint(pb.tril(a, -1))


def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in get_args(PadMode) or np.ndim(constant_values):
        return NotImplemented
    return pb.pad(array, pad_width, mode, constant_values=constant_values)


def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    return pb.einsum(subscripts, *operands) if isinstance(subscripts, str) else NotImplemented


METHODS: dict[tuple[str, str], Function] = {
    ("add", "reduce"): _total(pb.sum, 0),
    ("multiply", "reduce"): _total(pb.prod, 0),
    ("maximum", "reduce"): partial(pb.max, axis=0),
    ("minimum", "reduce"): partial(pb.min, axis=0),
    ("add", "accumulate"): partial(pb.cumulative_sum, axis=0),
    ("multiply", "accumulate"): partial(pb.cumulative_prod, axis=0),
    **{(name, "outer"): partial(outer_of, ours) for name, ours in UFUNCS.items()},
}

_SAME = """
    all allclose angle any argmax argmin broadcast_arrays broadcast_to count_nonzero cumulative_prod
    cumulative_sum diag diff dot expand_dims flip imag isclose matrix_transpose max mean meshgrid
    min moveaxis nan_to_num nonzero real repeat reshape roll split squeeze swapaxes take
    take_along_axis tensordot tile tril triu unstack
"""
_SAME_LINALG = """
    cross det diagonal eig eigvals inv matmul matrix_norm matrix_power matrix_transpose norm outer
    slogdet solve svd svdvals tensordot trace vecdot vector_norm
"""
_SAME_FFT = """
    fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft rfft2
    rfftn
"""

FUNCTIONS: dict[Any, Function] = {
    **_same(_SAME),
    **_same(_SAME_LINALG, pb.linalg, np.linalg),
    **_same(_SAME_FFT, pb.fft, np.fft),
    **_same("append column_stack inner kron polyval trapezoid", compositions),
    **_same("multi_dot", compositions, np.linalg),
    **_same("empty_like full_like ones_like zeros_like"),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
    np.amax: pb.max,
    np.amin: pb.min,
    np.sum: _total(pb.sum),
    np.prod: _total(pb.prod),
    np.var: _spread(pb.var),
    np.std: _spread(pb.std),
    np.cumsum: _running(pb.cumulative_sum),
    np.cumprod: _running(pb.cumulative_prod),
    np.clip: _clip,
    np.round: pb.round,
    np.linspace: pb.linspace,
    np.where: lambda condition, x, y: pb.where(pb.astype(condition, pb.bool), x, y),
    np.concat: lambda arrays, axis=0: pb.concat(list(arrays), axis),
    np.stack: lambda arrays, axis=0: pb.stack(list(arrays), axis),
    np.sinc: pb.special.sinc,
    np.astype: lambda x, dtype: x.astype(dtype),
    np.fliplr: lambda m: pb.flip(m, 1),
    np.flipud: lambda m: pb.flip(m, 0),
    np.copy: lambda a: a.copy(),
    np.ravel: lambda a: a.flatten(),
    np.transpose: lambda a, axes=None: a.T if axes is None else pb.permute_dims(a, axes),
    np.atleast_1d: partial(with_ndim, 1),
    np.atleast_2d: partial(with_ndim, 2),
    np.hstack: _hstack,
    np.vstack: lambda tup: pb.concat([with_ndim(2, x) for x in tup]),
    np.pad: _pad,
    np.sort: lambda a, axis=-1: pb.sort(a.flatten()) if axis is None else pb.sort(a, axis),
    np.einsum: _einsum,
    np.outer: lambda a, b: pb.linalg.outer(as_tensor(a).flatten(), as_tensor(b).flatten()),
    np.vdot: lambda a, b: pb.vecdot(as_tensor(a).flatten(), as_tensor(b).flatten()),
    np.cross: lambda a, b: pb.linalg.cross(a, b),
    np.diagonal: lambda a, offset=0, axis1=0, axis2=1: pb.linalg.diagonal(
        pb.moveaxis(a, (axis1, axis2), (-2, -1)), offset
    ),
    np.trace: lambda a, offset=0, axis1=0, axis2=1: pb.linalg.trace(
        pb.moveaxis(a, (axis1, axis2), (-2, -1)), offset
    ),
    np.linalg.cholesky: lambda a, *, upper=False: pb.linalg.cholesky(
        _hermitian(a, "U" if upper else "L"), upper=upper
    ),
    np.linalg.eigh: lambda a, UPLO="L": pb.linalg.eigh(_hermitian(a, UPLO)),
    np.linalg.eigvalsh: lambda a, UPLO="L": pb.linalg.eigvalsh(_hermitian(a, UPLO)),
    np.linalg.pinv: lambda a, rcond=None: pb.linalg.pinv(a, rtol=rcond),
    np.linalg.qr: lambda a, mode="reduced": (
        pb.linalg.qr(a, mode) if mode in ("reduced", "complete") else NotImplemented
    ),
}

_NO_GRADIENT = """
    argpartition argsort argwhere array2string array_equal array_equiv digitize flatnonzero
    iscomplex isin isneginf isposinf isreal linalg.matrix_rank may_share_memory result_type save
    savetxt savez savez_compressed searchsorted shares_memory
"""

WITHOUT_GRADIENT = frozenset(_NO_GRADIENT.split())
"""NumPy's functions whose results have no gradient to lose."""
