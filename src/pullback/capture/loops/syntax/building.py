"""Making pieces of syntax. Each takes the place in the source of what it stands for."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

Syntax = TypeVar("Syntax", bound=ast.AST)

PREFIX = "_pb_"
"""Every name that is generated begins so."""

RUNTIME, FRAME = f"{PREFIX}runtime", f"{PREFIX}frame"


def at(place: ast.AST, node: Syntax) -> Syntax:
    return ast.copy_location(node, place)


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def call(place: ast.AST, name: str, *arguments: Any, owner: str = RUNTIME) -> ast.expr:
    """A call of a function of the runtime. Arguments that are not syntax are constants."""
    given = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    # Python reports a method's call at the line where the attribute ends.
    function = ast.Attribute(load(owner), name, ast.Load(), **_start_of(place))
    return at(place, ast.Call(function, given, []))


def _start_of(place: Any) -> dict[str, Any]:
    line, column = place.lineno, place.col_offset
    return {"lineno": line, "end_lineno": line, "col_offset": column, "end_col_offset": column}


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(value: ast.expr) -> ast.expr:
    return ast.Lambda(signature(), value)


def variables(names: Iterable[str]) -> ast.expr:
    """A function that is never called. Its closure holds the cells of these variables."""
    return thunk(ast.Tuple([load(name) for name in sorted(names)], ast.Load()))


def define(name: str, arguments: ast.arguments, body: Sequence[ast.stmt]) -> ast.FunctionDef:
    template: Any = ast.parse("def f(): pass").body[0]  # Its fields vary with Python's version.
    fields: dict[str, Any] = dict(ast.iter_fields(template)) | {
        "name": name,
        "args": arguments,
        "body": [*body],
    }
    return ast.FunctionDef(**fields)
