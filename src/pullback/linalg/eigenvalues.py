"""Eigenvalues and eigenvectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pullback.core.dispatch import apply, apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, complex_of, real_part
from pullback.linalg.existence import (
    inverse_gaps,
    shared_by_ties,
    unless_tied,
    unless_undefined,
    vectors_read,
)
from pullback.linalg.finite import sparing_unused
from pullback.linalg.lapack import (
    OnMatrices,
    adjoint,
    hermitian_part,
    square_matrices,
    times,
    where_finite,
)
from pullback.linalg.systems import INVERSE
from pullback.linalg.vectors import or_zeros, phases
from pullback.ops.elementwise.arithmetic import conj
from pullback.ops.shapes.matrices import diagonal, from_diagonal
from pullback.ops.values.inspection import finfo

_REPEATED = (
    "{}: the eigenvectors of a repeated eigenvalue are not unique, and have no gradient (which "
    "second derivatives of eigenvalues need too). Perturb the matrix, or leave those vectors out"
)
_DEFECTIVE = "eig: there is no gradient at a matrix that lacks a full set of eigenvectors"


class Hermitian(OnMatrices):
    """The eigenvalues of a Hermitian operand, and if asked its eigenvectors."""

    def infer(self, a: Spec, *, vectors: bool) -> Spec | list[Spec]:
        values = a.like(a.shape[:-1], real_part(a.dtype))
        return [values, a] if vectors else values

    def twin(self, xp: Any, a: Any, *, vectors: bool) -> Any:
        if vectors:
            return where_finite(xp, xp.linalg.eigh, a)
        return where_finite(xp, lambda finite: [xp.linalg.eigvalsh(finite)], a)[0]

    @sparing_unused
    def reverse(self, step: Step, gs: Any) -> list[Tensor]:
        (a,) = step.operands
        if step.params["vectors"]:
            values, vectors = step.results
            to_values, to_vectors = or_zeros(step, gs)[0], gs[1]
        else:
            values, vectors = apply_many(self, a, vectors=True)
            to_values, to_vectors = gs, None
        if to_vectors is None or not values.size:
            to_values = shared_by_ties(to_values, values, vectors.mT, a, vectors)
            return [times(vectors * to_values[..., None, :], adjoint(vectors))]
        gaps, is_repeated = inverse_gaps(values)
        g = unless_undefined(to_vectors, is_repeated[..., None, :], _REPEATED.format("eigh"))
        to_values = unless_tied("eigh", to_values, is_repeated & vectors_read(step, 1, -1, values))
        to_values = shared_by_ties(to_values, values, vectors.mT, a, vectors)
        inner = times(adjoint(vectors), g) * gaps + from_diagonal(to_values)
        return [times(vectors, inner, adjoint(vectors))]


class General(OnMatrices):
    def infer(self, a: Spec) -> list[Spec]:
        return [a.like(shape, complex_of(a.dtype)) for shape in (a.shape[:-1], a.shape)]

    def twin(self, xp: Any, a: Any) -> Any:
        return where_finite(xp, xp.linalg.eig, a)

    @sparing_unused
    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        a, values, vectors = step.values
        if not values.size:
            return [None]
        left = apply(INVERSE, vectors, failure=_DEFECTIVE)
        # Rounding splits a defective eigenvalue into some that are about this sensitive.
        is_defective = abs(left).max(-1) > 0.1 / finfo(values).eps ** 0.5
        to_values = or_zeros(step, gs)[0]
        if gs[1] is not None:
            gaps, is_repeated = inverse_gaps(values)
            is_read = vectors_read(step, 1, -1, values)
            to_values = unless_tied("eig", to_values, is_repeated & is_read)
        to_values = shared_by_ties(to_values, values, left, a, vectors)
        inner = from_diagonal(unless_undefined(to_values, is_defective, _DEFECTIVE))
        if gs[1] is not None:
            is_undefined = (is_repeated | is_defective)[..., None, :]
            g = unless_undefined(gs[1], is_undefined, _REPEATED.format("eig"))
            # The vectors keep length 1, so the part of a cotangent along its own is lost.
            stretch = diagonal(times(adjoint(vectors), g)).real[..., None, :]
            inner = inner + times(adjoint(vectors), g - vectors * stretch) * conj(gaps)
        return [times(adjoint(left), inner, adjoint(vectors))]


EIGH = Hermitian("eigh")
EIG = General("eig")


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _pairs(values: Tensor, vectors: Tensor) -> Eigenpairs:
    has_phases = vectors.dtype in COMPLEX and vectors.size
    return Eigenpairs(values, vectors * phases(vectors) if has_phases else vectors)


def eigh(x: TensorLike, /) -> Eigenpairs:
    """The rising eigenvalues of the Hermitian part of `x`, and orthonormal vectors as columns.

    A complex vector is rotated so that its largest entry is real and positive.

    >>> pb.linalg.eigh(pb.tensor([[2.0, 1.0], [1.0, 2.0]])).eigenvalues
    tensor([1., 3.])
    """
    return _pairs(*apply_many(EIGH, hermitian_part(square_matrices("eigh", x)), vectors=True))


def eigvalsh(x: TensorLike, /) -> Tensor:
    """The rising eigenvalues of the Hermitian part of `x`.

    >>> pb.linalg.eigvalsh(pb.tensor([[2.0, 1.0], [1.0, 2.0]]))
    tensor([1., 3.])
    """
    return apply(EIGH, hermitian_part(square_matrices("eigvalsh", x)), vectors=False)


def eig(x: TensorLike, /) -> Eigenpairs:
    """The complex eigenvalues of any square matrix, in no order, and unit vectors as columns.

    Each vector is rotated so that its largest entry is real and positive.

    >>> pb.linalg.eig(pb.tensor([[2.0, 1.0], [0.0, 3.0]])).eigenvalues
    tensor([2.+0.j, 3.+0.j])
    """
    return _pairs(*apply_many(EIG, square_matrices("eig", x)))


def eigvals(x: TensorLike, /) -> Tensor:
    """The complex eigenvalues of any square matrix, in no order.

    >>> pb.linalg.eigvals(pb.tensor([[2.0, 1.0], [0.0, 3.0]]))
    tensor([2.+0.j, 3.+0.j])
    """
    return apply_many(EIG, square_matrices("eigvals", x))[0]
