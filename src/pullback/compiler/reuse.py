"""When the groups of a graph are done with a buffer, so that it can hold something else."""

from collections import Counter
from collections.abc import Collection, Sequence

from pullback.compiler import control
from pullback.compiler.groups import Group
from pullback.ir.views import Buffer, View


class Reuse:
    """Groups are counted in the order that they run. Of the inputs, `spare` may be overwritten."""

    def __init__(
        self,
        groups: Sequence[Group],
        inputs: Sequence[View],
        outputs: Sequence[View],
        spare: Collection[Buffer],
    ) -> None:
        self._groups, self._spare = groups, spare
        self._inputs = {view.buffer for view in inputs}
        self._outputs = Counter(view.buffer for view in outputs)
        self._first_write: dict[Buffer, int] = {}
        self._last_use: dict[Buffer, int] = {}
        for number, group in enumerate(groups):
            written = group.writes
            for buffer in written:
                self._first_write.setdefault(buffer, number)
            for buffer in (*written, *(view.buffer for view in group.reads)):
                self._last_use[buffer] = number

    def is_spare(self, view: View, number: int) -> bool:
        """Whether the group with this number may overwrite an operand."""
        buffer = view.buffer
        is_ours = buffer in self._spare if buffer in self._inputs else buffer.data is None
        return is_ours and self._last_use[buffer] <= number and buffer not in self._outputs

    def note_move(self, planned: Buffer, real: Buffer) -> None:
        """A result of a loop or a branch lies in `real`, which may be an input that was spare."""
        self._last_use[real] = self._last_use[planned] + 1  # No group can share its last pass.
        if planned in self._outputs:
            self._outputs[real] += 1

    def first_writer(self, output: View, old: View) -> int | None:
        """The first group that writes `output`, if it could write over the input `old` instead."""
        number = self._first_write.get(output.buffer)
        is_own = (
            output.fills_buffer and output.buffer.is_scratch and output.buffer not in self._inputs
        )
        if number is None or not is_own or self._outputs[output.buffer] > 1:
            return None
        group, last_use = self._groups[number], self._last_use.get(old.buffer, -1)
        if old.buffer in self._outputs or (group.head and control.takes(group.head.call)):
            return None
        is_free = last_use < number or (
            last_use == number and _reads_what_it_writes(group, output, old)
        )
        return number if is_free else None


def _reads_what_it_writes(group: Group, new: View, old: View) -> bool:
    """Whether a nest reads each element of `old` only in the turn that stores that one of `new`."""
    nest = group.nest
    if nest is None or group.head is not None or nest.needs_whole_rows:
        return False
    stores = [store for store in nest.stores if store.view.buffer is new.buffer]
    if old.buffer in group.writes or any(store.terms or store.reduced_axes for store in stores):
        return False
    places = {(store.view.offset, store.view.strides) for store in stores}
    return all(
        not load.operands and (load.view.offset - old.offset, load.view.strides) in places
        for load in nest.loads
        if load.view.buffer is old.buffer
    )
