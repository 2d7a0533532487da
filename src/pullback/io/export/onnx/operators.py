"""The ONNX operators for each primitive, but for loops and branches.

A translation takes the builder, the call, and the operands. It may compute with the call's
symbols, but not compare them: their guards have been collected by now.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf, pi, prod, sqrt
from typing import Any

from pullback.core.calls import Call
from pullback.io.export.onnx.builder import Builder, Value
from pullback.ir import dtypes
from pullback.ir.dtypes import FLOAT, DType, bool_, int64
from pullback.ir.symbols import estimate, is_symbol

Translation = Callable[..., Value | Sequence[Value]]

OPERATORS: dict[str, Translation] = {}

_COMPUTED_IN: dict[DType, DType] = {
    **dict.fromkeys((dtypes.float16, dtypes.bfloat16), dtypes.float32),
    **dict.fromkeys((dtypes.int8, dtypes.int16, dtypes.uint8, dtypes.uint16), dtypes.int32),
    dtypes.uint32: int64,
}
"""Runtimes have few kernels for narrow dtypes."""


def _wide(x: Value) -> Value:
    return x.to(_COMPUTED_IN.get(x.dtype, x.dtype))


def _number(x: Value) -> Value:
    return x.to(dtypes.int32) if x.dtype == bool_ else _wide(x)


def _wrapping(x: Value) -> Value:
    """For operations whose bits do not depend on whether the operands are signed."""
    return x.to(int64) if x.dtype == dtypes.uint64 else _number(x)


def translates(
    *names: str, on: Callable[[Value], Value] | None = None
) -> Callable[[Translation], Translation]:
    """Registers a translation. `on` converts its operands, and its results are cast back."""

    def register(function: Translation) -> Translation:
        def translation(b: Builder, call: Call, *operands: Value) -> list[Value]:
            made = function(b, call, *(operands if on is None else map(on, operands)))
            results = [made] if isinstance(made, Value) else made
            return [y.to(spec.dtype) for y, spec in zip(results, call.results, strict=True)]

        OPERATORS.update(dict.fromkeys(names, translation))
        return function

    return register


def _is(size: Any, number: int) -> bool:
    return not is_symbol(size) and size == number


# Elementwise operations.

_ALIKE = "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log pow relu round"
_ALIKE += " sigmoid sign sin sinh sqrt tan tanh add gelu less equal"
_RENAMED = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "less_equal": "LessOrEqual"}
_RENAMED |= {"maximum": "Max", "minimum": "Min", "negative": "Neg"}


@translates(*_ALIKE.split(), *_RENAMED, on=_number)
def _elementwise(b: Builder, call: Call, *operands: Value) -> Value:
    name = call.primitive.name
    if name == "relu" and operands[0].dtype not in FLOAT:
        return operands[0].then("Max", 0)
    if name == "tan" and operands[0].dtype == dtypes.float64:
        return operands[0].then("Sin") / operands[0].then("Cos")
    operands = tuple(map(_wrapping, operands)) if name in ("negative", "pow") else operands
    return b.op(_RENAMED.get(name, name.title()), *operands)


@translates("tanh_gelu", on=_wide)
def _tanh_gelu(b: Builder, call: Call, x: Value) -> Value:
    if x.dtype == dtypes.float64:  # The operator's constants have single precision.
        return x * (0.5 + 0.5 * (sqrt(2 / pi) * x * (1 + 0.044715 * x * x)).then("Tanh"))
    return x.then("Gelu", approximate="tanh")


@translates("not_equal", on=_number)
def _not_equal(b: Builder, call: Call, x: Value, y: Value) -> Value:
    return ~x.equals(y)


@translates("bitwise_and", "bitwise_or", "bitwise_xor", on=_wide)
def _bitwise(b: Builder, call: Call, x: Value, y: Value) -> Value:
    kind = call.primitive.name.removeprefix("bitwise_").title()
    return x.then(kind if x.dtype == bool_ else f"Bitwise{kind}", y)


@translates("where")
def _where(b: Builder, call: Call, condition: Value, x: Value, y: Value) -> Value:
    return condition.to(bool_).choose(_wrapping(x), _wrapping(y))


def floor_division(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient and the remainder, as in Python. For integers, dividing by 0 gives zeros."""
    if x.dtype in FLOAT:
        rest = x.then("Mod", y, fmod=1)
        rest = (~rest.equals(0) & (rest < 0).then("Xor", y < 0)).choose(rest + y, rest)
        is_plain = y.equals(0) | x.then("IsInf") | y.then("IsInf")
        return is_plain.choose(x / y, ((x - rest) / y).then("Round")), rest
    divisor = y.equals(0).choose(1, y)
    rest = x.then("Mod", divisor)
    return y.equals(0).choose(0, (x - rest) / divisor), rest


@translates("floor_divide", "remainder", on=_number)
def _division(b: Builder, call: Call, x: Value, y: Value) -> Value:
    return floor_division(x, y)[call.primitive.name == "remainder"]


@translates("cast", "copy", "identity", "barrier", "transfer")
def _unchanged(b: Builder, call: Call, x: Value) -> Value:
    return x


