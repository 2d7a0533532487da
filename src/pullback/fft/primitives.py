"""The four transforms. Each is linear, and its adjoint is another with the opposite scaling."""

from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import complex_of, real_part
from pullback.ir.views import Shape
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions

OPPOSITE = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
_WORK_PER_ELEMENT = 8


class Fourier(Primitive):
    """Its name is NumPy's function. `sizes` are the signal's lengths along `axes`."""

    def __init__(self, name: str, kernel: str) -> None:
        self.kernel = kernel
        super().__init__(name)

    def infer(self, x: Spec, *, sizes: Shape, axes: Shape, norm: str) -> Spec:
        shape = list(x.shape)
        if self is RFFT:
            shape[axes[-1]] = sizes[-1] // 2 + 1
        elif self is IRFFT:
            shape[axes[-1]] = sizes[-1]
        return x.like(tuple(shape), (real_part if self is IRFFT else complex_of)(x.dtype))

    def twin(self, xp: Any, x: Any, *, sizes: Shape, axes: Shape, norm: str) -> Any:
        return getattr(xp.fft, self.name)(x, sizes, axes, norm)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return _WORK_PER_ELEMENT * operands[0].size

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return ()

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        params = {**step.params, "norm": OPPOSITE[step.params["norm"]]}
        if self is RFFT:
            return [apply(IRFFT, g / _multiplicity(step, g), **params)]
        if self is IRFFT:
            return [apply(RFFT, g, **params) * _multiplicity(step, g)]
        return [apply(IFFT if self is FFT else FFT, g, **params)]

    def batch(
        self, size: int, batched: Sequence[bool], x: Tensor, *, axes: Shape, **params: Any
    ) -> Tensor:
        return apply(self, x, axes=tuple(axis + 1 for axis in axes), **params)


def _multiplicity(step: Step, g: Tensor) -> Tensor:
    """How many frequencies each one of a half spectrum stands for: itself, and any mirror image."""
    length, axis = step.params["sizes"][-1], step.params["axes"][-1]
    frequencies = positions(length // 2 + 1, g.device)
    counts = cast(2 * frequencies % length != 0, real_part(g.dtype)) + 1
    return reshaped(counts, (counts.size, *[1] * (g.ndim - 1 - axis)))


FFT, IFFT = Fourier("fftn", "fourier.forward"), Fourier("ifftn", "fourier.inverse")
RFFT, IRFFT = Fourier("rfftn", "fourier.forward"), Fourier("irfftn", "fourier.inverse")
