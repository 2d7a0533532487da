"""`scan`: a loop that is recorded once, however long it is."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from pullback.autodiff.trees import Skeleton, leaf_tensor, map_containers, split
from pullback.core.dtypes import kind_of
from pullback.core.handles import spec_of
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ops.values.conversion import asarray
from pullback.transforms.loop import run_trace, trace_step


def scan(
    function: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = function(carry, x)` for each `x` along the first axis of `xs`.

    It returns the last carry and the stacked `y`s. All of these may be nested, or None. The carry
    starts as `init` and keeps its shapes and dtypes. `length` is needed only if there are no `xs`.

    >>> pb.scan(lambda total, x: (total + x, total), 0.0, pb.tensor([1.0, 2.0, 3.0]))
    (tensor(6.), tensor([0., 1., 3.]))
    """
    carry, around_carry = split("scan", init)
    sequences, around_slices = split("scan", map_containers(lambda each: each.unstacked(), xs))
    steps = _length(sequences, length)
    around_outputs: list[Skeleton] = []

    def flat(running: Sequence[Tensor], slices: Sequence[Tensor]) -> list[Tensor]:
        returned = function(around_carry.fill(running), around_slices.fill(slices))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError("scan: the function must return a pair, (carry, y). y may be None")
        new = around_carry.take("scan", "the new carry", returned[0])
        outputs, skeleton = split("scan", returned[1])
        around_outputs.append(skeleton)
        return [*(leaf_tensor("scan", leaf) for leaf in new), *outputs]

    trace = trace_step(flat, [spec_of(x) for x in carry], sequences)
    given = around_carry.take("scan", "init", init)
    found = zip(given, carry, trace.outputs, strict=False)
    adapted = [_adapted(value, x, node.spec) for value, x, node in found]
    if any(map(operator.is_not, adapted, carry)):
        trace = trace_step(flat, [spec_of(x) for x in adapted], sequences)
    results = run_trace(trace, adapted, sequences, steps, bool(reverse))
    stacks = around_outputs[-1].fill(results[len(carry) :])
    last = around_carry.fill(results[: len(carry)])
    return last, map_containers(lambda each: each.stacked(), stacks)


def _adapted(value: Any, tensor: Tensor, after: Spec) -> Tensor:
    """As in arithmetic, a Python number takes the dtype of the tensors that it meets."""
    is_other = after.dtype is not tensor.dtype and kind_of(after.dtype) >= kind_of(tensor.dtype)
    if isinstance(value, int | float | complex) and is_other:
        return asarray(value, after.dtype, device=after.device)
    return tensor


def _length(sequences: Sequence[Tensor], given: int | None) -> int:
    if not all(sequence.ndim for sequence in sequences):
        raise ValueError(
            "scan: xs needs a first axis to loop over, got a scalar. "
            "Pass a count as length=, and a list of numbers as a tensor"
        )
    lengths = [len(sequence) for sequence in sequences]
    lengths += [] if given is None else [operator.index(given)]
    if len(set(lengths)) != 1 or lengths[0] < 0:
        raise ValueError(f"scan: needs one number of steps from xs or length, got {lengths}")
    return lengths[0]
