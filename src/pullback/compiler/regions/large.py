"""The terms and sweeps for each primitive on tensors that registers do not hold."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from math import prod

from pullback.codegen import formulas
from pullback.compiler.regions import terms
from pullback.compiler.regions.draft import Array, Held
from pullback.compiler.regions.sweeping import SweepingDraft
from pullback.core.calls import Call
from pullback.core.spec import Spec
from pullback.ir.dtypes import DType, float32, float64, working
from pullback.ir.failures import Unsupported
from pullback.ir.formula import single
from pullback.ir.nest import COMBINERS
from pullback.ir.sweep import Affine, Apply, Position, Read, Scalar, Sweep, Term
from pullback.ir.views import Shape, View
from pullback.ops.elementwise.base import Elementwise
from pullback.ops.products.matmul import MATMUL
from pullback.ops.reductions.basic import Reduction, kept_shape
from pullback.ops.shapes.movement import BROADCAST, COPY
from pullback.ops.shapes.slicing import CONCAT
from pullback.ops.values.creation import IOTA

_LONGEST_NARROW_SUM = 1 << 12
"""A longer sum of float32 is taken in float64."""

_MOST_MULTIPLIED = 1 << 13
"""Register tiles are faster for a product of matrices with more terms than this."""


def translate(draft: SweepingDraft, call: Call, operands: Sequence[Held]) -> list[Held] | None:
    """The results of a call, or None if only registers can do it."""
    primitive, spec = call.primitive, call.results[0]
    if primitive is BROADCAST:
        return [draft.lazy(spec, _spread(draft, operands[0], spec.shape))]
    if primitive.is_view:
        return [_view(draft, call, operands[0], at) for at in range(len(call.results))]
    if primitive is COPY:
        return [draft.lazy(spec, draft.term(operands[0]))]
    if primitive is IOTA:
        return [draft.lazy(spec, terms.along(0, spec.shape))]
    if isinstance(primitive, Elementwise):
        formulas.check(single(primitive.name, tuple(x.dtype for x in call.operands), spec.dtype))
        spread = tuple(_spread(draft, operand, spec.shape) for operand in operands)
        return [draft.lazy(spec, Apply(primitive.name, spec.dtype, spread))]
    if isinstance(primitive, Reduction) and primitive.name in COMBINERS:
        return [_reduction(draft, call, operands[0])]
    if primitive is MATMUL:
        return [_product(draft, spec, *operands)]
    if primitive is CONCAT:
        return [_joined(draft, spec, operands, call.params["axis"])]
    return None


def _spread(draft: SweepingDraft, value: Held, shape: Shape) -> Term:
    if value.spec.size < prod(shape):
        draft.prepare_to_repeat(value)
    return terms.viewed(draft.term(value), value.spec.shape, lambda x: x.broadcast(shape))


def _view(draft: SweepingDraft, call: Call, source: Held, result: int) -> Held:
    def view(x: View) -> View | None:
        found = call.primitive.view(x, **call.params)
        return found if found is None or isinstance(found, View) else found[result]

    try:
        term = terms.viewed(draft.term(source), source.spec.shape, view)
    except Unsupported:
        term = terms.viewed(draft.read(draft.copy(source)), source.spec.shape, view)
    return draft.lazy(call.results[result], term)


def _joined(draft: SweepingDraft, spec: Spec, pieces: Sequence[Held], axis: int) -> Held:
    whole = draft.whole(Array(spec, is_written=True))
    for piece, stop in zip(pieces, accumulate(x.spec.shape[axis] for x in pieces), strict=True):
        size = piece.spec.shape[axis]
        narrow = partial(View.narrow, axis=axis, first=stop - size, count=size)
        part = terms.viewed(draft.read(whole), spec.shape, narrow)
        draft.assign(Held(piece.spec, draft.steps, term=part), piece)
    return whole


def _cast(term: Term, source: DType, dtype: DType) -> Term:
    return term if source == dtype else Apply("cast", dtype, (term,))


def _reduction(draft: SweepingDraft, call: Call, x: Held) -> Held:
    (spec,), kind, shape = call.results, call.primitive.name, x.spec.shape
    wide, term = working(spec.dtype), draft.term(x)
    if kind == "sum" and wide == float32 and x.spec.size > _LONGEST_NARROW_SUM * spec.size:
        wide = float64
    ends = draft.ends(term, shape) if kind == "sum" else {}
    if kind in ("max", "min"):
        ends = _ends_of_extreme(draft, term, shape, call.params["axes"])
    sweep = Sweep(shape, (), _cast(term, x.spec.dtype, wide), wide, None, kind, call.params["axes"])
    return _reduced(draft, spec, sweep, ends)


def _ends_of_extreme(draft: SweepingDraft, term: Term, shape: Shape, axes: Shape) -> terms.Ends:
    """Padding with some other number than zero matters to an extreme by its first element alone."""
    match term:
        case Apply("where", _, (Apply("less", _, (Position() as at, Scalar(count))), _, Scalar())):
            if (axis := terms.axis_of(at)) in axes and at == terms.along(axis, shape):
                last = draft.extreme("minimum", draft.integers.form(count), Affine(shape[axis] - 1))
                return {axis: draft.extreme("maximum", last, Affine(0)).plus(1)}
    return {}


def _product(draft: SweepingDraft, spec: Spec, a: Held, b: Held) -> Held:
    *batch, rows, columns = spec.shape
    shape, wide = (*batch, rows, a.spec.shape[-1], columns), working(spec.dtype)

    def factor(x: Held, view: Callable[[View], View]) -> Term:
        if x.spec.size < prod(shape):
            draft.prepare_to_repeat(x)
        term = terms.viewed(draft.term(x), x.spec.shape, lambda own: view(own).broadcast(shape))
        return _cast(term, spec.dtype, wide)

    left = factor(a, lambda x: x.restride((*x.shape, 1), (*x.strides, 0)))
    right = factor(b, lambda x: _with_unit_axis(x, x.ndim - 2))
    term: Term = Apply("multiply", wide, (left, right))
    if shape[-2] == 1:
        term = terms.viewed(term, shape, lambda x: x.reshape(spec.shape))
        return draft.lazy(spec, _cast(term, wide, spec.dtype))
    ends = draft.ends(term, shape)
    if not ends and min(rows, columns) > 1 and prod(shape) > _MOST_MULTIPLIED:
        raise Unsupported("a product of matrices has a faster kernel")
    sweep = Sweep(shape, (), term, wide, None, "sum", (len(shape) - 2,), is_product=True)
    return _reduced(draft, spec, sweep, ends)


def _with_unit_axis(x: View, axis: int) -> View:
    return x.restride(
        (*x.shape[:axis], 1, *x.shape[axis:]), (*x.strides[:axis], 0, *x.strides[axis:])
    )


def _reduced(draft: SweepingDraft, spec: Spec, sweep: Sweep, ends: terms.Ends) -> Held:
    """The result of a sweep that combines, and lacks only its extents and its target."""
    shape = kept_shape(sweep.shape, sweep.reduced)
    sweep = sweep._replace(extents=draft.extents(sweep.shape, ends))
    if spec.size == 1:
        (total,) = draft.sweep(sweep._replace(reduced=tuple(range(len(shape)))))
        if sweep.dtype != spec.dtype:
            (total,) = draft.add("map", [total], name="cast", dtype=spec.dtype)
        return draft.computed(spec, "pick", [total], picks=(0,), shape=spec.shape)
    target: Read = draft.read(draft.whole(Array(spec.like(shape, sweep.dtype), is_written=True)))
    draft.sweep(sweep._replace(target=target))
    ends = {axis: end for axis, end in ends.items() if axis not in sweep.reduced}
    term = terms.padded(target, ends, shape, sweep.dtype)
    term = terms.viewed(term, shape, lambda x: x.reshape(spec.shape))
    return draft.lazy(spec, _cast(term, sweep.dtype, spec.dtype))
