"""`cond` and `switch`: branches on a tensor's value, which can be recorded."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from pullback.autodiff.trace import Trace, own_handle
from pullback.autodiff.trees import Skeleton, leaf_tensor, split
from pullback.core.handles import array_of, spec_of
from pullback.core.modes import modes
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import INTEGER, bool_, int64
from pullback.ops.elementwise.arithmetic import maximum
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import cast
from pullback.transforms.control.forms import as_leaf, first_difference, is_number
from pullback.transforms.control.staging import choose_trace


def as_flag(name: str, what: str, value: Any) -> Tensor:
    """One bool, as a scalar."""
    if value is None:
        raise TypeError(f"{name}: {what} must be bool, got None. Is a return missing?")
    flag = as_tensor(value)
    if flag.dtype is not bool_:
        raise TypeError(f"{name}: {what} must be bool, got {flag.dtype}. Write x != 0 for x")
    if flag.size != 1:
        raise ValueError(f"{name}: needs one bool, got shape {flag.shape}. Use pb.where, or .any()")
    return reshaped(flag, ())


def as_integer(name: str, what: str, value: Any) -> Tensor:
    """One integer, as a scalar."""
    number = as_tensor(value)
    if number.dtype not in INTEGER:
        raise TypeError(f"{name}: {what} must be an integer, got {number.dtype}. Use astype()")
    if number.size != 1:
        raise ValueError(f"{name}: {what} must be one integer, got shape {number.shape}")
    return reshaped(number, ())


def cond(
    predicate: TensorLike,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    *operands: Any,
) -> Any:
    """`if_true(*operands)` if the boolean `predicate` holds, or else `if_false(*operands)`.

    Unlike `if`, it works where values are not known: inside `compile`, `vmap` and loops, and on
    expressions. There both branches must return the same nesting, shapes and dtypes.

    >>> root = pb.compile(lambda x: pb.cond(x > 0, pb.sqrt, pb.zeros_like, x))
    >>> root(pb.tensor(4.0)), root(pb.tensor(-4.0))
    (tensor(2.), tensor(0.))
    """
    flag = as_flag("cond", "the predicate", predicate)
    if isinstance(predicate, bool):
        return _called("cond", if_true if predicate else if_false, operands)
    if _is_known(flag):
        return _called("cond", if_true if flag else if_false, operands)
    branches = {"the first branch": if_true, "the second branch": if_false}
    return _recorded("cond", cast(~flag, int64), branches, operands)


def switch(index: TensorLike, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`. An index that is out of range picks the nearest branch.

    Like `cond` it works where values are not known, and there all branches must return the same
    nesting, shapes and dtypes.

    >>> pb.vmap(lambda i: pb.switch(i, [pb.sin, pb.cos], pb.tensor(0.0)))(pb.tensor([0, 1, 7]))
    tensor([0., 1., 1.])
    """
    functions = list(branches) if isinstance(branches, Iterable) else []
    if not functions or not all(map(callable, functions)):
        raise TypeError(f"switch: needs a list of one or more functions, got {branches!r:.80}")
    number = as_integer("switch", "the index", index)
    if isinstance(index, int) or _is_known(number):
        at = index if isinstance(index, int) else int(number)
        return _called("switch", functions[min(max(at, 0), len(functions) - 1)], operands)
    named = {f"branch {at}": function for at, function in enumerate(functions)}
    return _recorded("switch", cast(maximum(number, 0), int64), named, operands)


def _is_known(x: Tensor) -> bool:
    return modes.recording is None and array_of(x) is not None


def _called(name: str, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    outputs, skeleton = split(name, function(*operands))
    return skeleton.fill(map(own_handle, outputs))


def _recorded(
    name: str, index: Tensor, branches: dict[str, Callable[..., Any]], operands: Sequence[Any]
) -> Any:
    skeletons: list[Skeleton] = []
    firm: dict[int, Spec] = {}  # For each result, its spec where a branch gave more than a number.

    def flat(label: str) -> list[Tensor]:
        returned = branches[label](*operands)
        if not skeletons:
            skeletons.append(split(name, returned)[1])
        outputs = []
        for at, leaf in enumerate(skeletons[0].take(name, f"the result of {label}", returned)):
            outputs.append(as_leaf(name, leaf, firm[at]) if at in firm else leaf_tensor(name, leaf))
            if not is_number(leaf):
                firm.setdefault(at, spec_of(outputs[-1]))
        return outputs

    def traced(label: str) -> Trace:
        return Trace(name, partial(flat, label))

    traces = {label: traced(label) for label in branches}
    for label, trace in traces.items():  # A Python number takes the dtype of the others' tensors.
        if any(node.spec != firm.get(at, node.spec) for at, node in enumerate(trace.outputs)):
            traces[label] = traced(label)
    (first, model), *others = (
        (label, [x.spec for x in each.outputs]) for label, each in traces.items()
    )
    for label, specs in others:
        if difference := first_difference("result", skeletons[0], model, specs):
            place, one, other = difference
            raise TypeError(
                f"{name}: the branches must return the same shapes and dtypes, but {place} is "
                f"{one} in {first} and {other} in {label}. Use pb.zeros_like or astype() in one"
            )
    return skeletons[0].fill(choose_trace(index, list(traces.values())))
