"""Expressions in a file, which holds data alone: loading one runs no code from it.

The file is the line `pullback graph 1`, the length of a JSON header in 8 little-endian bytes, the
header, the arrays' bytes one after another, and a CRC-32 of everything before it in 4 bytes.
"""

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from pullback.core.arrays import escaped, from_array
from pullback.core.calls import bind
from pullback.core.control import Body, Loop
from pullback.core.devices import CPU
from pullback.core.dtypes import as_dtype
from pullback.core.files import replacing
from pullback.core.graph import Graph
from pullback.core.handles import node_of
from pullback.core.modes import switched
from pullback.core.node import Node, Op, Variable, leaves_behind
from pullback.core.primitive import PRIMITIVES, Primitive, importers
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, constant, wrap
from pullback.ir.dtypes import int64
from pullback.ops.shapes.stacks import layout_of, stacked
from pullback.symbolic.free_axes import at_sizes

VERSION = 1
MOST_HEADER_BYTES = 1 << 26
MOST_NESTING = 32

_MAGIC = b"pullback graph "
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


class _Writer:
    def __init__(self) -> None:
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
        specs = [[node.spec.dtype.name, *layout_of(node.spec)] for node in graph.inputs]
        return {"inputs": specs, "leaves": described, "ops": ops, "outputs": outputs}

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
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, Graph):
            return {"graph": self.graph(value)}
        if isinstance(value, tuple):
            return {"loop" if isinstance(value, Loop) else "tuple": list(map(self._param, value))}
        raise TypeError(
            f"save_graph: a graph file holds no code, so it cannot store a {type(value).__name__}. "
            "Does the expression use custom_vjp, custom_jvp or pure_callback?"
        )


