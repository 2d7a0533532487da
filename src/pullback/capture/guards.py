"""The first half of an entry's function: checking that a recording fits this call."""

from collections import Counter, defaultdict
from types import MappingProxyType
from typing import Any, NamedTuple

from pullback.autodiff.listeners import listeners
from pullback.backends import settings
from pullback.capture.facts import Fact, is_plain
from pullback.capture.namespaces import stored_in
from pullback.capture.source import Source
from pullback.capture.trace import Input, TracedCall
from pullback.core import dtypes, tree
from pullback.core.handles import spec_of
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.protocols import Container
from pullback.core.spec import Spec
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor
from pullback.ir.symbols import is_symbol, printing_names


class Miss(NamedTuple):
    """Why a recording does not fit. If it `may_fit`, a second recording can tell."""

    reason: str
    may_fit: bool = False


def same_value(new: Node, old: Node) -> bool:
    host = old.spec.device.backend.to_host
    is_alike = new.spec.dtype is old.spec.dtype and new.data.shape == old.data.shape
    return is_alike and bool((host(new.data) == host(old.data)).all())


def _attributes_of(value: Any) -> tuple[Any, ...]:
    """What an instance of a subclass of dict, tuple or Tensor holds beside its items."""
    items = value if isinstance(value, dict) else {}
    pairs = [(key, x) for key, x in stored_in(value).items() if dict.get(items, key) is not x]
    return isinstance(value, defaultdict) and value.default_factory, *pairs


