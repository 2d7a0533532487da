"""The instructions that the native runner follows: a header, then each one's kind and fields.

An *operand* is two words, a register and a number to add to it. The first registers hold zero and
the addresses of the call's arrays, so one form serves constants, sizes and pointers.
"""

from pullback.codegen.language import Pointer, Value
from pullback.ir.sizes import OPERATORS

# The header: where in a frame the row and the registers start, and the function that steers.
ROW_AT, REGISTERS_AT, STEER, FIRST = range(4)

ZERO, FRAME, FIRST_ARRAY = range(3)
"""Registers. From `FRAME` on they are numbered like the runner's own arguments."""

FINISH, STOP, LAUNCH = range(3)
"""The runner returns to Python at the first two. Each is one word."""

# A launch's fields. The chunks are an operand, and so is each word of the row.
FUNCTION, MAY_BE_ENDLESS, WORDS, CHUNKS, FIRST_WORD = 1, 2, 3, 4, 6

# Every other instruction has a target, which is a register or a place, and two operands.
TARGET, LEFT, RIGHT, LENGTH = 1, 2, 4, 6

JUMP_IF_ZERO, REPEAT, READ_BYTE, READ_WORD, WRITE_WORD, ADD_MULTIPLE = range(3, 9)
"""`ADD_MULTIPLE` multiplies the right operand's register by its number, and adds the left."""

COMPUTE = {name: kind for kind, name in enumerate(OPERATORS, ADD_MULTIPLE + 1)}

FAILURES = 1 << 16
"""No launch has this many errors."""


def operand(registers: Pointer, field: Pointer) -> Value:
    value: Value = registers[field[0]] + field[1]
    return value
