"""Reverse mode as function transforms: `vjp`, `grad` and `value_and_grad`."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import compress
from operator import attrgetter
from typing import Any

from pullback.autodiff.sweep import freed, sweep, whole_of
from pullback.autodiff.trees import fitted, split
from pullback.core import dispatch, tree
from pullback.core.calls import bind
from pullback.core.dispatch import apply
from pullback.core.handles import array_of, history_of, node_of, spec_of
from pullback.core.modes import Reads, modes, switched
from pullback.core.tape import History, Leaf, Link
from pullback.core.tensor import Tensor, resolve, wrap
from pullback.ir.dtypes import COMPLEX, INEXACT
from pullback.ops.shapes.movement import filled
from pullback.ops.shapes.stacks import zeros
from pullback.ops.values.conversion import IDENTITY, detach


def watched(x: Tensor) -> Tensor:
    """`x` behind a link of its own, at which a sweep can collect its gradient."""
    x = resolve(x)
    node = node_of(x) if array_of(x) is not None else node_of(apply(IDENTITY, x))
    source, result = wrap(node, history_of(x) if modes.grad_enabled else None), wrap(node)
    dispatch.link(bind(IDENTITY, [node.spec], {}), [source], [result])
    return result


def between(
    targets: Sequence[Link], ends: Iterable[History | None]
) -> tuple[set[Link | Leaf], bool]:
    """The links on paths from `targets` to `ends`, and whether `ends` depend on any other leaf."""
    oldest = min((target.order for target in targets), default=float("inf"))
    found: set[Link] = set()
    reaches_outside = False
    waiting = list(ends)
    while waiting:
        history = waiting.pop()
        if history is None or (link := whole_of(history)) in found:
            continue
        if isinstance(link, Leaf) or link.order < oldest:
            reaches_outside = True
        elif link.saved is None:
            raise freed(link)
        else:
            found.add(link)
            waiting += link.parents
    within: set[Link | Leaf] = set(targets)
    for link in sorted(found, key=attrgetter("order")):
        if any(parent is not None and whole_of(parent) in within for parent in link.parents):
            within.add(link)
    return within, reaches_outside


class Pullback:
    """Maps cotangents of `outputs` to those of `inputs`, which came from `watched`.

    `ends` holds the outputs' histories, and `is_taped` whether an outer derivative needs the sweep.
    """

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._specs = [spec_of(x) for x in inputs]
        self.targets = [each for each in map(history_of, inputs) if isinstance(each, Link)]
        self.ends = [history_of(resolve(y)) for y in outputs]
        self._within, reaches_outside = between(self.targets, self.ends)
        self.is_taped = reaches_outside and modes.grad_enabled
        self._scope = modes.recording

    def __call__(self, cotangents: Sequence[Tensor | None]) -> list[Tensor]:
        pairs = zip(self.ends, cotangents, strict=True)
        seeds = [(end, g) for end, g in pairs if end is not None and g is not None]
        arrived = sweep(
            seeds,
            within=self._within,
            targets=set(self.targets),
            taped=self.is_taped,
            scope=self._scope,
        )
        return [
            apply(IDENTITY, arrived[target]) if target in arrived else zeros(spec)
            for target, spec in zip(self.targets, self._specs, strict=True)
        ]


def pulled_back(
    function: Callable[..., Sequence[Tensor]],
    operands: Sequence[Tensor],
    needs: Sequence[bool],
    cotangents: Sequence[Tensor | None],
    totals: Sequence[Tensor | None] = (),
) -> list[Tensor]:
    """The gradients of the operands that `needs` flags, through `function(operands)`.

    `totals` may give each operand a value to which its gradient is added.
    """
    inputs = [watched(x) if need else x for x, need in zip(operands, needs, strict=True)]
    with switched(grad_enabled=True, expects_reverse=True):
        outputs = function(inputs)
    pullback = Pullback(list(compress(inputs, needs)), [*outputs, *inputs[: len(totals)]])
    return pullback([*cotangents, *totals])


def scattered(flags: Sequence[bool], tensors: Iterable[Tensor]) -> list[Tensor | None]:
    """`tensors` in the flagged places, and None in the others."""
    remaining = iter(tensors)
    return [next(remaining) if flag else None for flag in flags]


class Evaluation:
    """One call of a function, with the tape from its arguments to its result kept.

    `inputs` and `outputs` are the tensors in those, and `primals` and `results` their skeletons.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        primals: Sequence[Any],
        has_aux: bool,
        expects_reverse: bool = True,
    ) -> None:
        tensors, self.primals = split(name, tuple(primals))
        for tensor in tensors:
            if tensor.dtype not in INEXACT:
                raise TypeError(
                    f"{name}: cannot differentiate by a {tensor.dtype} argument. "
                    "Write 1.0 for 1, convert it with astype(), or leave it out with argnums"
                )
        self.inputs = [watched(x) for x in tensors]
        # The function gets handles of its own, because it may point them at other values.
        given = self.primals.fill(wrap(node_of(x), history_of(x)) for x in self.inputs)
        read: Reads = {}
        with switched(grad_enabled=True, read=read, expects_reverse=expects_reverse):
            returned = function(*given)
        if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise TypeError(f"{name}: with has_aux the function must return a pair, (result, aux)")
        result, aux = returned if has_aux else (returned, None)
        self.outputs, self.results = split(name, result)
        self.is_float = [y.dtype in INEXACT for y in self.outputs]
        if not any(self.is_float):
            got = self.outputs[0].dtype if self.outputs else repr(result)
            raise TypeError(f"{name}: needs a float or complex result, got {got}")
        self.pullback = Pullback(self.inputs, self.outputs)
        if read:
            self._report_cuts(name, read)
        is_taped = self.pullback.is_taped
        kept = (y if is_taped else _without_history(y) for y in self.outputs)
        self.value, self.aux = self.results.fill(kept), tree.tree_map(self._released, aux)

    def _report_cuts(self, name: str, read: Reads) -> None:
        """Raises if taking values out cut every path, and warns where `float` cut one."""
        suspects = {history: site for history, site in read.items() if site is not None}
        if not self._reached(self.pullback.ends) and self._reached(list(read)):
            raise TypeError(
                f"{name}: the result has no link to the arguments, and the function took values "
                "out of them with float(), item(), numpy(), pb.tensor() or math. Use pullback's "
                "operations, such as pb.asarray, or pb.custom_vjp. If the gradient really is zero, "
                "detach() before reading"
            )
        for site in dict.fromkeys([suspects.pop(each) for each in self._reached(list(suspects))]):
            site.warn(
                f"{name}: float(x) cuts the gradient of x here, as do array[i] = x and the "
                "functions of math. Keep x in tensors, or write x.item() if you mean to cut it"
            )
        if modes.read is not None:  # The rest may belong to a transform around this one.
            modes.read.update(suspects)

    def _reached(self, ends: Sequence[History | None]) -> list[History]:
        """Those of `ends` that depend on the arguments."""
        within = between(self.pullback.targets, ends)[0]
        return [end for end in ends if end is not None and whole_of(end) in within]

    def _released(self, value: Any) -> Any:
        """`value` without a history, unless something outside this transform is part of that."""
        if not isinstance(value, Tensor) or (history := history_of(resolve(value))) is None:
            return value
        is_needed = modes.grad_enabled and between(self.pullback.targets, [history])[1]
        return value if is_needed else _without_history(value)


