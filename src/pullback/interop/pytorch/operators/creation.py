"""Operators that make tensors. Random ones draw from `pb.random`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pullback as pb
from pullback import random
from pullback.core.devices import Device
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.table import rule
from pullback.ir.dtypes import DType


@rule("full")
def full(shape: Sequence[int], value: Any, *, dtype: DType, device: Device) -> Tensor:
    return pb.broadcast_to(pb.asarray(value, dtype, device=device), shape)


@rule("full_like fill.Scalar fill.Tensor copy")
def full_like(x: Tensor, value: Any, *, dtype: DType) -> Tensor:
    return full(x.shape, value, dtype=dtype, device=x.device)


@rule("new_full")
def new_full(x: Tensor, shape: Sequence[int], value: Any, *, dtype: DType) -> Tensor:
    return full(shape, value, dtype=dtype, device=x.device)


rule("zeros empty.memory_format")(partial(full, value=0))
rule("zeros_like empty_like zero")(partial(full_like, value=0))
rule("new_zeros new_empty")(partial(new_full, value=0))
rule("ones")(partial(full, value=1))
rule("ones_like")(partial(full_like, value=1))
rule("new_ones")(partial(new_full, value=1))
rule("scalar_tensor")(partial(full, ()))


@rule("empty_strided empty_permuted")
def empty(shape: Sequence[int], order: Sequence[int], *, dtype: DType, device: Device) -> Tensor:
    return full(shape, 0, dtype=dtype, device=device)


@rule("arange arange.start arange.start_step")
def arange(*bounds: Any, dtype: DType, device: Device) -> Tensor:
    if dtype is pb.int64:  # PyTorch converts the bounds before it counts the steps.
        bounds = tuple(int(each) if type(each) is float else each for each in bounds)
    return pb.arange(*bounds, dtype=dtype, device=device)


@rule("rand")
def uniform(shape: Sequence[int], *, dtype: DType, device: Device) -> Tensor:
    return random.uniform(shape, dtype=dtype, device=device)


@rule("randn")
def normal(shape: Sequence[int], *, dtype: DType, device: Device) -> Tensor:
    return random.normal(shape, dtype=dtype, device=device)


@rule("rand_like uniform")
def uniform_like(x: Tensor, low: float = 0, high: float = 1, *, dtype: DType) -> Tensor:
    return random.uniform(x.shape, low=low, high=high, dtype=dtype, device=x.device)


@rule("randn_like normal_functional")
def normal_like(x: Tensor, mean: float = 0, std: float = 1, *, dtype: DType) -> Tensor:
    return random.normal(x.shape, mean=mean, std=std, dtype=dtype, device=x.device)


@rule("randint randint.low")
def integers(*bounds_and_shape: Any, device: Device) -> Tensor:
    low, high, shape = (0, *bounds_and_shape)[-3:]
    return random.integers(low, high, shape, device=device)


@rule("randperm")
def permutation(count: int, *, device: Device) -> Tensor:
    return random.permutation(count, device=device)


@rule("bernoulli bernoulli.p")
def bernoulli(x: Tensor, p: float | None = None) -> Tensor:
    return random.bernoulli(x if p is None else p, x.shape, device=x.device)


@rule("native_dropout")
def dropout_with_mask(x: Tensor, p: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return x, pb.ones_like(x, pb.bool)
    is_kept = random.bernoulli(1 - p, x.shape, device=x.device)
    return pb.where(is_kept, x / (1 - p) if p < 1 else x, 0), is_kept


@rule("new_empty_strided")
def new_empty(x: Tensor, shape: Sequence[int], strides: Sequence[int], *, dtype: DType) -> Tensor:
    return full(shape, 0, dtype=dtype, device=x.device)
