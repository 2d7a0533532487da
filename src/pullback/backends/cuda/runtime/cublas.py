"""cuBLAS, called directly: CuPy refuses its own wrappers while a graph is captured."""

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

from pullback.backends import settings
from pullback.backends.cuda.program import Gemm
from pullback.ir import dtypes
from pullback.ir.dtypes import DType
from pullback.ir.views import View

_MATRIX = (c_void_p, c_int, c_int64, c_int64)  # Address, type, leading dimension, batch stride.
_SIGNATURES = {
    "cublasCreate_v2": (ctypes.POINTER(c_void_p),),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx_64": (
        *(c_void_p, c_int, c_int, c_int64, c_int64, c_int64),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *(c_int64, c_int, c_int),
    ),
}
_DATA_TYPES = {
    dtypes.float32: 0,
    dtypes.float64: 1,
    dtypes.float16: 2,
    dtypes.complex64: 4,
    dtypes.complex128: 5,
    dtypes.bfloat16: 14,
}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_NO_NARROW_PARTIAL_SUMS = 16
_ALLOCATION_FAILED = 3
_WORKSPACE_BYTES = 32 << 20


def open_library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def check(status: int) -> None:
    if status == _ALLOCATION_FAILED:
        raise MemoryError("matmul: cuBLAS ran out of memory on the GPU")
    if status:
        raise RuntimeError(f"matmul: cuBLAS failed with status {status}")


@cache
def _one_and_zero(dtype: DType) -> tuple[Any, int, int]:
    """The factors of the product and of the old result, and their addresses on the host."""
    factors = np.array([1, 0], dtypes.working(dtype))
    return factors, factors.ctypes.data, factors.ctypes.data + factors.itemsize


def _compute_type(dtype: DType) -> int:
    if dtypes.real_part(dtype) == dtypes.float64:
        return _COMPUTE_64F
    return _COMPUTE_TF32 if settings.uses_tf32 and dtype not in dtypes.HALF else _COMPUTE_32F


def _layout(view: View) -> tuple[int, tuple[int, int, int]]:
    """Whether the matrix lies by columns; then its type, leading dimension and batch stride."""
    (_, rows, columns), (batch, down, along) = view.shape, view.strides
    kind = _DATA_TYPES[view.dtype]
    if (along == 1 or columns == 1) and (down >= columns or rows == 1):
        return 0, (kind, down if rows > 1 else columns, batch)
    return 1, (kind, along if columns > 1 else rows, batch)


class Cublas:
    """The current device's handle. Whoever calls it holds that device's lock."""

    def __init__(self) -> None:
        self._library = open_library()
        for name, signature in _SIGNATURES.items():
            getattr(self._library, name).argtypes = signature
        self._handle = c_void_p()
        check(self._library.cublasCreate_v2(ctypes.pointer(self._handle)))
        check(self._library.cublasSetMathMode(self._handle, _NO_NARROW_PARTIAL_SUMS))
        self._workspaces: dict[int, Any] = {}
        self._aimed_at: tuple[int, int] | None = None

    def aim(self, stream: int, home: int) -> None:
        """Sends later calls to `stream`, whose work will in the end run on the stream `home`.

        Each such stream has a workspace of its own, or cuBLAS would allocate inside graphs.
        """
        if self._aimed_at == (stream, home):
            return
        if home not in self._workspaces:
            self._workspaces[home] = cupy.cuda.alloc(_WORKSPACE_BYTES)
        self._aimed_at = None
        # In this order, because setting the stream drops the workspace.
        check(self._library.cublasSetStream_v2(self._handle, stream))
        workspace = self._workspaces[home].ptr
        check(self._library.cublasSetWorkspace_v2(self._handle, workspace, _WORKSPACE_BYTES))
        self._aimed_at = stream, home

    def bind(self, step: Gemm) -> Callable[[int, int, int], Callable[[], int]]:
        """A function from the addresses of `step.views` to a call that returns its status.

        cuBLAS reads matrices by columns, so it is asked for the transpose, `bᵀ @ aᵀ`.
        """
        (turns_a, of_a), (turns_b, of_b), (_, of_result) = map(_layout, step.views)
        (batch, rows, columns), dtype = step.result.shape, step.a.dtype
        _, one, zero = _one_and_zero(dtype)
        gemm = partial(
            self._library.cublasGemmStridedBatchedEx_64,
            self._handle, turns_b, turns_a, columns, rows, step.a.shape[2], one,
        )  # fmt: skip
        return lambda a, b, result: partial(
            gemm, b, *of_b, a, *of_a, zero, result, *of_result,
            batch, _compute_type(dtype), _DEFAULT_ALGORITHM,
        )  # fmt: skip
