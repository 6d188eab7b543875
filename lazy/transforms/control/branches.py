"""A choice between bodies, of which only one runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType
from lazy.graph.node import Clock, Node
from lazy.graph.ops import Op
from lazy.scheduler.control.routines import Branch
from lazy.transforms.control.bodies import TracedBody
from lazy.transforms.control.closing import Turns, closed
from lazy.transforms.control.constructs import (
    Batcher,
    Construct,
    any_of,
    chosen_by_example,
    without_idle_examples,
)


def picked(
    start: int, index: Node, operands: Mapping[Node, Node], options: Sequence[Sequence[Node]]
) -> list[Node]:
    """The outputs of one of some bodies, which were built after the clock read `start`.

    `operands` has the value of each stand-in.
    """
    if not (count := len(options[0])):
        return []
    outputs = [node for option in options for node in option]
    whole, inputs, _ = closed(start, Turns.AT_MOST_ONE, {}, operands, outputs)
    parts = (whole.outputs[n : n + count] for n in range(0, len(outputs), count))
    branches = Branches([TracedBody(whole.arguments, part) for part in parts])
    return branches([index, *inputs])


@dataclass(frozen=True, eq=False)
class Branches(Construct):
    """Its first input picks the body, which takes the others."""

    bodies: Sequence[TracedBody]

    def routine(self) -> tuple[Branch, list[Node]]:
        programs, scalars = [], list[Node]()
        for program, own, _ in (compiled := list(map(TracedBody.compiled, self.bodies))):
            instructions = tuple(
                each._replace(params=each.params + len(scalars)) if each.op is Op.SCALAR else each
                for each in program.instructions
            )
            programs.append(program._replace(instructions=instructions))
            scalars += own
        return Branch(tuple(programs), origins=tuple(each.origins for each in compiled)), scalars

    def types(self) -> list[ArrayType]:
        return [ArrayType(each.shape, each.dtype) for each in self.bodies[0].outputs]

    def reached(self, inputs: Iterable[int], *, by_gradients: bool) -> Collection[int]:
        if -1 in (arguments := [n - 1 for n in inputs]):
            return range(len(self.bodies[0].outputs))
        found = (body.reached(arguments, by_gradients=by_gradients) for body in self.bodies)
        return set().union(*found)

    def batched(
        self, inputs: Sequence[Node], varying: Collection[int], batcher: Batcher
    ) -> list[Node]:
        (index, *values), reached = inputs, self.reached(varying, by_gradients=False)
        spread = [n - 1 for n in varying if n]
        if 0 not in varying:
            start = Clock.ticks
            options = [batcher(body, values, spread, reached) for body in self.bodies]
            return picked(start, index, {}, options)
        # Each body that any example picks runs for them all.
        results: list[Node] = []
        for number, body in enumerate(self.bodies):
            is_picked = index.equals(number)
            runs, start = build.cast(any_of(is_picked), dtypes.int32), Clock.ticks
            own = without_idle_examples(body, values, spread, is_picked)
            outputs = batcher(body, own, spread, reached)
            outputs = picked(start, runs, {}, [list(map(build.zeros_like, outputs)), outputs])
            pairs = zip(outputs, results or outputs, strict=True)
            results = [chosen_by_example(is_picked, new, old) for new, old in pairs]
        return results

    def push_forward(self, inputs: Sequence[Node], tangents: Mapping[int, Node]) -> dict[int, Node]:
        start, (index, *values) = Clock.ticks, inputs
        reached, count = sorted(self.reached(tangents, by_gradients=True)), len(self.types())
        moves = {n - 1: each for n, each in tangents.items()}
        pushed = (body.pushed(values, moves) for body in self.bodies)
        options = [[both[count + n] for n in reached] for both in pushed]
        return dict(zip(reached, picked(start, index, {}, options), strict=True))

    def pull_back(
        self,
        inputs: Sequence[Node],
        values: Sequence[Node],
        gradients: Mapping[int, Node],
        wanted: Collection[int],
    ) -> dict[int, Node]:
        """The body that was picked runs again, and then its gradient does."""
        start, options = Clock.ticks, []
        for body in self.bodies:
            _, outputs, tape = body.taped(inputs[1:], [n - 1 for n in wanted])
            options.append(tape.pull_back((outputs[n], each) for n, each in gradients.items()))
        return dict(zip(wanted, picked(start, inputs[0], {}, options), strict=True))
