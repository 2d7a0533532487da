"""Matrix products."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from pullback.backends import Backend
from pullback.core.calls import Call
from pullback.core.dispatch import dispatch
from pullback.core.errors import user_operation
from pullback.core.handles import array_of, node_of, spec_of
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.primitive import Linearity, Primitive
from pullback.core.protocols import Overloading
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, resolve
from pullback.ir.dtypes import bool_
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.operands import common_shape
from pullback.ops.promotion import autocast_operands, promote
from pullback.ops.shapes.movement import TRANSPOSE, rank_aligned, reshaped, swap_last_axes
from pullback.ops.shapes.reshaping import matrix_transpose

_PRODUCTS_PER_OPERATION = 8
_OPERATIONS_PER_MATRIX = 128


class Matmul(Primitive):
    """`[..., m, k]` times `[..., k, n]`, with the leading axes broadcast.

    `transposes` says which operands are transposed views. Their gradients are computed transposed
    too, so that they come out laid like the matrices that they belong to.
    """

    kernel = "gemm.matmul"
    takes_epilogue = True
    linearity = Linearity.EACH

    def infer(self, a: Spec, b: Spec, *, transposes: tuple[bool, bool]) -> Spec:
        if a.dtype is bool_ or a.dtype is not b.dtype:
            raise TypeError(f"matmul: needs numbers of one dtype, got {a.dtype} and {b.dtype}")
        if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
            raise _misfit(a.shape, b.shape)
        try:
            batch = common_shape("matmul", [a.shape[:-2], b.shape[:-2]])
        except ValueError:
            raise ValueError(
                f"matmul: leading axes must broadcast, got {a.shape} and {b.shape}"
            ) from None
        return a.like((*batch, a.shape[-2], b.shape[-1]))

    def twin(self, xp: Any, a: Any, b: Any, *, transposes: tuple[bool, bool]) -> Any:
        return xp.matmul(a, b)

    def bind_twin(self, call: Call) -> Callable[..., Any]:
        function: Callable[..., Any] = call.backend.xp.matmul
        return function

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        each = 1 + operands[0].shape[-1] // _PRODUCTS_PER_OPERATION
        return results[0].size * each + prod(results[0].shape[:-2]) * _OPERATIONS_PER_MATRIX

    def launch(
        self,
        backend: Backend,
        program: Any,
        results: Any,
        *operands: Any,
        transposes: Any = None,
        **options: Any,
    ) -> None:
        batch = results[0].shape[:-2]
        a, b = (operand.broadcast((*batch, *operand.shape[-2:])) for operand in operands)
        super().launch(backend, program, results, a, b, **options)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return [other for other, need in zip((1, 0), needs, strict=True) if need]

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        a, b, _ = step.values
        a_is_transposed, b_is_transposed = step.params["transposes"]
        to_a = None
        if step.needs[0]:
            b = conjugated(b)
            to_a = (
                swap_last_axes(product(b, swap_last_axes(g)))
                if a_is_transposed
                else product(g, swap_last_axes(b))
            )
        if not step.needs[1]:
            return [to_a, None]
        if step.specs[1].ndim == 2 and g.ndim > 2:  # One tall product sums over the batch.
            a, g = (reshaped(x, (prod(x.shape[:-1]), x.shape[-1])) for x in (a, g))
        a = conjugated(a)
        return [
            to_a,
            swap_last_axes(product(swap_last_axes(g), a))
            if b_is_transposed
            else product(swap_last_axes(a), g),
        ]

    def batch(
        self, size: int, batched: Sequence[bool], *operands: Tensor, transposes: Any
    ) -> Tensor:
        a, b = operands
        if not batched[0] and a.ndim == 2 and b.shape[1:] == (a.shape[1], 1):
            # One matrix times many vectors is a single product.
            rows = product(reshaped(b, (size, a.shape[1])), swap_last_axes(a))
            return reshaped(rows, (size, a.shape[0], 1))
        return product(*rank_aligned(batched, operands))


MATMUL = Matmul("matmul")
_AS_THEY_LIE = {"transposes": (False, False)}
"""For a product that will have no gradient, which is all that `transposes` is for."""


def _misfit(a: tuple[int, ...], b: tuple[int, ...]) -> ValueError:
    hint = ""
    if len(b) > 1 and a and a[-1] == b[-1]:
        hint = ". Did you mean transpose_b=True?"
    elif len(a) > 1 and len(b) > 1 and a[-2] == b[-2]:
        hint = ". Did you mean transpose_a=True?"
    return ValueError(f"{user_operation('matmul')}: inner sizes must match, got {a} and {b}{hint}")


def _is_transposed(node: Node) -> bool:
    if node.data is not None:
        strides: tuple[int, ...] = node.data.strides
        return 0 < strides[-2] < strides[-1]
    op = node.op
    return (
        op is not None
        and op.call.primitive is TRANSPOSE
        and op.call.params["order"][-2] == node.spec.ndim - 1
    )


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for tensors of one dtype that have at least two axes."""
    if modes.recording is not None:
        a, b = resolve(a), resolve(b)
    elif not modes.grad_enabled and array_of(a) is not None and array_of(b) is not None:
        return dispatch(MATMUL, (a, b), _AS_THEY_LIE)[0]
    return dispatch(
        MATMUL, (a, b), {"transposes": (_is_transposed(node_of(a)), _is_transposed(node_of(b)))}
    )[0]


