"""What each kind of reduction keeps while it runs, and how two such states become one."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from pullback.backends.cpu.kernels.strided import Carried, from_parts, halves_of_runs, parts_of
from pullback.codegen import reducers
from pullback.codegen.formulas import casts
from pullback.codegen.language import Builder, Complex, Value
from pullback.ir.dtypes import COMPLEX, DType, int32, int64, real_part
from pullback.ir.formula import Formula
from pullback.ir.views import Shape

State: TypeAlias = list[Any]
"""The value so far. `argmax` and `argmin` add its int32 position within the piece at hand."""


class Reducer(reducers.Reducer):
    """A reduction whose states are vectors."""

    @property
    def dtypes(self) -> list[DType]:
        """Those of a state."""
        return [self.dtype, int32] if self.finds_position else [self.dtype]

    def empty(self, k: Builder, lanes: int) -> State:
        """The state before any element."""
        part = real_part(self.dtype)
        value: Any = k.constant(self.identity, part, lanes)
        if self.dtype in COMPLEX:
            value = Complex(value, k.constant(0, part, lanes))
        return [value, k.constant(0, int32, lanes)] if self.finds_position else [value]

    def neutral(self, k: Builder) -> Any:
        """The scalar that changes nothing that it is combined with, not even the sign of a zero."""
        (value,) = self.empty(k, 1)
        return -value if self.kind == "sum" else value

    def of(self, k: Builder, element: Any, position: Value, mask: Value | None = None) -> State:
        """The state of one element in each lane, or of none where `mask` is not set."""
        value = casts.cast(k, element, self.dtype)
        if mask is not None:
            pairs = zip(parts_of(value), parts_of(self.empty(k, mask.lanes)[0]), strict=True)
            value = from_parts([k.select(mask, *pair) for pair in pairs])
        return [value, position] if self.finds_position else [value]

    def _beats(self, challenger: Value, holder: Value) -> Value:
        holds = challenger <= holder if self.kind == "argmax" else challenger >= holder
        return ~holds & (holder == holder)

    def join(self, k: Builder, earlier: State, later: State) -> State:
        """The state of two runs of elements, one after the other."""
        if not self.finds_position:
            return [self.combine(k, earlier[0], later[0])]
        wins = self._beats(later[0], earlier[0])
        return [k.select(wins, *pair) for pair in zip(later, earlier, strict=True)]

    def _mix(self, k: Builder, left: State, right: State) -> State:
        """The state of two sets of elements that interleave."""
        joined = self.join(k, left, right)
        if self.finds_position:
            is_tie = ~(self._beats(left[0], right[0]) | self._beats(right[0], left[0]))
            joined[1] = k.select(is_tie, k.smaller(left[1], right[1]), joined[1])
        return joined

    def fold(self, k: Builder, state: State, lanes: int = 1) -> State:
        """Combines half of the lanes with the other half, until `lanes` are left."""
        while (width := parts_of(state[0])[0].lanes) > lanes:
            low, high = range(width // 2), range(width // 2, width)
            state = self._mix(k, _pick(k, state, low), _pick(k, state, high))
        return state

    def fold_each(self, k: Builder, states: list[State]) -> State:
        """One lane for each of a power-of-two number of states, no more than they have lanes."""
        for halves in halves_of_runs(len(states), parts_of(states[0][0])[0].lanes):
            pairs = zip(states[::2], states[1::2] or states, strict=True)
            states = [self._mix(k, *(_pick(k, a, half, b) for half in halves)) for a, b in pairs]
        return states[0]

    def fold_groups(self, k: Builder, state: State, width: int) -> list[State]:
        """Combines the whole groups of `width` lanes, and gives each lane of the result."""
        lanes = parts_of(state[0])[0].lanes
        groups, empty = lanes // width, self.empty(k, lanes)
        while groups > 1:
            kept = (groups + 1) // 2
            later = range(kept * width, groups * width)
            picks = [*later, *[lanes] * (lanes - len(later))]
            state, groups = self.join(k, state, _pick(k, state, picks, empty)), kept
        return [_pick(k, state, [lane]) for lane in range(width)]

    def finish(self, state: State, start: Value) -> list[Any]:
        """What to store for a piece that begins at `start`: the result, then what decided it."""
        return [state[1].to(int64) + start, state[0]] if self.finds_position else state


def reducer_for(kind: str, formula: Formula, shape: Shape, result: DType) -> Reducer:
    return Reducer(kind, reducers.reducer_for(kind, formula, shape, result).dtype)


def _pick(k: Builder, state: State, lanes: Sequence[int], beyond: State | None = None) -> State:
    """The `lanes` of `state`, counted on through `beyond`."""
    return [
        from_parts(
            [k.shuffle(*pair, lanes) for pair in zip(parts_of(own), parts_of(other), strict=True)]
        )
        for own, other in zip(state, beyond or state, strict=True)
    ]


class Accumulator:
    """A state that loops can change."""

    def __init__(self, k: Builder, reducer: Reducer, initial: State) -> None:
        self._k, self._reducer = k, reducer
        self._variables = [Carried(k, value) for value in initial]

    @property
    def state(self) -> State:
        return [variable.value for variable in self._variables]

    @state.setter
    def state(self, state: State) -> None:
        for variable, value in zip(self._variables, state, strict=True):
            variable.value = value

    def take(self, later: State) -> None:
        self.state = self._reducer.join(self._k, self.state, later)
