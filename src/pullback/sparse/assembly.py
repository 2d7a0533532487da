"""From entries in any order, repeats included, to a canonical pattern and its values."""

from __future__ import annotations

from copy import copy

import numpy as np

from pullback.core.arrays import peek
from pullback.core.devices import Device
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor
from pullback.ir.views import Shape
from pullback.sparse.pattern import Pattern, index_tensor
from pullback.sparse.primitives.layout import check_fits
from pullback.sparse.primitives.rows import PERMUTE, ROW_SUM
from pullback.sparse.structure import Indices, inverse_of


class Assembly:
    """The pattern of some keys. Calling it takes a value for each key, and gives the pattern's."""

    def __init__(self, name: str, shape: Shape, keys: Indices, device: Device) -> None:
        check_fits(name, entries=keys.size)
        self._orders: list[Tensor] = []
        self._repeats: list[Tensor] = []
        if not (keys[1:] > keys[:-1]).all():
            order = np.argsort(keys, kind="stable")
            self._orders = [index_tensor(each, device) for each in (order, inverse_of(order))]
            keys = keys[order]
            starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
            if starts.size <= keys.size:
                self._repeats = [index_tensor(starts, device), self._orders[0]]
                keys = keys[starts[:-1]]
        self.pattern = Pattern.from_keys(name, shape, keys, device)

    def to(self, device: Device) -> Assembly:
        moved = copy(self)
        moved.pattern = self.pattern.to(device)
        moved._orders, moved._repeats = (
            [index_tensor(peek(array), device) for array in arrays]
            for arrays in (self._orders, self._repeats)
        )
        return moved

    def __call__(self, values: Tensor) -> Tensor:
        if self._orders:
            values = apply(PERMUTE, values, *self._orders)
        return apply(ROW_SUM, values, *self._repeats) if self._repeats else values
