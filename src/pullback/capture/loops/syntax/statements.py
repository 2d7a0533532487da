"""Rewriting statements, so that each block is a function that the runtime may call or record.

    if x > 0:            def then():
        y = x                nonlocal y
        break                y = x
    z = y                    return frame.leave("break")
                         frame.branch(x > 0, then, None, assigned, live)
                         def rest():
                             nonlocal z
                             z = y
                         frame.proceed(rest, assigned, live)

The runtime reads and sets the variables through their cells. A jump only notes where it leads, and
`proceed` skips what follows it.
"""

import ast
import sys
from collections.abc import Sequence
from itertools import count
from typing import Any

from pullback.capture.loops.syntax import liveness
from pullback.capture.loops.syntax.building import (
    FRAME,
    PREFIX,
    at,
    call,
    define,
    load,
    signature,
    store,
    thunk,
    variables,
)
from pullback.capture.loops.syntax.expressions import OPERATORS, Expressions, pattern_of
from pullback.capture.loops.syntax.liveness import NONE, Exits, Names, assigned, in_scope, jumps_in

Block = list[ast.stmt]

_ITEM = f"{PREFIX}item"


def rewritten_body(function: ast.FunctionDef, outer: Names = NONE) -> Block:
    """The new body of a function, whose tree is used up. `outer` are uncertain free variables."""
    return _Function(function, outer).body()


def _keeps_its_flow(body: Block) -> bool:
    """Whether blocks cannot become functions, so that `if` and `for` must stay Python's own."""
    for node in in_scope(body):
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in (
            "locals",
            "eval",
            "exec",
        ):
            return True
        if isinstance(node, ast.Try | ast.TryStar) and node.finalbody and jumps_in([node]):
            return True
        if isinstance(node, ast.While) and node.orelse and assigned([node.test]):
            return True
    return False


