"""The steps that read and write windows, rows and looked-up elements by their terms."""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.compiler.regions import terms
from pullback.compiler.regions.draft import Draft, Held
from pullback.compiler.regions.operations import added
from pullback.compiler.regions.sweeping import SweepingDraft
from pullback.core.calls import Call
from pullback.core.node import Op
from pullback.core.spec import Spec
from pullback.ir.dtypes import int64, scatter_total
from pullback.ir.failures import Unsupported, out_of_range
from pullback.ir.sweep import ZERO, Affine, Locate, Read, Term, moved
from pullback.ir.views import Bounds
from pullback.ops.indexing.windows import by_axis, place_of

_PER_SCATTERED = 3


class _Window(NamedTuple):
    """A part of a tensor, which is known to be in range. It has the tensor's number of axes."""

    starts: list[Affine]
    bounds: Bounds
    ends: terms.Ends

    def of(self, term: Term, spec: Spec) -> Term:
        """The elements of the part, in the shape of `spec`, which may lack some axes of size 1."""
        _, shape, steps = zip(*self.bounds, strict=True)
        term = terms.windowed(term, self.starts, steps, shape)
        return terms.viewed(term, shape, lambda x: x.reshape(spec.shape))


def _window(draft: Draft, call: Call, scalars: Sequence[Held]) -> _Window:
    """The part that a window, a slice, or a gather or a scatter of one row names."""
    x, (bounds, moves) = call.operands[0], place_of(call)
    found = _Window([Affine(first) for first, _, _ in bounds], bounds, {})
    for axis, move, (start, *length) in by_axis(moves, scalars):
        (_, most, step), size = bounds[axis], x.shape[axis]
        error = draft.error(out_of_range((size,)))
        if move == "index":
            found.starts[axis] = draft.integers.form(draft.located(start, size, error))
            continue
        end = Affine(most)
        if length and (end := draft.extreme("minimum", draft.form(length[0]), end)) != Affine(most):
            found.ends[axis] = end
        first = found.starts[axis] = draft.form(start)
        low, high = [first, first.plus(end.plus(-1), step)][:: 1 if step > 0 else -1]
        is_ordered = draft.integers.is_ordered
        if not (is_ordered(ZERO, low) and is_ordered(high, Affine(size), 1)):
            operands = [draft.integer(first), draft.integer(end)]
            (safe,) = draft.add("span", operands, step=step, size=size, error=error)
            draft.charge(12)
            if draft.has_lanes:
                found.starts[axis] = draft.integers.form(safe)
    return found


def read(draft: Draft, call: Call, source: Held, scalars: Sequence[Held]) -> Held:
    window, spec = _window(draft, call, scalars), call.results[0]
    if isinstance(draft, SweepingDraft):
        term = window.of(draft.term(source), spec)
        return draft.lazy(spec, terms.padded(term, window.ends, spec.shape, spec.dtype))
    return draft.loaded(spec, _place(draft, window, source, spec))


def _place(draft: Draft, window: _Window, whole: Held, spec: Spec) -> int:
    if window.ends:
        raise Unsupported("registers cannot hold a slice of varying length")
    part = window.of(draft.read(whole), spec)
    assert isinstance(part, Read)
    if 1 not in part.at.strides:  # The elements are moved one by one.
        draft.charge(_PER_SCATTERED * spec.size)
    return draft.place_of(part)


def write(draft: Draft, op: Op, target: Held, values: Held, scalars: Sequence[Held]) -> None:
    """Writes a window, a slice or one row in place."""
    window, spec = _window(draft, op.call, scalars), values.spec
    adds = op.call.params.get("mode") == "add"
    if isinstance(draft, SweepingDraft) and (window.ends or not draft.is_in_registers(values)):
        part = window.of(draft.read(target), spec)
        assert isinstance(part, Read)
        draft.write(part, spec, draft.term(values), window.ends, adds)
        return
    place = _place(draft, window, target, spec)
    draft.store(place, added(draft, op, draft.loaded(spec, place), values) if adds else values)


def pad(draft: Draft, call: Call, x: Held, count: Held) -> Held:
    if not isinstance(draft, SweepingDraft):
        raise Unsupported("registers cannot hold a slice of varying length")
    axis, shape = call.params["axis"], x.spec.shape
    end = draft.extreme("minimum", draft.form(count), Affine(shape[axis]))
    return draft.lazy(x.spec, terms.padded(draft.term(x), {axis: end}, shape, x.spec.dtype))


def _looked_up(draft: SweepingDraft, table: Held, indices: Sequence[Held]) -> Read:
    """The elements that index arrays pick. All of those are checked now, read or not."""
    count, spec = len(indices), indices[0].spec.like(dtype=int64)
    rest, error = table.spec.shape[count:], draft.error(out_of_range(table.spec.shape[:count]))
    draft.place(table)
    place, at, _ = draft.read(table)
    lookups = []
    for index, size, stride in zip(indices, table.spec.shape, at.strides, strict=False):
        term = draft.term(index)
        term = draft.stored(spec, Locate(term, size, error), draft.ends(term, spec.shape))
        term = moved(term, lambda x: x._replace(strides=x.strides + (0,) * len(rest)))
        lookups.append((term, stride))
    return Read(place, at._replace(strides=(0,) * spec.ndim + at.strides[count:]), tuple(lookups))


def gathered(draft: SweepingDraft, spec: Spec, table: Held, indices: Sequence[Held]) -> Held:
    return draft.lazy(spec, _looked_up(draft, table, indices))


def scatter(
    draft: SweepingDraft, op: Op, table: Held, values: Held, indices: Sequence[Held]
) -> None:
    spec, adds, term = values.spec, op.call.params["mode"] == "add", draft.term(values)
    rows = table.spec.size * indices[0].spec.size // spec.size
    ends = draft.ends(term, spec.shape) if adds else {}
    if adds and not ends and scatter_total(spec.dtype, indices[0].spec.size, rows) != spec.dtype:
        raise Unsupported("these sums are rounded only at their end")
    draft.write(_looked_up(draft, table, indices), spec, term, ends, adds)
