"""Warning of a write into a view that nothing reads afterwards, as in `for row in a: row *= 2`.

Tensors are values, so such a write changes `row` alone. That is sometimes meant, and `a[0] *= 2`
takes the same step, so only the end of the new value's life can tell. Other values pay nothing.
"""

from typing import Any
from weakref import ref

from pullback.core.errors import Site, user_site
from pullback.core.node import Node
from pullback.core.tensor import Tensor

_last_warned: dict[Site, ref[Tensor]] = {}
"""For each line, the tensor that it last failed to reach. A loop over rows warns once."""


class Written(Node):
    """What a view holds after `view += y`. It warns if it dies before its contents are read."""

    __slots__ = ("base", "is_read", "site")

    def __init__(self, value: Node, base: ref[Tensor]) -> None:
        self.base, self.site, self.is_read = base, user_site(), False
        super().__init__(value.spec, value.data, value.op, value.index)

    def __getattribute__(self, name: str) -> Any:
        if name in ("data", "op"):
            self.is_read = True
        return object.__getattribute__(self, name)

    def __del__(self) -> None:
        if not self.is_read and _last_warned.get(self.site) is not self.base:
            _last_warned[self.site] = self.base
            self.site.warn(
                "this write into a view did not reach the tensor that it came from, and nothing "
                "read the view afterwards. Tensors are values: write a[i] *= 2 for row *= 2"
            )


def base_of(x: Tensor) -> ref[Tensor] | None:
    """The tensor that `x` is a view of, or was until it was written to, if that still exists."""
    base = x._node.base if type(x._node) is Written else x._base
    return None if base is None or base() is None else base
