"""A group: what one kernel will do."""

from collections.abc import Sequence
from dataclasses import dataclass

from pullback.core.node import Op
from pullback.ir.nest import Checked, Nest
from pullback.ir.views import Buffer, View


@dataclass(eq=False)
class Group:
    """A nest, an op with a launcher of its own (`head`), or a product and the nest that follows it.

    `ops` are those that it computes. A cheap op may be computed again in several groups.
    """

    ops: list[Op]
    nest: Nest | None = None
    head: Op | None = None
    operands: Sequence[View] = ()
    results: Sequence[View] = ()
    """Those of the head."""
    keeps_product: bool = True
    """Whether anything but the nest reads the head's result."""
    is_undo: bool = False
    """Whether it runs only if a later step fails, to put back what the next group overwrites."""

    @property
    def reads(self) -> list[View]:
        loads = self.nest.loads if self.nest else []
        return [*self.operands, *(load.view for load in loads)]

    @property
    def writes(self) -> list[Buffer]:
        stores = self.nest.stores if self.nest else []
        return [view.buffer for view in (*self.results, *(store.view for store in stores))]

    @property
    def checks_indices(self) -> bool:
        return self.nest is not None and Checked in map(type, self.nest.values)
