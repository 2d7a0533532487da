"""The first half of an entry's function: checking that a recording fits this call."""

from collections import Counter
from typing import Any, NamedTuple

from pullback.autodiff.listeners import listeners
from pullback.backends import settings
from pullback.capture.facts import Fact, is_plain
from pullback.capture.source import Source
from pullback.capture.trace import Input, TracedCall
from pullback.capture.watch import ArrayWatch
from pullback.core import dtypes, tree
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.protocols import Container
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor


class Miss(NamedTuple):
    """Why a recording does not fit. If it `may_fit`, a second recording can tell."""

    reason: str
    may_fit: bool = False


def same_value(new: Node, old: Node) -> bool:
    host = old.spec.device.backend.to_host
    return new.spec is old.spec and bool((host(new.data) == host(old.data)).all())


class Guards:
    """Writes the checks. Then `tensors` and `nodes` name the variables that hold the inputs."""

    def __init__(self, source: Source, trace: TracedCall) -> None:
        self._source, self._trace = source, trace
        self._positions = {id(known.tensor): at for at, known in enumerate(trace.inputs)}
        self._found: dict[int, str] = {}
        self.labels: dict[int, str] = {}
        self.watches: list[ArrayWatch] = []
        self.fixed: dict[int, Tensor] = {}
        """The inputs that are the same handles in every call."""

        self._take_apart(trace.structure, iter(trace.arguments))
        grad_enabled, autocast, default = map(source.name, trace.modes)
        self._require(f"{source.name(modes)}.grad_enabled is {grad_enabled}", "no_grad changed")
        self._require(f"{source.name(modes)}.autocast is {autocast}", "autocast changed")
        self._require(f"{source.name(dtypes)}._default is {default}", "the default dtype changed")
        self._require(
            f"{source.name(settings)}.kernels == {source.name(settings.kernels)}",
            "the choice of kernels changed",
        )
        self._require(
            f"{source.name(listeners)}.active == {source.name(listeners.active)}",
            "no_sync began or ended, or a DataParallel did",
        )
        uses = Counter(id(fact.value) for fact in trace.reach.facts)
        for fact in trace.reach.facts:
            self._check_fact(fact, uses[id(fact.value)])
        self.tensors = [self._find(at) for at in range(len(trace.inputs))]
        self.nodes = [self._check_input(at, known) for at, known in enumerate(trace.inputs)]
        self._check_aliases()
        operands = {id(array) for _, array in trace.arrays}
        for array, label in trace.reach.arrays.values():
            self.watches.append(ArrayWatch(array))
            self._require(
                f"{source.name(self.watches[-1])}.holds()",
                f"{label} changed",
                id(array) in operands,
            )

    def _require(self, condition: str, reason: str, may_fit: bool = False) -> None:
        self._source.add(f"if not ({condition}): return {self._source.name(Miss(reason, may_fit))}")

    def _require_same(self, expression: str, value: Any, reason: str) -> None:
        name = self._source.name(value)
        if (
            value is None
            or isinstance(value, bool)
            or not (is_plain(value) or isinstance(value, tuple) or callable(value))
        ):
            self._require(f"{expression} is {name}", reason)
        else:
            self._require(f"(x := {expression}) is {name} or same(x, {name})", reason)

    def _take_apart(self, structure: tree.Structure, leaves: Any) -> None:
        assert structure is not None
        self._reached_records = iter(self._trace.reached_records)
        positional, named = structure[2]
        assert positional is not None and named is not None
        self._require(f"len(args) == {len(positional[2])}", "the number of arguments changed")
        keywords = f"tuple(kwargs) == {self._source.name(named[1])}" if named[1] else "not kwargs"
        self._require(keywords, "the keyword arguments changed")
        for at, branch in enumerate(positional[2]):
            self._argument(f"args[{at}]", branch, leaves, f"argument {at + 1}")
        for key, branch in zip(named[1], named[2], strict=True):
            self._argument(f"kwargs[{self._source.name(key)}]", branch, leaves, f"argument {key}")

    def _argument(
        self, expression: str, structure: tree.Structure, leaves: Any, label: str
    ) -> None:
        source = self._source
        if structure is None:
            self._leaf(expression, next(leaves), label)
            return
        kind, static, branches = structure
        value, reason = source.let(expression), f"the structure of {label} changed"
        self._require(f"type({value}) is {source.name(kind)}", reason)
        if is_record := tree.is_record_type(kind):
            self._check_identity(value, kind, label)
            value = source.let(f"{source.name(tree.fields_of)}({value})")
        if is_record or issubclass(kind, dict):
            self._require(f"tuple({value}) == {source.name(static)}", reason)
            value = source.let(f"list({value}.values())")
        elif issubclass(kind, Container):
            parts = source.let(f"{value}.flatten()")
            self._require(f"{parts}[1] == {source.name(static)}", reason)
            value = source.let(f"{parts}[0]")
        if kind is not type(None):
            self._require(f"len({value}) == {len(branches)}", reason)
        for at, branch in enumerate(branches):
            self._argument(f"{value}[{at}]", branch, leaves, f"part of {label}")

    def _check_identity(self, record: str, kind: type, label: str) -> None:
        """The function may tell a dataclass from its equals if it can reach one of them itself."""
        reason = f"{label} is another {kind.__name__}"
        if (reached := next(self._reached_records)) is not None:
            self._require(f"{record} is {self._source.name(reached)}", reason)
        elif others := self._trace.reach.ids_of(kind):
            self._require(f"id({record}) not in {self._source.name(others)}", reason)

    def _leaf(self, expression: str, leaf: Any, label: str) -> None:
        if not isinstance(leaf, Tensor):
            reason = f"{label} changed"
            if not (is_plain(leaf) or callable(leaf)):
                kind = type(leaf).__name__
                reason = f"{label} is another {kind} (a dataclass or a dict would be looked into)"
            self._require_same(expression, leaf, reason)
            return
        at = self._positions[id(leaf)]
        self.labels.setdefault(at, label)
        if at in self._found:
            self._require(f"{expression} is {self._found[at]}", f"{label} is no longer a repeat")
        elif id(leaf) in self._trace.reach.tensors:
            # The function can also reach it another way, and the graph does not say which it took.
            self._require_same(expression, leaf, f"{label} is another tensor")
        else:
            self._take(at, expression)

    def _take(self, at: int, expression: str) -> None:
        self._found[at] = self._source.let(expression)
        condition = f"isinstance({self._found[at]}, {self._source.name(Tensor)})"
        self._require(condition, f"{self.labels[at]} is no longer a tensor")

    def _check_fact(self, fact: Fact, uses: int) -> None:
        expression = fact.expression.replace("{}", self._source.name(fact.owner), 1)
        at = self._positions.get(id(fact.value))
        if at is not None and at not in self.labels:
            self.labels[at] = fact.label
            known = self._trace.inputs[at]
            is_only_read = not known.is_changed and known.had_grad is None and known.grad_of is None
            if is_only_read and uses == 1 and id(fact.value) not in self._trace.reach.held:
                self._take(at, expression)  # Another tensor may take its place.
                return
        self._require_same(expression, fact.value, f"{fact.label} changed")

    def _find(self, at: int) -> str:
        known = self._trace.inputs[at]
        self.labels.setdefault(at, "a tensor that it uses")
        if at not in self._found:
            if known.grad_of is not None and id(known.tensor) not in self._trace.reach.tensors:
                self.labels[at] = f"the grad of {self.labels.get(known.grad_of, 'a tensor')}"
                self._take(at, f"{self._find(known.grad_of)}._grad")
            else:
                self._found[at], self.fixed[at] = self._source.name(known.tensor), known.tensor
        return self._found[at]

    def _check_input(self, at: int, known: Input) -> str:
        source, tensor, label = self._source, self._found[at], self.labels[at]
        node, spec = source.let(f"{tensor}._node"), known.node.spec
        if at in self._trace.resizable:
            kind = source.name((spec.ndim, spec.dtype, spec.device))
            fits = f"((x := {node}.spec).ndim, x.dtype, x.device) == {kind}"
        else:
            fits = f"{node}.spec is {source.name(spec)}"
        self._require(f"{fits} and {node}.data is not None", f"{label} is no longer {spec}")
        if known.history is type(None):
            self._require(f"{tensor}._link is None", f"{label} now requires grad")
        elif known.history is Leaf:
            self._require(
                f"type({tensor}._link) is {source.name(Leaf)}",
                f"{label} is no longer a leaf that requires grad",
            )
        else:
            kinds = source.name((type(None), Leaf))
            self._require(
                f"type({tensor}._link) not in {kinds}", f"{label} no longer has a history"
            )
        if known.had_grad is not None:
            self._require(
                f"({tensor}._grad is None) is {not known.had_grad}",
                f"the grad of {label} was set or cleared",
            )
        if known.grad_of is not None and at in self.fixed:
            self._require(
                f"{self._found[known.grad_of]}._grad is {tensor}", f"{label} is no longer a grad"
            )
        if known.peeked is not None:
            old = source.name(known.peeked)
            self._require(
                f"{node} is {old} or {source.name(same_value)}({node}, {old})",
                f"the pattern of {label} changed",
            )
        return node

    def _check_aliases(self) -> None:
        """Tensors that were distinct must still be, unless nothing could tell."""
        inputs, reason = self._trace.inputs, "one tensor now stands for two"
        arguments = {self._positions[id(x)] for x in self._trace.arguments if isinstance(x, Tensor)}
        taken = [
            at for at in self._found if at not in self.fixed and at not in self._trace.resizable
        ]
        if not any(known.is_changed or known.had_grad is not None for known in inputs):
            taken = [at for at in taken if at in arguments]
        elif self.fixed and taken:
            ids = self._source.name(frozenset(map(id, self.fixed.values())))
            self._require(
                " and ".join(f"id({self._found[at]}) not in {ids}" for at in taken), reason
            )
        names = [self._found[at] for at in taken]
        if len(names) == 2:
            self._require(" is not ".join(names), reason)
        elif len(names) > 2:
            ids = ", ".join(f"id({name})" for name in names)
            self._require(f"len({{{ids}}}) == {len(names)}", reason)
