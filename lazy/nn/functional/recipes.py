"""Builds a composite such as a norm from a list of its nodes, with no tensor for each step.

A small net takes as long to build as to compute, and most of that is these.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from lazy.graph import build
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape, Tracking
from lazy.graph.ops import MARKERS, Op
from lazy.graph.traversal import needed, picker
from lazy.handle.heat import GRADIENT, floor
from lazy.modes import recording
from lazy.scheduler.atomic import setting
from lazy.scheduler.memory.budget import active_budget
from lazy.scheduler.placement.pins import pinned_device
from lazy.scheduler.realize import building_together
from lazy.source import user_line
from lazy.tensor import Tensor
from lazy.tensor.alike import bare_node
from lazy.tracing import recorder

P = ParamSpec("P")
Results = TypeVar("Results", bound=Tensor | tuple[Tensor, ...])

_RECIPES_PER_FUNCTION = 64
_PLAIN = frozenset({bool, int, float})

_Step = tuple[Op, Callable[[Sequence[Node]], Any], Shape, DType, Any, str | None]


class _Recipe(NamedTuple):
    steps: list[_Step]
    results: list[int] | None  # The places of several. A single one is last.
    is_tracked: bool
    cooling: int  # What its work adds to the floor of heat.

    def follow(self, nodes: tuple[Node, ...]) -> Tensor | tuple[Tensor, ...]:
        """Unless it is tracked, the result needs no detaching from a layer's weights."""
        origin, heat = user_line(2), floor.level
        for each in nodes:
            if each.tracking:
                floor.level += GRADIENT
            if each.heat > heat:
                heat = each.heat
        for op, pick, shape, dtype, params, device in self.steps:
            if op in MARKERS:
                node = build.mark(op, pick(nodes)[0], params)
            elif self.is_tracked:
                node = Node(op, pick(nodes), shape, dtype, params)
            else:
                node = bare_node(op, pick(nodes), shape, dtype, params, origin)
            node.origin, node.device = origin, device
            nodes += (node,)
        floor.level += self.cooling
        tensors = []
        for place in self.results or (-1,):
            nodes[place].budget, nodes[place].heat = active_budget(), heat + len(self.steps)
            tensors.append(Tensor._of(nodes[place]))
        return tuple(tensors) if self.results else tensors[0]


def from_recipe(function: Callable[P, Results]) -> Callable[P, Results]:
    """For a pure function of tensors, numbers and tuples of ints, given by position, whose results
    are new arrays in C order. A call that is being traced is an ordinary one.
    """
    recipes: dict[Hashable, _Recipe] = {}

    @functools.wraps(function)
    def built(*args: Any, **kwargs: Any) -> Results:
        if kwargs or building_together.get() or recorder.get():
            return function(*args, **kwargs)
        key: tuple[Any, ...] = (pinned_device(),)
        nodes: tuple[Node, ...] = ()
        records = recording.get()
        for each in args:
            if each is None:
                key += (None,)
            elif isinstance(each, Tensor) and each._kind is None:
                nodes += (node := each._node,)
                key += (records and node.tracking,)
                key += node.shape, node.dtype, id(node.dtype), node.device  # Weak ones are equal.
            elif type(each) in _PLAIN or (type(each) is tuple and {*map(type, each)} == {int}):
                key += type(each), each or repr(each)  # Which tells -0.0 from 0.0.
            else:
                return function(*args, **kwargs)
        if not (recipe := recipes.get(key)):
            if len(recipes) >= _RECIPES_PER_FUNCTION:
                recipes.clear()
            recipe = recipes[key] = _recipe_of(function, args)
        return cast(Results, recipe.follow(nodes))

    return built


def _stand_in(model: Node) -> Tensor:
    node = Node(Op.DATA, (), model.shape, model.dtype)
    node.device, node.tracking = model.device, model.tracking if recording.get() else Tracking.NONE
    return Tensor._of(node)


def _recipe_of(function: Callable[..., Any], args: Sequence[Any]) -> _Recipe:
    level = floor.level
    with setting(building_together, True):
        given = [_stand_in(each._node) if isinstance(each, Tensor) else each for each in args]
        made = function(*given)
    results = [each._node for each in (made if isinstance(made, tuple) else [made])]
    inputs = [each._node for each in given if isinstance(each, Tensor)]
    work = [node for node in needed(results) if node.op is not Op.DATA]
    places = {node: place for place, node in enumerate(inputs + work)}
    steps: list[_Step] = [
        (n.op, picker([places[each] for each in n.inputs]), n.shape, n.dtype, n.params, n.device)
        for n in work
    ]
    several = [places[each] for each in results] if isinstance(made, tuple) else None
    return _Recipe(steps, several, any(each.tracking for each in inputs), floor.level - level)
