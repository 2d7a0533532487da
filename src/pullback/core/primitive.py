"""The declaration of a primitive: everything that the library knows about one operation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any

from pullback.backends import Backend, launchers
from pullback.core.spec import Spec

if TYPE_CHECKING:
    from pullback.core.calls import Call
    from pullback.core.tensor import Tensor
    from pullback.ir.program import Program
    from pullback.ir.views import View

PRIMITIVES: dict[str, Primitive] = {}
"""Every primitive of the modules imported so far, by name. Saved graphs use these names."""

importers: list[Callable[[], None]] = []
"""Functions that import the modules which may add to `PRIMITIVES`. The package supplies one."""

NATIVE_FROM = 1 << 14
"""From this much `work`, an eager operation runs its kernel instead of its twin."""


class Linearity(Enum):
    """How a primitive is linear in its float operands."""

    JOINT = auto()
    """In all of them together, as a sum is."""
    EACH = auto()
    """In each while the others are fixed, as a product is."""
    FIRST = auto()
    """In the first while the others are fixed, as a quotient is."""


class Primitive:
    """Subclass this, override what applies, make one instance, and call it through `apply`.

    Operands are tensors on one device. Params are hashable keywords that the code may specialise
    on, so a number that users choose freely is passed as a 0-d operand instead.

    A primitive defines what it computes with `twin` or, if it is fused, with `composition`.
    """

    kernel: str | None = None
    """Its launcher's name, which must have a row in `pullback.backends.launchers`."""

    takes_epilogue = False
    """Whether the launcher takes `epilogue=`, so that plans can fuse elementwise work into it."""

    is_inlined = False
    """Whether plans take its composition although it has a kernel, to fuse that with the rest."""

    takes_spaced_rows = False
    """Whether the CPU launcher takes results with any strides but the last, which is 1."""

    is_precise = False
    """Whether the twin computes float32 in float64. It always computes half precision wider."""

    moves_data = False
    """Whether the twin does no arithmetic, and so needs no widening."""

    linearity: Linearity | None = None
    """If it is not declared, an elementwise primitive is taken not to be linear."""

    draws = False
    """Whether it makes random numbers from a state, so `vmap` batches it though no operand is."""

    holds_function = False
    """Whether it runs a user's function, whose own operations an observer should be shown."""

    is_remembered = True
    """Whether its calls are cached. They must not be if the params hold users' objects."""

    has_effects = False
    """Whether each call must happen, in order: it is never merged with another or done ahead."""

    is_pure = False
    """Whether, though it `has_effects`, one call may stand for another with the same operands."""

    is_identity = False
    """Whether it returns its operand, and is there only to make a handle or to stop a gradient."""

    is_constant = False
    """Whether it has no operands, and becomes a constant once its params hold no symbols."""

    accumulates = False
    """Whether `reverse` may add into an operand's cotangent so far. See `Step.take_total`."""

    saves_residuals = False
    """Whether `for_gradient` adds results to a call that is about to be linked."""

    def __init__(self, name: str, *, register: bool = True) -> None:
        self.name = name
        if self.kernel is not None:
            launchers.check(self.kernel)
        if register and PRIMITIVES.setdefault(name, self) is not self:
            raise ValueError(f"there is already a primitive named {name}")
        kind = type(self)
        self.has_twin = kind.twin is not Primitive.twin
        self.has_composition = kind.composition is not Primitive.composition
        self.has_reverse = kind.reverse is not Primitive.reverse
        self.has_batch = kind.batch is not Primitive.batch
        self.is_view = kind.view is not Primitive.view

    def __repr__(self) -> str:
        return self.name

    def infer(self, *specs: Any, **params: Any) -> Spec | Sequence[Spec]:
        """The result's spec, or a sequence of them. Users' mistakes are raised here."""
        raise NotImplementedError

    def twin(self, *arguments: Any, **params: Any) -> Any:
        """`twin(xp, *arrays, **params)`: the result, computed with the array namespace `xp`.

        It is rounded to the inferred dtype afterwards, and NumPy's warnings are silenced.
        """
        raise NotImplementedError

    def bind_twin(self, call: Call) -> Callable[..., Any] | None:
        """The twin as a function of the arrays alone, if there is one."""
        return partial(self.twin, call.backend.xp, **call.params) if self.has_twin else None

    def composition(self, *operands: Any, **params: Any) -> Any:
        """The result from plain operations on tensors.

        It stands in for whichever of the twin, the kernel, `reverse` and `batch` is missing.
        """
        raise NotImplementedError

    def reverse(self, *arguments: Any, **params: Any) -> Sequence[Tensor | None]:
        """`reverse(step, g)`: each operand's gradient, by ordinary operations; None means zero.

        For several results `g` is a list, with None for the unused ones. The sweep sums a gradient
        over broadcast axes and casts it to the operand's dtype, dropping an imaginary part.
        """
        raise TypeError(f"{self.name} has no gradient. Use detach() on its operands")

    def reads(self, needs: Sequence[bool]) -> Iterable[int] | None:
        """What `reverse` reads for these `needs`: positions among the operands, then the results.

        A negative position counts from the last result. None keeps everything.
        """
        return None

    def for_gradient(self, call: Call, needs: Sequence[bool]) -> dict[str, Any]:
        """Params with which the results of `call` are followed by what `reverse` will read."""
        raise NotImplementedError

    def tangents(self, *arguments: Any, **params: Any) -> Sequence[Tensor | None]:
        """`tangents(operands, tangents, **params)`: each result's tangent; None means zero.

        Forward mode transposes `reverse`, unless that hands over with `autodiff.tangents.deferred`.
        """
        raise NotImplementedError

    def batch(self, *arguments: Any, **params: Any) -> Any:
        """`batch(size, batched, *operands, **params)`: the results for `size` sets of operands.

        Operands flagged in `batched` have an extra first axis, and so must every result.
        """
        raise NotImplementedError

    def view(self, *arguments: Any, **params: Any) -> View | Sequence[View] | None:
        """`view(source, **params)`: for a primitive that shares memory, where its results lie.

        None means that it needs a contiguous source.
        """
        raise NotImplementedError

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        """The twin's cost in simple operations on elements, to compare with `NATIVE_FROM`."""
        return max(spec.size for spec in (*operands, *results))

    def overwrites(self, params: Any) -> Sequence[int]:
        """For each result, the operand that an eager kernel writes it over, if it does that.

        The caller vouches that nothing else can see those operands.
        """
        return ()

    def launch(
        self,
        backend: Backend,
        program: Program,
        results: Sequence[View],
        *operands: View,
        **params: Any,
    ) -> None:
        """Adds the kernel's launches to `program`, or raises `Unsupported`."""
        assert self.kernel is not None
        backend.launcher(self.kernel)(program, results, *operands, **params)
