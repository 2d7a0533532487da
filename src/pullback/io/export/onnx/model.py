"""An ONNX model: its inputs and outputs, the choice among cases by their sizes, and its files."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial, reduce
from operator import and_, or_
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import pullback as pb
from pullback.core.dtypes import as_dtype
from pullback.core.files import replacing
from pullback.io.export.cases import Case, merged
from pullback.io.export.formulas import Row
from pullback.io.export.onnx.builder import Builder, Value, declaration, element_type, onnx
from pullback.io.export.onnx.graphs import first_that_holds, translated
from pullback.io.export.onnx.operators import floor_division
from pullback.io.export.outlines import paths_in
from pullback.io.export.recordings import Recorded
from pullback.ir.dtypes import COMPLEX, bool_, float64, int64, uint8
from pullback.ir.symbols import is_symbol

OPSET, _IR_VERSION = 20, 9
EXTERNAL_FROM = 3 << 29
"""More bytes of weights go into a file of their own, since a model may have at most 2 GiB."""

_SMALL, _ALIGNMENT = 1 << 10, 1 << 16

_ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "pow": "Pow"}
_ARITHMETIC |= {"min": "Min", "max": "Max", "abs": "Abs", "eq": "Equal", "ne": "Equal"}
_ARITHMETIC |= {"lt": "Less", "gt": "Less", "le": "LessOrEqual", "ge": "LessOrEqual"}


class _Sizes:
    """The values of a case's formulas, given those of the free axes."""

    def __init__(self, b: Builder, case: Case, given: Sequence[Value]) -> None:
        self._b, self._formulas, self._given = b, case.formulas, given
        self._rows: dict[int, Value] = {}

    def of(self, symbol: Any) -> Value:
        return self._operand(self._formulas.operand(symbol))

    def condition(self) -> Value:
        """Whether the case is right for the given sizes."""
        rows = [row for row in self._formulas.rows if row[0] == "expect"]
        return reduce(and_, map(self._computed, rows), self._b.value(True, bool_))

    def _operand(self, operand: Any) -> Value:
        if not isinstance(operand, dict):
            is_whole = isinstance(operand, int) and abs(operand) < 1 << 62
            return self._b.value(operand, int64 if is_whole else float64)
        if operand["size"] not in self._rows:
            self._rows[operand["size"]] = self._computed(self._formulas.rows[operand["size"]])
        return self._rows[operand["size"]]

    def _computed(self, row: Row) -> Value:
        name, *given = row
        if name == "size":
            return self._given[int(given[0])]
        operands = list(map(self._operand, given))
        if name == "expect" and isinstance(given[1], bool):
            return operands[0] if given[1] else ~operands[0]
        is_negative_power = name == "pow" and isinstance(given[1], int) and given[1] < 0
        if name == "truediv" or is_negative_power or any(x.dtype == float64 for x in operands):
            operands = [x.to(float64) for x in operands]
        if name in ("floordiv", "mod"):
            return floor_division(*operands)[name == "mod"]
        if name in ("floor", "ceil", "round", "trunc"):
            [x] = operands
            return (x if name == "trunc" else x.to(float64).then(name.title())).to(int64)
        operands = operands[::-1] if name in ("gt", "ge") else operands
        result = self._b.op(_ARITHMETIC.get(name, "Equal"), *operands)
        return ~result if name == "ne" else result


