"""The routines of loops and branches. Each is a CALL with several results.

A body is a `Program` that begins with one DATA instruction for each of its arguments, in order,
whether it reads them or not. After its arrays, the CALL has a SCALAR node with no axes for each of
the body's scalar slots, so a new scalar needs no new plan.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from lazy.graph.calls import Routine
from lazy.scheduler.capture.program import Program


class Control(Routine):
    """No library runs it. The planner makes it a step that has the plans of its bodies."""

    def run(self, xp: Any, *arrays: Any) -> NoReturn:
        raise TypeError(f"a {self.name} runs only as a step of a plan")


@dataclass(frozen=True)
class Scan(Control):
    """Runs its body `length` times.

    Its arrays are the constants, the first carries and the sequences. The body takes the same, but
    one entry of each sequence. It gives the next carries, and then entries that are stacked.
    The results are the last carries, and then those stacks.
    """

    body: Program
    length: int
    constants: int
    carries: int
    is_reversed: bool = False  # Whether it begins at the last entry. Stacks keep their order.


@dataclass(frozen=True)
class While(Control):
    """Runs its body for as long as the first carry, a single bool, is true.

    Its arrays are the constants and the first carries, which the body takes too. The body gives
    the next carries, and the results are the last.
    """

    body: Program
    constants: int


@dataclass(frozen=True)
class Branch(Control):
    """Runs one of its bodies, and gives its results.

    Its first array is a single int32 that picks the body, which takes the other arrays. The bodies
    share one numbering of scalar slots.
    """

    bodies: tuple[Program, ...]
