"""The order of a sweep's loops, and the axis along which its vectors run."""

from typing import NamedTuple

from pullback.codegen.targets import Target
from pullback.ir.sweep import (
    Affine,
    Apply,
    Locate,
    Position,
    Read,
    Sweep,
    Term,
    Within,
    moved,
    positions_in,
    terms_in,
)

_PER_ROW = 12
"""What it costs to start and end a row, in loads."""

_FEWEST_BLOCKED = 64
_MOST_UNROLLED_TERMS = 12


class Order(NamedTuple):
    """Vectors of `lanes` run along `axis`. The other axes are listed from the outermost."""

    axis: int
    lanes: int
    kept: list[int]
    reduced: list[int]
    is_blocked: bool
    is_short: bool

    def copies(self, most: int) -> int:
        """How many vectors a turn takes. A long formula keeps the processor busy by itself."""
        return most if self.is_short else 1


def ordered(sweep: Sweep, target: Target) -> tuple[Sweep, Order]:
    """The same sweep over the fewest axes, and its order."""
    sweep = _merged(sweep)
    every = [*dict.fromkeys(term for root in _roots(sweep) for term in terms_in(root))]
    reads = [term for term in every if isinstance(term, Read)]
    dtypes = [sweep.dtype, *(term.dtype for term in every if isinstance(term, Apply))]
    widest = min(target.lanes(dtype) for dtype in dtypes if dtype.itemsize >= sweep.dtype.itemsize)

    def lanes_along(axis: int) -> int:
        if _must_be_scalar(sweep, every, axis):
            return 1
        return min(widest, 1 << (sweep.shape[axis].bit_length() - 1))

    def cost(axis: int) -> float:
        lanes, strides = lanes_along(axis), [abs(read.at.strides[axis]) for read in reads]
        each = len(every) + sum(2 * lanes for stride in strides if stride > 1)
        return each / lanes + _PER_ROW / sweep.shape[axis]

    axes = range(len(sweep.shape))
    is_scattered = sweep.target is not None and bool(sweep.target.lookups)
    axis = axes[-1] if is_scattered else min(axes[::-1], key=cost)
    others = [at for at in axes if at != axis]
    if not is_scattered:  # There the last of repeated writes must win.
        others.sort(key=lambda at: -sum(abs(read.at.strides[at]) for read in reads))
    reduced = [at for at in others if at in sweep.reduced]
    is_blocked = bool(reduced) and min(sweep.shape[reduced[0]], sweep.shape[axis]) > _FEWEST_BLOCKED
    kept = [at for at in others if at not in reduced]
    is_short = len(every) <= _MOST_UNROLLED_TERMS
    return sweep, Order(axis, lanes_along(axis), kept, reduced, is_blocked, is_short)


def _roots(sweep: Sweep) -> list[Term]:
    return [sweep.value] if sweep.target is None else [sweep.value, sweep.target]


def _must_be_scalar(sweep: Sweep, every: list[Term], axis: int) -> bool:
    """Whether lanes along `axis` would look up places apart, or would pass a guard apart."""
    indices = [x for term in every if isinstance(term, Read) for x, _ in term.lookups]
    indices += [term for term in every if isinstance(term, Locate)]
    if any(at.strides[axis] for index in indices for at in positions_in(index)):
        return True
    guards = [term.at.strides for term in every if isinstance(term, Within)]
    is_slanted = any(x[axis] and any(x[at] for at in sweep.reduced if at != axis) for x in guards)
    return is_slanted and axis not in sweep.reduced


def _merged(sweep: Sweep) -> Sweep:
    """Without the axes of one element, and with neighbours joined where they walk as one."""
    strides = {at.strides for root in _roots(sweep) for at in positions_in(root)}
    runs: list[list[int]] = []
    for axis, (size, extent) in enumerate(zip(sweep.shape, sweep.extents, strict=True)):
        if size == 1 and extent == Affine(1):
            continue
        outer = runs[-1][-1] if runs else None
        is_joined = (
            outer is not None
            and all(sweep.extents[at] == Affine(sweep.shape[at]) for at in (outer, axis))
            and (outer in sweep.reduced) == (axis in sweep.reduced)
            and all(each[outer] == each[axis] * size for each in strides)
        )
        runs += [[*runs.pop(), axis] if is_joined else [axis]]
    shape, extents = [], []
    for run in runs:
        shape.append(1)
        for axis in run:
            shape[-1] *= sweep.shape[axis]
        extents.append(sweep.extents[run[0]] if len(run) == 1 else Affine(shape[-1]))
    reduced = tuple(at for at, run in enumerate(runs) if run[0] in sweep.reduced)
    if not runs:
        shape, extents, reduced = [1], [Affine(1)], (0,) * (sweep.target is None)

    def move(at: Position) -> Position:
        return at._replace(strides=tuple(at.strides[run[-1]] for run in runs) or (0,))

    return sweep._replace(
        shape=tuple(shape), extents=tuple(extents), reduced=reduced,
        value=moved(sweep.value, move), target=sweep.target and moved(sweep.target, move),  # type: ignore[arg-type]
    )  # fmt: skip
