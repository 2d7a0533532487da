"""An expression as a readable formula."""

from collections import Counter
from typing import Any, NamedTuple

from pullback.core.graph import Graph
from pullback.core.node import Node, Op, Variable

_ATOM, _POWER, _SIGN, _PRODUCT, _SUM, _BITS, _COMPARISON = range(7, 0, -1)

_INFIX = {
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "chain": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "chain_divide": ("/", _PRODUCT),
    "floor_divide": ("//", _PRODUCT),
    "remainder": ("%", _PRODUCT),
    "matmul": ("@", _PRODUCT),
    "bitwise_and": ("&", _BITS),
    "bitwise_or": ("|", _BITS),
    "bitwise_xor": ("^", _BITS),
    "equal": ("==", _COMPARISON),
    "not_equal": ("!=", _COMPARISON),
    "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON),
}

_LONGEST_REPEATED = 24
_LONGEST_LINE = 200
_MOST_LINES = 40


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def _leaf(node: Node) -> _Text:
    if isinstance(node, Variable):
        return _Text(node.name)
    if node.data is None or node.spec.ndim:
        return _Text(f"{'input' if node.data is None else 'constant'}{list(node.spec.shape)}")
    text = str(node.spec.device.backend.to_host(node.data)[()]).removesuffix(".0")
    return _Text(text, _SIGN if text.startswith("-") else _ATOM)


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


def _operation(op: Op, operands: list[_Text]) -> _Text:
    name = op.call.primitive.name
    if name in _INFIX:
        symbol, binding = _INFIX[name]
        left = operands[0].within(binding + (binding <= _BITS))
        return _Text(f"{left} {symbol} {operands[1].within(binding + 1)}", binding)
    if name in ("pow", "negative_power", "square"):
        exponent = "2" if name == "square" else operands[1].within(_ATOM)
        return _Text(f"{operands[0].within(_ATOM)}**{exponent}", _POWER)
    if name == "negative":
        return _Text(f"-{operands[0].within(_POWER)}", _SIGN)
    if name == "identity" and op.passes_gradients:
        return operands[0]
    if name == "transpose" and op.call.params["order"] == (1, 0):
        return _Text(f"{operands[0].within(_ATOM)}.T")
    params = [f"{key}={value}" for key, value in _shown_params(op).items()]
    arguments = ", ".join([*(operand.text for operand in operands), *params])
    return _Text(f"{'detach' if name == 'identity' else name}({arguments})")


def formula_text(node: Node) -> str:
    """The formula. A long part that it uses twice gets a name, and a line of its own."""
    graph = Graph([], [node])
    uses = Counter(operand.op for op in graph.ops for operand in op.operands)
    lines: list[str] = []

    def show(op: Op, operands: list[_Text]) -> list[_Text]:
        shown = _operation(op, operands)
        if len(shown.text) > (_LONGEST_REPEATED if uses[op] > 1 else _LONGEST_LINE) and uses[op]:
            lines.append(f"t{len(lines) + 1} = {shown.text}")
            shown = _Text(f"t{len(lines)}")
        if op.call.is_single:
            return [shown]
        return [_Text(f"{shown.text}[{index}]") for index in range(len(op.call.results))]

    (result,) = graph.walk([], show, _leaf)
    if len(lines) > _MOST_LINES:
        lines[:-_MOST_LINES] = [f"... {len(lines) - _MOST_LINES} more lines"]
    return "\n".join([*lines, result.text])
