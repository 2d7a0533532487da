"""An expression as a readable formula."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from pullback.core.graph import Graph
from pullback.core.node import Node, Op, Variable
from pullback.ir.dtypes import FLOAT
from pullback.ops.values import patterns, terms
from pullback.ops.values.notations import Latex, Plain
from pullback.ops.values.terms import ATOM, POWER, SIGN, Collector, Term, Terms, Text, as_terms

_INFIX = {
    "add": ("+", terms.SUM),
    "subtract": ("-", terms.SUM),
    "multiply": ("*", terms.PRODUCT),
    "chain": ("*", terms.PRODUCT),
    "divide": ("/", terms.PRODUCT),
    "chain_divide": ("/", terms.PRODUCT),
    "floor_divide": ("//", terms.OTHER_PRODUCT),
    "remainder": ("%", terms.OTHER_PRODUCT),
    "matmul": ("@", terms.OTHER_PRODUCT),
    "bitwise_and": ("&", terms.BITS),
    "bitwise_or": ("|", terms.BITS),
    "bitwise_xor": ("^", terms.BITS),
    "equal": ("==", terms.COMPARISON),
    "not_equal": ("!=", terms.COMPARISON),
    "less": ("<", terms.COMPARISON),
    "less_equal": ("<=", terms.COMPARISON),
}

_COLLECTED = {
    "+": Collector.add,
    "-": Collector.subtract,
    "*": Collector.multiply,
    "/": Collector.divide,
}

_LONGEST_REPEATED = 24
_LONGEST_LINE = 200
_MOST_LINES = 40
_MOST_LISTED = 4
"""A larger constant is shown by its shape."""


def _listed(array: Any) -> str:
    return f"[{', '.join(map(_listed, array))}]" if array.ndim else str(array).removesuffix(".0")


def _shown_params(op: Op) -> dict[str, Any]:
    params = dict(op.call.params)
    if "keepdims" in params:
        axes = params["axes"]
        shown = (
            {}
            if len(axes) == op.operands[0].spec.ndim
            else {"axis": axes[0] if len(axes) == 1 else axes}
        )
        return shown | ({"keepdims": True} if params["keepdims"] else {})
    return params


class _Writer:
    """Writes each value as a pattern of its parts. A pattern may span several operations."""

    def __init__(self, node: Node, notation: Plain) -> None:
        while (source := patterns.passed_on(node)) is not None:
            node = source
        self._notation, self._graph = notation, Graph([], [node])
        self._values: dict[Hashable, Terms] = {}
        self._keys: dict[Hashable, int] = {}
        self._lines: list[str] = []

    def formula(self) -> str:
        (root,), verbosity = self._graph.outputs, self._notation.verbosity
        needed, uses = {root.op}, Counter[Op | None]()
        for op in reversed(self._graph.ops):
            if op in needed:
                sources = [part.op for part in patterns.parts_of(op)]
                needed.update(sources)
                uses.update(sources)
        for op in filter(needed.__contains__, self._graph.ops):
            value, results = self._operation(op), op.results()
            text = self._collector(results[0]).written(value)
            longest = _LONGEST_REPEATED if uses[op] > 1 else _LONGEST_LINE
            is_alias = patterns.passed_on(results[0]) is not None and uses[op] == 1
            if uses[op] and len(text.text) > longest * verbosity and not is_alias:
                name = self._notation.name(f"t{len(self._lines) + 1}")
                self._lines.append(f"{name} = {text.text}")
                value = as_terms(text := Text(name, op))
            for at in range(len(results)):
                part = Text(self._notation.index(text.text, [str(at)]), (op, at))
                self._values[op, at] = value if op.call.is_single else as_terms(part)
        lines = self._lines
        if len(lines) > _MOST_LINES:
            lines[:-_MOST_LINES] = [
                self._notation.name(f"... {len(lines) - _MOST_LINES} more lines")
            ]
        return self._notation.lines([*lines, self._text(root).text])

    def _collector(self, node: Node) -> Collector:
        return Collector(self._notation, node.spec.dtype)

    def _terms(self, node: Node) -> Terms:
        if node.op is not None:
            return self._values[node.op, node.index]
        if isinstance(node, Variable):
            return as_terms(Text(self._notation.name(node.name), node))
        if node.data is not None and node.spec.ndim and 0 < node.spec.size <= _MOST_LISTED:
            listed = _listed(node.spec.device.backend.to_host(node.data))
            return as_terms(Text(self._notation.name(listed), node))
        if node.data is None or node.spec.ndim:
            label = f"{'input' if node.data is None else 'constant'}{list(node.spec.shape)}"
            return as_terms(Text(self._notation.name(label), node))
        number = node.spec.device.backend.to_host(node.data)[()]
        if node.spec.dtype in FLOAT:
            return (Term(float(number)),)
        return as_terms(Text(str(number), str(number), SIGN if str(number)[0] == "-" else ATOM))

    def _text(self, node: Node) -> Text:
        return self._collector(node).written(self._terms(node))

    def _within(self, node: Node, binding: int) -> str:
        return self._collector(node).within(self._text(node), binding)

    def _operation(self, op: Op) -> Terms:
        name, operands, result = op.call.primitive.name, op.operands, op.results()[0]
        if (source := patterns.passed_on(result)) is not None:
            return self._terms(source)
        if result.spec.dtype in FLOAT:
            if name == "negative":
                return self._collector(result).negative(self._terms(operands[0]))
            if name in _INFIX and (collect := _COLLECTED.get(_INFIX[name][0])):
                return collect(self._collector(result), *map(self._terms, operands))
        text, binding = self._pattern(op)
        parts = [self._text(part).key for part in patterns.parts_of(op)]
        # Numbering the keys keeps them shallow, however deep the expression is.
        key = self._keys.setdefault((op.call, text, *parts), len(self._keys))
        return as_terms(Text(text, (op.call.primitive, key), binding))

    def _pattern(self, op: Op) -> tuple[str, int]:
        name, operands, notation = op.call.primitive.name, op.operands, self._notation
        if factors := patterns.vector_product(op):
            name, operands = "matmul", tuple(factors)
        elif indexing := patterns.indexing_of(op):
            return notation.index(self._within(indexing[0], ATOM), indexing[1]), ATOM
        if rows := patterns.rows_of(op):
            texts = [[self._text(x).text for x in row] for row in rows]
            return notation.table(texts, rows[0][0].spec.ndim == op.call.results[0].ndim - 2), ATOM
        if name in _INFIX:
            symbol, binding = _INFIX[name]
            left = self._within(operands[0], binding + (binding <= terms.BITS))
            right = self._within(operands[1], SIGN if binding > terms.SUM else binding + 1)
            return notation.infix(left, symbol, right), binding
        if name in ("pow", "negative_power", "square"):
            least = terms.COMPARISON if notation.has_fractions else ATOM
            exponent = "2" if name == "square" else self._within(operands[1], least)
            return notation.power(self._within(operands[0], ATOM), exponent), POWER
        if name == "negative":
            return f"-{self._within(operands[0], POWER)}", SIGN
        if name == "transpose" and op.call.params["order"] == (1, 0):
            return notation.transpose(self._within(operands[0], ATOM)), ATOM
        arguments = [self._text(operand).text for operand in operands]
        if name == "gather":
            return notation.index(self._within(operands[0], ATOM), arguments[1:]), ATOM
        arguments += [notation.name(f"{key}={value}") for key, value in _shown_params(op).items()]
        return notation.call("detach" if name == "identity" else name, arguments), ATOM


def formula_text(node: Node) -> str:
    """The formula. A long part that it uses twice gets a name, and a line of its own."""
    return _Writer(node, Plain()).formula()


def formula_latex(node: Node) -> str:
    """The same formula, for a notebook to typeset."""
    return f"$\\displaystyle {_Writer(node, Latex()).formula()}$"