def _distinct(names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        while not name or name in found:
            name += "_"
        found.append(name)
    return found


def _input_names(recorded: Recorded) -> list[str]:
    """The function's own names for its arguments, with the keys that lead into nested ones."""
    function, known = getattr(recorded.function, "forward", recorded.function), {}
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        known = {at: each.name for at, each in enumerate(positional)}
    paths = [
        (known.get(at, f"input_{at}"), *rest) for at, *rest in paths_in(recorded.signature.args)
    ]
    return [".".join(map(str, path)) for path in (*paths, *paths_in(recorded.signature.kwargs))]


def _output_names(case: Case) -> list[str]:
    paths = [
        path if path and isinstance(path[0], str) else ("output", *path)
        for path in paths_in(case.results)
    ]
    return [".".join(map(str, path)) for path in paths]


def _form(case: Case) -> list[tuple[Any, int]]:
    return [(node.spec.dtype, node.spec.ndim) for node in case.graph.outputs]


def _groups(recorded: Recorded) -> list[list[Case]]:
    """The cases that share each graph.

    A model declares its results, so it leaves out sizes for which they are of another kind. Nor
    do unlikely sizes get a graph of their own, since an `If` hinders the tools that read it.
    """
    first = recorded.cases[0]
    if not first.graph.outputs:
        raise ValueError(f"export: {recorded.name} returns no tensor")
    if any(node.spec.dtype in COMPLEX for node in first.graph.inputs):
        raise NotImplementedError("export: ONNX has no counterpart of: complex numbers")
    groups = merged([case for case in recorded.cases if _form(case) == _form(first)])
    return [each for each in groups if any(x.example not in recorded.unlikely for x in each)]


def _output_shapes(cases: Sequence[Case], axis_names: Sequence[str]) -> list[list[Any]]:
    """For each axis of each output: the integer or the input's axis that it always is, or None."""

    def size_of(output: int, axis: int) -> Any:
        sizes = [case.graph.outputs[output].spec.shape[axis] for case in cases]
        if not any(map(is_symbol, sizes)) and len(set(sizes)) == 1:
            return sizes[0]
        for at, name in enumerate(axis_names):
            if all(size is case.sizes[at] for size, case in zip(sizes, cases, strict=True)):
                return name
        return None

    outputs = enumerate(cases[0].graph.outputs)
    return [[size_of(at, axis) for axis in range(node.spec.ndim)] for at, node in outputs]


def _results(
    b: Builder, recorded: Recorded, groups: list[list[Case]], inputs: list[Value]
) -> list[Value]:
    given = [
        inputs[at].then("Shape", gives=int64).then("Gather", axis)
        for at, axis in recorded.signature.free_axes()
    ]

    def results_of(case: Case) -> list[Value]:
        b.value_of = _Sizes(b, case, given).of
        weights = [
            b.constant(recorded.weights.tensors[name].numpy(), name) for name in case.weights
        ]
        return translated(b, case.graph, [*inputs, *weights])

    holds = [reduce(or_, [_Sizes(b, case, given).condition() for case in each]) for each in groups]
    results = first_that_holds(b, holds, [partial(results_of, each[0]) for each in groups])
    if given:  # The check is on the way to a result, so that no runtime drops it.
        passed = b.passed(reduce(or_, holds), "the model was not exported for these sizes")
        shape = results[0].then("Shape", gives=int64) * passed.to(int64)
        results[0] = results[0].then("Reshape", shape, allowzero=1)
    return results


def write_onnx(recorded: Recorded, path: Path) -> None:
    signature, groups = recorded.signature, _groups(recorded)
    cases = [group[0] for group in groups]
    names = _distinct([*_input_names(recorded), *_output_names(cases[0])])
    b = Builder(names)
    inputs = [Value(b, *pair) for pair in zip(names, map(as_dtype, signature.dtypes), strict=False)]
    outputs = []
    for name, result in zip(
        names[len(inputs) :], _results(b, recorded, groups, inputs), strict=True
    ):
        b.main.append(onnx.helper.make_node("Identity", [result.name], [name]))
        outputs.append(Value(b, name, result.dtype))

    axis_names: Any = [f"{names[at]}_{axis}" for at, axis in signature.free_axes()]
    graph = onnx.helper.make_graph(
        _needed(b.main, {value.name for value in outputs}),
        recorded.name,
        list(map(declaration, inputs, signature.shapes_for(axis_names))),
        list(map(declaration, outputs, _output_shapes(cases, axis_names))),
    )
    model = onnx.helper.make_model(
        graph, ir_version=_IR_VERSION, opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        producer_name="pullback", producer_version=pb.__version__,
    )  # fmt: skip
    used = {name for node in graph.node for name in _read_by(node)}
    _save(model, {name: array for name, array in b.arrays.items() if name in used}, path)


def _read_by(node: Any) -> list[str]:
    inner = [each for attribute in node.attribute for each in attribute.g.node]
    return [*node.input, *(name for each in inner for name in _read_by(each))]


def _needed(nodes: Sequence[Any], wanted: set[str]) -> list[Any]:
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            wanted.update(_read_by(node))
    return kept[::-1]


def _save(model: Any, arrays: dict[str, Any], path: Path) -> None:
    beside = path.with_name(f"{path.name}.data")
    with ExitStack() as stack:
        draft, data = stack.enter_context(replacing(path)), None
        if sum(array.nbytes for array in arrays.values()) >= EXTERNAL_FROM:
            data = stack.enter_context(stack.enter_context(replacing(beside)).open("wb"))
        for name, array in arrays.items():
            tensor = model.graph.initializer.add(
                name=name, dims=array.shape, data_type=element_type(array.dtype)
            )
            if data is None or array.nbytes < _SMALL:
                tensor.raw_data = array.tobytes()
            else:
                _store_outside(tensor, array, data, beside.name)
        draft.write_bytes(model.SerializeToString())


def _store_outside(tensor: Any, array: Any, file: BinaryIO, location: str) -> None:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor.data_location = tensor.EXTERNAL
    for key, value in (("location", location), ("offset", file.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    file.write(np.ascontiguousarray(array).reshape(-1).view(uint8).data)
