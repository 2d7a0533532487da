"""Making a tensor from data, changing its dtype or device, and taking numbers out of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.core import devices
from pullback.core.arrays import from_array, from_python, literal, to_numpy
from pullback.core.calls import bind
from pullback.core.devices import CPU, Device, DeviceLike, device_or_cpu
from pullback.core.dispatch import apply
from pullback.core.dtypes import DTypeLike, as_dtype, default_of_kind, kind_of_scalar
from pullback.core.errors import user_site
from pullback.core.handles import history_of, node_of, spec_of
from pullback.core.modes import modes, no_grad
from pullback.core.node import Node
from pullback.core.primitive import Linearity
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike, resolve, wrap
from pullback.core.tree import tree_map
from pullback.ir.dtypes import COMPLEX, FLOAT, INTEGER, DType, bfloat16, bool_, float32
from pullback.ir.symbols import is_symbol
from pullback.ops.elementwise.base import Elementwise
from pullback.ops.operands import as_tensor, holds_tensor
from pullback.ops.shapes.movement import COPY, Movement
from pullback.ops.values.interchange import borrowed


class Cast(Elementwise):
    """A float that is out of an integer's range gives the nearest one in range, and NaN gives 0."""

    moves_data = True

    def infer(self, x: Spec, *, dtype: DType) -> Spec:  # type: ignore[override]
        return x.like(dtype=dtype)

    def twin(self, xp: Any, x: Any, *, dtype: DType) -> Any:  # type: ignore[override]
        if x.dtype in COMPLEX and dtype not in COMPLEX and dtype is not bool_:
            x = x.real
        if x.dtype in FLOAT and dtype in INTEGER:
            x, limits = x.astype(np.float64), np.iinfo(dtype)
            is_above = x >= float(limits.max + 1)
            inside = xp.where(is_above | (x != x), 0, xp.maximum(x, float(limits.min)))
            return xp.where(is_above, dtype.type(limits.max), inside.astype(dtype))
        is_bfloat = x.dtype.type is bfloat16.type or dtype is bfloat16
        return (x.astype(float32) if is_bfloat else x).astype(dtype)


class Identity(Movement):
    def infer(self, x: Spec) -> Spec:
        return x

    def twin(self, xp: Any, x: Any) -> Any:
        return x

    def view(self, x: Any) -> Any:
        return x

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [g]

    def batch(self, size: int, batched: Sequence[bool], x: Tensor) -> Tensor:
        return apply(self, x)


class Transfer(Movement):
    def infer(self, x: Spec, *, source: str, target: str) -> Spec:
        return Spec(x.shape, x.dtype, devices.device(target))

    def twin(self, xp: Any, x: Any, *, source: str, target: str) -> Any:
        on_host = devices.device(source).backend.to_host(x)
        return devices.device(target).backend.from_host(np.array(on_host, order="C"))

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [moved(g, step.specs[0].device)]

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, **params: str) -> Tensor:
        return apply(self, x, **params)


CAST = Cast("cast", "astype", lambda g: g, linearity=Linearity.JOINT)
IDENTITY = Identity("identity")
IDENTITY.is_identity = True
BARRIER = Identity("barrier")
"""An identity that plans keep, so that they do not merge a recomputation with the original."""
TRANSFER = Transfer("transfer")


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in `dtype`, without its imaginary part if that is real. It may be `x` itself."""
    return x if spec_of(x).dtype is dtype else apply(CAST, x, dtype=dtype)


def moved(x: Tensor, device: Device) -> Tensor:
    """`x` on `device`. It may be `x` itself."""
    return x if x.device is device else apply(TRANSFER, x, source=str(x.device), target=str(device))


def copy(x: Tensor) -> Tensor:
    return apply(COPY, x)


def detach(x: Tensor) -> Tensor:
    node = node_of(resolve(x))
    if node.data is not None or (node.op and node.op.call.primitive.is_constant):
        return wrap(node)
    with no_grad():  # A graph must remember where gradients stop.
        return apply(IDENTITY, x)


def astype(
    x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Tensor:
    """`x` in another dtype. The result is a new handle, whatever `copy` says.

    A float that is out of an integer's range gives the nearest one in range, and NaN gives 0.

    >>> pb.astype(pb.tensor([1.7, -1e30]), pb.int8)
    tensor([   1, -128], dtype=int8)
    """
    x, dtype = as_tensor(x), as_dtype(dtype)
    if x.dtype in COMPLEX and dtype not in COMPLEX and dtype is not bool_:
        raise TypeError(f"astype: {x.dtype} does not fit {dtype}. Take pb.real or pb.abs first")
    result = cast(x if device is None else moved(x, devices.device(device)), dtype)
    return apply(IDENTITY, x) if result is x else result


def device_and_dtype(device: Any, dtype: DTypeLike | None) -> tuple[Device | None, DType | None]:
    """The arguments of a `to` method, whose first may also be a dtype."""
    names_dtype = isinstance(device, str) and device.rstrip("0123456789") in _DTYPE_NAMES
    if dtype is None and (names_dtype or isinstance(device, np.dtype | type)):
        device, dtype = None, device
    return (
        None if device is None else devices.device(device),
        None if dtype is None else as_dtype(dtype),
    )


_DTYPE_NAMES = {"bool", "int", "uint", "float", "bfloat", "complex"}


def to(x: Tensor, device: Any, dtype: DTypeLike | None) -> Tensor:
    device, dtype = device_and_dtype(device, dtype)
    return astype(x, x.dtype if dtype is None else dtype, device=device)


def copied(
    data: TensorLike, dtype: DTypeLike | None, device: DeviceLike | None, is_leaf: bool
) -> Tensor:
    """A tensor that shares no memory with `data`. Only tensors in a list pass on their history."""
    if isinstance(data, list | tuple) and not is_leaf:
        return asarray(data, dtype=dtype, device=device, copy=True)
    if isinstance(data, Tensor) and (history := history_of(data)) and modes.read is not None:
        modes.read.setdefault(history)  # A transform raises if this cut its only path.
    return _copy_without_history(data, dtype, device)


@no_grad()
def _copy_without_history(data: Any, dtype: DTypeLike | None, device: DeviceLike | None) -> Tensor:
    return asarray(data, dtype=dtype, device=device, copy=True)


def tensor(
    data: TensorLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`.

    Python floats become float32, ints int64 and complex numbers complex64; arrays keep their dtype.
    The copy of a tensor has no history. A list of tensors is stacked, and keeps theirs.

    >>> pb.tensor([[1.0, 2.0]], requires_grad=True)
    tensor([[1., 2.]], requires_grad=True)
    """
    return Tensor(data, dtype, device, requires_grad)


