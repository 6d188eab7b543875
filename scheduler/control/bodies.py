"""Finds the body that a step is in, with the lines that the user wrote it on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias, overload

from lazy.graph.node import Node, Origin
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Captured, Program
from lazy.scheduler.control.routines import Control

# From the outermost loop inwards, the position of each loop and the number of its body.
BodyPath: TypeAlias = tuple[tuple[int, int], ...]


def captured_at(captured: Captured, path: Iterable[tuple[int, int]]) -> Captured:
    """The body at the end of a path, with its scalars and stand-ins for its nodes."""
    for position, number in path:
        instructions, node = captured.program.instructions, captured.nodes[position]
        call = instructions[position]
        # The program may be a cached one from other lines, or have its loops rewritten.
        routine = call.params.routine
        routine = own if (own := getattr(node.params, "routine", None)) == routine else routine
        assert isinstance(routine, Control)
        slots = call.inputs[routine.array_count(len(call.inputs)) :]
        scalars = [captured.scalars[instructions[n].params] for n in slots]
        body = routine.bodies[number]
        origins = routine.origins[number] if routine.origins else ()
        captured = Captured(body, [], scalars, _StandIns(body, origins, node))
    return captured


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
