"""The pass that merges groups, so that a value is used where it is computed.

Groups are visited in order. One stays *open*, and is not yet scheduled, for as long as nothing
outside it has needed it to run. Nothing depends on an open group, so any two can merge without
making a cycle, and the whole pass takes linear time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter

from pullback.codegen.formulas.real_numbers import TRANSCENDENTAL
from pullback.compiler.groups import Group
from pullback.compiler.merging import merged
from pullback.compiler.nesting import MOST_OPERATIONS, MOST_STREAMS
from pullback.compiler.statements import MOST_VALUES
from pullback.compiler.usage import Use
from pullback.core.node import Node, Op
from pullback.ir.formula import Instruction
from pullback.ir.nest import Nest
from pullback.ir.views import Buffer, View

_MOST_NEIGHBOURS = 4
"""How many of the open groups that read an array a new one tries to join."""

_FEWEST_APART, _CACHED_BYTES = 1 << 11, 1 << 17
"""A product this large repays a second launch, and one this small is still in cache for it."""


def fused(
    groups: Sequence[Group], uses: Mapping[Node, Use], needed: Collection[Buffer]
) -> list[Group]:
    """Fewer groups that leave the same in the `needed` buffers, in the order to run them."""
    return _without_dead_stores(_Fuser(uses).run(groups), set(needed))


class _Fuser:
    def __init__(self, uses: Mapping[Node, Use]) -> None:
        self._followed = {
            node.op for node, use in uses.items() if node.op and node.op.in_reverse in use.phases
        }
        self._open: dict[Group, None] = {}
        self._merged_into: dict[Group, Group] = {}
        self._writers: dict[Buffer, list[Group]] = defaultdict(list)
        self._readers: dict[Buffer, list[Group]] = defaultdict(list)
        self._reducing: list[Group] = []
        self._scalars: list[Group] = []
        self._schedule: list[Group] = []

    def run(self, groups: Sequence[Group]) -> list[Group]:
        self._followed -= _before_long_formulas(groups)
        for group in groups:
            self._add(group)
        self._close(list(self._open))
        return self._schedule

    def _still_open(self, groups: list[Group]) -> list[Group]:
        """The open groups that those in the list are now part of. It is brought up to date."""
        for at, group in enumerate(groups):
            while group in self._merged_into:
                group = self._merged_into[group]
            groups[at] = group
        groups[:] = [group for group in dict.fromkeys(groups) if group in self._open]
        return list(groups)

    def _close(self, groups: Iterable[Group]) -> None:
        for group in groups:
            if group in self._open:
                del self._open[group]
                self._schedule.append(group)

    def _add(self, group: Group) -> None:
        nest, reads, writes = group.nest, group.reads, group.writes
        if nest is not None and (group.is_undo or nest.stores[0].updates):
            self._close(self._still_open(self._readers[writes[0]]))
            for writer in self._still_open(self._writers[writes[0]]):
                if not (_add_alike(writer, group) and self._absorb(group, writer)):
                    self._close([writer])
        producers = [
            each for view in reads for each in self._still_open(self._writers[view.buffer])
        ]
        producers = list(dict.fromkeys(producers))
        if group.head is not None:
            self._close(producers)
            # A reduction that waited longer would keep its large operand alive, and out of cache.
            self._close(self._still_open(self._reducing))
        elif _runs_alone(group):
            self._close(producers)
        else:
            # Those nearest in size come first: work on rows is cheapest before it is spread out.
            for producer in sorted(producers, key=_size):
                if not self._absorb(group, producer):
                    self._close([producer])
            self._join_neighbours(group, reads)
        self._open[group] = None
        for view in reads:
            self._readers[view.buffer].append(group)
        for buffer in writes:
            self._writers[buffer].append(group)
        if nest is None:
            is_followed = (
                group.head in self._followed and group.ops[0].call.primitive.takes_epilogue
            )
            self._close([] if is_followed and _size(group) else [group])
        elif _runs_alone(group):
            self._close([group])
        elif nest.size == 1:
            self._scalars.append(group)
        elif any(store.combine for store in nest.stores):
            self._reducing.append(group)

    def _join_neighbours(self, group: Group, reads: Sequence[View]) -> None:
        """Nests that read the same array share a pass over it, and scalars share a launch."""
        size = _size(group)
        lists = [self._readers[view.buffer] for view in reads if 2 * view.distinct_size > size]
        for readers in [self._scalars] if size == 1 else lists:
            for other in self._still_open(readers)[-_MOST_NEIGHBOURS:]:
                if group.head is None and other.head is None and _size(other) == size:
                    self._absorb(group, other)

    def _absorb(self, group: Group, earlier: Group) -> bool:
        """Moves an open group into the one at hand, if one kernel can do both."""
        assert group.nest is not None
        ops = list(dict.fromkeys(earlier.ops + group.ops))
        if len(ops) > MOST_OPERATIONS or (group.head and earlier.head):
            return False
        product, follower = (group, earlier) if group.head else (earlier, group)
        if product.head and not _can_follow(product, follower):
            return False
        if earlier.nest is None:
            nest: Nest | None = group.nest
        else:
            streams = {view.buffer for view in earlier.reads + group.reads if any(view.strides)}
            is_small = len(streams.difference(earlier.writes)) <= MOST_STREAMS
            is_small &= len(earlier.nest.values) + len(group.nest.values) <= MOST_VALUES
            nest = merged(earlier.nest, group.nest) if is_small else None
        if nest is None:
            return False
        group.ops, group.nest = ops, nest
        group.head, group.operands, group.results = product.head, product.operands, product.results
        del self._open[earlier]
        self._merged_into[earlier] = group
        return True


def _size(group: Group) -> int:
    return group.results[0].size if group.nest is None else group.nest.size


def _runs_alone(group: Group) -> bool:
    """Work that can fail, or whose order is fixed, would hold up whatever joined it."""
    assert group.nest is not None
    store = group.nest.stores[0]
    is_ordered = store.combine is None and bool(store.reduced_axes)
    return group.is_undo or group.checks_indices or is_ordered


def _add_alike(first: Group, second: Group) -> bool:
    """Whether both scatter sums through the same views, and so can share their partial results."""
    if first.nest is None or second.nest is None:
        return False
    ours = second.nest.stores
    theirs = [store for store in first.nest.stores if store.view.buffer is ours[0].view.buffer]
    are_sums = all(store.combine and store.terms for store in ours + theirs)
    return are_sums and {store.view for store in ours} == {store.view for store in theirs}


def _can_follow(product: Group, follower: Group) -> bool:
    """Whether a nest can be done on each block of a product's result, as its epilogue."""
    nest, result = follower.nest, product.results[0]
    assert nest is not None and product.head is not None
    # A product is not held back from one phase to the next: its operands are in cache now.
    is_near = all(op.in_reverse == product.head.in_reverse for op in follower.ops[-1:])
    if not (is_near and nest.is_formula and nest.size == result.size and result.fills_buffer):
        return False
    own = [load.view for load in nest.loads if load.view.buffer is result.buffer]
    return (
        all(view.is_contiguous for view in own)
        and all(store.view.is_contiguous and not store.updates for store in nest.stores)
        and all(load.view.reshape(result.shape) for load in nest.loads)
    )


