"""Flattens the nested concats that a loop builds by appending to an array.

Left nested, they would copy each piece again for every later one.
"""

from __future__ import annotations

from collections import Counter

from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Program


def absorbed_concats(program: Program) -> set[int]:
    """The positions of the concats whose only use is as a piece of another along the same axis."""
    instructions = program.instructions
    nested = [
        source
        for each in instructions
        if each.op is Op.CONCAT
        for source in each.inputs
        if (piece := instructions[source]).op is Op.CONCAT
        and (piece.params, piece.device) == (each.params, each.device)
    ]
    if not nested:
        return set()
    uses = Counter(source for each in instructions for source in each.inputs)
    uses.update(program.outputs)
    return {position for position in nested if uses[position] == 1}


def pieces_of(program: Program, position: int, absorbed: set[int]) -> list[int]:
    """A concat's inputs in order, with its own pieces in place of each one that is absorbed."""
    pieces, waiting = [], list(reversed(program.instructions[position].inputs))
    while waiting:
        if (source := waiting.pop()) in absorbed:
            waiting += reversed(program.instructions[source].inputs)
        else:
            pieces.append(source)
    return pieces
