"""Buffers and strided views of them: all that a kernel's launcher knows about its operands."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, zip_longest
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from pullback.ir.dtypes import UNSIGNED_OF_SIZE, DType
from pullback.ir.sizes import Register, Size

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution

Shape: TypeAlias = tuple[int, ...]
Bounds: TypeAlias = tuple[tuple[int, int, int], ...]
"""For each axis: the first index, the number of elements, and the step between them."""


_FIELDS = attrgetter("buffer", "dtype", "shape", "strides", "offset")


class Buffer:
    """A program's argument at `position`, a constant that holds `data`, or else scratch.

    Scratch can be given a `home` even after steps have used it: it then lies at that view's
    address, which may move from one turn of a loop to the next.
    """

    __slots__ = ("data", "home", "layout", "nbytes", "position")
    grows = False

    def __init__(self, nbytes: int, position: int | None = None, data: Any = None) -> None:
        self.nbytes, self.position, self.data = nbytes, position, data
        self.home: View | None = None
        self.layout: View | None = None
        """For an argument with strides of its own: all of it."""

    @property
    def is_scratch(self) -> bool:
        is_placed = self.position is not None or self.home is not None
        return not (is_placed or self.grows) and self.data is None

    def substituted(self, substitute: Substitution) -> Buffer:
        """A stack stays the same object, by which a caller finds its memory."""
        if self.grows:
            return self
        buffer = Buffer(substitute(self.nbytes), self.position, self.data)
        buffer.home = substitute(self.home)
        if self.layout is not None:
            buffer.layout = View(buffer, *substitute(_FIELDS(self.layout)[1:]))
        return buffer


class Stack(Buffer):
    """A buffer that has no memory until a step reserves some, and the number of `rows` in it.

    Rows that are stacks lie end to end in `inner`, and it holds their starts and lengths.
    """

    __slots__ = ("inner", "rows")
    grows = True

    def __init__(self) -> None:
        super().__init__(0)
        self.rows = Register("rows")
        self.inner: View | None = None


def row_major(shape: Shape) -> Shape:
    """The strides of a contiguous array."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


class View:
    """An array inside a buffer. The offset is in bytes, and the strides are in elements.

    The offset may be an expression, such as that of the row which a loop has reached.
    It is a value that never changes. A frozen dataclass would take five times as long to make.
    """

    __slots__ = ("buffer", "dtype", "offset", "shape", "strides")

    def __init__(
        self, buffer: Buffer, dtype: DType, shape: Shape, strides: Shape, offset: Size = 0
    ) -> None:
        self.buffer, self.dtype, self.offset = buffer, dtype, offset
        self.shape, self.strides = shape, strides

    def __eq__(self, other: object) -> bool:
        return isinstance(other, View) and _FIELDS(self) == _FIELDS(other)

    def __hash__(self) -> int:
        return hash((self.buffer, self.shape, self.strides, self.offset))

    def __repr__(self) -> str:
        return f"View{_FIELDS(self)}"

    def substituted(self, substitute: Substitution) -> View:
        return View(*map(substitute, _FIELDS(self)))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_contiguous(self) -> bool:
        compact = row_major(self.shape)
        if self.strides == compact or self.size == 0:
            return True
        steps = zip(self.shape, self.strides, compact, strict=True)
        return all(size == 1 or got == wanted for size, got, wanted in steps)

    @property
    def fills_buffer(self) -> bool:
        """Whether it is all of its buffer, in order."""
        is_whole = self.size * self.dtype.itemsize == self.buffer.nbytes
        return is_whole and self.is_contiguous and not self.buffer.grows

    @property
    def distinct_size(self) -> int:
        """The number of elements, without those that broadcasting repeats."""
        return prod(compress(self.shape, self.strides))

    def settled(self) -> View:
        """The same elements, in the buffer that really holds them: one that has no home."""
        home = self.buffer.home
        if home is None:
            return self
        offset = home.offset + self.offset
        return View(home.buffer, self.dtype, self.shape, self.strides, offset).settled()

    def restride(self, shape: Sequence[int], strides: Sequence[int], skip: Size = 0) -> View:
        """Another view that starts `skip` elements further on."""
        offset = self.offset + skip * self.dtype.itemsize
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), offset)

    def reinterpret(self, dtype: DType) -> View:
        """The same address, shape and strides, for elements of another dtype."""
        return View(self.buffer, dtype, self.shape, self.strides, self.offset)

    def as_bits(self) -> View:
        """The same memory as unsigned integers, so that kernels which only move it are shared."""
        return self.reinterpret(UNSIGNED_OF_SIZE.get(self.dtype.itemsize, self.dtype))

    def transpose(self, order: Sequence[int]) -> View:
        return self.restride([self.shape[at] for at in order], [self.strides[at] for at in order])

    def swapped(self) -> View:
        """Each matrix transposed."""
        return self.transpose([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def distinct(self) -> View:
        """Without the matrices that broadcasting repeats."""
        axes = zip(self.shape[:-2], self.strides, strict=False)
        batch = [size if stride else 1 for size, stride in axes]
        return self.restride([*batch, *self.shape[-2:]], self.strides)

    def broadcast(self, shape: Shape) -> View:
        kept = [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return self.restride(shape, [0] * (len(shape) - self.ndim) + kept)

    def slice(self, bounds: Bounds) -> View:
        axes = list(zip(bounds, self.strides, strict=True))
        return self.restride(
            [count for _, count, _ in bounds],
            [step * stride for (_, _, step), stride in axes],
            sum(first * stride for (first, _, _), stride in axes),
        )

    def row(self, index: Size) -> View:
        """What lies at `index` of the first axis."""
        return self.restride(self.shape[1:], self.strides[1:], index * self.strides[0])

    def narrow(self, axis: int, first: Size, count: int) -> View:
        """`count` elements along one axis."""
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self.restride(shape, self.strides, first * self.strides[axis])

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None if that takes a copy."""
        if self.is_contiguous:
            return self.restride(shape, row_major(shape))
        runs, (steps,) = merge_axes(self.shape, [self.strides])
        strides, run, used = [], len(runs) - 1, 1
        for size in reversed(shape):
            if used == runs[run] and size > 1:
                run, used = run - 1, 1
            if runs[run] % (used * size):
                return None
            strides.append(steps[run] * used)
            used *= size
        return self.restride(shape, strides[::-1])


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that all of `shapes` broadcast to, given that they do."""
    axes = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple([next((size for size in sizes if size != 1), 1) for sizes in axes])[::-1]


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes (at least one) that walk several arrays in the same order as `shape` does."""
    sizes: list[int] = []
    columns: list[Shape] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        column = tuple(steps[axis] for steps in strides)
        if sizes and columns[-1] == tuple(step * size for step in column):
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    if not sizes:
        return (1,), [(0,)] * len(strides)
    return tuple(sizes), list(zip(*columns, strict=True))
