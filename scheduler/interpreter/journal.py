"""Lets the interpreter write into a donated input, by keeping what each write replaces.

So a run that fails or is interrupted changes nothing, and a signal's handler can still compute
from the old value.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.devices.host import PooledBuffer, snapshot
from lazy.graph.node import Node, Shape
from lazy.scheduler.atomic import Action
from lazy.scheduler.interpreter.buffers import copy_of
from lazy.scheduler.requests.donation import Donated
from lazy.scheduler.requests.references import references_to

_open: weakref.WeakSet[Journal] = weakref.WeakSet()  # The inputs' markers keep them alive.


class _Replaced(NamedTuple):
    """The old values at a key of a view that has all of the array's elements."""

    shape: Shape
    strides: tuple[int, ...]
    key: Any
    values: NDArray[Any]


class Journal:
    """The writes to one input. While it is open, the input's buffer is a marker."""

    def __init__(self, node: Node, buffer: PooledBuffer) -> None:
        self.buffer = buffer
        self._node, self._marker = node, Donated(self)
        self._replaced: list[_Replaced] = []
        self._room = node.size  # Past so many elements, one copy of the array would cost less.

    def open(self) -> NDArray[Any]:
        """The input's elements, which are writable unless something else has the buffer."""
        _open.add(self)
        self._node.buffer, buffer = self._marker, self.buffer
        is_alone = references_to(buffer) == 1
        array = buffer.view(self._node.shape)
        array.flags.writeable = is_alone
        return array

    def recorded(self, array: NDArray[Any], key: Any, count: int) -> bool:
        """Keeps the elements that a write is about to replace, unless that would not pay."""
        self._room -= count
        if self._room <= 0 or array.size != self._node.size or min(array.strides) < 0:
            return False
        self._replaced.append(_Replaced(array.shape, array.strides, key, copy_of(array[key])))
        return True

    def undo(self) -> None:
        """Gives the input its buffer back as it was. If this is cut short, it may be repeated."""
        if self._node.buffer is self._marker:
            self._restore(self.buffer)
        self._marker.run = None

    def undo_in_copy(self) -> None:
        """The same, for a run that may only be suspended, and so go on writing."""
        if self._node.buffer is self._marker:
            old = self.buffer
            self._restore(snapshot(old.peek(self._node.shape), old.dtype, old.location))

    def _restore(self, buffer: PooledBuffer) -> None:
        memory = buffer.peek((self._node.size,))
        for shape, strides, key, values in self._replaced[::-1]:
            np.ndarray(shape, buffer.dtype, memory, 0, strides)[key] = values
        if self._node.buffer is self._marker:
            self._node.buffer, self._marker.run = buffer, None

    def actions_to_close(self) -> Sequence[Action]:
        """Those that make the writes final, for the moment at which the results are stored."""
        spent = Donated(None)
        return [(setattr, self._marker, "run", None), (setattr, self, "_marker", spent)]


def restore_inputs() -> None:
    """Undoes what interrupted runs have written."""
    for journal in list(_open) if _open else ():
        journal.undo_in_copy()
