"""What the fused operations of networks share: norms, softmax, cross-entropy and attention."""

from collections.abc import Sequence
from typing import Any

from pullback.core.handles import spec_of
from pullback.core.modes import modes
from pullback.core.primitive import NATIVE_FROM, Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import FLOAT, working
from pullback.ops.promotion import inexact, promote
from pullback.ops.values.conversion import cast


class Fused(Primitive):
    """A primitive whose composition is so long that its kernel is the faster at any size."""

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return NATIVE_FROM

    def check_floats(self, *specs: Spec) -> None:
        if specs[0].dtype not in FLOAT or any(spec.dtype is not specs[0].dtype for spec in specs):
            raise TypeError(f"{self.name}: needs floats of one dtype, got {list(specs)}")


def real_floats(name: str, *values: TensorLike) -> Sequence[Tensor]:
    """The values as tensors of one float dtype."""
    first = values[0]
    if isinstance(first, Tensor) and (dtype := spec_of(first).dtype) in FLOAT:
        for value in values:
            if not isinstance(value, Tensor) or spec_of(value).dtype is not dtype:
                break
        else:
            return values  # type: ignore[return-value]
    tensors = promote(*values, then=inexact)
    if tensors[0].dtype not in FLOAT:
        raise TypeError(
            f"{name}: needs real numbers, got {tensors[0].dtype}. Use pb.abs or pb.real"
        )
    return tensors


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype that kernels compute it in."""
    return cast(x, working(x.dtype))


def precise_floats(name: str, *values: TensorLike) -> Sequence[Tensor]:
    """`real_floats`, for an operation that autocast runs in at least float32."""
    tensors = real_floats(name, *values)
    return tensors if modes.autocast is None else [widened(x) for x in tensors]
