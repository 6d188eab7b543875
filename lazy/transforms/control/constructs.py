"""What loops and branches share: a CALL for their values, and a side edge to their rules.

A plan sees only the CALL, whose routine holds the body as a program. The rules need the body as
it was traced, with its markers, hooks and custom gradients, so they belong to a joint.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType, call_with_results
from lazy.graph.node import Node, Tracking
from lazy.graph.ops import Op
from lazy.scheduler.autodiff import custom
from lazy.scheduler.control.routines import Control
from lazy.transforms.control.bodies import TracedBody

# Gives a body's outputs for a batch, from its arguments. Those at the first positions have the
# batch as their first axis, and so will the outputs at the second.
Batcher: TypeAlias = Callable[
    [TracedBody, Sequence[Node], Collection[int], Collection[int]], list[Node]
]


class Construct(custom.Derivatives):
    """A loop or a branch, which is applied to the arrays that its routine takes."""

    @abstractmethod
    def routine(self) -> tuple[Control, list[Node]]:
        """The routine, and the scalars of its bodies."""

    @abstractmethod
    def types(self) -> list[ArrayType]:
        """The shape and dtype of each result."""

    @abstractmethod
    def reached(self, inputs: Iterable[int], *, by_gradients: bool) -> Collection[int]:
        """The results that depend on any of some inputs."""

    @abstractmethod
    def batched(
        self, inputs: Sequence[Node], varying: Collection[int], batcher: Batcher
    ) -> list[Node]:
        """The results for a batch, which is the first axis of the inputs that are `varying`.

        It is the first axis of the results that depend on those, too.
        """

    def __call__(self, inputs: Sequence[Node]) -> list[Node]:
        return self.with_rules(inputs, self.values(inputs))

    def values(self, inputs: Sequence[Node]) -> list[Node]:
        """The results, through which no gradient flows."""
        routine, scalars = self.routine()
        values = call_with_results(routine, [*inputs, *scalars], self.types())
        whole = values[0].inputs[0]
        pins = (whole.device, *(body.default_device for body in routine.bodies))
        device = next(filter(None, pins), None)
        for node in (whole, *values):
            node.tracking, node.device = Tracking.NONE, device
        return values

    def with_rules(self, inputs: Sequence[Node], values: Sequence[Node]) -> list[Node]:
        if not (tracked := [n for n, node in enumerate(inputs) if node.tracking]):
            return list(values)
        active = self.reached(tracked, by_gradients=True)
        marked = custom.with_rule(values, inputs, self)
        return [marked[n] if n in active else value for n, value in enumerate(values)]


def through_carries(
    step: Callable[[set[int]], Iterable[int]], starts: Iterable[int], carried: Mapping[int, int]
) -> set[int]:
    """The starts, and what some number of turns reach from them.

    `step` goes from one end of a body to the other, and `carried` leads a carry back again.
    """
    found = set(starts)
    while more := {carried[n] for n in step(found) if n in carried} - found:
        found |= more
    return found


def given_or_zeros(nodes: Mapping[int, Node], models: Sequence[Node], position: int) -> Node:
    return nodes.get(position) or build.zeros_like(models[position])


def chosen_by_example(mask: Node, chosen: Node, otherwise: Node) -> Node:
    """The mask has one element for each example, which is the first axis of the others."""
    column = build.reshape(mask, mask.shape + (1,) * (len(chosen.shape) - 1))
    return build.where(build.broadcast(column, chosen.shape), chosen, otherwise)


def any_of(mask: Node) -> Node:
    if not mask.size:
        return build.number(False, (), dtypes.bool_)
    return build.reshape(build.reduce(Op.MAXIMUM, mask, [0]), ())


def without_idle_examples(
    body: TracedBody, values: Sequence[Node], varying: Collection[int], is_busy: Node
) -> list[Node]:
    """Arguments in which a busy example takes the place of each idle one, if that could matter.

    For an example that should not have run it, the body then cannot raise, loop for ever, or
    add NaN to a gradient.
    """
    is_harmless = not any(node.op in (Op.CHECKED, Op.CALL) for node in body.graph)
    if not is_busy.size or (is_harmless and not any(each.tracking for each in values)):
        return list(values)
    numbers = build.where(is_busy, build.iota(is_busy.size, dtypes.int32), 0)
    busy = build.reduce(Op.MAXIMUM, numbers, [0])

    def filled(x: Node) -> Node:
        spare = build.broadcast(build.gather(build.detach(x), [busy]), x.shape)
        return chosen_by_example(is_busy, x, spare)

    return [filled(x) if n in varying else x for n, x in enumerate(values)]