def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`obj` as a tensor that borrows its memory if it can. A tensor keeps its history.

    Borrowed memory is never written to, and its owner must not change it while it is in use.

    >>> array = np.zeros(3)
    >>> np.shares_memory(pb.asarray(array).numpy(), array)
    True
    """
    wanted = None if dtype is None else as_dtype(dtype)
    obj = borrowed(obj)
    place = obj.device if device is None and isinstance(obj, Tensor) else device_or_cpu(device)
    if isinstance(obj, list | tuple) and holds_tensor(obj):
        if dtype is not None:  # First, so that numbers in the list are not rounded on the way.
            obj = tree_map(lambda x: astype(x, dtype) if isinstance(x, Tensor) else x, obj)
        obj = as_tensor(obj)
        place = obj.device if device is None else place
    elif not isinstance(obj, Tensor | np.ndarray) and _is_array(obj):
        obj = np.asarray(obj)
    is_array = isinstance(obj, Tensor | np.ndarray)
    wanted = as_dtype(obj.dtype) if is_array and wanted is None else wanted
    is_same = is_array and obj.dtype == wanted and place is getattr(obj, "_node", _HOST).spec.device
    if copy is False and not is_same:
        raise ValueError("asarray: this conversion needs a copy, but copy is False")
    if is_symbol(obj):
        return wrap(node_of(literal(obj, wanted or default_of_kind(kind_of_scalar(obj)), place)))
    if not is_array:
        return from_python(obj, wanted, place)
    assert wanted is not None
    if isinstance(obj, Tensor):
        return apply(COPY, obj) if copy and is_same else astype(obj, wanted, device=place)
    if is_same or modes.recording is not None or obj.dtype.kind == "c":
        return astype(from_array(obj, place, borrow=not copy), wanted)
    source = node_of(from_array(obj, CPU, borrow=True))
    converted = bind(CAST, [source.spec], {"dtype": wanted}).twin([source.data])
    return from_array(converted, place, borrow=True)


_HOST = Node(Spec((), bool_, CPU))


def _is_array(obj: Any) -> bool:
    """Whether NumPy reads `obj` as an array with a dtype of its own."""
    return (hasattr(obj, "__array__") and not is_symbol(obj)) or isinstance(
        obj, memoryview | bytearray
    )


def only_item(x: Tensor, name: str) -> Any:
    node = node_of(x)
    is_at_hand = modes.recording is None and node.spec.device is CPU and node.data is not None
    if is_at_hand and node.spec.size == 1 and modes.read is None:
        return node.data.item()
    if x.size != 1:
        hint = "Use .any() or .all()" if name == "bool" else "Reduce it first, or use .tolist()"
        raise ValueError(f"{name}: needs a tensor of one element, got shape {x.shape}. {hint}")
    return to_numpy(x).item()


def converted_item(x: Tensor, name: str) -> Any:
    """`only_item` for `float` and `complex`, which NumPy and `math` call without being asked."""
    number = only_item(x, name)
    if modes.read is not None and (history := history_of(x)) and modes.grad_enabled:
        modes.read[history] = user_site()
    return number


def as_index(x: Tensor) -> int:
    spec = spec_of(x)
    if spec.dtype not in INTEGER or spec.ndim:
        raise TypeError(f"only a 0-d integer tensor can be an index, got {spec}")
    return int(only_item(x, "index"))
