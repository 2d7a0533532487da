"""Our own format for functions: a checkpoint with the weights, and a program in JSON."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pullback.capture.compiled import compile
from pullback.core.devices import CPU, Device, DeviceLike
from pullback.core.graph import Graph
from pullback.core.modes import switched
from pullback.core.tensor import Tensor
from pullback.io.checkpoints import load, save
from pullback.io.export.cases import Case
from pullback.io.export.formulas import evaluate
from pullback.io.export.outlines import filled_in
from pullback.io.export.recordings import Recorded
from pullback.io.export.signatures import Signature
from pullback.ir.dtypes import uint8
from pullback.nn.module import Module, Parameter
from pullback.symbolic.encoding import MALFORMED, MOST_HEADER_BYTES, Reader, Writer

VERSION = 1
_KEY = "pullback function"


def _described(case: Case) -> dict[str, Any]:
    writer = Writer("export", case.formulas.operand)
    return {
        "graph": writer.graph(case.graph),
        "scalars": b"".join(writer.blobs).hex(),
        "formulas": case.formulas.rows,
        "example": case.example,
        "weights": case.weights,
        "results": case.results,
    }


def write_native(recorded: Recorded, path: Path) -> None:
    tensors = recorded.weights.tensors
    program = {
        "name": recorded.name,
        "signature": recorded.signature,
        "parameters": [name for name, x in tensors.items() if isinstance(x, Parameter)],
        "cases": list(map(_described, recorded.cases)),
    }
    text = json.dumps(program, separators=(",", ":")).encode()
    try:
        _Program(text).check(tensors)
    except ValueError as error:
        raise ValueError(f"export: cannot keep {recorded.name}: {error}") from None
    save(path, {_KEY: VERSION, "program": np.frombuffer(text, uint8), "weights": tensors})


class _Program:
    """A function's signature and cases, as they are in a file."""

    def __init__(self, text: bytes) -> None:
        if len(text) > MOST_HEADER_BYTES:
            raise ValueError(f"its operations take more than {MOST_HEADER_BYTES:,} bytes")
        parsed = json.loads(text)
        self.name, self.signature = str(parsed["name"]), Signature(*parsed["signature"])
        self.parameters = frozenset(parsed["parameters"])
        self._texts = tuple(map(json.dumps, parsed["cases"]))
        """As text, which cannot change, so that `compile` has no lists and dicts to guard."""

    def check(self, weights: Mapping[str, Tensor]) -> None:
        """Builds each case for the sizes at which it was recorded, so that all ops are checked."""
        for case in map(json.loads, self._texts):
            values = evaluate(case["formulas"], case["example"])
            if values is None:
                raise ValueError("one of its cases fails its own conditions")
            graph, held = _graph(case, values, CPU), [weights[name] for name in case["weights"]]
            shapes = [*self.signature.shapes_for(case["example"]), *(x.shape for x in held)]
            dtypes = [*self.signature.dtypes, *(x.dtype.name for x in held)]
            specs = [(node.spec.shape, node.spec.dtype.name) for node in graph.inputs]
            if specs != list(zip(shapes, dtypes, strict=True)):
                raise ValueError("its operations do not fit its arguments and weights")
            filled_in(case["results"], graph.outputs, values)

    def run(self, weights: Mapping[str, Tensor], args: Any, kwargs: Any) -> Any:
        try:
            tensors = self.signature.tensors(args, kwargs)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.name}: {error}") from None
        sizes = self.signature.sizes(tensors)
        for case in map(json.loads, self._texts):
            if (values := evaluate(case["formulas"], sizes)) is not None:
                inputs = [*tensors, *(weights[name] for name in case["weights"])]
                graph = _graph(case, values, inputs[0].device if inputs else CPU)
                return filled_in(case["results"], graph.replay(inputs), values)
        raise ValueError(
            f"{self.name}: it was not exported for the shapes {[x.shape for x in tensors]}. If the "
            "original takes them, export it with one more example, which has such shapes"
        )


def _graph(case: dict[str, Any], values: list[Any], device: Device) -> Graph:
    with switched(recording=None):
        reader = Reader(memoryview(bytes.fromhex(case["scalars"])), values, device)
        inputs, _, outputs = reader.graph(case["graph"])
    return Graph(inputs, outputs)


class LoadedFunction(Module):
    """A function from a file, whose weights have the names that they had in their model."""

    def __init__(self, program: _Program, weights: Mapping[str, Tensor]) -> None:
        self._program, self._attributes = program, dict[str, str]()
        for name, value in weights.items():
            attribute = str(name)
            while hasattr(self, attribute):
                attribute += "_"
            if name in program.parameters:
                setattr(self, attribute, Parameter.holding(value).requires_grad_(False))
            else:
                self.register_buffer(attribute, value, not attribute.startswith("constant."))
            self._attributes[name] = attribute

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        weights = {name: vars(self)[attribute] for name, attribute in self._attributes.items()}
        return self._program.run(weights, args, kwargs)


def load_function(path: str | os.PathLike[str], device: DeviceLike | None = None) -> Any:
    """A compiled, differentiable module from a file of `export`. Loading it runs no code.

    Its parameters are frozen until `requires_grad_()` is called on it.

    >>> path = getfixture("tmp_path") / "square.pb"
    >>> pb.export(lambda x: (x * x).sum(), [(pb.ones(2),), (pb.ones(3),)], path)
    >>> pb.grad(pb.load_function(path))(pb.arange(4.0))
    tensor([0., 2., 4., 6.])
    """
    try:
        if Path(path).suffix.lower() == ".onnx":
            raise ValueError("ONNX is for other programs. Export to a path with another ending")
        with switched(recording=None):
            return compile(_loaded(path, device))
    except MALFORMED as error:
        why = error if type(error) is ValueError else f"it is malformed ({error!r:.200})"
        why = str(why).removeprefix(f"load: cannot read {path}: ")
        raise ValueError(f"load_function: cannot load {os.fspath(path)}: {why}") from None


def _loaded(path: str | os.PathLike[str], device: DeviceLike | None) -> LoadedFunction:
    state = load(path, device)
    if not isinstance(state, dict) or _KEY not in state:
        raise ValueError("it is not a file from pb.export. For a checkpoint, use pb.load")
    if state[_KEY] != VERSION:
        raise ValueError(
            f"it has format version {state[_KEY]!r:.20}. Upgrade pullback to read that"
        )
    program = _Program(state["program"].numpy().tobytes())
    program.check(state["weights"])
    return LoadedFunction(program, state["weights"])
