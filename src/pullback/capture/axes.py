"""Which numbers in a function's arguments become symbols, and arguments that hold those."""

from collections.abc import Callable, Collection
from enum import Enum, auto
from typing import Any

from pullback.core import tree
from pullback.core.node import Node
from pullback.core.protocols import Container
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor, wrap
from pullback.ir.symbols import SMALLEST, is_symbol

_MOST_FORMS = 32


class Kind(Enum):
    AXIS = auto()
    HELD = auto()
    """An axis of a tensor in a `Container`, such as the number of a sparse matrix's entries."""
    ARGUMENT = auto()
    """A Python integer. It is a size only if it equals one."""


Change = Callable[[int, Kind], int]


class _Walk:
    """Rebuilds arguments with `change` applied to their numbers. What does not change is kept."""

    def __init__(self, change: Change, skipped: Collection[int] = ()) -> None:
        self._change, self._skipped = change, skipped
        self._tensors: dict[int, Tensor] = {}
        self.form: list[Any] = []
        """The ranks and dtypes that it met. Arguments of one form have numbers that correspond."""

    def __call__(self, value: Any, kind: Kind = Kind.AXIS) -> Any:
        if id(value) in self._skipped and type(value) is not int:
            return value
        if type(value) is Tensor:
            if id(value) not in self._tensors:
                self._tensors[id(value)] = self._tensor(value, kind)
            return self._tensors[id(value)]
        if type(value) is int:
            self.form.append(int)
            return self._change(value, Kind.ARGUMENT)
        if (branch := tree.branch_of(value)) is None:
            return value
        static, children = branch
        if isinstance(value, Container):
            kind = Kind.HELD
            if type(static) is tuple and all(type(size) is int for size in static):
                self.form.append(len(static))
                static = tuple([self._change(size, Kind.AXIS) for size in static])
        new = [self(child, kind) for child in children]
        is_same = all(x is y for x, y in zip(new, children, strict=True))
        if is_same and not (isinstance(static, tuple) and any(map(is_symbol, static))):
            return value
        return tree.unflatten((type(value), static, (None,) * len(new)), new)

    def _tensor(self, x: Tensor, kind: Kind) -> Tensor:
        self.form.append((x.ndim, x.dtype))
        shape = tuple([self._change(size, kind) for size in x.shape])
        if not any(map(is_symbol, shape)):
            return x
        stand_in = wrap(Node(x._node.spec.like(shape), x._node.data), x._link)
        stand_in._grad = x._grad
        if isinstance(x._link, Leaf):
            stand_in._link = Leaf(stand_in)
        return stand_in


def numbers_in(arguments: Any, skipped: Collection[int] = ()) -> tuple[Any, list[int], list[Kind]]:
    """The form of some arguments, their numbers, and the kind of each."""
    numbers, kinds = [], []

    def note(number: int, kind: Kind) -> int:
        numbers.append(number)
        kinds.append(kind)
        return number

    walk = _Walk(note, skipped)
    walk(arguments)
    return tuple(walk.form), numbers, kinds


def with_numbers(arguments: Any, numbers: list[int], skipped: Collection[int] = ()) -> Any:
    """The arguments with these in place of their numbers. New tensors keep the old ones' data."""
    remaining = iter(numbers)
    return _Walk(lambda number, kind: next(remaining), skipped)(arguments)


class Axes:
    """Remembers which of the numbers in a function's arguments have changed between recordings."""

    def __init__(self, dynamic: bool | None) -> None:
        self._dynamic = dynamic
        self._seen: dict[Any, tuple[list[int], set[int]]] = {}

    def free(self, form: Any, numbers: list[int], kinds: list[Kind]) -> dict[int, int]:
        """Notes one more call. For each number that should be a symbol: the least it may be."""
        if self._dynamic is False:
            return {}
        if form not in self._seen and len(self._seen) >= _MOST_FORMS:
            self._seen.clear()
        first, changed = self._seen.setdefault(form, (numbers, set()))
        changed.update(at for at, number in enumerate(numbers) if number != first[at])
        axes = {
            at
            for at, kind in enumerate(kinds)
            if kind is Kind.HELD or (kind is Kind.AXIS and (self._dynamic or at in changed))
        }
        sizes = {(first[at], numbers[at]) for at in axes & changed}
        axes |= {at for at in changed if (first[at], numbers[at]) in sizes}
        return {at: 0 if kinds[at] is Kind.HELD else SMALLEST for at in axes}
