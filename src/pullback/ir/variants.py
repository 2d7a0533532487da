"""Something that is built with symbols once for each class of sizes, and then only filled in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from pullback.ir.evaluation import Evaluator, evaluator
from pullback.ir.failures import Unsupported
from pullback.ir.scopes import Scope
from pullback.ir.substitution import Substitution

T_co = TypeVar("T_co", covariant=True)

MOST_VARIANTS = 64


class Template(Protocol[T_co]):
    """Something with blanks, each of which is a symbol."""

    @property
    def blanks(self) -> Sequence[Any]: ...

    def filled(self, sizes: Sequence[int], values: Sequence[Any]) -> T_co:
        """The thing itself, given the scope's sizes and what the blanks come to for those."""


class _Refusal:
    """Stands for a template that cannot be built, so that like sizes are refused at once."""

    blanks = ()

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def filled(self, sizes: Sequence[int], values: Sequence[Any]) -> NoReturn:
        raise Unsupported(self._reason)


class Variants(Generic[T_co]):
    """The templates that `build` has made from a scope and its sizes, the latest used first.

    `solved` gives the sizes that always follow from the others, as `Scope.solved` does.
    """

    def __init__(
        self,
        build: Callable[[Scope, list[int]], Template[T_co]],
        solved: Mapping[int, Any] | None = None,
    ) -> None:
        self._build, self._solved = build, dict(solved or {})
        self._variants: list[tuple[Evaluator, Template[T_co]]] = []
        self.built = 0

    def at(self, sizes: Sequence[int]) -> T_co:
        variants = self._variants
        for variant in variants:
            evaluate, template = variant
            if (values := evaluate(sizes)) is not None:
                if variant is not variants[0]:
                    self._variants = [variant, *(x for x in variants if x is not variant)]
                return template.filled(sizes, values)
        return self._add(sizes)

    def _add(self, sizes: Sequence[int]) -> T_co:
        scope, symbols = Scope(is_private=True), list[int]()
        substitute = Substitution(symbols)
        for at, size in enumerate(sizes):
            symbol = scope.size(size)
            symbols.append(substitute(self._solved[at]) if at in self._solved else symbol)
        try:
            template = self._build(scope, symbols)
        except Unsupported as refusal:
            self._keep(scope, _Refusal(str(refusal)))
            raise
        first = template.filled(sizes, [blank.value for blank in template.blanks])
        self._keep(scope, template)
        self.built += 1
        return first

    def _keep(self, scope: Scope, template: Template[T_co]) -> None:
        scope.is_sealed = True
        variant = evaluator(scope, template.blanks), template
        self._variants = [variant, *self._variants[: MOST_VARIANTS - 1]]
