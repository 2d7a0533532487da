"""Exporting a module for one kind of call, and running what was exported."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from pullback.core import tree
from pullback.core.devices import CPU
from pullback.core.modes import switched
from pullback.core.tensor import Tensor
from pullback.interop.pytorch import objects, rewriting
from pullback.interop.pytorch.conditions import Conditions
from pullback.interop.pytorch.effects import CertainDraws, Effects, backward_hooks
from pullback.interop.pytorch.tensors import our_tensor, stand_in, torch_dtype
from pullback.interop.pytorch.ties import check_aliases
from pullback.interop.pytorch.translation import ROOT, translated
from pullback.ir.dtypes import INEXACT, DType
from pullback.ops.indexing.assignment import set_value, update
from pullback.ops.operands import is_tracked
from pullback.ops.values.conversion import astype, moved


class Call(NamedTuple):
    """All that one call of an imported module depends on."""

    structure: tree.Structure
    leaves: list[Any]
    """The tensors and plain values in `(args, kwargs)`."""
    weights: dict[str, Tensor]
    """The parameters and buffers, under each of their names."""
    training: dict[str, bool]
    """The flag of each module."""
    autocast: DType | None

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]


class Program:
    """What a module does for one kind of call, at any sizes for which `conditions` hold."""

    def __init__(self, module: Any, call: Call) -> None:
        flat = _Flat(module, call)
        examples = tuple(stand_in(x, x.requires_grad) for x in call.tensors)
        free, fixed = torch.export.Dim.AUTO, torch.export.Dim.STATIC
        free_axes = tuple([free if size > 1 else fixed for size in x.shape] for x in examples)
        with _set_up_like(module, call), torch.inference_mode(False), torch.enable_grad():
            exported = torch.export.export(
                flat, examples, dynamic_shapes=(free_axes,) if examples else None, strict=False
            )
            program, self._written = rewriting.functional(
                exported, has_autocast=call.autocast is not None
            )
        check_aliases(module, flat.trace.plain_tensors)
        self._interpreter = translated(program.graph_module)
        self._sources = list(_sources(program, module))
        self._trace = flat.trace
        self._trace.custom_gradients += backward_hooks(module)
        inputs = exported.graph.find_nodes(op="placeholder")
        traced = inputs[len(inputs) - len(examples) :]
        self.conditions = Conditions([x.meta["val"] for x in traced], [x.shape for x in examples])
        for change in self._trace.changes:
            message = f"forward changes {change}, and the imported module will not repeat that"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def run(self, call: Call) -> Any:
        given = [*call.tensors, *call.weights.values()]
        if self._trace.custom_gradients and any(map(is_tracked, given)):
            raise NotImplementedError(
                "torch.export drops hooks and the backward method of a torch.autograd.Function, so "
                f"there is no gradient through {', '.join(self._trace.custom_gradients)}. "
                "Call the model under pb.no_grad()"
            )
        device, arguments = given[0].device if given else CPU, iter(given)

        def input_from(source: str | Tensor | None) -> Tensor:
            if isinstance(source, Tensor):
                return moved(source, device)
            return next(arguments) if source is None else call.weights[source]

        inputs = list(map(input_from, self._sources))
        for at in self._written:
            if self._sources[at] is None and sum(x is inputs[at] for x in inputs) > 1:
                raise ValueError("the model writes to a tensor that it gets twice. Pass a .copy()")
        with switched(autocast=None):  # PyTorch has written out the casts.
            outputs = self._interpreter.run(device, *inputs)
        # An output may be the very handle of an input, which a write would change.
        outputs = [astype(x, x.dtype) if isinstance(x, Tensor) else x for x in outputs]
        for at, value in zip(self._written, outputs, strict=False):
            (update if self._sources[at] is None else set_value)(inputs[at], value)
        results = iter(outputs[len(self._written) :])
        for name in self._trace.assigned:
            set_value(call.weights[name], next(results))
        leaves = [next(results) if leaf is _COMPUTED else leaf for leaf in self._trace.leaves]
        return tree.unflatten(self._trace.structure, leaves)


_COMPUTED = object()


class _Trace:
    """What was seen while the module ran, besides its graph."""

    structure: tree.Structure
    leaves: list[Any]
    """Those of the result, with `_COMPUTED` for each that the graph returns."""
    custom_gradients: list[str]
    plain_tensors: list[Any]
    changes: list[str]
    assigned: list[str]
    """The buffers whose new values the graph returns before the result."""


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The module as a function from tensors to tensors, which is all that PyTorch then sees."""

    def __init__(self, module: Any, call: Call) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        self.trace = _Trace()
        self.arguments = partial(_arguments, call)

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        module, trace = self.get_submodule(ROOT), self.trace
        args, kwargs = self.arguments(iter(tensors))
        with Effects(module) as effects, CertainDraws():
            result = module(*args, **kwargs)
        effects.check_writes()
        trace.plain_tensors = list(effects.plain_tensors.values())
        buffers = effects.assigned_buffers()
        trace.changes, trace.assigned = effects.lost_changes(), list(buffers)
        leaves, trace.structure = tree.flatten(objects.packed(result))
        kinds = torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
        trace.leaves = [_COMPUTED if isinstance(leaf, kinds) else leaf for leaf in leaves]
        trace.custom_gradients = effects.lost_gradients(leaves)
        return *buffers.values(), *(leaf for leaf in leaves if isinstance(leaf, kinds))


