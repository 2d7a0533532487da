"""A plan in words."""

from collections import Counter
from itertools import groupby

from pullback.compiler.fusion import Group
from pullback.compiler.plan import Plan
from pullback.ir.program import HostCall


def describe_group(group: Group | None) -> str:
    """The operations that a kernel computes."""
    if group is None:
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
    lines = [
        f"{len(plan.graph.ops)} operations in {len(plan.steps) - in_python} kernels"
        + (f" and {in_python} steps in Python" if in_python else ""),
        f"buffers: {len(plan.graph.inputs)} inputs, of which "
        f"{len(plan.graph.outputs) - len(plan.slots)} are updated in place; "
        f"{len(plan.fresh)} results of {in_bytes(sum(spec.nbytes for spec in plan.fresh))}; "
        f"{in_bytes(getattr(plan.execute, 'scratch_bytes', 0))} of scratch",
    ]
    for group, pairs in groupby(zip(plan.origins, plan.steps, strict=True), lambda pair: pair[0]):
        names = " + ".join(dict.fromkeys(step.name for _, step in pairs))
        last = group.ops[-1] if group else None
        place = (
            f"  (line {last.site.line}{', backward' * last.in_reverse})"
            if last and last.site
            else ""
        )
        shape = list(last.call.results[0].shape) if last else ""
        lines.append(f"  {names} {shape}: {describe_group(group)}{place}")
    return "\n".join(lines)
