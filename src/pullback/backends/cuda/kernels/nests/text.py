"""A nest's recipe as the method of a CUDA job that computes one tile.

The threads of a team take the columns of a row in turn. A value that several passes over the row
need is computed in each.
"""

from collections.abc import Collection, Iterable
from typing import Any

from pullback.backends.cuda.arithmetic import TYPES, Statements, literal, text_of
from pullback.codegen import formulas
from pullback.codegen.formulas.casts import cast
from pullback.codegen.recipes import Check, Count, Read, Recipe, Write, passes_of
from pullback.ir.dtypes import COMPLEX, SIGNED, DType, bool_, int64, real_part, widest, working
from pullback.ir.formula import Instruction
from pullback.ir.nest import COMBINERS, Fold, behind, identity_of


def method_of(
    recipe: Recipe, rank: int, tiled: Collection[int], atomic: Collection[int], only_if: int | None
) -> str:
    """`tiled` are the places of partial results, and `atomic` the writes that tiles share.

    With `only_if`, writes are made only where that register holds.
    """
    return _Method(recipe, rank - 1, tiled, atomic, only_if).text()


class _Method:
    def __init__(
        self,
        recipe: Recipe,
        outer: int,
        tiled: Collection[int],
        atomic: Collection[int],
        only_if: int | None,
    ) -> None:
        self.recipe, self.outer, self.k = recipe, outer, Statements()
        self.tiled, self.atomic, self.only_if = tiled, atomic, only_if
        self.values: Any = recipe.values
        self.folded: dict[int, Any] = {}

    def line(self, text: str) -> None:
        self.k.lines.append(text)

    def text(self) -> str:
        self.line("void compute(int64 tile, int lane) const {")
        self.line("auto which = unravel(tile, grid);")
        for axis in range(self.outer + 1):
            self.line(f"int64 first{axis} = which[{axis}] * sizes[{axis}];")
            self.line(f"int64 stop{axis} = lesser(first{axis} + sizes[{axis}], shape[{axis}]);")
        for axis in range(self.outer):
            self.line(f"for (int64 i{axis} = first{axis}; i{axis} < stop{axis}; ++i{axis}) {{")
        passes = passes_of(self.values)
        for number in range(max(passes) + 1):
            writes = [
                at for at, each in enumerate(self.recipe.writes) if passes[each.value] == number
            ]
            folds = [
                at for at, value in enumerate(self.values)
                if isinstance(value, Fold) and not value.is_running and passes[at] == number + 1
            ]  # fmt: skip
            self._once([at for at in writes if self.recipe.writes[at].per_row])
            self._along(folds, [at for at in writes if not self.recipe.writes[at].per_row])
        self.line("}" * (self.outer + 1))
        return "\n".join([*self.k.lines, ""])

    def _needs(self, writes: Iterable[int]) -> list[int]:
        own = [self.recipe.writes[at] for at in writes]
        found = [x for each in own for x in (each.value, *self.recipe.places[each.place].terms)]
        return found if self.only_if is None or not own else [*found, self.only_if]

    def _once(self, writes: list[int]) -> None:
        if writes:
            self.line("if (lane == 0) { const int64 column = 0;")
            registers = self._compute(self._needs(writes))
            for at in writes:
                self._write(at, registers[self.recipe.writes[at].value], registers)
            self.line("}")

    def _along(self, folds: list[int], writes: list[int]) -> None:
        """One pass over the row."""
        if not (folds or writes):
            return
        reducing = [at for at in writes if self._reduces_row(at)]
        totals = [
            (f"fold{at}", self.values[at].kind, self.values[at].dtype, self.values[at].operands[0])
            for at in folds
        ]
        for at in reducing:
            write = self.recipe.writes[at]
            totals.append((f"total{at}", write.combine, working(write.dtype), write.value))
        roots = [*(operand for *_, operand in totals), *self._needs(writes)]
        for name, kind, dtype, _ in totals:
            self._declare(name, dtype, identity_of(kind, dtype))
        self.line("{")
        for at in behind(self.values, roots, self.folded):
            if isinstance(value := self.values[at], Fold):
                self._declare(f"carry{at}", widest(value.dtype), -0.0 if value.kind == "sum" else 1)
        first, stop = f"first{self.outer}", f"stop{self.outer}"
        self.line(f"for (int64 base = {first}; base < {stop}; base += team) {{")
        self.line(f"const int64 column = lesser(base + lane, {stop} - 1);")
        registers = self._compute(roots)
        self.line(f"if (base + lane < {stop}) {{")
        for name, kind, dtype, operand in totals:
            self._take(name, kind, dtype, cast(self.k, registers[operand], dtype))
        for at in writes:
            if at not in reducing:
                self._write(at, registers[self.recipe.writes[at].value], registers)
        self.line("}}}")
        for name, kind, dtype, _ in totals:
            join = f"[]({TYPES[dtype]} a, {TYPES[dtype]} b)"
            self.line(f"{name} = join_in_team<team, threads>({name}, {join} {{")
            self._take("a", kind, dtype, self.k.named("b", dtype))
            self.line("return a; });")
        self.folded |= {at: self.k.named(f"fold{at}", self.values[at].dtype) for at in folds}
        for at in reducing:
            self.line("if (lane == 0) {")
            self._write(at, self.k.named(f"total{at}", self.recipe.writes[at].dtype), {})
            self.line("}")

    def _reduces_row(self, at: int) -> bool:
        write = self.recipe.writes[at]
        return (
            bool(write.combine) and not write.updates and self.recipe.places[write.place].step == 0
        )

    def _declare(self, name: str, dtype: DType, number: float) -> None:
        start = literal(number, real_part(dtype))
        self.line(f"{TYPES[dtype]} {name} = {{{start}{', 0' * (dtype in COMPLEX)}}};")

    def _take(self, name: str, kind: str, dtype: DType, value: Any) -> None:
        combined = formulas.find(COMBINERS[kind], [dtype])(self.k, self.k.named(name, dtype), value)
        self.line(f"{name} = {text_of(combined)};")

    def _address(self, at: int, registers: dict[int, Any], delta: int = 0) -> str:
        place = self.recipe.places[at]
        parts = [f"start{at}", *([str(delta)] if delta else [])]
        if place.step != 0:
            parts.append(f"column * {f'step{at}' if place.step is None else place.step}")
        if place.moves_between_rows:
            parts += [f"i{axis} * strides{at}[{axis}]" for axis in range(self.outer)]
        if at in self.tiled:
            parts += [f"which[{axis}] * apart{at}[{axis}]" for axis in range(self.outer + 1)]
        parts += [f"{registers[x].text} * factors{at}[{n}]" for n, x in enumerate(place.terms)]
        return f"({' + '.join(parts)})"

    def _compute(self, roots: Iterable[int]) -> dict[int, Any]:
        k, registers = self.k, dict(self.folded)
        for at in behind(self.values, roots, self.folded):
            value = self.values[at]
            if isinstance(value, Instruction):
                formulas.run(k, {at: value}, registers)
            elif isinstance(value, Read):
                text = f"load{self._address(value.place, registers, value.delta)}"
                guards = self.recipe.places[value.place].guards
                if gate := " && ".join(registers[x].text for x in guards):
                    text = f"({gate} ? {text} : decltype({text}){{}})"
                registers[at] = k.named(text, value.dtype)
            elif isinstance(value, Count):
                number = self._address(value.place, registers)
                registers[at] = (
                    k.named(f"{number} < 0", bool_) if value.is_test else k.named(number, int64)
                )
            elif isinstance(value, Check):
                index = registers[value.operands[0]]
                is_signed = str(index.dtype in SIGNED).lower()
                text = f"checked<{is_signed}>({index.text}, start{value.place}, failure)"
                registers[at] = k.named(text, int64)
            else:
                registers[at] = self._run_along(at, value, registers[value.operands[0]])
        return registers

    def _run_along(self, at: int, fold: Fold, element: Any) -> Any:
        """Each thread adds up the team's elements in order, and keeps the total at its own."""
        wide = widest(fold.dtype)
        self.line(f"{TYPES[wide]} given{at} = {text_of(cast(self.k, element, wide))}, own{at};")
        self.line("for (int source = 0; source < team; ++source) {")
        self.line(f"{TYPES[wide]} next = team == 1 ? given{at} : shuffle(given{at}, source);")
        self._take(f"carry{at}", fold.kind, wide, self.k.named("next", wide))
        self.line(f"if (source == lane) own{at} = carry{at}; }}")
        return cast(self.k, self.k.named(f"own{at}", wide), fold.dtype)

    def _write(self, at: int, value: Any, registers: dict[int, Any]) -> None:
        write: Write = self.recipe.writes[at]
        address = self._address(write.place, registers, write.delta)
        self.line("{" if self.only_if is None else f"if ({registers[self.only_if].text}) {{")
        if at in self.atomic:
            function = "add_to" if write.combine == "sum" else "raise_to"
            self.line(f"{function}({address}, {text_of(value)}); }}")
            return
        dtype = working(write.dtype)
        self.line(f"{TYPES[dtype]} result = {text_of(value)};")
        if write.combine and (write.updates or write.reduced):
            is_first = " && ".join(f"i{axis} == first{axis}" for axis in write.reduced)
            self.line("{" if write.updates else f"if (!({is_first})) {{")
            self.line(f"result = load{address};")
            self._take("result", write.combine, dtype, value)
            self.line("}")
        self.line(f"store({address}, result); }}")
