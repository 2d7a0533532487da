"""What each elementwise primitive computes for one element, for any `Arithmetic` to emit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pullback.codegen.formulas import casts, real_numbers
from pullback.codegen.language import Arithmetic, Value
from pullback.ir.dtypes import COMPLEX, HALF, DType
from pullback.ir.failures import Unsupported
from pullback.ir.formula import Formula, Instruction

_COSTS = {"divide": 2, "chain_divide": 2, "sqrt": 2, "floor_divide": 8, "remainder": 8}
_COSTS |= dict.fromkeys(real_numbers.TRANSCENDENTAL, 8)
_CIRCULAR = ("sin", "cos")
_EXACT = frozenset({"copy", "negative", "abs", "sign", "copysign", "maximum", "minimum", "where"})
"""These need no rounding: a dtype that holds their operands holds their results."""


def find(name: str, operands: Sequence[DType]) -> Callable[..., Any]:
    """The formula `(k, *values)` of a primitive on operands of these dtypes."""
    formulas = real_numbers.FORMULAS
    if any(dtype in COMPLEX for dtype in operands):
        from pullback.codegen.formulas import complex_numbers

        formulas = complex_numbers.FORMULAS
    if name not in formulas:
        raise Unsupported(f"{name} has no formula for {', '.join(map(str, operands))}")
    return formulas[name]


def check(formula: Formula) -> None:
    """Raises `Unsupported` unless every instruction can be emitted."""
    for name, _, operands in formula.instructions:
        if name != "cast":
            find(name, [formula.dtype_of(register) for register in operands])


def cost(formula: Formula) -> int:
    """Roughly the work for one element, in units of loading, adding and storing one."""
    return 1 + sum(_COSTS.get(instruction.name, 0) for instruction in formula.instructions)


def instruction_cost(name: str) -> int:
    """Roughly the work of one instruction, in additions."""
    return 1 + 2 * _COSTS.get(name, 0)


def is_cheap(formula: Formula) -> bool:
    """Whether the formula is so short that a loop around it gains from being unrolled."""
    return len(formula.instructions) <= 4 and cost(formula) <= 3


def _emit(k: Arithmetic, instruction: Instruction, operands: list[Any]) -> Any:
    name, dtype, _ = instruction
    if name == "nextafter":
        return real_numbers.nextafter(k, operands[0], operands[1], dtype)
    return find(name, [operand.dtype for operand in operands])(k, *operands)


def evaluate(k: Arithmetic, formula: Formula, inputs: Sequence[Any]) -> list[Any]:
    """Emits a formula, and returns its outputs."""
    registers = dict(enumerate(inputs))
    run(k, dict(enumerate(formula.instructions, len(inputs))), registers)
    return [registers[at] for at in formula.outputs]


def run(k: Arithmetic, instructions: Mapping[int, Instruction], registers: dict[int, Any]) -> None:
    """Emits instructions into their registers, rounding after each as separate kernels would."""
    from pullback.codegen.formulas.trigonometry import circular

    wanted = {(name, operands) for name, _, operands in instructions.values()}
    # A sine and the cosine in its derivative share most of their work.
    waves: dict[tuple[int, ...], list[Value]] = {}
    for register, instruction in instructions.items():
        name, dtype, places = instruction
        operands = [registers[at] for at in places]
        if name == "cast":
            registers[register] = casts.cast(k, operands[0], dtype)
            continue
        is_wave = name in _CIRCULAR and dtype not in COMPLEX
        if is_wave and all((each, places) in wanted for each in _CIRCULAR):
            if places not in waves:
                waves[places] = circular(k, operands[0], _CIRCULAR)
            result = waves[places][_CIRCULAR.index(name)]
        else:
            result = _emit(k, instruction, operands)
        is_rounded = dtype in HALF and name not in _EXACT
        registers[register] = k.round_to_half(result, dtype) if is_rounded else result
