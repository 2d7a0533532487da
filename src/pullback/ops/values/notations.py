"""The two ways to write a formula: as Python would, and in LaTeX."""

import re
from collections.abc import Sequence
from typing import ClassVar


class Plain:
    """Each method writes one kind of thing, from parts that are written already."""

    verbosity = 1
    """Roughly how many characters it takes for each one that a reader sees."""

    has_fractions = False

    def name(self, text: str) -> str:
        return text

    def number(self, text: str) -> str:
        return text

    def group(self, text: str) -> str:
        return f"({text})"

    def infix(self, left: str, symbol: str, right: str) -> str:
        return f"{left} {symbol} {right}"

    def power(self, base: str, exponent: str) -> str:
        return f"{base}**{exponent}"

    def transpose(self, text: str) -> str:
        return f"{text}.T"

    def call(self, function: str, arguments: Sequence[str]) -> str:
        return f"{function}({', '.join(arguments)})"

    def index(self, base: str, entries: Sequence[str]) -> str:
        return f"{base}[{', '.join(entries)}]"

    def table(self, rows: Sequence[Sequence[str]], is_matrix: bool) -> str:
        lines = [", ".join(row) for row in rows]
        return f"[{', '.join(f'[{line}]' if is_matrix else line for line in lines)}]"

    def lines(self, lines: Sequence[str]) -> str:
        return "\n".join(lines)


class Latex(Plain):
    verbosity = 3
    has_fractions = True

    _ESCAPES: ClassVar = {character: "\\" + character for character in "#$%&_{}"} | {
        "\\": r"\backslash{}", "^": r"\hat{}", "~": r"\sim{}", "<": r"\lt{}", ">": r"\gt{}",
    }  # fmt: skip
    _SYMBOLS: ClassVar = {
        "*": r"\cdot", "@": r"\,", "//": r"\mathbin{/\!/}", "%": r"\bmod", "&": r"\land",
        "|": r"\lor", "^": r"\oplus", "==": "=", "!=": r"\ne", "<": r"\lt", "<=": r"\le",
    }  # fmt: skip
    _GREEK = frozenset(re.findall(r"\w+", """
        alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
        upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega
    """))  # fmt: skip

    def name(self, text: str) -> str:
        """A user's name is never read as markup. `theta` becomes a letter, and `x1` a subscript."""
        if len(text) == 1 and text.isalpha():
            return text
        if text in self._GREEK:
            return f"\\{text}"
        if numbered := re.fullmatch(r"([A-Za-z]+)_?([0-9]+)", text):
            return f"{self.name(numbered[1])}_{{{numbered[2]}}}"
        return self._upright(text)

    def _upright(self, text: str) -> str:
        shown = (self._ESCAPES.get(x, x if x.isprintable() and x != " " else "\\ ") for x in text)
        return rf"\mathrm{{{''.join(shown)}}}"

    def number(self, text: str) -> str:
        digits, _, exponent = text.partition("e")
        if exponent.lstrip("+-").isdigit():
            return rf"{digits} \times 10^{{{int(exponent)}}}"
        return text.replace("inf", r"\infty")

    def group(self, text: str) -> str:
        return rf"\left({text}\right)"

    def infix(self, left: str, symbol: str, right: str) -> str:
        if symbol == "/":
            return rf"\frac{{{left}}}{{{right}}}"
        return f"{left} {self._SYMBOLS.get(symbol, symbol)} {right}"

    def power(self, base: str, exponent: str) -> str:
        return f"{{{base}}}^{{{exponent}}}"

    def transpose(self, text: str) -> str:
        return self.power(text, r"\top")

    def call(self, function: str, arguments: Sequence[str]) -> str:
        inside = ", ".join(arguments)
        if function == "sqrt":
            return rf"\sqrt{{{inside}}}"
        if function == "abs":
            return rf"\left|{inside}\right|"
        return self._upright(function) + self.group(inside)

    def index(self, base: str, entries: Sequence[str]) -> str:
        return f"{{{base}}}_{{{', '.join(entries)}}}"

    def table(self, rows: Sequence[Sequence[str]], is_matrix: bool) -> str:
        body = r" \\ ".join(" & ".join(row) for row in rows)
        return rf"\begin{{bmatrix}} {body} \end{{bmatrix}}"

    def lines(self, lines: Sequence[str]) -> str:
        body = r" \\ ".join(f"{{}}{line}" for line in lines)
        return lines[0] if len(lines) == 1 else rf"\begin{{array}}{{l}} {body} \end{{array}}"
