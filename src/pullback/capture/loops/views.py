"""The functions whose results share memory with their argument in NumPy, such as `reshape`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from pullback.autodiff.trace import own_handle
from pullback.capture.loops.aliases import OVERLAPS, View
from pullback.capture.loops.errors import refusal
from pullback.capture.loops.numbers import Number
from pullback.capture.loops.session import is_scalar, session
from pullback.capture.loops.subscripts import overwrite
from pullback.capture.loops.windows import Run
from pullback.core.handles import node_of, set_node, spec_of
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import copy
from pullback.ops.values.creation import positions

_SAME_ORDER = {"squeeze", "expand_dims", "atleast_1d", "atleast_2d", "atleast_3d", "view"}
_IF_CONTIGUOUS = {"reshape", "ravel", "ascontiguousarray"}
_READ_ONLY = {"diagonal", "diag", "broadcast_to", "sliding_window_view"}
_REORDERED = {
    *("T", "mT", "transpose", "permute_dims", "matrix_transpose", "swapaxes", "moveaxis"),
    *("rollaxis", "flip", "fliplr", "flipud", "rot90", "real", "imag", "unstack"),
    *("einsum", "split", "array_split", "hsplit", "vsplit", "dsplit"),
}
_VIEWS = _SAME_ORDER | _IF_CONTIGUOUS | _READ_ONLY | _REORDERED

Take = Callable[[Tensor], Any]


def tie(name: str, source: Tensor, take: Take, result: Any) -> Any:
    """`result`, which is `take(source)`, tied to `source` if the function `name` makes views."""
    if name in ("asarray", "asanyarray") and spec_of(result) == spec_of(source):
        return source
    is_view = name in _VIEWS and not (name == "diag" and source.ndim == 1)
    if not is_view or result is source or isinstance(source, Number) or is_scalar(source):
        return result
    if isinstance(result, Tensor):
        return _tied(name, source, take, result)
    for at, part in enumerate(result):
        _tied(name, source, partial(_one_of, take, at), part)
    return result


def _one_of(take: Take, at: int, source: Tensor) -> Any:
    return take(source)[at]


def _tied(name: str, source: Tensor, take: Take, result: Tensor) -> Tensor:
    aliases, is_contiguous = session().aliases, _is_contiguous(source)
    is_part = name in ("real", "imag") and source.dtype in COMPLEX
    if result is source or (result.dtype is not source.dtype and not is_part):
        return result
    if name in _IF_CONTIGUOUS and not is_contiguous:  # NumPy may or may not have copied it.
        set_node(result, node_of(result))
        aliases.add_partners(result, aliases.base_of(source), OVERLAPS)
        return result

    def write(value: Tensor) -> None:
        if name in _READ_ONLY or is_part:
            raise refusal(f"it writes into the view that {name} makes", "Index the array itself.")
        whole = copy(reshaped(value if name in _SAME_ORDER else source, (source.size,)))
        if name not in _SAME_ORDER:
            whole[take(reshaped(positions(source.size, source.device), source.shape))] = value
        overwrite(source, reshaped(whole, source.shape))

    keeps_order = is_contiguous and name in _SAME_ORDER | _IF_CONTIGUOUS
    return aliases.add_view(result, View(source, partial(take, source), write, None, keeps_order))


def _is_contiguous(x: Tensor) -> bool:
    """Whether NumPy's array would certainly lie in one piece, in the order of its rows."""
    view = session().aliases.view_of(x)
    if view is None or view.window is None:
        return view is None or view.is_contiguous
    inner = list(zip(view.window, view.parent.shape, strict=True))
    while inner and not (isinstance(inner[0][0], Run) and inner[0][0].most > 1):
        inner.pop(0)
    is_whole = all(
        isinstance(run, Run) and run.step == 1 and (not at or run.most == size)
        for at, (run, size) in enumerate(inner)
    )
    return is_whole and _is_contiguous(view.parent)


def set_shape(x: Tensor, shape: Any) -> None:
    """`x.shape = shape`, after which `x` still shares its memory."""
    aliases, before = session().aliases, x.shape
    if aliases.views_of(x) or any(aliases.partners_of(x)):
        raise refusal("it sets the shape of an array that has views", "Use reshape().")
    aliases.unlocked(x).shape = shape
    if view := aliases.view_of(x):
        after = x.shape
        aliases.add_view(
            x,
            View(
                view.parent,
                lambda: reshaped(view.read(), after),
                lambda value: view.write(reshaped(value, before)),
            ),
        )


def read_only(array: NDArray[Any]) -> Tensor:
    """A copy of a NumPy array. Neither can be written while a view of the copy exists."""
    aliases, x = session().aliases, as_tensor(array, session().device)

    def write(_: Tensor) -> None:
        raise refusal(
            "it writes into a NumPy array at a place that is not known while it is recorded",
            "Make that array a tensor, as `import pullback.numpy as np` does.",
        )

    aliases.add_partners(x, aliases.stand_in(array), OVERLAPS)
    return aliases.add_view(own_handle(x), View(x, partial(own_handle, x), write))
