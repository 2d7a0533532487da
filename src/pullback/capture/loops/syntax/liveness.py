"""Which variables statements set, and which are *live*: may be read before they are set again."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Names: TypeAlias = frozenset[str]

NONE: Names = frozenset()
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
LOOPS = (ast.For, ast.While)


class Exits(NamedTuple):
    """What is live where a `break`, a `continue` and an exception lead."""

    after_break: Names = NONE
    after_continue: Names = NONE
    anywhere: Names = NONE


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and those within them, but not the insides of functions and classes."""
    waiting = list(nodes)
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, ast.comprehension):
            waiting += [node.iter, *node.ifs]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            waiting += ast.iter_child_nodes(node)


def assigned(nodes: Iterable[ast.AST]) -> Names:
    """The variables that may be set or deleted."""
    return frozenset(name for node in in_scope(nodes) if (name := _bound_by(node)))


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node.name
    if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
        return node.name
    return node.rest if isinstance(node, ast.MatchMapping) else None


def read_by(*nodes: ast.AST | None) -> Names:
    """The variables that may be read. Deleting one counts, since it must be set."""
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            found.update([] if isinstance(node.ctx, ast.Store) else [node.id])
        elif node is not None:
            found |= read_by(*ast.iter_child_nodes(node)) - _own_variables(node)
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                found.add(node.target.id)
    return frozenset(found)


def _own_variables(node: ast.AST) -> Names:
    """The variables of a function or a comprehension, unless they also mean outer ones in it."""
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return assigned(each.target for each in node.generators) - read_by(node.generators[0].iter)
    if not isinstance(node, FUNCTIONS):
        return NONE
    body = node.body if isinstance(node.body, list) else [node.body]
    outside = read_by(node.args, *getattr(node, "decorator_list", ()))
    return (parameters(node.args) | assigned(body)) - declared(body, ast.Nonlocal) - outside


def parameters(arguments: ast.arguments) -> Names:
    return frozenset(x.arg for x in ast.iter_child_nodes(arguments) if isinstance(x, ast.arg))


def declared(body: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    return frozenset(name for x in in_scope(body) if isinstance(x, kind) for name in x.names)


def captured(body: Iterable[ast.AST]) -> Names:
    """The variables that inner functions and generators read, which they may do at any time."""
    later = (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp)
    nodes = list(in_scope(body))
    consumed = {
        node.args[0]
        for node in nodes
        if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.GeneratorExp)
        if getattr(node.func, "id", "") in ("sum", "min", "max", "any", "all", "list", "tuple")
    }
    return read_by(*(node for node in nodes if isinstance(node, later) and node not in consumed))


def jumps_in(nodes: Iterable[ast.AST]) -> set[type]:
    """Which of `return`, `break` and `continue` may leave these statements."""
    found: set[type] = set()
    for node in nodes:
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            found.add(type(node))
        elif isinstance(node, LOOPS):
            found |= jumps_in(node.body) & {ast.Return} | jumps_in(node.orelse)
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            found |= jumps_in(ast.iter_child_nodes(node))
    return found


def live_before(block: Sequence[ast.stmt], live: Names, exits: Exits) -> Names:
    """What is live before `block`, given what is `live` after it."""
    for statement in reversed(block):
        live = _live_before(statement, live, exits) | exits.anywhere
    return live


def live_at_head(loop: ast.For | ast.While, live: Names, exits: Exits) -> Names:
    """What is live where a loop decides whether to take another step."""
    in_step = live_in_step(loop, NONE, live, exits)
    if isinstance(loop, ast.For):
        return in_step | live_before(loop.orelse, live, exits)
    if isinstance(loop.test, ast.Constant) and loop.test.value:
        return in_step
    return in_step | read_by(loop.test) | live_before(loop.orelse, live, exits)


def live_in_step(loop: ast.For | ast.While, head: Names, after: Names, exits: Exits) -> Names:
    """What is live as a step begins."""
    live = live_before(loop.body, head, Exits(after, head, exits.anywhere))
    return (
        live - assigned([loop.target]) | read_by(loop.target) if isinstance(loop, ast.For) else live
    )


def _always_assigned(test: ast.expr) -> Names:
    """What a test sets with `:=` before it could stop short."""
    match test:
        case ast.NamedExpr(target):
            return assigned([target])
        case ast.Compare(first) | ast.BoolOp(_, [first, *_]) | ast.UnaryOp(_, first):
            return _always_assigned(first)
    return NONE


def _live_before(node: ast.stmt, live: Names, exits: Exits) -> Names:
    match node:
        case ast.Break():
            return exits.after_break
        case ast.Continue():
            return exits.after_continue
        case ast.Return() | ast.Raise():
            return read_by(node)
        case ast.If(test, body, orelse):
            later = live_before(body, live, exits) | live_before(orelse, live, exits)
            return read_by(test) | later - _always_assigned(test)
        case ast.For():
            return read_by(node.iter) | live_at_head(node, live, exits)
        case ast.While():
            return live_at_head(node, live, exits)
        case ast.With(items, body):
            return read_by(*items) | live_before(body, live, exits) - assigned(items)
        case ast.Assign(targets):
            return read_by(node) | live - assigned(targets)
        case ast.AnnAssign(target, _, value) if value is not None:
            return read_by(target, value) | live - assigned([target])
        case ast.FunctionDef() | ast.Import() | ast.ImportFrom():
            return read_by(node) | live - assigned([node])
    return (
        read_by(node)
        | live
        | (exits.after_break | exits.after_continue if jumps_in([node]) else NONE)
    )
