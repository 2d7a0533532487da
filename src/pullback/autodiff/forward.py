"""Forward mode, as the transpose of the reverse sweep.

The sweep is linear in its cotangents, so its own gradient maps tangents of the arguments to
tangents of the results. It is run on symbolic cotangents, and so is never computed.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.autodiff import linearity
from pullback.autodiff.reverse import Evaluation, Pullback, scattered, watched
from pullback.autodiff.trace import Trace
from pullback.autodiff.trees import fitted
from pullback.core.handles import spec_of
from pullback.core.modes import switched
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.shapes.movement import filled


def pushforward(name: str, evaluation: Evaluation) -> Callable[..., list[Tensor]]:
    """The function from the tangents of the inputs to those of the float and complex outputs."""
    specs = [spec_of(y) for y in evaluation.outputs if y.dtype in INEXACT]

    def transposed(*given: Tensor) -> list[Tensor]:
        with switched(grad_enabled=True):
            cotangents = [watched(g) for g in given[: len(specs)]]
            seeds = scattered(evaluation.is_float, cotangents)
            with linearity.required():
                gradients = evaluation.pullback(seeds)
            return Pullback(cotangents, gradients)(given[len(specs) :])

    trace = Trace(name, transposed, [*specs, *(spec_of(x) for x in evaluation.inputs)])
    graph = trace.graph()

    def push(*tangents: Tensor) -> list[Tensor]:
        zeros = [filled(spec, 0) for spec in specs]
        return trace.finish(graph.replay([*zeros, *tangents, *trace.captured]))

    return push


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
    evaluation = Evaluation("jvp", function, primals, has_aux)
    given = evaluation.primals.take("jvp", "the tangents", tangents)
    pairs = zip(given, evaluation.inputs, strict=True)
    seeds = [fitted("jvp", "a tangent", tangent, spec_of(x)) for tangent, x in pairs]
    pushed = pushforward("jvp", evaluation)(*seeds)
    result = evaluation.results.fill(scattered(evaluation.is_float, pushed))
    return (evaluation.value, result, evaluation.aux) if has_aux else (evaluation.value, result)
