"""NumPy's functions, called on tensors.

One that `pullback.numpy` has returns a tensor, with its gradient. Any other runs on the values and
returns what NumPy does, unless a gradient would be lost. So does a call that ours cannot take.
"""

from collections.abc import Callable, Collection
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core import tree
from pullback.core.modes import modes
from pullback.core.protocols import Overloading
from pullback.core.tensor import Tensor
from pullback.ops.operands import is_tracked

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_OPERATORS = {
    *_COMPARISONS,
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "matmul"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
}


@cache
def _tables() -> ModuleType:
    """They import all of `pullback.numpy`, which copies, pickles and conversions do not need."""
    from pullback.interop import counterparts

    return counterparts


def to_array(x: Tensor, dtype: Any, copy: bool | None) -> NDArray[Any]:
    if is_tracked(x):
        raise TypeError(
            "converting this tensor to a NumPy array would drop its gradient. Use pullback's "
            "functions to keep it, or .numpy() or .detach() for the values alone"
        )
    if copy is False and x.device.kind != "cpu":
        raise ValueError(f"a tensor on {x.device} needs a copy to be a NumPy array")
    return np.array(x.numpy(), dtype, copy=copy)


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if any(isinstance(each, Overloading) for each in inputs):
        return NotImplemented
    name = ufunc.__name__
    if name in _COMPARISONS and type(inputs[0]) is np.ndarray and not inputs[0].ndim:
        # NumPy makes an array of a scalar that it compares, which would then not take our dtype.
        inputs = (inputs[0][()], *inputs[1:])
    ours = _tables().UFUNCS.get(name)
    if method != "__call__":
        counterpart = getattr(ours, method, None)
        return _call(f"numpy.{name}.{method}", getattr(ufunc, method), counterpart, inputs, options)
    if ours is not None and name in _OPERATORS and not (options or isinstance(inputs[0], Tensor)):
        # This is how `array * x` arrives. It has the dtype of `x * array`, with no float64 default.
        return _call(f"numpy.{name}", ufunc, ours.function, inputs, options)
    label = f"numpy.{name}" if hasattr(np, name) else name
    return _call(label, ufunc, ours or _tables().SCIPY_UFUNCS.get(name), inputs, options)


def call_function(
    function: Any, types: Collection[type], args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
        return NotImplemented
    name = f"{function.__module__}.{function.__name__}"
    return _call(name, function, _tables().counterpart_of(function), args, options)


def _call(
    name: str,
    original: Callable[..., Any],
    counterpart: Callable[..., Any] | None,
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    outs = tree.flatten(options["out"])[0] if "out" in options else []
    targets = [*outs, args[0]] if name.endswith(".at") else outs
    obstacle = "pullback has no such function"
    if any(isinstance(each, np.ndarray) for each in targets):
        obstacle = "the result goes into a NumPy array"
    elif counterpart is not None:
        try:
            return counterpart(*args, **options)
        except (TypeError, NotImplementedError) as error:
            if modes.recording is not None or any(isinstance(each, Tensor) for each in targets):
                raise
            obstacle = f"pullback's version does not take these arguments ({error})"
    if any(isinstance(each, Tensor) for each in targets):  # `at` ignores the read-only flag.
        raise TypeError(f"{name}: {obstacle}, and NumPy cannot write into a tensor")
    leaves, structure = tree.flatten((args, options))
    if name.removeprefix("numpy.") not in _tables().WITHOUT_GRADIENT and any(
        map(is_tracked, leaves)
    ):
        raise TypeError(
            f"{name}: {obstacle}, and NumPy would drop the gradient. "
            "Use pullback's functions to keep it, or .numpy() for the values alone"
        )
    arrays = [leaf.numpy() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    args, options = tree.unflatten(structure, arrays)
    # NumPy's own implementation, so that a tensor in some other container does not come back here.
    return getattr(original, "_implementation", original)(*args, **options)
