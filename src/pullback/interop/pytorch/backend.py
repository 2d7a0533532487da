"""The backend of `torch.compile(model, backend="pullback")`.

PyTorch splits each graph into a forward and a backward one, which write to no tensor. Each of those
becomes one compiled function.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node

import pullback as pb
from pullback.core.devices import CPU
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.rewriting import without_rules
from pullback.interop.pytorch.tensors import our_tensor
from pullback.interop.pytorch.translation import calls_in, translated


def compile_graph(module: GraphModule, examples: Sequence[Any]) -> Any:
    """The entry point that PyTorch calls with each graph that it has captured."""
    decompositions = without_rules(dict(core_aten_decompositions()))
    backend = aot_autograd(fw_compiler=_compiled, decompositions=decompositions)
    return backend(module, examples)


def _compiled(module: GraphModule, examples: Sequence[Any]) -> Callable[[list[Any]], list[Any]]:
    interpreter, inputs = translated(module), module.graph.find_nodes(op="placeholder")
    outputs = module.graph.output_node().args[0]
    positions = {node: at for at, node in enumerate(inputs)}
    orders, sizes = list(map(_order_in_memory, outputs)), _sizes_among(inputs)
    tags = {tag for node in calls_in(module) for tag in getattr(node.target, "tags", ())}
    draws = torch.Tag.nondeterministic_seeded in tags

    @pb.compile
    def graph(*given: Any) -> list[Any]:
        values = list(given)
        for at, (tensor, axis) in sizes.items():
            values[at] = given[tensor].shape[axis]
        device = next((x.device for x in given if isinstance(x, Tensor)), CPU)
        results = interpreter.run(device, *values)
        return [
            pb.permute_dims(result, order) if isinstance(result, Tensor) else result
            for result, order in zip(results, orders, strict=True)
        ]

    def run(arguments: list[Any]) -> list[Any]:
        given = [our_tensor(x, copy=False) if torch.is_tensor(x) else x for x in arguments]
        with _seeded_by_torch() if draws else nullcontext():
            results = graph(*(None if at in sizes else x for at, x in enumerate(given)))
        return [
            arguments[positions[node]] if node in positions else _for_torch(result, order)
            for node, result, order in zip(outputs, results, orders, strict=True)
        ]

    run._boxed_call = True  # type: ignore[attr-defined]  # It takes its arguments as one list.
    return run


def _sizes_among(inputs: Sequence[Node]) -> dict[int, tuple[int, int]]:
    """For each input that is a size of another: which tensor's, and of which axis."""
    values = [node.meta.get("val") for node in inputs]
    places = {
        size.node.expr: (at, axis)
        for at, value in enumerate(values)
        for axis, size in enumerate(getattr(value, "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    sizes = {at: x.node.expr for at, x in enumerate(values) if isinstance(x, torch.SymInt)}
    return {at: places[size] for at, size in sizes.items() if size in places}


def _order_in_memory(node: Any) -> list[int]:
    """The axes of a result from the longest stride to the shortest, as PyTorch expects them."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(value, torch.Tensor):
        return []
    strides = [x.node.hint or 0 if isinstance(x, torch.SymInt) else x for x in value.stride()]
    return sorted(range(value.ndim), key=lambda axis: -strides[axis])


def _for_torch(result: Any, order: list[int]) -> Any:
    """A copy, since PyTorch may write to it, with its axes back in their places."""
    if not isinstance(result, Tensor):
        return result
    copy = torch.from_dlpack(result.__dlpack__(copy=True))
    return copy.permute([order.index(axis) for axis in range(len(order))]).detach()


@contextmanager
def _seeded_by_torch() -> Iterator[None]:
    """Lets `torch.manual_seed` decide what is drawn, and leaves our own stream as it was."""
    state = pb.random.get_state()
    pb.random.set_state(pb.tensor([torch.randint(1 << 62, ()).item(), 0], pb.uint64))
    try:
        yield
    finally:
        pb.random.set_state(state)
