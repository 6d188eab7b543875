"""Checks that the Python state which a trace read is as it was."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, KeysView, Sequence
from itertools import chain, compress, count
from typing import Any

from lazy.transforms.replay.natives import fingerprint

MISSING: Any = object()  # Stands for a name that has no value.

_flattened = chain.from_iterable
_call, _is, _is_not = operator.call, operator.is_, operator.is_not
_is_disjoint: Any = type({}.keys()).isdisjoint


class Guards:
    """Each kind of check is a few parallel lists, so that `hold` runs no Python for an entry.

    A label says, in the user's terms, what a guard watches.
    """

    def __init__(self) -> None:
        self._reads: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._containers: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._items: list[Any] = []  # Of all the containers, end to end.
        self._empty: list[Collection[Any]] = []
        self._tables: list[KeysView[str]] = []
        self._absent: list[frozenset[str]] = []
        self._summaries: list[Callable[[], Any]] = []
        self._summarized: list[Any] = []
        self._typed: list[Collection[Any]] = []
        self._types: list[type] = []
        self._labels: dict[str, list[str]] = {
            kind: [] for kind in ("value", "items", "empty", "absent", "summary", "types")
        }

    def same_value(self, label: str, read: Callable[[], Any], value: Any) -> None:
        """`read` must give this very object or, if it is immutable, one just like it."""
        self._reads.append(read)
        self._values.append(value)
        self._labels["value"].append(label)

    def same_items(self, label: str, container: Collection[Any], items: Sequence[Any]) -> None:
        if not items:
            self._empty.append(container)
            self._labels["empty"].append(label)
            return
        self._containers.append(container)
        self._lengths.append(len(items))
        self._items += items
        self._labels["items"].append(label)

    def still_absent(self, label: str, table: KeysView[str], names: frozenset[str]) -> None:
        self._tables.append(table)
        self._absent.append(names)
        self._labels["absent"].append(label)

    def equal(self, label: str, summary: Callable[[], Any], value: Any) -> None:
        self._summaries.append(summary)
        self._summarized.append(value)
        self._labels["summary"].append(label)

    def same_types(self, label: str, container: Collection[Any], items: Sequence[Any]) -> None:
        self._typed.append(container)
        self._types += map(type, items)
        self._labels["types"] += [label] * len(items)

    def hold(self) -> bool:
        try:
            return (
                all(map(_is, map(_call, self._reads), self._values))
                and not any(self._empty)
                and (not self._containers or self._containers_hold())
                and (not self._tables or all(map(_is_disjoint, self._tables, self._absent)))
                and (not self._summaries or [*map(_call, self._summaries)] == self._summarized)
                and (not self._typed or [*map(type, _flattened(self._typed))] == self._types)
            ) or self.first_change() is None
        except RuntimeError:  # Another thread is changing a container.
            return False

    def _containers_hold(self) -> bool:
        return [*map(len, self._containers)] == self._lengths and all(
            map(_is, _flattened(self._containers), self._items)
        )

    def first_change(self) -> str | None:
        """The label of a guard that fails, if any does."""
        return next((label for label, _ in self._changes()), None)

    def is_obsolete(self) -> bool:
        """Whether the guards keep alive an object that the program has replaced."""
        return any(old is not MISSING and not fingerprint(old) for _, old in self._changes())

    def _changes(self) -> Iterator[tuple[str, Any]]:
        """The label and the old value of each guard that fails."""
        labels = self._labels
        for n, old in _replaced(list(map(_call, self._reads)), self._values):
            yield labels["value"][n], old
        if not self._containers_hold():
            end = 0
            for n, container in enumerate(self._containers):
                start, end = end, end + self._lengths[n]
                now, items = list(container), self._items[start:end]
                if len(now) != len(items):
                    yield labels["items"][n], tuple(items)
                    continue
                yield from ((labels["items"][n], old) for _, old in _replaced(now, items))
                self._items[start:end] = items
        yield from ((label, None) for label in compress(labels["empty"], self._empty))
        for label, table, names in zip(labels["absent"], self._tables, self._absent, strict=True):
            if not table.isdisjoint(names):
                yield f"{label}.{min(table & names)}", None
        differences = map(operator.ne, map(_call, self._summaries), self._summarized)
        yield from ((label, None) for label in compress(labels["summary"], differences))
        differences = map(_is_not, map(type, _flattened(self._typed)), self._types)
        yield from ((label, None) for label in compress(labels["types"], differences))


def _replaced(now: list[Any], expected: list[Any]) -> Iterator[tuple[int, Any]]:
    """The positions and old values that differ. Equal values are adopted, to pass next time."""
    for n in compress(count(), map(_is_not, now, expected)):
        if (old := fingerprint(expected[n])) and old == fingerprint(now[n]):
            expected[n] = now[n]
        else:
            yield n, expected[n]
