"""The steps that read and write parts of arrays, which may be large."""

from collections.abc import Sequence

from pullback.compiler.regions import is_small
from pullback.compiler.regions.draft import Draft, Held
from pullback.compiler.regions.operations import added
from pullback.core.calls import Call
from pullback.core.node import Op
from pullback.core.spec import Spec
from pullback.ir.dtypes import HALF
from pullback.ir.failures import Unsupported, out_of_range
from pullback.ir.views import Buffer, View
from pullback.ops.shapes.slicing import WRITE_SLICE

_MOST_SOUGHT, _PER_SEARCH = 16, 40


def part(draft: Draft, source: Held, spec: Spec, place: int, strides: Sequence[int]) -> Held:
    """A value inside `source`. A small one is loaded at once, so that later writes miss it."""
    held = Held(spec, draft.steps, None, place, source.array, tuple(strides))
    return draft.loaded(spec, place) if is_small(spec) else held


def _layout(source: Held) -> View:
    assert source.array is not None
    source.array.must_be_contiguous = True
    return View(Buffer(0), source.spec.dtype, source.spec.shape, source.strides)


def _place_of(draft: Draft, source: Held, view: View) -> int:
    skip = view.offset // view.dtype.itemsize
    return draft.add("view", [draft.place(source)], strides=view.strides, skip=skip)[0]


def viewed(draft: Draft, call: Call, source: Held) -> list[Held]:
    """The results of a view primitive on a value in memory."""
    views = call.primitive.view(_layout(source), **call.params)
    if views is None:
        raise Unsupported("a region does not copy a large tensor")
    return [
        part(draft, source, spec, _place_of(draft, source, view), view.strides)
        for spec, view in zip(
            call.results, [views] if isinstance(views, View) else views, strict=True
        )
    ]


def _located(draft: Draft, x: Spec, indices: Sequence[Held]) -> list[int]:
    error = draft.error(out_of_range(x.shape[: len(indices)]))
    return [draft.located(*pair, error) for pair in zip(indices, x.shape, strict=False)]


def gathered(draft: Draft, spec: Spec, source: Held, indices: Sequence[Held]) -> Held:
    operands = [draft.place(source), *_located(draft, source.spec, indices)]
    if indices[0].spec.ndim or is_small(spec):
        draft.charge(3, spec)
        return draft.computed(spec, "gather", operands, shape=spec.shape)
    return part(draft, source, spec, draft.add("row", operands)[0], source.strides[len(indices) :])


def searched(draft: Draft, call: Call, ordered: Held, values: Held) -> Held:
    """`searchsorted` for a few values in one vector."""
    (spec,), is_right = call.results, call.params["side"] == "right"
    if ordered.spec.ndim > 1 or spec.size > _MOST_SOUGHT:
        raise Unsupported("many searches are faster side by side")
    length = draft.size(ordered.spec.size, spec)
    draft.charge(_PER_SEARCH * spec.size)
    operands = [draft.place(ordered), draft.tensor(values), length]
    return draft.computed(spec, "search", operands, is_right=is_right)


def write(draft: Draft, op: Op, target: Held, values: Held, indices: Sequence[Held]) -> None:
    """Does a `write_slice` or a `scatter` in place."""
    call, adds = op.call, op.call.params.get("mode") == "add"
    if call.primitive is WRITE_SLICE:
        place = _place_of(draft, target, _layout(target).slice(call.params["bounds"]))
        if adds:
            values = added(draft, op, part(draft, target, values.spec, place, ()), values)
        draft.store(place, values)
        return
    if adds and target.spec.dtype in HALF and indices[0].spec.size > 1:
        raise Unsupported("sums in half precision are rounded only at their end")
    operands = [draft.place(target), draft.tensor(values), *_located(draft, target.spec, indices)]
    draft.add("scatter", operands, results=0, adds=adds)
    draft.charge(3 + 4 * adds, values.spec)
