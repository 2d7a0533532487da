"""Whole matrices of derivatives: one batched sweep over a basis."""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate
from typing import Any

from pullback.autodiff.batching import Mapped, Role, map_first_axis
from pullback.autodiff.forward import pushforward
from pullback.autodiff.reverse import Evaluation, with_arguments
from pullback.core import tree
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, INEXACT
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.shapes.movement import reshaped, transposed
from pullback.ops.shapes.slicing import narrow
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions


def jacobian(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function that returns the derivative of each result by each argument at `argnums`.

    A block's shape is the result's and then the argument's, and blocks nest in that order too. The
    block of a sparse tensor is by its `values`. Forward mode is used if the arguments have fewer
    elements than the results. Complex results of complex arguments need `holomorphic`.

    >>> pb.jacobian(lambda x: x * x[0])(pb.tensor([2.0, 3.0]))
    tensor([[4., 0.],
            [3., 2.]])
    """
    return _matrices("jacobian", function, argnums, has_aux, holomorphic, None)


def jacfwd(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """`jacobian` in forward mode: one pass for each element of the arguments, storing no steps.

    >>> pb.jacfwd(lambda t: pb.stack([t, t * t]))(3.0)
    tensor([1., 6.])
    """
    return _matrices("jacfwd", function, argnums, has_aux, holomorphic, True)


def jacrev(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """`jacobian` in reverse mode: one pass for each element of the results.

    >>> pb.jacrev(pb.prod)(pb.tensor([2.0, 5.0]))
    tensor([5., 2.])
    """
    return _matrices("jacrev", function, argnums, has_aux, holomorphic, False)


def _matrices(
    name: str,
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    holomorphic: bool,
    is_forward: bool | None,
) -> Callable[..., Any]:
    @wraps(function, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        partial, primals = with_arguments(name, function, argnums, args, kwargs)
        evaluation = Evaluation(name, partial, primals, has_aux, expects_reverse=not is_forward)
        sweeps = [sum(x.size for x in side) for side in (evaluation.inputs, evaluation.outputs)]
        if is_forward is not None:
            sweeps = [not is_forward, is_forward]
        by_columns = goes_forward(evaluation, holomorphic, *sweeps)
        blocks = _by_columns(evaluation) if by_columns else _by_rows(evaluation, holomorphic)
        inner = tree.flatten(
            primals[0] if isinstance(argnums, int) else tuple(primals), opaque=True
        )
        outer = tree.flatten(evaluation.value, opaque=True)
        result = tree.unflatten(outer[1], (tree.unflatten(inner[1], row) for row in blocks))
        return (result, evaluation.aux) if has_aux else result

    return derivatives


def hessian(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function that returns the second derivatives: the `jacobian` of the `jacobian`.

    >>> pb.hessian(lambda x: (pb.sqrt(x) - 2) ** 2)(4.0)
    tensor(0.125)
    """
    first = jacobian(function, argnums, has_aux, holomorphic)
    return jacobian(first, argnums, has_aux, holomorphic)


def goes_forward(evaluation: Evaluation, holomorphic: bool, forward: int, reverse: int) -> bool:
    """Whether to use forward mode, given the sweeps that each mode takes. It checks the dtypes."""
    inputs, outputs = evaluation.inputs, evaluation.outputs
    for y in outputs:
        if y.dtype not in INEXACT:
            raise TypeError(f"jacobian: a {y.dtype} result has no derivative. Return it as aux")
    takes, gives = ([x.dtype in COMPLEX for x in tensors] for tensors in (inputs, outputs))
    if holomorphic and not all(takes + gives):
        raise TypeError("jacobian: with holomorphic, all arguments and results must be complex")
    if any(takes) and any(gives) and not holomorphic:
        raise TypeError(
            "jacobian: one matrix describes a complex function of complex arguments only if it is "
            "holomorphic. Pass holomorphic=True if so, or else use real and imaginary parts"
        )
    if any(takes) != any(gives):  # One sweep suffices only if its seeds are on the real side.
        return any(gives)
    return forward < reverse


def on_basis(linear: Callable[..., list[Tensor]], tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    """For each of `tensors`, the results of `linear` for a 1 at each of its elements in turn."""
    stops = list(accumulate(x.size for x in tensors))
    total, basis = stops[-1] if stops else 0, []
    for x, stop in zip(tensors, stops, strict=True):
        which = reshaped(positions(total, x.device), (total, 1))
        ones = cast(which == positions(x.size, x.device) + (stop - x.size), x.dtype)
        basis.append(Mapped(reshaped(ones, (total, *x.shape)), Role.BATCHED))
    images = map_first_axis("jacobian", linear, total, basis)
    return [
        [narrow(image, 0, stop - x.size, x.size) for image in images]
        for x, stop in zip(tensors, stops, strict=True)
    ]


def _by_rows(evaluation: Evaluation, holomorphic: bool) -> list[list[Tensor]]:
    rows = on_basis(lambda *seeds: evaluation.pullback(seeds), evaluation.outputs)
    return [
        [
            reshaped(conjugated(block) if holomorphic else block, y.shape + block.shape[1:])
            for block in row
        ]
        for y, row in zip(evaluation.outputs, rows, strict=True)
    ]


def _by_columns(evaluation: Evaluation) -> list[list[Tensor]]:
    push = pushforward("jacobian", evaluation.inputs, evaluation.outputs, evaluation.pullback)
    columns = on_basis(push, evaluation.inputs)
    return [
        [
            reshaped(transposed(column[at], (*range(1, y.ndim + 1), 0)), y.shape + x.shape)
            for x, column in zip(evaluation.inputs, columns, strict=True)
        ]
        for at, y in enumerate(evaluation.outputs)
    ]
