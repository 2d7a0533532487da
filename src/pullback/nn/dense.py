"""Layers that multiply by a matrix, or look rows up in one."""

import pullback as pb
from pullback import random
from pullback.autodiff.rows import Table
from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike, dtype_or_default
from pullback.core.modes import modes
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, INTEGER, real_part
from pullback.nn.module import Module, Parameter
from pullback.nn.undrawn import placeholder
from pullback.ops.operands import ShapeLike, as_tensor
from pullback.ops.promotion import autocast_operands


def uniform_parameter(
    shape: ShapeLike, fan_in: int, device: DeviceLike | None, dtype: DTypeLike | None
) -> Parameter:
    """How layers start: uniform within `±1 / sqrt(fan_in)`."""
    dtype, bound = dtype_or_default(dtype), fan_in**-0.5 if fan_in > 0 else 0

    def part() -> Tensor:
        return random.uniform(shape, low=-bound, high=bound, dtype=real_part(dtype), device=device)

    if not modes.draws_weights:
        return Parameter.holding(placeholder(shape, dtype, device))
    return Parameter.holding(pb.complex(part(), part()) if dtype in COMPLEX else part())


def linear(x: TensorLike, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight `[out, in]`. `x` may be sparse.

    >>> pb.nn.linear(pb.ones(3), pb.ones((2, 3)), pb.ones(2))
    tensor([4., 4.])
    """
    shape = getattr(x, "shape", None)
    if shape is not None and shape[-1:] != weight.shape[-1:]:
        raise ValueError(
            f"linear: a weight {weight.shape} needs an input whose last axis has size "
            f"{weight.shape[-1]}, got {shape}"
        )
    product = pb.matmul(x, weight, transpose_b=True)
    if bias is None:
        return product
    return product + (bias if modes.autocast is None else autocast_operands(bias)[0])


class Linear(Module):
    """`x @ weight.T + bias` along the last axis. `weight` is `[out, in]`.

    >>> pb.nn.Linear(3, 2)(pb.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform_parameter((out_features, in_features), in_features, device, dtype)
        self.bias = uniform_parameter(out_features, in_features, device, dtype) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return linear(x, self.weight, self.bias)


class SparseParameter(Parameter, Table):
    """A parameter whose gradient is kept as the rows that were looked up."""

    __slots__ = ()


class Embedding(Module):
    """A table with a row for each id. The row `padding_idx` starts as zeros and is not trained.

    With `sparse`, a step of `SGD`, `Adagrad` or `SparseAdam` costs only what the batch's rows cost.

    >>> pb.nn.Embedding(10, 4)(pb.tensor([[1, 2, 9]])).shape
    (1, 3, 4)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        sparse: bool = False,
    ) -> None:
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise IndexError(
                f"Embedding: padding_idx {padding_idx} is out of range for {num_embeddings} rows"
            )
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        if modes.draws_weights:
            table = random.normal((num_embeddings, embedding_dim), dtype=dtype, device=device)
            if padding_idx is not None:
                table[padding_idx] = 0
        else:
            table = placeholder((num_embeddings, embedding_dim), dtype, device)
        self.weight = (SparseParameter if sparse else Parameter).holding(table)

    def forward(self, ids: TensorLike) -> Tensor:
        ids = as_tensor(ids, self.weight.device)
        if ids.dtype not in INTEGER:
            raise TypeError(f"Embedding: needs integer ids, got {ids.dtype}")
        # An index would count a negative id from the end, so send those out of range.
        count, ids = self.weight.shape[0], ids.astype(pb.int64)
        try:
            rows = self.weight[pb.where(ids < 0, count, ids)]
        except IndexError:
            raise IndexError(
                f"Embedding: an id is out of range. Each must be from 0 to {count - 1}, "
                f"got {ids.min().item()} to {ids.max().item()}"
            ) from None
        if self.padding_idx is None:
            return rows
        return pb.where((ids == self.padding_idx)[..., None], rows.detach(), rows)
