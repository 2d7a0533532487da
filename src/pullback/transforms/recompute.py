"""`checkpoint`: keeping a function's arguments instead of its intermediate values."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from pullback.autodiff.batching import Mapped, Role, Staged, map_graph, with_roles
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.autodiff.trace import Trace
from pullback.autodiff.trees import split
from pullback.core.control import Body
from pullback.core.dispatch import apply, apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.values.conversion import Identity
from pullback.transforms.control.staging import pinned

BARRIER = Identity("barrier")
"""An identity that plans keep, so that they do not merge a recomputation with the original."""


class Checkpoint(Staged):
    def infer(self, *specs: Spec, body: Body) -> list[Spec]:
        return body.check(self.name, specs)

    def composition(self, *operands: Tensor, body: Body) -> list[Tensor]:
        return body.replay(operands)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(len(needs))

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        again = [apply(BARRIER, x) if x.dtype in INEXACT else x for x in step.operands]
        return scattered(step.needs, pulled_back(step.params["body"].replay, again, step.needs, gs))

    def map(self, size: int, operands: Sequence[Mapped], *, body: Body) -> list[Mapped]:
        roles: list[Role] = []

        def mapped() -> list[Tensor]:
            results = map_graph(body, size, operands)
            roles.extend(result.role for result in results)
            return [result.tensor for result in results]

        return with_roles(_checkpointed(mapped), roles)


CHECKPOINT = Checkpoint("checkpoint")


def _checkpointed(function: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    trace = Trace("checkpoint", function)
    graph = trace.graph()
    if not (graph.inputs and graph.outputs):
        return trace.finish(graph.replay(trace.captured))
    body = Body(graph.inputs, graph.outputs)
    return trace.finish(apply_many(CHECKPOINT, *pinned(trace.captured), body=body))


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, computed again for its gradient instead of keeping its intermediate values.

    The second run makes the same random draws, and writes nothing. The function is recorded, so it
    cannot read the values of tensors.

    >>> pb.grad(pb.checkpoint(lambda x: pb.exp(pb.sin(x))))(0.0)
    tensor(1.)
    """

    @wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        skeletons = []

        def flat() -> list[Tensor]:
            outputs, skeleton = split("checkpoint", function(*args, **kwargs), convert=False)
            skeletons.append(skeleton)
            return outputs

        outputs = _checkpointed(flat)
        return skeletons[0].fill(outputs)

    return checkpointed
