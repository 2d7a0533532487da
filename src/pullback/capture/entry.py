"""A recording as one generated function, which checks guards, computes, and applies effects."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from pullback.backends import Backend
from pullback.capture.differentiable import Differentiable, runner_of, why_not_linkable
from pullback.capture.facts import UNREADABLE, same
from pullback.capture.guards import Guards, Miss
from pullback.capture.recovery import run_plainly
from pullback.capture.source import Source
from pullback.capture.trace import Held, TracedCall, Value
from pullback.compiler.packing import with_packed_weights
from pullback.compiler.plan import Plan, Runner, copied
from pullback.core import tree
from pullback.core.arrays import from_array
from pullback.core.handles import array_of, history_of, spec_of
from pullback.core.node import Node
from pullback.core.ownership import sharing_test
from pullback.core.spec import Spec
from pullback.core.tape import Leaf
from pullback.core.tensor import UNREAD, Tensor
from pullback.ir.symbols import first_symbol
from pullback.ir.views import row_major

if TYPE_CHECKING:
    from pullback.capture.sizes import Sizer

UNAUDITED = Miss("it has not been audited", may_fit=True)
_OTHER_SIZES = Miss("it depends on the value of a size, which changed")
_UNREADABLE = Miss("something that it reads is gone")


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
        self._plan: Callable[[], Plan | None] = lambda: None
        self._sizer: Sizer | None = None
        self._sizes, self._arrays = "()", dict[int, str]()
        source = self._source = Source(same=same, new=object.__new__, approved=False)
        guards = self.guards = Guards(source, trace)
        source.catch(0, UNREADABLE, source.name(_UNREADABLE))
        self._tensors = list(guards.tensors)
        self.labels = [guards.labels[at] for at in range(len(trace.inputs))]
        self.labels += [trace.reach.arrays[id(array)].label for _, array in trace.arrays]
        for node, array in trace.arrays:
            self._tensors.append(
                source.let(f"{source.name(partial(from_array, array, node.spec.device))}()")
            )
        if trace.scope is not None:
            self._find_sizes()
        source.add(f"if not (approved or recording): return {source.name(UNAUDITED)}")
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
    def plan(self) -> Plan | None:
        """The plan for the sizes of the latest call, if there is one."""
        return self._plan()

    @property
    def sizes(self) -> tuple[int, ...]:
        """What the symbols stood for in the latest call that fitted."""
        return self._sizer.latest if self._sizer else ()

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
        if not any(trace.ends):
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

    def _find_sizes(self) -> None:
        from pullback.capture.sizes import Sizer

        source, self._sizer = self._source, Sizer(self.trace)
        given = "".join(f"{size}, " for _, size in sorted(self.guards.sizes.items()))
        tensors = ", ".join(self._tensors) if self.trace.measured else ""
        self._sizes = source.let(f"{source.name(self._sizer)}(({given}), [{tensors}])")
        source.add(f"if {self._sizes} is None: return {source.name(_OTHER_SIZES)}")

    def _compute(self) -> dict[int, str]:
        """Writes the computation, and returns the variable that holds each output's tensor."""
        trace, source, tensors = self.trace, self._source, f"[{', '.join(self._tensors)}]"
        if any(trace.ends):
            new_leaves = [x for x, _ in trace.escapes if isinstance(history_of(x), Leaf)]
            linked = Differentiable(
                trace.name, trace.graph, trace.ends, trace.leaves, new_leaves, trace.scope
            )
            runner, call = linked.forward, f"{source.name(linked)}({tensors}, {self._sizes})"
        else:
            inputs = enumerate(trace.inputs)
            updates = {known.written: at for at, known in inputs if known.written is not None}
            runner = runner_of(self._graph, trace.scope, updates)
            call = f"{source.name(runner)}.at({self._sizes})({tensors})"
            backends = {node.spec.device.backend for node in trace.graph.inputs}
            for at in updates.values() if len(backends) == 1 else ():
                self._own(at, *backends)
        sizer = self._sizer
        self._plan = lambda: runner.fixed(sizer.latest if sizer else ()).plan
        if isinstance(runner, Runner) and runner.plan and not any(trace.ends):
            return self._call_plan(runner.plan, set(updates.values()))
        results = source.let(call)
        return {at: f"{results}[{at}]" for at in range(len(trace.graph.outputs))}

    def _own(self, at: int, backend: Backend) -> None:
        """Writes the copy of an input that a plan will overwrite, if anything else can see it."""
        source, tensor, node = self._source, self._tensors[at], self.guards.nodes[at]
        array = source.let(f"{node}.data")
        is_shared = sharing_test(tensor, node, source.name, backend.is_ours)
        source.add(f"if {is_shared}: {array} = {source.name(_owned)}({tensor})")
        self._arrays[at] = array

    def _call_plan(self, plan: Plan, overwritten: set[int]) -> dict[int, str]:
        source, arrays, if_strided = self._source, [], []
        nodes = [
            *self.guards.nodes,
            *(f"{name}._node" for name in self._tensors[len(self.guards.nodes) :]),
        ]
        for at, (node, known) in enumerate(zip(nodes, plan.graph.inputs, strict=True)):
            array, spec = self._arrays.get(at) or source.let(f"{node}.data"), known.spec
            if at not in overwritten and spec.size > 1:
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
            return self._tensors[value.input] if isinstance(value, Held) else self._constant(value)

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
        return f"{self._source.name(tree.unflatten)}({self._constant(outermost)}, [{items}])"

    def _constant(self, value: Any) -> str:
        """An expression for a Python value, with this call's sizes in place of any symbols."""
        name = self._source.name(value)
        if first_symbol([value]) is None:
            return name
        from pullback.ir.substitution import Substitution

        return f"{self._source.name(Substitution)}({self._sizes})({name})"
