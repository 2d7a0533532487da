"""Formulas on packs: runs of neighbouring elements that one instruction loads or stores."""

from collections.abc import Iterable, Sequence

from pullback.backends.cuda.arithmetic import TYPES, Statements, text_of
from pullback.backends.cuda.program import VECTOR_BYTES
from pullback.codegen import formulas
from pullback.ir.dtypes import DType, uint32, uint64, working
from pullback.ir.formula import Formula
from pullback.ir.views import Shape, View

_MOST_LANES = 8
_MOST_UNROLLED_COST = 128
"""More copies of a long formula would only cost registers and time to compile."""


def _widest(views: Iterable[View]) -> int:
    size = max((view.dtype.itemsize for view in views), default=VECTOR_BYTES)
    return min(VECTOR_BYTES // size, _MOST_LANES)


def lanes_for_formula(views: Sequence[View], strides: Sequence[Shape], cost: int) -> int:
    """How many elements a thread should take at once. A repeated operand has no say in that."""
    lanes = _widest(view for view, steps in zip(views, strides, strict=True) if steps[-1])
    while lanes > 2 and lanes * cost > _MOST_UNROLLED_COST:
        lanes //= 2
    return lanes


def is_packed(view: View, strides: Shape, lanes: int) -> bool:
    """Whether `lanes` elements along the last of `strides` always lie together, and aligned."""
    *outer, last = strides
    is_aligned = view.offset % (lanes * view.dtype.itemsize) == 0
    return last == 1 and is_aligned and all(stride % lanes == 0 for stride in outer)


def lanes_along_rows(*views: View) -> int:
    """The widest pack that suits the last axis of all these views, or else 1."""
    lanes = _widest(views)
    suits = (view.shape[-1] % lanes == 0 and is_packed(view, view.strides, lanes) for view in views)
    return lanes if all(suits) else 1


def index_type(size: int) -> DType:
    """An integer that counts to `size`, with room for a launch's spare threads."""
    return uint32 if size < 1 << 31 else uint64


def evaluation(
    formula: Formula, operands: Sequence[View], strides: Sequence[Shape], lanes: int
) -> str:
    """Statements that compute packs `y0`, `y1`, ... from the fields `x0`, `x1`, ... at `position`.

    The lanes of a pack lie along the last of the `strides`.
    """
    lines = []
    for at, (view, steps) in enumerate(zip(operands, strides, strict=True)):
        stride = "" if is_packed(view, steps, lanes) else f", x{at}.strides[{len(steps) - 1}]"
        stride = ", 0" if steps[-1] == 0 or lanes == 1 else stride
        lines.append(f"auto in{at} = load<lanes>(x{at}.at(position){stride});")
    for at, register in enumerate(formula.outputs):
        lines.append(f"Pack<{TYPES[working(formula.dtype_of(register))]}, lanes> y{at};")
    k = Statements()
    inputs = [k.named(f"in{at}[lane]", dtype) for at, dtype in enumerate(formula.inputs)]
    outputs = formulas.evaluate(k, formula, inputs)
    stores = [f"y{at}[lane] = {text_of(output)};" for at, output in enumerate(outputs)]
    return "\n".join([*lines, "EACH_LANE(lane) {", *k.lines, *stores, "}\n"])
