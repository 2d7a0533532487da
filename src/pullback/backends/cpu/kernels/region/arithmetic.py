"""What a region computes on tensors in registers. Each function is one kind of step."""

from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from pullback.backends.cpu.kernels.region.registers import (
    MOST_SCALARS,
    Literal,
    Registers,
    Tensor,
    layouts,
    literal,
    tensor,
)
from pullback.codegen import formulas, philox
from pullback.codegen.formulas import casts
from pullback.codegen.language import Builder, Value
from pullback.ir.dtypes import (
    COMPLEX,
    FLOAT,
    HALF,
    DType,
    float32,
    float64,
    int64,
    uint32,
    uint64,
    working,
)
from pullback.ir.formula import single
from pullback.ir.views import Shape

_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def _is_zero(value: Any) -> bool:
    return isinstance(value, Literal) and value.number == 0


def constant(registers: Registers, *, number: float, dtype: DType) -> Tensor:
    return tensor([literal(registers.k, number, dtype)], ())


def iota(registers: Registers, *, size: int, dtype: DType = int64) -> Tensor:
    return tensor([literal(registers.k, number, dtype) for number in range(size)], (size,))


def pick(registers: Registers, *sources: Tensor, picks: Shape, shape: Shape) -> Tensor:
    elements = [element for source in sources for element in source.flat]
    return tensor([elements[at] for at in picks], shape)


def _chained(k: Builder, g: Value, slope: Value) -> Value:
    """`chain` for scalars. The next step waits for a select, but not for a predicted jump."""
    product = g * slope
    return k.rarely(product != product, lambda: k.select(g == 0, 0, product), product)


def elementwise(
    registers: Registers, *operands: Tensor, name: str, dtype: DType, is_gradient: bool = False
) -> Tensor:
    """One elementwise primitive. In a gradient, a zero may get the other sign."""

    def compute(*values: Any) -> Any:
        if name == "chain" and _is_zero(values[0]):
            return values[0]
        if name == "add" and is_gradient and any(map(_is_zero, values)):
            return values[_is_zero(values[0])]
        is_real_chain = name == "chain" and is_gradient and dtype in (float32, float64)
        if is_real_chain and all(value.lanes == 1 for value in values):
            return _chained(registers.k, *values)
        formula = single(name, tuple(value.dtype for value in values), dtype)
        return formulas.evaluate(registers.k, formula, registers.spread(values))[0]

    is_cheap = formulas.is_cheap(single(name, (), dtype))
    packs_from = inf if dtype in COMPLEX else MOST_SCALARS + 1 if is_cheap else 2
    return registers.apply((name, dtype, is_gradient), compute, *operands, packs_from=packs_from)


def rounded(registers: Registers, x: Tensor, dtype: DType) -> Tensor:
    return elementwise(registers, x, name="cast", dtype=dtype) if dtype in HALF else x


