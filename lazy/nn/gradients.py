"""Reads, replaces and clears the gradients that parameters have collected. Nothing runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import ParamSpec, TypeVar

from lazy.functions.creation import zeros
from lazy.graph import build, dtypes
from lazy.graph.collector import with_collector_paused
from lazy.graph.ops import Op
from lazy.modes import no_grad
from lazy.scheduler.atomic import Action, at_once, setting
from lazy.scheduler.diagnostics.describe import UPDATE
from lazy.scheduler.realize import building_together
from lazy.scheduler.requests.backward_passes import GRADIENT
from lazy.source import known_line, user_line
from lazy.tensor import Tensor
from lazy.tracing import note_assignment

P = ParamSpec("P")
T = TypeVar("T")


def building_step(function: Callable[P, T]) -> Callable[P, T]:
    """For work between the backward pass and the new weights, which must stay one graph."""

    @functools.wraps(function)
    @with_collector_paused
    def build_step(*args: P.args, **kwargs: P.kwargs) -> T:
        line = user_line()._replace(scope=UPDATE)
        with no_grad(), setting(building_together, True), setting(known_line, line):
            return function(*args, **kwargs)

    return build_step


def gradients_of(parameters: Tensor | Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """By parameter, for those that have one, in the dtype to compute in."""
    return {
        each: each.grad.astype(dtypes.accumulator(each.grad.dtype))
        for each in ([parameters] if isinstance(parameters, Tensor) else parameters)
        if each.grad is not None
    }


def replace_gradients(values: Mapping[Tensor, Tensor], also: Iterable[Action] = ()) -> None:
    """Changes each parameter's `.grad` in place, to any float dtype."""
    actions: list[Action] = []
    for parameter, value in values.items():
        assert parameter.grad is not None
        note_assignment(parameter.grad)
        marked = Tensor._of(build.mark(Op.DETACH, value._node, GRADIENT))
        actions += parameter.grad._actions_to_hold(marked._node)
    at_once([*actions, *also])


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    actions: list[Action] = []
    for each in parameters:
        stays_zero = not set_to_none and each.grad is not None
        note_assignment(each)
        actions += each._actions_to_set_gradient(
            zeros(each.shape, each.dtype) if stays_zero else None
        )
    at_once(actions)
