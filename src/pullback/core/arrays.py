"""From Python numbers, lists and NumPy arrays to values, and from values back to arrays."""

from __future__ import annotations

from math import copysign
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pullback.core.devices import Device
from pullback.core.dtypes import Scalar, as_dtype, default_of_kind, kind_of
from pullback.core.graph import Graph
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Variable, leaves_behind
from pullback.core.numbers import Table, number
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, constant, resolve, wrap
from pullback.ir.dtypes import COMPLEX, DType, number_array, uint64
from pullback.ir.symbols import first_symbol, is_symbol

_MOST_LITERALS = 1024
_literals: dict[tuple[Any, ...], Tensor] = {}


def from_array(array: NDArray[Any], device: Device, *, borrow: bool = False) -> Tensor:
    """A tensor with the values of a NumPy array. It shares memory only if asked, and if it can."""
    # The first test spares most programs the import of `np.ma`, which takes 10 ms.
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError("tensor: a masked array would lose its mask. Use .filled(value) first")
    spec = Spec(array.shape, as_dtype(array.dtype), device)
    recording = modes.recording
    if device.kind != "cpu":
        data = device.backend.from_host(np.array(array, spec.dtype, order="C"))
    elif borrow and recording is None and _is_well_laid(array):
        data = array.view(np.ndarray)
    else:
        data = device.backend.empty(spec.shape, spec.dtype)
        data[...] = array
    node = Node(spec, data)
    while recording is not None:
        recording.arrays[node], recording = array, recording.parent
    return wrap(node)


def _is_well_laid(array: NDArray[Any]) -> bool:
    is_whole = all(stride % array.itemsize == 0 for stride in array.strides)
    return is_whole and array.flags.aligned and array.dtype.isnative


def array_from_python(data: Any, dtype: DType | None) -> NDArray[Any]:
    """Numbers, or nested sequences of them. Without a dtype they take the default of their kind."""
    try:
        array = np.array(data)
    except ValueError as error:
        raise ValueError(
            "tensor: nested lists must have equal lengths. Pad the short ones"
        ) from error
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        if hasattr(data, "tocsr"):
            raise TypeError(
                "tensor: got a SciPy sparse array. Convert it with pb.sparse.from_scipy"
            )
        if dtype is None or not all(isinstance(item, int | float) for item in array.flat):
            odd = [repr(x) for x in array.ravel().tolist() if not isinstance(x, int | float)]
            got = odd[0] if odd else "an integer beyond 64 bits"
            raise TypeError(f"tensor: needs numbers, got {got:.60}")
    elif dtype is None and _are_huge_integers(data, array):
        if array.min() < 0:
            raise OverflowError(
                "tensor: no integer dtype holds both negative numbers and ones from 2**63 up. "
                "Pass a float dtype"
            )
        dtype = uint64
    elif dtype is None:
        is_numpy = isinstance(_first_item(data), np.ndarray | np.generic)
        found = as_dtype(array.dtype)
        dtype = found if is_numpy or kind_of(found) < 2 else default_of_kind(kind_of(found))
    elif array.dtype.kind == "c" and dtype not in COMPLEX:
        raise TypeError(f"tensor: complex numbers do not fit {dtype}. Take their real part first")
    with np.errstate(all="ignore"):
        # Integers are read again, so that one which does not fit raises instead of wrapping.
        return np.array(data, dtype) if kind_of(dtype) == 1 else array.astype(dtype)


_NUMBERS = Table("numbers", array_from_python)


def from_python(data: Any, dtype: DType | None, device: Device) -> Tensor:
    """`array_from_python` as a tensor. Symbols among the numbers are not pinned."""
    if modes.recording is None or first_symbol([data]) is None:
        return from_array(array_from_python(data, dtype), device, borrow=True)
    from pullback.ir.scopes import value_of

    example = array_from_python(value_of(data), dtype)
    return _NUMBERS.of((_as_tuples(data),), Spec(example.shape, example.dtype, device))


def _as_tuples(data: Any) -> Any:
    return tuple(map(_as_tuples, data)) if isinstance(data, list | tuple) else data


def _are_huge_integers(data: Any, array: NDArray[Any]) -> bool:
    """Whether NumPy made floats of Python integers, because only some of them fit int64."""
    return (
        array.dtype.kind == "f"
        and isinstance(_first_item(data), int)
        and bool(array.max() >= np.float64(2**63))
        and all(isinstance(item, int) for item in np.array(data, object).flat)
    )


def _first_item(data: Any) -> Any:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return data


def literal(value: Scalar, dtype: DType, device: Device) -> Tensor:
    """A Python number as a 0-d operand. The handle is shared, so never give it to a user."""
    if is_symbol(value):
        return number(cast(float, value), dtype, device)
    key = (value, dtype, device) if value else (repr(value), dtype, device)
    found = _literals.get(key)
    if found is None:
        array = number_array(value, dtype)
        found = constant(Node(Spec((), dtype, device), device.backend.from_host(array)))
        if len(_literals) >= _MOST_LITERALS:
            _literals.clear()
        # Equal complex numbers can differ in the sign of a zero part.
        if not isinstance(value, complex) or copysign(1, value.real) + copysign(1, value.imag) == 2:
            _literals[key] = found
    return found


def concrete(tensor: Tensor, purpose: str = "reads a tensor's value") -> Node:
    """The value of `tensor`, which must be known now."""
    node = resolve(tensor)._node
    if node.data is not None:
        return node
    if isinstance(node, Variable):
        return node.value
    graph = Graph([], [node])
    unknown = [leaf for leaf in leaves_behind([node], graph.ops) if leaf.data is None]
    if not unknown:
        from pullback.ir.substitution import pinned

        with switched(recording=None):
            return pinned(graph).replay([])[0]._node
    if modes.recording is not None:
        raise modes.recording.refuse(
            f"the function {purpose}, which is not known while it is recorded",
            "Use pb.where or pb.cond to choose, or return the tensor and read it outside.",
        )
    if all(isinstance(leaf, Variable) for leaf in unknown):
        raise TypeError(f"this {purpose}, but an expression has none yet. Call .evaluate() first")
    raise escaped()


def escaped() -> RuntimeError:
    return RuntimeError(
        "this tensor escaped from a function while that was recorded (by compile, vmap, cond, scan "
        "or checkpoint), and has no value. Return it from the function instead of storing it"
    )


def to_numpy(tensor: Tensor, purpose: str = "reads a tensor's value") -> NDArray[Any]:
    """A read-only array on the host."""
    node = concrete(tensor, purpose)
    if tensor._link is not None and modes.read is not None:
        modes.read.setdefault(tensor._link)
    array = node.spec.device.backend.to_host(node.data).view()
    array.flags.writeable = False
    return array


def peek(tensor: Tensor, purpose: str = "reads a tensor's value") -> NDArray[Any]:
    """`to_numpy`, also for an input of a recording, which then holds for that value alone."""
    if modes.recording is not None:
        tensor = constant(modes.recording.peek(resolve(tensor)._node))
    return to_numpy(tensor, purpose)
