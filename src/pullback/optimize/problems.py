"""What the solvers share: a user's unknowns as one real vector, settings, and failures."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import pullback as pb
from pullback.autodiff.trace import Trace
from pullback.autodiff.trees import split
from pullback.core import tree
from pullback.core.devices import Device
from pullback.core.dtypes import promote_dtypes
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, INEXACT, DType, real_part, working
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import moved
from pullback.optimize.implicit import Function, implicit, linear_solver


class Problem:
    """`fun` and a start, which may have any shape, be complex, or be nested.

    `start` is that as a real vector, in the precision of the start or of `fun`, whichever is more.
    `fun` is called with a time if it `takes_time`, then the unknowns, and then `args`.
    A start that holds no tensor goes to the device of the tensors in `args`.
    """

    def __init__(
        self, name: str, fun: Callable[..., Any], start: Any, args: Any, *, takes_time: bool = False
    ) -> None:
        if not callable(fun):
            raise TypeError(f"{name}: fun must be a function, got {type(fun).__name__}")
        self.name, self._fun = name, fun
        self._args = args if isinstance(args, tuple) else (args,)
        is_numbers = _is_numbers(start)
        likes, self._skeleton = split(name, _stacked(start) if is_numbers else start)
        if not sum(x.size for x in likes):
            raise ValueError(f"{name}: the start holds no numbers")
        self.device = _device_in(start) or _device_in(self._args) or likes[0].device
        self._like = [moved(x, self.device) for x in likes]
        self.dtype = _precision(self._like)
        self.dtype = _precision([*self._like, *self._probe(takes_time)])
        self.eps = float(pb.finfo(self.dtype).eps)
        self.start = self._joined(self._leaves("the start", start))

    def _probe(self, takes_time: bool) -> list[Tensor]:
        """Empty tensors with the dtypes of the results of `fun`."""

        def results(vector: Tensor) -> list[Tensor]:
            return self._results(*([vector[0]] if takes_time else []), vector)

        trace = Trace(self.name, results, [spec_of(self._joined(self._like))])
        if trace.written:
            raise ValueError(
                f"{self.name}: fun must be a fixed function, but it writes to a tensor from "
                "outside it or draws random numbers"
            )
        return [pb.zeros(0, dtype=node.spec.dtype) for node in trace.outputs]

    def nested(self, vector: Tensor) -> Any:
        """The vector in the form of the start. Its further axes come last in each tensor."""
        leaves, at, more = [], 0, vector.shape[1:]
        for like in self._like:
            leaf, at = vector[at : at + like.size], at + like.size
            if like.dtype in COMPLEX:
                leaf, at = pb.complex(leaf, vector[at : at + like.size]), at + like.size
            leaves.append(leaf.reshape((*like.shape, *more)))
        return self._skeleton.fill(leaves)

    def alike(self, *inputs: Tensor) -> Tensor:
        """`fun` as a vector, where its result must have the form of the start."""
        return self._joined(self._leaves("the result of fun", self._called(*inputs)))

    def flat(self, vector: Tensor) -> Tensor:
        """`fun` as a vector, whatever form its result has."""
        results = self._results(vector)
        return self._joined(results, results)

    def real(self, what: str, value: Any) -> Tensor:
        """A setting as a tensor of the problem's dtype."""
        tensor = self._as_tensor(value)
        if tensor.dtype in COMPLEX:
            raise TypeError(f"{self.name}: {what} must be real, got {tensor.dtype}")
        return tensor.astype(self.dtype)

    def spread(self, what: str, value: Any) -> Tensor:
        """A real setting in the form of the start, as a vector that serves both complex parts."""
        pairs = zip(self._leaves(what, value), self._like, strict=True)
        return self._joined([x * (1 + 1j) if like.dtype in COMPLEX else x for x, like in pairs])

    def _called(self, *inputs: Tensor) -> Any:
        result = self._fun(*inputs[:-1], self.nested(inputs[-1]), *self._args)
        if result is None:
            raise TypeError(f"{self.name}: fun returned None. Is a return missing?")
        return result

    def _results(self, *inputs: Tensor) -> list[Tensor]:
        result = self._called(*inputs)
        if _is_numbers(result):
            result = self._as_tensor(result)
        return split(self.name, result)[0]

    def _as_tensor(self, value: Any) -> Tensor:
        """Python numbers keep all of their digits, and a list is stacked."""
        kinds = {type(leaf) for leaf in tree.flatten(value)[0]}
        if kinds <= {bool, int, float, complex}:
            dtype = promote_dtypes(self.dtype, pb.complex64) if complex in kinds else self.dtype
            return pb.asarray(value, dtype, device=self.device)
        if isinstance(value, list | tuple):
            return pb.stack([self._as_tensor(each) for each in value])
        return pb.asarray(value, device=self.device)

    def _leaves(self, what: str, value: Any) -> list[Tensor]:
        is_one = self._skeleton.structure is None
        given = [value] if is_one else self._skeleton.take(self.name, what, value)
        leaves = [self._as_tensor(leaf) for leaf in given]
        for leaf, like in zip(leaves, self._like, strict=True):
            if leaf.shape != like.shape and not leaf.size == like.size == 1:
                raise ValueError(
                    f"{self.name}: {what} must have the shape of the start, {like.shape}, "
                    f"got {leaf.shape}"
                )
            if leaf.dtype in COMPLEX and like.dtype not in COMPLEX:
                raise TypeError(f"{self.name}: {what} is complex, so the start must be complex too")
        return leaves

    def _joined(self, leaves: Sequence[Tensor], likes: Sequence[Tensor] = ()) -> Tensor:
        parts = []
        for leaf, like in zip(leaves, likes or self._like, strict=True):
            parts += [leaf.real, leaf.imag] if like.dtype in COMPLEX else [leaf]
        return pb.concat([part.astype(self.dtype).flatten() for part in parts])

    def tolerance(self, what: str, given: float | None, default: float) -> float:
        """A relative tolerance. The default is raised to what the dtype can resolve."""
        least = 4 * self.eps
        if given is None:
            return max(default, 25 * least)
        if not least <= given < 1:
            advice = "" if self.dtype == pb.float64 else ". Start from float64 for more digits"
            raise ValueError(
                f"{self.name}: {what} must be under 1, and at least {least:.1e} in {self.dtype}, "
                f"got {given}{advice}"
            )
        return float(given)

    def limit(self, what: str, given: int) -> int:
        if operator.index(given) < 1:
            raise ValueError(f"{self.name}: {what} must be at least 1, got {given}")
        return operator.index(given)

    def outcome(
        self, x: Tensor, failures: Mapping[str, Tensor], throw: bool
    ) -> tuple[Tensor, Tensor]:
        """`x`, and whether there was no failure. With `throw`, the first that is true raises."""
        has_failed = pb.zeros((), dtype=pb.bool, device=self.device)
        for cause, is_met in failures.items():
            if throw:
                x = checked(x, has_failed | ~is_met, f"{self.name}: {cause}", RuntimeError)
            has_failed = has_failed | is_met
        return x, ~has_failed

    def differentiable(
        self, x: Tensor, success: Tensor, residual: Function, *, is_hessian: bool = False
    ) -> Tensor:
        """`x`, with the derivatives that keep `residual(x)` at zero. After a failure they are 0."""
        solve = linear_solver(self.name, is_hessian=is_hessian)
        return implicit(self.name, lambda x: pb.where(success, residual(x), x), x, solve)


