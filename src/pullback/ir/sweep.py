"""A sweep: the loops, inside a region, that compute and store a tensor too large for registers.

A *term* says what one element is, given the indices of the loops. It names the region's scalars and
places by their numbers, so its addresses and the loops' extents may differ at each run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from pullback.ir.dtypes import DType
from pullback.ir.views import Shape


class Affine(NamedTuple):
    """A constant, plus each of some int64 scalars times its factor."""

    constant: int
    factors: tuple[tuple[int, int], ...] = ()

    def plus(self, other: Affine | int, times: int = 1) -> Affine:
        other = other if isinstance(other, Affine) else Affine(other)
        factors = dict(self.factors)
        for number, factor in other.factors:
            factors[number] = factors.get(number, 0) + times * factor
        kept = sorted(pair for pair in factors.items() if pair[1])
        return Affine(self.constant + times * other.constant, tuple(kept))


ZERO = Affine(0)


class Position(NamedTuple):
    """The int64 that is `offset`, plus each loop's index times its stride."""

    offset: Affine
    strides: Shape


class Scalar(NamedTuple):
    number: int


class Read(NamedTuple):
    """The element at a position from a place, and further on by each lookup times its stride."""

    place: int
    at: Position
    lookups: tuple[tuple[Term, int], ...] = ()


class Apply(NamedTuple):
    """An elementwise primitive."""

    name: str
    dtype: DType
    operands: tuple[Term, ...]


class Locate(NamedTuple):
    """An index into an axis of `size`, counted from 0 up. One out of range fails with `error`."""

    operand: Term
    size: int
    error: int


class Within(NamedTuple):
    """`operand` where `at < stop`. Elsewhere it is zero, and `operand` must not be computed."""

    operand: Term
    at: Position
    stop: Affine
    dtype: DType


Term: TypeAlias = Position | Scalar | Read | Apply | Locate | Within


class Sweep(NamedTuple):
    """Stores `value` in `target`, for all indices below `extents`, which are at most `shape`.

    With `combine`, a name in `COMBINERS`, the values along the axes in `reduced` make one, in an
    order that depends on the sizes alone. With no target, that one is the step's result.
    """

    shape: Shape
    extents: tuple[Affine, ...]
    value: Term
    dtype: DType
    target: Read | None
    combine: str | None = None
    reduced: Shape = ()
    is_product: bool = False
    """Whether it sums products, and may round each only with its sum."""


def operands_of(term: Term) -> tuple[Term, ...]:
    if isinstance(term, Apply):
        return term.operands
    if isinstance(term, Read):
        return tuple(index for index, _ in term.lookups)
    return (term.operand,) if isinstance(term, Locate | Within) else ()


def terms_in(term: Term) -> Iterator[Term]:
    """`term` and all that it is made of, as often as each occurs."""
    yield term
    for operand in operands_of(term):
        yield from terms_in(operand)


def positions_in(term: Term) -> Iterator[Position]:
    for each in terms_in(term):
        if isinstance(each, Position | Read | Within):
            yield each if isinstance(each, Position) else each.at


def rewritten(term: Term, change: Callable[[Term], Term]) -> Term:
    """`term`, with `change` made to each of its parts, the innermost first."""
    if isinstance(term, Apply):
        term = term._replace(operands=tuple(rewritten(x, change) for x in term.operands))
    elif isinstance(term, Read):
        term = term._replace(lookups=tuple((rewritten(x, change), by) for x, by in term.lookups))
    elif isinstance(term, Locate | Within):
        term = term._replace(operand=rewritten(term.operand, change))
    return change(term)


def moved(term: Term, move: Callable[[Position], Position]) -> Term:
    """`term` for other loops, given what each position is in those."""

    def change(each: Term) -> Term:
        if isinstance(each, Read | Within):
            return each._replace(at=move(each.at))
        return move(each) if isinstance(each, Position) else each

    return rewritten(term, change)


def scalars_of(sweep: Sweep) -> list[int]:
    """The numbers of the scalars that a sweep reads."""
    roots = [sweep.value] if sweep.target is None else [sweep.value, sweep.target]
    every = [term for root in roots for term in terms_in(root)]
    forms = [*sweep.extents, *(at.offset for root in roots for at in positions_in(root))]
    forms += [term.stop for term in every if isinstance(term, Within)]
    numbers = [term.number for term in every if isinstance(term, Scalar)]
    return numbers + [number for form in forms for number, _ in form.factors]
