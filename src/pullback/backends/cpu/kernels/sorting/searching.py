"""Binary search with no branch: a vector of values goes down the same number of levels."""

from collections.abc import Callable, Sequence

from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import int64
from pullback.ir.failures import Unsupported
from pullback.ir.views import View

_LANES = 32
"""Each level waits for its loads, so many searches go side by side."""

_WORK = 32


def search(
    program: CpuProgram, results: Sequence[View], ordered: View, values: View, *, side: str
) -> None:
    length, count = ordered.shape[-1], values.shape[-1]
    if not length:
        raise Unsupported("an empty row has no element to compare with")
    chunks, per_chunk = split(values.size, _WORK, _LANES)
    program.launch(
        _search, chunks, results[0], program.contiguous(ordered), program.contiguous(values),
        length, count, values.size, per_chunk, is_right=side == "right",
        lanes=_LANES if count >= 4 else 1,
    )  # fmt: skip


def _is_before(x: Value, y: Value) -> Value:
    return (x < y) | ((x == x) & (y != y))


def place_of(
    k: Builder, sought: Value, element: Callable[[Value], Value], length: Value, lanes: int,
    *, is_right: bool,
) -> Value:  # fmt: skip
    """Where `sought` would go among `length` elements. Whatever it is, all probes are in range."""
    place, left = k.variable(k.constant(0, int64, lanes)), k.variable(length)
    with k.repeat_while(lambda: left.value > 0):  # The answer is from `place` to `place + left`.
        step = (left.value + 1) >> 1
        met = element(place.value + (step - 1))
        is_passed = ~_is_before(sought, met) if is_right else _is_before(met, sought)
        place.value += -is_passed.to(int64) & step  # A select would become a jump.
        left.value -= step
    return place.value


def _search(
    k: Builder, found: Pointer, ordered: Pointer, values: Pointer, length: Value, count: Value,
    total: Value, per_chunk: Value, *, is_right: bool, lanes: int,
) -> None:  # fmt: skip
    start, stop = k.share(total, per_chunk)
    for row in k.range(start // count, (stop + count - 1) // count):
        elements = ordered + row * length
        element = elements.gather if lanes > 1 else elements.__getitem__
        first, last = k.larger(start, row * count), k.smaller(stop, (row + 1) * count)
        for span in k.vectors(last, lanes, first):
            found[span] = place_of(k, values[span], element, length, lanes, is_right=is_right)
