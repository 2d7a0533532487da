"""Rewriting expressions, so that each operator, subscript and call goes through the runtime.

`a[i] * 2` becomes `binary("mul", item(a, i), 2)`. A call stays in the user's frame, as
`callee(f)(x)`, where `compile` sees it, and attributes keep their syntax for the same reason.
"""

import ast
from typing import Any

from pullback.capture.loops.syntax.building import at, call, load, signature, thunk
from pullback.capture.loops.syntax.liveness import Names, in_scope

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Mod: "mod",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitXor: "xor",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Is: "is_",
    ast.IsNot: "is_not",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
"""Their names in the module `operator`, where it has them."""

VIEW_ATTRIBUTES = ("T", "mT", "real", "imag", "flat")
_LOOKUPS = ("getattr", "hasattr", "vars", "dir", "globals", "locals", "eval", "exec", "super")
_ITERATORS = ("range", "enumerate", "zip", "reversed", "product", "ndindex")


def _can_wait(*nodes: ast.AST) -> bool:
    """Whether these expressions mean the same inside a lambda."""
    bound = ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await
    return not any(isinstance(node, bound) for node in in_scope(nodes))


class Expressions(ast.NodeTransformer):
    """Changes the trees that it visits.

    `uncertain` are the variables that a loop or a branch sets, `shared` those that are declared
    `global` or `nonlocal`, and `first` is the parameter that `super()` would take.
    """

    def __init__(self, uncertain: Names, shared: Names, first: str | None) -> None:
        self.uncertain, self._shared, self._first = uncertain, shared, first

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters, so that its operands need not be alike."""
        if isinstance(node, ast.BoolOp) and _can_wait(*node.values[1:]):
            return self._short_circuit(node, [self.test(value) for value in node.values])
        return call(node, "truth", self.visit(node))

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a `for` runs over. A `range` or its like that is made there may be recorded."""
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            if name in _ITERATORS:
                function = call(node, "iterator", self.visit(node.func))
                keywords = [self.visit(each) for each in node.keywords]
                return at(node, ast.Call(function, list(map(self.iterable, node.args)), keywords))
        rewritten: ast.expr = self.visit(node)
        return rewritten

    def error(self, node: ast.expr) -> ast.expr:
        """An exception to raise. A message that shows a staged value appears as its source."""
        sources = list(map(ast.unparse, node.args)) if isinstance(node, ast.Call) else []
        rewritten: Any = self.visit(node)
        for position, source in enumerate(sources if rewritten is node else ()):
            part = rewritten.args[position]
            if _can_wait(part) and not isinstance(part, ast.Starred | ast.Constant):
                rewritten.args[position] = call(node, "message", thunk(part), source)
        return call(node, "raising", rewritten)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_checked = isinstance(node.ctx, ast.Load) and node.id in self.uncertain
        return call(node, "read", node) if is_checked else node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = self.visit(node.value)
        if node.target.id in self._shared:
            node.value = call(node, "sharing", node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = self.visit(node.left), self.visit(node.right)
        return call(node, "binary", OPERATORS[type(node.op)], left, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.operand, ast.Constant):
            return node
        if isinstance(node.op, ast.Not):
            return call(node, "negation", self.test(node.operand))
        return call(node, "unary", OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 and not _can_wait(node):
            return self.generic_visit(node)
        names = tuple(OPERATORS[type(each)] for each in node.ops)
        left, *others = map(self.visit, [node.left, *node.comparators])
        if len(others) == 1:
            return call(node, "compare", names[0], left, others[0])
        return call(node, "chain", names, left, *map(thunk, others))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_wait(*node.values[1:]):
            return self.generic_visit(node)
        return self._short_circuit(node, [self.visit(value) for value in node.values])

    def _short_circuit(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        name, result = "both" if isinstance(node.op, ast.And) else "either", values[-1]
        for value in reversed(values[:-1]):
            result = call(node, name, value, thunk(result))
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        choices = thunk(self.visit(node.body)), thunk(self.visit(node.orelse))
        return call(node, "conditional", self.test(node.test), *choices)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = getattr(node.func, "id", None)
        if name == "sum" and (total := self._sum_of_terms(node)):
            return total
        self.generic_visit(node)
        if name == "super" and not node.args and self._first:
            node.args = [load("__class__"), load(self._first)]
        if name not in _LOOKUPS or name in self.uncertain:
            node.func = call(node, "callee", node.func)
        return node

    def _sum_of_terms(self, node: ast.Call) -> ast.expr | None:
        """`sum(x[i] for i in range(n))`, as a loop that can be staged."""
        match node:
            case ast.Call(_, [ast.GeneratorExp(term, [each]) as terms], []) if _can_wait(terms):
                if each.is_async or not isinstance(each.target, ast.Name):
                    return None
                keeps = at(node, ast.BoolOp(ast.And(), [at(node, ast.Constant(True)), *each.ifs]))
                parts = self.visit(term), self.test(keeps)
                functions = [ast.Lambda(signature(each.target.id), part) for part in parts]
                return call(
                    node, "summed", self.visit(node.func), self.iterable(each.iter), *functions
                )
        return None

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self.visit(node.value)
        if not isinstance(node.ctx, ast.Load):
            node.value = call(node, "setting", node.value)
        elif node.attr in VIEW_ATTRIBUTES:
            node.value = call(node, "viewing", node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        owner, key = self.visit(node.value), self.visit(node.slice)
        if isinstance(node.ctx, ast.Load):
            return call(node, "item", owner, key)
        return at(node, ast.Subscript(call(node, "Items", owner), key, node.ctx))

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        bounds = (each and self.visit(each) for each in (node.lower, node.upper, node.step))
        return call(node, "slice", *bounds)

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        node.value = self.visit(node.value)
        if isinstance(node.ctx, ast.Load):
            node.value = call(node, "each", node.value)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if not node.is_async:
            node.iter = call(node.iter, "each", node.iter, pattern_of(node.target))
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        node.value = call(node.value, "as_python", node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        can_wait = not any(isinstance(x, ast.Yield | ast.YieldFrom) for x in in_scope([node.body]))
        self.generic_visit(node)
        if can_wait:
            node.body = call(node.body, "evaluate", thunk(node.body))
        return node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return at(node, ast.arg(node.arg))

    def _visit_container(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        return node if is_target else call(node, "keyed_by_value", node)

    visit_List = visit_Set = visit_Dict = _visit_container
    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_container


def pattern_of(target: ast.expr) -> Any:
    """How a target unpacks a value: None for not at all, `...` for a star, or a tuple of those."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(pattern_of, target.elts))
    return ... if isinstance(target, ast.Starred) else None
