"""A few eigenvalues of a symmetric matrix, from SciPy's ARPACK, with derivatives of any order."""

from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import pullback as pb
from pullback.core.dispatch import apply, apply_many
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, float64
from pullback.ops.values.checks import checked
from pullback.sparse import checks, superlu
from pullback.sparse.arpack import RANKINGS, eigenpairs
from pullback.sparse.composition import diags
from pullback.sparse.direct import solve
from pullback.sparse.iterative import cg_by_columns
from pullback.sparse.pattern import Pattern
from pullback.sparse.primitives.layout import check_layout
from pullback.sparse.primitives.products import SAMPLED
from pullback.sparse.tensor import SparseTensor


class Eigenpairs(Primitive):
    """From the values and the layout of a matrix, to `k` eigenvalues and their vectors.

    `skew` is how far from symmetric the matrix may be, as a share of its largest entry.
    """

    def infer(self, values: Spec, *layout: Spec, k: int, **params: Any) -> list[Spec]:
        rows, _ = check_layout(self.name, layout, values)
        return [values.like((k,)), values.like((rows, k))]

    def twin(self, xp: Any, values: Any, *layout: Any, k: int, which: str, skew: float) -> Any:
        arrays = (superlu.on_host(xp, each) for each in (values, *layout[:2]))
        matrix = superlu.square_matrix("eigsh", *arrays)
        if abs(matrix - matrix.T).max() > skew * abs(matrix).max():
            raise LinAlgError("eigsh: the matrix is not symmetric. Store both of its triangles")
        pairs = eigenpairs((matrix + matrix.T) / 2, k, which)
        return [xp.asarray(np.ascontiguousarray(each, values.dtype)) for each in pairs]

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        (values, *layout), (w, vectors) = step.operands, step.results
        pulled = pb.zeros_like(vectors) if gs[0] is None else vectors * gs[0]
        if gs[1] is not None:
            matrix = SparseTensor(Pattern((vectors.shape[0],) * 2, layout), values)
            pulled = pulled + _through_vectors(matrix, w, vectors, gs[1], step.params["which"])
        both = apply(SAMPLED, pulled, vectors, *layout) + apply(SAMPLED, vectors, pulled, *layout)
        return [both / 2, *[None] * len(layout)]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Any:
        def one(_: None, at: Tensor) -> tuple[None, list[Tensor]]:
            pairs = zip(operands, batched, strict=True)
            return None, apply_many(self, *(x[at] if flag else x for x, flag in pairs), **params)

        return pb.scan(one, None, pb.arange(size, device=operands[0].device))[1]


_EIGENPAIRS = Eigenpairs("sparse_eigenpairs")


def _through_vectors(A: SparseTensor, w: Tensor, vectors: Tensor, g: Tensor, which: str) -> Tensor:
    """For each column, the pseudoinverse of `w - A` times that of `g`.

    Among the known vectors that is a division. At right angles to them `w - A` is definite if `w`
    is from an end of the spectrum, and `A⁻¹·(w - A)` is if `w` is small. So conjugate gradients
    solve with it.
    """
    overlaps, gaps = vectors.T @ g, w - w[:, None]
    is_own = pb.eye(w.size, dtype=pb.bool, device=w.device)
    scale = abs(A.values).max().detach()
    is_apart = is_own | (abs(gaps) > 100 * pb.finfo(w.dtype).eps * scale)
    tie = "eigsh: the vectors of a repeated eigenvalue have no derivative"
    among = pb.where(
        is_own, 0, overlaps / pb.where(is_own, 1, checked(gaps, is_apart, tie, LinAlgError))
    )
    if w.size == vectors.shape[0]:
        return vectors @ among
    signs = pb.sign(w).detach() if which == "LM" else 1 if which == "LA" else -1

    def outside(x: Tensor) -> Tensor:
        return x - vectors @ (vectors.T @ x)

    def scaled(x: Tensor) -> Tensor:
        return signs * outside(solve(A, x) if which == "SM" else x / scale)

    def definite(x: Tensor) -> Tensor:
        rest = outside(x)
        return x - rest + scaled(rest * w - A @ rest)

    return vectors @ among + cg_by_columns(definite, scaled(outside(g)))


def eigsh(A: SparseTensor, k: int = 6, *, which: str = "LM") -> tuple[Tensor, Tensor]:
    """`k` eigenvalues of a real symmetric matrix in rising order, and their vectors as columns.

    `which` picks the largest or smallest by magnitude ("LM", "SM") or by value ("LA", "SA"). Both
    results are differentiable in `A.values`. A matrix that is not symmetric, and an iteration that
    does not converge, raise `numpy.linalg.LinAlgError`.

    >>> pb.sparse.eigsh(pb.sparse.diags([3.0, -5.0, 1.0]), 2, which="LA")[0].tolist()
    [1.0, 3.0]
    """
    if checks.as_square("eigsh", A).ndim != 2:
        raise ValueError(f"eigsh: needs a single matrix, got shape {A.shape}. Use vmap")
    if A.dtype in COMPLEX:
        raise TypeError(f"eigsh: needs a real matrix, got {A.dtype}")
    if which not in RANKINGS:
        raise ValueError(f"eigsh: which must be one of {list(RANKINGS)}, got {which!r}")
    if not 1 <= index(k) <= A.shape[0]:
        raise ValueError(f"eigsh: k must be from 1 to {A.shape[0]}, got {k}")
    matrix, shift = A.astype(float64), pb.zeros((), dtype=float64, device=A.device)
    if which == "SM":
        # Just over the rounding, so that a singular matrix such as a Laplacian has an inverse.
        largest = abs(pb.concat([matrix.values.detach(), shift[None]])).max()
        shift = 64 * A.shape[0] ** 0.5 * pb.finfo(float64).eps * pb.where(largest > 0, largest, 1)
        matrix = matrix + diags(shift, 0, A.shape)
    settings = {"k": index(k), "which": which, "skew": float(pb.finfo(A.dtype).eps) ** 0.5}
    w, vectors = apply_many(_EIGENPAIRS, matrix._values, *matrix._pattern.layout, **settings)
    return (w - shift).astype(A.dtype), vectors.astype(A.dtype)
