"""The one path that every operation takes."""

from collections.abc import Sequence
from typing import Any
from weakref import ref

from pullback.core.calls import Call, bind, known
from pullback.core.errors import user_site
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Link, Part, clock
from pullback.core.tensor import Tensor, wrap
from pullback.kernels.dtypes import INEXACT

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
    is_symbolic, is_linked = recording is not None, False
    if recording is not None:
        operands = [recording.resolve(operand) for operand in operands]
    key: list[Any] = [primitive]
    arrays = []
    for operand in operands:
        node = operand._node
        key.append(node.spec)
        arrays.append(node.data)
        if node.data is None:
            is_symbolic = True
        if operand._link is not None:
            is_linked = True
    if params:
        key += params.items()
    call = known.get(tuple(key))
    if call is None:
        call = bind(primitive, key[1 : 1 + len(arrays)], params)
    is_linked = is_linked and call.is_differentiable and modes.grad_enabled
    if is_linked and call.tapes_its_parts:
        return compose(call, operands)

    if is_symbolic:
        nodes = tuple([operand._node for operand in operands])
        op = Op(call, nodes, modes.grad_enabled, modes.in_reverse, modes.site or user_site())
        results = list(map(wrap, op.results()))
    elif (computed := call.run(arrays)) is None:
        unlinked = [wrap(operand._node) for operand in operands]
        results = [wrap(result._node) for result in compose(call, unlinked)]
    elif call.is_single:
        results = [_holding(call.results[0], computed)]
    else:
        results = []
        for at, array in enumerate(computed):
            results.append(_holding(call.results[at], array))

    if is_linked:
        link(call, operands, results)
    if modes.observer is not None:
        modes.observer(call, operands, results)
    return results


def _holding(spec: Spec, array: Any) -> Tensor:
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
    parents, linked = [], []
    for operand in operands:
        parents.append(operand._link)
        linked.append(operand._link is not None)
    whole = Link()
    whole.call, whole.order = call, next(clock)
    whole.parents, whole.needs = parents, tuple(linked)
    saved = whole.saved = {}
    count = len(parents)
    for at in call.reads(whole.needs):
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
