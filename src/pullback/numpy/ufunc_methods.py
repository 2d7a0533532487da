"""The class of universal functions: their keywords, and methods such as `reduce` and `at`."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import (
    in_dtype,
    in_float64,
    not_covered,
    numpy_function,
    store,
    write,
)
from pullback.ops.indexing.assignment import add_at
from pullback.ops.operands import as_axes, as_axis, as_tensor, as_tensors
from pullback.ops.reductions.basic import total_dtype


def _like(x: Tensor, value: Any) -> Tensor:
    return pb.astype(value, x.dtype, device=x.device)


class ufunc:
    """One of NumPy's universal functions, on tensors.

    `total` and `running` are the library's own reduction and scan by this function, if it has
    them. Others are made from `function`, in few steps if it `is_associative`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        total: Callable[..., Tensor] | None = None,
        running: Callable[..., Tensor] | None = None,
        *,
        is_associative: bool = False,
    ) -> None:
        original = getattr(np, name)
        self.__name__, self.__doc__ = name, f"NumPy's `{name}`, on tensors."
        self.nin, self.nout, self.identity = original.nin, original.nout, original.identity
        self.nargs, self.signature = original.nargs, original.signature
        self.function, self._total, self._running = function, total, running
        self._is_associative = is_associative or total is not None

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r} on tensors>"

    def __reduce__(self) -> str:
        return self.__name__

    __module__ = "pullback.numpy"

    @in_float64
    def __call__(self, *args: Any, **options: Any) -> Any:
        if len(args) == self.nin and not options:
            return self.function(*args)
        if not self.nin <= len(args) <= self.nargs:
            raise TypeError(f"{self.__name__}: takes {self.nin} operands, got {len(args)}")
        outs: dict[str, Any] = {"out": args[self.nin :]} if len(args) > self.nin else {}
        return self._call(args[: self.nin], **outs, **options)

    def _call(
        self,
        operands: tuple[Any, ...],
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
        order: str = "K",
        subok: bool = True,
        **core_axes: Any,
    ) -> Any:
        """Where `where` is false the result is what `out` held, or else 0."""
        if dtype is not None and np.dtype(dtype) != pb.bool:
            operands = tuple(in_dtype(self.__name__, operands, dtype, casting))
        computed = self.function(*operands, **core_axes)
        results = list(computed) if self.nout > 1 else [computed]
        outs = out if isinstance(out, tuple) else (out,)
        for at, target in enumerate((*outs, *[None] * (self.nout - len(outs)))):
            result = results[at] if dtype is None else pb.astype(results[at], dtype)
            if target is not None and casting == "unsafe":
                result = pb.astype(result, target.dtype)
            if where is not True:
                before = pb.zeros_like(result) if target is None else target
                result = pb.where(pb.astype(where, pb.bool, device=result.device), result, before)
            if target is not None:
                result = store(self.__name__, target, result, broadcasts=True)
            results[at] = result
        return tuple(results) if self.nout > 1 else results[0]

    def _needs_two(self, method: str) -> str:
        name = f"{self.__name__}.{method}"
        if (self.nin, self.nout) != (2, 1) or self.signature:
            raise ValueError(f"{name}: needs an elementwise function of two operands")
        return name

    def _operand(self, array: Any, dtype: Any) -> Tensor:
        """`array` in the dtype in which this function combines its elements."""
        x = as_tensor(array)
        if dtype is None and self._running is not None:
            dtype = total_dtype(x.dtype)
        elif dtype is None:
            sample = pb.ones((), x.dtype, device=x.device)
            dtype = self.function(sample, sample).dtype
        return x if x.dtype == dtype else x.astype(dtype)

    @in_float64
    def outer(self, A: Any, B: Any, /, **options: Any) -> Any:
        left, right = as_tensors(A, B)
        return self(left.reshape(left.shape + (1,) * right.ndim), right, **options)

    @numpy_function
    def reduce(
        self,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tensor:
        name, x = self._needs_two("reduce"), self._operand(array, dtype)
        axes = () if not x.ndim and axis in (0, -1) else as_axes(name, axis, x.ndim)
        start = self.identity if initial is None else initial
        is_empty = prod(x.shape[at] for at in axes) == 0
        if is_empty or where is not True:
            if start is None:
                raise ValueError(f"{name}: has no identity, so this needs an initial value")
            # The initial value cannot stand for what is left out of a sum: it would count again.
            neutral = _like(x, start if self.identity is None else self.identity)
            if is_empty:
                x = pb.full([1 if at in axes else n for at, n in enumerate(x.shape)], neutral)
            elif self._is_associative:
                x = pb.where(pb.astype(where, pb.bool, device=x.device), x, neutral)
            else:
                raise not_covered(name, "where=")
        if self._total is not None:
            result = pb.asarray(self._total(x, axes, keepdims=keepdims), x.dtype)
            return result if initial is None else self.function(_like(x, initial), result)
        first = None if start is None else _like(x, start)
        if len(axes) > 1 and not self._is_associative:
            raise ValueError(f"{name}: depends on the order, so it takes one axis")
        kept = [n for at, n in enumerate(x.shape) if at not in axes]
        rows = pb.moveaxis(x, axes, range(len(axes))).reshape(prod(x.shape[a] for a in axes), *kept)
        if first is not None and is_empty:
            rows = pb.full((1, *kept), first)
        elif first is not None:
            rows = pb.concat([pb.full((1, *kept), first), rows])
        result = self._folded(rows)
        return pb.expand_dims(result, axes) if keepdims else result

    def _folded(self, rows: Tensor) -> Tensor:
        if not self._is_associative:
            return self._scanned(rows)[-1]
        while (half := rows.shape[0] // 2) > 0:
            rows = pb.concat([self.function(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
        return rows[0]

    def _scanned(self, rows: Tensor, groups: Tensor | None = None) -> Tensor:
        """The running results along the first axis. They start again where `groups` changes."""
        if not self._is_associative:
            results = [rows[0]]
            for row in rows[1:]:
                results.append(self.function(results[-1], row))
            return pb.stack(results)
        distance = 1
        while distance < rows.shape[0]:
            joined = self.function(rows[:-distance], rows[distance:])
            if groups is not None:
                joined = pb.where(groups[:-distance] == groups[distance:], joined, rows[distance:])
            rows, distance = pb.concat([rows[:distance], joined]), 2 * distance
        return rows

    @numpy_function
    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Tensor:
        name, x = self._needs_two("accumulate"), self._operand(array, dtype)
        axis = as_axis(name, axis, x.ndim)
        if self._running is not None:
            return self._running(x, axis, dtype=x.dtype)
        return pb.moveaxis(self._scanned(pb.moveaxis(x, axis, 0)), 0, axis) if x.size else x

    @numpy_function
    def reduceat(
        self, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
    ) -> Tensor:
        name, x = self._needs_two("reduceat"), self._operand(array, dtype)
        rows, starts = pb.moveaxis(x, axis, 0), np.asarray(indices).tolist()
        if not all(0 <= start < rows.shape[0] for start in starts):
            raise IndexError(f"{name}: an index is out of range for size {rows.shape[0]}")
        spans = zip(starts, [*starts[1:], rows.shape[0]], strict=False)
        parts = [self.reduce(rows[a : max(a + 1, b)], dtype=x.dtype) for a, b in spans]
        return pb.stack(parts, axis) if parts else pb.moveaxis(rows[:0], 0, axis)

    @in_float64
    def at(self, a: Any, indices: Any, b: Any = None, /) -> None:
        """Applies the function in place, once for each time that `indices` names an element."""
        if (b is None) != (self.nin == 1) or self.nout != 1 or self.signature:
            raise ValueError(f"{self.__name__}.at: takes an array, indices and each other operand")
        if self.function is pb.add and isinstance(a, Tensor):
            add_at(a, indices, b)
            return
        x = as_tensor(a)
        places = pb.arange(x.size, device=x.device).reshape(x.shape)[indices]
        given = [] if b is None else [as_tensor(b, x.device)]
        others = [pb.broadcast_to(each, places.shape).flatten() for each in given]
        flat, places = x.flatten().copy(), places.flatten()
        if self._is_associative:
            order = pb.argsort(places)
            places = places[order]
            # Of the writes to one place the last wins, and that has the result for all of them.
            flat[places] = self.function(flat[places], self._scanned(others[0][order], places))
        else:
            for place, *operands in zip(places, *others, strict=True):
                flat[place] = self.function(flat[place], *operands)
        write(a, ..., flat.reshape(x.shape))
