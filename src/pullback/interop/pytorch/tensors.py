"""Dtypes and tensors, from one library to the other."""

import mmap
from math import prod
from typing import Any

import torch

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import DType
from pullback.ir.symbols import estimate

_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)
_OURS: dict[Any, DType] = {getattr(torch, name): getattr(pb, name) for name in _NAMES}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()}

_MAPPED_FROM = 1 << 16


def our_dtype(dtype: Any) -> DType:
    if dtype not in _OURS:
        raise TypeError(f"pullback has no dtype like {dtype}")
    return _OURS[dtype]


def torch_dtype(dtype: DType) -> Any:
    return _THEIRS[dtype]


def our_tensor(tensor: Any, *, copy: bool) -> Tensor:
    """The values of one of PyTorch's tensors, without its history."""
    our_dtype(tensor.dtype)
    if tensor.is_meta or tensor.layout is not torch.strided:
        raise TypeError(
            f"needs dense tensors with values, got a {tensor.layout} one on {tensor.device}"
        )
    return pb.from_dlpack(tensor.detach().resolve_conj().resolve_neg(), copy=copy or None)


def stand_in(x: Tensor, requires_grad: bool) -> Any:
    """A tensor for PyTorch to trace with. Its memory is never touched, so it costs none.

    A large one has pages of its own. In the heap, a model's weights would leave a hole of their
    size, and whatever later passed through that hole would stay in memory.
    """
    shape, dtype = [estimate(size) for size in x.shape], torch_dtype(x.dtype)
    nbytes = prod(shape) * dtype.itemsize
    if nbytes < _MAPPED_FROM:
        return torch.empty(shape, dtype=dtype, requires_grad=requires_grad)
    pages = torch.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), dtype=dtype)
    return pages.view(shape).data.requires_grad_(requires_grad)  # As a view, it would have a base.
