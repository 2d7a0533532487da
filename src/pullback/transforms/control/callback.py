"""`pure_callback`: calling Python, on NumPy arrays, from a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from pullback.autodiff.batching import Mapped, Role, Staged
from pullback.autodiff.trees import Skeleton, split
from pullback.core import tree
from pullback.core.dispatch import apply_many
from pullback.core.dtypes import as_dtype, kind_of
from pullback.core.modes import switched
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import int64
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.stacks import zeros
from pullback.ops.values.conversion import cast, moved
from pullback.transforms.control.staging import Schedule, choose, run_loop


@dataclass(frozen=True, eq=False)
class _Function:
    """A user's function, on flat lists of NumPy arrays."""

    function: Callable[..., Any]
    arguments: Skeleton
    results: Skeleton
    specs: tuple[Spec, ...]

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        with switched(recording=None, observer=None, autocast=None, site=None):
            returned = self.function(*self.arguments.fill(arrays))
        leaves = self.results.take("pure_callback", f"the result of {self}", returned)
        return list(map(self._checked, leaves, self.specs))

    def _checked(self, leaf: Any, spec: Spec) -> Any:
        array = np.asarray(leaf)
        is_number = array.dtype.kind in "biufc" or array.dtype == spec.dtype
        if not is_number or kind_of(as_dtype(array.dtype)) > kind_of(spec.dtype):
            got = array.dtype if is_number else repr(leaf)[:60]
            raise TypeError(f"pure_callback: {self} must return {spec}, as like says, got {got}")
        if array.shape != spec.shape:
            raise ValueError(
                f"pure_callback: {self} must return {spec}, as like says, got shape {array.shape}"
            )
        return np.array(array, spec.dtype, order="C")


class NoGradient:
    """The reverse rule of a callback."""

    name = "pure_callback"

    def __call__(self, residuals: Sequence[Tensor], gs: Sequence[Tensor | None]) -> NoReturn:
        raise TypeError(
            "pure_callback: has no gradient. Give it one with pb.custom_vjp or pb.custom_jvp, "
            "or detach() its arguments"
        )


class Callback(Staged):
    has_effects = is_pure = True
    holds_function = False
    is_remembered = False

    def infer(self, *specs: Spec, function: _Function) -> Sequence[Spec]:
        return function.specs

    def twin(self, xp: Any, *arrays: Any, function: _Function) -> list[Any]:
        backend = function.specs[0].device.backend
        # The function gets copies, since it may keep or change them, and plans reuse their memory.
        results = function([np.array(backend.to_host(array)) for array in arrays])
        return list(map(backend.from_host, results))

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> NoReturn:
        NoGradient()([], gs)

    def map(
        self,
        size: int,
        operands: Sequence[Mapped],
        active: Tensor | None = None,
        *,
        function: _Function,
    ) -> list[Mapped]:
        """One call for each element, or for each that is `active`."""
        batches = [x for x, role in operands if role is Role.BATCHED]
        if not batches:
            results = apply_many(self, *(x for x, _ in operands), function=function)
            return [Mapped(result, max(role for _, role in operands)) for result in results]

        def on_one(_: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
            given = iter(rows)
            arguments = [next(given) if role is Role.BATCHED else x for x, role in operands]

            def called() -> list[Tensor]:
                return apply_many(self, *arguments, function=function)

            if active is None:
                return called()
            return choose(cast(rows[-1], int64), [lambda: list(map(zeros, function.specs)), called])

        sequences = batches if active is None else [*batches, active]
        return [Mapped(y, Role.BATCHED) for y in run_loop(on_one, [], sequences, Schedule(size))]


CALLBACK = Callback("pure_callback")


def pure_callback(function: Callable[..., Any], like: Any, /, *args: Any) -> Any:
    """`function(*args)`, called on NumPy arrays whenever the values are known.

    So it works inside `compile`, `vmap`, loops and branches. `like` is a tensor, or nested ones,
    with the shapes and dtypes of the results. The function must depend on its arguments alone: it
    is not called if its results are not used. `vmap` calls it for each element. It has no gradient
    until `custom_vjp` or `custom_jvp` gives it one.

    >>> import numpy as np
    >>> pb.compile(lambda x: 2 * pb.pure_callback(np.sqrt, x, x))(pb.tensor([4.0, 9.0]))
    tensor([4., 6.])
    """
    if not callable(function):
        raise TypeError(f"pure_callback: needs a function first, got a {type(function).__name__}")
    models, results = split("pure_callback", like)
    if not models:
        raise ValueError(
            "pure_callback: like needs a tensor, since a call with no result is dropped"
        )
    arrays = tree.tree_map(lambda x: as_tensor(x) if isinstance(x, np.ndarray) else x, args)
    operands, arguments = split("pure_callback", arrays, convert=False)
    device = models[0].device
    specs = tuple(Spec(x.shape, x.dtype, device) for x in models)
    flat = _Function(function, arguments, results, specs)
    return results.fill(apply_many(CALLBACK, *(moved(x, device) for x in operands), function=flat))
