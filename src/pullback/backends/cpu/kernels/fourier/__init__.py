"""Fourier transforms, one axis after another.

| File | Job |
|---|---|
| `lengths` | Cuts transforms that are too long or too few for `driver` |
| `driver` | Runs a group of transforms at a time, one in each lane, in a thread's own memory |
| `transfers` | Moves such a group in from an array, and out again |
| `schedules`, `butterflies` | The passes over it |
"""

from collections.abc import Sequence

from pullback.backends.cpu.kernels.fourier.lengths import transform
from pullback.backends.cpu.program import CpuProgram
from pullback.ir.dtypes import COMPLEX
from pullback.ir.views import Shape, View


def forward(
    program: CpuProgram, results: Sequence[View], x: View, *, sizes: Shape, axes: Shape, norm: str
) -> None:
    """The transform of a complex signal, or half of that of a real one."""
    for size, axis in zip(sizes[::-1], axes[::-1], strict=True):
        scale = _scale(size, norm, "forward")
        transform(program, _last(results[0], axis), _last(x, axis), False, scale)
        x = results[0]


def inverse(
    program: CpuProgram, results: Sequence[View], x: View, *, sizes: Shape, axes: Shape, norm: str
) -> None:
    """The signal that has the spectrum `x`. If it is real, `x` is half of the spectrum."""
    signal = results[0]
    partial = signal if signal.dtype in COMPLEX else program.scratch(x.shape, x.dtype)
    for size, axis in zip(sizes, axes, strict=True):
        goal, scale = signal if axis == axes[-1] else partial, _scale(size, norm, "backward")
        transform(program, _last(goal, axis), _last(x, axis), True, scale)
        x = goal


def _scale(size: int, norm: str, direction: str) -> float:
    return size**-0.5 if norm == "ortho" else 1 / size if norm == direction else 1.0


def _last(view: View, axis: int) -> View:
    return view.transpose([*(at for at in range(view.ndim) if at != axis), axis])
