"""Derivatives of any order, checked against central differences.

The results are summed with random weights, so one sweep gives a gradient that any wrong entry of
the Jacobian would change. The next order checks that sweep in the same way, as a function of the
arguments and of the weights. Its derivative by the weights is what forward mode computes.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.autodiff.reverse import vjp
from pullback.core import tree
from pullback.core.modes import no_grad
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, INEXACT
from pullback.ops.operands import as_tensor
from pullback.ops.values.inspection import finfo
from pullback.testing.coordinates import (
    Vector,
    change,
    doubled,
    from_vector,
    to_vector,
    unit,
    width,
)

Flat = Callable[..., list[Tensor]]

_MOST_ENTRIES = 32
"""Of a larger tensor this many entries are checked one by one, and all of them together."""

_ROUNDINGS = 16
"""How many units of rounding error a result may carry."""


class _Tolerance(NamedTuple):
    delta: float | None
    rtol: float | None
    atol: float


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    *,
    order: int = 1,
    delta: float | None = None,
    rtol: float | None = None,
    atol: float = 1e-7,
) -> None:
    """Raises `AssertionError`, with the worst entry, unless the derivatives of `f(*args)` hold.

    Arguments and results may be nested, complex or sparse. Float and complex arguments are given
    to `f` in double precision, and the others are held fixed. The step `delta` and `rtol` suit the
    precision of the results: in double they are 6e-6 and 3e-5.

    >>> pb.testing.check_grads(lambda x, y: pb.sin(x) * y, (1.0, 2j), order=2)
    >>> pb.testing.check_grads(lambda x: x * x.detach(), (3.0,))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: check_grads: a derivative of order 1 is wrong...
    """
    if not isinstance(args, tuple | list):
        raise TypeError(f"check_grads: args must be a tuple, got {type(args).__name__}. Pass (x,)")
    if order < 1:
        raise ValueError(f"check_grads: the order must be at least 1, got {order}")
    function, inputs, names = _flattened(f, args)
    rng, tolerance = np.random.default_rng(0), _Tolerance(delta, rtol, atol)
    with no_grad():
        for level in range(1, order + 1):
            weights = _check(function, inputs, names, level, tolerance, rng)
            function, inputs = _swept(function, len(inputs)), [*inputs, *weights]
            names += [f"cotangent {at} of order {level}" for at in range(len(weights))]


def _varies(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or getattr(leaf, "dtype", None) in INEXACT


def _flattened(f: Callable[..., Any], args: Sequence[Any]) -> tuple[Flat, list[Tensor], list[str]]:
    """`f` from and to lists of float or complex tensors, its inputs, and their names."""
    leaves, structure = tree.flatten(tuple(args))
    counts = [len(tree.flatten(argument)[0]) for argument in args]
    names = [
        f"args[{at}]" if count == 1 else f"leaf {leaf} of args[{at}]"
        for at, count in enumerate(counts)
        for leaf in range(count)
    ]
    varying = [at for at, leaf in enumerate(leaves) if _varies(leaf)]
    if not varying:
        raise TypeError("check_grads: needs a float or complex argument. Write 1.0 for 1")

    def function(*inputs: Tensor) -> list[Tensor]:
        given = dict(enumerate(leaves)) | dict(zip(varying, inputs, strict=True))
        results = tree.flatten(f(*tree.unflatten(structure, given.values())))[0]
        if not any(map(_varies, results)):
            raise TypeError("check_grads: f must return a float or complex tensor")
        return [as_tensor(result) for result in results if _varies(result)]

    chosen = [leaves[at] for at in varying]
    inputs = [x.detach() if isinstance(x, Tensor) else Tensor(np.asarray(x)) for x in chosen]
    return function, [x.astype(doubled(x.dtype)) for x in inputs], [names[at] for at in varying]


def _swept(function: Flat, count: int) -> Flat:
    """The gradients of `function`, from its `count` inputs and then its results' cotangents."""
    return lambda *values: list(vjp(function, *values[:count])[1](list(values[count:])))


def _check(
    function: Flat,
    inputs: list[Tensor],
    names: list[str],
    level: int,
    tolerance: _Tolerance,
    rng: np.random.Generator,
) -> list[Tensor]:
    """Checks the first derivatives of `function`, and returns the weights that it used."""
    results, pull = vjp(function, *inputs)
    epsilon = max(finfo(y).eps for y in results)
    delta = tolerance.delta or epsilon ** (1 / 3)
    rtol = 5 * epsilon ** (1 / 3) if tolerance.rtol is None else tolerance.rtol
    weights = from_vector(_signed(rng, sum(map(width, results))), results)
    weighing = to_vector(weights)
    failures = []
    for at, gradient in enumerate(pull(weights)):
        x, point, partials = inputs[at], to_vector([inputs[at]]), to_vector([gradient])
        for position, direction in _directions(partials, rng):
            step = delta * np.maximum(abs(point), 1) * direction
            after, before = (
                to_vector(function(*_replaced(inputs, at, point + side))) for side in (step, -step)
            )
            length = 2 * abs(step).max()
            numeric = weighing @ change(after, before) / length
            analytic = 2 * partials[step != 0] @ step[step != 0] / length
            noise = _ROUNDINGS * epsilon * np.linalg.norm(after[after != before]) / length
            allowed = tolerance.atol + rtol * abs(numeric) + noise
            if not abs(analytic - numeric) <= allowed < np.inf:
                gap = np.nan_to_num(abs(analytic - numeric), nan=np.inf)
                where = f"{names[at]} {_place(x, position)}"
                failures.append((position is not None, gap, where, analytic, numeric))
    if failures:
        _, _, where, analytic, numeric = max(failures)
        raise AssertionError(
            f"check_grads: a derivative of order {level} is wrong. The worst is by {where}: for a "
            f"weighted sum of the results the rules give {analytic:.9g}, and differences "
            f"{numeric:.9g}. That also happens at a kink, and if f draws random numbers"
        )
    return weights


def _signed(rng: np.random.Generator, count: int) -> Vector:
    """Random numbers of either sign, none so small that it could hide an error."""
    return np.copysign(rng.uniform(0.5, 1, count), rng.standard_normal(count))


def _directions(partials: Vector, rng: np.random.Generator) -> Iterator[tuple[int | None, Vector]]:
    for position in rng.permutation(partials.size)[:_MOST_ENTRIES]:
        yield int(position), unit(partials.size, position)
    if partials.size > _MOST_ENTRIES:
        # Each entry moves less, so that together they do not carry the point across a kink.
        yield None, _signed(rng, partials.size) / np.sqrt(partials.size)


def _replaced(inputs: list[Tensor], at: int, point: Vector) -> list[Tensor]:
    """New handles, because the function may write to its arguments."""
    (moved,) = from_vector(point, [inputs[at]])
    return [moved if position == at else x.detach() for position, x in enumerate(inputs)]


def _place(x: Tensor, position: int | None) -> str:
    if position is None:
        return "along a random direction"
    entry, part = divmod(position, 2 if x.dtype in COMPLEX else 1)
    index = [int(each) for each in np.unravel_index(entry, x.shape)]
    return f"at {index}" + (f", {('real', 'imaginary')[part]} part" if x.dtype in COMPLEX else "")
