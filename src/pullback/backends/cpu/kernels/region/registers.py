"""Small tensors in registers, and the vectors that their elements are packed into.

A tensor is a NumPy array of elements, each a scalar or one lane of some vector. So moving data
emits nothing: shuffles are made only when an operation needs its operands side by side.
"""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback.codegen.language import Builder, Complex, Value
from pullback.codegen.matrices.entries import each_part, parts
from pullback.ir.dtypes import COMPLEX, DType, real_part, working
from pullback.ir.views import Shape

Tensor: TypeAlias = NDArray[Any]
Layout: TypeAlias = tuple[tuple[int, ...], ...]
"""For each vector of a tensor, the flat positions of the elements in its lanes."""

MOST_SCALARS = 4
"""A tensor this small stays apart in scalars, since shuffles would lengthen each dependency."""


class Lane:
    __slots__ = ("at", "vector")

    def __init__(self, vector: Value, at: int) -> None:
        self.vector, self.at = vector, at


class Literal(Value):
    """A scalar that is known while the code is generated."""

    __slots__ = ("number",)

    def __init__(self, k: Builder, number: float, dtype: DType) -> None:
        super().__init__(k, k.constant(number, dtype).text, dtype)
        self.number = number


def literal(k: Builder, number: float, dtype: DType) -> Any:
    value = Literal(k, number, real_part(working(dtype)))
    return Complex(value, Literal(k, 0, value.dtype)) if dtype in COMPLEX else value


def tensor(elements: Sequence[Any], shape: Shape) -> Tensor:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _key(element: Any) -> Hashable:
    if isinstance(element, Lane):
        return element.vector.text, element.at
    if isinstance(element, Complex):
        return _key(element.real), _key(element.imag)
    return (element.text, element.dtype) if isinstance(element, Literal) else element.text


