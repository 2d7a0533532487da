"""Tensors with automatic differentiation, compiled to native code in milliseconds.

This file is the one export list. Names in `_LAZY` are imported when they are first used.
"""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

import pullback.ops.assignment
import pullback.ops.printing  # Tensor calls into these two.
from pullback.autodiff.backward import Gradients
from pullback.autodiff.reverse import grad, value_and_grad, vjp
from pullback.backends import settings as _settings
from pullback.backends.cpu.threads import get_num_threads, set_num_threads
from pullback.backends.cuda import allow_tf32
from pullback.backends.settings import kernel_stats
from pullback.core import hints as _hints
from pullback.core.devices import Device, device, devices, synchronize
from pullback.core.dtypes import get_default_dtype, set_default_dtype
from pullback.core.errors import CompileError
from pullback.core.modes import enable_grad, no_grad
from pullback.core.tensor import Tensor
from pullback.kernels.dtypes import (
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from pullback.kernels.dtypes import bool_ as bool
from pullback.ops.arithmetic import (
    abs,
    add,
    affine,
    ceil,
    clip,
    complex,
    conj,
    copysign,
    divide,
    floor,
    floor_divide,
    imag,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    positive,
    pow,
    real,
    reciprocal,
    remainder,
    round,
    sign,
    sqrt,
    square,
    subtract,
    trunc,
)
from pullback.ops.conversion import asarray, astype, tensor
from pullback.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from pullback.ops.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    signbit,
    where,
)
from pullback.ops.matmul import matmul
from pullback.ops.reductions import argmax, argmin, max, min, prod, sum
from pullback.ops.shapes import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    extend,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    swapaxes,
)
from pullback.ops.slicing import concat, flip, split, stack, unstack
from pullback.ops.statistics import all, any, logsumexp, mean, std, var
from pullback.ops.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    sigmoid,
    sin,
    sinh,
    tan,
    tanh,
)

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

newaxis = None

_LAZY = {
    "__array_namespace_info__": "ops.inspection",
    "allclose": "ops.numerics",
    "angle": "ops.numerics",
    "argsort": "ops.sorting",
    "autocast": "nn.precision",
    "can_cast": "ops.inspection",
    "checkpoint": "autodiff.recompute",
    "compile": "graph.compiler",
    "cond": "autodiff.branch",
    "distributed": "distributed",
    "convolution": "ops.convolution",
    "convolution_transpose": "ops.convolution",
    "count_nonzero": "ops.sets",
    "cumulative_prod": "ops.cumulative",
    "cumulative_sum": "ops.cumulative",
    "custom_vjp": "autodiff.custom",
    "debug_nans": "autodiff.debugging",
    "derive": "graph.symbolic",
    "diag": "ops.matrices",
    "diff": "ops.cumulative",
    "dot": "ops.contractions",
    "einsum": "ops.einsum",
    "draw": "drawing.files",
    "evaluate": "graph.symbolic",
    "fast_matmul": "ops.strassen",
    "fft": "fft",
    "finfo": "ops.inspection",
    "from_dlpack": "interop.dlpack",
    "hessian": "autodiff.jacobians",
    "iinfo": "ops.inspection",
    "interop": "interop",
    "isclose": "ops.numerics",
    "isdtype": "ops.inspection",
    "isin": "ops.sets",
    "jacobian": "autodiff.jacobians",
    "jvp": "autodiff.forward",
    "linalg": "linalg",
    "load": "io.checkpoints",
    "load_graph": "graph.storage",
    "meshgrid": "ops.tiling",
    "nan_to_num": "ops.numerics",
    "nn": "nn",
    "nonzero": "ops.sets",
    "optim": "optim",
    "pad": "ops.tiling",
    "profile": "graph.profiler",
    "random": "random",
    "repeat": "ops.tiling",
    "result_type": "ops.inspection",
    "roll": "ops.tiling",
    "save": "io.checkpoints",
    "save_graph": "graph.storage",
    "scan": "autodiff.scanning",
    "searchsorted": "ops.sorting",
    "seed": "random.streams",
    "segment_sum": "ops.taking",
    "sort": "ops.sorting",
    "sparse": "sparse",
    "special": "special",
    "take": "ops.taking",
    "take_along_axis": "ops.taking",
    "tensordot": "ops.contractions",
    "testing": "testing",
    "tile": "ops.tiling",
    "top_k": "ops.sorting",
    "tril": "ops.matrices",
    "triu": "ops.matrices",
    "unique_all": "ops.sets",
    "unique_counts": "ops.sets",
    "unique_inverse": "ops.sets",
    "unique_values": "ops.sets",
    "variable": "graph.symbolic",
    "vecdot": "ops.contractions",
    "vmap": "autodiff.vectorize",
}
"""The module that each lazy name comes from. A name that equals it is the module itself."""

if _typing.TYPE_CHECKING:
    from pullback import distributed, fft, interop, linalg, nn, optim, random, sparse, special
    from pullback.autodiff.branch import cond
    from pullback.autodiff.custom import custom_vjp
    from pullback.autodiff.debugging import debug_nans
    from pullback.autodiff.forward import jvp
    from pullback.autodiff.jacobians import hessian, jacobian
    from pullback.autodiff.recompute import checkpoint
    from pullback.autodiff.scanning import scan
    from pullback.autodiff.vectorize import vmap
    from pullback.drawing.files import draw
    from pullback.graph.compiler import compile
    from pullback.graph.profiler import profile
    from pullback.graph.storage import load_graph, save_graph
    from pullback.graph.symbolic import derive, evaluate, variable
    from pullback.interop.dlpack import from_dlpack
    from pullback.io.checkpoints import load, save
    from pullback.nn.precision import autocast
    from pullback.ops.contractions import dot, tensordot, vecdot
    from pullback.ops.convolution import convolution, convolution_transpose
    from pullback.ops.cumulative import cumulative_prod, cumulative_sum, diff
    from pullback.ops.einsum import einsum
    from pullback.ops.inspection import (
        __array_namespace_info__,
        can_cast,
        finfo,
        iinfo,
        isdtype,
        result_type,
    )
    from pullback.ops.matrices import diag, tril, triu
    from pullback.ops.numerics import allclose, angle, isclose, nan_to_num
    from pullback.ops.sets import (
        count_nonzero,
        isin,
        nonzero,
        unique_all,
        unique_counts,
        unique_inverse,
        unique_values,
    )
    from pullback.ops.sorting import argsort, searchsorted, sort, top_k
    from pullback.ops.strassen import fast_matmul
    from pullback.ops.taking import segment_sum, take, take_along_axis
    from pullback.ops.tiling import meshgrid, pad, repeat, roll, tile
    from pullback.random.streams import seed
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise _hints.missing("pullback", name, _hints.FOR_PACKAGE, __all__)
        module = _importlib.import_module(f"pullback.{_LAZY[name]}")
        globals()[name] = module if _LAZY[name] == name else getattr(module, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_LAZY})

    del pullback
    _LAYERS = ("autodiff", "backends", "core", "interop", "kernels", "ops")
    __all__ = [name for name in __dir__() if name[0] != "_" and name not in _LAYERS]

    if _settings.launched_rank() is not None:  # The others would wait for a rank that fails early.
        _importlib.import_module("pullback.distributed.failure").end_job_on_error()
