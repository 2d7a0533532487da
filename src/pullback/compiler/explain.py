"""A plan in words."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby

from pullback.compiler import control
from pullback.compiler.groups import Group
from pullback.compiler.plan import Plan
from pullback.core.control import bodies_of, calls_within
from pullback.core.graph import Graph
from pullback.ir.control import Begin, Control, End
from pullback.ir.listing import Names, listing, nest_lines
from pullback.ir.program import HostCall

STAGES = ("graph", "simplified", "groups", "program")


def describe_group(group: Group | None) -> str:
    """The operations that a kernel computes."""
    if group is None or not group.ops:
        return "copy"
    counts = Counter(op.call.primitive.name for op in group.ops)
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())


def in_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def describe_plan(plan: Plan | None) -> str:
    if plan is None:
        return "It runs op by op: twins are forced, or it spans devices, or there are no kernels."
    in_python = sum(isinstance(step, HostCall) for step in plan.steps)
    kernels = sum(not isinstance(step, HostCall | Control) for step in plan.steps)
    lines = [
        f"{len(plan.graph.ops)} operations in {kernels} kernels"
        + (f" and {in_python} steps in Python" if in_python else ""),
        f"buffers: {len(plan.graph.inputs)} inputs, of which "
        f"{len(plan.graph.outputs) - len(plan.slots)} are updated in place; "
        f"{len(plan.fresh)} results of {in_bytes(sum(spec.nbytes for spec in plan.fresh))}; "
        f"{in_bytes(getattr(plan.execute, 'scratch_bytes', 0))} of scratch",
    ]
    return "\n".join([*lines, *_describe_steps(plan)])


def describe_stage(stage: str, graph: Graph, plan: Plan | None) -> str:
    """One of `STAGES`, on the way from a recorded graph to its plan."""
    if stage == "graph":
        return str(graph)
    if plan is None:
        return describe_plan(plan)
    if stage == "simplified":
        return str(plan.graph)
    return (
        "\n".join(["groups:", *_describe_steps(plan, Names())])
        if stage == "groups"
        else listing(plan.steps)
    )


def _describe_steps(plan: Plan, buffers: Names | None = None) -> Iterator[str]:
    """A line for each group's kernels, indented under the loops and branches that hold them.

    Given names for the buffers, each nest is written out too.
    """
    shown = [
        (group, step)
        for group, step in zip(plan.origins, plan.steps, strict=True)
        if isinstance(step, Begin | End) or not isinstance(step, Control)
    ]
    depth = 1
    for _, pairs in groupby(shown, lambda x: x[1] if isinstance(x[1], Control) else x[0]):
        (group, first), *others = pairs
        last = group.ops[-1] if group and group.ops else None
        site = last.site if last else None
        place = f"  (line {site.line}{', backward' * last.in_reverse})" if last and site else ""
        if isinstance(first, Begin):
            yield f"{'  ' * depth}{first.title}:{place}"
        elif not isinstance(first, End):
            names = dict.fromkeys([first.name, *(step.name for _, step in others)])
            yield f"{'  ' * depth}{' + '.join(names)} {_work_of(group, names)}{place}"
            if buffers and group and group.nest:
                yield from ("  " * (depth + 1) + line for line in nest_lines(group.nest, buffers))
        depth += isinstance(first, Begin) - isinstance(first, End)


def _work_of(group: Group | None, kernels: Collection[str]) -> str:
    """A loop's or a branch's own kernels only copy values, unless one is its region."""
    if group is None or not group.ops:
        return ": copy"
    call = group.ops[-1].call
    shape = list(call.results[0].shape)
    if not bodies_of(call):
        return f"{shape}: {describe_group(group)}"
    if "region" not in kernels:
        return f"{shape}: {describe_group(None if control.takes(call) else group)}"
    count = sum(not bodies_of(each) for each in calls_within([call]))
    return f"{shape}: {describe_group(group)} of {count} operations, in registers"
