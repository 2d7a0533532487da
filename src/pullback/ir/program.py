"""A list of kernel launches over buffers: what an eager operation or a whole plan comes down to.

A primitive names a *launcher*, `launcher(program, results, *operands, **params)`, which adds the
launches that compute it. Operands are views with any strides. Results are contiguous views that
overlap no operand, and at least one of them is not empty. A launcher that has no kernel for its
case raises `Unsupported`, and the primitive's twin runs instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from pullback.ir.dtypes import DType
from pullback.ir.formula import Formula, single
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


class Program(ABC):
    """The steps so far, and the buffers that the caller will pass.

    A device's subclass has a way to add its own kernels, and supplies `fused` and `copy`.
    """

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

    @abstractmethod
    def fused(self, results: Sequence[View], *operands: View, formula: Formula) -> None:
        """Launches `formula`. Its results have one shape, and may be strided.

        A result may be the very same view as an operand: each element is read before it is written.
        """

    @abstractmethod
    def copy(self, result: View, source: View) -> None:
        """Copies `source` into the view `result`, broadcasting and casting it as needed."""

    def single(self, results: Sequence[View], *operands: View, name: str) -> None:
        """Launches one elementwise primitive."""
        inputs = tuple(operand.dtype for operand in operands)
        self.fused(results, *operands, formula=single(name, inputs, results[0].dtype))

    def contiguous(self, view: View, dtype: DType | None = None) -> View:
        """`view` itself if it is contiguous and of `dtype`, or else a copy that is."""
        dtype = view.dtype if dtype is None else dtype
        if view.is_contiguous and view.dtype == dtype:
            return view
        result = self.scratch(view.shape, dtype)
        self.copy(result, view)
        return result

    def reshaped(self, view: View, shape: Shape) -> View:
        """`view` in another shape, copied only if its strides do not allow that."""
        return view.reshape(shape) or self.reshaped(self.contiguous(view), shape)
