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
    path: list[tuple[T, Iterator[T]]] = []
    unvisited = iter(roots)
    while True:
        for item in unvisited:
            if item not in seen:
                seen.add(item)
                if found := sources(item):
                    path.append((item, unvisited))
                    unvisited = iter(found)
                    break
                order.append(item)
        else:
            if not path:
                return order
            item, unvisited = path.pop()
            order.append(item)


def ancestry(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they were built from."""
    return topological(roots, operator.attrgetter("inputs"))


def needed(roots: Iterable[Node], given: Container[Node] = ()) -> list[Node]:
    """The nodes that realizing the roots would compute, and the realized ones it would read.

    Nodes that are `given` count as realized.
    """
    order: list[Node] = []  # `topological`, inlined: every request comes here.
    seen: set[Node] = set()
    waiting: list[Any] = [*roots][::-1]  # Above a None lie the inputs of the node below it.
    while waiting:
        if (node := waiting.pop()) is None:
            order.append(waiting.pop())
        elif node not in seen:
            seen.add(node)
            if node.buffer is None and (inputs := node.inputs) and node not in given:
                waiting += node, None
                waiting += inputs[::-1]
            else:
                order.append(node)
    return order


def downstream(graph: Iterable[Node], starts: Iterable[Node]) -> set[Node]:
    """The starts, and the pending nodes of an ordered graph that are computed from any of them."""
    found = set(starts)
    for node in graph if found else ():
        if node.buffer is None and not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A fast function that returns the items at these positions of any sequence."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def stamp(node: Node, origin: Origin | None, device: str | None) -> Node:
    """Sets the source line and device of a node, and of its ancestors that have no line yet."""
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
