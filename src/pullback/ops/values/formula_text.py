"""An expression as a readable formula."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from pullback.core.graph import Graph
from pullback.core.node import Node, Op, Variable
from pullback.ir.dtypes import FLOAT
from pullback.ir.views import Bounds, Shape
from pullback.ops.values import terms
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


def _subscripts(shape: Shape, bounds: Bounds, result: Shape) -> list[str] | None:
    """The key that cuts `bounds` out of `shape`, if integers in it can leave the shape `result`."""
    entries, left = [], list(result)
    for size, (first, count, step) in zip(shape, bounds, strict=True):
        if left[:1] == [count]:
            stop, is_from_end = first + count * step, first == (0 if step > 0 else size - 1)
            ends = ["" if is_from_end else first, stop if 0 <= stop < size else ""]
            entries.append(":".join(map(str, ends if step == 1 else [*ends, step])))
            del left[0]
        elif count == 1:
            entries.append(str(first))
        else:
            return None
    while len(entries) > 1 and entries[-1] == ":":
        entries.pop()
    return None if left else entries


def _composed(outer: Bounds, inner: Bounds) -> Bounds:
    """The bounds of a slice of a slice, in the whole."""
    return tuple(
        (origin + first * stride, count, step * stride)
        for (origin, _, stride), (first, count, step) in zip(outer, inner, strict=True)
    )


def _made_by(node: Node, name: str) -> Op | None:
    op = node.op
    return op if op is not None and op.call.primitive.name == name and op.passes_gradients else None


def _stacked(node: Node) -> list[Node] | None:
    """The tensors that `stack` made `node` of, along its first axis."""
    op = _made_by(node, "concat")
    if op is None or op.call.params["axis"]:
        return None
    parts = [each.operands[0] for x in op.operands if (each := _made_by(x, "reshape"))]
    fits = [part.spec.shape for part in parts] == [node.spec.shape[1:]] * node.spec.shape[0]
    return parts if fits and len(parts) == len(op.operands) else None


class _Writer:
    """Writes each value as a pattern of its parts. A pattern may span several operations."""

    def __init__(self, node: Node, notation: Plain) -> None:
        self._notation, self._graph = notation, Graph([], [node])
        self._values: dict[Hashable, Terms] = {}
        self._keys: dict[Hashable, int] = {}
        self._lines: list[str] = []

    def formula(self) -> str:
        (root,), verbosity = self._graph.outputs, self._notation.verbosity
        needed, uses = {root.op}, Counter[Op | None]()
        for op in reversed(self._graph.ops):
            if op in needed:
                sources = [part.op for part in self._parts(op)]
                needed.update(sources)
                uses.update(sources)
        for op in filter(needed.__contains__, self._graph.ops):
            value, results = self._operation(op), op.results()
            text = self._collector(results[0]).written(value)
            longest = _LONGEST_REPEATED if uses[op] > 1 else _LONGEST_LINE
            is_alias = op.call.primitive.name == "identity" and uses[op] == 1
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
        if node.data is None or node.spec.ndim:
            label = f"{'input' if node.data is None else 'constant'}{list(node.spec.shape)}"
            return as_terms(Text(self._notation.name(label), node))
        number = node.spec.device.backend.to_host(node.data)[()]
        if node.spec.dtype in FLOAT:
            return (Term(float(number), None),)
        return as_terms(Text(str(number), str(number), SIGN if str(number)[0] == "-" else ATOM))

    def _text(self, node: Node) -> Text:
        return self._collector(node).written(self._terms(node))

    def _within(self, node: Node, binding: int) -> str:
        return self._collector(node).within(self._text(node), binding)

    def _indexing(self, op: Op) -> tuple[Node, list[str]] | None:
        name, shape = op.call.primitive.name, op.call.results[0].shape
        cut = _made_by(op.operands[0], "slice") if name == "reshape" else op
        if cut is None or cut.call.primitive.name != "slice":
            return None
        whole, bounds = cut.operands[0], cut.call.params["bounds"]
        if outer := _made_by(whole, "slice"):
            whole, bounds = outer.operands[0], _composed(outer.call.params["bounds"], bounds)
        entries = _subscripts(whole.spec.shape, bounds, shape)
        return None if entries is None else (whole, entries)

    def _rows(self, op: Op) -> list[list[Node]] | None:
        """The entries of a stack, with a row for each of its parts."""
        parts = _stacked(op.results()[0])
        if parts is None:
            return None
        rows = [row for part in parts if (row := _stacked(part))]
        return rows if len(rows) == len(parts) else [[part] for part in parts]

    def _parts(self, op: Op) -> Sequence[Node]:
        if indexing := self._indexing(op):
            return indexing[:1]
        return [x for row in rows for x in row] if (rows := self._rows(op)) else op.operands

    def _operation(self, op: Op) -> Terms:
        name, operands, result = op.call.primitive.name, op.operands, op.results()[0]
        if name == "identity" and op.passes_gradients:
            return self._terms(operands[0])
        if result.spec.dtype in FLOAT:
            if name == "negative":
                return self._collector(result).negative(self._terms(operands[0]))
            if name in _INFIX and (collect := _COLLECTED.get(_INFIX[name][0])):
                return collect(self._collector(result), *map(self._terms, operands))
        text, binding = self._pattern(op)
        parts = [self._text(part).key for part in self._parts(op)]
        # Numbering the keys keeps them shallow, however deep the expression is.
        key = self._keys.setdefault((op.call, text, *parts), len(self._keys))
        return as_terms(Text(text, (op.call.primitive, key), binding))

    def _pattern(self, op: Op) -> tuple[str, int]:
        name, operands, notation = op.call.primitive.name, op.operands, self._notation
        if indexing := self._indexing(op):
            return notation.index(self._within(indexing[0], ATOM), indexing[1]), ATOM
        if rows := self._rows(op):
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
