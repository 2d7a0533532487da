"""Recording a function for all the sizes that it may be given.

One recording holds only for the sizes that pass its guards, and no code will be there to record
another. So sizes near and far from the examples' are tried, and recorded where no case covers them.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.autodiff.trace import Trace
from pullback.core import tree
from pullback.core.graph import Graph
from pullback.core.handles import node_of, spec_of
from pullback.core.tensor import Tensor
from pullback.io.export.cases import Case, tied_sizes
from pullback.io.export.formulas import Formulas, Row, passing
from pullback.io.export.outlines import outline_of, with_tensors
from pullback.io.export.probes import Sizes, groups_in, probes
from pullback.io.export.signatures import Arguments, Signature
from pullback.io.export.weights import Weights
from pullback.ir.scopes import Scope
from pullback.ir.symbols import SMALLEST

MOST_CASES, _MOST_SMALL_CASES = 32, 8


def _as_arguments(examples: Any) -> list[Arguments]:
    is_listed = isinstance(examples, list | tuple) and examples
    if not is_listed or not all(isinstance(each, tuple | list | Mapping) for each in examples):
        raise TypeError(
            "export: needs a list of examples, each a tuple of arguments or a dict of named ones, "
            "as in [(x,), (longer,)]"
        )
    return [
        with_tensors(((), dict(each)) if isinstance(each, Mapping) else (tuple(each), {}))
        for each in examples
    ]


class Recorded:
    """The `cases` of a function, most general first. `rewrite` is applied to each one's graph."""

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Any,
        rewrite: Callable[[Graph], Graph],
    ) -> None:
        arguments = _as_arguments(examples)
        self.function, self.signature = function, Signature.of(arguments)
        self.name = str(getattr(function, "__name__", type(function).__name__))
        self.weights = Weights(function)
        self.cases: list[Case] = []
        self.unlikely: set[Sizes] = set()
        """Sizes that were tried with 1 for an axis that equals another in all examples."""
        self._first, self._rewrite = arguments[0], rewrite
        self._failures: list[list[Row]] = []
        """The conditions under which the function raised an error."""

        given = [self.signature.sizes(self.signature.tensors(*each)) for each in arguments]
        given.sort(key=lambda sizes: (min(sizes, default=0) >= SMALLEST, sum(sizes)), reverse=True)
        for sizes in given:
            if not self.covers(sizes):
                self._add(sizes, Scope())
        if given[0]:
            self._check_symbols(self.cases[0])
            self._explore(given)

    def covers(self, sizes: Sizes) -> bool:
        return any(case.covers(sizes) for case in self.cases)

    def _check_symbols(self, case: Case) -> None:
        """Python can tell a symbol from an `int`, by `type` for one, and that adds no guard."""
        fixed = self._record(case.example, Scope(), is_free=False)
        case, fixed = (each._replace(graph=each.recorded) for each in (case, fixed))
        if not case.serves(fixed, self.weights.constants):
            raise ValueError(
                f"export: {self.name} does something else when it is recorded again, with symbols "
                "for its sizes. Does it ask for the type of a size, or draw numbers in Python?"
            )

    def _explore(self, given: Sequence[Sizes]) -> None:
        base = given[0]
        if min(base) < SMALLEST:
            base = tuple(max(*values, SMALLEST) for values in zip(*given, strict=True))
        self._try(base)
        self._check_freedom(base)
        groups = groups_in(given)
        table, least = probes(base, groups), np.min(given, axis=0)
        # Near 1 a network takes another path for each layer, and few such sizes are ever used.
        is_small = ((table > 1) & (table < least)).any(axis=1)
        if refused := self._cover(table[~is_small], MOST_CASES):
            warnings.warn(
                f"export: {self.name} takes more than {MOST_CASES} paths for different sizes, so "
                f"the file refuses some, such as {self.signature.shapes_for(refused)}",
                stacklevel=5,
            )
        self._cover(table[is_small], len(self.cases) + _MOST_SMALL_CASES)
        for at in (at for group in groups if len(group) > 1 for at in group):
            # Sizes that were equal in all examples may have been so by chance.
            for size in (2 * base[at], 1):
                if not self._try(sizes := (*base[:at], size, *base[at + 1 :])):
                    break
                if size == 1:
                    self.unlikely.add(sizes)
        self.cases.sort(key=lambda case: len(case.fixed()))

    def _cover(self, table: NDArray[Any], most: int) -> Sizes | None:
        """Records for the rows of sizes that need it. Returns one that would take over `most`."""
        for rows in (*(case.formulas.rows for case in self.cases), *self._failures):
            table = table[~passing(rows, table)]
        while len(table):
            sizes = tuple(table[0].tolist())
            if len(self.cases) >= most or len(self._failures) >= most:
                return sizes
            rows = self.cases[-1].formulas.rows if self._try(sizes) else self._failures[-1]
            table = table[1:][~passing(rows, table[1:])]
        return None

    def _try(self, sizes: Sizes) -> bool:
        """Adds a case for these sizes if they need one, and says whether they have one now."""
        if self.covers(sizes):
            return True
        scope = Scope()
        try:
            self._add(sizes, scope)
        except Exception:  # The function does not take such sizes, so neither does the file.
            self._failures.append(Formulas(scope, loosely=True).rows)
            return False
        return True

    def _add(self, sizes: Sizes, scope: Scope) -> None:
        case = self._record(sizes, scope)
        if any(sizes[at] >= SMALLEST for at in case.fixed()):
            # It may have needed those values only to set something up, as `from_torch` does.
            case = self._record(sizes, Scope())
        self.cases.append(case)

    def _check_freedom(self, base: Sizes) -> None:
        """Raises if every recording needs the very value of some free size."""
        for factor in (2, 3):  # An example may just happen to equal a number in the function.
            if not self._always_fixed():
                return
            self._try(tuple(factor * size for size in base))
        if fixed := self._always_fixed():
            at, axis = list(self.signature.free_axes())[min(fixed)]
            raise ValueError(
                f"export: {self.name} needs the value of axis {axis} of its tensor argument {at}, "
                "as len(), range() and int() do, so that axis cannot take any size. Use .shape "
                "and pb.scan, or give it one size in all examples"
            )

    def _always_fixed(self) -> set[int]:
        return set.intersection(*map(Case.fixed, self.cases))

    def _record(self, example: Sizes, scope: Scope, *, is_free: bool = True) -> Case:
        sizes = [scope.size(size, is_free=is_free) for size in example]
        like = self.signature.tensors(*self._first)
        shapes = self.signature.shapes_for(sizes)
        specs = [spec_of(x).like(shape) for x, shape in zip(like, shapes, strict=True)]
        returned = []

        def on_tensors(*inputs: Tensor) -> list[Tensor]:
            before = list(map(node_of, inputs))
            remaining, outputs = iter(inputs), list[Tensor]()
            args, kwargs = tree.tree_map(
                lambda x: next(remaining) if isinstance(x, Tensor) else x, self._first
            )
            results = with_tensors(self.function(*args, **kwargs))
            if before != list(map(node_of, inputs)):
                raise ValueError(f"export: {self.name} writes to an argument. Write to a .copy()")
            tree.flatten(results)  # It refuses a container that holds itself.
            outline_of(results, outputs, lambda symbol: None)
            returned.append(results)
            return outputs

        trace = Trace("export", on_tensors, specs)
        if trace.written:
            raise ValueError(
                f"export: {self.name} changes {self.weights.describe(trace.written[0].outer)}, and "
                "an exported function keeps no state. Call eval() on a model, and pass state and "
                "random numbers as arguments"
            )
        recorded = trace.graph()
        graph = self._rewrite(recorded)
        formulas = Formulas(scope)
        results = outline_of(returned[0], [], formulas.operand)
        weights = [self.weights.name(tensor) for tensor in trace.captured]
        return Case(sizes, tied_sizes(scope), example, formulas, graph, recorded, weights, results)
