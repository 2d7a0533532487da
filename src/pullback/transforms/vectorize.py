"""`vmap`: a function of one example, made into a function of a batch."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from pullback.autodiff.batching import Mapped, Role, element_spec, map_trace
from pullback.autodiff.trace import Trace
from pullback.autodiff.trees import children_like, leaf_count, leaf_tensor, split
from pullback.core import tree
from pullback.core.protocols import Container
from pullback.core.tensor import Tensor
from pullback.ops.operands import as_axis
from pullback.ops.shapes.reshaping import moveaxis


def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_size: int | None = None
) -> Callable[..., Any]:
    """`function`, mapped over an axis of its arguments. Each operation runs once, on the batch.

    `in_axes` is that axis, or None for an argument that all elements share, or a tuple with one
    for each argument, nested as deep as they are. Keyword arguments are mapped over axis 0.
    `out_axes` says the same of the results. `axis_size` is needed only if nothing is mapped.

    >>> pb.vmap(pb.matmul, in_axes=(None, 0))(pb.eye(2), pb.ones((3, 2))).shape
    (3, 2)
    """

    @wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten((args, kwargs), opaque=True)
        axes = _axis_of_each("in_axes", (in_axes, 0), structure)
        pairs = list(zip(leaves, axes, strict=True))
        fronts = [_to_front(leaf, axis) for leaf, axis in pairs if axis is not None]
        batches, skeleton = split("vmap", fronts)
        size = _common_size(batches, axis_size)
        returned: Any = None

        def on_one(*elements: Tensor) -> list[Tensor]:
            nonlocal returned
            given = iter(skeleton.fill(elements))
            chosen = [leaf if axis is None else next(given) for leaf, axis in pairs]
            args, kwargs = tree.unflatten(structure, chosen)
            returned = _Results(function(*args, **kwargs), out_axes)
            return [*returned.batched, *returned.shared]

        trace = Trace("vmap", on_one, [element_spec(batch) for batch in batches])
        arguments = [Mapped(batch, Role.BATCHED) for batch in batches]
        return returned.filled(map_trace("vmap", trace, size, arguments, len(returned.shared)))

    return mapped


class _Results:
    """What the function returned for one element, sorted by whether `out_axes` batches it."""

    def __init__(self, returned: Any, out_axes: Any) -> None:
        leaves, self._structure = tree.flatten(returned, opaque=True)
        self._axes = _axis_of_each("out_axes", out_axes, self._structure)
        pairs = list(zip(leaves, self._axes, strict=True))
        self.batched, self._around_batched = split(
            "vmap", [leaf for leaf, axis in pairs if axis is not None]
        )
        self.shared, self._around_shared = split(
            "vmap", [leaf for leaf, axis in pairs if axis is None], convert=False
        )

    def filled(self, outputs: Sequence[Tensor]) -> Any:
        batched = iter(self._around_batched.fill(outputs[: len(self.batched)]))
        shared = iter(self._around_shared.fill(outputs[len(self.batched) :]))
        leaves = [
            next(shared) if axis is None else _from_front(next(batched), axis)
            for axis in self._axes
        ]
        return tree.unflatten(self._structure, leaves)


def _axis_of_each(name: str, axes: Any, structure: tree.Structure) -> list[int | None]:
    if axes is None or hasattr(axes, "__index__"):
        return [axes] * leaf_count(structure)
    if structure is None or not (isinstance(axes, tuple | list | dict) or tree.is_record(axes)):
        raise TypeError(f"vmap: {name} needs an integer or None for a tensor, got {axes!r}")
    pairs = zip(children_like(f"vmap: {name}", structure, axes), structure[2], strict=True)
    return [axis for child, branch in pairs for axis in _axis_of_each(name, child, branch)]


def _to_front(leaf: Any, axis: int) -> Tensor | Container:
    if isinstance(leaf, Container):
        _require_first(leaf, axis)
        return leaf.unstacked()
    tensor = leaf_tensor("vmap", leaf)
    if not tensor.ndim:
        raise ValueError(
            "vmap: a scalar has no axis to map over. Give it None in in_axes, "
            "or if it is in a list of numbers, make that a tensor"
        )
    return moveaxis(tensor, axis, 0) if as_axis("vmap", axis, tensor.ndim) else tensor


def _from_front(leaf: Tensor | Container, axis: int) -> Tensor | Container:
    if isinstance(leaf, Container):
        _require_first(leaf, axis)
        return leaf.stacked()
    return moveaxis(leaf, 0, axis) if as_axis("vmap", axis, leaf.ndim) else leaf


def _require_first(container: Container, axis: int) -> None:
    if axis:
        raise ValueError(f"vmap: a {type(container).__name__} is mapped over axis 0, got {axis}")


def _common_size(batches: Sequence[Tensor], given: int | None) -> int:
    sizes = [batch.shape[0] for batch in batches] + ([] if given is None else [given])
    if not sizes:
        raise ValueError("vmap: no argument is mapped. Give one an axis, or pass axis_size")
    if any(size != sizes[0] for size in sizes) or sizes[0] < 0:
        raise ValueError(f"vmap: the mapped axes must have one size, got {sizes}")
    return sizes[0]
