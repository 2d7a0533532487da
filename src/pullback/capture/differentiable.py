"""A compiled call as one link of the tape, whose reverse rule is a second plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pullback.autodiff.sweep import sweep
from pullback.capture.trace import TracedCall, Value
from pullback.compiler.plan import Runner
from pullback.core.calls import Call
from pullback.core.dispatch import link
from pullback.core.graph import Graph, run_op
from pullback.core.handles import array_of, history_of, node_of, spec_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import History, Leaf, Step
from pullback.core.tensor import Tensor, constant, wrap
from pullback.ops.elementwise.arithmetic import add
from pullback.ops.shapes.movement import filled

if TYPE_CHECKING:
    from pullback.compiler.sized import SizedRunner
    from pullback.ir.scopes import Scope


def why_not_linkable(trace: TracedCall) -> str | None:
    """Why the gradients of a recording's results cannot come from a plan, if they cannot."""
    # A call that set things up has done so already, and must not be made a second time.
    if trace.change or not any(trace.ends):
        return None
    if any(isinstance(result, Value) and result.is_leaf for result in trace.results):
        return "it returns a leaf that it made. Call backward inside it"
    if _has_users_rule(trace.graph):
        return "the backward of a custom_vjp runs after it has returned. Call backward inside it"
    return None


def _has_users_rule(param: Any) -> bool:
    # It brings all of vmap with it, which a step that calls backward itself never needs.
    from pullback.autodiff.attach import ATTACH

    if isinstance(param, Graph):
        calls = {op.call for op in param.ops}
        return any(
            call.primitive is ATTACH or _has_users_rule(tuple(call.params.values()))
            for call in calls
        )
    return isinstance(param, tuple) and any(map(_has_users_rule, param))


def runner_of(
    graph: Graph, scope: Scope | None, updates: Mapping[int, int] | None = None
) -> Runner | SizedRunner:
    if scope is None:
        return Runner(graph, updates)
    from pullback.compiler.sized import SizedRunner

    return SizedRunner(graph, scope, updates)


def _for_sizes(graph: Graph, sizes: tuple[int, ...]) -> Graph:
    if not sizes:
        return graph
    from pullback.ir.substitution import Substitution

    return Substitution(sizes)(graph)


class _Reverse:
    """The gradients of a graph's inputs, for cotangents of some of its outputs."""

    def __init__(self, owner: Differentiable, given: tuple[int, ...]) -> None:
        graph = owner.graph
        cotangents = [Node(graph.outputs[at].spec) for at in given]
        seeds = [
            (end, wrap(g))
            for at, g in zip(given, cotangents, strict=True)
            if (end := owner.ends[at])
        ]
        totals: dict[int, Tensor] = {}
        with switched(recording=None, observer=None, grad_enabled=True):
            for leaf, gradient in sweep(seeds).items():
                position = (
                    owner.positions.get(id(leaf.handle())) if isinstance(leaf, Leaf) else None
                )
                if position is not None:
                    totals[position] = (
                        add(totals[position], gradient) if position in totals else gradient
                    )
        self.reached = list(totals)
        self.whole = Graph(
            [*graph.inputs, *cotangents], [node_of(total) for total in totals.values()]
        )
        """It computes all that it needs from the inputs, and so it can be differentiated again."""
        # A view is taken again from what it views, since saving it would make a copy.
        self._stored = {op for op in graph.ops if not op.call.primitive.is_view}
        self._runner: Runner | SizedRunner | None = None
        self._scope = owner.scope

    def residuals(self) -> list[Node]:
        """The values of the forward pass that are read."""
        found: dict[tuple[Op | None, int], Node] = {}
        seen: set[Op] = set()
        waiting = list(self.whole.outputs)
        while waiting:
            node = waiting.pop()
            if node.op in self._stored:
                found.setdefault((node.op, node.index), node)
            elif node.op is not None and node.op not in seen:
                seen.add(node.op)
                waiting += node.op.operands
        return list(found.values())

    def runner(self, residuals: Sequence[Node]) -> Runner | SizedRunner:
        """Takes the inputs and the cotangents, and then the `residuals`."""
        if self._runner is None:
            stand_ins = {(node.op, node.index): Node(node.spec) for node in residuals}

            def on_op(op: Op, operands: list[Tensor]) -> list[Tensor]:
                if op not in self._stored:
                    return run_op(op, operands)
                return [wrap(stand_ins.get((op, node.index), node)) for node in op.results()]

            with switched(in_reverse=True):
                results = self.whole.walk(
                    [wrap(node) for node in self.whole.inputs], on_op, constant
                )
            inputs = [*self.whole.inputs, *stand_ins.values()]
            self._runner = runner_of(Graph(inputs, [node_of(y) for y in results]), self._scope)
        return self._runner


