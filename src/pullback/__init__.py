"""Tensors with automatic differentiation, compiled to native code in milliseconds.

This file is the one export list. Names in `_LAZY` are imported when they are first used.
"""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

import pullback.ops.indexing.items
import pullback.ops.values.printing  # Tensor calls into these two.
from pullback import _einops, _moved
from pullback.autodiff.backward import Gradients
from pullback.autodiff.reverse import grad, value_and_grad, vjp
from pullback.backends import settings as _settings
from pullback.backends.cpu.runtime.threads import get_num_threads, set_num_threads
from pullback.backends.cuda import allow_tf32
from pullback.backends.settings import kernel_stats
from pullback.core import hints as _hints
from pullback.core import primitive as _primitive
from pullback.core.devices import Device, device, devices, synchronize
from pullback.core.dtypes import get_default_dtype, set_default_dtype
from pullback.core.errors import CompileError
from pullback.core.modes import enable_grad, no_grad
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import (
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
from pullback.ir.dtypes import bool_ as bool
from pullback.ops.elementwise.arithmetic import (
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
from pullback.ops.elementwise.logic import (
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
from pullback.ops.elementwise.transcendental import (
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
from pullback.ops.products.matmul import matmul
from pullback.ops.reductions.basic import argmax, argmin, max, min, prod, sum
from pullback.ops.reductions.statistics import all, any, logsumexp, mean, std, var
from pullback.ops.shapes.reshaping import (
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
from pullback.ops.shapes.slicing import concat, flip, split, stack, unstack
from pullback.ops.values.conversion import asarray, astype, tensor
from pullback.ops.values.creation import (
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

__version__ = "0.2.0"
__array_api_version__ = "2025.12"

newaxis = None

_LAZY = {
    "__array_namespace_info__": "ops.values.inspection",
    "allclose": "ops.elementwise.numerics",
    "angle": "ops.elementwise.numerics",
    "argsort": "ops.indexing.sorting",
    "autocast": "nn.precision",
    "can_cast": "ops.values.inspection",
    "checkpoint": "transforms.recompute",
    "compile": "capture.compiled",
    "loops": "capture.loops",
    "cond": "transforms.control.branches",
    "custom_jvp": "autodiff.custom_tangents",
    "distributed": "distributed",
    "distributions": "distributions",
    "convolution": "ops.networks.convolution",
    "convolution_transpose": "ops.networks.convolution",
    "count_nonzero": "ops.indexing.sets",
    "cumulative_prod": "ops.reductions.cumulative",
    "cumulative_sum": "ops.reductions.cumulative",
    "custom_vjp": "autodiff.custom",
    "debug_nans": "autodiff.debugging",
    "derive": "symbolic.expressions",
    "diag": "ops.shapes.matrices",
    "diff": "ops.reductions.cumulative",
    "dot": "ops.products.contractions",
    "einsum": "ops.products.einsum",
    "draw": "drawing.files",
    "evaluate": "symbolic.evaluation",
    "substitute": "symbolic.substitution",
    "lambdify": "symbolic.substitution",
    "export": "io.export",
    "fast_matmul": "ops.products.strassen",
    "fft": "fft",
    "finfo": "ops.values.inspection",
    "fori_loop": "transforms.control.loops",
    "from_dlpack": "ops.values.dlpack",
    "from_torch": "interop.pytorch.modules",
    "hessian": "transforms.jacobians",
    "iinfo": "ops.values.inspection",
    "integrate": "integrate",
    "index_add": "ops.indexing.segments",
    "interop": "interop",
    "isclose": "ops.elementwise.numerics",
    "isdtype": "ops.values.inspection",
    "isin": "ops.indexing.sets",
    "jacfwd": "transforms.jacobians",
    "jacobian": "symbolic.jacobians",
    "jacrev": "transforms.jacobians",
    "jvp": "autodiff.forward",
    "linalg": "linalg",
    "load": "io.checkpoints",
    "load_function": "io.export",
    "load_graph": "symbolic.storage",
    "meshgrid": "ops.shapes.tiling",
    "nan_to_num": "ops.elementwise.numerics",
    "nn": "nn",
    "nonzero": "ops.indexing.sets",
    "numpy": "numpy",
    "optim": "optim",
    "optimize": "optimize",
    "pad": "ops.shapes.tiling",
    "profile": "profiling",
    "pure_callback": "transforms.control.callback",
    "random": "random",
    "ravel_tree": "transforms.raveling",
    "repeat": "ops.shapes.tiling",
    "result_type": "ops.values.inspection",
    "roll": "ops.shapes.tiling",
    "save": "io.checkpoints",
    "save_graph": "symbolic.storage",
    "scan": "transforms.control.loops",
    "searchsorted": "ops.indexing.sorting",
    "seed": "random.streams",
    "segment_max": "ops.indexing.segments",
    "segment_mean": "ops.indexing.segments",
    "segment_sum": "ops.indexing.taking",
    "sort": "ops.indexing.sorting",
    "sparse": "sparse",
    "special": "special",
    "switch": "transforms.control.branches",
    "take": "ops.indexing.taking",
    "take_along_axis": "ops.indexing.taking",
    "tensordot": "ops.products.contractions",
    "testing": "testing",
    "tile": "ops.shapes.tiling",
    "top_k": "ops.indexing.sorting",
    "tril": "ops.shapes.matrices",
    "triu": "ops.shapes.matrices",
    "unique_all": "ops.indexing.sets",
    "unique_counts": "ops.indexing.sets",
    "unique_inverse": "ops.indexing.sets",
    "unique_values": "ops.indexing.sets",
    "variable": "symbolic.expressions",
    "vecdot": "ops.products.contractions",
    "vmap": "transforms.vectorize",
    "while_loop": "transforms.control.loops",
}
"""The module that each lazy name comes from. A name that equals it is the module itself."""

_WITH_PRIMITIVES = (
    "ops",
    "autodiff",
    "transforms",
    "linalg",
    "fft",
    "special",
    "random",
    "sparse",
    "nn",
    "distributions",
)


def _import_primitives() -> None:
    """A graph file may name a primitive whose module nothing has imported yet."""
    import pkgutil

    for name in _WITH_PRIMITIVES:
        package = _importlib.import_module(f"pullback.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"pullback.{name}."):
            _importlib.import_module(module.name)


_primitive.importers.append(_import_primitives)

if _typing.TYPE_CHECKING:
    from pullback import (
        distributed,
        distributions,
        fft,
        integrate,
        interop,
        linalg,
        nn,
        optim,
        optimize,
        random,
        sparse,
        special,
    )
    from pullback import numpy as numpy
    from pullback.autodiff.custom import custom_vjp
    from pullback.autodiff.custom_tangents import custom_jvp
    from pullback.autodiff.debugging import debug_nans
    from pullback.autodiff.forward import jvp
    from pullback.capture.compiled import compile
    from pullback.capture.loops import loops
    from pullback.drawing.files import draw
    from pullback.interop.pytorch.modules import from_torch
    from pullback.io.checkpoints import load, save
    from pullback.io.export import export, load_function
    from pullback.nn.precision import autocast
    from pullback.ops.elementwise.numerics import allclose, angle, isclose, nan_to_num
    from pullback.ops.indexing.segments import index_add, segment_max, segment_mean
    from pullback.ops.indexing.sets import (
        count_nonzero,
        isin,
        nonzero,
        unique_all,
        unique_counts,
        unique_inverse,
        unique_values,
    )
    from pullback.ops.indexing.sorting import argsort, searchsorted, sort, top_k
    from pullback.ops.indexing.taking import segment_sum, take, take_along_axis
    from pullback.ops.networks.convolution import convolution, convolution_transpose
    from pullback.ops.products.contractions import dot, tensordot, vecdot
    from pullback.ops.products.einsum import einsum
    from pullback.ops.products.strassen import fast_matmul
    from pullback.ops.reductions.cumulative import cumulative_prod, cumulative_sum, diff
    from pullback.ops.shapes.matrices import diag, tril, triu
    from pullback.ops.shapes.tiling import meshgrid, pad, repeat, roll, tile
    from pullback.ops.values.dlpack import from_dlpack
    from pullback.ops.values.inspection import (
        __array_namespace_info__,
        can_cast,
        finfo,
        iinfo,
        isdtype,
        result_type,
    )
    from pullback.profiling import profile
    from pullback.random.streams import seed
    from pullback.symbolic.evaluation import evaluate
    from pullback.symbolic.expressions import derive, variable
    from pullback.symbolic.jacobians import jacobian
    from pullback.symbolic.storage import load_graph, save_graph
    from pullback.symbolic.substitution import lambdify, substitute
    from pullback.transforms.control.branches import cond, switch
    from pullback.transforms.control.callback import pure_callback
    from pullback.transforms.control.loops import fori_loop, scan, while_loop
    from pullback.transforms.jacobians import hessian, jacfwd, jacrev
    from pullback.transforms.raveling import ravel_tree
    from pullback.transforms.recompute import checkpoint
    from pullback.transforms.vectorize import vmap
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
    _moved.install()
    _einops.install()
    _LAYERS = ("autodiff", "backends", "core", "interop", "ir", "numpy", "ops")
    __all__ = [name for name in __dir__() if name[0] != "_" and name not in _LAYERS]

    if _settings.launched_rank() is not None:  # The others would wait for a rank that fails early.
        _importlib.import_module("pullback.distributed.failure").end_job_on_error()
