"""What a drawing shows: boxes and what each reads, in no particular format."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from pullback.autodiff.sweep import whole_of
from pullback.backends.cpu.program import Launch
from pullback.capture.entry import Entry
from pullback.capture.trace import Value
from pullback.compiler.explain import describe_group
from pullback.compiler.groups import Group
from pullback.compiler.plan import Plan
from pullback.core.errors import Site
from pullback.core.graph import Graph
from pullback.core.handles import history_of, node_of, spec_of
from pullback.core.node import Node, Op, Variable
from pullback.core.tape import Leaf, Link
from pullback.core.tensor import Tensor
from pullback.ir.control import Begin, Control, End
from pullback.ops.values.formula_text import formula_text
from pullback.profiling import Profile

_FAMILIAR_NAMES = {
    "identity": "detach",
    "chain": "multiply",
    "chain_divide": "divide",
    "negative_power": "pow",
}


@dataclass(eq=False)
class Box:
    """`kind` is input, constant, forward, backward or output."""

    kind: str
    title: str
    shape: str
    sources: list["Box"] = field(default_factory=list)
    site: Site | None = None
    timing: str = ""
    notes: str = ""
    code: str = ""


def _phase(op: Op) -> str:
    return "backward" if op.in_reverse else "forward"


def _shapes(specs: Any) -> str:
    return ", ".join(map(str, specs))


def _leaf(node: Node) -> Box:
    if isinstance(node, Variable):
        return Box("input", node.name, str(node.spec))
    return Box("constant", "constant" if node.spec.ndim else formula_text(node), str(node.spec))


def of_expressions(named: Mapping[str, Tensor]) -> list[Box]:
    boxes: list[Box] = []

    def added(box: Box) -> Box:
        boxes.append(box)
        return box

    def on_op(op: Op, sources: list[Box]) -> list[Box]:
        name = op.call.primitive.name
        if name == "identity" and op.passes_gradients:
            return sources
        params = "\n".join(f"{key} = {value}" for key, value in op.call.params.items())
        title = _FAMILIAR_NAMES.get(name, name)
        box = Box(_phase(op), title, _shapes(op.call.results), sources, op.site, notes=params)
        return [added(box)] * len(op.call.results)

    graph = Graph([], [node_of(y) for y in named.values()])
    ends = graph.walk([], on_op, lambda node: added(_leaf(node)))
    for (name, y), end in zip(named.items(), ends, strict=True):
        added(Box("output", name, str(spec_of(y)), [end]))
    return boxes


def of_histories(named: Mapping[str, Tensor]) -> list[Box]:
    """The tape behind tensors that require grad."""
    ends = {name: whole_of(end) for name, y in named.items() if (end := history_of(y))}
    links: set[Link | Leaf] = set()
    waiting = list(ends.values())
    while waiting:
        if (link := waiting.pop()) not in links:
            links.add(link)
            parents = link.parents if isinstance(link, Link) else ()
            waiting += [whole_of(parent) for parent in parents if parent is not None]
    boxes: dict[Link | Leaf, Box] = {}
    for link in sorted(links, key=lambda link: link.order):
        if isinstance(link, Leaf):
            leaf = link.handle()
            boxes[link] = Box("input", "leaf", "" if leaf is None else str(spec_of(leaf)))
        else:
            sources = [boxes[whole_of(parent)] for parent in link.parents if parent is not None]
            kept = "freed" if link.saved is None else _shapes(x.spec for x in link.saved.values())
            title, shape = link.call.primitive.name, _shapes(link.call.results)
            boxes[link] = Box("forward", title, shape, sources, notes=f"saved: {kept or 'nothing'}")
    outputs = [
        Box("output", name, str(spec_of(named[name])), [boxes[end]]) for name, end in ends.items()
    ]
    return [*boxes.values(), *outputs]


def _code_of(step: Any) -> str:
    if isinstance(step, Launch):
        from pullback.backends.cpu.runtime import jit

        return "\n".join(code.generate(jit.host()[0]) for code in step.codes)
    return step.kernel.definition if hasattr(step, "kernel") else ""


def of_plan(plan: Plan, entry: Entry, profile: Profile | None) -> list[Box]:
    """One box for each group of fused operations. Views take no kernel, and are left out."""
    runs = defaultdict(list)
    for event in profile.events if profile else ():
        runs[event.step].append(event.stop - event.start)
    steps: dict[Group | None, list[Any]] = defaultdict(list)
    depth, outermost = 0, None
    for origin, step in zip(plan.origins, plan.steps, strict=True):
        outermost = outermost if depth else origin  # A loop or a branch is one box.
        steps[outermost] += [] if isinstance(step, Control) else [step]
        depth += isinstance(step, Begin) - isinstance(step, End)
    kernels: dict[Op, Box] = {}
    for group, own in steps.items():
        if group is not None and group.ops:
            last = group.ops[-1]
            box = Box(
                _phase(last), describe_group(group), _shapes(last.call.results), site=last.site
            )
            box.notes = "kernels: " + ", ".join(step.name for step in own)
            box.code = "\n".join(dict.fromkeys(map(_code_of, own)))
            if times := [median(runs[step]) for step in own if runs[step]]:
                box.timing = f"{sum(times) * 1e6:,.1f} µs"
            kernels |= dict.fromkeys(group.ops, box)

    def on_op(op: Op, operands: list[list[Box]]) -> list[list[Box]]:
        sources = [box for operand in operands for box in operand]
        if op in kernels:
            kernels[op].sources += [
                x for x in sources if x not in (kernels[op], *kernels[op].sources)
            ]
        return [[kernels[op]] if op in kernels else sources] * len(op.call.results)

    pairs = zip(entry.labels, plan.graph.inputs, strict=True)
    inputs = [Box("input", label, str(node.spec)) for label, node in pairs]
    ends = plan.graph.walk([[box] for box in inputs], on_op, lambda node: [])
    names: dict[int | None, str] = {}
    for known, label in zip(entry.trace.inputs, entry.labels, strict=False):
        names[known.written] = f"new {label}"
        if isinstance(known.grad, Value):
            names[known.grad.output] = f"{label}.grad"
    outputs = [
        Box("output", names.get(at, "result"), str(node.spec), end)
        for at, (node, end) in enumerate(zip(plan.graph.outputs, ends, strict=True))
    ]
    return [*inputs, *dict.fromkeys(kernels.values()), *outputs]
