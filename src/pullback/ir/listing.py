"""Programs and nests as text: a line for each step or value, with the memory that it touches."""

from collections.abc import Sequence
from typing import Any

from pullback.ir.control import Assign, Begin, End, Exit, Read, Reserve, Write
from pullback.ir.nest import Checked, Fold, Load, Nest, Position
from pullback.ir.views import Buffer, View


class Names:
    """Arguments are named by their positions, and other buffers in the order that they appear."""

    def __init__(self) -> None:
        self._numbers: dict[Buffer, int] = {}

    def buffer(self, buffer: Buffer) -> str:
        if buffer.position is not None:
            return f"arg{buffer.position}"
        number = self._numbers.setdefault(buffer, len(self._numbers))
        return f"{'scratch' if buffer.data is None else 'constant'}{number}"

    def view(self, view: View) -> str:
        offset = "" if view.offset == 0 else f"+{view.offset}"
        strides = "" if view.is_contiguous else f" by {list(view.strides)}"
        return f"{self.buffer(view.buffer)}{offset}: {view.dtype}{list(view.shape)}{strides}"


def _line(step: Any, names: Names) -> str:
    match step:
        case Begin(title=title):
            return f"{title}:"
        case Exit(unless=unless):
            return f"leave unless {unless}"
        case Assign(register=register, value=value):
            return f"{register} = {value}"
        case Read(register=register, source=source):
            return f"{register} = read({names.view(source)})"
        case Write(target=target, value=value):
            return f"write({names.view(target)}, {value})"
        case Reserve(buffer=buffer, nbytes=nbytes):
            return f"reserve({names.buffer(buffer)}, {nbytes} bytes)"
    return f"{step.name}({', '.join(map(names.view, dict.fromkeys(step.views)))})"


def listing(steps: Sequence[Any]) -> str:
    lines, names, depth = ["program:"], Names(), 1
    for step in steps:
        if not isinstance(step, End):
            lines.append("  " * depth + _line(step, names))
        depth += isinstance(step, Begin) - isinstance(step, End)
    return "\n".join(lines)


def nest_lines(nest: Nest, names: Names) -> list[str]:
    """A line for each value and each store. Loop `n` counts `in`, and register `n` is `rn`."""

    def sum_of(offset: Any, strides: Sequence[int], terms: Sequence[tuple[int, int]]) -> str:
        parts = [f"{stride} * i{axis}" for axis, stride in enumerate(strides) if stride]
        parts += [f"{factor} * r{register}" for register, factor in terms]
        parts = [part.removeprefix("1 * ") for part in parts]
        return " + ".join(parts if parts and offset == 0 else [*parts, str(offset)])

    def element(view: View, terms: Sequence[tuple[int, int]]) -> str:
        offset = view.offset // view.dtype.itemsize
        return f"{names.buffer(view.buffer)}[{sum_of(offset, view.strides, terms)}]"

    lines = [f"for {', '.join(f'i{axis} < {size}' for axis, size in enumerate(nest.shape))}:"]
    for register, value in enumerate(nest.values):
        operands = ", ".join(f"r{at}" for at in value.operands)
        if isinstance(value, Load):
            text = element(value.view, value.terms) + "".join(f" if r{at}" for at in value.guards)
        elif isinstance(value, Position):
            text = sum_of(value.offset, value.strides, value.terms) + " < 0" * value.is_test
        elif isinstance(value, Fold):
            text = f"{'running' if value.is_running else 'row'}_{value.kind}({operands})"
        elif isinstance(value, Checked):
            text = f"checked({operands}, {value.size})"
        else:
            text = f"{value.name}({operands})"
        lines.append(f"  r{register} = {text}")
    for store in nest.stores:
        sign = {None: "=", "sum": "+=", "prod": "*="}.get(store.combine, f"{store.combine}=")
        note = ", once in a row" * store.per_row
        lines.append(f"  {element(store.view, store.terms)} {sign} r{store.value}{note}")
    return lines
