"""The routines of loops and branches. Each is a CALL with several results.

A body is a `Program` that begins with one DATA instruction for each of its arguments, in order,
whether it reads them or not. After its arrays, the CALL has a SCALAR node with no axes for each of
the body's scalar slots, so a new scalar needs no new plan.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

from lazy.graph.calls import ArrayType, Routine, Signature
from lazy.graph.node import Origin
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Instruction, Program

# Nothing tells how long a while loop runs, and one that runs long must not be left to NumPy.
_TYPICAL_TURNS = 1000


@dataclass(frozen=True)
class Control(Routine):
    """No library runs it. The planner makes it a step that has the plans of its bodies."""

    # For each body, the user's line of each instruction. Equal loops on other lines share a plan.
    origins: tuple[tuple[Origin | None, ...], ...] = field(
        default=(), compare=False, repr=False, kw_only=True
    )

    if TYPE_CHECKING:  # A branch has this as a field, which a real property would shadow.

        @property
        def bodies(self) -> tuple[Program, ...]: ...

    def with_bodies(self, bodies: Sequence[Program]) -> Self:
        raise NotImplementedError

    @property
    def expected_turns(self) -> float:
        """How often each body is taken to run, for estimates."""
        raise NotImplementedError

    def array_count(self, inputs: int) -> int:
        return sum(each.op is Op.DATA for each in self.bodies[0].instructions)

    def run(self, xp: Any, *arrays: Any) -> NoReturn:
        raise TypeError(f"a {self.name} runs only as a step of a plan")


def control_of(instruction: Instruction) -> Control | None:
    """The routine of an instruction that is a loop or a branch."""
    params = instruction.params
    is_control = type(params) is Signature and isinstance(params.routine, Control)
    return params.routine if is_control else None


@dataclass(frozen=True)
class _OneBody(Control):
    body: Program

    @property
    def bodies(self) -> tuple[Program, ...]:
        return (self.body,)

    def with_bodies(self, bodies: Sequence[Program]) -> Self:
        return replace(self, body=bodies[0])


@dataclass(frozen=True)
class Scan(_OneBody):
    """Runs its body `length` times.

    Its arrays are the constants, the first carries and the sequences. The body takes the same, but
    one entry of each sequence. It gives the next carries, and then entries that are stacked.
    The results are the last carries, and then those stacks.
    """

    length: int
    constants: int
    carries: int
    is_reversed: bool = False  # Whether it begins at the last entry. Stacks keep their order.

    @property
    def expected_turns(self) -> float:
        return self.length

    @property
    def turns(self) -> int:
        return self.length

    def with_turns(self, turns: int, results: Sequence[ArrayType]) -> Signature:
        stacks = (ArrayType((turns, *shape[1:]), dtype) for shape, dtype in results[self.carries :])
        return Signature(replace(self, length=turns), (*results[: self.carries], *stacks))


@dataclass(frozen=True)
class While(_OneBody):
    """Runs its body for as long as the first carry, a single bool, is true.

    Its arrays are the constants and the first carries, which the body takes too. The body gives
    the next carries, and the results are the last.
    """

    is_long = True

    constants: int

    @property
    def expected_turns(self) -> float:
        return _TYPICAL_TURNS


@dataclass(frozen=True)
class Branch(Control):
    """Runs one of its bodies, and gives its results.

    Its first array is a single int32 that picks the body, or the nearest one if it is out of range.
    The body takes the other arrays. The bodies share one numbering of scalar slots.
    """

    bodies: tuple[Program, ...]

    def with_bodies(self, bodies: Sequence[Program]) -> Self:
        return replace(self, bodies=tuple(bodies))

    @property
    def expected_turns(self) -> float:
        return 1 / len(self.bodies)

    def array_count(self, inputs: int) -> int:
        return 1 + super().array_count(inputs)
