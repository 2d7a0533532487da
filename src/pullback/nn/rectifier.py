"""The activation that has parameters."""

import pullback as pb
from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike, dtype_or_default
from pullback.core.tensor import Tensor, TensorLike
from pullback.nn.activations import leaky_relu
from pullback.nn.module import Module, Parameter
from pullback.ops.operands import as_tensor


class PReLU(Module):
    """`leaky_relu` with a trained slope: one in all, or one for each channel of the last axis.

    >>> pb.nn.PReLU()(pb.tensor([-4.0, 2.0])).tolist()
    [-1.0, 2.0]
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_parameters = num_parameters
        slopes = pb.full(num_parameters, init, dtype_or_default(dtype), device=device)
        self.weight = Parameter(slopes)

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x)
        if self.num_parameters == 1:
            return leaky_relu(x, self.weight[0])
        if x.shape[-1:] != self.weight.shape:
            raise ValueError(f"PReLU: needs {self.num_parameters} channels last, got {x.shape}")
        return leaky_relu(x, self.weight)
