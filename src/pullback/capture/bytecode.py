"""What a piece of Python code may read, from its bytecode."""

import dis
import sys
from functools import lru_cache
from types import CodeType
from typing import NamedTuple, TypeAlias

_IGNORED = ("PUSH_NULL", "PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOP")
_OPERATORS = ("BINARY_", "UNARY_", "BUILD_", "COMPARE_", "FORMAT_", "CONVERT_")
_NAME_ARGUMENTS = {
    "__getattribute__": slice(-1, None),
    "__setattr__": slice(-2, -1),
    "methodcaller": slice(1),
    "attrgetter": slice(None),
}
"""Which arguments name attributes, for the callables that a profile hook is not told of."""


class Path(NamedTuple):
    """A variable and the attributes taken from it: `self.config.width` has three names."""

    names: tuple[str, ...]
    is_global: bool = False
    is_method: bool = False
    """Whether the last attribute is taken only to be called."""


Operand: TypeAlias = Path | str | None
"""A path, a string literal, or None for any other expression."""


class Reads:
    """Follows the stack through straight-line code, and forgets it at any other instruction."""

    def __init__(self, code: CodeType) -> None:
        self.globals: list[Path] = []
        self.passed: list[Path] = []
        """Those `globals` that are not called where they stand."""
        self.attributes: set[tuple[str, bool]] = set()
        """The attributes in no path of `globals`, and whether each is only called."""
        self.imports: list[str] = []
        self.calls: dict[int, list[Operand]] = {}
        """The arguments of the call at each offset."""
        self.lookups: list[tuple[Operand, Operand]] = []
        """Objects and names, for attributes that are looked up with no call to observe."""
        self.shown: list[Operand] = []
        """What is compared or turned into text."""
        self._stack: list[Operand] = []
        steps = list(dis.get_instructions(code))
        self.own = {step.argval for step in steps if step.opname == "STORE_NAME"}
        """What a class body or an `exec` assigns. It may still read a global of that name first."""
        self.imports_all = any("IMPORT_STAR" in step.opname + step.argrepr for step in steps)
        stores = [step.argval for step in steps if step.opname.startswith("STORE_")]
        self._stored = {name for x in stores for name in (x if type(x) is tuple else [x])}
        self.catches = code.co_name == "__exit__"
        """Whether it may go on after an exception."""
        # `lookups` are made when a frame begins and ends, which misses the values of a loop.
        loops = [range(step.argval, step.offset) for step in steps if "BACKWARD" in step.opname]
        past: list[dis.Instruction] = []
        for step in steps:
            if step.is_jump_target:
                self._stack = []
            if step.opname not in _IGNORED:
                self._is_in_loop = any(step.offset in loop for loop in loops)
                self._follow(step, past)
                past.append(step)

    def _look_up(self, owner: Operand, name: Operand) -> None:
        roots = {x.names[0] for x in (owner, name) if isinstance(x, Path)}
        varies = self._is_in_loop and not roots.isdisjoint(self._stored)
        self.lookups.append((None, None) if varies else (owner, name))

    def _pop(self, count: int) -> list[Operand]:
        return [self._stack.pop() if self._stack else None for _ in range(count)][::-1]

    def _follow(self, step: dis.Instruction, past: list[dis.Instruction]) -> None:
        kind, value = step.opname, step.argval
        if past and past[-1].opname == "PUSH_EXC_INFO" and kind != "WITH_EXCEPT_START":
            self.catches = True
        if kind.startswith(("LOAD_FAST", "LOAD_DEREF")):
            self._stack += [Path((name,)) for name in (value if type(value) is tuple else [value])]
        elif kind in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self._stack.append(value if type(value) is str else None)
        elif kind == "LOAD_GLOBAL":
            self._stack.append(self._global(value))
        elif kind in ("LOAD_ATTR", "LOAD_METHOD"):
            is_flagged = sys.version_info >= (3, 12) and bool((step.arg or 0) & 1)
            self._take_attribute(value, is_flagged or kind == "LOAD_METHOD")
        elif kind in ("CALL", "CALL_KW"):
            self._pop(kind == "CALL_KW")
            self._call(step.offset, *self._pop(value + 1))
        elif kind.startswith(_OPERATORS):
            operands = self._pop(1 - dis.stack_effect(step.opcode, step.arg))
            if not kind.startswith(("BINARY_", "BUILD_")) or step.argrepr == "%":
                self.shown += operands
            self._stack.append(None)
        else:
            self._stack = []
            if kind == "LOAD_SUPER_ATTR":
                self._take_attribute(value, bool((step.arg or 0) & 1))
            elif kind == "IMPORT_NAME":
                self.imports.append("." * past[-2].argval + value)
            elif kind == "MATCH_CLASS":
                self.attributes |= {(name, False) for name in (*past[-1].argval, "__match_args__")}
            elif kind.endswith(("_GLOBAL", "_NAME", "_GLOBALS")):
                self._global(value)
            elif step.opcode in dis.hasname:
                self.attributes.add((value, False))

    def _global(self, name: str) -> Path:
        self.globals.append(Path((name,), is_global=True))
        self.passed.append(self.globals[-1])
        return self.globals[-1]

    def _take_attribute(self, name: str, is_method: bool) -> None:
        [owner] = self._pop(1)
        if name == "__dict__":
            self._look_up(owner, None)
        start = owner if isinstance(owner, Path) else Path(("",))
        path = Path((*start.names, name), start.is_global, is_method)
        self._stack.append(path)
        if path.is_global:
            self.globals[-1] = self.passed[-1] = path
        else:
            self.attributes.add((name, is_method))

    def _call(self, offset: int, callee: Operand, *arguments: Operand) -> None:
        self.calls[offset] = list(arguments)
        self._stack.append(None)
        if isinstance(callee, Path):
            if callee.is_global:
                self.passed.remove(callee)
            names = arguments[_NAME_ARGUMENTS.get(callee.names[-1], slice(0))]
            for name in names:
                self._look_up(None, name)
            if callee.names[-1] in ("str", "repr", "format"):
                self.shown += arguments


reads_of = lru_cache(4096)(Reads)


def nested_in(code: CodeType) -> list[CodeType]:
    """The functions, classes and generators that `code` itself defines."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]
