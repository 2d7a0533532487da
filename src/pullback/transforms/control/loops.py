"""`scan`, `while_loop` and `fori_loop`: loops that are recorded once, however long they run."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pullback.autodiff.trace import Trace, own_handle
from pullback.autodiff.trees import Skeleton, map_containers, split
from pullback.core.dtypes import kind_of
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import int64
from pullback.ir.symbols import as_size
from pullback.ops.elementwise.arithmetic import maximum
from pullback.ops.values.conversion import asarray, cast, moved
from pullback.ops.values.inspection import result_type
from pullback.transforms.control.branches import as_flag, as_integer
from pullback.transforms.control.forms import (
    as_leaf,
    device_among,
    first_difference,
    is_number,
    on_device,
)
from pullback.transforms.control.segments import scan_with_checkpoints, while_with_checkpoints
from pullback.transforms.control.staging import (
    FLAG,
    STEPS,
    Schedule,
    StepFunction,
    run_trace,
    trace_step,
)
from pullback.transforms.control.streams import own_states


class _Carry:
    """A user's carry, as the flat list `tensors`. The loop's own values may come before it."""

    def __init__(self, name: str, init: Any, others: Sequence[Tensor] = ()) -> None:
        self._name = name
        tensors, self._skeleton = split(name, init)
        self._given = self._skeleton.take(name, "init", init)
        self.device = device_among([*tensors, *others])
        self.tensors = [on_device(name, leaf, self.device) for leaf in self._given]

    def nested(self, tensors: Sequence[Tensor]) -> Any:
        return self._skeleton.fill(tensors)

    def flat(self, new: Any) -> list[Tensor]:
        """The tensors of a carry that a step returned."""
        leaves = self._skeleton.take(self._name, "the new carry", new)
        if any(leaf is None for leaf in leaves):
            raise TypeError(
                f"{self._name}: the new carry has None for a tensor. Is a return missing?"
            )
        pairs = zip(leaves, self.tensors, strict=True)
        return [as_leaf(self._name, leaf, spec_of(old)) for leaf, old in pairs]

    def traced(
        self, step: StepFunction, own: Sequence[Tensor] = (), sequences: Sequence[Tensor] = ()
    ) -> Trace:
        """The trace of a step. Python numbers in `init` first take the dtypes that they meet."""
        for _ in range(len(self.tensors) + 1):  # One number may pass its dtype on to the next.
            trace = trace_step(self._name, step, [*own, *self.tensors], sequences)
            before, after = (
                list(map(spec_of, self.tensors)),
                [x.spec for x in trace.outputs[len(own) :]],
            )
            for at, (leaf, old, new) in enumerate(zip(self._given, before, after, strict=False)):
                if is_number(leaf) and new != old and kind_of(new.dtype) >= kind_of(old.dtype):
                    self.tensors[at] = asarray(leaf, new.dtype, device=new.device)
            if list(map(spec_of, self.tensors)) == before:
                break
        if difference := first_difference("carry", self._skeleton, before, after):
            place, old, new = difference
            advice = "Give init that dtype, or use astype() in the body"
            if old.shape != new.shape:
                advice = "Start from the full shape, as pb.zeros(shape) does, and write by index"
            raise TypeError(
                f"{self._name}: the carry must keep its shapes and dtypes, but {place} is {old} at "
                f"first and {new} after a step. {advice}"
            )
        return trace


def scan(
    function: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    checkpoints: int | None = None,
) -> tuple[Any, Any]:
    """Runs `carry, y = function(carry, x)` for each `x` along the first axis of `xs`.

    It returns the last carry and the stacked `y`s. All of these may be nested, or None. The carry
    starts as `init` and keeps its shapes and dtypes. `length` is needed only if there are no `xs`.
    With `checkpoints`, a gradient keeps about that many carries and computes the others again.

    >>> pb.scan(lambda total, x: (total + x, total), 0.0, pb.tensor([1.0, 2.0, 3.0]))
    (tensor(6.), tensor([0., 1., 3.]))
    """
    sequences, around_rows = split("scan", map_containers(lambda each: each.unstacked(), xs))
    steps, carry = _length(sequences, length), _Carry("scan", init, sequences)
    room, reverse = _room("scan", checkpoints), bool(reverse)
    around_outputs: list[Skeleton] = []

    def step(running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        returned = function(carry.nested(running), around_rows.fill(rows))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError("scan: the function must return a pair, (carry, y). y may be None")
        outputs, skeleton = split("scan", returned[1])
        around_outputs.append(skeleton)
        return [*carry.flat(returned[0]), *outputs]

    trace, count = carry.traced(step, (), sequences), len(carry.tensors)
    with own_states(trace):
        if room:
            arguments = (trace, carry.tensors, sequences, steps, reverse, room)
            results = _writing_last(trace, partial(scan_with_checkpoints, *arguments))
        else:
            results = run_trace(trace, carry.tensors, sequences, Schedule(steps, None, reverse))
    stacks = around_outputs[-1].fill(results[count:])
    return carry.nested(results[:count]), map_containers(lambda each: each.stacked(), stacks)


def while_loop(
    cond: Callable[[Any], TensorLike],
    body: Callable[[Any], Any],
    init: Any,
    *,
    checkpoints: int | None = None,
) -> Any:
    """Runs `carry = body(carry)` for as long as `cond(carry)` holds, and returns the last carry.

    The carry starts as `init`, may be nested, and keeps its shapes and dtypes. The gradient needs
    no bound on the steps. With `checkpoints` it keeps about that many carries, and computes the
    others again. Under `vmap` each element stops by itself.

    >>> pb.value_and_grad(lambda a: pb.while_loop(lambda x: x < 10, lambda x: a * x, a))(2.0)
    (tensor(16.), tensor(32.))
    """
    room, carry = _room("while_loop", checkpoints), _Carry("while_loop", init)

    def goes_on(tensors: Sequence[Tensor]) -> Tensor:
        handles = carry.nested(list(map(own_handle, tensors)))
        return moved(as_flag("while_loop", "the result of cond", cond(handles)), carry.device)

    def step(running: Sequence[Tensor], _: Sequence[Tensor]) -> list[Tensor]:
        new = carry.flat(body(carry.nested(running[2:])))
        # A carry that has changed its form is explained later, so `cond` must not trip over it.
        is_alike = list(map(spec_of, new)) == list(map(spec_of, carry.tensors))
        return [goes_on(new) if is_alike else running[FLAG], running[STEPS] + 1, *new]

    steps = asarray(0, int64, device=carry.device)
    trace = carry.traced(step, [steps == 0, steps])

    def run() -> list[Tensor]:
        start = [goes_on(carry.tensors), steps, *carry.tensors]
        if room:
            return while_with_checkpoints(trace, start, room)
        return run_trace(trace, start, [], Schedule("while"))

    with own_states(trace):
        return carry.nested(_writing_last(trace, run)[2:])


def fori_loop(
    lower: int | Tensor, upper: int | Tensor, body: Callable[[Tensor, Any], Any], init: Any
) -> Any:
    """Runs `carry = body(i, carry)` for `i` from `lower` up to `upper`, and returns the last carry.

    The bounds may be tensors, and `i` is one. The carry starts as `init`, may be nested, and keeps
    its shapes and dtypes.

    >>> pb.fori_loop(1, 5, lambda i, product: i * product, 1)
    tensor(24)
    """
    bounds = [as_integer("fori_loop", "a bound", bound) for bound in (lower, upper)]
    carry = _Carry("fori_loop", init, bounds)
    placed = (on_device("fori_loop", bound, carry.device) for bound in (lower, upper))
    first, stop = (moved(cast(bound, int64), carry.device) for bound in placed)
    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        # The difference of bounds in the wrong order could wrap round.
        schedule = Schedule("counted", maximum(first, stop) - first)
    else:
        schedule = Schedule(max(as_size(upper) - as_size(lower), 0))
    dtypes = [bound.dtype for bound in (lower, upper) if isinstance(bound, Tensor)]
    dtype = result_type(*dtypes) if dtypes else int64

    def step(running: Sequence[Tensor], _: Sequence[Tensor]) -> list[Tensor]:
        following, i = running[0] + 1, cast(running[0], dtype)
        return [following, *carry.flat(body(i, carry.nested(running[1:])))]

    trace = carry.traced(step, [first])
    with own_states(trace):
        return carry.nested(run_trace(trace, [first, *carry.tensors], [], schedule)[1:])


def _writing_last(step: Trace, run: Callable[[], list[Tensor]]) -> list[Tensor]:
    """`run()`, which has several parts. If one fails, no outer tensor has been written."""
    if not step.written:
        return run()
    whole = Trace("loop", run)
    return whole.finish(whole.graph().replay(whole.captured))


def _room(name: str, checkpoints: int | None) -> int:
    if checkpoints is None:
        return 0
    if isinstance(checkpoints, bool) or not hasattr(checkpoints, "__index__"):
        raise TypeError(f"{name}: checkpoints must be a number of carries, got {checkpoints!r}")
    if checkpoints < 1:
        raise ValueError(f"{name}: checkpoints must be at least 1, or None, got {checkpoints}")
    return operator.index(checkpoints)


def _length(sequences: Sequence[Tensor], given: int | None) -> int:
    if not all(sequence.ndim for sequence in sequences):
        raise ValueError(
            "scan: xs needs a first axis to loop over, got a scalar. "
            "Pass a count as length=, and a list of numbers as a tensor"
        )
    lengths = [sequence.shape[0] for sequence in sequences]
    lengths += [] if given is None else [as_size(given)]
    if not lengths or any(each != lengths[0] for each in lengths) or lengths[0] < 0:
        raise ValueError(f"scan: needs one number of steps from xs or length, got {lengths}")
    return lengths[0]