@translates("require")
def _require(b: Builder, call: Call, holds: Value) -> Value:
    return b.passed(holds, call.params["message"])


# Making and moving elements.


@translates("number")
def _symbol(b: Builder, call: Call) -> Value:
    return b.value(call.params["value"], call.results[0].dtype)


def _range(b: Builder, count: int) -> Value:
    return b.op("Range", *map(b.value, (0, count, 1)))


@translates("iota")
def _iota(b: Builder, call: Call) -> Value:
    return _range(b, call.params["size"])


@translates("reshape")
def _reshape(b: Builder, call: Call, x: Value) -> Value:
    return x.reshape(call.results[0].shape)


@translates("transpose")
def _transpose(b: Builder, call: Call, x: Value) -> Value:
    return x.transpose(call.params["order"])


@translates("broadcast", on=_wide)
def _broadcast(b: Builder, call: Call, x: Value) -> Value:
    return x.expand(call.results[0].shape)


@translates("concat")
def _concat(b: Builder, call: Call, *pieces: Value) -> Value:
    return b.op("Concat", *pieces, axis=call.params["axis"])


@translates("split", on=_wide)
def _split(b: Builder, call: Call, x: Value) -> list[Value]:
    sizes, axis = call.params["sizes"], call.params["axis"]
    return b.node("Split", [x, b.sizes(sizes)], [x.dtype] * len(sizes), axis=axis)


def flipped(b: Builder, x: Value, axis: int) -> Value:
    return x.then("Slice", *(b.sizes([number]) for number in (-1, -(1 << 63), axis, -1)))


def _sliced(b: Builder, x: Value, bounds: Sequence[Any]) -> Value:
    """Slices forwards and flips after, since a stop of -1 would count from the end."""
    rows, backwards = [], []
    for axis, (first, count, given) in enumerate(bounds):
        if (step := estimate(given)) < 0:  # A symbol here has been pinned.
            first, step = first + (count - 1) * step, -step
            backwards.append(axis)
        rows.append((first, first + count * step, axis, step))
    x = x.then("Slice", *map(b.sizes, zip(*rows, strict=True))) if rows else x
    return reduce(partial(flipped, b), backwards, x)


@translates("slice")
def _slice(b: Builder, call: Call, x: Value) -> Value:
    return _sliced(b, x, call.params["bounds"])


def _padded(b: Builder, x: Value, widths: Sequence[Sequence[Any]], fill: float = 0) -> Value:
    return x.then("Pad", b.sizes([pair[side] for side in (0, 1) for pair in widths]), fill)


def _scattered(x: Value, values: Value, rows: Value, shape: Sequence[Any], mode: str) -> Value:
    """Writes rows of a matrix. This operator, unlike ScatterND, takes repeated ones in order."""
    rows = rows.reshape([shape[0], 1]).expand(shape)
    reduction = "add" if mode == "add" else "none"
    return x.then("ScatterElements", rows, values.reshape(shape), reduction=reduction)


@translates("write_slice", on=_wrapping)
def _write_slice(b: Builder, call: Call, x: Value, values: Value) -> Value:
    (whole, part), bounds, mode = (
        call.operands,
        call.params["bounds"],
        call.params.get("mode", "set"),
    )
    if whole.ndim and all(_is(step, 1) for _, _, step in bounds):
        pairs = zip(bounds, whole.shape, strict=True)
        widths = [(first, size - first - count) for (first, count, _), size in pairs]
        if mode == "add":
            return x + _padded(b, values, widths)
        is_inside = _padded(b, b.value(1, dtypes.int32).expand(part.shape), widths).to(bool_)
        return is_inside.choose(_padded(b, values, widths), x)
    places = _sliced(b, _range(b, whole.size).reshape(whole.shape), bounds)
    written = _scattered(x.reshape([whole.size, 1]), values, places, [part.size, 1], mode)
    return written.reshape(whole.shape)


def _gathered(b: Builder, x: Value, indices: Sequence[Value]) -> Value:
    if len(indices) == 1:
        return x.then("Gather", indices[0].to(int64))
    columns = [index.to(int64).then("Unsqueeze", b.sizes([-1])) for index in indices]
    return x.then("GatherND", b.op("Concat", *columns, axis=-1))


@translates("gather")
def _gather(b: Builder, call: Call, x: Value, *indices: Value) -> Value:
    return _gathered(b, x, indices)


@translates("scatter", on=_number)
def _scatter(b: Builder, call: Call, x: Value, values: Value, *indices: Value) -> Value:
    shape, count = call.results[0].shape, len(indices)
    height, width = prod(shape[:count]), prod(shape[count:])
    rows = _gathered(b, _range(b, height).reshape(shape[:count]), indices)
    matrix, written = x.reshape([height, width]), [call.operands[2].size, width]
    return _scattered(matrix, values, rows, written, call.params["mode"]).reshape(shape)


# Reductions and sorting.


