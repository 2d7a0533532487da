"""Which values of a graph are still to be read, and so which arrays a step may write in place."""

from collections.abc import Collection, Sequence

from pullback.compiler.regions.draft import Array, Draft, Held
from pullback.core.graph import Graph
from pullback.core.node import Node, Op

Key = tuple[Op | Node, int]


def key_of(node: Node) -> Key:
    return node.op or node, node.index


class Scope:
    """The translation of one graph. Of the arrays from outside it, only the `spare` may change.

    The outputs in `delivered` are stored as soon as they are made, so they need not last.
    """

    def __init__(
        self, draft: Draft, graph: Graph, spare: Collection[Array | None], delivered: int = 0
    ) -> None:
        self._draft, self._kept = draft, set(draft.arrays).difference(spare)
        self._positions = {op: at for at, op in enumerate(graph.ops)}
        self._reads: dict[Key, list[int]] = {}
        for at, op in enumerate(graph.ops):
            for node in dict.fromkeys(op.operands):
                self._reads.setdefault(key_of(node), []).append(at)
        for node in graph.outputs[: len(graph.outputs) - delivered]:
            self._reads.setdefault(key_of(node), []).append(len(graph.ops))
        self._last_read: dict[Held, int] = {}

    def note(self, value: Held, key: Key) -> None:
        reads = self._reads.get(key, [-1])
        if value.array is not None or value.term is not None:
            self._last_read[value] = max(self._last_read.get(value, -1), reads[-1])

    def readers(self, key: Key) -> int:
        return len(self._reads.get(key, ()))

    def claim(
        self, op: Op, operands: list[Held], written: Sequence[int], read_first: Collection[int] = ()
    ) -> set[Array | None]:
        """The arrays of the operands at `written` that `op` may write in place.

        Values that would be lost by that are first moved elsewhere, if the draft can do that, and
        `operands` is brought up to date. The op itself takes care of those at `read_first`.
        """
        draft, position = self._draft, self._positions[op]
        self._last_read = {x: last for x, last in self._last_read.items() if last > position}
        free: set[Array | None] = set()
        for at in written:
            table = operands[at]
            array = table.array
            if not (table.is_whole and array and array.data is None) or array in self._kept:
                continue
            others = [x for n, x in enumerate(operands) if n != at and n not in read_first]
            candidates = dict.fromkeys([*others, *self._last_read])
            readers = [x for x in candidates if array in draft.arrays_of(x)]
            if readers and not draft.fits(table.spec):
                operands[at] = draft.set_apart(table, readers)
            if not any(array in draft.arrays_of(x) for x in readers):
                free.add(array)
        return free
