"""Python's operators, for numbers, tensors and varying arrays in any mix."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from pullback.capture.loops import contractions, numbers
from pullback.capture.loops.aliases import OVERLAPS
from pullback.capture.loops.containers import mapped
from pullback.capture.loops.errors import refusal, required
from pullback.capture.loops.logic import both, negation, truth
from pullback.capture.loops.measured import or_measured
from pullback.capture.loops.numbers import COMPARISONS, Number, is_number
from pullback.capture.loops.session import changing, is_scalar, is_staged, made, produced, session
from pullback.capture.loops.subscripts import overwrite
from pullback.capture.loops.varying import Varying, elementwise
from pullback.core.dtypes import as_dtype, kind_of, promote_dtypes
from pullback.core.modes import modes, switched
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import FLOAT, INEXACT, complex_of, float64, int64, uint64
from pullback.ops.values.conversion import cast

OURS = (Tensor, Varying)
_USUAL = (Tensor, int, float)


def weakened(operands: Sequence[Any], *, compares: bool = False) -> list[Any]:
    """The operands, with each staged number in the dtype that a Python number would take."""
    typed = [x for x in operands if isinstance(x, Tensor | np.ndarray | np.generic)]
    dtypes = [as_dtype(x.dtype) for x in typed if not isinstance(x, Number)]
    if len(dtypes) == len(typed):
        return list(operands)
    common = reduce(promote_dtypes, dtypes) if dtypes else None

    def weak(x: Number) -> Tensor:
        if common is None or (compares and kind_of(common) <= numbers.INT and common is not uint64):
            return numbers.tensor(x)
        if numbers.kind(x) > kind_of(common):
            return numbers.tensor(x, complex_of(common) if common in FLOAT else None)
        return numbers.tensor(x, common)

    return [weak(x) if isinstance(x, Number) else x for x in operands]


def binary(name: str, a: Any, b: Any) -> Any:
    if type(a) in _USUAL and type(b) in _USUAL:
        typed = a if type(a) is Tensor else b
        if type(typed) is not Tensor or typed.dtype in INEXACT:
            return produced(getattr(operator, name)(a, b))
    return _mixed(name, a, b)


@or_measured
def _mixed(name: str, a: Any, b: Any) -> Any:
    function = getattr(operator, name)
    if type(a) is str and name == "mod":
        return a % mapped(as_python, b)
    if not (isinstance(a, OURS) or isinstance(b, OURS)):
        return function(a, b)
    if is_number(a) and is_number(b):
        return numbers.arithmetic(name, a, b)
    if isinstance(a, Varying) or isinstance(b, Varying):
        if name == "matmul":
            return produced(contractions.product(a, b))
        return elementwise(lambda x, y: binary(name, x, y), [a, b])
    if any(isinstance(x, str | bytes | list | tuple) for x in (a, b)):
        a, b = _beside_a_sequence(name, a), _beside_a_sequence(name, b)
    a, b = weakened([a, b], compares=name in COMPARISONS)
    if any(isinstance(x, Tensor) and x.dtype in INEXACT for x in (a, b)):
        return produced(function(a, b))
    with switched(default_dtype=float64):  # NumPy's, for a quotient of integers.
        return produced(function(a, b))


def _beside_a_sequence(name: str, x: Any) -> Any:
    """`[0] * n` repeats a list, and so needs the value of `n`."""
    return as_python(x) if isinstance(x, Number) or name == "mul" else x


def as_python(value: Any) -> Any:
    """A scalar as a Python number, for a use that needs its value, such as a key or a text."""
    if not isinstance(value, Tensor) or not (isinstance(value, Number) or is_scalar(value)):
        return value
    if is_staged(value):
        raise refusal(
            "Python needs the value of a number that is not known while it is recorded",
            "Keep what it indexes in a tensor, or give the loop Python numbers as bounds, so that "
            "it is unrolled.",
        )
    return value.item()


def keyed_by_value(container: Any) -> Any:
    """A new container. Tensors hash by identity, so scalars among its keys become numbers."""
    if type(container) in (set, frozenset, dict) and any(isinstance(x, Tensor) for x in container):
        keys = [mapped(as_python, key) for key in container]
        is_dict = isinstance(container, dict)
        container = (
            dict(zip(keys, container.values(), strict=True)) if is_dict else type(container)(keys)
        )
    return made(container)


def unary(name: str, a: Any) -> Any:
    if isinstance(a, Number):
        return numbers.unary_arithmetic(name, a)
    function = getattr(operator, name)
    return elementwise(function, [a]) if isinstance(a, Varying) else produced(function(a))


def compare(name: str, a: Any, b: Any) -> Any:
    if name in COMPARISONS:
        return binary(name, a, b)
    flag = _is_same(a, b) if name.startswith("is") else _contains(b, a)
    return negation(flag) if "not" in name else flag


def chain(names: Sequence[str], left: Any, *others: Callable[[], Any]) -> Any:
    """`a < b < c`, which reads each operand once, and only if it is needed."""
    right = others[0]()
    first = compare(names[0], left, right)
    return both(first, lambda: chain(names[1:], right, *others[1:])) if names[1:] else first


def _is_same(a: Any, b: Any) -> Any:
    for x, y in ((a, b), (b, a)):
        if isinstance(x, Number) and type(y) is bool and numbers.kind(x) == numbers.BOOL:
            return numbers.arithmetic("eq", x, y)
    if a is b or not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return a is b
    relation = session().aliases.relation(a, b)
    return relation is not OVERLAPS and truth(relation)


def _contains(container: Any, value: Any) -> Any:
    if isinstance(container, OURS) or (isinstance(container, np.ndarray) and is_staged(value)):
        equal = binary("eq", container, value)
        return truth(
            contractions.reduced("any", equal) if isinstance(equal, Varying) else equal.any()
        )
    is_single = is_staged(value) and not value.ndim
    if is_single and isinstance(container, list | tuple | set | frozenset) and len(container) <= 64:
        flags = [truth(binary("eq", value, item)) for item in container]
        return reduce(lambda x, y: numbers.arithmetic("or_", x, y), flags, False)
    return as_python(value) in container


def is_array(value: Any) -> bool:
    """Whether `+=` changes this tensor in place."""
    if isinstance(value, Tensor):
        return not isinstance(value, Number) and not is_scalar(value)
    return isinstance(value, Varying)


def augmented(name: str, old: Any, value: Any) -> Any:
    """What `old += value` and its like assign."""
    if is_array(old):
        overwrite(old, binary(name, old, value))
        return old
    in_place = f"__i{name.rstrip('_')}__"
    if isinstance(old, Tensor) or not hasattr(type(old), in_place):
        return binary(name, old, value)
    if isinstance(old, np.ndarray) and isinstance(value, OURS):
        value = as_numpy(value)
    return getattr(operator, in_place)(changing(old), value)


def truncated(value: Any) -> Any:
    """What an array of integers takes of `value`. As in NumPy, a float loses its fraction."""
    if isinstance(value, Varying):
        if value.dtype not in FLOAT:
            return value
        return Varying(truncated(value.filled(range(value.ndim))), value.extents)
    if not isinstance(value, Tensor) or value.dtype not in FLOAT:
        return int(value) if isinstance(value, float | np.floating) else value
    x = numbers.plain(value)
    fits = abs(cast(x, float64)) < 2.0**63
    return cast(required(x, fits, ValueError, "a float does not fit an integer"), int64)


def as_numpy(value: Any) -> Any:
    """A tensor that is about to be written into one of NumPy's own arrays."""
    if modes.recording is not None and (isinstance(value, Varying) or is_staged(value)):
        raise refusal(
            "it writes a tensor's value into a NumPy array, while it is recorded",
            "Make that array a tensor, as `import pullback.numpy as np` does.",
        )
    return np.asarray(value) if isinstance(value, Tensor) else value
