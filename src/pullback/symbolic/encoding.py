"""Graphs as JSON and bytes, which hold data alone: reading one runs no code from it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.core.arrays import escaped, from_array
from pullback.core.calls import bind
from pullback.core.control import Body, Loop
from pullback.core.devices import CPU, Device
from pullback.core.dtypes import as_dtype
from pullback.core.graph import Graph
from pullback.core.handles import node_of
from pullback.core.node import Node, Op, Variable, leaves_behind
from pullback.core.primitive import PRIMITIVES, Primitive, importers
from pullback.core.spec import Spec
from pullback.core.tensor import constant, wrap
from pullback.ir.dtypes import int64
from pullback.ir.symbols import is_symbol
from pullback.ops.shapes.stacks import layout_of, stacked

MOST_HEADER_BYTES = 1 << 26
MOST_NESTING = 32

MALFORMED = (
    ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError,
    RecursionError,
)  # fmt: skip
"""What reading a description that is not one may raise."""

_DEVICE_PARAMS = {"device", "source", "target"}
_RENAMED_PARAMS = {("matmul", "turned"): "transposes"}
"""Names that older files use, by primitive and param."""
_PARAM_TYPES: dict[str, Any] = {
    "bool": bool,
    "int": int,
    "float": int | float,
    "str": str,
    **dict.fromkeys(["tuple", "Shape", "Bounds"], tuple),
    **dict.fromkeys(["dtype", "DType"], np.dtype),
}


class Writer:
    """`on_symbol` gives what stands for a symbol: `{"size": n}`, or its value."""

    def __init__(self, name: str, on_symbol: Callable[[Any], Any] = int) -> None:
        self._name, self._on_symbol = name, on_symbol
        self.blobs: list[bytes] = []

    def graph(self, graph: Graph) -> dict[str, Any]:
        """Values are numbered through the inputs, the other leaves, and then each op's results."""
        inputs = set(graph.inputs)
        leaves = [x for x in leaves_behind(graph.outputs, graph.ops) if x not in inputs]
        numbers = {node: at for at, node in enumerate((*graph.inputs, *leaves))}
        count, ops = len(numbers), []

        def on_op(op: Op, operands: list[int]) -> range:
            nonlocal count
            params = {name: self._param(value) for name, value in op.call.params.items()}
            params |= dict.fromkeys(_DEVICE_PARAMS & params.keys(), "cpu")
            ops.append(
                [op.call.primitive.name, operands, params, op.passes_gradients, op.in_reverse]
            )
            count += len(op.call.results)
            return range(count - len(op.call.results), count)

        described = [self._leaf(node) for node in leaves]
        outputs = graph.walk(range(len(graph.inputs)), on_op, numbers.__getitem__)
        specs = [self._spec(node.spec) for node in graph.inputs]
        return {"inputs": specs, "leaves": described, "ops": ops, "outputs": outputs}

    def _spec(self, spec: Spec) -> list[Any]:
        shape, stacks = layout_of(spec)
        return [spec.dtype.name, list(map(self._param, shape)), stacks]

    def _leaf(self, node: Node) -> list[Any]:
        value = node.value if isinstance(node, Variable) else node
        if value.data is None:
            raise escaped()
        self.blobs.append(constant(value).numpy().tobytes())
        return [
            node.spec.dtype.name,
            node.spec.shape,
            node.name if isinstance(node, Variable) else None,
        ]

    def _param(self, value: Any) -> Any:
        if is_symbol(value):
            return self._on_symbol(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, Graph):
            return {"graph": self.graph(value)}
        if isinstance(value, tuple):
            return {"loop" if isinstance(value, Loop) else "tuple": list(map(self._param, value))}
        raise TypeError(
            f"{self._name}: a graph file holds no code, so it cannot store a "
            f"{type(value).__name__}. Is custom_vjp, custom_jvp, pure_callback or a solver used?"
        )


