"""Reading and writing parts of a tensor straight in its NumPy array.

A loop over elements has a new index at each step, and `apply` would bind a new call for each. Here
the key is a run-time value. Both functions decline all but the usual case: a tensor on the CPU, a
key of integers and slices, and nothing that records or observes. Mistakes are declined too, so that
the general way reports them.
"""

from collections.abc import Sequence
from typing import Any
from weakref import ref

import numpy as np

from pullback.backends import settings
from pullback.core.arrays import literal
from pullback.core.calls import Call
from pullback.core.devices import CPU
from pullback.core.dispatch import holding, link
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.ownership import IN_PLACE_FROM, Contested, is_small_part, overwrite_part
from pullback.core.primitive import NATIVE_FROM, Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Leaf, Part
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER, float32, float64, int32, int64
from pullback.ir.views import Shape

_MOST_SPECS = 4096
_specs: dict[tuple[Spec, Shape], Spec] = {}
"""The spec of a part, by the spec of the whole and the part's shape."""

_LIMITS: dict[type, dict[Any, float]] = {
    float: {float64: np.inf, float32: 1e38},
    int: {float64: 2**53, float32: 2**53, int64: 2**63, int32: 2**31},
}
"""Python numbers below these sizes go into an array of that dtype as they would into a literal."""

_BOUNDS = (int, type(None), np.int64)
_array, _asarray = np.ndarray, np.asarray


class _Access(Call):
    """A call that serves one link. The key has been used by now, so there is nothing to check."""

    __slots__ = ()
    is_single = True

    def __init__(self, primitive: Primitive, specs: Sequence[Spec], result: Spec, key: Any) -> None:
        self.primitive, self.operands, self.results = primitive, specs, (result,)
        self.params, self.saves = {"key": key}, _NOTHING_SAVED


_NOTHING_SAVED: dict[tuple[bool, ...], tuple[int, ...]] = dict.fromkeys(
    [(True,), (True, False), (False, True), (True, True)], ()
)


def _plain_entry(entry: Any) -> Any:
    """One part of a key, as something that cannot change. It is False if it is not a basic one."""
    kind = type(entry)
    if kind is slice:
        if type(entry.start) in _BOUNDS and type(entry.stop) in _BOUNDS and entry.step is None:
            return entry
        bounds = [_plain_entry(bound) for bound in (entry.start, entry.stop, entry.step)]
        return all(type(bound) in _BOUNDS for bound in bounds) and slice(*bounds)
    if kind is int or entry is None or entry is ...:
        return entry
    if kind is Tensor:
        spec, data = entry._node.spec, entry._node.data
        is_integer = not spec.ndim and spec.dtype in INTEGER and spec.device is CPU
        return is_integer and data is not None and data.item()
    return isinstance(entry, np.integer) and int(entry)


def _plain(key: Any) -> Any:
    """`_plain_entry` for a whole key."""
    if type(key) is not tuple:
        return _plain_entry(key)
    for entry in key:
        if type(entry) is not int:
            break
    else:
        return key
    entries = []
    for entry in key:
        if type(entry) is not int and (entry := _plain_entry(entry)) is False:
            return False
        entries.append(entry)
    return tuple(entries)


def _spec_of_part(whole: Spec, shape: Shape) -> Spec:
    if len(_specs) >= _MOST_SPECS:
        _specs.clear()
    spec = _specs[whole, shape] = whole.like(shape)
    return spec


def read(x: Tensor, key: Any, primitive: Primitive) -> Tensor | None:
    """`x[key]`, linked by `primitive` if need be. One element is a copy, and the rest are views."""
    node = x._node
    spec, data = node.spec, node.data
    if modes.recording is not None or modes.observer is not None:
        return None
    if data is None or spec.device is not CPU:
        return None
    if type(key) is not int and (key := _plain(key)) is False:
        return None
    try:
        part = data[key]
    except (IndexError, ValueError, OverflowError):
        return None
    if type(part) is not _array:
        part = _asarray(part)
    elif type(node) is Contested and is_small_part(part.size, spec.size):
        part = part.copy()
    own = _specs.get((spec, part.shape)) or _spec_of_part(spec, part.shape)
    result = holding(own, part)
    if x._link is not None and modes.grad_enabled:
        # A large gradient is for the kernels. And the rule of an operation with several results
        # may ask which slices were taken of them.
        if own.size >= NATIVE_FROM or type(x._link) is Part:
            return None
        link(_Access(primitive, (spec,), own, key), (x,), (result,))
    base = x._base
    result._base = ref(x) if base is None or base() is None else base
    return result


def write(x: Tensor, key: Any, value: Any, primitive: Primitive) -> bool:
    """Does `x[key] = value`, linked by `primitive` if need be, or else returns False."""
    spec = x._node.spec
    if modes.recording is not None or modes.observer is not None or settings.kernels == "native":
        return False
    if type(x._node) not in (Node, Contested) or x._node.data is None or spec.device is not CPU:
        return False
    if (x._base is not None and x._base() is not None) or (
        type(key) is not int and (key := _plain(key)) is False
    ):
        return False
    if isinstance(value, Tensor):
        given, new, source = value._node.spec, value._node.data, value._link
        if new is None or given.dtype is not spec.dtype or given.device is not CPU:
            return False
    elif type(value) in _LIMITS and abs(value) < _LIMITS[type(value)].get(spec.dtype, 0):
        given, new, source = None, value, None
    else:
        return False
    history = x._link
    is_linked = (history is not None or source is not None) and modes.grad_enabled
    if is_linked and type(history) is Leaf:
        return False
    try:
        place = x._node.data[key]
        if place.size >= NATIVE_FROM or (given is not None and given.ndim > place.ndim):
            return False
        del place  # A view would count as one more reader.
        if not overwrite_part(x, key, new):
            if spec.size >= IN_PLACE_FROM:
                return False
            copy = x._node.data.copy()
            copy[key] = new
            x._node = Node(spec, copy)
    except (IndexError, ValueError, OverflowError):
        return False
    if is_linked:
        value = literal(value, spec.dtype, CPU) if given is None else value
        link(_Access(primitive, (spec, value._node.spec), spec, key), (x, value), (x,))
    elif history is not None and type(history) is not Leaf:
        x._link = None
    return True
