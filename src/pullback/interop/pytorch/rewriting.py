"""Bringing an exported program into a form that can be translated.

That form has no operator that works in place, and shows where gradients stop. PyTorch can remove
writes and break unknown operators into core ones, but takes twice as long as for the export itself.
So it is asked only when the simple rewrites here are not enough.
"""

import operator
import warnings
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from pullback.interop.pytorch.operators import RULES
from pullback.interop.pytorch.translation import bound_arguments, calls_in, module_of, name_of

aten, higher_order = torch.ops.aten, torch.ops.higher_order

_SCATTERS = {
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.select.int: aten.select_scatter.default,
}


class Functional(NamedTuple):
    """A program whose graph returns the new values of the inputs in `written`, then its results."""

    program: ExportedProgram
    written: list[int]


def functional(program: ExportedProgram, *, has_autocast: bool) -> Functional:
    _check_detached_writes(program)
    _mark_where_gradients_stop(program)
    module = program.graph_module
    _share_repeated_heads(module)
    _widen_partial_writes(module)
    if not has_autocast and _is_simple(module):
        return Functional(program, _remove_writes(module))
    module.recompile()
    table = torch.export.default_decompositions().materialize()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # About its own code.
        program = program.run_decompositions(without_rules(table))
    signature = program.graph_signature
    positions = {spec.target or spec.arg.name: at for at, spec in enumerate(signature.input_specs)}
    outputs = [spec for spec in signature.output_specs if spec.kind.name != "USER_OUTPUT"]
    return Functional(program, [positions[spec.target] for spec in outputs])


def without_rules(decompositions: dict[Any, Any]) -> dict[Any, Any]:
    """Those of PyTorch's decompositions whose operators we have no rule for."""
    return {target: how for target, how in decompositions.items() if name_of(target) not in RULES}


def _insert(before: Node, target: Any, args: tuple[Any, ...], value: Any) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    node.meta = before.meta | {"val": value}
    return node


def _storages(node: Node) -> set[StorageWeakRef]:
    """The memory that a value has while it is traced, which its views share."""
    value = node.meta.get("val")
    items = value if isinstance(value, list | tuple) else [value]
    return {StorageWeakRef(x.untyped_storage()) for x in items if isinstance(x, torch.Tensor)}


def _written(node: Node) -> list[Node]:
    """The operands that a call changes in place."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    if node.target is aten.batch_norm.default:  # Its schema does not say so.
        return [x for x in node.args[3:5] if x is not None and node.args[5]]
    if not node.target._schema.is_mutable:
        return []
    bound = bound_arguments(node)
    changed = [bound[x.name] for x in node.target._schema.arguments if x.is_write]
    return [x for each in changed for x in (each if isinstance(each, list) else [each]) if x]


def _check_detached_writes(program: ExportedProgram) -> None:
    """After `x.detach().mul_(2)`, PyTorch's `x` has new values and its old gradient."""
    order = {node: at for at, node in enumerate(program.graph.nodes)}
    signature = program.graph_signature
    for write, x in ((node, x) for node in order for x in _written(node)):
        aliases = [x]  # From what is written to, back through views to the owner of its memory.
        while (sources := aliases[-1].all_input_nodes) and _storages(sources[0]) & _storages(x):
            aliases.append(sources[0])
        cuts = [at for at, node in enumerate(aliases) if node.target is aten.detach.default]
        if not cuts or aliases[-1].name in signature.inputs_to_buffers:
            continue
        is_read = any(
            order[user] > order[write] for y in aliases[cuts[-1] + 1 :] for user in y.users
        )
        if is_read or aliases[-1].name in signature.inputs_to_parameters:
            raise NotImplementedError(
                f"{module_of(write)} changes a tensor in place through detach(), "
                "which is supported only for buffers"
            )


def _mark_where_gradients_stop(program: ExportedProgram) -> None:
    """Detaches what enters a `no_grad` block, since decomposing forgets the block."""
    buffers = program.graph_signature.inputs_to_buffers
    calls = list(calls_in(program.graph_module))
    for node in calls:  # First, or one inside a block would count as a write.
        if node.target is aten.detach_.default:
            node.target = aten.detach.default
    for node in calls:
        if node.target is not higher_order.wrap_with_set_grad_enabled or node.args[0]:
            continue
        body = node.graph.owning_module.get_submodule(node.args[1].target)
        changed = {each for call in calls_in(body) for x in _written(call) for each in _storages(x)}
        state = {each for x in program.graph.nodes if x.name in buffers for each in _storages(x)}
        for operand in node.all_input_nodes:
            value = operand.meta.get("val")
            if not isinstance(value, torch.Tensor) or _storages(operand) & state:
                continue
            if not (value.is_floating_point() or value.is_complex()):
                continue
            if _storages(operand) & changed:
                raise NotImplementedError(
                    f"{module_of(node)} changes a tensor in place under no_grad, "
                    "which is supported only for buffers"
                )
            node.replace_input_with(operand, _insert(node, aten.detach.default, (operand,), value))


