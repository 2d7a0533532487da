"""`jacobian`, which takes an expression as well as a function."""

from collections.abc import Callable, Sequence
from typing import Any, overload

from pullback.autodiff.reverse import Pullback
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, INEXACT
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.shapes.movement import reshaped
from pullback.ops.shapes.slicing import stack
from pullback.symbolic.expressions import derivatives
from pullback.transforms import jacobians


@overload
def jacobian(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]: ...
@overload
def jacobian(
    function: Tensor | Sequence[Tensor],
    argnums: Tensor | Sequence[Tensor],
    *,
    holomorphic: bool = False,
) -> Any: ...
def jacobian(
    function: Any, argnums: Any = 0, has_aux: bool = False, holomorphic: bool = False
) -> Any:
    """A function that returns the derivative of each result by each argument at `argnums`.

    A block's shape is the result's and then the argument's, and blocks nest in that order too. The
    block of a sparse tensor is by its `values`. Forward mode is used if the arguments have fewer
    elements than the results. Complex results of complex arguments need `holomorphic`.

    >>> pb.jacobian(lambda x: x * x[0])(pb.tensor([2.0, 3.0]))
    tensor([[4., 0.],
            [3., 2.]])

    `jacobian(y, x)` of expressions is an expression, or a list of them for a list `x`. A list `y`
    is stacked.

    >>> v = pb.variable([2.0, 3.0], "v")
    >>> print(pb.jacobian(v * v[0], v))
    [[2 * v[0], 0], [v[1], v[0]]]
    """
    if not isinstance(function, Tensor | list | tuple):
        return jacobians.jacobian(function, argnums, has_aux, holomorphic)

    def by_rows(inputs: Sequence[Tensor], y: Tensor) -> list[Tensor]:
        if y.dtype not in INEXACT:
            raise TypeError(f"jacobian: a {y.dtype} expression has no derivative")
        are_complex = [x.dtype in COMPLEX for x in (y, *inputs)]
        if (holomorphic or y.dtype in COMPLEX) and not (holomorphic and all(are_complex)):
            raise TypeError(
                "jacobian: a complex expression needs complex variables and holomorphic=True. "
                "Otherwise use its real and imaginary parts"
            )
        pullback = Pullback(inputs, [y])
        (blocks,) = jacobians.on_basis(lambda seed: pullback([seed]), [y])
        blocks = list(map(conjugated, blocks)) if holomorphic else blocks
        return [reshaped(block, y.shape + block.shape[1:]) for block in blocks]

    y = function if isinstance(function, Tensor) else stack(function)
    return derivatives("jacobian", y, argnums, by_rows, is_table=True)
