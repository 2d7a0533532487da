"""A whole Jacobian, by reverse mode and by central differences."""

from collections.abc import Callable

import numpy as np

from pullback.autodiff.reverse import vjp
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import INEXACT
from pullback.ops.operands import as_tensor
from pullback.testing.coordinates import (
    Vector,
    change,
    doubled,
    from_vector,
    to_vector,
    unit,
    width,
)


def jacobians(
    f: Callable[[Tensor], Tensor], x: TensorLike, *, delta: float = 1e-3
) -> tuple[Vector, Vector]:
    """The analytic and the central-difference Jacobian, as real arrays `[x.size, f(x).size]`.

    A complex entry counts as two, real then imaginary. Differences are taken in double precision.

    >>> analytic, numeric = pb.testing.jacobians(pb.square, pb.tensor([1.0, 3.0]))
    >>> analytic.tolist(), np.allclose(analytic, numeric)
    ([[2.0, 0.0], [0.0, 6.0]], True)
    """
    if not delta > 0:
        raise ValueError(f"jacobians: delta must be positive, got {delta}")
    x = as_tensor(x).detach()
    y, pull = vjp(f, x)
    if not isinstance(y, Tensor) or y.dtype not in INEXACT:
        got = y.dtype if isinstance(y, Tensor) else type(y).__name__
        raise TypeError(f"jacobians: f must return one float or complex tensor, got {got}")
    analytic, numeric = np.zeros((2, width(x), width(y)))
    for column in range(width(y)):
        analytic[:, column] = to_vector(pull(*from_vector(unit(width(y), column), [y])))
    wide, point = x.astype(doubled(x.dtype)), to_vector([x])
    for row in range(width(x)):
        step = delta * unit(width(x), row)
        after, before = (
            to_vector([f(*from_vector(at, [wide]))]) for at in (point + step, point - step)
        )
        numeric[row] = change(after, before) / (2 * delta)
    return analytic, numeric
