"""The names that a piece of Python code uses, read from its bytecode."""

import dis
import re
import sys
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_FIELD_OF_FORMAT = re.compile(r"\.(\w+)(?=[^{}]*\})")

REFLECTION = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "__getattr__"}
"""Names through which code may read attributes that it does not name."""

_LONGEST_GETATTR = 16
_LOADS = (
    "LOAD_FAST",
    "LOAD_FAST_BORROW",
    "LOAD_DEREF",
    "LOAD_GLOBAL",
    "LOAD_CONST",
    "LOAD_SMALL_INT",
)


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    """Any string in the code may name one."""
    methods: frozenset[str]
    """Attributes that are looked up only to be called."""
    modules: frozenset[str]
    """What it imports. A relative name starts with dots."""
    reflection: frozenset[str]
    """What it uses of `REFLECTION`."""


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info < (3, 12):
        return instruction.opname == "LOAD_METHOD"
    return instruction.opname == "LOAD_ATTR" and bool((instruction.arg or 0) & 1)


def _spells_out_name(following: list[dis.Instruction]) -> bool:
    """Whether the instructions after a `getattr` call it with a literal: `(config, "width", 8)`."""
    arguments: list[dis.Instruction] = []
    for instruction in following:
        if instruction.opname in _LOADS:
            arguments.append(instruction)
        elif instruction.opname == "LOAD_ATTR" and arguments:
            arguments[-1] = instruction
        elif instruction.opname != "EXTENDED_ARG":
            is_call = instruction.opname in ("PRECALL", "CALL")
            is_whole = is_call and instruction.arg == len(arguments) >= 2
            return is_whole and arguments[1].opname == "LOAD_CONST"
    return False


@lru_cache(4096)
def names_in(code: CodeType) -> Names:
    """The names in `code`, and in the functions and classes that it defines."""
    found = [set[str]() for _ in Names._fields]
    globals_, attributes, methods, modules, reflection = found
    before: list[Any] = [None, None]
    instructions = list(dis.get_instructions(code))
    for at, instruction in enumerate(instructions, 1):
        opname, name = instruction.opname, instruction.argval
        if instruction.opcode in dis.hasname and name in REFLECTION:
            is_getattr = (opname, name) == ("LOAD_GLOBAL", "getattr")
            if not (is_getattr and _spells_out_name(instructions[at : at + _LONGEST_GETATTR])):
                reflection.add(name)
        if opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"):
            globals_.add(name)
        elif opname == "IMPORT_NAME":
            modules.add("." * before[0] + name)  # The level is loaded two instructions earlier.
        elif opname == "MATCH_CLASS":
            reflection.add("getattr")  # A class pattern reads attributes that it need not name.
        elif instruction.opcode in dis.hasname:
            (methods if _loads_method(instruction) else attributes).add(name)
        if opname != "EXTENDED_ARG":
            before = [before[1], name]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for outer, inner in zip(found, names_in(constant), strict=True):
                outer.update(inner)
        elif isinstance(constant, str):
            is_name = constant.isidentifier()
            attributes.update([constant] if is_name else _FIELD_OF_FORMAT.findall(constant))
            if constant == "__dict__":
                reflection.add(constant)
    return Names(*map(frozenset, found))


@lru_cache(4096)
def all_names_in(code: CodeType) -> frozenset[str]:
    """`names_in` as one set, and without strings, which is much quicker to find."""
    inner = [all_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(code.co_names).union(*inner)
