"""What all elementwise primitives share, and fusing a function of them into one kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pullback.backends import Backend
from pullback.core.calls import Call, bind
from pullback.core.dispatch import NO_PARAMS, apply_many, dispatch
from pullback.core.graph import Graph
from pullback.core.handles import array_of, node_of, spec_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op, leaves_behind
from pullback.core.primitive import NATIVE_FROM, PRIMITIVES, Linearity, Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, wrap
from pullback.ir.dtypes import ALL, HALF, DType, float32
from pullback.ir.formula import Formula, Instruction
from pullback.ops.operands import common_shape
from pullback.ops.shapes.movement import expanded, rank_aligned

if TYPE_CHECKING:
    from pullback.ir.views import View

_POSITIONS = {"x": 0, "y": 1, "z": 2, "out": -1}


class _Rule:
    """One operand's reverse rule. Its parameters after `g` name what must be saved for it."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
        self.function, self.positions = function, [_POSITIONS[name] for name in names]

    @cached_property
    def fused(self) -> Composite:
        return Composite(self.function.__name__, self.function, register=False)

    @cached_property
    def widened(self) -> Composite:
        """For half precision, in which a derivative can overflow although the gradient does not."""

        def rule(g: Tensor, *saved: Tensor) -> Tensor:
            wide = [x.astype(float32) if x.dtype in HALF else x for x in (g, *saved)]
            return self.function(*wide).astype(g.dtype)

        return Composite(rule.__name__, rule, register=False)


class Pointwise(Primitive):
    """A primitive whose operands broadcast, with one reverse rule for each of them.

    A rule is a function of `g` and of any of the operands `x`, `y`, `z` and the result `out`.
    """

    def __init__(
        self, name: str, rules: Sequence[Callable[..., Tensor] | None], *, register: bool = True
    ) -> None:
        super().__init__(name, register=register)
        self._rules = [None if function is None else _Rule(function) for function in rules]
        self.has_reverse = bool(rules)

    def reads(self, needs: Sequence[bool]) -> Collection[int]:
        pairs = zip(self._rules, needs, strict=False)
        return {at for rule, need in pairs if need and rule for at in rule.positions}

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        gradients: list[Tensor | None] = []
        for at, rule in enumerate(self._rules):
            if rule is None or not step.needs[at]:
                gradients.append(None)
            elif not rule.positions:
                gradients.append(rule.function(g))
            else:
                operands = [g]
                for position in rule.positions:
                    operands.append(step.values[position])
                composite = rule.widened if spec_of(g).dtype in HALF else rule.fused
                gradients.append(composite.run_or_compose(operands))
        return gradients

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Any:
        results = apply_many(self, *rank_aligned(batched, operands), **params)
        return results[0] if len(results) == 1 else results


class Elementwise(Pointwise):
    """One instruction of a formula. `pullback.codegen.formulas` has its kernel under its name.

    `function` is the twin, or its name in the array namespace. `takes` are the dtypes allowed, and
    `gives` maps them to the result's. `cost` is the twin's time for an element, in additions.
    """

    kernel = "portable.single"

    def __init__(
        self,
        name: str,
        function: str | Callable[..., Any],
        *rules: Callable[..., Tensor] | None,
        takes: Collection[DType] = ALL,
        gives: Callable[[DType], DType] | None = None,
        is_precise: bool = False,
        cost: int = 1,
        register: bool = True,
        linearity: Linearity | None = None,
    ) -> None:
        super().__init__(name, rules, register=register)
        self.linearity = linearity
        self._function, self._takes, self._gives = function, takes, gives
        self.is_precise, self.cost = is_precise, cost

    def infer(self, *specs: Spec) -> Spec:
        dtype = specs[-1].dtype
        if dtype not in self._takes:
            raise TypeError(f"{self.name}: is not defined for {dtype}. Convert with astype()")
        if len(specs) > 1 and specs[-2].dtype is not dtype:
            raise TypeError(f"{self.name}: needs one dtype, got {specs[-2].dtype} and {dtype}")
        shape = common_shape(self.name, [spec.shape for spec in specs])
        return specs[0].like(shape, self._gives(dtype) if self._gives else dtype)

    def twin(self, xp: Any, *arrays: Any) -> Any:
        if isinstance(self._function, str):
            return getattr(xp, self._function)(*arrays)
        return self._function(xp, *arrays)

    def bind_twin(self, call: Call) -> Callable[..., Any] | None:
        if call.params:
            return super().bind_twin(call)
        function, xp = self._function, call.backend.xp
        return getattr(xp, function) if isinstance(function, str) else partial(function, xp)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return results[0].size * self.cost

    def launch(
        self,
        backend: Backend,
        program: Any,
        results: Sequence[View],
        *operands: View,
        **params: Any,
    ) -> None:
        super().launch(backend, program, results, *operands, name=self.name)


