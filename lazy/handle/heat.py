"""Tells when a tensor is in a loop of tiny ops, whose graph would cost far more than its values.

Nodes have heat. A result is hotter than its hottest operand by the nodes that were built in
between, so a loop's state counts them all. Lines of the user's program have heat too, for a loop
that starts from new data each time: indexing and ops on scalars add to it, and every node takes a
little away. Work that a graph does pay for cools both, by raising the floor from which heat is
measured. So a training loop never warms up.
"""

from __future__ import annotations

from collections.abc import Iterable

from lazy.graph.node import Clock, Node, Origin
from lazy.graph.ops import Op
from lazy.graph.traversal import needed
from lazy.source import user_line

# Up to here NumPy takes about as long for an op as building its node does, on Zen 3.
SMALL_ELEMENTS = 8192

HOT = 4096  # Past this a tensor is computed, whatever is behind it.
WARM = HOT - 256  # Past this, a small one is if that takes next to nothing.
MOST_GAIN = 64  # Of one op. Its operand may only have been lying about.
READ = 256  # What a request for a small part adds to its array.
# What each adds to its line. An adoption is when a tensor that the line made becomes immediate.
SCALAR, SLICE, ELEMENT, ADOPTION = 16, 16, 32, 512
GRADIENT = 64  # What a node that needs one adds to the floor.
ELEMENTS_PER_DEGREE = 256  # And a large op, by its size.

_REQUEST = 8
_HOTTEST_LINE = HOT + 1024
_MOST_LINES, _MOST_LOOKS = 4096, 16


class _Floor:
    __slots__ = ("level",)

    def __init__(self) -> None:
        self.level = 0


floor = _Floor()
# Each line's heat plus the floor and the clock. Both only rise, so a line cools by itself.
_lines: dict[Origin | None, int] = {}
_requests: dict[Origin | None, int] = {}  # The heat from requests for each line's results.


def warm_line(line: Origin | None, warmth: int) -> bool:
    """Says whether the line is now hot."""
    if len(_lines) >= _MOST_LINES:
        _lines.clear()
    cold = floor.level + Clock.ticks
    heat = _lines.get(line, 0) - cold
    heat = warmth if heat < 0 else min(heat + warmth, _HOTTEST_LINE)
    _lines[line] = cold + heat
    return heat > HOT


def cool_line(line: Origin | None) -> None:
    _lines.pop(line, None)


def is_line_hot() -> bool:
    """Whether the one that is calling into the package is."""
    return _lines.get(user_line(2), 0) > floor.level + Clock.ticks + HOT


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
    for each in arrays:
        each.heat = READ + max(each.heat, floor.level)


def count_request(node: Node) -> None:
    """Heats the small arrays that a line keeps asking about, as an objective function does."""
    if len(_requests) >= _MOST_LINES:
        _requests.clear()
    heat = _REQUEST + max(_requests.get(node.origin, 0), floor.level)
    is_hot = heat > floor.level + HOT
    _requests[node.origin] = floor.level + WARM if is_hot else heat
    for each in needed([node]) if is_hot else ():
        if each.buffer is not None and each.size <= SMALL_ELEMENTS:
            each.heat = heat
