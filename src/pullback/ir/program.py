"""A list of kernel launches over buffers: what an eager operation or a whole plan comes down to.

A primitive names a *launcher*, `launcher(program, results, *operands, **params)`, which adds the
launches that compute it. Operands are views with any strides. Results are contiguous views that
overlap no operand, and at least one of them is not empty. A launcher that has no kernel for its
case raises `Unsupported`, and the primitive's twin runs instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from pullback.ir.dtypes import DType
from pullback.ir.views import Buffer, Shape, View, row_major


class Unsupported(Exception):
    """There is no native kernel for these operands, or for this processor."""


@dataclass(eq=False)
class HostCall:
    """A step in Python: `function` takes the operands as arrays, and returns the results."""

    name: str
    function: Callable[[list[Any]], Sequence[Any]]
    results: Sequence[View]
    operands: Sequence[View]
    flops: int = 0

    @property
    def views(self) -> list[View]:
        return [*self.operands, *self.results]


class Program:
    """The steps so far, and the buffers that the caller will pass."""

    def __init__(self) -> None:
        self.steps: list[Any] = []
        self.arguments = 0

    def argument(self, shape: Shape, dtype: DType, strides: Shape | None = None) -> View:
        """The next of the arrays that the program is called with."""
        view = self.scratch(shape, dtype)
        self.export(view.buffer)
        return view if strides is None else view.restride(shape, strides)

    def export(self, buffer: Buffer) -> None:
        """Turns a scratch buffer into the next argument."""
        buffer.position = self.arguments
        self.arguments += 1

    def scratch(self, shape: Shape, dtype: DType) -> View:
        """Uninitialised, aligned memory that lives from its first launch to its last."""
        return View(Buffer(prod(shape) * dtype.itemsize), dtype, shape, row_major(shape))

    def constant(self, array: Any) -> View:
        """A contiguous array that the program keeps."""
        buffer = Buffer(array.nbytes, data=array)
        return View(buffer, array.dtype, array.shape, row_major(array.shape))
