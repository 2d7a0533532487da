"""A list of kernel launches over buffers: what an eager operation or a whole plan comes down to.

A primitive names a *launcher*, `launcher(program, results, *operands, **params)`, which adds the
launches that compute it. Operands are views with any strides. Results are contiguous views that
overlap no operand, and at least one of them is not empty. A launcher that has no kernel for its
case raises `Unsupported`, and the primitive's twin runs instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from pullback.ir.control import Assign, Begin, End, Exit, Read, Step
from pullback.ir.dtypes import DType
from pullback.ir.formula import Formula, single
from pullback.ir.listing import listing
from pullback.ir.nest import Nest
from pullback.ir.sizes import Register, Size, less
from pullback.ir.views import Buffer, Shape, View, row_major

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution


@dataclass(eq=False)
class HostCall(Step):
    """A step in Python: `function` takes the operands as arrays, and returns the results."""

    name: str
    function: Callable[[list[Any]], Sequence[Any]]
    results: Sequence[View]
    operands: Sequence[View]
    flops: int = 0

    @property
    def views(self) -> list[View]:
        return [*self.operands, *self.results]


class Enclosing(NamedTuple):
    """A loop whose body is being made: the buffers that it only reads, and the steps before it."""

    fixed: Collection[Buffer]
    preamble: list[Any]


class Program(ABC):
    """The steps so far, and the buffers that the caller will pass.

    A device's subclass has a way to add its own kernels, and generates those of nests.
    """

    alignment = 1
    """The multiple of bytes at which a launcher's results must start."""

    def __init__(self) -> None:
        self.steps: list[Any] = []
        self.arguments = 0
        self.loops: list[Enclosing] = []
        """The loops that will hold the steps that are being added, the innermost last."""
        self.origins: dict[Any, Any] = {}
        """What each step computes, for people. The compiler fills it in."""
        self.undo: list[Any] = []
        """The steps that run if `steps` do not reach their end. See `undoing`."""
        self.undo_flags: list[Register] = []

    def __str__(self) -> str:
        return listing(self.steps)

    def substituted(self, substitute: "Substitution") -> "Program":
        return substitute.attributes(self, [name for name in vars(self) if name != "origins"])

    def argument(self, shape: Shape, dtype: DType, strides: Shape | None = None) -> View:
        """The next of the arrays that the program is called with."""
        view = self.scratch(shape, dtype)
        self.export(view.buffer)
        if strides is not None:
            view = view.buffer.layout = view.restride(shape, strides)
        return view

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

    def delegate(self, launcher: Callable[..., None], *arguments: Any) -> None:
        """`launcher(self, *arguments)`, which a program with symbols may defer.

        The arguments must be hashable, and hold every view and symbol that the launcher uses.
        """
        launcher(self, *arguments)

    @abstractmethod
    def generate(self, nest: Nest) -> None:
        """Launches the kernel that the device generates for a nest."""

    def fused(self, results: Sequence[View], *operands: View, formula: Formula) -> None:
        """Launches `formula`. Its results have one shape, and may be strided.

        A result may be the very same view as an operand: each element is read before it is written.
        """
        if results[0].size:
            self.generate(Nest.of_formula(formula, results, operands).compacted())

    def copy(self, result: View, source: View) -> None:
        """Copies `source` into the view `result`, broadcasting and casting it as needed."""
        if result.dtype != source.dtype:
            self.single([result], source, name="cast")
        elif result != source:
            bits = source.as_bits()
            self.fused([result.as_bits()], bits, formula=Formula((bits.dtype,), (), (0,)))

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

    def read(self, source: View) -> Register:
        """The value that a bool or an int64 has at this point, for use in sizes."""
        register = Register("value")
        self.steps.append(Read(register, source))
        return register

    def variable(self, name: str, initial: Size) -> Register:
        register = Register(name)
        self.assign(register, initial)
        return register

    def assign(self, register: Register, value: Size) -> None:
        self.steps.append(Assign(register, value))

    @contextmanager
    def block(self, title: str, *, repeats: bool = False) -> Iterator[Begin]:
        """Steps that `leave` can skip the rest of. If they repeat, only that ends them."""
        begin = Begin(title, repeats)
        self.steps.append(begin)
        yield begin
        self.steps.append(End(begin))

    def leave(self, block: Begin, *, unless: Size) -> None:
        self.steps.append(Exit(block, unless))

    @contextmanager
    def when(self, condition: Size, title: str = "if") -> Iterator[None]:
        """Steps that run only if `condition` is not 0."""
        with self.block(title) as block:
            self.leave(block, unless=condition)
            yield

    @contextmanager
    def counting(self, count: Size) -> Iterator[Register]:
        """Steps that run `count` times, and the number of the turn."""
        turn = self.variable("turn", 0)
        with self.block("loop", repeats=True) as loop:
            self.leave(loop, unless=less(turn, count))
            yield turn
            self.assign(turn, turn + 1)

    @contextmanager
    def aside(self) -> Iterator[list[Any]]:
        """Collects the steps that are added meanwhile, instead of running them at this point."""
        steps, self.steps = self.steps, []
        try:
            yield self.steps
        finally:
            self.steps = steps

    def is_fixed(self, view: View) -> bool:
        """Whether the steps being added are in a loop, and `view` is the same in every turn."""
        is_still = isinstance(view.offset, int)
        return bool(self.loops) and is_still and view.buffer in self.loops[-1].fixed

    @contextmanager
    def ahead_of_loop(self) -> Iterator[None]:
        """Launches that prepare something from views that are fixed, once. They must not fail."""
        with self.aside() as steps:
            yield
        self.loops[-1].preamble.extend(steps)

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """Launches that run only if a later step fails or is interrupted, the newest such first.

        They must not fail themselves, and their scratch lives until the program ends. They run at
        most once, so they cannot undo the turns of a loop one by one.
        """
        is_due = Register("is_due")
        with self.aside() as steps, self.when(is_due, "undo"):
            yield
        self.undo[:0] = steps
        self.undo_flags.append(is_due)
        self.assign(is_due, 1)
