"""A fused group of elementwise operations, as plain data that any kernel can be specialised on."""

from typing import NamedTuple

from pullback.ir.dtypes import DType


class Instruction(NamedTuple):
    """An elementwise primitive by name, its result's dtype, and the registers that it reads."""

    name: str
    dtype: DType
    operands: tuple[int, ...]


class Formula(NamedTuple):
    """A straight-line program. Registers count through the inputs, and then the instructions."""

    inputs: tuple[DType, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    @property
    def dtypes(self) -> list[DType]:
        """The dtype of every register."""
        return [*self.inputs, *(instruction.dtype for instruction in self.instructions)]

    def dtype_of(self, register: int) -> DType:
        if register < len(self.inputs):
            return self.inputs[register]
        return self.instructions[register - len(self.inputs)].dtype


def single(name: str, inputs: tuple[DType, ...], dtype: DType) -> Formula:
    """The formula that applies one primitive to its inputs."""
    count = len(inputs)
    return Formula(inputs, (Instruction(name, dtype, tuple(range(count))),), (count,))
