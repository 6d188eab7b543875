"""Finds which elements a box of rows touches, and cuts work until a dispatch can bind them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from lazy.devices.contract import DeviceError
from lazy.devices.gpu.dialect import Dialect
from lazy.fusion.ir.index import Index, Quotient, Remainder, Within
from lazy.fusion.ir.kernels import Array, Load, Role, Store
from lazy.fusion.ir.terms import Atom, Loop, Term, walk

# The steps that some loops take. Any other loop takes all of its steps.
Box: TypeAlias = Mapping[Loop, range]
Access: TypeAlias = tuple[Array, Index]


class UnbindableError(DeviceError):
    def __str__(self) -> str:
        return (
            "one result depends on more memory than this GPU can bind at once; "
            "work on the array in pieces, or use another device"
        )


def accesses_in(roots: Sequence[Term]) -> list[Access]:
    accesses = (term for term in walk(roots) if isinstance(term, Load | Store))
    return [(each.array, each.offset) for each in accesses if each.array.role is not Role.SCRATCH]


def reaches(accesses: Sequence[Access], box: Box) -> dict[Array, list[range]]:
    found = defaultdict(list)
    for array, offset in accesses:
        low, high = _clipped(_ends(offset, box), array.size)
        found[array].append(range(low, high + 1))
    return found


def boxes(accesses: Sequence[Access], box: Box, dialect: Dialect) -> Iterator[Box]:
    """Covers a box, in order, with boxes whose elements can be bound."""

    def touched(parts: Sequence[Box]) -> int:
        spans = (span for part in parts for span in reaches(accesses, part).values())
        return sum(len(each) for span in spans for each in span)

    if dialect.can_bind(reaches(accesses, box)):
        yield box
        return
    longest_first = sorted(box, key=lambda loop: -len(box[loop]))
    cuts = [_halves(box, loop) for loop in longest_first if len(box[loop]) > 1]
    if not cuts:
        raise UnbindableError
    for half in min(cuts, key=touched):
        yield from boxes(accesses, half, dialect)


def _halves(box: Box, loop: Loop) -> list[Box]:
    steps, middle = box[loop], len(box[loop]) // 2
    return [{**box, loop: half} for half in (steps[:middle], steps[middle:])]


def _ends(term: Index | Atom, box: Box) -> tuple[int, int]:
    """The least and the greatest value within the box."""
    match term:
        case Loop() if term in box:
            return box[term][0], box[term][-1]
        case Index():
            ends = [
                sorted(end * weight for end in _ends(atom, box)) for atom, weight in term.terms()
            ]
            low, high = (term.constant + sum(pair[side] for pair in ends) for side in (0, 1))
            return low, high
        case Within(index, size):
            return _clipped(_ends(index, box), size)
        case Quotient(dividend, divisor):
            low, high = _ends(dividend, box)
            return low // divisor, high // divisor
        case Remainder(dividend, divisor):
            low, high = _ends(dividend, box)
            if low // divisor == high // divisor:
                return low % divisor, high % divisor
    return term.low, term.high


def _clipped(ends: tuple[int, int], size: int) -> tuple[int, int]:
    low, high = (min(max(end, 0), size - 1) for end in ends)
    return low, high
