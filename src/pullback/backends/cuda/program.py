"""The steps of a program for a GPU. Launchers keep the contract of `pullback.ir.program`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pullback.backends import launchers
from pullback.backends.cuda.source import Array, Failure, Kernel, Word, declare
from pullback.ir.control import Step
from pullback.ir.dtypes import int32
from pullback.ir.nest import Nest
from pullback.ir.program import Program
from pullback.ir.sizes import Expression, Size
from pullback.ir.symbols import on_values
from pullback.ir.views import View

VECTOR_BYTES = 16
"""The widest load. A program's buffers start on such a boundary wherever a kernel relies on it."""

WARP = 32
_MOST_BLOCKS = (1 << 31) - 1
_MOST_WORDS = 4096 // 8


@dataclass(eq=False)
class KernelLaunch(Step):
    """One kernel on a line of blocks. If it can fail, `error` is the exception's type and text."""

    kernel: Kernel
    blocks: Size
    words: list[Word]
    uses_vectors: bool
    error: tuple[type[Exception], str] | None = None
    flops: int = 0
    leaves_views: bool = False
    """Whether it moves its views about in their buffers, as a gather does."""

    @property
    def name(self) -> str:
        return self.kernel.function

    @property
    def views(self) -> list[View]:
        return [word.view for word in self.words if isinstance(word, Array)]

    @property
    def sizes(self) -> list[Expression]:
        """The numbers that are known only when it runs."""
        return [size for size in (self.blocks, *self.words) if isinstance(size, Expression)]

    @property
    def results(self) -> list[View]:
        return [word.view for word in self.words if isinstance(word, Array) and word.is_written]


@dataclass(eq=False)
class Gemm(Step):
    """One call to cuBLAS: `result = a @ b` on `[batch, rows, columns]` views.

    The result's rows are contiguous, and so are either the rows or the columns of each operand.
    """

    result: View
    a: View
    b: View
    flops: int
    name = "cublas_gemm"
    error = None

    @property
    def views(self) -> list[View]:
        return [self.a, self.b, self.result]

    @property
    def results(self) -> list[View]:
        return [self.result]


class CudaProgram(Program):
    """A program whose launchers call `enqueue`, for a GPU with this many multiprocessors."""

    alignment = VECTOR_BYTES

    def __init__(self, processors: int) -> None:
        super().__init__()
        self.processors = processors
        self.flag = self.scratch((), int32)
        self.errors: list[tuple[type[Exception], str]] = []

    def failure(self, kind: type[Exception], message: str) -> Failure:
        """A field that lets a kernel raise. Steps after it may still run, and must stay safe."""
        self.errors.append((kind, message))
        return Failure(self.flag, len(self.errors))

    def enqueue(
        self,
        function: str,
        blocks: Size,
        threads: int,
        constants: Mapping[str, Any],
        /,
        methods: str = "",
        **fields: Any,
    ) -> KernelLaunch:
        """Runs the template `"header.function"`. `source` says how constants and fields arrive."""
        members, words = declare(constants, fields, methods)
        if not isinstance(blocks, Expression) and blocks > _MOST_BLOCKS:
            raise MemoryError(f"{function}: {blocks * threads:,} threads are too many for a GPU")
        if len(words) > _MOST_WORDS:
            raise ValueError(f"{function}: too many arguments for one kernel")
        header, name = function.split(".")
        kernel = Kernel(header, name, threads, members)
        step = KernelLaunch(kernel, blocks, words, uses_vectors=constants.get("lanes", 1) > 1)
        for field in fields.values():
            if isinstance(field, Failure):
                step.error = self.errors[field.code - 1]
        if blocks != 0:
            self.steps.append(step)
        return step

    def generate(self, nest: Nest) -> None:
        launchers.find("nests.launch", "cuda")(self, nest)


@on_values
def power_of_two(count: int, most: int) -> int:
    """The least power of two that reaches `count`, but no more than `most`."""
    return min(1 << (max(count, 1) - 1).bit_length(), most)
