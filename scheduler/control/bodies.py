"""Finds the body that a step is in, with the lines that the user wrote it on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias, overload

from lazy.graph.node import Node, Origin
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Captured, Program
from lazy.scheduler.control.routines import Control, control_of

# From the outermost loop inwards, the position of each loop and the number of its body.
BodyPath: TypeAlias = tuple[tuple[int, int], ...]


def captured_at(captured: Captured, path: Iterable[tuple[int, int]]) -> Captured:
    """The body at the end of a path, with its scalars and stand-ins for its nodes."""
    lines: set[Origin | None] = set()
    for position, number in path:
        instructions, node = captured.program.instructions, captured.nodes[position]
        call = instructions[position]
        # The program may be a cached one from other lines, or have its loops rewritten.
        routine = call.params.routine
        routine = own if (own := getattr(node.params, "routine", None)) == routine else routine
        lines = lines or _lines_in(own)
        assert isinstance(routine, Control)
        slots = call.inputs[routine.array_count(len(call.inputs)) :]
        scalars = [captured.scalars[instructions[n].params] for n in slots]
        body = routine.bodies[number]
        written = routine.origins[number] if routine.origins else ()
        origins = [each if each in lines else None for each in written]
        captured = Captured(body, [], scalars, _StandIns(body, origins, node))
    return captured


def _lines_in(routine: object) -> set[Origin | None]:
    """Those of a loop as this request has it. Its rewritten form may name an equal loop's."""
    if not isinstance(routine, Control):
        return set()
    inner = (control_of(each) for body in routine.bodies for each in body.instructions)
    return set().union(*routine.origins, *map(_lines_in, inner))


class _StandIns(Sequence[Node]):
    """A node without inputs for each instruction. One with no line of its own has the loop's."""

    def __init__(self, body: Program, origins: Sequence[Origin | None], loop: Node) -> None:
        self._body, self._origins, self._loop = body, origins, loop

    def __len__(self) -> int:
        return len(self._body.instructions)

    @overload
    def __getitem__(self, position: int) -> Node: ...
    @overload
    def __getitem__(self, position: slice) -> list[Node]: ...
    def __getitem__(self, position: int | slice) -> Node | list[Node]:
        if isinstance(position, slice):
            return [self[n] for n in range(len(self))[position]]
        op, _, shape, dtype, params, _ = self._body.instructions[position]
        node = Node(op, (), shape, dtype, None if op is Op.DATA else params)
        node.origin = (self._origins[position] if self._origins else None) or self._loop.origin
        return node
