"""The tensors that a traced function reads and changes without being given them."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, Op
from lazy.scheduler.atomic import setting
from lazy.scheduler.realize import building_together
from lazy.tensor import Tensor
from lazy.tracing import recorder

_OPAQUE = MARKERS | {Op.DATA}


@dataclass(frozen=True, slots=True, eq=False)
class Place:
    """A tensor that outlives calls, or its `.grad`, which each backward pass replaces."""

    owner: weakref.ref[Tensor]
    is_gradient: bool

    def tensor(self) -> Tensor | None:
        owner = self.owner()
        return owner._grad if self.is_gradient and owner is not None else owner

    def node(self) -> Node | None:
        return None if (tensor := self.tensor()) is None else tensor._node


class PlaceSurvey:
    """The places of the tensors that a call can reach, and what each held before the call."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        self._arguments = {id(each): each._node for each in arguments}
        self.before: list[tuple[Place, Node | None]] = []
        self.reached: set[int] = set()  # The ids of the tensors.
        self.gradients: dict[Place, Tensor] = {}  # The `.grad` of those that had one.

    def add(self, tensor: Tensor) -> None:
        self.reached.add(id(tensor))
        if id(tensor) not in self._arguments:
            self.before.append((Place(weakref.ref(tensor), False), self._first_node(tensor)))
        place, gradient = Place(weakref.ref(tensor), True), tensor._grad
        self.before.append((place, None if gradient is None else self._first_node(gradient)))
        if gradient is not None:
            self.gradients[place] = gradient

    def _first_node(self, tensor: Tensor) -> Node:
        if id(tensor) in self._arguments:
            return self._arguments[id(tensor)]
        _give_own_node(tensor)
        return tensor._node

    def is_replaced(self, place: Place) -> bool:
        """Whether it is a `.grad` that is now another tensor, or none."""
        return place.is_gradient and place.tensor() is not self.gradients.get(place)


def _give_own_node(tensor: Tensor) -> None:
    # What is built on a constant or a view may fold it away, and so hide that it was read.
    # Between tensors that share a node, an assignment would not show.
    node = tensor._node
    if (node.op not in _OPAQUE or node.handles > 1) and not node.tracking:
        marker = build.mark(Op.DETACH, node)
        # With an origin, it does not take on the active device and budget.
        marker.origin, marker.budget = node.origin, node.budget
        with setting(building_together, True), setting(recorder, None):
            tensor._point_at(marker)
