"""A loop of a known length. Its gradient is a scan in the other direction."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lazy.graph import build
from lazy.graph.calls import ArrayType, Signature
from lazy.graph.node import Clock, Node, Tracking, literal
from lazy.graph.ops import Op
from lazy.scheduler.autodiff import custom
from lazy.scheduler.control.routines import Scan
from lazy.scheduler.lock import lock
from lazy.semantics.shapes import move_axes
from lazy.transforms.control.bodies import TracedBody, closed, entry_of, stand_in
from lazy.transforms.control.constructs import Batcher, Construct, given_or_zeros, through_carries
from lazy.transforms.control.reversal import ReversedTurn, reversed_turn


def scanned(
    start: int,
    carries: Mapping[Node, Node],
    entries: Mapping[Node, Node],
    outputs: Sequence[Node],
    length: int,
    is_reversed: bool,
) -> list[Node]:
    """The last carries and the stacks of a body that was built after the clock read `start`.

    `carries` has the first value of each stand-in, and `entries` the sequence of each.
    """
    if not (length and outputs):
        stacks = outputs[len(carries) :]
        return [*carries.values(), *(literal(0, (0, *each.shape), each.dtype) for each in stacks)]
    body, constants = closed(start, [*carries, *entries], outputs)
    count, firsts = len(constants), list(carries.values())
    given = body.arguments[count : count + len(firsts)]
    if kept := [n for n, each in enumerate(given) if body.outputs[n] is each]:
        # As constants, carries that never change are not stacked for the gradient.
        own = [x if n in kept else stand_in(x) for n, x in enumerate(firsts)]
        items = {entry_of(each): each for each in entries.values()}
        results = body([*constants, *own, *items])
        changing = {own[n]: first for n, first in enumerate(firsts) if n not in kept}
        results = [each for n, each in enumerate(results) if n not in kept]
        results = scanned(start, changing, items, results, length, is_reversed)
        for n in kept:
            results.insert(n, firsts[n])
        return results
    read = {source for node in body.graph for source in node.inputs}.union(body.outputs)
    pairs = zip(body.arguments, [*constants, *firsts, *entries.values()], strict=True)
    inputs = {each: x for each, x in pairs if each in read or each in given}
    loop = ScanLoop(TracedBody(list(inputs), body.outputs), length, count, len(firsts), is_reversed)
    return loop(list(inputs.values()))


@dataclass(frozen=True, eq=False)
class ScanLoop(Construct):
    body: TracedBody
    length: int
    constants: int
    carries: int
    is_reversed: bool
    # The stacks that were computed before their gradient was built, by the first result and node.
    _early: dict[tuple[Node, Node], Node] = field(default_factory=dict, init=False)

    def routine(self) -> tuple[Scan, list[Node]]:
        program, scalars, origins = self.body.compiled()
        settings = self.length, self.constants, self.carries, self.is_reversed
        return Scan(program, *settings, origins=(origins,)), scalars

    def types(self) -> list[ArrayType]:
        return [
            ArrayType(each.shape if n < self.carries else (self.length, *each.shape), each.dtype)
            for n, each in enumerate(self.body.outputs)
        ]

    def reached(self, inputs: Iterable[int], *, by_gradients: bool) -> Collection[int]:
        arguments = self._spread(inputs, by_gradients=by_gradients)
        carries = (n for n in range(self.carries) if n + self.constants in arguments)
        return {*carries, *self.body.reached(arguments, by_gradients=by_gradients)}

    def _spread(self, inputs: Iterable[int], *, by_gradients: bool) -> set[int]:
        """The arguments that depend on some inputs in any turn."""
        carried = {n: self.constants + n for n in range(self.carries)}
        return through_carries(
            lambda found: self.body.reached(found, by_gradients=by_gradients), inputs, carried
        )

    @property
    def _carried(self) -> range:
        return range(self.constants, self.constants + self.carries)

    def _arguments_for(self, inputs: Mapping[int, Node]) -> dict[int, Node]:
        """What a turn of a derived loop has for some inputs, or their like."""
        return {
            n: x if n < self.constants else stand_in(x) if n in self._carried else entry_of(x)
            for n, x in inputs.items()
        }

    def _derived(
        self, start: int, pairs: Iterable[tuple[int, Node, Node]], outputs: Sequence[Node]
    ) -> list[Node]:
        """A loop like this one. Each argument comes with its position here, and with its input."""
        carries: dict[Node, Node] = {}
        entries: dict[Node, Node] = {}
        for position, argument, value in pairs:
            if position >= self.constants:
                (carries if position in self._carried else entries)[argument] = value
        return scanned(start, carries, entries, outputs, self.length, self.is_reversed)

    def batched(
        self, inputs: Sequence[Node], varying: Collection[int], batcher: Batcher
    ) -> list[Node]:
        start, size = Clock.ticks, inputs[min(varying)].shape[0]
        spread = self._spread(varying, by_gradients=False)
        reached = self.reached(varying, by_gradients=False)
        values = dict(enumerate(inputs))
        for n in spread:
            if n not in varying:
                values[n] = build.broadcast(inputs[n], (size, *inputs[n].shape))
            elif n >= self._carried.stop:
                values[n] = move_axes(inputs[n], [0], [1])
        arguments = self._arguments_for(values)
        outputs = batcher(self.body, list(arguments.values()), spread, reached)
        results = self._derived(start, ((n, arguments[n], values[n]) for n in values), outputs)
        return [
            move_axes(each, [1], [0]) if n in reached and n >= self.carries else each
            for n, each in enumerate(results)
        ]

    def push_forward(self, inputs: Sequence[Node], tangents: Mapping[int, Node]) -> dict[int, Node]:
        start, count = Clock.ticks, self.carries
        moving = sorted(self._spread(tangents, by_gradients=True))
        reached = sorted(self.reached(tangents, by_gradients=True))
        firsts = {n: given_or_zeros(tangents, inputs, n) for n in moving}
        arguments, moves = map(self._arguments_for, (dict(enumerate(inputs)), firsts))
        both = self.body.pushed(list(arguments.values()), moves)
        outputs = [*both[:count], *(both[len(self.body.outputs) + n] for n in reached)]
        pairs = [(n, arguments[n], x) for n, x in enumerate(inputs)]
        pairs += [(n, moves[n], firsts[n]) for n in moving]
        return dict(zip(reached, self._derived(start, pairs, outputs)[count:], strict=True))

    def pull_back(
        self,
        inputs: Sequence[Node],
        values: Sequence[Node],
        gradients: Mapping[int, Node],
        wanted: Collection[int],
    ) -> dict[int, Node]:
        start = Clock.ticks
        turn = self._reversed_turn(inputs, gradients, wanted)
        longer = self._also_stacking(turn.saved)
        stacks = [self._early[key] for x in turn.saved if (key := (values[0], x)) in self._early]
        if len(stacks) < len(turn.saved):
            stacks = longer._added_to(values) or longer.values(inputs)[len(values) :]
        stacks = longer.with_rules(inputs, [*values, *stacks])[len(values) :] if stacks else []
        entries = turn.entries | dict(zip(turn.saved.values(), stacks, strict=True))
        is_reversed = not self.is_reversed
        results = scanned(start, turn.carries, entries, turn.outputs, self.length, is_reversed)
        pairs = zip(turn.inputs, results, strict=True)
        return {n: build.cast(each, inputs[n].dtype) for n, each in pairs if n in wanted}

    def worth_saving(
        self, inputs: Sequence[Node], values: Sequence[Node], used: Collection[int]
    ) -> list[Node]:
        if any(node.hooks or custom.has_rule(node) for node in self.body.graph):
            return []  # Finding out would call the user's rules.
        gradients = {n: build.zeros_like(values[n]) for n in sorted(used)}
        wanted = [n for n, node in enumerate(inputs) if node.tracking]
        saved = self._reversed_turn(inputs, gradients, wanted).saved
        stacks = self._also_stacking(saved)._added_to(values)
        self._early.update(zip(((values[0], node) for node in saved), stacks, strict=False))
        return stacks

    def _reversed_turn(
        self, inputs: Sequence[Node], gradients: Mapping[int, Node], wanted: Collection[int]
    ) -> ReversedTurn:
        arguments = list(self._arguments_for(dict(enumerate(inputs))).values())
        active = self._spread(wanted, by_gradients=True)
        return reversed_turn(self.body, self._carried, arguments, inputs, gradients, active)

    def _also_stacking(self, nodes: Iterable[Node]) -> ScanLoop:
        return replace(self, body=TracedBody(self.body.arguments, [*self.body.outputs, *nodes]))

    def _added_to(self, values: Sequence[Node]) -> list[Node]:
        """Its further stacks, as new results of the CALL behind its first results.

        The loop then runs only once. There are none if it has run already.
        """
        program, count = self.body.compiled().program, len(values)
        with lock:
            loop = next((x.inputs[0] for x in values if x.op is Op.RESULT and x.inputs), None)
            if loop is None or loop.params.routine.body.instructions != program.instructions:
                return []
            pairs = zip(program.outputs[count:], self.types()[count:], strict=True)
            return [_stack(loop, position, kind) for position, kind in pairs]


def _stack(loop: Node, position: int, kind: ArrayType) -> Node:
    """The result of a scan's CALL that stacks an instruction. It is added if there is none."""
    routine, types = loop.params
    outputs = routine.body.outputs
    if position not in outputs[routine.carries :]:
        outputs += (position,)
        routine = replace(routine, body=routine.body._replace(outputs=outputs))
        loop.params = Signature(routine, (*types, kind))
        loop.shape = (loop.size + math.prod(kind.shape),)
    result = Node(Op.RESULT, (loop,), *kind, outputs.index(position, routine.carries))
    result.origin, result.tracking = loop.origin, Tracking.NONE
    return result
