"""The instructions of a script: launches with jumps between them, which native code runs.

Their operands number the words of one array, which holds addresses, scalars and counters.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

# The words that every script has. The first is the number of the instruction that runs next.
PLACE, ZERO = RESERVED_WORDS = range(2)
# The `cost` after which a script returns, so that Python can handle Ctrl-C. Every instruction
# costs one more than it says, and none is faster than a few nanoseconds.
COST_PER_CALL = 2_000_000


class Perform(NamedTuple):
    """A piece of a launch, with the words of its operands."""

    launcher: Any
    inputs: Sequence[int]
    scalars: Sequence[int]
    outputs: Sequence[int]
    workspace: int
    cost: int


class Add(NamedTuple):
    """Sets a word to another plus a number."""

    target: int
    source: int
    number: int = 0


class Fetch(NamedTuple):
    """Sets a word to the integer at the address in another."""

    target: int
    address: int
    nbytes: int
    is_signed: bool


class JumpIfBelow(NamedTuple):
    word: int
    limit: int
    place: int


class Pause(NamedTuple):
    """Returns to Python, which does what it stands for and then goes on with the script."""


Order: TypeAlias = Perform | Add | Fetch | JumpIfBelow | Pause


class LaunchScript(Protocol):
    def run(self, words: Any) -> int:
        """Goes on from `words[PLACE]`, in an array of int64, and gives the last instruction run.

        It returns after a `Pause`, at its end, or when it has run for a while.
        """
