"""A loop as a block of steps. Its rows are views that move, so they are never copied.

Each carried value lies in one of three ways. If the body computes it over the old one, it stays in
one place. If not, two places take turns. And if the loop also stacks it, each step reads one row of
that stack and writes the next.
"""

from collections.abc import Sequence

from pullback.compiler.control import stacks
from pullback.compiler.control.sites import Outputs, Site
from pullback.core.control import Loop
from pullback.core.spec import Spec, StackSpec
from pullback.ir.dtypes import uint8
from pullback.ir.program import Enclosing
from pullback.ir.sizes import Register, Size, ceil_div, larger, less
from pullback.ir.views import Stack, View

_LINE_BYTES = 64


def lower_loop(loop: Loop, site: Site) -> list[View]:
    return _Lowering(loop, site).run()


def _stacks_among(views: Sequence[View]) -> list[View]:
    return [view for view in views if isinstance(view.buffer, Stack)]


class _Lowering:
    def __init__(self, loop: Loop, site: Site) -> None:
        self.loop, self.site, self.program = loop, site, site.program
        self.start, self.sequences, self.fixed = loop.parts(site.operands)
        self.rows = [node.spec for node in loop.body.outputs[loop.carried :]]
        self.turn, self.side = Register("turn"), Register("side")
        self.count: Size = self.turn  # A while loop knows it only once it has ended.
        if loop.length == "counted":
            self.count = larger(self.program.read(site.operands[-1]), 0)
        elif loop.length != "while":
            self.count = loop.length
        self.index = self.count - 1 - self.turn if loop.reverse else self.turn
        self.carry = [self.program.scratch(view.shape, view.dtype) for view in self.start]
        self.histories = self._find_histories()
        extended = set(self.histories.values())
        self.stacked = [self._new_rows(row, at in extended) for at, row in enumerate(self.rows)]

    def _find_histories(self) -> dict[int, int]:
        """For each carried value that can lie in its own stack, the number of that stack."""
        loop, found = self.loop, {}
        is_scan = isinstance(loop.length, int)
        carried = {node: at for at, node in enumerate(loop.body.inputs[: loop.carried])}
        for at, node in enumerate(loop.body.outputs[loop.carried :]):
            has_room = loop.carried + at not in self.site.exported if is_scan else not loop.reverse
            if node in carried and has_room and node.spec.nbytes % self.program.alignment == 0:
                found[carried[node]] = at
        return found

    def _new_rows(self, row: Spec, has_extra: bool) -> View:
        if isinstance(self.loop.length, int) and not isinstance(row, StackSpec):
            return self.program.scratch((self.loop.length + has_extra, *row.shape), row.dtype)
        return stacks.new(row)

    def _history_row(self, carried: int, turn: Size) -> View:
        """Where a carried value lies before the step `turn`."""
        rows = self.stacked[self.histories[carried]]
        return rows.row(self.count - turn if self.loop.reverse else turn)

    def run(self) -> list[View]:
        loop, program = self.loop, self.program
        program.loops.append(Enclosing({view.buffer for view in self.fixed}, []))
        with program.aside() as body:
            in_place = self._lower_body()
        program.steps += program.loops.pop().preamble
        results = list(self.carry)
        program.assign(self.turn, 0)
        program.assign(self.side, 0)
        self._make_room(self.count + 1)
        for at, (view, start) in enumerate(zip(self.carry, self.start, strict=True)):
            if at in in_place and self.site.is_spare(at):
                view.buffer.home = results[at] = start
            else:
                self.site.copy(view, start)
        for stack in _stacks_among(self.stacked):
            stacks.clear(program, stack)
        if loop.length != "while":
            # A tensor may lie in a row of some stack, so its buffer does not tell what it is.
            for sequence, row in zip(self.sequences, loop.parts(loop.body.inputs)[1], strict=True):
                if isinstance(loop.stacked(row.spec), StackSpec):
                    stacks.pad(program, sequence, self.count)
        title = f"loop of {loop.length} steps" if type(loop.length) is int else "loop"
        with program.block(title, repeats=True) as block:
            if loop.length == "while":
                program.leave(block, unless=program.read(self.carry[0]))
                self._make_room(self.turn + 2)
                for sequence in self.sequences:
                    stacks.pad(program, sequence, self.turn + 1)
            else:
                program.leave(block, unless=less(self.turn, self.count))
            program.steps += body
            program.assign(self.turn, self.turn + 1)
            program.assign(self.side, 1 - self.side)
        if not isinstance(loop.length, int):
            for at in self.histories:  # A later loop may pad the stack.
                results[at] = self.site.copied(results[at])
        return results + [self._finished(rows) for rows in self.stacked]

    def _make_room(self, count: Size) -> None:
        for stack in _stacks_among(self.stacked):
            stacks.reserve(self.program, stack, count)

    def _finished(self, rows: View) -> View:
        if isinstance(rows.buffer, Stack):
            stacks.set_rows(self.program, rows, self.count)
            return rows
        assert isinstance(self.count, int)
        return rows.narrow(0, (rows.shape[0] - self.count) * self.loop.reverse, self.count)

    def _lower_body(self) -> set[int]:
        """Adds one step's work, and says which carried values it leaves where they were."""
        loop = self.loop
        current = [stacks.row_at(self.program, view, self.index) for view in self.sequences]
        inputs = [*self.carry, *current, *self.fixed]
        wishes = {at: view for at, view in enumerate(self.carry) if at not in self.histories}
        views = self.site.lower_graph(loop.body, inputs, wishes, wishes.keys())
        outputs = Outputs(self.site, inputs)
        in_place = {at for at, view in wishes.items() if views[at] == view or not view.size}
        for at, old in enumerate(self.carry):
            if at in self.histories:
                new = outputs.claim(views[at])
                old.buffer.home = self._history_row(at, self.turn)
                new.buffer.home = self._history_row(at, self.turn + 1)
            elif at not in in_place:
                self._alternate(old, outputs.claim(views[at]))
        for at, rows in enumerate(self.stacked):
            if isinstance(self.rows[at], StackSpec):
                stacks.push(self.program, rows, self.index, views[loop.carried + at])
            elif at not in self.histories.values():
                outputs.deliver(views[loop.carried + at], rows.row(self.index))
        return in_place

    def _alternate(self, old: View, new: View) -> None:
        room = ceil_div(old.buffer.nbytes, _LINE_BYTES) * _LINE_BYTES
        pair = self.program.scratch((2, room), uint8)
        old.buffer.home, new.buffer.home = pair.row(self.side), pair.row(1 - self.side)
