"""Puts plain numbers in the place of stand-ins, where those could be told apart or be kept."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable
from types import CellType, FrameType
from typing import Any

from lazy.tensor import Tensor
from lazy.transforms.replay.natives import SCALARS, is_own
from lazy.transforms.replay.numbers import Live
from lazy.transforms.replay.snapshots import AttributeSnapshot

# Code that names one of these may ask for a float's type, or give it to C that takes no other.
NEEDING_FLOATS = frozenset({"type", "JSONEncoder", "sleep", "timedelta", "Decimal"})
_MOST_ITEMS, _MOST_DEPTH = 200_000, 20


class Unwrapping:
    """Searches only new objects, and only so far. A trace then holds only for the values found."""

    def __init__(self, is_old: Callable[[object], bool]) -> None:
        self._is_old = is_old
        self._items_left = _MOST_ITEMS
        self._above: set[int] = set()  # The ids of the objects that are being searched.

    def in_frame(self, frame: FrameType) -> None:
        """For a profiling hook, whose changes to the locals Python keeps."""
        for name, value in list((variables := frame.f_locals).items()):
            if (new := self.of(value)) is not value:
                variables[name] = new

    def of(self, value: Any) -> Any:
        """The same object with plain numbers in it, or a new tuple or number."""
        if type(value) is Live:
            return value.fixed()
        if type(value) in SCALARS or self._is_old(value) or id(value) in self._above:
            return value
        cost = 1 + (len(value) if type(value) in (tuple, list, dict, deque) else 0)
        if cost > self._items_left or len(self._above) > _MOST_DEPTH:
            return value
        self._items_left -= cost
        self._above.add(id(value))
        try:
            return self.within(value)
        finally:
            self._above.discard(id(value))

    def within(self, value: Any) -> Any:
        """Searches even an old object, though not the old ones that it has."""
        kind = type(value)
        if issubclass(kind, tuple):
            items = list(tuple.__iter__(value))
            if changes := self._changes(dict(enumerate(items))):
                return tuple.__new__(kind, [changes.get(n, each) for n, each in enumerate(items)])
        elif issubclass(kind, list | deque):
            base: Any = list if issubclass(kind, list) else deque
            for n, new in self._changes(dict(enumerate(base.__iter__(value)))).items():
                base.__setitem__(value, n, new)
        elif issubclass(kind, dict):
            dict.update(value, self._changes(value))
            if Live in map(type, dict.keys(value)):
                items = [(self.of(key), each) for key, each in value.items()]
                value.clear()
                value.update(dict(items))
        elif kind is CellType:
            with contextlib.suppress(ValueError):  # It is empty.
                if (new := self.of(value.cell_contents)) is not value.cell_contents:
                    value.cell_contents = new
        elif not (issubclass(kind, Tensor | type) or is_own(kind.__module__)):
            self.in_attributes(AttributeSnapshot(value, ""))
        return value

    def in_attributes(self, holder: AttributeSnapshot) -> None:
        if type(holder.table) is dict:
            self.within(holder.table)
        for name, new in self._changes(holder.in_slots()).items():
            holder.slots[name].__set__(holder.owner, new)

    def _changes(self, items: dict[Any, Any]) -> dict[Any, Any]:
        pairs = list(dict.items(items))
        return {key: new for key, old in pairs if (new := self.of(old)) is not old}
