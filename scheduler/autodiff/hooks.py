"""Functions that see a gradient on its way back, and may replace it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lazy.graph.build import zeros_like
from lazy.graph.node import Node
from lazy.graph.ops import Op

Hook: TypeAlias = Callable[[Node], Node]
# Takes and gives the gradients of several leaves, by leaf.
SharedHook: TypeAlias = Callable[[dict[Any, Node]], dict[Any, Node]]


class Hooks:
    """A node's gradient hooks.

    A leaf tensor keeps its own, since each update gives it a new node.
    """

    def __init__(self) -> None:
        self._hooks: dict[object, Hook] = {}
        self.shared: SharedHook | None = None  # It runs last, once for all leaves that have it.

    def add(self, hook: Hook) -> RemovableHandle:
        self._hooks[key := object()] = hook
        return RemovableHandle(self._hooks, key)

    def __call__(self, gradient: Node) -> Node:
        for hook in list(self._hooks.values()):
            gradient = hook(gradient)
        return gradient


@dataclass(frozen=True)
class RemovableHandle:
    _hooks: dict[object, Hook]
    _key: object

    def remove(self) -> None:
        self._hooks.pop(self._key, None)


def after_leaves_hooks(variables: Sequence[Node], gradients: Sequence[Node]) -> list[Node]:
    """The variables' gradients after the hooks of their leaf tensors have run."""
    results = list(gradients)
    places: dict[Any, list[int]] = {}  # A leaf that was assigned to between uses has several.
    for place, variable in enumerate(variables):
        leaf = variable.params() if variable.op is Op.VARIABLE else None
        if leaf is not None and leaf._hooks:
            places.setdefault(leaf, []).append(place)

    groups: dict[SharedHook | None, dict[Any, Node]] = {}
    for leaf, (first, *others) in places.items():
        total = sum((gradients[place] for place in others), gradients[first])
        groups.setdefault(leaf._hooks.shared, {})[leaf] = leaf._hooks(total)
    for shared, group in groups.items():
        for leaf, gradient in (shared(group) if shared else group).items():
            for place in places[leaf]:
                results[place] = gradient if place == places[leaf][0] else zeros_like(gradient)
    return results
