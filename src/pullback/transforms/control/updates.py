"""Shortening the indexed writes of a body, before its gradient is derived from them.

`x[i] += v` is recorded as a read, a sum and a write, whose gradient clears those elements of the
cotangent and then puts them back. As one write that adds, it leaves the cotangent alone.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from pullback.core.calls import bind
from pullback.core.control import Body
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.ir.dtypes import HALF, bool_
from pullback.ops.elementwise.arithmetic import ADD, NEGATIVE, SUBTRACT
from pullback.ops.indexing.gather import SCATTER
from pullback.ops.shapes.movement import BROADCAST, RESHAPE, TRANSPOSE
from pullback.ops.shapes.writes import IndexedWrite

_Rule = Callable[[Op, Counter[Node]], Node | None]

_MOST_FORWARDED = 256
"""A larger value with a second reader would be stored apart, and then copied into its place."""


def with_short_writes(body: Body) -> Body:
    """The same function, bit for bit."""
    if any(isinstance(op.call.primitive, IndexedWrite) for op in body.ops):
        for rule in (_forwarded, _without_lost_write, _as_addition):
            body = _rewritten(body, rule)
    return body


def _rewritten(body: Body, rule: _Rule) -> Body:
    """The body with each op's result replaced by what `rule` gives, if anything."""
    readers = Counter([*body.outputs, *(node for op in body.ops for node in op.operands)])
    reads = Counter(node.op for node in readers.elements())
    replaced: list[Op] = []

    def on_op(op: Op, operands: list[Node]) -> list[Node]:
        copy = Op(op.call, tuple(operands), op.passes_gradients, op.in_reverse, op.site)
        shorter = rule(copy, readers) if op.passes_gradients and op.operands else None
        replaced.extend([op] if shorter else [])
        results = [shorter] if shorter else copy.results()
        readers[results[0]] += reads[op]
        return results

    outputs = body.walk(body.inputs, on_op, lambda node: node)
    return Body(body.inputs, outputs) if replaced else body


def _made(like: Op, primitive: Primitive, *operands: Node, **params: Any) -> Node:
    """The result of a new op, which stands for `like` in the user's program."""
    call = bind(primitive, [node.spec for node in operands], params)
    return Op(call, operands, True, like.in_reverse, like.site).results()[0]


def _setting(op: Op | None) -> Op | None:
    """`op`, if it sets elements, none of which it can name twice."""
    if op is None or not (op.passes_gradients and isinstance(op.call.primitive, IndexedWrite)):
        return None
    may_repeat = op.call.primitive is SCATTER and op.operands[2].spec.size != 1
    return None if may_repeat or op.call.params.get("mode") == "add" else op


def _reads_place_of(read: Op, write: Op) -> bool:
    primitive = write.call.primitive
    assert isinstance(primitive, IndexedWrite)
    is_alike = read.call.primitive is primitive.reader and read.operands[1:] == write.operands[2:]
    return is_alike and read.call.params == primitive.place(write.call.params)


def _forwarded(op: Op, readers: Counter[Node]) -> Node | None:
    """A read of what was just written is that value. The write still checks the indices."""
    write = _setting(op.operands[0].op)
    if write is None or "span" in write.call.params.get("moves", ()):
        return None
    if op.call.results[0].size > _MOST_FORWARDED:
        return None
    is_read_on = readers[op.operands[0]] > 1
    return write.operands[1] if is_read_on and _reads_place_of(op, write) else None


def _without_lost_write(op: Op, readers: Counter[Node]) -> Node | None:
    """Of two writes to one place with no read between, only the second counts."""
    earlier = _setting(op) and _setting(op.operands[0].op)
    if not earlier or readers[op.operands[0]] > 1 or earlier.call is not op.call:
        return None
    if earlier.operands[2:] != op.operands[2:]:
        return None
    return _made(op, op.call.primitive, earlier.operands[0], *op.operands[1:], **op.call.params)


def _source(node: Node) -> Op | None:
    """The op that made a value, but for reshaping."""
    while (op := node.op) and op.passes_gradients:
        order = op.call.params["order"] if op.call.primitive is TRANSPOSE else None
        if op.call.primitive is not RESHAPE and order != tuple(range(node.spec.ndim)):
            return op
        node = op.operands[0]
    return None


def _as_addition(op: Op, readers: Counter[Node]) -> Node | None:
    total = _setting(op) and _source(op.operands[1])
    if not total or total.call.primitive not in (ADD, SUBTRACT):
        return None
    (table, values, *indices), (old, change), spec = (
        op.operands,
        total.operands,
        total.call.results[0],
    )
    read = _source(old)
    if not (read and _reads_place_of(read, op) and read.operands[0] is table and old.spec is spec):
        return None
    if spec.dtype in HALF or spec.dtype is bool_ or change.spec.dtype is not spec.dtype:
        return None
    if total.call.primitive is SUBTRACT:
        change = _made(op, NEGATIVE, change)
    change = _made(op, BROADCAST, change, shape=spec.shape)
    change = _made(op, RESHAPE, change, shape=values.spec.shape)
    return _made(op, op.call.primitive, table, change, *indices, **op.call.params | {"mode": "add"})