class _Reader:
    def __init__(self, blobs: memoryview) -> None:
        self.blobs = blobs

    def graph(self, described: Any, depth: int) -> tuple[list[Node], list[Node], list[Node]]:
        """Its inputs, its other leaves and its outputs."""
        inputs = [Node(_spec(*each)) for each in described["inputs"]]
        leaves = [
            self._leaf(_spec(dtype, shape), name) for dtype, shape, name in described["leaves"]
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
            name, operands = _migrated(name, operands)
            _check_types(_primitive(name), params)
            call = bind(_primitive(name), [operand.spec for operand in operands], params)
            values += Op(call, tuple(operands), bool(passes_gradients), bool(in_reverse)).results()
        return inputs, leaves, numbered(described["outputs"])

    def _leaf(self, spec: Spec, name: Any) -> Node:
        if spec.nbytes > len(self.blobs):
            raise ValueError(f"it claims a {spec} array, and has {len(self.blobs)} bytes left")
        array = np.frombuffer(self.blobs[: spec.nbytes], spec.dtype).reshape(spec.shape)
        self.blobs = self.blobs[spec.nbytes :]
        node = node_of(
            from_array(array.view(np.uint8) != 0 if spec.dtype.kind == "b" else array, CPU)
        )
        return node if name is None else Variable(str(name), node)

    def _param(self, value: Any, depth: int) -> Any:
        if depth > MOST_NESTING:
            raise ValueError(f"it nests more than {MOST_NESTING} deep")
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "dtype":
            return as_dtype(str(content))
        if kind == "graph":
            inputs, _, outputs = self.graph(content, depth + 1)
            return Body(inputs, outputs)
        items = tuple(self._param(item, depth + 1) for item in content)
        if kind == "tuple" and not all(isinstance(item, int | tuple | Body) for item in items):
            raise ValueError(f"{items!r:.60} cannot be sizes, axes or flags")
        return Loop(*items) if kind == "loop" else items


def _migrated(name: str, operands: list[Node]) -> tuple[str, list[Node]]:
    """Today's primitive for one that older files name, and its operands."""
    if name == "cond":  # It ran its first body if its first operand was true.
        return "branch", [node_of((~wrap(operands[0])).astype(int64)), *operands[1:]]
    return "loop" if name == "scan" else name, operands


def _spec(dtype: Any, shape: Any, stacks: Any = 0) -> Spec:
    if type(stacks) is not int or not 0 <= stacks <= MOST_NESTING:
        raise ValueError(f"stacks cannot nest {stacks!r:.60} deep")
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{shape!r:.60} is not a shape")
    return stacked(Spec(tuple(shape), as_dtype(str(dtype)), CPU), stacks)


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


def save_graph(path: str | os.PathLike[str], expressions: Mapping[str, Tensor]) -> None:
    """Saves named expressions, with their variables' current values. The file is replaced at once.

    >>> import tempfile
    >>> x = pb.variable([1.0, 2.0], "x")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pb.save_graph(f"{folder}/square.graph", {"y": x * x})
    ...     sorted(pb.load_graph(f"{folder}/square.graph"))
    ['x', 'y']
    """
    if not isinstance(expressions, Mapping) or not all(
        isinstance(name, str) and isinstance(y, Tensor) for name, y in expressions.items()
    ):
        raise TypeError('save_graph: needs a path, and then a dict such as {"y": y}')
    named = {name: node_of(y) for name, y in expressions.items()}
    graph = Graph([], list(named.values()))
    taken = dict(named)
    for leaf in leaves_behind(graph.outputs, graph.ops):
        if isinstance(leaf, Variable) and taken.setdefault(leaf.name, leaf) is not leaf:
            raise ValueError(
                f"save_graph: two different things are named {leaf.name!r}. Rename one"
            )
    writer = _Writer()
    header = json.dumps({"names": list(named), **writer.graph(at_sizes(graph))}).encode()
    if len(header) > MOST_HEADER_BYTES:
        raise ValueError(f"save_graph: the operations take more than {MOST_HEADER_BYTES:,} bytes")
    checksum = 0
    with replacing(path) as draft, draft.open("wb") as file:
        for part in (
            b"%s%d\n" % (_MAGIC, VERSION),
            len(header).to_bytes(8, "little"),
            header,
            *writer.blobs,
        ):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(checksum.to_bytes(4, "little"))


def load_graph(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The expressions and the variables in a file from `save_graph`, by name, on the CPU.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pb.save_graph(f"{folder}/double.graph", {"y": pb.variable(1.0, "x") * 2})
    ...     loaded = pb.load_graph(f"{folder}/double.graph")
    >>> loaded["x"].set(5.0)
    >>> float(loaded["y"].evaluate())
    10.0
    """
    with open(path, "rb") as file:
        try:
            first_line = file.readline(len(_MAGIC) + 12)
            _check_version(first_line)
            with switched(recording=None):
                return _parse(first_line, memoryview(file.read()))
        except (
            ValueError,
            TypeError,
            LookupError,
            ArithmeticError,
            AttributeError,
            MemoryError,
            RecursionError,
        ) as error:
            why = error if type(error) is ValueError else f"it is malformed ({error!r:.200})"
            raise ValueError(f"load_graph: cannot load {os.fspath(path)}: {why}") from None


def _check_version(first_line: bytes) -> None:
    version = first_line.removeprefix(_MAGIC).removesuffix(b"\n")
    if not first_line:
        raise ValueError("it is empty")
    if _MAGIC in first_line.replace(b"\0", b"") and not version.isdigit():
        raise ValueError("it was cut short, or changed as if it were text. Copy it as binary")
    if not first_line.startswith(_MAGIC):
        raise ValueError("it is not a file from pb.save_graph. For a checkpoint, use pb.load")
    if int(version) != VERSION:
        raise ValueError(f"it has format version {int(version)}. Upgrade pullback to read that")


def _parse(first_line: bytes, rest: memoryview) -> dict[str, Tensor]:
    length = int.from_bytes(rest[:8], "little")
    if zlib.crc32(rest[:-4], zlib.crc32(first_line)) != int.from_bytes(rest[-4:], "little"):
        raise ValueError("it is damaged or cut short: its checksum is wrong")
    if length > min(len(rest) - 12, MOST_HEADER_BYTES):
        raise ValueError(f"its header claims {length:,} bytes")
    header = json.loads(bytes(rest[8 : 8 + length]))
    inputs, leaves, outputs = _Reader(rest[8 + length : -4]).graph(header, 0)
    if inputs:
        raise ValueError("it has inputs that are not variables")
    named: dict[str, Node] = {leaf.name: leaf for leaf in leaves if isinstance(leaf, Variable)}
    named |= zip(map(str, header["names"]), outputs, strict=True)
    return {name: wrap(node) for name, node in named.items()}
