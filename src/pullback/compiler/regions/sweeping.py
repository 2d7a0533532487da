"""A draft that holds larger tensors too, as terms, and computes them in sweeps when it must.

A term is computed by whatever reads it, so a statement on slices is one pass with no temporaries.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

from pullback.compiler.regions import terms
from pullback.compiler.regions.draft import Array, Draft, Held
from pullback.compiler.regions.terms import Ends
from pullback.core.spec import Spec
from pullback.ir.dtypes import COMPLEX
from pullback.ir.failures import Unsupported
from pullback.ir.sweep import (
    Affine,
    Apply,
    Read,
    Scalar,
    Sweep,
    Term,
    Within,
    rewritten,
    terms_in,
)
from pullback.ir.views import Shape

_MOST_IN_REGISTERS = 16

_MOST_SWEPT = 1 << 17
"""A larger sweep is better shared among threads, unless it may be mostly padding."""

_WORK_OF_AN_ELEMENT = 16
"""Toward that limit an element counts once more for each so many additions."""

_COMPLEX_WEIGHT = 16
"""And a complex one counts this many times, since a nest takes twice as many in each vector."""

_FEWEST_FUSED = 1 << 14
"""Nests spare a loop most of its copies and fills, which pays from here on if it has no windows."""

_MOST_TERMS = 200
_MOST_RECOMPUTED = 3
_PER_TERM, _PER_LOOP = 3, 8


class SweepingDraft(Draft):
    def __init__(self, *, has_windows: bool) -> None:
        super().__init__()
        self._has_windows = has_windows

    def fits(self, spec: Spec) -> bool:
        return 0 < spec.size <= _MOST_IN_REGISTERS

    def is_in_registers(self, value: Held) -> bool:
        return self.fits(value.spec) and value.term is None

    def lazy(self, spec: Spec, term: Term) -> Held:
        """A value with these elements. A small one is computed at once."""
        value = Held(spec, self.steps, term=term)
        if self.fits(spec) and not terms.is_padded(term):
            return self.in_registers(spec, self.tensor(value))
        if sum(1 for _ in terms_in(term)) > _MOST_TERMS:
            self.settle(value)
        return value

    def term(self, value: Held) -> Term:
        if value.term is not None:
            return value.term
        if value.spec.size > 1:
            return self.read(value)
        return Scalar(self.tensor(value))

    def zero(self, spec: Spec) -> Term:
        return Scalar(self.add("literal", [], number=0, dtype=spec.dtype)[0])

    def ends(self, term: Term, shape: Shape) -> Ends:
        found = terms.ends_of(term, self.extreme)
        return {at: self.extreme("minimum", end, Affine(shape[at])) for at, end in found.items()}

    def tensor(self, value: Held) -> int:
        if value.tensor is None and value.term is not None:
            self.place(value)
        return super().tensor(value)

    def place(self, value: Held) -> int:
        term = value.term
        if term is None or value.place is not None:
            return super().place(value)
        with self.inside(value.steps):
            if isinstance(term, Read) and not term.lookups:
                value.place, value.strides = self.place_of(term), term.at.strides
                value.array = self.array_at[term.place]
            else:
                value.become(self.copy(value))
        assert value.place is not None
        return value.place

    def row(self, sequence: Held, index: int, spec: Spec) -> Held:
        if self.fits(spec):
            return super().row(sequence, index, spec)
        place, at, _ = self.read(sequence)
        offset = at.offset.plus(self.integers.form(index), sequence.strides[0])
        return self.lazy(spec, Read(place, terms.position(offset, spec.shape, at.strides[1:])))

    def assign(self, target: Held, value: Held) -> None:
        if value.tensor is not None or self.is_in_registers(value):
            self.store(self.place(target), value)
            return
        spec, read, term = value.spec, self.read(target), self.term(value)
        if ends := self.ends(term, spec.shape):
            if self._overlaps(term, read, spec.shape, may_coincide=False):
                term = self.stored(spec, term, ends)
            self.write(read, spec, self.zero(spec), {})
        self.write(read, spec, term, ends)

    def write(self, target: Read, spec: Spec, term: Term, ends: Ends, adds: bool = False) -> None:
        """Stores or adds the elements before `ends`, as if all were read before any is written."""
        if self._overlaps(term, target, spec.shape):
            term = self.stored(spec, term, ends)
        if adds:
            term = Apply("add", spec.dtype, (target, term))
        if term != target:
            self.sweep(Sweep(spec.shape, self.extents(spec.shape, ends), term, spec.dtype, target))

    def _overlaps(self, term: Term, target: Read, shape: Shape, may_coincide: bool = True) -> bool:
        array = self.array_at[target.place]
        return any(
            not (may_coincide and terms.survives(each, target, shape))
            for each in terms_in(term)
            if isinstance(each, Read) and self.array_at[each.place] is array
        )

    def stored(self, spec: Spec, term: Term, ends: Ends) -> Term:
        """The elements before `ends`, computed now into memory of their own."""
        target = self.read(self.whole(Array(spec, is_written=True)))
        self.write(target, spec, term, ends)
        return terms.padded(target, ends, spec.shape, spec.dtype)

    def settle(self, value: Held) -> None:
        """Computes a value now, so that it reads no other memory from here on."""
        term = self.term(value)
        if ends := self.ends(term, value.spec.shape):
            value.become(Held(value.spec, self.steps, term=self.stored(value.spec, term, ends)))
        else:
            value.become(self.copy(value))

    def prepare_to_repeat(self, value: Held) -> None:
        if value.term is None or not terms.work_of(value.term):
            return
        # All of a value whose padding is not zero would be computed, not just what is wanted.
        if not terms.is_padded(value.term) or self.ends(value.term, value.spec.shape):
            self.settle(value)

    def prepare_to_share(self, value: Held) -> None:
        if value.term is not None and terms.work_of(value.term) > _MOST_RECOMPUTED:
            self.prepare_to_repeat(value)

    def set_apart(self, table: Held, readers: Collection[Held]) -> Held:
        own, size = replace(table), sum(reader.spec.size for reader in readers)
        if size <= table.spec.size and table not in readers:
            for reader in readers:
                self.settle(reader)
            return own
        old = self.copy(table)

        def rebased(term: Term) -> Term:
            is_moved = isinstance(term, Read) and term.place == own.place
            return term._replace(place=self.read(old).place) if is_moved else term  # type: ignore[call-arg]

        for reader in readers:
            term = reader.term and rewritten(reader.term, rebased)
            reader.become(Held(reader.spec, self.steps, term=term) if term else old)
        return own

    def extents(self, shape: Shape, ends: Ends) -> tuple[Affine, ...]:
        return tuple(ends.get(axis, Affine(size)) for axis, size in enumerate(shape))

    def _suits_nest(self, sweep: Sweep) -> bool:
        if any(extent.factors for extent in sweep.extents):
            return False
        size, work = prod(sweep.shape), terms.work_of(sweep.value)
        is_copy_in_loop = not (work or sweep.reduced or self.steps is self._outermost)
        if is_copy_in_loop and not self._has_windows:
            return size >= _FEWEST_FUSED
        weight = _COMPLEX_WEIGHT if sweep.dtype in COMPLEX else 1
        return size * weight * (1 + work // _WORK_OF_AN_ELEMENT) > _MOST_SWEPT

    def sweep(self, sweep: Sweep) -> Sequence[int]:
        """Adds a sweep, without the tests that all of its elements pass."""

        def unguarded(term: Term) -> Term:
            if not isinstance(term, Within):
                return term
            axis = terms.axis_of(term.at)
            if axis is None:
                last = term.at.offset.plus(1)
            else:
                last = term.at.offset.plus(sweep.extents[axis])
            is_simple = axis is not None or not any(term.at.strides)
            return term.operand if is_simple and self.integers.is_ordered(last, term.stop) else term

        if self._suits_nest(sweep):
            raise Unsupported("a nest would do this faster")
        sweep = sweep._replace(value=rewritten(sweep.value, unguarded))
        copies = 6 if sweep.reduced else 2
        each = terms.work_of(sweep.value) + _PER_TERM * len(set(terms_in(sweep.value)))
        self.charge(copies * each // 2 + _PER_LOOP * (2 + len(sweep.shape)))
        return self.add("sweep", [], results=int(sweep.target is None), sweep=sweep)
