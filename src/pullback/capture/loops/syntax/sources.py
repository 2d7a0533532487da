"""Finding the syntax tree of a function, and making sure that it is the code that runs."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_WITH_VALUES = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hasconst}
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "UNARY_", "POP_JUMP", "FOR_ITER")


class NoSource(Exception):
    """A function's source cannot be had. The message says why."""


def definition_of(function: FunctionType) -> Definition:
    """The `def` or the `lambda` that made `function`. It is shared, so do not change it."""
    code = function.__code__
    try:
        return _definition(
            code, "".join(linecache.getlines(code.co_filename, function.__globals__))
        )
    except NoSource:
        linecache.checkcache(code.co_filename)  # The module may have been edited and loaded again.
        return _definition(
            code, "".join(linecache.getlines(code.co_filename, function.__globals__))
        )


def _definition(code: CodeType, text: str) -> Definition:
    if not text:
        raise NoSource(f"its source is not at hand, since {code.co_filename} cannot be read")
    changed = NoSource(f"its source in {code.co_filename} has changed since it was loaded")
    try:
        definitions, codes = _parsed(text)
    except (SyntaxError, ValueError):
        raise changed from None
    place = code.co_name, code.co_firstlineno
    found = definitions.get(place, [])
    if len(found) > 1:
        found = [each for each in found if _spans(each, code)]
    is_rewritten = "@pytest_ar" in code.co_names  # pytest compiles its own `assert`.
    if not found or not (is_rewritten or _meaning(code) in map(_meaning, codes.get(place, ()))):
        raise changed
    return found[-1]  # Of nested lambdas, the innermost.


@lru_cache(16)
def _parsed(text: str) -> tuple[dict[Any, list[Definition]], dict[Any, list[CodeType]]]:
    """A file's definitions and their code, by name and first line."""
    with warnings.catch_warnings(action="ignore"):  # They were shown when it was imported.
        tree = ast.parse(text)
        module = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    definitions: dict[Any, list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            definitions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(each.lineno for each in (node, *node.decorator_list))
            definitions.setdefault((node.name, first), []).append(node)
    codes: dict[Any, list[CodeType]] = {}
    for code in codes_within(module):
        codes.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return definitions, codes


def codes_within(code: CodeType) -> Iterator[CodeType]:
    """`code`, and all that it defines at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_within(constant)


def _spans(node: Definition, code: CodeType) -> bool:
    """Whether the instructions of `code` lie in the body of this lambda, one of several."""
    body: Any = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places: list[Any] = [
        step.positions
        for step in dis.get_instructions(code)
        if step.opname not in ("RESUME", "RETURN_VALUE") and step.positions
        if step.positions.end_col_offset
    ]
    return bool(places) and all(
        start <= (each.lineno, each.col_offset) and (each.end_lineno, each.end_col_offset) <= end
        for each in places
    )


def _meaning(code: CodeType) -> list[Any]:
    """The names, constants and operators in order, which are the same in a file and in a cell."""
    found: list[Any] = [code.co_varnames]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            found.append(_meaning(step.argval))
        elif step.opcode in _WITH_VALUES:
            value = step.argval
            found.append(value if isinstance(value, frozenset) else repr(value))
        elif step.opname.startswith(_OPERATORS):
            found.append((step.opname, step.arg if step.opname.endswith("_OP") else None))
        elif "BACKWARD" in step.opname or step.opname == "RETURN_VALUE":
            found.append(step.opname)
    return found
