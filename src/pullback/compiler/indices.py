"""Where along an axis a tensor is read, as a function of the loops of a nest."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

from pullback.ir.nest import Terms
from pullback.ir.views import Shape, row_major


class Index(NamedTuple):
    """`offset`, plus each loop's counter times its stride, plus each term."""

    offset: int
    strides: Shape
    terms: Terms = ()

    def affine(self, factor: int, shift: int) -> "Index":
        """`factor * self + shift`."""
        if factor == 1:
            return Index(self.offset + shift, self.strides, self.terms)
        strides = tuple([factor * stride for stride in self.strides])
        terms = tuple([(register, factor * each) for register, each in self.terms])
        return Index(factor * self.offset + shift, strides, terms)

    def bounds(self, loops: Shape) -> tuple[int, int]:
        """The least and the greatest value, if every term is a test."""
        spans = [stride * (size - 1) for stride, size in zip(self.strides, loops, strict=True)]
        spans += [factor for _, factor in self.terms]
        least = self.offset + sum(span for span in spans if span < 0)
        return least, least + sum(map(abs, spans))


Indices: TypeAlias = tuple[Index, ...]
"""An index for each axis of a tensor."""


class CutLoop(Exception):
    """An index would be affine if this loop were two, of which the inner has `size` turns."""

    def __init__(self, loop: int, size: int) -> None:
        self.loop, self.size = loop, size


def fixed(offset: int, loops: Shape) -> Index:
    return Index(offset, (0,) * len(loops))


def flattened(indices: Sequence[Index], factors: Sequence[int], loops: Shape) -> Index:
    """The sum of the indices times their factors."""
    offset, strides, terms = 0, [0] * len(loops), []
    for index, factor in zip(indices, factors, strict=True):
        if factor:
            offset += factor * index.offset
            for loop, stride in enumerate(index.strides):
                strides[loop] += factor * stride
            terms += [(register, factor * each) for register, each in index.terms]
    return Index(offset, tuple(strides), tuple(terms))


def broadcast_from(indices: Indices, shape: Shape, loops: Shape) -> Indices:
    """The indices of the element of `shape` that broadcasting brings to `indices`."""
    indices = indices[len(indices) - len(shape) :]
    if 1 not in shape:
        return indices
    zero = fixed(0, loops)
    return tuple([zero if size == 1 else index for index, size in zip(indices, shape, strict=True)])


def reshaped_from(indices: Indices, shape: Shape, source: Shape, loops: Shape) -> Indices | None:
    """The indices into `source` of an element of `shape`, or None if they would take division."""
    found = [fixed(0, loops)] * len(source)
    for ours, theirs in _matching_runs(shape, source):
        sizes = tuple(shape[axis] for axis in ours)
        flat = flattened([indices[axis] for axis in ours], row_major(sizes), loops)
        digits = _digits(flat, tuple(source[axis] for axis in theirs), loops)
        if digits is None:
            return None
        for axis, digit in zip(theirs, digits, strict=True):
            found[axis] = digit
    return tuple(found)


def _matching_runs(first: Shape, second: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold as many elements in each shape. Size 1 is left out."""
    ours, theirs = ([at for at, size in enumerate(shape) if size > 1] for shape in (first, second))
    while ours:
        left, right = [ours.pop(0)], [theirs.pop(0)]
        while excess := prod(first[at] for at in left) - prod(second[at] for at in right):
            if excess > 0:
                right.append(theirs.pop(0))
            else:
                left.append(ours.pop(0))
        yield left, right


def _digits(flat: Index, sizes: Shape, loops: Shape) -> list[Index] | None:
    """`flat` as a row-major position in `sizes`, if no digit ever carries into the next."""
    if len(sizes) == 1:
        return [flat]
    if flat.terms or min(flat.strides) < 0:
        return None
    place = prod(sizes[1:])
    for loop, (stride, turns) in enumerate(zip(flat.strides, loops, strict=True)):
        if 0 < stride < place < stride * turns and not (place % stride or stride * turns % place):
            raise CutLoop(loop, place // stride)
    high = Index(flat.offset // place, tuple([stride // place for stride in flat.strides]))
    low = Index(flat.offset % place, tuple([stride % place for stride in flat.strides]))
    rest = _digits(low, sizes[1:], loops) if low.bounds(loops)[1] < place else None
    return rest and [high, *rest]
