"""The program of one eager operation. It is lowered once for many sizes, if many come."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from pullback.backends import Backend, Executable
from pullback.core.devices import Device
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.ir.dtypes import DType
from pullback.ir.failures import Unsupported
from pullback.ir.symbols import SMALLEST
from pullback.ir.views import Shape, row_major

if TYPE_CHECKING:
    from pullback.ir.program import Program
    from pullback.ir.scopes import Scope
    from pullback.ir.variants import Template, Variants

Layout: TypeAlias = tuple[tuple[int, ...], ...]
"""The strides of each operand, in bytes."""

_MOST_FAMILIES = 1024
_FEWEST_SIZES = 8
"""Lowering with symbols costs about as much as for this many fixed sizes, so those come first."""


class _Blank:
    """Stands for one of an operation's distinct numbers."""

    def __init__(self, position: int) -> None:
        self.position = position


_blank = cache(_Blank)


class _Family(NamedTuple):
    """An operation with blanks for its sizes, its strides and the integers among its params."""

    primitive: Primitive
    backend: Backend
    kinds: tuple[tuple[DType, Device], ...]
    shapes: tuple[Any, ...]
    strides: tuple[Any, ...]
    params: tuple[Any, ...]


families: dict[_Family, int | Variants[Executable]] = {}
"""How many sizes each has met, until it gets variants."""


def executable_for(
    backend: Backend, primitive: Primitive, specs: Sequence[Spec], params: Any, layout: Layout
) -> Executable | None:
    """What runs an operation's kernel on operands with these strides, or None if nothing can."""
    strides = [
        tuple([step // spec.dtype.itemsize for step in steps])
        for spec, steps in zip(specs, layout, strict=True)
    ]
    try:
        variants, sizes = _variants(backend, primitive, specs, params, strides)
        if variants is not None:
            return variants.at(sizes)
        return backend.finish(_program(backend, primitive, specs, params, strides))
    except Unsupported:
        return None


def _program(
    backend: Backend,
    primitive: Primitive,
    specs: Sequence[Spec],
    params: Any,
    strides: Sequence[Shape],
) -> Program:
    program, inferred = backend.program(), primitive.infer(*specs, **params)
    pairs = zip(specs, strides, strict=True)
    operands = [program.argument(spec.shape, spec.dtype, steps) for spec, steps in pairs]
    results = [operands[at] for at in primitive.overwrites(params)] or [
        program.argument(spec.shape, spec.dtype)
        for spec in ([inferred] if isinstance(inferred, Spec) else inferred)
    ]
    primitive.launch(backend, program, results, *operands, **params)
    return program


def _variants(
    backend: Backend,
    primitive: Primitive,
    specs: Sequence[Spec],
    params: Any,
    strides: Sequence[Shape],
) -> tuple[Variants[Executable] | None, list[int]]:
    if not primitive.is_remembered or set(map(type, specs)) - {Spec}:
        return None, []
    blanks: dict[int, _Blank] = {}

    def blanked(item: Any) -> Any:
        if type(item) is tuple:
            return tuple(map(blanked, item))
        if type(item) is not int or item < SMALLEST:
            return item
        return blanks.get(item) or blanks.setdefault(item, _blank(len(blanks)))

    kinds, shapes, unusual = [], [], []
    for spec, steps in zip(specs, strides, strict=True):
        kinds.append((spec.dtype, spec.device))
        shapes.append(blanked(spec.shape))
        unusual.append(None if steps == row_major(spec.shape) else blanked(steps))
    given = blanked(tuple(params.items()))
    family = _Family(primitive, backend, tuple(kinds), tuple(shapes), tuple(unusual), given)
    known = families.get(family, 0)
    if not isinstance(known, int):
        return known, list(blanks)
    if len(families) >= _MOST_FAMILIES:
        families.clear()
    if known < _FEWEST_SIZES or not blanks:
        families[family] = known + 1
        return None, []
    from pullback.ir.variants import Variants

    variants = families[family] = Variants(partial(_template, family))
    return variants, list(blanks)


def _template(family: _Family, scope: Scope, sizes: Sequence[int]) -> Template[Executable]:
    def filled(item: Any) -> Any:
        if type(item) is tuple:
            return tuple(map(filled, item))
        return sizes[item.position] if type(item) is _Blank else item

    shapes, unusual, params = filled((family.shapes, family.strides, family.params))
    specs = [Spec(shape, *kind) for shape, kind in zip(shapes, family.kinds, strict=True)]
    strides = [steps or row_major(shape) for shape, steps in zip(shapes, unusual, strict=True)]
    backend = family.backend
    return backend.template(_program(backend, family.primitive, specs, dict(params), strides))
