"""Builds a composite such as a norm from a list of its nodes, with no tensor for each step.

Writing a token takes a language model as long to build as to compute, and most of that is these.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec

from lazy.graph.dtypes import DType, is_weak
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.graph.traversal import needed, picker
from lazy.modes import recording
from lazy.scheduler.atomic import setting
from lazy.scheduler.placement.pins import pinned_device
from lazy.scheduler.realize import building_together
from lazy.tensor import Tensor
from lazy.tracing import recorder

P = ParamSpec("P")

_RECIPES_PER_FUNCTION = 64
_PLAIN = frozenset({type(None), bool, int, float})

_Step = tuple[Op, Callable[[Sequence[Node]], Sequence[Node]], Shape, DType, Any]


def from_recipe(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """For a pure function of tensors, numbers and tuples of ints, given by position, whose result
    is a new array in C order. A call that needs a gradient, or is being traced, is an ordinary one.
    """
    recipes: dict[Hashable, list[_Step] | None] = {}

    @functools.wraps(function)
    def built(*args: Any, **kwargs: Any) -> Tensor:
        if kwargs or building_together.get() or recorder.get():
            return function(*args, **kwargs)
        key: tuple[Any, ...] = (pinned_device(),)
        nodes = []
        for each in args:
            if isinstance(each, Tensor) and each._kind is None:
                nodes.append(node := each._node)
                if node.tracking and recording.get():
                    return function(*args, **kwargs)
                key += node.shape, node.dtype, is_weak(node.dtype), node.device
            elif type(each) in _PLAIN or (type(each) is tuple and {*map(type, each)} == {int}):
                key += (each if each is None else repr(each),)
            else:
                return function(*args, **kwargs)
        if not (steps := recipes.get(key)):
            if key not in recipes:  # Only what comes again is worth a recipe.
                if len(recipes) >= _RECIPES_PER_FUNCTION:
                    recipes.clear()
                recipes[key] = None
                return function(*args, **kwargs)
            steps = recipes[key] = _steps_of(function, args)
        for op, pick, shape, dtype, params in steps:
            nodes.append(Node(op, tuple(pick(nodes)), shape, dtype, params))
        return Tensor._of(nodes[-1])

    return built


def _stand_in(model: Node) -> Tensor:
    node = Node(Op.DATA, (), model.shape, model.dtype)
    node.device = model.device
    return Tensor._of(node)


def _steps_of(function: Callable[..., Tensor], args: Sequence[Any]) -> list[_Step]:
    with setting(building_together, True):
        given = [_stand_in(each._node) if isinstance(each, Tensor) else each for each in args]
        result = function(*given)._node
    inputs = [each._node for each in given if isinstance(each, Tensor)]
    work = [node for node in needed([result]) if node.op is not Op.DATA]
    places = {node: place for place, node in enumerate(inputs + work)}
    return [
        (node.op, picker([places[n] for n in node.inputs]), node.shape, node.dtype, node.params)
        for node in work
    ]
