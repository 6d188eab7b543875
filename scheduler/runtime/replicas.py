"""Copies of buffers in other devices' memory. One lasts as long as its original."""

from __future__ import annotations

import weakref

from lazy.devices.registry import device_named, memory_of
from lazy.graph.node import Buffer

_replicas: weakref.WeakKeyDictionary[Buffer, dict[str, Buffer]] = weakref.WeakKeyDictionary()


def copies_of(original: Buffer) -> dict[str, Buffer]:
    """By memory, the original first."""
    return {
        memory_of(original.location): original,
        **(_replicas.get(original, {}) if _replicas else {}),
    }


def copy_in(memory: str, original: Buffer) -> Buffer:
    """The copy in a memory. One is made if an earlier plan has left its result elsewhere."""
    if original.location == memory:
        return original
    if (found := copies_of(original).get(memory)) is None:
        found = device_named(memory).receive(original.view((-1,)))
    return found


def remember(original: Buffer | None, replica: Buffer) -> None:
    assert original is not None
    _replicas.setdefault(original, {})[memory_of(replica.location)] = replica


def forget(original: Buffer) -> None:
    _replicas.pop(original, None)
