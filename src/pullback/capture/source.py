"""A Python function under construction. Values enter it by name, never as text."""

from collections.abc import Callable
from typing import Any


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
            self._names[id(value)] = f"c{len(self._names)}"
            self.globals[self._names[id(value)]] = value
        return self._names[id(value)]

    def add(self, line: str) -> None:
        self.lines.append(line)

    def let(self, expression: str) -> str:
        """A new local variable that holds `expression`."""
        self._locals += 1
        self.add(f"v{self._locals} = {expression}")
        return f"v{self._locals}"

    def define(self, parameters: str, title: str) -> Callable[..., Any]:
        text = "\n ".join([f"def run({parameters}):", *self.lines])
        exec(compile(text, f"<{title}>", "exec"), self.globals)
        function: Callable[..., Any] = self.globals.pop("run")
        return function
