"""The kinds of reduction, as far as they are the same on every device."""

from dataclasses import dataclass
from typing import Any

from pullback.codegen import formulas
from pullback.codegen.language import Arithmetic
from pullback.ir.dtypes import COMPLEX, DType, working
from pullback.ir.failures import Unsupported
from pullback.ir.formula import Formula
from pullback.ir.nest import identity_of
from pullback.ir.views import Shape

_PRIMITIVES = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class Reducer:
    """A kind of reduction, and the dtype that it computes in."""

    kind: str
    dtype: DType

    @property
    def finds_position(self) -> bool:
        return self.kind in ("argmax", "argmin")

    @property
    def identity(self) -> float:
        return identity_of(self.kind, self.dtype)

    def combine(self, k: Arithmetic, earlier: Any, later: Any) -> Any:
        """Two values as one, for a kind that finds no position."""
        return formulas.find(_PRIMITIVES[self.kind], [self.dtype])(k, earlier, later)


def reducer_for(kind: str, formula: Formula, shape: Shape, result: DType) -> Reducer:
    """How any backend reduces a formula's output of `shape`. It raises if none can."""
    formulas.check(formula)
    element = formula.dtype_of(formula.outputs[0])
    reducer = Reducer(kind, working(element if kind.startswith("arg") else result))
    if reducer.dtype in COMPLEX and kind not in ("sum", "prod"):
        raise Unsupported(f"{kind} has no kernel for {reducer.dtype}")
    if reducer.finds_position and 0 in shape:
        raise ValueError(f"{kind}: needs at least one element along the axis, got shape {shape}")
    return reducer