def _without_history(value: Tensor) -> Tensor:
    """A graph keeps the path, because it may be replayed under an outer derivative."""
    return wrap(node_of(resolve(value))) if modes.grad_enabled else detach(value)


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and a function from its cotangent to a tuple of the primals'.

    With `has_aux`, `function` returns a pair, whose second part comes back as a third result.

    >>> y, pull = pb.vjp(pb.square, pb.tensor([1.0, 2.0]))
    >>> pull(pb.tensor([1.0, 10.0]))
    (tensor([ 2., 40.]),)
    """
    evaluation = Evaluation("vjp", function, primals, has_aux)
    specs = [spec_of(y) for y in evaluation.outputs]

    def pull(cotangent: Any) -> Any:
        given = evaluation.results.take("vjp", "the cotangent", cotangent)
        seeds = [
            fitted("vjp", "a cotangent", g, spec) if spec.dtype in INEXACT else None
            for g, spec in zip(given, specs, strict=True)
        ]
        return evaluation.primals.fill(evaluation.pullback(seeds))

    return (evaluation.value, pull, evaluation.aux) if has_aux else (evaluation.value, pull)


def with_arguments(
    name: str,
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Callable[..., Any], list[Any]]:
    """`function` as a function of the arguments at `argnums` alone, and those arguments."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"{name}: argnums is {argnums}, but the call has {len(args)} arguments")
    if len({position % len(args) for position in positions}) < len(positions):
        raise ValueError(f"{name}: argnums names an argument twice: {argnums}")

    def partial(*chosen: Any) -> Any:
        arguments = list(args)
        for position, value in zip(positions, chosen, strict=True):
            arguments[position] = value
        return function(*arguments, **kwargs)

    return partial, [args[position] for position in positions]


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the value of `function`, and its gradient. See `grad`.

    >>> pb.value_and_grad(pb.square)(3.0)
    (tensor(9.), tensor(6.))
    """

    @wraps(function, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        partial, primals = with_arguments("grad", function, argnums, args, kwargs)
        evaluation = Evaluation("grad", partial, primals, has_aux)
        value = evaluation.value
        if not isinstance(value, Tensor) or value.shape != ():
            got = f"shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(
                f"grad: the function must return a scalar, got {got}. Sum it, or use jacobian"
            )
        if value.dtype in COMPLEX:
            raise TypeError(f"grad: the function must return a real float, got {value.dtype}")
        gradients = evaluation.primals.fill(evaluation.pullback([filled(spec_of(value), 1)]))
        chosen = gradients[0] if isinstance(argnums, int) else gradients
        return (value, evaluation.aux) if has_aux else value, chosen

    return both


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of a real scalar `function`.

    It is taken by the arguments at `argnums`, which may be nested lists, tuples and dicts. With
    `has_aux`, `function` returns a pair, and the result is the gradient and the pair's second part.

    >>> pb.grad(pb.grad(lambda x: x**3))(2.0)
    tensor(12.)
    """
    both = value_and_grad(function, argnums, has_aux)

    @wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient
