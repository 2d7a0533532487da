"""A Python function under construction. Values enter it by name, never as text."""

import linecache
import marshal
import sys
import weakref
from collections.abc import Callable
from itertools import count
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from pullback.backends import disk_cache

_numbers = count(1)


class Source:
    """Lines of one function's body, and the globals that they use."""

    def __init__(self, **names: Any) -> None:
        self.globals: dict[str, Any] = names
        self.lines: list[str] = []
        self._names: dict[int, str] = {}
        self._locals = 0

    def name(self, value: Any) -> str:
        """The name by which the function sees `value`."""
        if value is None or isinstance(value, bool):
            return repr(value)
        if id(value) not in self._names:
            self._names[id(value)] = f"{_hint(value)}_{len(self._names)}"
            self.globals[self._names[id(value)]] = value
        return self._names[id(value)]

    def add(self, line: str) -> None:
        self.lines.append(line)

    def catch(self, start: int, errors: Any, result: str) -> None:
        """Makes the function return `result` if the lines from `start` on raise one of `errors`."""
        self.lines[start:] = ["try:", *(f" {line}" for line in self.lines[start:])]
        self.add(f"except {self.name(errors)}: return {result}")

    def let(self, expression: str) -> str:
        """A new local variable that holds `expression`."""
        self._locals += 1
        self.add(f"v{self._locals} = {expression}")
        return f"v{self._locals}"

    def define(self, parameters: str, title: str) -> Callable[..., Any]:
        """The function. Tracebacks and profilers show its lines, for as long as it lives."""
        lines = [f"def run({parameters}):\n", *(f"    {line}\n" for line in self.lines)]
        path = f"<{title}, number {next(_numbers)}>"
        exec(_moved_to(path, _bytecode("".join(lines))), self.globals)
        function: Callable[..., Any] = self.globals.pop("run")
        linecache.cache[path] = (sum(map(len, lines)), None, lines, path)
        weakref.finalize(function, linecache.cache.pop, path, None)
        return function


def _bytecode(text: str) -> CodeType:
    """Compiling a model's guards takes longer than loading its kernels, so they share the cache."""
    key = disk_cache.key_of(text, sys.version)
    if (stored := disk_cache.read(key)) is None:
        stored = marshal.dumps(compile(text, "", "exec"))
        disk_cache.write(key, stored)
    code: CodeType = marshal.loads(stored)
    return code


def _moved_to(path: str, code: CodeType) -> CodeType:
    constants = [_moved_to(path, x) if isinstance(x, CodeType) else x for x in code.co_consts]
    return code.replace(co_filename=path, co_consts=tuple(constants))


def _hint(value: Any) -> str:
    """A word for readers of the source: the name of a function or class, or else of its type."""
    is_named = issubclass(type(value), type | FunctionType | BuiltinFunctionType)
    word = (value if is_named else type(value)).__name__.strip("_")
    return word if word.isascii() and word.isidentifier() else "value"
