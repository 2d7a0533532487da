"""The native code for the instructions between launches. Only programs that have any compile it."""

from pullback.backends.cpu import frame
from pullback.backends.cpu.runtime import table
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.targets import Target
from pullback.ir.dtypes import int64, uint8


def _computed(k: Builder, name: str, left: Value, right: Value) -> Value:
    match name:
        case "//":
            return left // right - (left % right < 0).to(int64)
        case "%":
            return left % right + k.select(left % right < 0, right, 0)
        case "min":
            return k.smaller(left, right)
        case "max":
            return k.larger(left, right)
        case "<" | "==":
            return k.compare(name, left, right).to(int64)
    return k.binary(name, left, right)


def source(target: Target) -> str:
    """`steer(table, place, frame, registers)`: the place of the next launch or stop."""
    k = Builder(target)
    code, own, registers = (Pointer(k, name, int64) for name in ("%code", "%frame", "%registers"))
    start = Value(k, "%start", int64)
    place = k.variable(start)
    with k.repeat_while(lambda: code[place.value] > table.LAUNCH):
        step = code + place.value
        kind, goal = step[0], step[table.TARGET]
        left, right = (table.operand(registers, step + at) for at in (table.LEFT, table.RIGHT))
        place.value += table.LENGTH
        with k.when(kind == table.ADD_MULTIPLE):
            registers[goal] = left + registers[step[table.RIGHT]] * step[table.RIGHT + 1]
        for name, number in table.COMPUTE.items():
            with k.when(kind == number):
                registers[goal] = _computed(k, name, left, right)
        with k.when(kind == table.READ_BYTE):
            registers[goal] = k.pointer(left, uint8)[0].to(int64)
        with k.when(kind == table.READ_WORD):
            registers[goal] = k.pointer(left, int64)[0]
        with k.when(kind == table.WRITE_WORD):
            k.pointer(left, int64)[0] = right
        with k.when((kind == table.JUMP_IF_ZERO) & (left == 0)):
            place.value = goal
        with k.when(kind == table.REPEAT):
            place.value = goal
            with k.when(frame.is_interrupted(k, own, k.pointer(own[frame.WORKSPACE], uint8))):
                k.leave(goal)
    k.leave(place.value)
    return k.module([code, start, own, registers])
