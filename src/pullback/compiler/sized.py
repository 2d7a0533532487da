"""A graph whose sizes are symbols, lowered once for each class of sizes that it meets."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

from pullback.backends import Executable, settings
from pullback.compiler.plan import MOST_LAYOUTS, Layout, Plan, Runner, lowered, only_backend
from pullback.core import collector
from pullback.core.graph import Graph
from pullback.ir.failures import Unsupported
from pullback.ir.program import Program
from pullback.ir.scopes import Scope
from pullback.ir.substitution import Substitution
from pullback.ir.variants import Variants

_MOST_SIZES = 256
"""So many sets of sizes stay ready to run. Any other is filled in again."""


class SizedRunner:
    """`at(sizes)` gives the `Runner` of a graph for sizes that pass the guards of its scope."""

    def __init__(self, graph: Graph, scope: Scope, updates: Mapping[int, int] | None = None):
        self.graph, self.updates, self._solved = graph, updates or {}, dict(scope.solved)
        self._variants: dict[Layout, Variants[_FilledPlan]] = {}
        self._filled = lru_cache(_MOST_SIZES)(self._fill)
        self.fixed = lru_cache(2)(self._fix)
        """The runner that is made for just these sizes. Its steps are there for people to read."""
        self._is_first, self._has_templates = True, True

    @cached_property
    def programs(self) -> Callable[[Scope], Program]:
        return only_backend(self.graph).sized_programs()

    def at(self, sizes: tuple[int, ...]) -> Runner:
        return self.fixed(sizes) if settings.observers else self._filled(sizes)

    def _fix(self, sizes: tuple[int, ...]) -> Runner:
        return Runner(Substitution(sizes)(self.graph), self.updates)

    def _fill(self, sizes: tuple[int, ...]) -> Runner:
        if self._is_first or not self._has_templates:  # A second size may never come.
            self._is_first = False
            return self.fixed(sizes)
        try:
            return _FilledRunner(self, self.plan(sizes, ()), sizes)
        except Unsupported:
            self._has_templates = False
            return self.fixed(sizes)

    def plan(self, sizes: Sequence[int], layout: Layout) -> "_FilledPlan":
        if layout not in self._variants:
            if len(self._variants) > MOST_LAYOUTS:
                raise Unsupported("there are plans for enough layouts")
            self._variants[layout] = Variants(partial(_PlanTemplate, self, layout), self._solved)
        return self._variants[layout].at(sizes)


class _PlanTemplate:
    @collector.paused()
    def __init__(
        self, owner: SizedRunner, layout: Layout, scope: Scope, symbols: Sequence[int]
    ) -> None:
        self.owner, self.graph = owner, Substitution(symbols)(owner.graph)
        self.backend = only_backend(self.graph)
        program = owner.programs(scope)
        lowering = lowered(self.backend, program, self.graph, owner.updates, layout)
        self.fresh, self.slots, self.edge = lowering.fresh, lowering.slots, lowering.edge
        self.length = len(lowering.program.steps)
        self.program = self.backend.template(lowering.program)
        self.blanks = self.program.blanks

    def filled(self, sizes: Sequence[int], values: Sequence[Any]) -> "_FilledPlan":
        return _FilledPlan(self, sizes, self.program.filled(sizes, values))


class _FilledPlan(Plan):
    """It can run, but has no steps to show."""

    def __init__(self, template: _PlanTemplate, sizes: Sequence[int], execute: Executable) -> None:
        substitute = Substitution(sizes)
        self._template, self._sizes, self.execute = template, sizes, execute
        self.backend, self.graph, self.slots = template.backend, template.graph, template.slots
        self.fresh, self._edge = substitute(template.fresh), substitute(template.edge)
        self._updates, self._by_layout = template.owner.updates, {(): execute}

    def _in_layout(self, layout: Layout) -> Executable | None:
        try:
            other = self._template.owner.plan(self._sizes, layout)
        except Unsupported:
            return None
        is_cheaper = other._template.length <= self._template.length + len(layout)
        return other.execute if is_cheaper and other.slots == self.slots else None


class _FilledRunner(Runner):
    def __init__(self, owner: SizedRunner, plan: Plan, sizes: Sequence[int]) -> None:
        self.graph, self.plan = owner.graph, plan
        self._specs = Substitution(sizes)([node.spec for node in owner.graph.outputs])
