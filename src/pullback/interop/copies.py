"""Pickling and copying. A subclass, such as `Parameter`, keeps its type and its attributes."""

from copy import deepcopy
from typing import Any, TypeVar

from numpy.typing import NDArray

from pullback.core import devices
from pullback.core.arrays import from_array, to_numpy
from pullback.core.handles import array_of, history_of, node_of, set_history
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor, resolve, wrap
from pullback.ir.dtypes import bfloat16
from pullback.ops.values.conversion import copy

AnyTensor = TypeVar("AnyTensor", bound=Tensor)

_BFLOAT16_STATE = bfloat16.__reduce__()[2]
"""Unpickling an array overwrites this in the one shared dtype. It differs between releases of
ml_dtypes, and the dtype's hash depends on it."""


def _attributes(x: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a subclass has added: in its `__dict__`, and in slots."""
    state: Any = object.__getstate__(x)
    slots = {name: value for name, value in state[1].items() if name not in Tensor.__slots__}
    return state[0] or {}, slots


def restored(kind: type[Tensor], array: NDArray[Any], device: str, requires_grad: bool) -> Tensor:
    """Pickles refer to this function, so its name and its parameters must stay."""
    if array.dtype is bfloat16:
        array.dtype.__setstate__(_BFLOAT16_STATE)  # type: ignore[attr-defined]
    node = node_of(from_array(array, devices.device(device)))
    return wrap(node, into=object.__new__(kind)).requires_grad_(requires_grad)


def reduced(x: Tensor) -> tuple[Any, ...]:
    """The values and `.grad`, and for a leaf whether it requires grad. A history is not stored."""
    attributes, slots = _attributes(x)
    array = to_numpy(x, "pickles a tensor's value")
    arguments = type(x), array, str(x.device), x.requires_grad and x.is_leaf
    return restored, arguments, (attributes or None, slots | {"_grad": x.grad})


def copied(x: AnyTensor, memo: dict[int, Any] | None = None) -> AnyTensor:
    """A new handle, on memory of its own if there is the `memo` of a deep copy.

    The copy of a leaf is a new leaf. That of a result keeps its history.
    """
    source = resolve(x)
    is_deep = memo is not None and array_of(source) is not None
    result: Any = wrap(
        node_of(copy(wrap(node_of(source)))) if is_deep else node_of(source),
        into=object.__new__(type(x)),
    )
    set_history(
        result, Leaf(result) if isinstance(history_of(source), Leaf) else history_of(source)
    )
    attributes, slots = _attributes(x)
    slots["_grad"] = None if x.grad is None else x.grad.detach()
    if memo is not None:
        memo[id(x)] = result
        attributes, slots = deepcopy((attributes, slots), memo)
    if attributes:
        vars(result).update(attributes)
    for name, value in slots.items():
        setattr(result, name, value)
    return result  # type: ignore[no-any-return]
