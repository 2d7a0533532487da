"""The reverse sweep: one loop over the tape, from the newest link to the oldest."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import Any

from pullback.core.calls import Call
from pullback.core.dispatch import NO_PARAMS, dispatch
from pullback.core.handles import array_of, history_of, node_of, spec_of
from pullback.core.modes import modes
from pullback.core.spec import Spec, StackSpec
from pullback.core.tape import History, Leaf, Link, Part, Step
from pullback.core.tensor import Tensor, wrap
from pullback.ir.dtypes import INEXACT
from pullback.ops.elementwise.arithmetic import ADD
from pullback.ops.reductions.basic import sum_to
from pullback.ops.shapes.stacks import ADD_STACKS
from pullback.ops.values.conversion import cast

HERE = object()


def sweep(
    seeds: Iterable[tuple[History, Tensor]],
    *,
    within: Collection[Link | Leaf] | None = None,
    targets: Collection[Link] = (),
    taped: bool = False,
    free: bool = False,
    scope: object = HERE,
    divert: Callable[[Link, Step, Tensor], bool] | None = None,
) -> dict[Link | Leaf, Tensor]:
    """Carries cotangents back from `seeds`, and returns those that reach leaves and `targets`.

    It visits only the links `within`, if those are given. If `taped`, the gradients get a history
    of their own. If `free`, each link lets go of its saved values as soon as it is undone.
    `scope` is the recording that the tape was made in, if that is not the current one.
    `divert` is offered each cotangent of a primitive that accumulates, and says if it took it.
    """
    pending: dict[Link | Leaf, Any] = {}
    queue: list[tuple[int, Link]] = []
    arrived: dict[Link | Leaf, Tensor] = {}
    readers: dict[Link, list[tuple[int, Call | None]]] = {}

    def send(history: History, g: Tensor, reader: Call | None) -> None:
        if isinstance(history, Part):
            whole, index = history.whole, history.index
            if whole not in pending:
                pending[whole], readers[whole] = [None] * len(whole.call.results), []
                heappush(queue, (-whole.order, whole))
            readers[whole].append((index, reader))
            parts = pending[whole]
            parts[index] = g if parts[index] is None else _sum(parts[index], g)
        elif history in pending:
            total = pending[history]
            pending[history] = g if total is None else _sum(total, g)
        else:
            pending[history] = g
            if type(history) is Link:
                heappush(queue, (-history.order, history))

    def take_total(parents: Sequence[Any], at: int) -> Tensor | None:
        history = parents[at]
        if whole_of(history) not in pending:
            return None
        is_part = isinstance(history, Part)
        holder, key = (pending[history.whole], history.index) if is_part else (pending, history)
        total: Tensor | None = holder[key]
        holder[key] = None
        return None if total is None else _own_handle(total)

    is_observed, site_before = modes.observer is not None, modes.site
    was_in_reverse, modes.in_reverse = modes.in_reverse, True
    try:
        for history, g in seeds:
            if within is None or whole_of(history) in within:
                send(history, g, None)
        while queue:
            link = heappop(queue)[1]
            g = pending.pop(link)
            if link in targets:
                arrived[link] = g
            parents, needs = link.parents, link.needs
            if within is None:
                if needs == (False,):  # The argument of a transform, where its tape begins.
                    arrived[link] = g
            else:
                needs = _lead_into(within, parents)
                if not any(needs):
                    continue
            call = link.call
            if is_observed:
                modes.site = getattr(link, "site", site_before)
            step = _step(link, needs, taped, scope)
            if not call.is_single:
                step.readers = readers.pop(link)
            if call.primitive.accumulates:
                step.take_total = partial(take_total, parents)
                g = _own_handle(g) if call.is_single else g
            if call.primitive.accumulates and divert is not None and divert(link, step, g):
                gradients: Sequence[Tensor | None] = [None] * len(parents)
            else:
                gradients = call.primitive.reverse(step, g)
            del step
            assert len(gradients) == len(parents), call.primitive
            for at, gradient in enumerate(gradients):
                if gradient is not None and needs[at] and (parent := parents[at]):
                    spec = call.operands[at]
                    fits = spec_of(gradient) is spec
                    send(parent, gradient if fits else _fitted(gradient, spec), call)
            gradients, gradient = (), None  # They would keep the next rule from writing in place.
            if free:
                link.saved, link.parents = None, ()
    finally:
        modes.in_reverse, modes.site = was_in_reverse, site_before
    return arrived | pending if arrived else pending


def _own_handle(g: Tensor) -> Tensor:
    """A handle that nothing else holds, so that reference counts show any other user of `g`."""
    is_eager = modes.recording is None and array_of(g) is not None
    return wrap(node_of(g), history_of(g)) if is_eager else g


def _sum(total: Tensor, g: Tensor) -> Tensor:
    primitive = ADD_STACKS if type(spec_of(g)) is StackSpec else ADD
    return dispatch(primitive, (total, g), NO_PARAMS)[0]


def whole_of(history: History) -> Link | Leaf:
    return history.whole if isinstance(history, Part) else history


def _lead_into(
    links: Collection[Link | Leaf], parents: Iterable[History | None]
) -> tuple[bool, ...]:
    return tuple([parent is not None and whole_of(parent) in links for parent in parents])


def _step(link: Link, needs: Sequence[bool], taped: bool, scope: object) -> Step:
    """What the rule of `link` is told, with the values that were saved as tensors again."""
    if link.saved is None:
        raise freed(link)
    call, count = link.call, len(needs)
    values: list[Tensor | None] = [None] * (count + len(call.results))
    for position, node in link.saved.items():
        history: History | None = None
        if taped and position < count:
            history = link.parents[position]
        elif taped and node.spec.dtype in INEXACT:
            history = link if call.is_single else Part(link, position - count)
        value = values[position] = wrap(node, history)
        if scope is not HERE:
            value._scope = scope  # The current recording then captures it, history and all.
    return Step(call, needs, values)


def freed(link: Link) -> RuntimeError:
    return RuntimeError(
        f"backward: an earlier backward freed the history of this {link.call.primitive}. "
        "Compute the result anew, detach() what is carried from step to step, "
        "or pass retain_graph=True the first time"
    )


def _fitted(gradient: Tensor, spec: Spec) -> Tensor:
    """`gradient` summed over the axes that its operand was broadcast along, in that one's dtype."""
    return cast(sum_to(gradient, spec.shape), spec.dtype)