class Reader:
    """`sizes[n]` is what `{"size": n}` stands for."""

    def __init__(self, blobs: memoryview, sizes: Sequence[Any] = (), device: Device = CPU) -> None:
        self.blobs, self._sizes, self._device = blobs, sizes, device

    def graph(self, described: Any, depth: int = 0) -> tuple[list[Node], list[Node], list[Node]]:
        """Its inputs, its other leaves and its outputs."""
        inputs = [Node(self._spec(*each)) for each in described["inputs"]]
        leaves = [
            self._leaf(self._spec(dtype, shape), name) for dtype, shape, name in described["leaves"]
        ]
        values = [*inputs, *leaves]

        def numbered(numbers: list[Any]) -> list[Node]:
            if not all(type(number) is int and 0 <= number < len(values) for number in numbers):
                raise ValueError("an operation reads a value that does not exist")
            return [values[number] for number in numbers]

        for name, numbers, params, passes_gradients, in_reverse in described["ops"]:
            operands = numbered(numbers)
            params = {
                _RENAMED_PARAMS.get((name, key), key): self._param(value, depth)
                for key, value in params.items()
            }
            if params.keys() & {"in_place", "over"} or any(
                params[key] != "cpu" for key in _DEVICE_PARAMS & params.keys()
            ):
                raise ValueError(f"{name} has options that a file cannot give")
            params |= dict.fromkeys(_DEVICE_PARAMS & params.keys(), str(self._device))
            name, operands = _migrated(name, operands)
            _check_types(_primitive(name), params)
            call = bind(_primitive(name), [operand.spec for operand in operands], params)
            values += Op(call, tuple(operands), bool(passes_gradients), bool(in_reverse)).results()
        return inputs, leaves, numbered(described["outputs"])

    def _spec(self, dtype: Any, shape: Any, stacks: Any = 0) -> Spec:
        if type(stacks) is not int or not 0 <= stacks <= MOST_NESTING:
            raise ValueError(f"stacks cannot nest {stacks!r:.60} deep")
        sizes = tuple(self._param(size, 0) for size in shape)
        if not all(size.__class__ is int and size >= 0 for size in sizes):
            raise ValueError(f"{shape!r:.60} is not a shape")
        return stacked(Spec(sizes, as_dtype(str(dtype)), self._device), stacks)

    def _leaf(self, spec: Spec, name: Any) -> Node:
        if spec.nbytes > len(self.blobs):
            raise ValueError(f"it claims a {spec} array, and has {len(self.blobs)} bytes left")
        array = np.frombuffer(self.blobs[: spec.nbytes], spec.dtype).reshape(spec.shape)
        self.blobs = self.blobs[spec.nbytes :]
        array = array.view(np.uint8) != 0 if spec.dtype.kind == "b" else array
        node = node_of(from_array(array, self._device))
        return node if name is None else Variable(str(name), node)

    def _param(self, value: Any, depth: int) -> Any:
        if depth > MOST_NESTING:
            raise ValueError(f"it nests more than {MOST_NESTING} deep")
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "size":
            return self._sizes[content]
        if kind == "dtype":
            return as_dtype(str(content))
        if kind == "graph":
            inputs, _, outputs = self.graph(content, depth + 1)
            return Body(inputs, outputs)
        items = tuple(self._param(item, depth + 1) for item in content)
        if kind == "tuple" and not all(
            isinstance(item, int | str | tuple | Body) for item in items
        ):
            raise ValueError(f"{items!r:.60} cannot be sizes, axes or flags")
        return Loop(*items) if kind == "loop" else items


def _migrated(name: str, operands: list[Node]) -> tuple[str, list[Node]]:
    """Today's primitive for one that older files name, and its operands."""
    if name == "cond":  # It ran its first body if its first operand was true.
        return "branch", [node_of((~wrap(operands[0])).astype(int64)), *operands[1:]]
    return "loop" if name == "scan" else name, operands


def _check_types(primitive: Primitive, params: dict[str, Any]) -> None:
    """A primitive trusts its params to have the types that its shape rule declares."""
    for key, value in params.items():
        declared = primitive.infer.__annotations__.get(key)
        allowed = _PARAM_TYPES.get(
            declared if isinstance(declared, str) else getattr(declared, "__name__", "")
        )
        if allowed and not isinstance(value, allowed):
            raise ValueError(f"{primitive} cannot take {value!r:.60} as its {key}")


def _primitive(name: str) -> Primitive:
    if name not in PRIMITIVES:  # It may belong to a module that nothing has imported yet.
        for import_primitives in importers:
            import_primitives()
    if name not in PRIMITIVES or PRIMITIVES[name].has_effects:
        raise ValueError(f"it uses the operation {name!r:.60}, which this version cannot load")
    return PRIMITIVES[name]