def _before_long_formulas(groups: Sequence[Group]) -> set[Op]:
    """The ops whose results stay in cache, and go on through a long elementwise formula.

    An epilogue takes one vector at a time, and so waits for each link of such a formula, where a
    nest takes several side by side. Long is two transcendental functions or more.
    """
    ahead: dict[tuple[Buffer, int], int] = defaultdict(int)
    found = set()
    for group in reversed(groups):
        size = _size(group)
        length = max((ahead[buffer, size] for buffer in group.writes), default=0)
        if group.nest is not None:
            steps = [value for value in group.nest.values if type(value) is Instruction]
            length += sum(step.name in TRANSCENDENTAL for step in steps)
            for view in group.reads:
                ahead[view.buffer, size] = max(ahead[view.buffer, size], length)
        elif group.head and length > 1 and size >= _FEWEST_APART:
            is_cached = size * group.results[0].dtype.itemsize <= _CACHED_BYTES
            if is_cached:
                found.add(group.head)
    return found


def _without_dead_stores(schedule: Sequence[Group], needed: set[Buffer]) -> list[Group]:
    """Drops the stores that no later group reads, which is what keeps a value in registers."""
    kept = []
    for group in reversed(schedule):
        if group.nest is not None and not group.checks_indices:
            stores = [store for store in group.nest.stores if store.view.buffer in needed]
            if len(stores) < len(group.nest.stores):
                group.nest = group.nest.pruned(stores) if stores else None
        if group.head is not None and group.nest is not None:
            group.keeps_product = group.results[0].buffer in needed
        if group.head is not None or group.nest is not None:
            needed.update(view.buffer for view in group.reads)
            group.ops.sort(key=attrgetter("order"))
            kept.append(group)
    return kept[::-1]
