"""Views of the terms of `ir/sweep.py`, and what can be told from a term alone."""

from collections.abc import Callable, Sequence
from math import gcd

from pullback.codegen import formulas
from pullback.ir.dtypes import DType, uint8
from pullback.ir.failures import Unsupported
from pullback.ir.sweep import (
    ZERO,
    Affine,
    Apply,
    Position,
    Read,
    Term,
    Within,
    moved,
    terms_in,
)
from pullback.ir.views import Buffer, Shape, View

_ZERO_WITH_FIRST = frozenset(
    {"chain", "chain_divide", "divide", "negative", "cast", "conj", "real", "imag", "copy"}
)

Ends = dict[int, Affine]
"""For some axes, the index from which on a value is padding."""


def position(offset: Affine, shape: Shape, strides: Sequence[int]) -> Position:
    """Axes of size 1 get no stride, so that equal positions compare equal."""
    pairs = zip(shape, strides, strict=True)
    return Position(offset, tuple(stride if size > 1 else 0 for size, stride in pairs))


def along(axis: int, shape: Shape) -> Position:
    """The index of one axis."""
    return position(ZERO, shape, [int(at == axis) for at in range(len(shape))])


def viewed(term: Term, shape: Shape, view: Callable[[View], View | None]) -> Term:
    """`term` as a view of its tensor sees it. Raises `Unsupported` if that takes a copy."""

    def move(at: Position) -> Position:
        found = view(View(Buffer(0), uint8, shape, at.strides))
        if found is None:
            raise Unsupported("these strides cannot be reshaped")
        assert isinstance(found.offset, int)
        return position(at.offset.plus(found.offset), found.shape, found.strides)

    return moved(term, move)


def windowed(term: Term, starts: Sequence[Affine], steps: Shape, shape: Shape) -> Term:
    """`term` for a part of `shape` elements, which begins at `starts`."""

    def move(at: Position) -> Position:
        offset = at.offset
        for start, stride in zip(starts, at.strides, strict=True):
            offset = offset.plus(start, stride)
        return position(offset, shape, [x * y for x, y in zip(at.strides, steps, strict=True)])

    return moved(term, move)


def padded(term: Term, ends: Ends, shape: Shape, dtype: DType) -> Term:
    for axis, end in ends.items():
        term = Within(term, along(axis, shape), end, dtype)
    return term


def is_padded(term: Term) -> bool:
    return any(isinstance(each, Within) for each in terms_in(term))


def axis_of(at: Position) -> int | None:
    """The axis whose index a position is, but for its offset."""
    return at.strides.index(1) if sum(map(abs, at.strides)) == 1 and 1 in at.strides else None


def ends_of(term: Term, extreme: Callable[[str, Affine, Affine], Affine]) -> Ends:
    """Where `term` is certain to be zero. In a product, padding counts as a zero that absorbs."""
    if isinstance(term, Within):
        ends, axis = ends_of(term.operand, extreme), axis_of(term.at)
        if axis is not None:
            own = term.stop.plus(term.at.offset, -1)
            ends[axis] = extreme("minimum", own, ends.get(axis, own))
        return ends
    if not isinstance(term, Apply):
        return {}
    if term.name in _ZERO_WITH_FIRST:
        return ends_of(term.operands[0], extreme)
    if term.name not in ("multiply", "add", "subtract", "where"):
        return {}
    x, y = (ends_of(operand, extreme) for operand in term.operands[-2:])
    name = "minimum" if term.name == "multiply" else "maximum"
    both = {axis: extreme(name, x[axis], y[axis]) for axis in x if axis in y}
    return x | y | both if term.name == "multiply" else both


def work_of(term: Term) -> int:
    """Roughly the arithmetic for one element, in additions."""
    names = [each.name for each in set(terms_in(term)) if isinstance(each, Apply)]
    return sum(map(formulas.instruction_cost, names))


def survives(read: Read, target: Read, shape: Shape) -> bool:
    """Whether a sweep into `target` reads each element of `read` before it is overwritten."""
    apart = read.at.offset.plus(target.at.offset, -1)
    is_parallel = read.place == target.place and read.at.strides == target.at.strides
    if not is_parallel or apart.factors or read.lookups or target.lookups:
        return False
    distance, strides = apart.constant, [stride for stride in read.at.strides if stride]
    reach = sum((size - 1) * abs(x) for size, x in zip(shape, read.at.strides, strict=True))
    if not distance or abs(distance) > reach or distance % gcd(*strides):
        return True
    return len(strides) == 1 and distance * strides[0] > 0
