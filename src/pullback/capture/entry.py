"""A recording as one generated function, which checks guards, computes, and applies effects."""

from functools import lru_cache, partial
from typing import Any

from pullback.capture.differentiable import Differentiable, why_not_linkable
from pullback.capture.facts import UNREADABLE, same
from pullback.capture.guards import Guards, Miss
from pullback.capture.recovery import run_plainly
from pullback.capture.source import Source
from pullback.capture.trace import Held, TracedCall, Value
from pullback.compiler.packing import with_packed_weights
from pullback.compiler.plan import Plan, Runner, copied
from pullback.core import tree
from pullback.core.arrays import from_array
from pullback.core.graph import Graph
from pullback.core.handles import array_of, history_of, node_of, spec_of
from pullback.core.modes import switched
from pullback.core.node import Node
from pullback.core.ownership import sharing_test
from pullback.core.spec import Spec
from pullback.core.tape import Leaf
from pullback.core.tensor import UNREAD, Tensor, wrap
from pullback.ir.program import Unsupported
from pullback.ir.views import row_major

UNAUDITED = Miss("it has not been audited", may_fit=True)
RESIZED = Miss("a sparse argument has another number of entries")
_UNREADABLE = Miss("something that it reads is gone")
_MOST_SIZES = 16


def _owned(tensor: Tensor) -> Any:
    """Points `tensor` at a copy that nothing else can see, which a plan may then overwrite."""
    spec = spec_of(tensor)
    tensor._node = Node(spec, copied(array_of(tensor), spec))
    return array_of(tensor)


