"""Small regions: work on small tensors, with its loops and branches, as one function.

Most graphs have none, so the rest of this package is loaded only when one might.
"""

from pullback.core.calls import Call
from pullback.core.control import Looping, calls_within
from pullback.core.graph import Graph
from pullback.core.node import Op
from pullback.core.spec import Spec
from pullback.ops.elementwise.base import Elementwise

MOST_ELEMENTS = 256
"""A larger tensor stays in memory, where a region reads and writes only parts of it."""

FEWEST_LAUNCHES, FEWEST_LAUNCHES_IN_A_LOOP = 24, 3
"""A region is compiled for its own shapes, so it must replace this many launches to repay that."""


def is_small(spec: Spec) -> bool:
    return 0 < spec.size <= MOST_ELEMENTS


def launches(call: Call) -> int:
    """How many launches a call would add. Elementwise work joins that of its neighbours."""
    primitives = (each.primitive for each in calls_within([call]))
    return sum(not (each.is_view or isinstance(each, Elementwise)) for each in primitives)


def _may_join(call: Call) -> bool:
    """A loop is a region by itself, so that several can be compiled side by side."""
    if call.backend.kind != "cpu" or not all(map(is_small, call.results)):
        return False
    return not any(isinstance(each.primitive, Looping) for each in calls_within([call]))


def _in_long_runs(graph: Graph, small: set[Op], fewest: int) -> set[Op]:
    """The `small` ops in runs of enough launches. Any other op that reads a run ends it."""
    runs: list[set[Op | None]] = [set()]
    for op in graph.ops if small else ():
        reads_run = any(node.op in runs[-1] for node in op.operands)
        if op in small and (reads_run or not op.call.primitive.is_view):
            runs[-1].add(op)
        elif reads_run:
            runs.append(set())
    long = [run for run in runs if sum(launches(op.call) for op in run if op) >= fewest]
    return {op for run in long for op in run if op}


def with_regions(graph: Graph, *, is_in_loop: bool) -> Graph:
    """A simplified graph, in which regions stand for runs of operations on small tensors."""
    fewest = FEWEST_LAUNCHES_IN_A_LOOP if is_in_loop else FEWEST_LAUNCHES
    small = [op for op in graph.ops if _may_join(op.call)] if len(graph.ops) >= fewest else []
    if not (worthy := _in_long_runs(graph, set(small), fewest)):
        return graph
    from pullback.compiler.regions.grouping import Grouping

    return Grouping(graph, fewest).run(worthy)
