"""`Tensor.backward`, and the mapping that it returns."""

from collections.abc import Collection, Iterator, Mapping

from pullback.autodiff.listeners import listeners
from pullback.autodiff.rows import Lookups, Rows, to_store
from pullback.autodiff.sweep import sweep
from pullback.core.dispatch import apply
from pullback.core.handles import history_of, node_of, spec_of
from pullback.core.modes import modes
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor, TensorLike, resolve, wrap
from pullback.ir.dtypes import INEXACT
from pullback.ops.elementwise.arithmetic import add
from pullback.ops.indexing.assignment import as_grad
from pullback.ops.shapes.movement import filled
from pullback.ops.values.conversion import IDENTITY, detach


class Gradients(Mapping[Tensor, Tensor]):
    """The gradients from one call of `backward`, by the leaf that each belongs to.

    >>> x, unrelated = pb.ones(2, requires_grad=True), pb.ones(2, requires_grad=True)
    >>> grads = (x * 3).backward()
    >>> grads[x], grads.get(unrelated)
    (tensor([3., 3.]), None)
    """

    def __init__(self, pairs: Mapping[int, tuple[Tensor, Tensor | Rows]]) -> None:
        self._pairs = pairs

    def __getitem__(self, leaf: Tensor) -> Tensor:
        pair = self._pairs.get(id(resolve(leaf))) if isinstance(leaf, Tensor) else None
        if pair is None:
            raise KeyError("this tensor is not a leaf that requires grad and that the result uses")
        return pair[1].dense(pair[0]) if isinstance(pair[1], Rows) else pair[1]

    def __iter__(self) -> Iterator[Tensor]:
        return (leaf for leaf, _ in self._pairs.values())

    def __len__(self) -> int:
        return len(self._pairs)


def backward(y: Tensor, seed: TensorLike | None, *, retain_graph: bool) -> Gradients:
    y = resolve(y)
    if spec_of(y).dtype not in INEXACT:
        raise TypeError(
            f"backward: a {y.dtype} result has no gradient. It must be float or complex"
        )
    if (history := history_of(y)) is None:
        raise RuntimeError(
            "backward: this result depends on no tensor that requires grad. Make its inputs with "
            "requires_grad=True, and compute it outside no_grad. For an expression use pb.derive"
        )
    was_enabled, modes.grad_enabled = modes.grad_enabled, False
    try:
        g = filled(spec_of(y), 1) if seed is None else as_grad(y, seed, "backward")
        lookups = Lookups()
        arrived = sweep([(history, g)], free=not retain_graph, divert=lookups.take)
        if modes.observer is not None:  # It is shown each gradient as that leaves the sweep.
            arrived = {link: apply(IDENTITY, gradient) for link, gradient in arrived.items()}
        pairs: dict[int, tuple[Tensor, Tensor]] = {}
        for link, gradient in arrived.items():
            leaf = link.handle() if type(link) is Leaf else None
            if leaf is not None and history_of(leaf) is not None:
                if id(leaf) in pairs:  # It stopped requiring grad, and began again.
                    gradient = add(pairs[id(leaf)][1], gradient)
                pairs[id(leaf)] = leaf, detach(gradient)
        found = lookups.added_to(pairs) if lookups else pairs
        if arrived and not found and not any(isinstance(link, Leaf) for link in arrived):
            raise RuntimeError(
                "backward: this result belongs to a call of grad, vjp or jvp, or escaped from one, "
                "and depends on no tensor that requires grad. Use what the transform returns"
            )
        _accumulate(found.values())
        if listeners.active:
            listeners.notify([leaf for leaf, _ in found.values()])
    finally:
        modes.grad_enabled = was_enabled
    return Gradients(found)


def _accumulate(pairs: Collection[tuple[Tensor, Tensor | Rows]]) -> None:
    totals = []  # Nothing is stored until all are known, in case an addition fails.
    for leaf, gradient in pairs:
        if isinstance(gradient, Rows):
            totals.append((leaf, to_store(leaf, gradient)))
        elif (earlier := leaf.grad) is None:
            totals.append((leaf, wrap(node_of(gradient))))
        else:
            totals.append((leaf, add(earlier, gradient)))
    for leaf, total in totals:
        leaf._grad = total
    if (recording := modes.recording) is not None:
        recording.note_backward([leaf for leaf, _ in pairs])
