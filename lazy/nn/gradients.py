"""Reads, replaces and clears the gradients that parameters have collected. Nothing runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lazy.functions.creation import zeros
from lazy.graph import build, dtypes
from lazy.graph.ops import Op
from lazy.modes import no_grad, setting
from lazy.scheduler.diagnostics.describe import UPDATE
from lazy.scheduler.realize import building_together
from lazy.source import scope
from lazy.tensor import Tensor


@contextmanager
def building_step() -> Iterator[None]:
    """For work between the backward pass and the new weights, which must stay one graph."""
    with no_grad(), setting(building_together, True), setting(scope, UPDATE):
        yield


def gradients_of(parameters: Tensor | Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """By parameter, for those that have one, in the dtype to compute in."""
    return {
        each: each.grad.astype(dtypes.accumulator(each.grad.dtype))
        for each in ([parameters] if isinstance(parameters, Tensor) else parameters)
        if each.grad is not None
    }


def replace_gradient(parameter: Tensor, value: Tensor) -> None:
    """Changes `.grad` in place, to any float dtype. It stays part of its backward pass."""
    assert parameter.grad is not None
    earlier = parameter.grad._node
    backward_pass = earlier.params if earlier.op is Op.DETACH else None
    parameter.grad._point_at(build.mark(Op.DETACH, value._node, backward_pass))


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        stays_zero = not set_to_none and parameter.grad is not None
        parameter.grad = None
        if stays_zero:
            parameter.grad = zeros(parameter.shape, parameter.dtype)


def compute_with_step(parameter: Tensor, value: Tensor) -> None:
    """Makes a single value that is built on gradients an output of the parameter's next step."""
    parameter._losses = (*parameter._losses, value._node)
