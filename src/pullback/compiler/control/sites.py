"""What the lowering of a graph and that of a loop or a branch in it tell each other."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from pullback.core.graph import Graph
from pullback.ir.dtypes import int64
from pullback.ir.program import Program
from pullback.ir.views import View


class LowerGraph(Protocol):
    def __call__(
        self,
        graph: Graph,
        inputs: Sequence[View],
        wishes: Mapping[int, View],
        spare: Collection[int],
        /,
    ) -> list[View]:
        """Adds the steps of a graph to the program, and says where each output lies.

        The inputs at the positions in `spare` may be overwritten. An output that has a wish may be
        computed there; each wish is the view of a spare input.
        """


class Site(NamedTuple):
    """Where a call stands in a program."""

    program: Program
    lower_graph: LowerGraph
    operands: Sequence[View]
    dead: Collection[int] = ()
    """The operands whose memory nothing reads afterwards, and which the program may overwrite."""
    exported: Collection[int] = ()
    """The results that would have to be copied unless they fill a buffer."""

    def is_spare(self, position: int) -> bool:
        """Whether an operand can hold a result."""
        view = self.operands[position]
        sharing = sum(other.buffer is view.buffer for other in self.operands)
        is_alone = sharing == 1 and view.fills_buffer
        return position in self.dead and is_alone and self.can_hold_results(view)

    def constants(self) -> tuple[tuple[int, int], ...]:
        """The position and the value of each operand that is a known int64 on the host."""
        return tuple(
            (at, int(view.buffer.data))
            for at, view in enumerate(self.operands)
            if view.dtype == int64 and view.buffer.data is not None and not view.buffer.data.ndim
            if not view.ndim
        )

    def can_hold_results(self, view: View) -> bool:
        return view.is_contiguous and view.settled().offset % self.program.alignment == 0

    def copy(self, result: View, source: View) -> None:
        if source.size and result != source:
            self.program.copy(result, source)

    def copied(self, source: View) -> View:
        result = self.program.scratch(source.shape, source.dtype)
        self.copy(result, source)
        return result


class Outputs:
    """Settles where a body's outputs lie, after its steps have been made.

    An output that fills a buffer of the body's own is not copied: that buffer is given a home.
    """

    def __init__(self, site: Site, inputs: Iterable[View]) -> None:
        self._site, self._taken = site, {view.buffer for view in inputs}

    def _is_own(self, view: View) -> bool:
        return view.fills_buffer and view.buffer.is_scratch and view.buffer not in self._taken

    def claim(self, view: View) -> View:
        """The same values, in a buffer whose home is for the caller to choose."""
        own = view if self._is_own(view) else self._site.copied(view)
        self._taken.add(own.buffer)
        return own

    def deliver(self, view: View, place: View) -> None:
        """Has `view` end up at `place`, which nothing in the body reads."""
        if self._is_own(view) and self._site.can_hold_results(place):
            view.buffer.home = place
        else:
            self._site.copy(place, view)
