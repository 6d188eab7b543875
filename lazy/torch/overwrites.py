"""Undoes the writes in place that a bad index has spoiled, outside any optimizer's step.

PyTorch would have raised before it made them. They are updates by hand, averages and statistics.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence, Set
from typing import NamedTuple

from lazy.graph.node import Clock, Node
from lazy.graph.ops import MARKERS
from lazy.scheduler.atomic import Action
from lazy.scheduler.requests import rollback
from lazy.source import known_line
from lazy.torch.storage import Contents


class _Overwrite(NamedTuple):
    tick: int
    old_serial: int  # A reference to the old value would keep it from being donated.
    module: tuple[str, ...]


# Those of each storage since it last had a computed value.
_overwrites: weakref.WeakKeyDictionary[Contents, list[_Overwrite]] = weakref.WeakKeyDictionary()


def note(written: Contents, earlier: Contents) -> None:
    """Precedes a write. The two differ if a tensor is given another storage, by `.data`."""
    old, origin = earlier._node, known_line.get()
    is_computed = old.buffer is not None or not old.inputs
    if is_computed or earlier in _overwrites:
        _overwrites[written] = writes = [] if is_computed else _overwrites.pop(earlier)
        writes.append(_Overwrite(Clock.ticks, old.serial, origin.scope if origin else ()))


def _actions_to_undo(graph: Sequence[Node], spoiled: Set[Node]) -> list[Action]:
    """A module's state goes back whole, so that a batch norm does not count the batch either."""
    since = min((each.serial for each in spoiled if each.op not in MARKERS), default=Clock.ticks)
    first_writes = {
        contents: first
        for contents, writes in _overwrites.items()
        if contents._node.buffer is None and not (contents._transaction or contents.as_gradient)
        if (first := next((each for each in writes if each.tick >= since), None))
    }
    modules = {first.module for each, first in first_writes.items() if each._node in spoiled}
    good = {node.serial: node for node in graph if node not in spoiled}
    actions: list[Action] = []
    for contents, first in first_writes.items():
        is_undone = contents._node in spoiled or (first.module and first.module in modules)
        if is_undone and (old := good.get(first.old_serial)):
            writes = _overwrites[contents]
            actions += contents._actions_to_hold(old)
            actions.append((writes.__delitem__, slice(writes.index(first), None)))
    return actions


rollback.other_undoings.append(_actions_to_undo)