class Composite(Pointwise):
    """A function of elementwise operations, as a fused primitive that runs as one kernel.

    Without `rules`, the function's own operations are differentiated.
    """

    kernel = "portable.fused"
    is_inlined = True
    moves_data = True  # The twin of each instruction does its own widening.

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *rules: Callable[..., Tensor] | None,
        register: bool = True,
        linearity: Linearity | None = None,
        at_any_size: bool = False,
    ) -> None:
        super().__init__(name, rules, register=register)
        self.linearity = linearity
        self._function, self._at_any_size = function, at_any_size
        self._traced: dict[tuple[Spec, ...], tuple[Formula, list[Node]]] = {}

    def trace(self, specs: Sequence[Spec]) -> tuple[Formula, list[Node]]:
        """The formula for operands of these dtypes, and the constants that follow them."""
        scalars = tuple(spec.like(()) for spec in specs)
        if scalars not in self._traced:
            inputs = [Node(spec) for spec in scalars]
            with switched(recording=None, observer=None):
                returned = self._function(*map(wrap, inputs))
            results = [returned] if isinstance(returned, Tensor) else returned
            self._traced[scalars] = _formula_of(Graph(inputs, [node_of(each) for each in results]))
        return self._traced[scalars]

    def infer(self, *specs: Spec) -> Spec | list[Spec]:
        formula, _ = self.trace(specs)
        shape = common_shape(self.name, [spec.shape for spec in specs])
        results = [specs[0].like(shape, formula.dtype_of(output)) for output in formula.outputs]
        return results[0] if len(results) == 1 else results

    def composition(self, *operands: Tensor) -> Any:
        returned = self._function(*operands)
        if len(operands) == 1 and isinstance(returned, Tensor):
            return expanded(returned, operands[0].shape)
        shape = common_shape(self.name, [operand.shape for operand in operands])
        results = [returned] if isinstance(returned, Tensor) else returned
        results = [expanded(result, shape) for result in results]
        return results[0] if len(results) == 1 else results

    def run_or_compose(self, operands: Sequence[Tensor]) -> Any:
        """One operation on known values. A graph gets the parts instead, and fuses them itself."""
        for operand in operands:
            if array_of(operand) is None:
                return self.composition(*operands)
        if modes.recording is not None:
            return self.composition(*operands)
        results = dispatch(self, operands, NO_PARAMS)
        return results[0] if len(results) == 1 else results

    def bind_twin(self, call: Call) -> Callable[..., Any] | None:
        formula, constants = self.trace(call.operands)
        scalars = [call.operands[0].like((), dtype) for dtype in formula.dtypes]
        steps = []
        for name, dtype, reads in formula.instructions:
            params = {"dtype": dtype} if name == "cast" else {}
            step = bind(PRIMITIVES[name], [scalars[at] for at in reads], params)
            steps.append((step, reads))
        fixed, shape = [node.data for node in constants], call.results[0].shape
        broadcast, count = call.backend.broadcast, len(formula.inputs)
        if [reads for _, reads in steps] == [tuple(range(count))] and formula.outputs == (count,):
            only_step = steps[0][0].wide_twin
            assert only_step is not None
            return (lambda *arrays: only_step(*arrays, *fixed)) if fixed else only_step

        def twin(*arrays: Any) -> Any:
            registers = [*arrays, *fixed]
            for step, reads in steps:
                operands = []
                for at in reads:
                    operands.append(registers[at])
                registers.append(step.twin(operands))
            results = []
            for at in formula.outputs:
                results.append(broadcast(registers[at], shape))
            return results[0] if call.is_single else results

        return twin

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        if self._at_any_size:
            return NATIVE_FROM
        steps = [PRIMITIVES[step.name] for step in self.trace(operands)[0].instructions]
        return sum(step.work(operands, results, {}) for step in steps)

    def launch(
        self,
        backend: Backend,
        program: Any,
        results: Sequence[View],
        *operands: View,
        **params: Any,
    ) -> None:
        devices = (specs[0].device for specs in self._traced)
        device = next(device for device in devices if device.backend is backend)
        formula, constants = self.trace([Spec((), operand.dtype, device) for operand in operands])
        fixed = [program.constant(node.data) for node in constants]
        super().launch(backend, program, results, *operands, *fixed, formula=formula)


def _formula_of(graph: Graph) -> tuple[Formula, list[Node]]:
    """A graph of 0-d elementwise operations as a formula, and its constants."""
    nested = {
        op: op.call.primitive.trace(op.call.operands)
        for op in graph.ops
        if isinstance(op.call.primitive, Composite)
    }
    used = leaves_behind(graph.outputs, graph.ops)
    used += [node for _, constants in nested.values() for node in constants]
    constants = [node for node in dict.fromkeys(used) if node.data is not None]
    inputs = [*graph.inputs, *constants]
    instructions: list[Instruction] = []

    def emit(name: str, dtype: DType, operands: Sequence[int]) -> int:
        instructions.append(Instruction(name, dtype, tuple(operands)))
        return len(inputs) + len(instructions) - 1

    def translate(op: Op, registers: list[int]) -> Sequence[int]:
        if op in nested:
            formula, own_constants = nested[op]
            registers += map(inputs.index, own_constants)
            for name, dtype, operands in formula.instructions:
                registers.append(emit(name, dtype, [registers[at] for at in operands]))
            return [registers[at] for at in formula.outputs]
        if op.call.primitive.is_view:
            return registers
        if not isinstance(op.call.primitive, Elementwise):
            raise TypeError(f"fuse: {op.call.primitive} is not elementwise")
        return [emit(op.call.primitive.name, op.call.results[0].dtype, registers)]

    outputs = graph.walk(range(len(graph.inputs)), translate, inputs.index)
    dtypes = tuple(node.spec.dtype for node in inputs)
    return Formula(dtypes, tuple(instructions), tuple(outputs)), constants


def fuse(function: Callable[..., Any], *, at_any_size: bool = False) -> Callable[..., Any]:
    """`function`, as one operation when it is called eagerly, and one kernel if it is large.

    It takes only tensors, applies only elementwise operations to them and to Python numbers, and
    returns a tensor or a tuple of them. Each result has the operands' common shape.
    """
    primitive = Composite(function.__name__, function, register=False, at_any_size=at_any_size)
    return lambda *operands: primitive.run_or_compose(operands)