def _folded(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """`x` with one element left along `axis`. Its end is folded onto its start, again and again."""
    while (size := x.shape[axis]) > 1:
        half = 1 << ((size - 1).bit_length() - 1)
        start, middle, end = np.split(x, [size - half, half], axis)
        x = np.concatenate([combine(start, end), middle], axis)
    return x


def reduce(
    registers: Registers, x: Tensor, *, name: str, axes: Shape, shape: Shape, dtype: DType
) -> Tensor:
    if name not in _COMBINERS:
        return _position(registers, np.moveaxis(x, axes[0], 0)[..., None], name).reshape(shape)
    x = elementwise(registers, x, name="cast", dtype=working(dtype))
    combine = partial(elementwise, registers, name=_COMBINERS[name], dtype=working(dtype))
    for axis in axes:
        x = _folded(x, axis, combine)
    return rounded(registers, x.reshape(shape), dtype)


def _position(registers: Registers, x: Tensor, name: str) -> Tensor:
    """Where the first extreme along the first axis is. A NaN beats any number."""

    def beats(challenger: Value, holder: Value) -> Value:
        holds = challenger <= holder if name == "argmax" else challenger >= holder
        return ~holds & (holder == holder)

    choose = partial(registers.apply, "select", registers.k.select)
    places = iota(registers, size=len(x))[:, None]
    best, found = x[0], np.broadcast_to(places[0], x[0].shape)
    for row, place in zip(x[1:], places[1:], strict=True):
        wins = registers.apply(name, beats, row, best)
        best, found = choose(wins, row, best), choose(wins, place, found)
    return found


def running(registers: Registers, x: Tensor, *, name: str, axis: int, dtype: DType) -> Tensor:
    rows = np.split(x, x.shape[axis], axis)
    for at in range(1, len(rows)):
        pair = rows[at - 1 : at + 1]
        rows[at] = elementwise(registers, *pair, name=_COMBINERS[name], dtype=working(dtype))
    return rounded(registers, np.concatenate(rows, axis), dtype)


def matmul(registers: Registers, a: Tensor, b: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    """Sums outer products. A product with a vector takes dot products if those need no turning."""
    depth, k = a.shape[-1], registers.k
    left, right = (
        np.broadcast_to(x, (*shape, depth))
        for x in (a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :])
    )
    steps = [[x[..., at].ravel().tolist() for x in (left, right)] for at in range(depth)]
    can_pack = registers.can_pack(a)
    if can_pack and depth > MOST_SCALARS and min(shape[-2:]) == 1:
        turning = _shuffles(registers, shape, [flat for step in steps for flat in step])
        direct = _shuffles(registers, left.shape, [x.ravel().tolist() for x in (left, right)])
        if prod(shape) == 1 or direct + 2 * prod(shape) < turning:
            terms = elementwise(registers, left, right, name="multiply", dtype=working(dtype))
            return reduce(
                registers, terms, name="sum", axes=(len(shape),), shape=shape, dtype=dtype
            )
    if can_pack and prod(shape) > 2 and prod(shape) * depth > MOST_SCALARS**2:
        layout = registers.best_layout(shape, [*steps[0], *steps[-1]])
    else:
        layout = registers.scalars(prod(shape))

    def total(group: tuple[int, ...]) -> Any:
        result = None
        for step in steps:
            x, y = registers.spread([registers.pack([flat[at] for at in group]) for flat in step])
            if result is None:
                result = x * y
            else:
                result = k.fma(x, y, result) if dtype in FLOAT else result + x * y
        return result

    return rounded(registers, registers.unpacked(list(map(total, layout)), layout, shape), dtype)


def _shuffles(registers: Registers, shape: Shape, flats: list[list[Any]]) -> int:
    layout = layouts(shape, registers.lanes)[0]
    return sum(registers.shuffles([flat[at] for at in group]) for flat in flats for group in layout)


def random_words(registers: Registers, state: Tensor, shape: Shape, member: Value | None) -> Tensor:
    """Philox's four words for each block. A batch's members take their blocks in turn."""
    seed, draw = (registers.scalar(element) for element in state.flat)
    places = iota(registers, size=prod(shape), dtype=uint64)
    if member is not None:
        first = tensor([(member * prod(shape)).to(uint64)], ())
        places = elementwise(registers, places, first, name="add", dtype=uint64)

    def word(at: int, place: Value) -> Any:
        words = registers.once(
            "philox", [seed, draw, place], lambda: philox.block(seed, draw, place)
        )
        return casts.cast(registers.k, words[at], uint32)

    labels = [("word", at, seed.text, draw.text) for at in range(4)]
    columns = [registers.apply(x, partial(word, x[1]), places, packs_from=2) for x in labels]
    return np.stack(columns, -1).reshape(*shape, 4)


STEPS: dict[str, Callable[..., Tensor]] = {
    "literal": constant,
    "iota": iota,
    "pick": pick,
    "map": elementwise,
    "reduce": reduce,
    "running": running,
    "matmul": matmul,
}
