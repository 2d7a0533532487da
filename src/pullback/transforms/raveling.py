"""`ravel_tree`: nested tensors as one vector, for solvers that want one."""

from collections.abc import Callable
from typing import Any

from pullback.autodiff.trees import split
from pullback.core.dispatch import apply_many
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.movement import reshaped
from pullback.ops.shapes.slicing import SPLIT, concat
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import zeros


def ravel_tree(tree: Any) -> tuple[Tensor, Callable[[TensorLike], Any]]:
    """All the numbers in nested tensors as one vector, and a function that nests such a vector.

    Tensors of several dtypes are promoted to one, and get their own back. If they have one dtype,
    the function keeps that of the vector which it is given.

    >>> flat, unravel = pb.ravel_tree({"w": pb.ones((1, 2)), "b": 3.0})
    >>> flat, unravel(2 * flat)["b"]
    (tensor([1., 1., 3.]), tensor(6.))
    """
    tensors, skeleton = split("ravel_tree", tree)
    specs = list(map(spec_of, tensors))
    sizes, is_mixed = tuple(x.size for x in specs), len({x.dtype for x in specs}) > 1

    def unravel(vector: TensorLike) -> Any:
        flat = as_tensor(vector)
        if flat.shape != (sum(sizes),):
            raise ValueError(
                f"ravel_tree: needs a vector of {sum(sizes)} to nest, got shape {flat.shape}"
            )
        pieces = apply_many(SPLIT, flat, sizes=sizes, axis=0) if sizes else []
        return skeleton.fill(
            reshaped(cast(piece, spec.dtype) if is_mixed else piece, spec.shape)
            for piece, spec in zip(pieces, specs, strict=True)
        )

    return concat([reshaped(x, (x.size,)) for x in tensors]) if tensors else zeros(0), unravel
