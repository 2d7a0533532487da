"""A program as text: a line for each step, with the memory that it touches."""

from collections.abc import Sequence
from typing import Any

from pullback.ir.control import Assign, Begin, End, Exit, Read, Reserve, Write
from pullback.ir.views import Buffer, View


class _Names:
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


def _line(step: Any, names: _Names) -> str:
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
    lines, names, depth = ["program:"], _Names(), 1
    for step in steps:
        if not isinstance(step, End):
            lines.append("  " * depth + _line(step, names))
        depth += isinstance(step, Begin) - isinstance(step, End)
    return "\n".join(lines)