class _Function:
    def __init__(self, node: ast.FunctionDef, outer: Names) -> None:
        self._node, self._numbers = node, count()
        self._globals = liveness.declared(node.body, ast.Global)
        self._nonlocals = liveness.declared(node.body, ast.Nonlocal)
        self._shared = self._globals | self._nonlocals
        self._is_plain = _keeps_its_flow(node.body)
        flow = [x for x in in_scope(node.body) if isinstance(x, ast.If | ast.For | ast.While)]
        # What follows a jump is a branch too.
        uncertain = assigned(node.body if any(jumps_in([x]) for x in flow) else flow) | outer
        first = next((each.arg for each in (*node.args.posonlyargs, *node.args.args)), None)
        self._expressions = Expressions(uncertain, self._shared, first)
        self._visit = self._expressions.visit

    def body(self) -> Block:
        node = self._node
        names, exits = assigned(node.body), Exits(anywhere=liveness.captured(node.body))
        if self._is_plain:
            return [*self._declarations(NONE), *self._block(node.body, NONE, exits)]
        own = names - self._shared - liveness.parameters(node.args)
        bindings = [ast.AnnAssign(store(x), ast.Constant(0), None, 1) for x in sorted(own)]
        whole = [*node.body, at(node.body[-1], ast.Return())]
        function = self._closure(node, self._block(whole, NONE, exits), names, FRAME)
        start = ast.Return(call(_heading(node), "run", load(function.name)))
        return [*bindings, function, at(_heading(node), start)]

    def _declarations(self, names: Names) -> Block:
        found: Block = [ast.Global(sorted(self._globals))] if self._globals else []
        cells = names - self._globals | self._nonlocals
        return found + ([ast.Nonlocal(sorted(cells))] if cells else [])

    def _closure(self, place: ast.AST, body: Block, names: Names, *inputs: str) -> ast.FunctionDef:
        name = f"{PREFIX}block_{next(self._numbers)}"
        statements = [*self._declarations(names), *body] or [ast.Pass()]
        return at(place, define(name, signature(*inputs), statements))

    def _steered(self, place: ast.AST, method: str, *arguments: Any) -> Block:
        """A call of the frame's `method`, after the definitions of the blocks that it is given."""
        blocks: Block = [each for each in arguments if isinstance(each, ast.FunctionDef)]
        given = [load(x.name) if isinstance(x, ast.FunctionDef) else x for x in arguments]
        return [*blocks, at(place, ast.Expr(call(place, method, *given, owner=FRAME)))]

    def _variables(self, names: Names, *live: Names) -> list[ast.expr]:
        own = names - self._shared
        return [variables(own), *(variables(own & each) for each in live)]

    def _block(self, block: Sequence[ast.stmt], live: Names, exits: Exits) -> Block:
        lives = [live | exits.anywhere]
        for statement in reversed(block[1:]):
            lives.append(liveness.live_before([statement], lives[-1], exits))
        rewritten: Block = []
        for position, statement in enumerate(block, 1):
            is_jump = isinstance(statement, ast.Return | ast.Break | ast.Continue)
            may_jump = not self._is_plain and jumps_in([statement])
            rewritten += self._statement(statement, lives.pop(), exits)
            if may_jump and block[position:]:
                return rewritten + ([] if is_jump else self._guarded(block[position:], live, exits))
        return rewritten

    def _guarded(self, block: Sequence[ast.stmt], live: Names, exits: Exits) -> Block:
        """`block`, to be run unless a jump is under way."""
        names = assigned(block)
        rest = self._closure(block[0], self._block(block, live, exits), names)
        cells = self._variables(names, live | exits.anywhere)
        return self._steered(_heading(block[0]), "proceed", rest, *cells)

    def _statement(self, node: ast.stmt, live: Names, exits: Exits) -> Block:
        match node:
            case ast.Assert(test, message):
                error = ast.Call(load("AssertionError"), [message] if message else [], [])
                failure = at(node, ast.Raise(at(node, error)))
                check = at(node, ast.If(test, [at(node, ast.Pass())], [failure]))
                return (
                    self._statement(check, live, exits) if not sys.flags.optimize else [ast.Pass()]
                )
            case ast.If() if not self._is_plain:
                return self._if(node, live, exits)
            case ast.For() | ast.While() if not self._is_plain:
                return self._loop(node, live, exits)
            case ast.Return(value) if not self._is_plain:
                leave = call(node, "leave", "return", value and self._visit(value), owner=FRAME)
                return [at(node, ast.Return(leave))]
            case ast.Break() | ast.Continue() if not self._is_plain:
                leave = call(node, "leave", type(node).__name__.lower(), owner=FRAME)
                return [at(node, ast.Return(leave))]
            case ast.If() | ast.For() | ast.While() | ast.With() | ast.Match():
                return self._compound(node, live, exits)
            case ast.Try() | ast.TryStar():
                return self._try(node, live, exits)
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return [at(node, ast.Pass())]
            case ast.AnnAssign(target, _, value) if value is not None:
                return self._assign(at(node, ast.Assign([target], value)))
            case ast.Assign():
                return self._assign(node)
            case ast.AugAssign():
                return self._augmented(node)
            case ast.Raise(exc, cause) if exc is not None:
                raised = self._expressions.error(exc)
                return [at(node, ast.Raise(raised, cause and self._visit(cause)))]
            case ast.FunctionDef():
                node.body = rewritten_body(node, self._expressions.uncertain)
                node.args.defaults = list(map(self._visit, node.args.defaults))
                node.args.kw_defaults = [x and self._visit(x) for x in node.args.kw_defaults]
                return [node]
            case ast.ClassDef() | ast.AsyncFunctionDef():
                return [node]
        return [self._visit(node)]

    def _if(self, node: ast.If, live: Names, exits: Exits) -> Block:
        names = assigned([*node.body, *node.orelse])
        arms = [
            self._closure(node, self._block(block, live, exits), names) if block else None
            for block in (node.body, node.orelse)
        ]
        test = self._expressions.test(node.test)
        return self._steered(node.test, "branch", test, *arms, *self._variables(names, live))

    def _loop(self, node: ast.For | ast.While, live: Names, exits: Exits) -> Block:
        if isinstance(node, ast.While) and assigned([node.test]):
            check = at(
                node.test, ast.If(node.test, [at(node, ast.Pass())], [at(node, ast.Break())])
            )
            node.test, node.body = at(node.test, ast.Constant(True)), [check, *node.body]
        head = liveness.live_at_head(node, live, exits) | exits.anywhere
        entering = liveness.live_in_step(node, head, live, exits) | exits.anywhere
        ended = liveness.live_before(node.orelse, live, exits) | exits.anywhere
        body, inputs = node.body, []
        if isinstance(node, ast.For):
            place, method, inputs = node.iter, "iterate", [_ITEM]
            body = [at(node.target, ast.Assign([node.target], at(node.target, load(_ITEM)))), *body]
            control = self._expressions.iterable(node.iter)
        else:
            place, method, control = node.test, "repeat", thunk(self._expressions.test(node.test))
        names, may_leave = assigned([*body, *node.orelse]), bool(jumps_in(body) - {ast.Continue})
        statements = self._block(body, head, Exits(live, head, exits.anywhere))
        step = self._closure(node, statements, names, *inputs)
        otherwise = None
        if node.orelse:
            otherwise = self._closure(node, self._block(node.orelse, live, exits), names)
        cells = self._variables(names, entering, head, ended, live)
        return self._steered(place, method, control, step, otherwise, may_leave, *cells)

    def _compound(self, node: Any, live: Names, exits: Exits) -> Block:
        """A statement with blocks that stays Python's own."""
        live |= liveness.read_by(node) if isinstance(node, ast.For | ast.While) else NONE
        if isinstance(node, ast.For):
            node.iter = call(node.iter, "each", self._visit(node.iter), pattern_of(node.target))
            node.target = self._visit(node.target)
        elif isinstance(node, ast.If | ast.While):
            node.test = self._visit(node.test)
        elif isinstance(node, ast.With):
            for item in map(self._visit, node.items):
                item.context_expr = call(item.context_expr, "entering", item.context_expr)
        else:
            node.subject = call(node.subject, "matched", self._visit(node.subject))
            for case in node.cases:
                case.guard = case.guard and self._visit(case.guard)
        for part in getattr(node, "cases", [node]):
            part.body = self._block(part.body, live, exits)
        if getattr(node, "orelse", None):
            node.orelse = self._block(node.orelse, live, exits)
        return [node]

    def _try(self, node: ast.Try | ast.TryStar, live: Names, exits: Exits) -> Block:
        later = live | liveness.read_by(*node.handlers, *node.orelse, *node.finalbody)
        inside = exits._replace(anywhere=exits.anywhere | later)
        may_jump = not self._is_plain and jumps_in(node.body)
        node.body = self._block(node.body, later, inside)
        for handler in node.handlers:
            handler.body = self._block(handler.body, later, inside)
        if node.orelse:
            node.orelse = (self._guarded if may_jump else self._block)(node.orelse, later, inside)
        node.finalbody = self._block(node.finalbody, live, exits)
        return [at(node, ast.Expr(call(_heading(node), "trying"))), node]

    def _assign(self, node: ast.Assign) -> Block:
        value = self._visit(node.value)
        if assigned(node.targets) & self._shared:
            value = call(node, "sharing", value)
        if len(node.targets) > 1 and any(map(pattern_of, node.targets)):
            name = f"{PREFIX}value_{next(self._numbers)}"
            parts = [at(node, ast.Assign([each], at(node, load(name)))) for each in node.targets]
            first = at(node, ast.Assign([store(name)], value))
            return [first, *(line for part in parts for line in self._assign(part))]
        if pattern := pattern_of(node.targets[0]):
            value = call(node, "unpacked", value, pattern)
        return [at(node, ast.Assign(list(map(self._visit, node.targets)), value))]

    def _augmented(self, node: ast.AugAssign) -> Block:
        target, name, value = node.target, OPERATORS[type(node.op)], self._visit(node.value)
        if isinstance(target, ast.Name):
            old = self._visit(at(target, load(target.id)))
            new = call(node, "augmented", name, old, value)
            if target.id in self._shared:
                new = call(node, "sharing", new, load(target.id))
            return [at(node, ast.Assign([target], new))]
        if isinstance(target, ast.Subscript):
            element = call(target, "Element", self._visit(target.value), self._visit(target.slice))
            return [at(node, ast.Expr(call(node, "update", name, element, value)))]
        owner = f"{PREFIX}owner"  # The attribute keeps its syntax, so that `compile` guards it.
        old = self._visit(at(target, ast.Attribute(load(owner), target.attr, ast.Load())))
        new = call(node, "attribute_after", name, load(owner), old, value)
        place = ast.Attribute(call(node, "setting", load(owner), True), target.attr, ast.Store())
        return [
            at(node, ast.Assign([store(owner)], self._visit(target.value))),
            at(node, ast.Assign([at(target, place)], new)),
        ]


def _heading(node: ast.stmt) -> ast.AST:
    """The place where a statement begins, so that a traceback does not quote all of its lines."""
    line, column = node.lineno, node.col_offset
    return ast.Pass(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
