"""The stacks of loops inside a region, which cannot grow while its function runs.

So the steps of such a loop must have a known bound. If the region's own loop stacks that stack in
turn, each of its steps has room for so many rows, and they are written where they will stay.
"""

from dataclasses import dataclass

from pullback.compiler.regions import terms
from pullback.compiler.regions.draft import Array, Draft, Held
from pullback.core.spec import Spec, StackSpec
from pullback.ir.dtypes import bool_, int64
from pullback.ir.failures import Unsupported
from pullback.ir.sweep import ZERO, Affine, Within

_MOST_BYTES = 1 << 28
"""The most steps may be far more than are taken, so a larger stack is left to grow."""


@dataclass(eq=False)
class InnerStack(Held):
    """A stack whose rows past `length` count as zero."""

    length: Affine = ZERO


@dataclass(eq=False)
class Slot(Held):
    """Row `turn` of a stack of stacks. Its place holds where that row starts, and its length."""

    turn: int = 0


def slot(draft: Draft, stack: Held, turn: int, spec: Spec) -> Slot:
    (place,) = draft.add("row", [draft.place(stack), turn])
    return Slot(spec, draft.steps, None, place, stack.array, turn=turn)


def _at(draft: Draft, spec: Spec, rows: Held, start: int, length: Affine) -> InnerStack:
    (place,) = draft.add(
        "view", [draft.place(rows)], strides=(rows.strides[0], *rows.strides), skip=0
    )
    (place,) = draft.add("row", [place, start])
    return InnerStack(spec, draft.steps, None, place, rows.array, rows.strides, length=length)


def new(draft: Draft, row: Spec, count: int, home: Held | None) -> InnerStack:
    """The stack of an inner loop that takes `count` steps."""
    length = draft.extreme("maximum", draft.integers.form(count), ZERO)
    most, spec = max(draft.integers.greatest(length), 1), StackSpec(row)
    is_kept = isinstance(home, Slot)
    nbytes = most * max(row.nbytes, 1) * (draft.turns if is_kept else 1)
    if draft.has_lanes or isinstance(row, StackSpec) or nbytes > _MOST_BYTES:
        raise Unsupported("this stack may have to grow")
    if not isinstance(home, Slot):
        rows = draft.whole(Array(row.like((most, *row.shape)), is_written=True))
        return _at(draft, spec, rows, draft.integer(ZERO), length)
    rows = draft.whole(Array(spec, is_written=True, within=home.array, rows_each=most))
    start = draft.integer(ZERO.plus(draft.integers.form(home.turn), most))
    pair = [start, draft.integer(length)]
    draft.store(home.place, draft.computed(_pair(row), "pick", pair, picks=(0, 1), shape=(2,)))
    return _at(draft, spec, rows, start, length)


def _pair(like: Spec) -> Spec:
    return like.like((2,), int64)


def deliver(home: Slot, value: Held) -> None:
    if value.array is None or value.array.within is not home.array:
        raise Unsupported("a region does not copy a stack")


def opened(draft: Draft, home: Slot) -> InnerStack:
    """The stack in a slot of an operand."""
    assert home.place is not None and isinstance(home.spec, StackSpec)
    pair = draft.tensor(draft.loaded(_pair(home.spec.row), home.place))
    start, length = (draft.add("pick", [pair], picks=(at,), shape=())[0] for at in (0, 1))
    rows = draft.whole(Array(home.spec, within=home.array))
    return _at(draft, home.spec, rows, start, draft.integers.form(length))


def row_of(draft: Draft, stack: InnerStack, turn: int, spec: Spec) -> Held:
    """A row that may lie past the end."""
    if not draft.fits(spec):
        row, at = draft.row(stack, turn, spec), draft.integers.form(turn)
        if row.term is None:
            raise Unsupported(f"registers cannot hold {spec}")
        guard = terms.position(at, spec.shape, (0,) * spec.ndim)
        return Held(spec, draft.steps, term=Within(row.term, guard, stack.length, spec.dtype))

    def where(x: int, dtype: object) -> int:
        (zero,) = draft.add("literal", [], number=0, dtype=dtype)
        return draft.add("map", [is_inside, x, zero], name="where", dtype=dtype)[0]

    (is_inside,) = draft.add("map", [turn, draft.integer(stack.length)], name="less", dtype=bool_)
    row = draft.row(stack, where(turn, int64), spec)
    return draft.in_registers(spec, where(draft.tensor(row), spec.dtype))