@lru_cache(256)
def layouts(shape: Shape, lanes: int) -> list[Layout]:
    """Vectors along the rows, and if there are columns, along those. No vector ends mid-row."""
    positions = np.arange(prod(shape)).reshape([size for size in shape if size > 1] or [1])
    found = []
    for order in [positions] if positions.ndim == 1 else [positions, positions.swapaxes(-1, -2)]:
        width, flat = order.shape[-1], order.ravel().tolist()
        run = max(lanes // width, 1) * width
        runs = [flat[first : first + run] for first in range(0, len(flat), run)]
        found.append(
            tuple(tuple(x[at : at + lanes]) for x in runs for at in range(0, len(x), lanes))
        )
    return found


def width_for(count: int) -> int:
    return 1 << (count - 1).bit_length()


class Registers:
    """Packs elements into vectors of up to `lanes`, and remembers what it has computed."""

    def __init__(self, k: Builder, lanes: int) -> None:
        self.k, self.lanes = k, lanes
        self._known: ChainMap[Hashable, Any] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A loop's or a branch's body, whose values are not visible afterwards."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def once(self, label: Hashable, elements: Sequence[Any], compute: Callable[[], Any]) -> Any:
        key = label, *map(_key, elements)
        if (found := self._known.get(key)) is None:
            found = self._known[key] = compute()
        return found

    def scalar(self, element: Any) -> Any:
        """An element by itself. In a batch, that is a vector with a lane for each member."""
        if not isinstance(element, Lane):
            return element
        return self.once("lane", [element], lambda: self.k.lane(element.vector, element.at))

    def spread(self, values: Sequence[Any], lanes: int = 1) -> list[Any]:
        """The values, each with as many lanes as the widest."""
        lanes = max(lanes, *(part.lanes for value in values for part in parts(value)))

        def splat(part: Value) -> Any:
            if part.lanes == lanes:
                return part
            return self.once(lanes, [part], lambda: self.k.splat(part, lanes))

        return [each_part(splat, value) for value in values]

    def pack(self, elements: Sequence[Any]) -> Any:
        """A vector that starts with `elements`, or a scalar if they are all that one scalar."""
        first = elements[0]
        if len(elements) == 1 or all(x is first and not isinstance(x, Lane) for x in elements):
            return self.scalar(first)
        return self.once("pack", elements, lambda: self._packed(elements))

    def _packed(self, elements: Sequence[Any]) -> Value:
        k, width = self.k, width_for(len(elements))
        sources = {x.vector.text: x.vector for x in elements if isinstance(x, Lane)}
        packed: Value | None = None
        for text, source in sources.items():
            wanted = {
                to: x.at
                for to, x in enumerate(elements)
                if isinstance(x, Lane) and x.vector.text == text
            }
            if packed is None or source.lanes != width:
                source, wanted = self._moved(source, wanted, width), {to: to for to in wanted}
            picks = [width + wanted[to] if to in wanted else to for to in range(width)]
            packed = source if packed is None else k.shuffle(packed, source, picks)
        loose = [(to, x) for to, x in enumerate(elements) if not isinstance(x, Lane)]
        if packed is None:
            numbers = [x.number if isinstance(x, Literal) else 0 for x in elements]
            packed = k.vector(numbers + [0] * (width - len(numbers)), elements[0].dtype)
            loose = [(to, x) for to, x in loose if not isinstance(x, Literal)]
        for to, scalar in loose:
            packed = k.with_lane(packed, to, scalar)
        return packed

    def _moved(self, source: Value, wanted: dict[int, int], width: int) -> Value:
        """`source` with its lanes where they are wanted. The rest are whatever is cheapest."""
        if len(set(wanted.values())) == 1 and len(wanted) > 1:
            return self.k.shuffle(source, source, [*wanted.values()][:1] * width)
        picks = [wanted.get(to, to % source.lanes) for to in range(width)]
        return self.k.shuffle(source, source, picks)

    def shuffles(self, elements: Sequence[Any]) -> int:
        """Roughly how many instructions `pack` would take."""
        if ("pack", *map(_key, elements)) in self._known:
            return 0
        sources = {x.vector.text if isinstance(x, Lane) else x.text for x in elements}
        is_aligned = all(isinstance(x, Lane) and x.at == to for to, x in enumerate(elements))
        return len(sources) - is_aligned

    def best_layout(self, shape: Shape, operands: Sequence[Sequence[Any]]) -> Layout:
        """The layout that takes the fewest instructions, given each operand's flat elements."""

        def cost(layout: Layout) -> int:
            groups = [[flat[at] for at in group] for flat in operands for group in layout]
            distinct = {tuple(map(id, group)): group for group in groups}
            return len(groups) // 2 + sum(map(self.shuffles, distinct.values()))

        choices = layouts(shape, self.lanes)
        return min(choices, key=cost) if len(choices) > 1 else choices[0]

    def can_pack(self, *tensors: Tensor) -> bool:
        return self.lanes > 1 and not any(isinstance(x.flat[0], Complex) for x in tensors)

    def scalars(self, size: int) -> Layout:
        return tuple((at,) for at in range(size))

    def usual_layout(self, shape: Shape, dtype: DType) -> Layout:
        """How a tensor lies where nothing else decides, as in a loop's carry."""
        if self.lanes == 1 or prod(shape) <= MOST_SCALARS or dtype in COMPLEX:
            return self.scalars(prod(shape))
        return layouts(shape, self.lanes)[0]

    def unpacked(self, values: Sequence[Any], layout: Layout, shape: Shape) -> Tensor:
        """The tensor whose vectors are `values`. A scalar stands for all of a vector's lanes."""
        elements: list[Any] = [None] * prod(shape)
        for value, group in zip(values, layout, strict=True):
            is_vector = len(group) > 1 and value.lanes > 1
            for lane, at in enumerate(group):
                elements[at] = Lane(value, lane) if is_vector else value
        return tensor(elements, shape)

    def apply(
        self,
        label: Hashable,
        function: Callable[..., Any],
        *operands: Tensor,
        packs_from: float = MOST_SCALARS + 1,
    ) -> Tensor:
        """`function` of each element of the operands, which broadcast. `label` identifies it."""
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        flats = [
            (x if x.shape == shape else np.broadcast_to(x, shape)).ravel().tolist()
            for x in operands
        ]
        size = len(flats[0])
        is_packed = size > 2 and all(isinstance(x, Lane) for x in flats[0])
        if self.can_pack(*operands) and (size >= packs_from or (is_packed and packs_from < np.inf)):
            layout = self.best_layout(shape, flats)
        else:
            layout = self.scalars(size)

        def computed(group: tuple[int, ...]) -> Any:
            values = [self.pack([flat[at] for at in group]) for flat in flats]
            return self.once(label, values, lambda: function(*values))

        return self.unpacked([computed(group) for group in layout], layout, shape)


class Slots:
    """A tensor that loops and branches can change. In a batch, each element has `members` lanes."""

    def __init__(self, registers: Registers, shape: Shape, dtype: DType, members: int) -> None:
        self._registers, self._shape = registers, shape
        self._layout = registers.usual_layout(shape, dtype)
        k, part = registers.k, real_part(working(dtype))
        self._variables = [
            [
                k.variable(k.constant(0, part, members * width_for(len(group))))
                for _ in range(2 if dtype in COMPLEX else 1)
            ]
            for group in self._layout
        ]

    def get(self) -> Tensor:
        values = [[variable.value for variable in each] for each in self._variables]
        whole = [Complex(*each) if len(each) == 2 else each[0] for each in values]
        return self._registers.unpacked(whole, self._layout, self._shape)

    def set(self, x: Tensor, mask: Value | None = None) -> None:
        """Changes it, for the members of the batch in `mask`."""
        flat, k = x.ravel().tolist(), self._registers.k
        for group, variables in zip(self._layout, self._variables, strict=True):
            value = self._registers.pack([flat[at] for at in group])
            for variable, part in zip(variables, parts(value), strict=True):
                variable.value = part if mask is None else k.select(mask, part, variable.value)
