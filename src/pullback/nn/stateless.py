"""Functions without parameters, as modules for `Sequential`."""

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.nn import activations
from pullback.nn.module import Module
from pullback.ops.networks.softmax import log_softmax, softmax


class Identity(Module):
    """Returns its input.

    >>> pb.nn.Identity()(pb.ones(1))
    tensor([1.])
    """

    def forward(self, x: Tensor) -> Tensor:
        return x


class Flatten(Module):
    """Joins the axes from `start_dim` to `end_dim`: by default, all but the batch.

    >>> pb.nn.Flatten()(pb.ones((2, 3, 4))).shape
    (2, 12)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.start_dim, self.end_dim)


class ReLU(Module):
    """`relu` as a module.

    >>> pb.nn.ReLU()(pb.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """

    def forward(self, x: Tensor) -> Tensor:
        return activations.relu(x)


class GELU(Module):
    """`gelu` as a module.

    >>> pb.nn.GELU()(pb.tensor([0.0, 10.0]))
    tensor([ 0., 10.])
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return activations.gelu(x, self.approximate)


class SiLU(Module):
    """`silu` as a module.

    >>> pb.nn.SiLU()(pb.tensor([0.0, 20.0]))
    tensor([ 0., 20.])
    """

    def forward(self, x: Tensor) -> Tensor:
        return activations.silu(x)


class LeakyReLU(Module):
    """`leaky_relu` as a module.

    >>> pb.nn.LeakyReLU()(pb.tensor([-100.0, 2.0]))
    tensor([-1.,  2.])
    """

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return activations.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """`elu` as a module.

    >>> pb.nn.ELU()(pb.tensor([-100.0, 2.0]))
    tensor([-1.,  2.])
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        return activations.elu(x, self.alpha)


class Softplus(Module):
    """`softplus` as a module.

    >>> pb.nn.Softplus()(pb.tensor([100.0]))
    tensor([100.])
    """

    def forward(self, x: Tensor) -> Tensor:
        return activations.softplus(x)


class Sigmoid(Module):
    """`sigmoid` as a module.

    >>> pb.nn.Sigmoid()(pb.tensor([0.0]))
    tensor([0.5])
    """

    def forward(self, x: Tensor) -> Tensor:
        return pb.sigmoid(x)


class Tanh(Module):
    """`tanh` as a module.

    >>> pb.nn.Tanh()(pb.tensor([20.0]))
    tensor([1.])
    """

    def forward(self, x: Tensor) -> Tensor:
        return pb.tanh(x)


class Softmax(Module):
    """`softmax` as a module.

    >>> pb.nn.Softmax()(pb.tensor([3.0, 3.0]))
    tensor([0.5, 0.5])
    """

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return softmax(x, self.axis)


class LogSoftmax(Module):
    """`log_softmax` as a module.

    >>> pb.nn.LogSoftmax()(pb.tensor([3.0]))
    tensor([0.])
    """

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return log_softmax(x, self.axis)
