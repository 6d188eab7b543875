"""Tells when a tensor is in a loop of tiny ops, whose graph would cost far more than its values.

A result is hotter than its hottest operand by the nodes that were built in between, so a loop's
state counts them all. Indexing, and reading the elements, heat the array itself. Work that a graph
does pay for cools every node at once, by raising the floor from which heat is measured. So new
data is always cold, and a training loop never warms up.
"""

from __future__ import annotations

from collections.abc import Iterable

from lazy.graph.node import Clock, Node, Origin
from lazy.graph.ops import Op
from lazy.source import user_line

# Up to here NumPy takes about as long for an op as building its node does, on Zen 3.
SMALL_ELEMENTS = 8192

MOST_GAIN = 64  # Of one op. Its operand may only have been lying about.
SLICE, ELEMENT, READ = 4, 32, 256  # What each adds to the array, by what it costs beside NumPy's.
HOT = 4096  # Past this a tensor is computed, whatever is behind it.
WARM = HOT - 256  # Past this, a small one is if that takes next to nothing.
GRADIENT = 64  # What a node that needs one takes away.
ELEMENTS_PER_DEGREE = SMALL_ELEMENTS // ELEMENT  # A large op cools by its size.
_MOST_LOOKS = 16


class _Floor:
    __slots__ = ("level",)

    def __init__(self) -> None:
        self.level = 0


floor = _Floor()


def parted_arrays(node: Node) -> list[Node]:
    """Some of the arrays from whose slices a small pending value is computed."""
    arrays, waiting = [], [node]
    for each in waiting:
        if each.op is Op.SLICE and each.inputs:
            arrays.append(each.inputs[0])
        elif len(waiting) < _MOST_LOOKS and each.size <= SMALL_ELEMENTS:
            waiting += each.inputs
    return arrays


def count_read(arrays: Iterable[Node]) -> None:
    """A part of each has had a request to itself, which costs as much as a hundred nodes."""
    for each in arrays:
        each.heat = READ + max(each.heat, floor.level)


# `zeros(3)` has no operand to take heat from. Its line is hot once so many of its results have
# become immediate, each within so many nodes of the last.
_LEAST_ADOPTIONS, _MOST_NODES_BETWEEN, _MOST_LINES = 8, 256, 1024
_adoptions: dict[Origin | None, tuple[int, int]] = {}  # How many, and the clock at the latest.


def _recent_adoptions(line: Origin | None) -> int:
    count, latest = _adoptions.get(line, (0, 0))
    return count if Clock.ticks - latest <= _MOST_NODES_BETWEEN else 0


def note_adoption(line: Origin | None) -> None:
    """A tensor that this line made has become immediate."""
    count = _recent_adoptions(line)
    if len(_adoptions) >= _MOST_LINES:
        _adoptions.clear()
    _adoptions[line] = count + 1, Clock.ticks


def is_line_hot() -> bool:
    """Whether the user's current line is making arrays for a hot loop."""
    return bool(_adoptions) and _recent_adoptions(user_line(2)) >= _LEAST_ADOPTIONS
