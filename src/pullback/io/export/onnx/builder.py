"""Building an ONNX graph from values that support Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.extras import import_extra
from pullback.ir.dtypes import DType, bool_, int64
from pullback.ir.symbols import is_symbol

onnx = import_extra("onnx", "onnx", "export")

_GIVE_BOOL = {"Equal", "Less", "LessOrEqual", "IsNaN", "IsInf"}


def element_type(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def _operator(kind: str, is_reflected: bool = False) -> Callable[[Value, Any], Value]:
    if is_reflected:
        return lambda self, other: self.builder.op(kind, other, self)
    return lambda self, other: self.builder.op(kind, self, other)


class Value:
    """A named value of the graph. In arithmetic, a Python number takes its dtype."""

    def __init__(self, builder: Builder, name: str, dtype: DType) -> None:
        self.builder, self.name, self.dtype = builder, name, dtype

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__ = _operator("Div")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    equals = _operator("Equal")

    def __invert__(self) -> Value:
        return self.then("Not")

    def then(self, kind: str, *others: Any, **attributes: Any) -> Value:
        """The result of an operator whose first input is this."""
        return self.builder.op(kind, self, *others, **attributes)

    def to(self, dtype: DType) -> Value:
        return (
            self if dtype == self.dtype else self.then("Cast", to=element_type(dtype), gives=dtype)
        )

    def choose(self, if_true: Any, if_false: Any) -> Value:
        """`where`, with this as the condition."""
        dtype = (if_true if isinstance(if_true, Value) else if_false).dtype
        return self.then(
            "Where", *(self.builder.value(x, dtype) for x in (if_true, if_false)), gives=dtype
        )

    def reshape(self, shape: Sequence[int]) -> Value:
        return self.then("Reshape", self.builder.sizes(shape), allowzero=1)

    def expand(self, shape: Sequence[int]) -> Value:
        return self.then("Expand", self.builder.sizes(shape))

    def transpose(self, order: Sequence[int]) -> Value:
        return self if list(order) == sorted(order) else self.then("Transpose", perm=list(order))


class Builder:
    """Constants and arithmetic on sizes go into the main graph, where every subgraph sees them."""

    def __init__(self, taken: Sequence[str]) -> None:
        self.main: list[Any] = []
        self.arrays: dict[str, NDArray[Any]] = {}
        self.value_of: Callable[[Any], Value] = NotImplemented
        """Gives the value of a symbol of the case that is being written."""
        self._nodes, self._taken, self._numbers = self.main, set(taken), count()
        self._known: dict[Any, Value] = {}

    def fresh(self, dtype: DType, name: str | None = None) -> Value:
        while name is None or name in self._taken:
            name = f"v{next(self._numbers)}"
        self._taken.add(name)
        return Value(self, name, dtype)

    def constant(self, array: NDArray[Any], name: str | None = None) -> Value:
        key = name or (array.dtype, array.shape, array.tobytes())
        if key not in self._known:
            value = self._known[key] = self.fresh(array.dtype, name)
            self.arrays[value.name] = array
        return self._known[key]

    def value(self, x: Any, dtype: DType = int64) -> Value:
        """A value as it is, or a number or a symbol as a scalar of `dtype`."""
        if is_symbol(x):
            with self.in_main():
                return self.value_of(x).to(dtype)
        return x if isinstance(x, Value) else self.constant(np.array(x, dtype))

    def sizes(self, numbers: Sequence[Any]) -> Value:
        """A vector of int64, from integers and symbols."""
        if not any(map(is_symbol, numbers)):
            return self.constant(np.array(numbers, int64))
        with self.in_main():
            parts = [
                self.value(n).reshape([1]) if is_symbol(n) else self.sizes([n]) for n in numbers
            ]
            return self.op("Concat", *parts, axis=0)

    def op(self, kind: str, *inputs: Any, gives: DType | None = None, **attributes: Any) -> Value:
        """One result, by default in the dtype of the first input that is a value."""
        dtype = next(x.dtype for x in inputs if isinstance(x, Value))
        result = (bool_ if kind in _GIVE_BOOL else dtype) if gives is None else gives
        return self.node(kind, [self.value(x, dtype) for x in inputs], [result], **attributes)[0]

    def node(
        self, kind: str, inputs: Sequence[Value | None], dtypes: Sequence[DType], **attributes: Any
    ) -> list[Value]:
        """Any number of results. In the main graph, a node that is there already is used again."""
        names = ["" if x is None else x.name for x in inputs]
        is_shared = self._nodes is self.main and len(dtypes) == 1 and kind not in ("If", "Loop")
        key = (kind, *names, repr(attributes)) if is_shared else None
        if key in self._known:
            return [self._known[key]]
        results = [self.fresh(dtype) for dtype in dtypes]
        outputs = [result.name for result in results]
        self._nodes.append(onnx.helper.make_node(kind, names, outputs, **attributes))
        if key is not None:
            self._known[key] = results[0]
        return results

    def passed(self, holds: Value, message: str) -> Value:
        """True, or else an error from an index out of range, in a node that `message` names."""
        name = f"{message} ({next(self._numbers)})"
        truth = self.constant(np.array([True]))
        return self.op("Gather", truth, (~holds).to(int64), name=name)

    @contextmanager
    def adding_to(self, nodes: list[Any]) -> Iterator[None]:
        before, self._nodes = self._nodes, nodes
        try:
            yield
        finally:
            self._nodes = before

    def in_main(self) -> Any:
        return self.adding_to(self.main)

    def subgraph(
        self, inputs: Sequence[tuple[Value, Any]], make: Callable[[], Sequence[tuple[Value, Any]]]
    ) -> Any:
        """The graph that `make` builds. Its inputs and outputs are values with their shapes."""
        nodes: list[Any] = []
        with self.adding_to(nodes):
            outputs = [(value.then("Identity"), shape) for value, shape in make()]
        declared = [[declaration(*pair) for pair in pairs] for pairs in (inputs, outputs)]
        return onnx.helper.make_graph(nodes, f"graph{next(self._numbers)}", *declared)


def declaration(value: Value, shape: Sequence[Any] | None) -> Any:
    """A size is an integer, a name, or else unknown."""
    sizes = None if shape is None else [None if is_symbol(size) else size for size in shape]
    return onnx.helper.make_tensor_value_info(value.name, element_type(value.dtype), sizes)
