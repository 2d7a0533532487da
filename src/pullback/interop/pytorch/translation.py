"""From one of PyTorch's graphs to an `Interpreter`."""

import inspect
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node

from pullback.interop.pytorch.interpreter import DEVICE, Interpreter, Slot, Step
from pullback.interop.pytorch.operators import RULES, Layout, Promotion, Rule
from pullback.interop.pytorch.tensors import our_dtype, our_tensor
from pullback.ir.dtypes import DType, bool_, uint8, working

ROOT = "model"
"""The attribute that holds the user's module, in the one that is exported."""

_ABOUT_STORAGE = {
    "dtype",
    "device",
    "layout",
    "memory_format",
    "pin_memory",
    "non_blocking",
    "copy",
}

_ALREADY_KNOWN = {"_assert_tensor_metadata", "sym_constrain_range_for_size", "sym_constrain_range"}
"""Checks of dtypes, which the export has made, and hints for PyTorch's own compiler."""

_MOST_MODULES_LISTED = 3


def name_of(target: Any) -> str:
    """The name of an operator in the table."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{target.__module__}.{target.__name__}".lstrip("_")


def calls_in(module: GraphModule) -> Iterator[Node]:
    """The operators that a graph applies, and those of the graphs inside it."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            for node in each.graph.nodes:
                if node.op == "call_function" and name_of(node.target) not in _ALREADY_KNOWN:
                    yield node


def bound_arguments(node: Node) -> dict[str, Any]:
    """A call's arguments under their names in the operator's schema, with the defaults."""
    given = dict(zip((x.name for x in node.target._schema.arguments), node.args, strict=False))
    given |= node.kwargs
    return {x.name: given.get(x.name, x.default_value) for x in node.target._schema.arguments}


def module_of(node: Node) -> str:
    """Where an operator was called, such as `encoder.layers.0 (Attention)`."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    if not stack:
        return "the model"
    path, kind = stack[-1]
    path = path.removeprefix(ROOT).removeprefix(".") or "the model"
    return f"{path} ({getattr(kind, '__name__', kind).rpartition('.')[2]})"


def unsupported(module: GraphModule) -> dict[str, list[str]]:
    """Each operator that has no rule, with the modules that call it."""
    found = defaultdict(list)
    for node in calls_in(module):
        name = name_of(node.target)
        is_overload = isinstance(node.target, torch._ops.OpOverload)
        if name not in RULES:
            found[str(node.target) if is_overload else name].append(module_of(node))
        elif is_overload and bound_arguments(node).get("generator") is not None:
            found[f"{node.target} with a generator"].append(module_of(node))
    return {name: list(dict.fromkeys(places)) for name, places in found.items()}


def translated(module: GraphModule) -> Interpreter:
    """The graph must change no tensor in place. If operators have no rule, all are listed."""
    if missing := unsupported(module):
        lines = [f"  {name}, in {_listed(places)}" for name, places in sorted(missing.items())]
        raise NotImplementedError("\n".join(["these operators are not supported:", *lines]))
    return _Translator(module).interpreter()


def _listed(places: list[str]) -> str:
    rest = len(places) - _MOST_MODULES_LISTED
    return ", ".join(places[:_MOST_MODULES_LISTED]) + (f" and {rest} more" if rest > 0 else "")


class _Translator:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        inputs = module.graph.find_nodes(op="placeholder")
        self._calls = [node for node in calls_in(module) if node.graph is module.graph]
        self._numbers = {node: at for at, node in enumerate([*inputs, *self._calls])}
        self._images: set[Node] = set()
        """The values that lie channels-last in memory."""

    def interpreter(self) -> Interpreter:
        output = self._module.graph.output_node()
        last_reader = {x: node for node in [*self._calls, output] for x in node.all_input_nodes}
        steps = []
        for node in self._calls:
            read = [x for x in node.all_input_nodes if x in self._numbers]
            steps.append(
                self._step(node, [self._numbers[x] for x in read if last_reader[x] is node])
            )
        results = output.args[0]
        return Interpreter(steps, self._argument([results] if type(results) is Node else results))

    def _step(self, node: Node, last_uses: list[int]) -> Step:
        rule, value = RULES[name_of(node.target)], node.meta.get("val")
        args, kwargs = _for_rule(node)
        kwargs = {name: self._argument(argument) for name, argument in kwargs.items()}
        if "dtype" in _keywords(rule.function):
            kwargs["dtype"] = _dtype_of(value)
        if "device" in _keywords(rule.function):
            kwargs["device"] = DEVICE
        return Step(
            rule.function,
            self._argument(args),
            kwargs,
            operand_dtype=_operand_dtype(rule, args, value),
            result_dtype=None if node.target is operator.getitem else _dtype_of(value),
            image_axes=self._image_axes(rule, node),
            last_uses=last_uses,
            origin=f"{name_of(node.target)}, in {module_of(node)}",
        )

    def _image_axes(self, rule: Rule, node: Node) -> int:
        """A pointwise operator keeps the layout of an image that is among its operands."""
        images = [x for x in node.all_input_nodes if x in self._images]
        if rule.layout is Layout.IMAGE or (node.target is operator.getitem and images):
            self._images.add(node)
        elif rule.layout is Layout.POINTWISE:
            axes: int = node.meta["val"].ndim
            if axes > 2 and any(x.meta["val"].ndim == axes for x in images):
                self._images.add(node)
                return axes
        return 0

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._argument(item) for item in argument]
        if not isinstance(argument, Node):
            return argument
        if argument.op == "get_attr":
            held = operator.attrgetter(argument.target)(self._module)
            if isinstance(held, GraphModule):
                return _Translator(held).interpreter()
            with unset_fake_temporarily():
                return our_tensor(held, copy=True)
        return Slot(self._numbers[argument])


def _for_rule(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the named arguments that a rule takes."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args), dict(node.kwargs)
    bound = bound_arguments(node)
    taken = [
        x for x in node.target._schema.arguments if x.name not in {*_ABOUT_STORAGE, "generator"}
    ]
    args = [bound[x.name] for x in taken if not x.kwarg_only]
    return args, {x.name: bound[x.name] for x in taken if x.kwarg_only}


@cache
def _keywords(function: Callable[..., Any]) -> set[str]:
    """The keyword-only parameters that a rule requires."""
    if inspect.isbuiltin(function) or isinstance(function, type):
        return set()
    parameters = inspect.signature(function).parameters.values()
    return {x.name for x in parameters if x.kind is x.KEYWORD_ONLY and x.default is x.empty}


def _dtype_of(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_dtype_of(item) for item in value]
    return our_dtype(value.dtype) if isinstance(value, torch.Tensor) else None


def _operand_dtype(rule: Rule, args: list[Any], value: Any) -> DType | None:
    if rule.promotion is Promotion.COMMON:
        return our_dtype(torch.result_type(*map(_for_promotion, args[:2])))
    if rule.promotion is Promotion.WORKING:
        dtype = our_dtype(value.dtype)
        return uint8 if dtype is bool_ else working(dtype)
    return None


def _for_promotion(argument: Any) -> Any:
    """A real value that promotes as the argument does."""
    value = argument.meta["val"] if isinstance(argument, Node) else argument
    if isinstance(value, torch.Tensor):
        return torch.empty([0] * min(value.ndim, 1), dtype=value.dtype, device="meta")
    return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(value), value)