class Entry:
    """`run(args, kwargs)` gives the function's result, or a `Miss`.

    Until `approve` is called, a call that fits gets `UNAUDITED`, unless it passes the recording
    that it has just made.
    """

    def __init__(self, trace: TracedCall) -> None:
        self.trace = trace
        self.plan: Plan | None = None
        source = self._source = Source(same=same, new=object.__new__, approved=False)
        guards = self.guards = Guards(source, trace)
        source.catch(0, UNREADABLE, source.name(_UNREADABLE))
        source.add(f"if not (approved or recording): return {source.name(UNAUDITED)}")
        self._tensors = list(guards.tensors)
        self.labels = [guards.labels[at] for at in range(len(trace.inputs))]
        self.labels += [trace.reach.arrays[id(array)].label for _, array in trace.arrays]
        for node, array in trace.arrays:
            self._tensors.append(
                source.let(f"{source.name(partial(from_array, array, node.spec.device))}()")
            )
        self.why_plain = why_not_linkable(trace)
        """Why a call that fits is left to the function itself, if it is."""
        plainly = f"{source.name(trace.function)}(*args, **kwargs)"
        if trace.refusal:
            self.why_plain = f"it catches this error: {trace.refusal}"
        if self.why_plain:
            source.add(f"return {plainly}")
        else:
            if trace.reach.unguarded:
                self.why_plain = f"it depends on {trace.reach.unguarded}, which cannot be watched"
                source.add(f"if not recording: return {plainly}")
            self._pack_weights()
            start, outputs = len(source.lines), self._compute()
            if trace.catches:
                retry = f"lambda: {plainly}, [{', '.join(self._tensors)}], recording"
                source.catch(start, Exception, f"{source.name(run_plainly)}({retry})")
            self._apply_effects(outputs)
        trace.forget_handles()
        self.run = source.define("args, kwargs, recording=None", f"compiled {trace.name}")

    @property
    def is_approved(self) -> bool:
        return bool(self._source.globals["approved"])

    def approve(self) -> None:
        """Lets calls that fit run without an audit."""
        self._source.globals["approved"] = True

    def other_tensors(self, trace: TracedCall) -> str | None:
        """Says so if `trace` got a tensor from a place where the guards would not look."""
        is_same = all(trace.inputs[at].tensor is tensor for at, tensor in self.guards.fixed.items())
        return None if is_same else "it used other tensors"

    def _pack_weights(self) -> None:
        """Makes the graph that is run, whose last inputs are the packed forms of some weights."""
        trace, source = self.trace, self._source
        self._graph, given = trace.graph, set(map(id, trace.arguments))
        if not (any(trace.ends) or trace.resizable):
            weights = {
                at: x.tensor
                for at, x in enumerate(trace.inputs)
                if x.written is None and id(x.tensor) not in given
            }
            self._graph, packers = with_packed_weights(trace.graph, weights)
            for at, packer in packers:
                self._tensors.append(
                    source.let(f"{source.name(packer.__call__)}({self._tensors[at]})")
                )
                self.labels.append(f"{self.labels[at]}, packed")

    def _compute(self) -> dict[int, str]:
        """Writes the computation, and returns the variable that holds each output's tensor."""
        trace, source = self.trace, self._source
        is_linked = any(trace.ends)
        if trace.resizable and not trace.escapes:
            for_sizes = source.name(lru_cache(_MOST_SIZES)(partial(self._resized, is_linked)))
            function = source.let(
                f"{for_sizes}({', '.join(f'{x}._node.spec' for x in self._tensors)})"
            )
            source.add(f"if {function} is None: return {source.name(RESIZED)}")
        elif is_linked:
            new_leaves = [
                tensor for tensor, _ in trace.escapes if isinstance(history_of(tensor), Leaf)
            ]
            function = source.name(self._linked(trace.graph, trace.ends, trace.leaves, new_leaves))
        else:
            inputs = enumerate(trace.inputs)
            updates = {known.written: at for at, known in inputs if known.written is not None}
            try:
                self.plan = Plan(self._graph, updates)
                return self._call_plan(self.plan, set(updates.values()))
            except Unsupported:
                function = source.name(Runner(self._graph))
        results = source.let(f"{function}([{', '.join(self._tensors)}])")
        return {at: f"{results}[{at}]" for at in range(len(trace.graph.outputs))}

    def _linked(self, *recorded: Any) -> Differentiable:
        function = Differentiable(self.trace.name, *recorded)
        self.plan = function.forward.plan
        return function

    def _resized(self, is_linked: bool, *specs: Spec) -> Runner | Differentiable | None:
        """The graph's ops applied anew to inputs of other sizes, or None if they do not fit."""
        inputs = [wrap(Node(spec)) for spec in specs]
        for x, leaf in zip(inputs, self.trace.leaves, strict=False):
            x.requires_grad_(is_linked and history_of(leaf) is not None)
        try:
            with switched(grad_enabled=True):
                results = self.trace.graph.replay(inputs)
        except (ValueError, IndexError):
            return None
        graph = Graph([node_of(x) for x in inputs], [node_of(y) for y in results])
        if is_linked:
            return self._linked(graph, [history_of(y) for y in results], inputs, [])
        runner = Runner(graph)
        self.plan = runner.plan
        return runner

    def _call_plan(self, plan: Plan, overwritten: set[int]) -> dict[int, str]:
        source, arrays, if_strided = self._source, [], []
        nodes = [
            *self.guards.nodes,
            *(f"{name}._node" for name in self._tensors[len(self.guards.nodes) :]),
        ]
        for at, (node, known) in enumerate(zip(nodes, plan.graph.inputs, strict=True)):
            array, spec = source.let(f"{node}.data"), known.spec
            if at in overwritten:
                is_shared = sharing_test(self._tensors[at], node, source.name, plan.backend.is_ours)
                source.add(f"if {is_shared}: {array} = {source.name(_owned)}({self._tensors[at]})")
            elif spec.size > 1:
                strides = source.name(
                    tuple(step * spec.dtype.itemsize for step in row_major(spec.shape))
                )
                if_strided.append(f"{array}.strides != {strides}")
            arrays.append(array)
        allocators = [plan.backend.allocator(spec.shape, spec.dtype) for spec in plan.fresh]
        fresh = [source.let(f"{source.name(allocate)}()") for allocate in allocators]
        # A bound method is a cheaper call than a callable object.
        execute = source.name(plan.execute.__call__)
        if if_strided:
            strided = source.name(plan.execute_strided)
            execute = f"({strided} if {' or '.join(if_strided)} else {execute})"
        source.add(f"{execute}([{', '.join(arrays + fresh)}])")
        made = list(map(self._node, plan.fresh, fresh))
        return {at: self._handle(made[slot]) for at, slot in plan.slots.items()}

    def _node(self, spec: Spec, array: str) -> str:
        """`Node(spec, array)`, written out, because calls are most of what a small plan costs."""
        name = self._source.name
        x = self._source.let(f"new({name(Node)})")
        self._source.add(f"{x}.spec, {x}.data = {name(spec)}, {array}; {x}.op, {x}.index = None, 0")
        return x

    def _handle(self, node: str) -> str:
        """`wrap(node)`, written out likewise."""
        x = self._source.let(f"new({self._source.name(Tensor)})")
        self._source.add(
            f"{x}._node = {node}; {x}._link = {x}._grad = {x}._base = {x}._scope = None"
        )
        return x

    def _apply_effects(self, outputs: dict[int, str]) -> None:
        trace, source = self.trace, self._source

        def spelled(value: Any) -> str:
            if isinstance(value, Value):
                return outputs[value.output]
            return self._tensors[value.input] if isinstance(value, Held) else source.name(value)

        for known, tensor in zip(trace.inputs, self._tensors, strict=False):
            new = None if known.written is None else outputs.get(known.written)
            if new is not None:
                source.add(f"{tensor}._node = {new}._node")
            if known.loses_history and (new is not None or known.history is not type(None)):
                source.add(f"{tensor}._link = {new and f'{new}._link'}")
            if known.requires_grad is not None:
                source.add(f"{tensor}.requires_grad_({known.requires_grad})")
            if known.grad is not UNREAD:
                source.add(f"{tensor}._grad = {spelled(known.grad)}")
        for result in trace.results:
            if isinstance(result, Value) and result.is_leaf:
                source.add(f"{spelled(result)}.requires_grad_()")
            if isinstance(result, Value) and result.grad is not None:
                source.add(f"{spelled(result)}._grad = {spelled(result.grad)}")
        for escaped, at in trace.escapes:
            source.add(f"{source.name(escaped)}._node = {outputs[at]}._node")
            if not isinstance(history_of(escaped), Leaf):
                source.add(f"{source.name(escaped)}._link = {outputs[at]}._link")
        source.add(f"return {self._assemble(trace.result_structure, map(spelled, trace.results))}")

    def _assemble(self, structure: tree.Structure, leaves: Any) -> str:
        if structure is None:
            return str(next(leaves))
        kind, static, branches = structure
        items = "".join(f"{self._assemble(branch, leaves)}, " for branch in branches)
        if kind in (list, tuple):
            return f"[{items}]" if kind is list else f"({items})"
        outermost = (kind, static, (None,) * len(branches))
        return f"{self._source.name(tree.unflatten)}({self._source.name(outermost)}, [{items}])"
