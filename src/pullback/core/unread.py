"""Warning of a write into a view that nothing reads afterwards, as in `for row in a: row *= 2`.

Tensors are values, so such a write changes `row` alone. That is sometimes meant, and `a[0] *= 2`
takes the same step, so only the end of the new value's life can tell. Other values pay nothing.
"""

from typing import Any
from weakref import ref

from pullback.core.errors import Site, user_site
from pullback.core.node import Node
from pullback.core.tensor import Tensor

_new = object.__new__

_last_warned: dict[Site, ref[Tensor]] = {}
"""For each line, the tensor that it last failed to reach. A loop over rows warns once."""


class _Written(Node):
    """What a view holds after `view += y`, which ran at `site`."""

    __slots__ = ("base", "site")
    base: ref[Tensor]
    site: Site


class _Unread(_Written):
    """Such a value until its contents are first read. It warns if it dies before that."""

    __slots__ = ()

    @property
    def data(self) -> Any:
        self.__class__ = _Written  # type: ignore[assignment]
        return self.data

    @property
    def op(self) -> Any:  # type: ignore[override]
        self.__class__ = _Written  # type: ignore[assignment]
        return self.op

    def __del__(self) -> None:
        if _last_warned.get(self.site) is not self.base:
            _last_warned[self.site] = self.base
            self.site.warn(
                "this write into a view did not reach the tensor that it came from, and nothing "
                "read the view afterwards. Tensors are values: write a[i] *= 2 for row *= 2"
            )


def replace_value(x: Tensor, value: Node, *, is_leaf: bool) -> None:
    """Points `x` at the `value` of `x + y`, for `x += y`. If it is a view, that must be read.

    It is for `update` alone, whose own callers are in the library too.
    """
    base = x._node.base if isinstance(x._node, _Written) else x._base
    x._base = None
    if base is None or base() is None or is_leaf:
        x._node = value
        return
    node = x._node = _new(_Written)
    node.spec, node.data, node.op, node.index = value.spec, value.data, value.op, value.index
    node.base, node.site = base, user_site(3)
    node.__class__ = _Unread