@translates("sum", "prod", "max", "min", on=_number)
def _reduce(b: Builder, call: Call, x: Value) -> Value:
    dtype, params = call.results[0].dtype, call.params
    x = x if dtype == bool_ else x.to(_COMPUTED_IN.get(dtype, dtype))
    kind = f"Reduce{call.primitive.name.title()}"
    if not params["axes"]:
        return x
    x = _wrapping(x) if kind in ("ReduceSum", "ReduceProd") else x
    return x.then(kind, b.sizes(params["axes"]), keepdims=int(params["keepdims"]))


@translates("argmax", "argmin", on=_number)
def _position(b: Builder, call: Call, x: Value) -> Value:
    kind, params = f"Arg{call.primitive.name[3:].title()}", call.params
    return x.then(kind, axis=params["axes"][0], keepdims=int(params["keepdims"]), gives=int64)


@translates("cumsum", on=_wrapping)
def _cumsum(b: Builder, call: Call, x: Value) -> Value:
    return x.then("CumSum", b.value(call.params["axis"]))


@translates("sort", "argsort", on=_number)
def _sort(b: Builder, call: Call, x: Value) -> Value:
    if _is(call.results[0].shape[-1], 0):
        return b.value(0).expand(call.results[0].shape)
    count, largest = b.sizes(call.results[0].shape[-1:]), int(call.params["descending"])
    found = b.node("TopK", [x, count], [x.dtype, int64], largest=largest)
    return found[call.primitive.name == "argsort"]


# Products and networks.


@translates("matmul", "fast_matmul", on=_wide)
def _matmul(b: Builder, call: Call, x: Value, y: Value) -> Value:
    return x.then("MatMul", y)


@translates("softmax", on=_wide)
def _softmax(b: Builder, call: Call, x: Value) -> Value:
    return x.then("LogSoftmax" if call.params["logarithm"] else "Softmax")


@translates("norm", on=_wide)
def _norm(b: Builder, call: Call, x: Value, *affine: Value) -> Value:
    eps: float = call.params["eps"]
    if call.params["centered"] and x.dtype == dtypes.float32:
        affine = affine or (b.value(1, x.dtype).expand(call.results[0].shape[-1:]),)
        return x.then("LayerNormalization", *affine, epsilon=float(eps))
    x = x - x.then("ReduceMean", b.sizes([-1])) if call.params["centered"] else x
    y = x / ((x * x).then("ReduceMean", b.sizes([-1])) + eps).then("Sqrt")
    y = y * affine[0] if affine else y
    return y + affine[1] if len(affine) > 1 else y


def _channels_first(x: Value, rank: int) -> Value:
    return x.transpose([0, rank - 1, *range(1, rank - 1)])


def _channels_last(x: Value, rank: int) -> Value:
    return x.transpose([0, *range(2, rank), 1])


def _kernel(x: Value, rank: int) -> Value:
    return x.transpose([rank - 1, rank - 2, *range(rank - 2)])


def _sliding(call: Call) -> dict[str, Any]:
    return {"strides": call.params["stride"], "dilations": call.params["dilation"]}


def _image(b: Builder, call: Call, x: Value, most: float, fill: float) -> tuple[Value, list[int]]:
    """The image with channels first, and its `pads`, or else padded already."""
    padding, x = call.params["padding"], _channels_first(x, call.operands[0].ndim)
    pads = [pair[side] for side in (0, 1) for pair in padding]
    if any(is_symbol(width) or width > most for width in pads):
        return _padded(b, x, [(0, 0), (0, 0), *padding], fill), [0] * len(pads)
    return x, pads


@translates("convolution", on=_wide)
def _convolution(b: Builder, call: Call, x: Value, kernel: Value) -> Value:
    (x, pads), rank = _image(b, call, x, inf, 0), call.operands[0].ndim
    y = x.then(
        "Conv", _kernel(kernel, rank), pads=pads, group=call.params["groups"], **_sliding(call)
    )
    return _channels_last(y, rank)


@translates("convolution_transpose", on=_wide)
def _convolution_transpose(b: Builder, call: Call, x: Value, kernel: Value) -> Value:
    (image, weights), params, rank = call.operands, call.params, call.operands[0].ndim
    x, kernel = _channels_first(x, rank), _kernel(kernel, rank)
    whole = x.then("ConvTranspose", kernel, group=params["groups"], **_sliding(call))
    bounds, widths = [(0, image.shape[0], 1)], [(0, 0)]
    for axis, space in enumerate(params["space"]):
        bounds.append((params["padding"][axis][0], space, 1))
        widths.append((0, params["stride"][axis]))  # No window reaches the last few cells.
    channels = weights.shape[-2] * params["groups"]
    y = _padded(b, _channels_last(whole, rank), [*widths, (0, 0)])
    return _sliced(b, y, [*bounds, (0, channels, 1)])


@translates("max_pool", on=_wide)
def _max_pool(b: Builder, call: Call, x: Value) -> Value:
    window = call.params["window"]
    x, pads = _image(
        b, call, x if x.dtype in FLOAT else x.to(dtypes.float64), min(window) - 1, -inf
    )
    y = x.then("MaxPool", kernel_shape=window, pads=pads, **_sliding(call))
    return _channels_last(y, call.operands[0].ndim)