def _is_numbers(value: Any) -> bool:
    """Whether this is one array as SciPy takes it: numbers or scalars, perhaps in lists."""
    if isinstance(value, list | tuple):
        return not hasattr(value, "_fields") and all(map(_is_numbers, value))
    return isinstance(value, int | float | complex) or getattr(value, "shape", None) == ()


def _stacked(value: Any) -> Tensor:
    is_mixed = isinstance(value, list | tuple) and any(isinstance(x, Tensor) for x in value)
    return pb.stack([_stacked(each) for each in value]) if is_mixed else pb.asarray(value)


def _device_in(values: Any) -> Device | None:
    """The device of the first tensor, if there is one."""
    return next((x.device for x in tree.flatten(values)[0] if isinstance(x, Tensor)), None)


def _precision(tensors: Sequence[Tensor]) -> DType:
    dtypes = [real_part(working(x.dtype)) for x in tensors if x.dtype in INEXACT]
    return reduce(promote_dtypes, dtypes or [working(pb.get_default_dtype())])


def norm(vector: Tensor) -> Tensor:
    """The largest magnitude, which unlike a sum of squares cannot overflow."""
    return abs(vector).max()


class Progress(NamedTuple):
    """How far a step of an iteration moved, against a relative tolerance.

    `is_short` is for `x` as a whole, which hides its small unknowns. So `unsettled` is the largest
    move of an unknown that is not within the tolerance by itself.
    """

    is_short: Tensor
    unsettled: Tensor

    @classmethod
    def of(cls, step: Tensor, x: Tensor, start: Tensor, tol: float) -> "Progress":
        # An unknown that tends to zero never settles in proportion to itself.
        floor = tol * pb.minimum(pb.maximum(norm(x), norm(start)), 1)
        is_settled = abs(step) <= tol * (abs(x) + floor)
        return cls(norm(step) <= tol * (norm(x) + floor), norm(pb.where(is_settled, 0, step)))

    def ends(self, before: Tensor) -> Tensor:
        """Whether all has settled, or else is rounding: no less than was unsettled `before`."""
        return self.is_short & ((self.unsettled == 0) | (self.unsettled >= before))


def is_finite(x: Tensor) -> Tensor:
    return pb.isfinite(x).all()
