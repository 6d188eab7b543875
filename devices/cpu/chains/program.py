"""The words that tell the driver what to call, for the code that writes them and the driver."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from lazy.devices.cpu.llvm.values import Value
from lazy.devices.cpu.runtime.table import Patch

Number = TypeVar("Number", int, Value)
LINE_COLUMNS = 16  # The columns in view stop at a multiple of this.


class Register(IntEnum):
    """The driver's state, at the start of a thread's scratch. Measured magnitudes follow it."""

    SCRATCH = 0  # Its own address.
    MATRIX = 1
    SLICE = 2
    ROW = 3  # The block's first, in its matrix.
    POSITION = 4  # The same, counted through all the matrices.
    HEIGHT = 5
    START = 6  # The block's first column in view.
    STOP = 7


class DriverWords(NamedTuple, Generic[Number]):
    """The first words of the driver's argument block. A job is one slice of a matrix's blocks."""

    rows: Number
    block_rows: Number
    slices: Number  # The blocks of a matrix go to its slices in turn, which evens out a mask.
    first_block: Number
    stop_block: Number
    columns: Number
    panel_columns: Number  # The columns in view start at a multiple of this power of two.
    # Bytes into a thread's scratch: a call's arguments, and what a mask's kernels say of each row.
    call_offset: Number
    starts_offset: Number
    stops_offset: Number
    passes_offset: Number
    # Where each section's calls begin, and so where those of the one before it end.
    job_calls: Number
    bounds_calls: Number  # None if the chain has no mask.
    row_calls: Number
    check_calls: Number
    sum_calls: Number
    end: Number


@dataclass(slots=True)  # Not frozen, which is slow to build, and each new length builds them again.
class Word:
    """A constant, plus multiples of a launch's operands and of the quotients of registers."""

    constant: int = 0
    operands: tuple[tuple[int, int], ...] = ()  # Each by its number, with its weight.
    registers: tuple[tuple[int, int, int], ...] = ()  # Each with its divisor and its weight.

    def __add__(self, other: Word | int) -> Word:
        if not isinstance(other, Word):
            return Word(self.constant + other, self.operands, self.registers)
        operands, registers = self.operands + other.operands, self.registers + other.registers
        return Word(self.constant + other.constant, operands, registers)

    def __mul__(self, factor: int) -> Word:
        operands = [(number, weight * factor) for number, weight in self.operands]
        registers = [(number, by, weight * factor) for number, by, weight in self.registers]
        return Word(self.constant * factor, tuple(operands), tuple(registers))


def operand(number: int) -> Word:
    return Word(operands=((number, 1),))


def register(number: int, divisor: int = 1) -> Word:
    return Word(registers=((number, divisor, 1),))


SCRATCH, MATRIX, SLICE, ROW, POSITION, HEIGHT, _START, _STOP = map(register, Register)
IN_VIEW = _START, _STOP


class TaskCall(NamedTuple):
    """A call of a routine that has a task's signature."""

    routine: int
    words: Sequence[Word | int]
    first: Word | int = 0
    stop: Word | int = 0
    scratch: Word | int = 0


CALL_PREFIX = 4  # The words of a call that come before its arguments.


def append_words(given: Iterable[Word | int], words: list[int], patches: list[Patch]) -> list[int]:
    """Appends the words' constants, and patches for their operands.

    Gives the place, register, divisor and weight of each of their moves.
    """
    moves: list[int] = []
    for place, word in enumerate(given):
        if isinstance(word, Word):
            for each in word.operands:
                patches.append(Patch(len(words), *each))
            for move in word.registers:
                moves += place, *move
            word = word.constant
        words.append(word)
    return moves


def append_call(call: TaskCall, words: list[int], patches: list[Patch]) -> None:
    """Appends the counts of its words and of their moves, and then both."""
    own, start = (call.routine, call.first, call.stop, call.scratch, *call.words), len(words)
    words += len(own), 0
    moves = append_words(own, words, patches)
    words[start + 1] = len(moves) // 4
    words += moves
