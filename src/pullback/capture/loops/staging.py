"""Recording blocks of Python as the bodies of native branches and loops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from pullback.autodiff.trace import Trace, own_handle
from pullback.capture.loops.aliases import point_at
from pullback.capture.loops.bounds import Affine
from pullback.capture.loops.errors import TooDeep, line_of
from pullback.capture.loops.forms import Values, settle_containers
from pullback.capture.loops.layouts import Layout
from pullback.capture.loops.numbers import Integer, Number, known, number, tensor
from pullback.capture.loops.session import session
from pullback.core.dispatch import apply
from pullback.core.errors import user_site
from pullback.core.handles import spec_of
from pullback.core.modes import modes, switched
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import int64
from pullback.ir.failures import ERRORS
from pullback.ops.values.checks import REQUIRE
from pullback.ops.values.conversion import cast
from pullback.transforms.control.staging import Schedule, choose_trace, run_trace
from pullback.transforms.control.streams import own_states

MOST_DEPTH = 40
"""How deeply staged blocks may nest. Each `elif` is one deeper than the branch before it."""

Block = Callable[[], dict[str, Any]]
"""Runs some Python, and returns the variables that may be read afterwards."""


def _staged(block: Block) -> tuple[Values, Exception | None]:
    """Runs a block in the recording that has just begun. What it raises, the plan will raise."""
    state, recording = session(), modes.recording
    assert recording is not None
    if state.depth >= MOST_DEPTH:
        raise TooDeep(
            f"{recording.name}: branches and loops on tensors' values nest over {MOST_DEPTH} deep, "
            f"at {user_site()}\nRecursion cannot end on such a value. Write it as a while loop."
        )
    before = state.recording, state.made, state.depth
    state.recording, state.made, state.depth = recording, {}, state.depth + 1
    try:
        return Values(block(), recording.parent), None
    except Exception as error:
        is_certain = error is state.raised or type(error) in (ZeroDivisionError, IndexError)
        if not is_certain:
            raise
        _raise_when_run(error)
        return Values({}, recording.parent), error
    finally:
        state.recording, state.made, state.depth = before


def _raise_when_run(error: Exception) -> None:
    state, name, site = session(), type(error).__name__, line_of(error)
    if ERRORS.get(name) is not type(error):
        assert modes.recording is not None
        with switched(site=site):
            raise modes.recording.refuse(
                f"it raises {name} at {site}, depending on a tensor's value",
                f"Native code can raise only these: {', '.join(ERRORS)}.",
            ) from None
    if state.passed is None:
        with switched(recording=state.root):
            state.passed = own_handle(tensor(True))
    message = f"{error}, at {site}".removeprefix(", ")
    point_at(state.passed, apply(REQUIRE, ~state.passed, error=name, message=message))


def branches(flag: Number, if_true: Block, if_false: Block) -> dict[str, Any]:
    """The variables after one of two blocks, which a staged `flag` picks."""
    outside, name = modes.recording, _name()
    paths: list[Values] = []
    errors: list[Exception | None] = []
    traces: list[Trace] = []
    layouts: list[Layout] = []

    def arm(block: Block) -> list[Tensor]:
        path, error = _staged(block)
        paths.append(path)
        errors.append(error)
        if block is if_true:  # Its outputs depend on the other's, so its recording stays open.
            with switched(recording=outside):
                traces.append(Trace(name, partial(arm, if_false)))
        else:
            layouts.append(Layout(paths))
        return layouts[0].tensors(path)

    try:
        traces.append(Trace(name, partial(arm, if_true)))
        results = choose_trace(cast(tensor(flag), int64), traces)
        if errors[0] and errors[1]:
            session().raised = errors[0]
            raise errors[0]
        return settle_containers(layouts[0].values(results), paths)
    finally:
        for held in (paths, errors, traces, layouts):  # `arm` is a cycle, and would keep them.
            held.clear()


class Step(NamedTuple):
    """How a step of a loop ended: the variables, and whether another step follows."""

    values: dict[str, Any]
    goes_on: Any = True


StepFunction = Callable[[dict[str, Any], Any], Step]
"""Runs a loop's body on these variables, given how many steps came before."""


def loop(
    step: StepFunction, start: dict[str, Any], count: Integer | None, first: Any = None
) -> dict[str, Any]:
    """The variables after a loop of `count` steps, where None sets no limit.

    If `first` is given, it says whether the loop begins, and each step says whether it goes on.
    """
    return _Loop(step, start, count, first).run()


class _Loop:
    """Traces a step until the variables that come out have the forms of those that went in.

    At first they are all taken to be fixed, so only what really changes is carried.
    """

    def __init__(
        self, step: StepFunction, start: dict[str, Any], count: Integer | None, first: Any
    ) -> None:
        self._step, self._count, self._first = step, count, first
        self._start = self._end = Values(start, modes.recording)
        self._layout, self._is_settled = Layout([self._start]).forget_bounds(), False
        self._own = [tensor(0)] if first is None else [tensor(first), tensor(0)]
        self._is_certain = first is True or (first is None and known(count).low > 0)
        self._last_pairs: Any = None

    def run(self) -> dict[str, Any]:
        while not self._is_settled:
            specs = [*map(spec_of, self._own), *self._layout.specs()]
            trace = Trace(_name(), self._traced, specs)
        layout, count = self._layout, self._count
        carry = [*self._own, *layout.tensors(self._start)]
        if self._first is not None:
            schedule = Schedule("while")
        else:
            schedule = (
                Schedule("counted", tensor(count))
                if isinstance(count, Number)
                else Schedule(count or 0)
            )
        is_plain = all(slot.role == "number" for slot in layout.slots.values())
        if is_plain and not (trace.free or isinstance(count, Number) or self._reads_tensors()):
            with switched(recording=None):  # No tensor takes part, so its results may be sizes.
                results = run_trace(trace, carry, [], schedule)[len(self._own) :]
                held = dict(zip(layout.slots, map(Tensor.item, results), strict=True))
            values = layout.filled_with(held)
        else:
            with own_states(trace):
                results = run_trace(trace, carry, [], schedule)[len(self._own) :]
            values = layout.values(results, self._last_pairs if self._is_certain else None)
        keeps_first = any(values.get(name) is x for name, x in self._start.wholes.items())
        is_fresh = self._is_certain and not (self._end.borrowed or keeps_first)
        return settle_containers(values, [self._end] if is_fresh else [self._start, self._end])

    def _reads_tensors(self) -> bool:
        leaves = [self._start.leaves.get(place) for place in self._layout.slots]
        return any(isinstance(each, Tensor) for each in (self._first, *leaves))

    def _traced(self, *inputs: Tensor) -> Sequence[Tensor]:
        layout, own, flags = self._layout, len(self._own), [False]
        taken = inputs[own - 1]
        bounds = Affine.between(
            0, (1 << 62) if self._count is None else max(known(self._count).high - 1, 0)
        )

        def block() -> dict[str, Any]:
            # Not kept here, so that an array is gone as soon as its variable is set again.
            values, flags[0] = self._step(
                layout.values(list(map(own_handle, inputs[own:]))), number(taken, bounds)
            )
            return values

        end, error = _staged(block)
        if error and self._is_certain:
            raise error
        self._layout = Layout([self._start, end], layout).forget_bounds()
        self._is_settled = self._layout.is_like(layout)
        if not self._is_settled:
            return []
        self._layout, self._end, self._last_pairs = layout, end, set(layout.relations(end))
        return [*[tensor(flags[0])] * (own - 1), taken + 1, *layout.tensors(end)]


def _name() -> str:
    assert modes.recording is not None
    return modes.recording.name
