"""Compiling a rewritten function, which shares the globals and the closure of the original."""

import __future__

import ast
import copy
import sys
import warnings
from itertools import pairwise
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from pullback.capture.loops.syntax.building import PREFIX, RUNTIME, at, define, signature
from pullback.capture.loops.syntax.sources import Definition, NoSource, codes_within, definition_of
from pullback.capture.loops.syntax.statements import rewritten_body
from pullback.capture.origins import CodeTable, note_origin

_NAME = f"{PREFIX}function"

_converted: CodeTable[CodeType | str] = CodeTable()
"""For the code of each function that was met: what it became, or why it has no source."""

_generated: CodeTable[bool] = CodeTable()


def converted(function: FunctionType, runtime: ModuleType) -> FunctionType:
    """`function`, with calls of `runtime` for its syntax. Raises `NoSource`."""
    original = function.__code__
    if _generated.get(original):
        return function
    if (code := _converted.get(original)) is None:
        code = _unobserved(function)
        _converted.put(original, code)
    if isinstance(code, str):
        raise NoSource(code)
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(runtime)
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def _unobserved(function: FunctionType) -> CodeType | str:
    """Converts without the hook of `compile`, which would only make it slow."""
    hook = sys.getprofile()
    try:
        if callable(hook):
            sys.setprofile(None)
        return _compiled(function.__code__, definition_of(function))
    except NoSource as error:
        return str(error)
    finally:
        if callable(hook):
            sys.setprofile(hook)


def _compiled(original: CodeType, source: Definition) -> CodeType | str:
    if isinstance(source, ast.AsyncFunctionDef):
        return "it is asynchronous"
    source = copy.deepcopy(source)
    body = source.body
    if isinstance(body, ast.expr):
        body = [at(body, ast.Return(body))]
    function = at(source, define(_NAME, source.args, body))
    function.body = rewritten_body(function)
    function.args.defaults, function.args.kw_defaults = [], [None] * len(source.args.kwonlyargs)
    inner: Any = function
    if owner := _class_around(original):  # Private names are spelt as they are in that class.
        inner = ast.parse("class C: pass").body[0]
        inner.name, inner.body = f"_{owner}", [function]
    scope = at(source, define(f"{PREFIX}scope", signature(RUNTIME, *original.co_freevars), [inner]))
    module = ast.fix_missing_locations(ast.Module([scope], []))
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # They were shown when it was imported.
        whole = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    code = _named(next(each for each in codes_within(whole) if each.co_name == _NAME), original)
    for each in codes_within(code):
        _generated.put(each, True)
    note_origin(code, original)
    return code


def _class_around(code: CodeType) -> str | None:
    parts = code.co_qualname.split(".")
    pairs = pairwise(parts)
    classes = [name for name, inner in pairs if name.isidentifier() and inner != "<locals>"]
    return classes[-1] if classes else None


def _named(code: CodeType, like: CodeType) -> CodeType:
    """`code`, in which each generated function has the name of the user's function around it."""
    name, title = like.co_name, like.co_qualname
    if not code.co_name.startswith(PREFIX):
        name, title = code.co_name, f"{title}.<locals>.{code.co_name}"
    code = code.replace(co_name=name, co_qualname=title)
    constants = (_named(x, code) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_consts=tuple(constants))
