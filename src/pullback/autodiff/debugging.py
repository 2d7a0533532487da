"""Finding the operation that makes the first NaN."""

from collections.abc import Sequence
from functools import reduce
from typing import Any
from weakref import finalize

import numpy as np

from pullback.autodiff.sweep import whole_of
from pullback.core.calls import Call
from pullback.core.errors import Site, user_site
from pullback.core.handles import array_of, history_of
from pullback.core.modes import modes, switched
from pullback.core.tape import Link
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.elementwise.base import Pointwise


def debug_nans() -> switched:
    """A block, or a decorator, in which the first operation that makes a NaN raises.

    The `FloatingPointError` gives the user's line; for a gradient, that of the forward operation.
    A NaN that an operand already has is passed on in silence. Compiled functions run eagerly.

    >>> with pb.debug_nans():
    ...     pb.log(pb.tensor(-1.0))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    FloatingPointError: log made a NaN, at ...
    """
    return switched(observer=_NanFinder())


class _NanFinder:
    """Reverse rules make NaNs that they then mask, so theirs count only if they leave the sweep."""

    def __init__(self) -> None:
        self._origins: dict[int, str] = {}
        """Where each array from a sweep got its NaN, by the array's identity."""
        self._latest: str | None = None

    def __call__(self, call: Call, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        site = modes.site or user_site()
        for result in results:
            link = whole_of(history) if (history := history_of(result)) else None
            if isinstance(link, Link) and link.call is call:
                link.site = site
        for result, nans in zip(_floats(results), _nans(results), strict=True):
            if nans.any() and (origin := self._origin(nans, call, operands, site)):
                if not modes.in_reverse:
                    raise FloatingPointError(origin)
                array = array_of(result)
                self._latest = self._origins[id(array)] = origin
                finalize(array, self._origins.pop, id(array), None)

    def _origin(self, nans: Any, call: Call, operands: Sequence[Tensor], site: Site) -> str | None:
        """What made these NaNs, or None if they came with the data."""
        for operand in operands:
            if id(array_of(operand)) in self._origins:
                return self._origins[id(array_of(operand))]
        if not _is_new(nans, call, operands):
            return None
        if not modes.in_reverse:
            return f"{call.primitive} made a NaN, at {site}"
        inner = self._latest if call.primitive.holds_function else None
        return inner or f"{call.primitive} made a NaN in the backward pass, at {site}"


def _is_new(nans: Any, call: Call, operands: Sequence[Tensor]) -> bool:
    if isinstance(call.primitive, Pointwise):
        return bool(np.any(nans & ~reduce(np.logical_or, _nans(operands), np.False_)))
    return not any(map(np.any, _nans(operands)))


def _floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those that have values, and can hold a NaN."""
    return [x for x in tensors if x.dtype in INEXACT and array_of(x) is not None]


def _nans(tensors: Sequence[Tensor]) -> list[Any]:
    return [np.isnan(x.device.backend.to_host(array_of(x))) for x in _floats(tensors)]
