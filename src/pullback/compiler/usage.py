"""What a nest can do with each op of a graph, and how each value is read."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from math import prod

from pullback.codegen import formulas
from pullback.core.calls import Call
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.ir.failures import Unsupported
from pullback.ir.formula import single
from pullback.ir.nest import COMBINERS
from pullback.ir.views import Shape
from pullback.ops.elementwise.base import Elementwise
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.products.matmul import MATMUL
from pullback.ops.reductions.basic import Reduction
from pullback.ops.reductions.cumulative import Running
from pullback.ops.shapes.movement import BROADCAST, COPY, RESHAPE, TRANSPOSE
from pullback.ops.shapes.slicing import CONCAT, SLICE, SPLIT, WRITE_SLICE
from pullback.ops.values.conversion import BARRIER
from pullback.ops.values.creation import IOTA

FEWEST_UNROLLED_ROWS = 64
"""Unrolling makes a kernel for one shape, which fewer rows do not repay."""

FEWEST_SELECTED = 256
"""A smaller join or write copies its pieces, with kernels that every shape shares."""

MOST_UNROLLED = 24
"""How many times a formula is written out for short axes, or for reductions within each other."""

_LONGEST_UNROLLED = 8
_LONGEST_ALWAYS_UNROLLED = 4
_MOST_SELECTED_PIECES = 4
_VIEWS = (RESHAPE, TRANSPOSE, BROADCAST, SLICE, SPLIT, BARRIER)


class Kind(Enum):
    VIEW = "another index into its operand"
    INLINE = "a formula for one element, which its readers can compute"
    REDUCE = "a store that combines"
    SCAN = "a running fold"
    JOIN = "a store for each piece"
    UPDATE = "a store into part of its first operand"
    OPAQUE = "a kernel of its own, or a step in Python"


def unrolled_axes(shape: Shape) -> int:
    """How many of the last axes are short enough to write out, so that vectors run along a long."""
    count, copies = 0, 1
    for size in reversed(shape[1:]):
        if size > _LONGEST_UNROLLED or copies * size > MOST_UNROLLED:
            break
        count, copies = count + 1, copies * size
    return count if copies > 1 and prod(shape) >= FEWEST_UNROLLED_ROWS * copies else 0


def is_short_axis(axis: int, shape: Shape) -> bool:
    return axis >= len(shape) - unrolled_axes(shape)


def _are_unrolled(axes: Shape, shape: Shape) -> bool:
    return is_short_axis(min(axes, default=len(shape)), shape)


@lru_cache(4096)
def kind_of(call: Call) -> Kind:
    primitive, params = call.primitive, call.params
    if not all(spec.size for spec in call.results):
        return Kind.OPAQUE
    if primitive is CONCAT:
        is_few = len(call.operands) <= _MOST_SELECTED_PIECES
        is_short = is_short_axis(params["axis"], call.results[0].shape)
        is_selected = is_short or (is_few and call.results[0].size >= FEWEST_SELECTED)
        return Kind.INLINE if is_selected else Kind.JOIN
    if not all(spec.size for spec in call.operands):
        return Kind.OPAQUE
    if primitive in _VIEWS:
        return Kind.VIEW
    if primitive in (COPY, IOTA, GATHER):
        return Kind.INLINE
    if isinstance(primitive, Elementwise):
        return Kind.INLINE if _has_formula(call) else Kind.OPAQUE
    if isinstance(primitive, Reduction) and primitive.name in COMBINERS:
        shape = call.operands[0].shape
        is_short = call.operands[0].size <= _LONGEST_ALWAYS_UNROLLED * call.results[0].size
        return Kind.INLINE if is_short or _are_unrolled(params["axes"], shape) else Kind.REDUCE
    if primitive is MATMUL:
        depth, columns = call.operands[1].shape[-2:]
        is_short = max(depth, columns) <= 4 and depth * columns < 16
        is_unrolled = is_short and call.results[0].size >= FEWEST_UNROLLED_ROWS * columns
        return Kind.INLINE if depth == 1 or is_unrolled else Kind.OPAQUE
    if primitive is WRITE_SLICE:
        return Kind.INLINE if _is_selected(call) else Kind.UPDATE
    if primitive is SCATTER:
        return Kind.UPDATE
    return Kind.SCAN if isinstance(primitive, Running) else Kind.OPAQUE


def _has_formula(call: Call) -> bool:
    dtypes = tuple(spec.dtype for spec in call.operands)
    try:
        formulas.check(single(call.primitive.name, dtypes, call.results[0].dtype))
    except Unsupported:
        return False
    return True


def _is_selected(call: Call) -> bool:
    """Whether a write covers so much that choosing at each element beats writing in place."""
    (whole, window), bounds = call.operands, call.params["bounds"]
    if whole.size < FEWEST_SELECTED or any(step != 1 and count > 1 for _, count, step in bounds):
        return False
    cut = tuple(axis for axis, size in enumerate(whole.shape) if window.shape[axis] < size)
    return 4 * window.size >= whole.size or _are_unrolled(cut, whole.shape)


@dataclass
class Use:
    """How a value is read, directly or through views."""

    node: Node | None = None
    last: int = -1
    """The position of the last op that reads it directly."""
    readers: int = 0
    needs_memory: bool = False
    """Whether a reader takes only what is stored."""
    is_repeated: bool = False
    """Whether a reader takes each element many times."""
    phases: frozenset[bool] = frozenset()
    """The `in_reverse` of the readers that could follow it element by element."""


def uses_of(graph: Graph) -> dict[Node, Use]:
    """How each value is read, in a graph that has one node for each."""
    uses: dict[Node, Use] = defaultdict(Use)
    results: dict[Op | None, list[Use]] = defaultdict(list)

    def use_of(node: Node, position: int) -> Use:
        use = uses[node]
        if use.node is None:
            use.node, use.last = node, position
            results[node.op].append(use)
        return use

    for node in graph.outputs:
        use_of(node, len(graph.ops)).needs_memory = True
    for position, op in reversed(list(enumerate(graph.ops))):
        call, kind = op.call, kind_of(op.call)
        for at, node in enumerate(dict.fromkeys(op.operands)):
            use = use_of(node, position)
            if kind is Kind.VIEW:
                _inherit(use, results[op], call)
                continue
            use.readers += 1
            is_addressed = at == 0 and (kind is Kind.UPDATE or call.primitive is GATHER)
            if kind is Kind.OPAQUE or is_addressed:
                use.needs_memory = True
            elif isinstance(call.primitive, Elementwise):
                use.is_repeated |= node.spec.size < call.results[0].size
                use.phases |= {op.in_reverse}
            elif call.primitive is MATMUL:
                use.is_repeated = True
    return uses


def _inherit(use: Use, views: list[Use], call: Call) -> None:
    use.is_repeated |= call.results[0].size > call.operands[0].size
    for view in views:
        use.readers += max(view.readers, 1)
        use.is_repeated |= view.is_repeated
        use.phases |= view.phases
        # A slice that needs memory can be computed without the rest of its operand.
        use.needs_memory |= view.needs_memory and call.primitive is not SLICE
