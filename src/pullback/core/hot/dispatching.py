"""`dispatch`, `holding` and `link` again, in the kernel language, for operands that have values.

The function returns None for anything but a call that has run before, and then Python does the
work. So mistakes, recordings and observers have one implementation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pullback.backends import settings
from pullback.backends.cpu.runtime import jit, pool
from pullback.codegen.language import Builder, Value
from pullback.codegen.targets import Target
from pullback.core.calls import Call, known
from pullback.core.hot.objects import Objects
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.ownership import Contested
from pullback.core.tape import Link, clock
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import int64


class _Source(NamedTuple):
    text: str

    def generate(self, target: Target) -> str:
        return self.text


def native_dispatch(link: Callable[..., None]) -> Callable[..., Any]:
    """A built-in with the parameters of `dispatch`. It leaves unusual links to `link`."""
    target = jit.host()[0]
    py = Objects(Builder(target))
    _dispatch(py, link)
    source, counts = _Source(py.source()), dict(settings.counts)
    loaded = jit.load([source], target)[source]
    settings.counts.update(compiled=counts["compiled"], loaded=counts["loaded"])  # It is no kernel.
    jit.keep_forever(loaded)
    return pool.built_in(b"dispatch", loaded.address, tuple(py.constants))


def _decline_if(py: Objects, condition: Value) -> None:
    with py.k.when(condition, is_rare=True):
        py.give(py.constant(None))


def _mode(py: Objects, name: str) -> Value:
    return py.own(py.new("PyObject_GetAttr", py.constant(modes), py.constant(name)))


def _dispatch(py: Objects, link: Callable[..., None]) -> None:
    k, none, true = py.k, py.constant(None), py.constant(True)
    primitive, given, params = (py.arguments[at] for at in range(3))
    _decline_if(py, (py.type_of(params) != py.constant(dict)) | (_mode(py, "observer") != none))
    operands = py.own(py.new("PySequence_Tuple", given))
    count = py.length(operands)
    key = py.own(py.new("PyTuple_New", count + 1 + k.call("PyDict_Size", params)))
    arrays = py.own(py.new("PyList_New", count))
    py.put_item(key, 0, py.retain(primitive))
    has_history = _take_apart(py, operands, key, arrays)
    _add_params(py, params, key, count + 1)

    found = py.look_up(py.constant(known), key)
    _decline_if(py, found == 0)
    of_call = partial(py.slot, py.own(py.retain(found)), Call)
    is_linked = has_history & (of_call("is_differentiable") == true)
    is_linked = is_linked & (_mode(py, "grad_enabled") != py.constant(False))
    is_changed = is_linked & (of_call("changes_when_linked") != py.constant(False))
    _decline_if(py, (of_call("chosen") == none) | is_changed)
    computed = py.own(py.call(py.own(py.retain(of_call("chosen"))), [arrays]))
    _decline_if(py, computed == none)

    results = _results(py, found, computed)
    with k.when(~is_linked):
        py.give(results)
    _link(py, found, operands, results, link)
    py.give(results)


def _take_apart(py: Objects, operands: Value, key: Value, arrays: Value) -> Value:
    """Fills in the operands' specs and arrays, and tells whether any has a history."""
    k, none = py.k, py.constant(None)
    histories = k.variable(0)
    for at in k.plain_range(py.length(operands)):
        x = py.item(operands, at)
        with k.when(py.type_of(x) != py.constant(Tensor)):
            is_tensor = py.call_for_int("PyType_IsSubtype", py.type_of(x), py.constant(Tensor))
            _decline_if(py, is_tensor == 0)
        node, history = (py.slot(x, Tensor, name) for name in ("_node", "_link"))
        _decline_if(py, (node == 0) | (history == 0))
        kind = py.type_of(node)  # Other kinds of node do something when their data is read.
        _decline_if(py, (kind != py.constant(Node)) & (kind != py.constant(Contested)))
        data = py.slot(node, Node, "data")
        _decline_if(py, data == none)
        py.put_item(key, at + 1, py.retain(py.slot(node, Node, "spec")))
        k.call("PyList_SetItem", arrays, at, py.retain(data))
        histories.value += (history != none).to(int64)
    return histories.value > 0


