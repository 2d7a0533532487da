"""A primitive bound to specs and params: all that is worked out once, and how it runs eagerly."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pullback.backends import settings
from pullback.core.errors import user_operation
from pullback.core.launching import Layout, executable_for, families
from pullback.core.primitive import NATIVE_FROM, Primitive
from pullback.core.spec import Spec
from pullback.ir import dtypes
from pullback.ir.dtypes import INEXACT
from pullback.ir.symbols import is_symbol

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution

ArrayFunction: TypeAlias = Callable[[list[Any]], Any]
"""From the operands' arrays to the result's, or to a sequence of them."""

MOST_CALLS = 4096
_MOST_LAYOUTS = 16

known: dict[tuple[Any, ...], Call] = {}

_strides_of = attrgetter("strides")

_silent = contextvars.Context()
_silent.run(np.seterr, all="ignore")

_WIDER = {dtypes.float16: dtypes.float32, dtypes.bfloat16: dtypes.float32}
_WIDEST = dict.fromkeys([*_WIDER, dtypes.float32], dtypes.float64)
_WIDEST[dtypes.complex64] = dtypes.complex128


class Call:
    """`primitive` on operands of these specs. Making one checks them."""

    # Every operation reads these, and slots are the quickest attributes.
    __slots__ = (
        "__dict__",
        "changes_when_linked",
        "chosen",
        "is_differentiable",
        "is_single",
        "operands",
        "params",
        "primitive",
        "results",
        "saves",
    )  # fmt: skip

    def __init__(
        self, primitive: Primitive, operands: Sequence[Spec], params: dict[str, Any]
    ) -> None:
        for spec in operands[1:]:
            if spec.device is not operands[0].device:
                raise ValueError(
                    f"{primitive.name}: operands must be on one device, got {operands[0].device} "
                    f"and {spec.device}. Move one with .to()"
                )
        inferred = primitive.infer(*operands, **params)
        self.primitive, self.operands, self.params = primitive, operands, params
        self.is_single = isinstance(inferred, Spec)
        self.results = (inferred,) if isinstance(inferred, Spec) else tuple(inferred)
        self.backend = (*self.results, *operands)[0].device.backend
        self.is_differentiable = any(spec.dtype in INEXACT for spec in self.results)
        is_composed = primitive.has_composition and not primitive.has_reverse
        self.changes_when_linked = is_composed or primitive.saves_residuals
        """Whether a gradient needs its composition run in its place, or more results from it."""
        self.saves: dict[tuple[bool, ...], tuple[int, ...]] = {}
        """What `reads` has answered. `dispatch` looks here first, which saves it a call."""
        self.chosen: ArrayFunction | None = None
        """What `run` does, once it has run. Likewise."""

    def reads(self, needs: tuple[bool, ...]) -> tuple[int, ...]:
        """The positions of the operands and results to save for the reverse rule."""
        if needs not in self.saves:
            count, wanted = len(needs) + len(self.results), self.primitive.reads(needs)
            positions = range(count) if wanted is None else (at % count for at in wanted)
            self.saves[needs] = tuple(positions)
        return self.saves[needs]

    def run(self, arrays: list[Any]) -> Any:
        """Computes this the fastest way. It returns None if it is sized, or must be composed."""
        if self.chosen is None:
            self.chosen = self._choose()
        return self.chosen(arrays)

    @cached_property
    def is_sized(self) -> bool:
        """Whether it depends on symbols. Then it can only be recorded."""
        specs = (*self.operands, *self.results)
        return any(spec.is_sized for spec in specs) or any(map(_is_sized, self.params.values()))

    def substituted(self, substitute: Substitution) -> Call:
        operands, params = substitute(self.operands), substitute(self.params)
        is_same = operands is self.operands and params is self.params
        return self if is_same else bind(self.primitive, operands, params)

    def _choose(self) -> ArrayFunction:
        if self.is_sized:
            return lambda arrays: None
        if self.primitive.kernel is None or settings.kernels == "twin":
            return self.twin
        if not any(spec.size for spec in self.results):
            return self.twin
        work = self.primitive.work(self.operands, self.results, self.params)
        is_forced = settings.kernels == "native" or self.results[0].device.kind != "cpu"
        return self._native() if work >= NATIVE_FROM or is_forced else self.twin

    @cached_property
    def twin(self) -> ArrayFunction:
        """`wide_twin`, with its results rounded and NumPy's warnings silenced."""
        function, asarray = self.wide_twin, self.backend.xp.asarray
        if function is None:
            return lambda arrays: None
        if self.primitive.is_view:
            return self.backend.on_device(lambda arrays: function(arrays[0]))
        narrow, is_single = [spec.array_dtype for spec in self.results], self.is_single

        kind, dtype = self.backend.xp.ndarray, narrow[0] if is_single else None
        count, scalar = len(self.operands), narrow[0].type if is_single else None

        def rounded(arrays: list[Any]) -> Any:
            silent = _silent.copy()  # One context cannot be entered twice at a time.
            if count == 2:  # Unpacking costs as much as a small addition does.
                computed = silent.run(function, arrays[0], arrays[1])
            elif count == 1:
                computed = silent.run(function, arrays[0])
            else:
                computed = silent.run(function, *arrays)
            if type(computed) is kind and computed.dtype is dtype:
                return computed
            if type(computed) is scalar:  # A ufunc gives this for 0-d operands.
                return asarray(computed)
            if is_single:
                return silent.run(asarray, computed, dtype)
            return silent.run(list, map(asarray, computed, narrow))

        return self.backend.on_device(rounded)

    @cached_property
    def wide_twin(self) -> Callable[..., Any] | None:
        """The primitive's twin, if it has one, as a function of arrays that it first widens."""
        primitive, function = self.primitive, self.primitive.bind_twin(self)
        table = {} if primitive.moves_data else _WIDEST if primitive.is_precise else _WIDER
        wide = [(at, table[x.dtype]) for at, x in enumerate(self.operands) if x.dtype in table]
        if function is None or primitive.is_view or not wide:
            return function

        def widened(*arrays: Any) -> Any:
            operands = list(arrays)
            for at, dtype in wide:
                operands[at] = operands[at].astype(dtype)
            return function(*operands)

        return widened

    def _native(self) -> ArrayFunction:
        """Runs the kernel, with a program for each layout of the operands that it meets."""
        programs: dict[Layout, Callable[[Sequence[Any]], None] | None] = {}
        allocators = [self.backend.allocator(spec.shape, spec.dtype) for spec in self.results]
        overwritten = self.primitive.overwrites(self.params)

        def native(arrays: list[Any]) -> Any:
            layout = tuple(map(_strides_of, arrays))
            try:
                program = programs[layout]
            except KeyError:
                if len(programs) >= _MOST_LAYOUTS:
                    programs.clear()
                program = programs[layout] = self._build(layout)
            if program is None:
                return self.twin(arrays)
            if overwritten:
                program(arrays)
                results = [arrays[at] for at in overwritten]
                return results[0] if self.is_single else results
            if self.is_single:
                result = allocators[0]()
                program([*arrays, result])
                return result
            results = [allocate() for allocate in allocators]
            program(arrays + results)
            return results

        return native

    def _build(self, layout: Layout) -> Callable[[Sequence[Any]], None] | None:
        found = executable_for(self.backend, self.primitive, self.operands, self.params, layout)
        # A bound method is a cheaper call than a callable object.
        return None if found is None else found.__call__