class Differentiable(Primitive):
    """Runs a graph, and links those outputs that have an end on the tape of its recording.

    That tape begins at `leaves`: one for each of the first inputs, and then `new_leaves`, which
    the function made itself.
    """

    def __init__(
        self,
        name: str,
        graph: Graph,
        ends: Sequence[History | None],
        leaves: Sequence[Tensor],
        new_leaves: Sequence[Tensor],
        scope: Scope | None = None,
    ) -> None:
        super().__init__(name, register=False)
        self.graph, self.ends, self._new_leaves, self._leaves = graph, ends, new_leaves, leaves
        self.scope = scope
        self.positions = {id(leaf): at for at, leaf in enumerate(leaves)}
        self.positions |= {id(leaf): at for at, leaf in enumerate(new_leaves, len(graph.inputs))}
        linked = tuple(at for at, end in enumerate(ends) if end is not None)
        self._reverses = {linked: _Reverse(self, linked)}
        self._residuals = self._reverses[linked].residuals()
        self.forward = runner_of(Graph(graph.inputs, [*graph.outputs, *self._residuals]), scope)
        self._call: Call | None = None
        self._guards = len(scope.guards) if scope else 0

    def infer(self, *specs: Spec, sizes: tuple[int, ...], results: list[Spec]) -> list[Spec]:
        return results

    def reads(self, needs: Sequence[bool]) -> list[int]:
        return [*range(len(self.graph.inputs)), *range(-len(self._residuals), 0)]

    def __call__(self, inputs: Sequence[Tensor], sizes: tuple[int, ...]) -> list[Tensor]:
        results, call = self.forward.at(sizes)(inputs), self._call
        operands = [*inputs, *self._new_leaves]
        if call is None or call.params["sizes"] != sizes:
            params = {"sizes": sizes, "results": list(map(spec_of, results))}
            call = self._call = Call(self, list(map(spec_of, operands)), params)
        link(call, operands, results)
        for result, end in zip(results, self.ends, strict=False):
            if end is None:
                result._link = None
        return results[: len(self.ends)]

    def reverse(self, step: Step, gs: Sequence[Any]) -> list[Tensor | None]:
        given = tuple(at for at, g in enumerate(gs) if g is not None)
        if given not in self._reverses:
            self._reverses[given] = _Reverse(self, given)
        reverse, sizes = self._reverses[given], step.params["sizes"]
        reached, cotangents = set(reverse.reached), [gs[at] for at in given]
        if not self._fits(sizes):  # The sweep from all of the outputs fits every call.
            given, reverse = next(iter(self._reverses.items()))
            zeros = [filled(spec, 0) for spec in step.call.results]
            cotangents = [zeros[at] if gs[at] is None else gs[at] for at in given]
        inputs = [*step.operands[: len(self.graph.inputs)], *cotangents]
        is_taped = modes.grad_enabled and any(history_of(x) is not None for x in inputs)
        is_watched = modes.recording or modes.observer or any(array_of(x) is None for x in inputs)
        if is_taped or is_watched:
            gradients = _for_sizes(reverse.whole, sizes).replay(inputs)
        else:
            runner = reverse.runner(self._residuals).at(sizes)
            gradients = runner([*inputs, *step.results[len(self.ends) :]])
        found = dict(zip(reverse.reached, gradients, strict=True))
        return [found[at] if at in reached else None for at in range(len(step.needs))]

    def _fits(self, sizes: tuple[int, ...]) -> bool:
        """A sweep from fewer of the outputs may add guards, which earlier calls have not met."""
        if self.scope is None or len(self.scope.guards) == self._guards:
            return True
        from pullback.ir.substitution import Substitution

        substitute, added = Substitution(sizes), list(self.scope.guards.values())[self._guards :]
        return all(substitute(guard) == guard.value for guard in added)
