"""What the gradient of a loop reads, and the cheapest way to have it at each backward step."""

from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from itertools import chain, groupby

from pullback.compiler.updates import counters
from pullback.core.control import Loop, calls_within
from pullback.core.modes import modes, switched
from pullback.core.node import Node
from pullback.transforms.control.flow import Flow
from pullback.transforms.control.graphs import behind
from pullback.transforms.control.reversal import Reversal, bytes_to_save
from pullback.transforms.control.undo import Change, changes_between


class Residuals:
    """`missing` is what the loop must stack besides its own results.

    The carries at `undone` are restored instead, by undoing `changes` in their order. Those in
    `counters` are counted back, by these steps.
    """

    def __init__(self, loop: Loop, flow: Flow) -> None:
        self._loop = loop
        self.reversal = reversal = Reversal(loop.body, flow.needs, flow.is_seeded, flow.has_total)
        every = chain(*self._find_changes().values())
        reversal.add_extras([change.overwritten() for change in every if change.is_write])
        logs = iter(reversal.extras)
        self._changes = {
            at: [x._replace(sources=[next(logs), *x.sources]) if x.is_write else x for x in found]
            for at, found in self._find_changes().items()
        }
        self.counters = counters(loop.body, loop.carried)
        self.undone, self.missing = self._cheapest()
        self.changes = self._in_order(self.undone)
        self.counters = {at: self.counters[at] for at in self._counters_read()}

    @cached_property
    def saving(self) -> Loop:
        """The loop, stacking what is missing too."""
        return self._loop._replace(body=self.reversal.forward(self.missing))

    def _find_changes(self) -> dict[int, list[Change]]:
        reversal = self.reversal
        pairs = zip(reversal.inputs[: self._loop.carried], reversal.outputs, strict=False)
        found = {at: changes_between(*pair, reversal.restored) for at, pair in enumerate(pairs)}
        return {at: changes for at, changes in found.items() if changes}

    def _cheapest(self) -> tuple[list[int], list[Node]]:
        """One carry may be worth undoing only if another is, so all are, until that costs more."""
        plain = self._missing([])
        if not plain or not self._changes:
            return [], plain
        undone = list(self._changes)
        missing = self._missing(undone)
        for at in self._changes:
            fewer = [other for other in undone if other != at]
            if _cost(found := self._missing(fewer) if fewer else plain) <= _cost(missing):
                undone, missing = fewer, found
        return (undone, missing) if _cost(missing) < _cost(plain) else ([], plain)

    def _in_order(self, undone: Collection[int]) -> list[Change]:
        changes = [change for at in undone for change in self._changes[at]]
        return sorted(changes, key=lambda change: -change.op.order)

    def _free(self, undone: Collection[int]) -> set[Node]:
        """What a backward step has at hand when it starts."""
        inputs, outputs, count = self.reversal.inputs, self.reversal.outputs, self._loop.carried
        carried = [*(inputs[at] for at in self.counters), *(outputs[at] for at in undone)]
        return {*inputs[count:], *outputs[count:], *carried}

    def _missing(self, undone: Collection[int]) -> list[Node]:
        free, saved = self._free(undone), list[Node]()
        # What undoes a change must not come from a version that only undoing it brings back.
        for _, group in groupby(self._in_order(undone), lambda x: x.is_loop and x.op):
            changes = list(group)
            sources = [node for change in changes for node in change.sources]
            saved += self.reversal.saved_for(sources, {*free, *saved})
            free.update(change.before for change in changes)
        return saved + self.reversal.residuals({*free, *saved})

    def _counters_read(self) -> list[int]:
        known = {*self._free(self.undone), *self.missing, *(x.before for x in self.changes)}
        wanted = [*self.reversal.wanted, *(node for x in self.changes for node in x.sources)]
        read = behind(wanted, known.__contains__)[1]
        return [at for at in self.counters if self.reversal.inputs[at] in read]


_remembered = lru_cache(32)(switched(recording=None)(Residuals))


def residuals_of(loop: Loop, flow: Flow) -> Residuals:
    """An eager program meets one loop again and again. A user's rule may have changed, though."""
    calls = calls_within([op.call for op in loop.body.ops])
    is_plain = modes.observer is None and all(call.primitive.is_remembered for call in calls)
    return (_remembered if is_plain else Residuals)(loop, flow)


def _cost(nodes: Sequence[Node]) -> int:
    return sum(bytes_to_save(node.spec) for node in nodes)