def _in_form(x: Tensor, transpose: bool, adjoint: bool) -> Tensor:
    x = conjugated(x) if adjoint else x
    return matrix_transpose(x) if (transpose or adjoint) and x.ndim > 1 else x


def matmul(
    a: Any,
    b: Any,
    /,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    transpose_output: bool = False,
    conjugate_output: bool = False,
) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and for leading axes.

    Either operand may be sparse. Transposed operands are read where they lie, at no cost.

    >>> pb.matmul(pb.ones((2, 3)), pb.ones((4, 3)), transpose_b=True).shape
    (2, 4)
    """
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        name = "a" if transpose_a and adjoint_a else "b"
        raise ValueError(f"matmul: give transpose_{name} or adjoint_{name}, not both")
    are_dense = isinstance(a, Tensor) and isinstance(b, Tensor)
    if not are_dense or spec_of(a).dtype is not spec_of(b).dtype:
        for operand in (a, b):
            if isinstance(operand, Overloading):
                taken: Tensor = operand.take_over(
                    "matmul", a, b, transpose_a=transpose_a, transpose_b=transpose_b,
                    adjoint_a=adjoint_a, adjoint_b=adjoint_b,
                    transpose_output=transpose_output, conjugate_output=conjugate_output,
                )  # fmt: skip
                return taken
        a, b = promote(a, b)
    if modes.autocast is not None:
        a, b = autocast_operands(a, b)
    if transpose_a or transpose_b or adjoint_a or adjoint_b:
        a, b = _in_form(a, transpose_a, adjoint_a), _in_form(b, transpose_b, adjoint_b)
    are_matrices = spec_of(a).ndim > 1 and spec_of(b).ndim > 1
    result = product(a, b) if are_matrices else _product_with_vector(a, b)
    if transpose_output and are_matrices:
        result = matrix_transpose(result)
    return conjugated(result) if conjugate_output else result


def _product_with_vector(a: Tensor, b: Tensor) -> Tensor:
    left, right = spec_of(a).shape, spec_of(b).shape
    if not (left and right):
        name = user_operation("matmul")
        raise ValueError(f"{name}: needs at least one axis, got {left} and {right}. Use *")
    if left[-1] != right[-2 if len(right) > 1 else 0]:
        raise _misfit(left, right)
    a = reshaped(a, (1, left[0])) if len(left) == 1 else a
    b = reshaped(b, (right[0], 1)) if len(right) == 1 else b
    return reshaped(product(a, b), left[:-1] if len(right) == 1 else right[:-2] + right[-1:])
