"""The stage that arranges a request's scans, in the fewest levels of blocks that fit its room."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from lazy.devices import pool
from lazy.devices.registry import device_named, memory_of
from lazy.graph.node import Node
from lazy.scheduler.cache import record_of
from lazy.scheduler.loops.arrange import Arrangement, arranged
from lazy.scheduler.loops.lengths import in_one_level
from lazy.scheduler.records import Record, Request
from lazy.scheduler.schedule import Ceilings

# With no budget. More states would fault in fresh pages on every run, as the pool would not keep
# them, and that takes longer than computing them again.
_MOST_KEPT_BYTES = pool.MOST_POOLED_BYTES // 2
_LEAST_GAIN = 0.1  # The share of the states that one more level must save.

# By their levels. They last as long as the program is cached.
_known: weakref.WeakKeyDictionary[Record, dict[int, Arrangement]] = weakref.WeakKeyDictionary()


class Arranger:
    """It serves the attempts at one request, each of which may need leaner loops than the last."""

    def __init__(self) -> None:
        self._least_levels = 1
        self._leaner: int | None = None

    def arrange(self, request: Request, ceilings: Ceilings | None) -> Request:
        record, captured = request.record, request.captured
        if not _has_loops(record):
            return request
        room, levels = _room(record, ceilings), self._least_levels
        while _arranged(record, levels).kept_bytes > room and _has_leaner(record, levels):
            if levels > 1 and not ceilings:
                break
            levels += 1
        if ceilings and _has_leaner(record, levels):
            self._leaner = min(self._leaner or levels + 1, levels + 1)
        program, positions, _ = _arranged(record, levels)
        if program is record.program:
            return request
        captured = captured._replace(program=program, nodes=_Sources(captured.nodes, positions))
        return request._replace(captured=captured, record=record_of(program))

    def make_leaner(self) -> bool:
        """Follows a refusal, and says whether another attempt could need less memory."""
        if self._leaner is None:
            return False
        self._least_levels, self._leaner = self._leaner, None
        return True


def _has_loops(record: Record) -> bool:
    if (known := _known.get(record)) is None:
        known = _known[record] = {1: in_one_level(record.program)} if record.has_loops else {}
    return bool(known)


def _arranged(record: Record, levels: int) -> Arrangement:
    if levels not in (known := _known[record]):
        known[levels] = arranged(record.program, levels)
    return known[levels]


def _has_leaner(record: Record, levels: int) -> bool:
    now, deeper = _arranged(record, levels), _arranged(record, levels + 1)
    if levels == 1:  # The second also gives up the stacks of hoisted matmuls.
        return now.program != deeper.program
    return deeper.kept_bytes < (1 - _LEAST_GAIN) * now.kept_bytes


def _room(record: Record, ceilings: Ceilings | None) -> float:
    if not ceilings:
        return _MOST_KEPT_BYTES
    home = memory_of(record.program.default_device or "cpu")
    limits = ceilings.limits.items()
    return min(limit - device_named(name or home).memory.held_bytes() for name, limit in limits)


class _Sources(Sequence[Node]):
    """The node that each instruction came from. It adds no references, which donation counts."""

    def __init__(self, nodes: Sequence[Node], positions: Sequence[int]) -> None:
        self._nodes, self._positions = nodes, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, position: Any) -> Any:
        found = self._positions[position]
        return self._nodes[found] if isinstance(found, int) else _Sources(self._nodes, found)
