"""The one path that every operation takes."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import ref

from pullback.backends import settings
from pullback.core.calls import Call, bind, known
from pullback.core.errors import user_site
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Link, Part, clock
from pullback.core.tensor import Tensor, wrap
from pullback.ir.dtypes import INEXACT
from pullback.ir.failures import Unsupported

NO_PARAMS: dict[str, Any] = {}

NATIVE_AFTER = 20_000
"""By this many eager operations, Python has spent on them about what going native costs."""

_operations = itertools.count()
_native: Callable[..., list[Tensor] | None] | None = None
_new = object.__new__


def apply(primitive: Primitive, /, *operands: Tensor, **params: Any) -> Tensor:
    """Runs or records a primitive that has one result, and links it to its operands."""
    return dispatch(primitive, operands, params)[0]


def apply_many(primitive: Primitive, /, *operands: Tensor, **params: Any) -> list[Tensor]:
    """`apply`, for a primitive that has several results."""
    return dispatch(primitive, operands, params)


def dispatch(primitive: Primitive, operands: Sequence[Tensor], params: Any) -> list[Tensor]:
    """The results of any primitive, as a list."""
    recording = modes.recording
    if recording is not None:
        operands = list(map(recording.resolve, operands))
    elif _native is not None:
        if (done := _native(primitive, operands, params)) is not None:
            return done
    elif next(_operations) == NATIVE_AFTER:
        dispatch_natively()
    key: tuple[Any, ...]
    if len(operands) == 2:  # The usual counts are written out, in half the time of the loop.
        x, y = operands
        first, second = x._node, y._node
        key, arrays = (primitive, first.spec, second.spec), [first.data, second.data]
        is_symbolic = first.data is None or second.data is None
        is_linked = x._link is not None or y._link is not None
    elif len(operands) == 1:
        first = operands[0]._node
        key, arrays = (primitive, first.spec), [first.data]
        is_symbolic, is_linked = first.data is None, operands[0]._link is not None
    else:
        specs, arrays, is_symbolic, is_linked = [], [], False, False
        for x in operands:
            node = x._node
            specs.append(node.spec)
            arrays.append(node.data)
            if node.data is None:
                is_symbolic = True
            if x._link is not None:
                is_linked = True
        key = (primitive, *specs)
    call = known.get((*key, *params.items()) if params else key)
    if call is None:
        call = bind(primitive, key[1:], params)
    is_linked = is_linked and call.is_differentiable and modes.grad_enabled
    if is_linked and call.changes_when_linked:
        return (_with_residuals if primitive.saves_residuals else compose)(call, operands)

    if is_symbolic or recording is not None:
        results = _recorded(call, operands)
    elif (computed := (call.chosen or call.run)(arrays)) is None:
        results = _without_kernel(call, operands)
    elif call.is_single:
        results = [holding(call.results[0], computed)]
    else:
        results = list(map(holding, call.results, computed))

    if is_linked:
        link(call, operands, results)
    if modes.observer is not None:
        modes.observer(call, operands, results)
    return results


def dispatch_natively() -> None:
    """Lets native code take the usual eager operations from now on, where that can be done."""
    import sysconfig

    global _native
    if settings.kernels == "twin" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return
    # Operations that have run so far need no LLVM, so they must not begin to fail for want of it.
    with suppress(ImportError, OSError, RuntimeError, Unsupported):
        from pullback.core.hot.dispatching import native_dispatch

        _native = native_dispatch(link)


def _recorded(call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
    nodes = tuple([operand._node for operand in operands])
    op = Op(call, nodes, modes.grad_enabled, modes.in_reverse, modes.site or user_site())
    if modes.recording is not None:
        modes.recording.ops.append(op)
    return list(map(wrap, op.results()))


def _without_kernel(call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
    if call.is_sized:
        return _recorded(call, operands)
    return _detached(compose(call, _detached(operands)))


def _with_residuals(call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
    """The results of `call`, linked to a call that also returns what its gradient will read."""
    primitive = call.primitive
    params = primitive.for_gradient(call, [operand._link is not None for operand in operands])
    results = dispatch(primitive, _detached(operands), params)
    link(bind(primitive, call.operands, params), operands, results)
    return results[: len(call.results)]


def _detached(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [wrap(tensor._node) for tensor in tensors]


def holding(spec: Spec, array: Any) -> Tensor:
    """`wrap(Node(spec, array))` outside a recording, in a third of the time."""
    tensor = _new(Tensor)
    node = tensor._node = _new(Node)
    node.spec, node.data = spec, array
    node.op, node.index = None, 0
    tensor._link = tensor._grad = tensor._base = tensor._scope = None
    return tensor


def compose(call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
    """The results of a fused primitive, from plain operations."""
    observer = modes.observer
    if observer is not None and not call.primitive.holds_function:
        with switched(observer=None):  # It is one operation, whose inner steps may mask a NaN.
            results = compose(call, operands)
        observer(call, operands, results)
        return results
    composed = call.primitive.composition(*operands, **call.params)
    results = [composed] if call.is_single else list(composed)
    assert tuple(result._node.spec for result in results) == call.results, call.primitive
    return results


def link(call: Call, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """Gives `results` their place on the tape."""
    whole = Link()
    whole.call, whole.order, count = call, next(clock), len(operands)
    needs: tuple[bool, ...]
    if count == 2:
        first, second = whole.parents = operands[0]._link, operands[1]._link
        needs = first is not None, second is not None
    elif count == 1:
        whole.parents, needs = (operands[0]._link,), (operands[0]._link is not None,)
    else:
        whole.parents = [operand._link for operand in operands]
        needs = tuple([parent is not None for parent in whole.parents])
    whole.needs, positions = needs, call.saves.get(needs)
    saved = whole.saved = {}
    for at in call.reads(needs) if positions is None else positions:
        saved[at] = (operands[at] if at < count else results[at - count])._node
    if call.is_single:
        results[0]._link = whole
        return
    for index, result in enumerate(results):
        if result._node.spec.dtype in INEXACT:
            result._link = Part(whole, index)


def as_view_of(source: Tensor, result: Tensor) -> Tensor:
    """Marks `result` as a view, so that a write into it cannot be lost in silence."""
    base = source._base
    result._base = ref(source) if base is None or base() is None else base
    return result
