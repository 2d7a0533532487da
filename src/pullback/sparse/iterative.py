"""Conjugate gradients, differentiated through the system that they solve.

The operator and the preconditioner are recorded as graphs, and every tensor that they read becomes
an operand of one primitive. With `A(x) = b`, its reverse rule solves `Aᴴ(λ) = g`: then `λ` is the
gradient of `b`, and `-λ` is the cotangent of `A(x)` for those tensors. No iteration is kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice
from math import prod
from operator import index
from typing import Any

import pullback as pb
from pullback.autodiff.batching import Mapped, Role, map_graph, with_roles
from pullback.autodiff.trace import Trace
from pullback.core.dispatch import apply
from pullback.core.dtypes import get_default_dtype, promote_dtypes
from pullback.core.graph import Graph
from pullback.core.handles import array_of, spec_of
from pullback.core.modes import switched
from pullback.core.node import Node
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike, wrap
from pullback.ir.dtypes import INEXACT, DType, float32, float64, real_part, working
from pullback.ops.operands import as_tensor
from pullback.sparse import checks
from pullback.sparse.conjugate_gradients import Operator, iterate
from pullback.sparse.direct import check_right_side
from pullback.sparse.tensor import SparseTensor

_DEFAULT_RTOL = {float32: 1e-5, float64: 1e-10}
_ITERATIONS_PER_UNKNOWN = 10


def _record(name: str, operator: Operator, spec: Spec) -> tuple[Graph, list[Tensor]]:
    """The graph of `operator`, and the tensors that it takes after its argument."""
    trace = Trace("cg", lambda x: [as_tensor(operator(x))], [spec])
    if trace.outputs[0].spec is not spec:
        raise ValueError(
            f"cg: {name} must map {spec} to the same, got {trace.outputs[0].spec}. "
            "Give b the shape and the dtype of its results"
        )
    if trace.written:
        raise ValueError(f"cg: {name} must be a fixed linear function, but it writes to a tensor")
    return trace.graph(), trace.captured


def _operators(tensors: Sequence[Tensor], *graphs: Graph) -> list[Operator]:
    """Each graph as a function of its first input. `tensors` are their other inputs, in order."""
    remaining = iter(tensors)

    def bound(graph: Graph) -> Operator:
        others = list(islice(remaining, len(graph.inputs) - 1))
        return lambda x: graph.replay([x, *others])[0]

    return [bound(graph) for graph in graphs]


class ConjugateGradients(Primitive):
    """The `x` with `A(x) = b`, from `b`, a first guess, and the tensors that `A` and `M` read."""

    moves_data = True  # The graphs need their inputs in the dtypes that they were recorded with.
    is_remembered = False

    def infer(self, b: Spec, *others: Spec, **params: Any) -> Spec:
        return b

    def twin(self, xp: Any, *arrays: Any, A: Graph, M: Graph, **settings: Any) -> Any:
        device = A.inputs[0].spec.device
        with switched(recording=None, autocast=None):
            b, x, *others = (
                wrap(Node(Spec(each.shape, each.dtype, device), each)) for each in arrays
            )
            operator, preconditioner = _operators(others, A, M)
            return array_of(iterate(operator, preconditioner, b, x, **settings))

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        settings, (_, _, *others), (x,) = dict(step.params), step.operands, step.results
        A, M = settings.pop("A"), settings.pop("M")
        operator, preconditioner = _operators(others, A, M)
        # The true adjoint, so that the gradient is right even if A was not quite Hermitian.
        pulled = _solve(
            lambda y: pb.vjp(operator, y)[1](y)[0], preconditioner, g, pb.zeros_like(g), **settings
        )
        wanted = [at for at in range(len(A.inputs) - 1) if step.needs[2 + at]]

        def applied(*tensors: Tensor) -> Tensor:
            chosen = dict(enumerate(others)) | dict(zip(wanted, tensors, strict=True))
            return _operators(list(chosen.values()), A)[0](x)

        changes = pb.vjp(applied, *(others[at] for at in wanted))[1](-pulled) if wanted else ()
        found = dict(zip(wanted, changes, strict=True))
        return pulled, None, *map(found.get, range(len(others)))

    def batch(
        self, size: int, batched: Sequence[bool], *operands: Tensor, A: Graph, M: Graph, **rest: Any
    ) -> Tensor:
        """One iteration for all the systems, whose `axes` count from the end."""
        b, x0, *others = with_roles(operands, [Role.BATCHED if f else Role.SHARED for f in batched])

        def mapped(graph: Graph, read: Sequence[Mapped], x: Tensor) -> Tensor:
            (image,) = map_graph(graph, size, [Mapped(x, Role.BATCHED), *read])
            return image.in_role(Role.BATCHED, size)

        count = len(A.inputs) - 1
        operator, inverse = partial(mapped, A, others[:count]), partial(mapped, M, others[count:])
        right, guess = (each.in_role(Role.BATCHED, size) for each in (b, x0))
        return _solve(operator, inverse, right, guess, **rest)


_CONJUGATE_GRADIENTS = ConjugateGradients("sparse_cg")


def _solve(A: Operator, M: Operator, b: Tensor, x0: Tensor, **settings: Any) -> Tensor:
    spec = spec_of(b)
    (graph_a, read_by_a), (graph_m, read_by_m) = _record("A", A, spec), _record("M", M, spec)
    operands = b, x0, *read_by_a, *read_by_m
    return apply(_CONJUGATE_GRADIENTS, *operands, A=graph_a, M=graph_m, **settings)


def _as_operator(given: Any, dtype: DType, axis: int | None) -> Operator:
    if callable(given):
        function: Operator = given
        return function
    matrix = checks.as_square("cg", given).astype(dtype)
    return lambda x: (matrix @ x[..., None])[..., 0] if axis == -1 else matrix @ x


def cg(
    A: SparseTensor | Operator,
    b: TensorLike,
    *,
    x0: TensorLike | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    M: SparseTensor | Operator | None = None,
) -> Tensor:
    """The `x` with `A @ x = b`, by conjugate gradients, for a Hermitian positive definite `A`.

    A matrix takes `b` as `solve` does. A function must be linear, and takes all of `b` as one
    vector. `M` approximates the inverse of `A`. The result is differentiable in `b`, and in
    `A.values` or any tensor that the function reads.

    It stops when `‖b - A @ x‖ ≤ rtol·‖b‖`: by default 1e-5, or 1e-10 in double precision. If that
    takes over `maxiter` iterations, by default ten for each unknown, or if `A` proves singular
    or not positive definite, it raises `numpy.linalg.LinAlgError`.

    >>> pb.sparse.cg(lambda x: 2 * x, [2.0, 4.0]).tolist()
    [1.0, 2.0]
    """
    if callable(A):
        right = as_tensor(b)
        dtype = right.dtype if right.dtype in INEXACT else get_default_dtype()
        shape, axis = right.shape, None
    else:
        right = as_tensor(b, checks.as_square("cg", A).device)
        check_right_side("cg", A, right)
        dtype = promote_dtypes(A.dtype, right.dtype)
        shape = (*checks.common_batch("cg", A.shape, right.shape), *right.shape[-2:])
        axis = -1 if right.ndim == 1 else -2
    wide = working(dtype)
    rtol = _DEFAULT_RTOL[real_part(wide)] if rtol is None else float(rtol)
    axes = tuple(range(-len(shape), 0)) if axis is None else (axis,)
    if maxiter is None:
        maxiter = _ITERATIONS_PER_UNKNOWN * prod(shape[each] for each in axes)
    if not 0 < rtol < 1 or index(maxiter) < 0:
        raise ValueError(f"cg: needs 0 < rtol < 1 and maxiter ≥ 0, got {rtol} and {maxiter}")
    guess = pb.zeros_like(right) if x0 is None else as_tensor(x0, right.device).detach()
    if guess.shape not in (right.shape, shape):
        raise ValueError(f"cg: x0 needs the shape of the solution, {shape}, got {guess.shape}")
    operator = _as_operator(A, wide, axis)
    inverse = (lambda x: x) if M is None else _as_operator(M, wide, axis)
    right, guess = (pb.broadcast_to(each.astype(wide), shape) for each in (right, guess))
    x = _solve(operator, inverse, right, guess, rtol=rtol, maxiter=index(maxiter), axes=axes)
    return x.astype(dtype)
