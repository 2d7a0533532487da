"""Forward mode, as the transpose of the reverse sweep.

The sweep is linear in its cotangents, so its own gradient maps tangents of the arguments to
tangents of the results. It is run on symbolic cotangents, and so is never computed. Loops, branches
and `custom_jvp` have tangent rules of their own: see `pullback.autodiff.tangents`.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from pullback.autodiff import linearity
from pullback.autodiff.reverse import Evaluation, Pullback, scattered, watched
from pullback.autodiff.trace import Trace
from pullback.autodiff.trees import fitted
from pullback.core.handles import spec_of
from pullback.core.modes import switched
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.shapes.stacks import zeros


def pushforward(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], pullback: Pullback
) -> Callable[..., list[Tensor]]:
    """The function from the tangents of the inputs to those of the float and complex outputs."""
    is_float = [y.dtype in INEXACT for y in outputs]
    specs = list(map(spec_of, compress(outputs, is_float)))

    def transposed(*given: Tensor) -> list[Tensor]:
        with switched(grad_enabled=True):
            cotangents = [watched(g) for g in given[: len(specs)]]
            with linearity.required():
                gradients = pullback(scattered(is_float, cotangents))
            return Pullback(cotangents, gradients)(given[len(specs) :])

    trace = Trace(name, transposed, [*specs, *map(spec_of, inputs)])
    graph = trace.graph()

    def push(*tangents: Tensor) -> list[Tensor]:
        return trace.finish(graph.replay([*map(zeros, specs), *tangents, *trace.captured]))

    return push


def pushed_forward(
    function: Callable[..., Sequence[Tensor]],
    operands: Sequence[Tensor],
    tangents: Sequence[Tensor | None],
) -> tuple[Sequence[Tensor], list[Tensor | None]]:
    """`function(operands)`, and the tangent of each float or complex result."""
    is_moving = [tangent is not None for tangent in tangents]
    inputs = [watched(x) if moves else x for x, moves in zip(operands, is_moving, strict=True)]
    with switched(grad_enabled=True, expects_reverse=False):
        outputs = function(inputs)
    moving = list(compress(inputs, is_moving))
    push = pushforward("jvp", moving, outputs, Pullback(moving, outputs))
    pushed = push(*compress(tangents, is_moving))
    return outputs, scattered([y.dtype in INEXACT for y in outputs], pushed)


def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`function(*primals)`, and its derivative along `tangents`.

    An integer among several results has the tangent None. With `has_aux`, `function` returns a
    pair, whose second part comes back as a third result.

    >>> pb.jvp(pb.square, (3.0,), (0.5,))
    (tensor(9.), tensor(3.))
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp: needs tuples of primals and of tangents, as in jvp(f, (x,), (v,))")
    evaluation = Evaluation("jvp", function, primals, has_aux, expects_reverse=False)
    given = evaluation.primals.take("jvp", "the tangents", tangents)
    pairs = zip(given, evaluation.inputs, strict=True)
    seeds = [fitted("jvp", "a tangent", tangent, spec_of(x)) for tangent, x in pairs]
    pushed = pushforward("jvp", evaluation.inputs, evaluation.outputs, evaluation.pullback)(*seeds)
    result = evaluation.results.fill(scattered(evaluation.is_float, pushed))
    return (evaluation.value, result, evaluation.aux) if has_aux else (evaluation.value, result)