def _share_repeated_heads(module: GraphModule) -> None:
    """Gives attention its keys and values as they were before the model copied each head."""
    if any(map(_written, calls_in(module))):  # A write might come between the copy and its use.
        return
    target = aten.scaled_dot_product_attention.default
    for node in module.graph.find_nodes(op="call_function", target=target):
        keys, values = map(_before_repeating, node.args[1:3])
        if keys is None or values is None or _sizes(node.args[0])[1:2] != _sizes(node.args[1])[1:2]:
            continue
        if len(_sizes(node.args[0])) == 4 and _sizes(keys)[1] == _sizes(values)[1]:
            for at, source in ((1, keys), (2, values)):
                heads = source.meta["val"][:, :, 0]
                node.update_arg(at, _insert(node, aten.select.int, (source, 2, 0), heads))
            node.update_kwarg("enable_gqa", True)


def _sizes(node: Node) -> list[Any]:
    """As expressions, which compare without adding a guard."""
    return [x.node.expr if isinstance(x, torch.SymInt) else x for x in node.meta["val"].shape]


def _before_repeating(node: Any) -> Node | None:
    """`x`, if `node` is `x.expand(batch, heads, n, time, width)` with the heads and `n` merged."""
    if node.target is not aten.reshape.default or node.args[0].target is not aten.expand.default:
        return None
    source, expanded = node.args[0].args[0], _sizes(node.args[0])
    if len(expanded) != 5:
        return None
    batch, heads, repeats, *rest = expanded
    is_merged = _sizes(node) == [batch, heads * repeats, *rest]
    return source if is_merged and _sizes(source) == [batch, heads, 1, *rest] else None


def _out_of_place(target: Any) -> Any:
    """`add.Tensor` for `add_.Tensor`, or None if there is no such operator."""
    name, _, overload = name_of(target).partition(".")
    if name.endswith("_") and f"{name[:-1]}.{overload}".rstrip(".") in RULES:
        return getattr(getattr(aten, name[:-1]), overload or "default")
    return None


def _widen_partial_writes(module: GraphModule) -> None:
    """Makes `x[part] = v` a write to all of `x`, whose result is what later operators read."""

    def like(node: Node) -> Any:
        return node.meta["val"].new_empty(node.meta["val"].shape)

    writes = {node: views for node in module.graph.nodes if (views := _slices_written(node))}
    for write, views in writes.items():
        value = _insert(write, _out_of_place(write.target), write.args, like(views[0]))
        value.kwargs = write.kwargs
        for view in views:
            base, *where = view.args
            value = _insert(write, _SCATTERS[view.target], (base, value, *where), like(base))
        write.target, write.args, write.kwargs = aten.copy_.default, (base, value), {}
        write.meta["val"] = base.meta["val"]
        for reader in [user for user in base.users if user > write]:
            reader.replace_input_with(base, write)


def _slices_written(node: Node) -> list[Node]:
    """For a write into part of a tensor that the model made: the slices, the narrowest first."""
    if node.users or not (_written(node) and _out_of_place(node.target)):
        return []
    views, base = [], _written(node)[0]
    while base.target in _SCATTERS and not base.kwargs:
        views.append(base)
        base = base.all_input_nodes[0]
    is_alias = any(_storages(base) & _storages(source) for source in base.all_input_nodes)
    return [] if is_alias or base.op != "call_function" else views


def _is_simple(module: GraphModule) -> bool:
    """Whether each operator has a rule, and no write is seen through another name."""
    order = {node: at for at, node in enumerate(module.graph.nodes)}
    sharing = defaultdict(list)
    for node in order:
        for storage in _storages(node):
            sharing[storage].append(node)

    def is_unseen(write: Node, x: Node) -> bool:
        if write not in order:
            return False
        earlier = [y for each in _storages(x) for y in sharing[each] if order[y] < order[write]]
        if any(y.op == "placeholder" for y in earlier):
            return [y for y in earlier if y.users] == [x]  # A tied weight has unused inputs too.
        return all(order[reader] <= order[write] for y in earlier for reader in y.users)

    for node in calls_in(module):
        if node.target is higher_order.wrap_with_autocast and node.args[2]:
            return False
        if name_of(node.target) not in RULES and not (
            _written(node) and _out_of_place(node.target)
        ):
            return False
        if not all(is_unseen(node, x) for x in _written(node)):
            return False
    return True


def _remove_writes(module: GraphModule) -> list[int]:
    """Makes each write give a new value. Returns the positions of the inputs that were written."""
    inputs = {node: at for at, node in enumerate(module.graph.find_nodes(op="placeholder"))}
    latest: dict[Node, Node] = {}
    for node in list(module.graph.nodes):
        written = _written(node)
        for operand in node.all_input_nodes:
            if operand in latest:
                node.replace_input_with(operand, latest[operand])
        if written and node.target is aten.batch_norm.default:
            latest |= zip(written, _with_new_statistics(node), strict=True)
        elif written:
            node.target = _out_of_place(node.target)
            latest[written[0]] = node
    changed = [node for node in latest if node in inputs]
    output = module.graph.output_node()
    output.args = ((*(latest[node] for node in changed), *output.args[0]),)
    return [inputs[node] for node in changed]


def _with_new_statistics(norm: Node) -> list[Node]:
    """Replaces a batch norm by one that returns the running mean and variance, and gives those."""
    mean, variance = (x.meta["val"] for x in norm.args[3:5])
    values = norm.meta["val"], mean, variance, mean, variance
    whole = _insert(norm, aten._native_batch_norm_legit_functional.default, norm.args[:8], values)
    result, *running = (
        _insert(norm, operator.getitem, (whole, at), values[at]) for at in (0, 3, 4)
    )
    norm.replace_all_uses_with(result)
    norm.graph.erase_node(norm)
    return running
