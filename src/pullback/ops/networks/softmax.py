"""Softmax and its logarithm."""

from collections.abc import Sequence

from pullback.core.dispatch import apply
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.elementwise.transcendental import exp, log
from pullback.ops.networks.fused import Fused, precise_floats, widened
from pullback.ops.operands import as_axis
from pullback.ops.reductions import basic
from pullback.ops.shapes.reshaping import swapaxes
from pullback.ops.values.conversion import cast, detach


def row_sum(x: Tensor) -> Tensor:
    return basic.sum(x, -1, keepdims=True)


class Softmax(Fused):
    """Along the last axis."""

    kernel = "softmax.forward"

    def infer(self, x: Spec, *, logarithm: bool) -> Spec:
        self.check_floats(x)
        as_axis(self.name, -1, x.ndim)
        return x

    def composition(self, x: Tensor, *, logarithm: bool) -> Tensor:
        distances = widened(x)
        if x.shape[-1]:
            distances = distances - basic.max(detach(distances), -1, keepdims=True)
        exponentials = exp(distances)
        total = row_sum(exponentials)
        return cast(distances - log(total) if logarithm else exponentials / total, x.dtype)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (-1,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [apply(SOFTMAX_BACKWARD, g, *step.results, **step.params)]

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, *, logarithm: bool) -> Tensor:
        return apply(self, x, logarithm=logarithm)


class SoftmaxBackward(Fused):
    """The gradient of the operand of softmax, from that of its output."""

    kernel = "portable.softmax_backward"
    is_inlined = True

    def infer(self, g: Spec, output: Spec, *, logarithm: bool) -> Spec:
        if g != SOFTMAX.infer(output, logarithm=logarithm):
            raise ValueError(f"{self.name}: the gradient {g} does not fit {output}")
        return g

    def composition(self, g: Tensor, output: Tensor, *, logarithm: bool) -> Tensor:
        g, wide = widened(g), widened(output)
        if logarithm:
            return cast(g - chain(row_sum(g), exp(wide)), output.dtype)
        return cast(chain(g - row_sum(chain(g, wide)), wide), output.dtype)


SOFTMAX = Softmax("softmax")
SOFTMAX_BACKWARD = SoftmaxBackward("softmax_backward")


def _along(name: str, x: TensorLike, axis: int, *, logarithm: bool) -> Tensor:
    [x] = precise_floats(name, x)
    if as_axis(name, axis, x.ndim) == x.ndim - 1:
        return apply(SOFTMAX, x, logarithm=logarithm)
    return swapaxes(apply(SOFTMAX, swapaxes(x, axis, -1), logarithm=logarithm), axis, -1)


def softmax(x: TensorLike, /, axis: int = -1) -> Tensor:
    """`exp(x)` over its sum along an axis, without overflow.

    >>> pb.nn.softmax(pb.tensor([1000.0, 1000.0]))
    tensor([0.5, 0.5])
    """
    return _along("softmax", x, axis, logarithm=False)


def log_softmax(x: TensorLike, /, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, also where that would round to zero.

    >>> pb.nn.log_softmax(pb.tensor([0.0, -200.0]))
    tensor([   0., -200.])
    """
    return _along("log_softmax", x, axis, logarithm=True)
