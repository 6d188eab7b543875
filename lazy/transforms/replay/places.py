"""The tensors that a traced function reads and changes without being given them."""

from __future__ import annotations

import gc
import weakref
from dataclasses import dataclass

from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, Op
from lazy.scheduler.atomic import setting
from lazy.scheduler.realize import building_together
from lazy.tensor import Tensor

_OPAQUE = MARKERS | {Op.DATA}
_OLDER_THAN_TENSORS: list[None] = []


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


def can_survey() -> bool:
    """`gc.freeze()` hides all that is older. Python 3.12 also freezes some objects of its own."""
    return not gc.get_freeze_count() or any(
        each is _OLDER_THAN_TENSORS for each in gc.get_objects()
    )


def survey() -> list[tuple[Place, Node | None]]:
    """What every tensor in the process points at. Asking the collector needs no registry."""
    tensors = [each for each in gc.get_objects() if issubclass(type(each), Tensor) and each._node]
    with setting(building_together, True):
        for tensor in tensors:
            # What is built on a constant or a view may fold it away, and so hide that it was read.
            # Between tensors that share a node, an assignment would not show.
            node = tensor._node
            if (node.op not in _OPAQUE or node.handles > 1) and not node.tracking:
                marker = build.mark(Op.DETACH, node)
                # With an origin, it does not take on the active device and budget.
                marker.origin, marker.budget = node.origin, node.budget
                tensor._point_at(marker)
    gradients = {id(each._grad) for each in tensors}
    places = [Place(weakref.ref(each), False) for each in tensors if id(each) not in gradients]
    places += [
        Place(weakref.ref(n), True) for n in tensors if n._is_variable or n._grad is not None
    ]
    return [(place, place.node()) for place in places]
