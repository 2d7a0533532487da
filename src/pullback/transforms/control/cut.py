"""The cheapest values to save for a gradient, as a minimum cut of the graph that computes them."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from math import inf
from typing import Any

from pullback.core.node import Node

_START, _END = object(), object()

_Capacities = dict[Any, dict[Any, float]]


def cheapest_cut(
    wanted: Iterable[Node], cost: Callable[[Node], int], is_recomputed: Callable[[Node], bool]
) -> list[Node]:
    """The cheapest values from which all of `wanted` follow, leaving out those that cost nothing.

    A value follows from the operands of its op if it `is_recomputed`. Of several cuts with one
    cost this is the nearest to `wanted`, which leaves the least to compute again.
    """
    capacities: _Capacities = defaultdict(dict)

    def connect(tail: Any, head: Any, capacity: float) -> None:
        capacities[tail][head] = capacity
        capacities[head].setdefault(tail, 0)

    # Each value is an edge from its node to `(node,)`, which is cut by saving the value.
    waiting: list[tuple[Any, Node]] = [(_START, node) for node in wanted]
    nodes: dict[Node, None] = {}
    while waiting:
        reader, node = waiting.pop()
        if not cost(node):
            continue
        connect(reader, node, inf)
        if node not in nodes:
            nodes[node] = None
            connect(node, (node,), cost(node))
            if node.op is not None and is_recomputed(node):
                waiting += [((node,), operand) for operand in node.op.operands]
            else:
                connect((node,), _END, inf)
    while _END in (came_from := _search(capacities)):
        path, head = [], _END
        while head is not _START:
            path.append((came_from[head], head))
            head = came_from[head]
        flow = min(capacities[tail][head] for tail, head in path)
        for tail, head in path:
            capacities[tail][head] -= flow
            capacities[head][tail] += flow
    return [node for node in nodes if node in came_from and (node,) not in came_from]


def _search(capacities: _Capacities) -> dict[Any, Any]:
    """Breadth first along edges with capacity left: for each vertex, the one that it came from."""
    came_from: dict[Any, Any] = {_START: None}
    queue = deque([_START])
    while queue and _END not in came_from:
        tail = queue.popleft()
        for head, capacity in capacities[tail].items():
            if capacity and head not in came_from:
                came_from[head] = tail
                queue.append(head)
    return came_from
