"""`checkpoint`: keeping a function's arguments instead of its intermediate values."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from pullback.autodiff.batching import Mapped, Role, Staged, map_graph, with_roles
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.autodiff.trace import Trace
from pullback.autodiff.trees import split
from pullback.core.calls import Call
from pullback.core.control import Body, has_effects
from pullback.core.dispatch import apply, apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.values.conversion import BARRIER


class Checkpoint(Staged):
    """Its gradient keeps its operands, and the results of any callbacks."""

    saves_residuals = True

    def infer(self, *specs: Spec, body: Body) -> list[Spec]:
        return body.check(self.name, specs)

    def composition(self, *operands: Tensor, body: Body) -> list[Tensor]:
        return body.replay(operands)

    def for_gradient(self, call: Call, needs: Sequence[bool]) -> dict[str, Any]:
        if not has_effects(call):
            return call.params
        from pullback.transforms.control.logs import logged

        return {"body": logged(call.params["body"])}

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        from pullback.transforms.control.logs import log_among, recalled

        body = step.params["body"]
        again = [apply(BARRIER, x) if x.dtype in INEXACT else x for x in step.operands]
        replay = partial(recalled, body, log_among(body, step.results))
        return scattered(step.needs, pulled_back(replay, again, step.needs, gs))

    def map(self, size: int, operands: Sequence[Mapped], *, body: Body) -> list[Mapped]:
        roles: list[Role] = []

        def mapped() -> list[Tensor]:
            results = map_graph(body, size, operands)
            roles.extend(result.role for result in results)
            return [result.tensor for result in results]

        return with_roles(checkpointed(mapped), roles)


CHECKPOINT = Checkpoint("checkpoint")


def checkpointed(function: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """`checkpoint`, for a function that returns a flat list."""
    trace = Trace("checkpoint", function)
    graph = trace.graph()
    if not (graph.inputs and graph.outputs):
        return trace.finish(graph.replay(trace.captured))
    body = Body(graph.inputs, graph.outputs)
    return trace.finish(apply_many(CHECKPOINT, *trace.captured, body=body))


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, computed again for its gradient instead of keeping its intermediate values.

    The second run makes the same random draws, writes nothing and repeats no callback. The function
    is recorded, so it cannot read the values of tensors.

    >>> pb.grad(pb.checkpoint(lambda x: pb.exp(pb.sin(x))))(0.0)
    tensor(1.)
    """

    @wraps(function, updated=())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        skeletons = []

        def flat() -> list[Tensor]:
            outputs, skeleton = split("checkpoint", function(*args, **kwargs), convert=False)
            skeletons.append(skeleton)
            return outputs

        outputs = checkpointed(flat)
        return skeletons[0].fill(outputs)

    return recomputed