def _is_sized(param: Any) -> bool:
    """A param may be a spec or a graph, which know."""
    if isinstance(param, tuple):
        return any(map(_is_sized, param))
    return is_symbol(param) or getattr(param, "is_sized", False)


def bind(primitive: Primitive, operands: Sequence[Spec], params: dict[str, Any]) -> Call:
    """The call for these specs and params. Recent ones are remembered in `known`."""
    key = (primitive, *operands, *params.items())
    call = known.get(key)
    if call is None:
        try:
            call = Call(primitive, tuple(operands), params)
        except (TypeError, ValueError) as error:
            name, colon, problem = str(error).partition(": ")
            if colon and name.isidentifier():
                error.args = (f"{user_operation(name)}: {problem}",)
            raise
        if primitive.is_remembered:
            if len(known) >= MOST_CALLS:
                known.clear()
            known[key] = call
    return call


def forget() -> None:
    """Drops all that was worked out for eager operations, after a setting has changed."""
    known.clear()
    families.clear()


@contextmanager
def use_kernels(choice: str) -> Iterator[None]:
    """Forces `"twin"` or `"native"` in a block, for all threads, as `PULLBACK_KERNELS` does."""
    before, settings.kernels = settings.kernels, choice
    forget()
    try:
        yield
    finally:
        settings.kernels = before
        forget()
