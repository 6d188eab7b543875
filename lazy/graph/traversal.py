"""Walks over the DAG, without recursion."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from lazy.graph.node import Node, Origin

T = TypeVar("T", bound=Hashable)


def topological(roots: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything reachable from the roots, each after its sources, in a repeatable order."""
    order: list[T] = []
    seen: set[T] = set()
    path: list[T] = []
    unvisited = [iter(roots)]
    while unvisited:
        for item in unvisited[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                unvisited.append(iter(sources(item)))
                break
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order


def ancestry(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they were built from."""
    return topological(roots, lambda node: node.inputs)


def needed(roots: Iterable[Node], given: Container[Node] = ()) -> list[Node]:
    """The nodes that realizing the roots would compute, and the realized ones it would read.

    Those `given` count as realized. It is `topological` written out, as every request needs it.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[tuple[Node, Iterator[Node]]] = []
    unvisited = iter(roots)
    while True:
        for node in unvisited:
            if node not in seen:
                seen.add(node)
                if node.inputs and node.buffer is None and node not in given:
                    path.append((node, unvisited))
                    unvisited = iter(node.inputs)
                    break
                order.append(node)
        else:
            if not path:
                return order
            node, unvisited = path.pop()
            order.append(node)


def downstream(graph: Iterable[Node], starts: Iterable[Node]) -> set[Node]:
    """The starts, and the pending nodes of an ordered graph that are computed from any of them."""
    found = set(starts)
    for node in graph if found else ():
        if node.buffer is None and not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """What takes the items at these places from any list, at C's speed."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def stamp(node: Node, origin: Origin | None, device: str | None) -> Node:
    """Tells the nodes just built on the way to this one which line and device they belong to."""
    if origin and node.origin is None:
        node.origin, fresh = origin, [node]
        for current in fresh:
            if device:
                current.device = device
            for source in current.inputs:
                if source.origin is None:
                    source.origin = origin
                    fresh.append(source)
    return node
