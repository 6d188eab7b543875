"""Walks over the DAG, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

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


def needed(roots: Iterable[Node]) -> list[Node]:
    """The nodes that realizing the roots would compute, and the realized ones it would read."""
    return topological(roots, lambda node: node.inputs if node.buffer is None else ())


def stamp(node: Node, origin: Origin | None, device: str | None) -> Node:
    """Tells the nodes just built on the way to this one which line and device they belong to."""
    fresh = [node]
    while fresh and origin is not None:
        current = fresh.pop()
        if current.origin is None:
            current.origin = origin
            current.device = device or current.device
            fresh += current.inputs
    return node