def _arguments(call: Call, tensors: Iterator[Any]) -> Any:
    leaves = [next(tensors) if isinstance(leaf, Tensor) else leaf for leaf in call.leaves]
    return objects.unpacked(tree.unflatten(call.structure, leaves))


def run_train(module: Any, call: Call, mode: bool) -> dict[str, bool]:
    """Runs a `train` method that may keep some modules in another mode, or freeze weights."""
    with _set_up_like(module, call), torch.inference_mode(False):
        parameters = dict(module.named_parameters())
        for name, parameter in parameters.items():
            parameter.requires_grad_(call.weights[name].requires_grad)
        with Effects(module) as effects:
            module.train(mode)
        effects.check_writes()
        changes = [x for x in effects.lost_changes() if x.rpartition(".")[2] != "training"]
        changes += [
            name for name, x in (*parameters.items(), *module.named_buffers()) if x._version
        ]
        if changes:
            raise NotImplementedError(
                f"{type(module).__name__}.train changes {', '.join(changes)}, which the imported "
                "module cannot follow. Set the mode in PyTorch first, and import that"
            )
        for name, parameter in parameters.items():
            if parameter.requires_grad != call.weights[name].requires_grad:
                call.weights[name].requires_grad_(parameter.requires_grad)
        return {path: module.get_submodule(path).training for path in call.training}


@contextmanager
def _set_up_like(module: Any, call: Call) -> Iterator[None]:
    """For a while, gives `module` the modes of the imported one, and weights like its own."""
    replaced: list[tuple[dict[str, Any], str, Any]] = []
    stand_ins: dict[int, Any] = {}

    def replace(table: dict[str, Any], name: str, value: Any) -> None:
        replaced.append((table, name, table[name]))
        table[name] = value

    try:
        for path, is_training in call.training.items():
            replace(vars(module.get_submodule(path)), "training", is_training)
        for full_name, weight in call.weights.items():
            path, _, name = full_name.rpartition(".")
            owner = module.get_submodule(path)
            is_parameter, value = name in owner._parameters, stand_in(weight, False)
            if is_parameter:
                value = torch.nn.Parameter(value, requires_grad=weight.dtype in INEXACT)
            table = owner._parameters if is_parameter else owner._buffers
            replace(table, name, stand_ins.setdefault(id(weight), value))
        dtype = call.autocast and torch_dtype(call.autocast)
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            yield
    finally:
        for table, name, value in reversed(replaced):
            table[name] = value


def _sources(program: Any, module: Any) -> Iterator[str | Tensor | None]:
    """For each input of the graph: the name of a weight, a constant, or None for an argument."""
    weights = dict((*module.named_parameters(), *module.named_buffers()))
    for spec in program.graph_signature.input_specs:
        if spec.kind.name == "USER_INPUT":
            yield None
        elif spec.kind.name in ("PARAMETER", "BUFFER"):
            yield spec.target.removeprefix(f"{ROOT}.")
        else:
            constant = program.constants[spec.target]
            yield _name_among(weights, constant) or our_tensor(constant, copy=True)


def _name_among(weights: dict[str, Any], constant: Any) -> str | None:
    """A weight that the model reaches through a list or a closure is exported as a constant."""
    for name, weight in weights.items():
        if constant.is_set_to(weight):
            return name
    for name, weight in weights.items():
        if 0 <= constant.data_ptr() - weight.data_ptr() < weight.nbytes:
            raise NotImplementedError(
                f"the model keeps a view of {name}, which would not follow it as it is trained. "
                "Take that view in forward"
            )
    return None