class Guards:
    """Writes the checks. Then `tensors` and `nodes` name the variables that hold the inputs."""

    def __init__(self, source: Source, trace: TracedCall) -> None:
        self._source, self._trace = source, trace
        self._positions = {id(known.tensor): at for at, known in enumerate(trace.inputs)}
        self._found: dict[int, str] = {}
        self.labels: dict[int, str] = {}
        self.fixed: dict[int, Tensor] = {}
        """The inputs that are the same handles in every call."""
        self.sizes: dict[int, str] = {}
        """The expression for each of the scope's sizes that the arguments give, by position."""

        self._leaves = trace.arguments[::-1]
        self._tensors = {
            key: pair for key, pair in trace.reach.seen.items() if issubclass(type(pair[0]), Tensor)
        }
        self._check_arguments(*trace.given)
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
        facts = trace.reach.facts.values()
        uses = Counter(id(fact.value) for fact in facts)
        for fact in facts:
            self._check_fact(fact, uses[id(fact.value)])
        self.tensors = [self._find(at) for at in range(len(trace.inputs))]
        self.nodes = [self._check_input(at, known) for at, known in enumerate(trace.inputs)]
        for key, (tensor, label) in self._tensors.items():
            if key not in self._positions:  # The function may still have read its shape.
                self._check_spec(f"{source.name(tensor)}._node", spec_of(tensor), label)
        self._check_aliases()
        operands = {id(array) for _, array in trace.arrays}
        for key, watch in trace.reach.arrays.items():
            is_same = f"{source.name(watch)}.holds()"
            self._require(is_same, f"{watch.label} changed", may_fit=key in operands)
        for rest in trace.reach.unnamed:
            self._require(f"{source.name(rest)}.holds()", f"{rest.label} changed", may_fit=True)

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

    def _check_arguments(self, args: Any, kwargs: Any) -> None:
        name = self._source.name
        self._require(f"len(args) == {len(args)}", "the number of arguments changed")
        keywords = f"tuple(kwargs) == {name(tuple(kwargs))}" if kwargs else "not kwargs"
        self._require(keywords, "the keyword arguments changed")
        for at, value in enumerate(args):
            self._check_argument(f"args[{at}]", value, f"argument {at + 1}")
        for key, value in kwargs.items():
            self._check_argument(f"kwargs[{name(key)}]", value, f"argument {key}")

    def _check_argument(self, expression: str, value: Any, label: str) -> None:
        source = self._source
        if (branch := tree.branch_of(value)) is None:
            self._leaf(expression, self._leaves.pop(), label)
            return
        static, children = branch
        x, reason = source.let(expression), f"the structure of {label} changed"
        self._require(f"type({x}) is {source.name(type(value))}", reason)
        is_record = tree.is_record_type(type(value))
        if is_record or isinstance(value, list | dict):
            self._check_identity(x, value, label)
        if is_record:
            x = source.let(f"{source.name(tree.fields_of)}({x})")
        elif isinstance(value, dict | tuple):
            self._check_attributes(x, value, label)
        if is_record or isinstance(value, dict | MappingProxyType):
            if all(type(key) is str for key in static):
                self._require(f"tuple({x}) == {source.name(static)}", reason)
            else:  # 1, 1.0 and True are equal.
                types = source.name(tuple((type(key), key) for key in static))
                self._require(f"tuple(zip(map(type, {x}), {x})) == {types}", reason)
            x = source.let(f"list({x}.values())")
        elif isinstance(value, Container):
            parts = source.let(f"{x}.flatten()")
            if isinstance(static, tuple) and any(map(is_symbol, static)):
                self._check_sizes(f"{parts}[1]", static, reason)
            else:
                self._require(f"{parts}[1] == {source.name(static)}", reason)
            x = source.let(f"{parts}[0]")
        if value is not None:
            self._require(f"len({x}) == {len(children)}", reason)
        for at, child in enumerate(children):
            start, tensors = len(source.lines), len(self.labels)
            self._check_argument(f"{x}[{at}]", child, f"part of {label}")
            if is_record and len(self.labels) == tensors and self._trace.ignores(value, static[at]):
                del source.lines[start:]

    def _check_attributes(self, variable: str, value: Any, label: str) -> None:
        if type(value).__dictoffset__ or isinstance(value, defaultdict):
            extras, read = _attributes_of(value), self._source.name(_attributes_of)
            self._require_same(f"{read}({variable})", extras, f"the attributes of {label} changed")
            if not all(is_plain(x) or isinstance(x, type) for x in tree.flatten(extras)[0]):
                self._trace.reach.cannot_guard(f"the attributes of {label}")

    def _check_identity(self, variable: str, record: Any, label: str) -> None:
        """The function may tell a container from its equals if it can reach one of them itself."""
        seen, reason = self._trace.reach.seen, f"{label} is another {type(record).__name__}"
        if id(record) in seen:
            self._require(f"{variable} is {self._source.name(record)}", reason)
        elif others := {key for key, (value, _) in seen.items() if type(value) is type(record)}:
            self._require(f"id({variable}) not in {self._source.name(others)}", reason)

    def _leaf(self, expression: str, leaf: Any, label: str) -> None:
        if is_symbol(leaf):
            self._require(f"type({expression}) is int", f"{label} changed")
            self.sizes[leaf.arguments[0]] = expression
            return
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
        elif id(leaf) in self._tensors or id(leaf) in self._trace.reach.keys:
            # The function can also reach it another way, and the graph does not say which it took.
            self._require_same(expression, leaf, f"{label} is another tensor")
        else:
            self._take(at, expression)

    def _take(self, at: int, expression: str) -> None:
        self._found[at] = self._source.let(expression)
        tensor, label = self._trace.inputs[at].tensor, self.labels[at]
        kind = "tensor" if type(tensor) is Tensor else type(tensor).__name__
        condition = f"type({self._found[at]}) is {self._source.name(type(tensor))}"
        self._require(condition, f"{label} is no longer a {kind}")
        self._check_attributes(self._found[at], tensor, label)

    def _check_fact(self, fact: Fact, uses: int) -> None:
        expression = f"({fact.expression.format(*map(self._source.name, fact.operands))})"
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
            if known.grad_of is not None and id(known.tensor) not in self._tensors:
                self.labels[at] = f"the grad of {self.labels.get(known.grad_of, 'a tensor')}"
                self._take(at, f"{self._find(known.grad_of)}._grad")
            else:
                self._found[at], self.fixed[at] = self._source.name(known.tensor), known.tensor
        return self._found[at]

    def _check_spec(self, node: str, spec: Spec, label: str) -> None:
        """All that guards ask of a tensor's shape, dtype and device is asked here."""
        name = self._source.name
        with printing_names():
            reason = f"{label} is no longer {spec}"
        if not spec.is_sized:
            self._require(f"{node}.spec is {name(spec)}", reason)
            return
        x = self._source.let(f"{node}.spec")
        self._require(
            f"{x}.dtype is {name(spec.dtype)} and {x}.device is {name(spec.device)}", reason
        )
        self._check_sizes(f"{x}.shape", spec.shape, reason)

    def _check_sizes(self, expression: str, sizes: tuple[Any, ...], reason: str) -> None:
        x = self._source.let(expression)
        conditions = [f"len({x}) == {len(sizes)}"]
        for at, size in enumerate(sizes):
            if is_symbol(size):
                self.sizes[size.arguments[0]] = f"{x}[{at}]"
            else:
                conditions.append(f"{x}[{at}] == {size}")
        self._require(" and ".join(conditions), reason)

    def _check_input(self, at: int, known: Input) -> str:
        source, tensor, label = self._source, self._found[at], self.labels[at]
        node = source.let(f"{tensor}._node")
        self._check_spec(node, known.node.spec, label)
        self._require(f"{node}.data is not None", f"{label} has no value")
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
        """Tensors that were distinct must still be, since the function could tell with `is`."""
        trace, reason = self._trace, "one tensor now stands for two"
        taken = [at for at in self._found if at not in self.fixed and at not in trace.shared]
        others = {*self._tensors, *trace.reach.keys, *map(id, self.fixed.values())}
        others -= {id(trace.inputs[at].tensor) for at in taken}
        for at in taken if others else ():
            self._require(f"id({self._found[at]}) not in {self._source.name(others)}", reason)
        names = [self._found[at] for at in taken]
        if len(names) == 2:
            self._require(" is not ".join(names), reason)
        elif len(names) > 2:
            ids = ", ".join(f"id({name})" for name in names)
            self._require(f"len({{{ids}}}) == {len(names)}", reason)