def _add_params(py: Objects, params: Value, key: Value, first: Value) -> None:
    k = py.k
    place, found = k.local(int64, 1), k.local(int64, 2)
    place[0] = k.index(0)
    for at in k.plain_range(first, py.length(key)):
        pair = py.new("PyTuple_New", 2)
        py.put_item(key, at, pair)
        _decline_if(py, py.call_for_int("PyDict_Next", params, place, found, found + 1) == 0)
        for side in range(2):
            py.put_item(pair, side, py.retain(found[side]))


def _results(py: Objects, call: Value, computed: Value) -> Value:
    """A list with a new handle on each of the arrays that were computed."""
    k, none = py.k, py.constant(None)
    specs, held = py.slot(call, Call, "results"), k.variable(0)
    for is_single in k.either(py.slot(call, Call, "is_single") == py.constant(True)):
        if is_single:
            held.value = py.new("PyTuple_New", 1)
            py.put_item(held.value, 0, py.retain(computed))
        else:
            held.value = py.new("PySequence_Tuple", computed)
    arrays = py.own(held.value)
    count = k.smaller(py.length(specs), py.length(arrays))
    results = py.own(py.new("PyList_New", count))
    for at in k.plain_range(count):
        tensor = py.instance(Tensor)
        k.call("PyList_SetItem", results, at, tensor)
        for name in sorted(set(Tensor.__slots__) - {"__weakref__", "_node"}):
            py.put_slot(tensor, Tensor, name, py.retain(none))
        node = py.instance(Node)
        py.put_slot(tensor, Tensor, "_node", node)
        parts = {"spec": py.item(specs, at), "data": py.item(arrays, at), "op": none}
        for name, part in (parts | {"index": py.constant(0)}).items():
            py.put_slot(node, Node, name, py.retain(part))
    return results


def _link(
    py: Objects, call: Value, operands: Value, results: Value, link: Callable[..., None]
) -> None:
    k, none, count = py.k, py.constant(None), py.length(operands)
    parents, needs = (py.own(py.new("PyTuple_New", count)) for _ in range(2))
    for at in k.plain_range(count):
        parent = py.slot(py.item(operands, at), Tensor, "_link")
        need = k.select(parent != none, py.constant(True), py.constant(False))
        py.put_item(parents, at, py.retain(parent))
        py.put_item(needs, at, py.retain(need))
    positions = py.look_up(py.slot(call, Call, "saves"), needs)
    with k.when((positions == 0) | (py.slot(call, Call, "is_single") != py.constant(True))):
        k.call("Py_DecRef", py.call(py.constant(link), [call, operands, results]))
        py.give(results)
    positions, result = py.own(py.retain(positions)), k.call("PyList_GetItem", results, 0)
    saved = py.own(py.new("PyDict_New"))
    for number in k.plain_range(py.length(positions)):
        position = py.item(positions, number)
        at, keeper = k.call("PyLong_AsSsize_t", position), k.variable(result)
        with k.when(at < count):
            keeper.value = py.item(operands, at)
        node = py.slot(keeper.value, Tensor, "_node")
        py.raise_if(py.call_for_int("PyDict_SetItem", saved, position, node) != 0)
    order = py.own(py.new("PyIter_Next", py.constant(clock)))
    whole = py.instance(Link)
    parts = {"call": call, "order": order, "parents": parents, "needs": needs, "saved": saved}
    for name, part in parts.items():
        py.put_slot(whole, Link, name, py.retain(part))
    py.put_slot(result, Tensor, "_link", whole)
    k.call("Py_DecRef", none)  # The slot held this.
