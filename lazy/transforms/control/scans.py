"""A loop of a known length. Its gradient is a scan in the other direction."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lazy.graph import build
from lazy.graph.calls import ArrayType, Signature
from lazy.graph.node import Clock, Node, Tracking, literal
from lazy.graph.ops import Op
from lazy.graph.traversal import topological
from lazy.scheduler.autodiff import custom
from lazy.scheduler.control.routines import Scan
from lazy.scheduler.lock import lock
from lazy.transforms.control.bodies import TracedBody, entry_of, stand_in
from lazy.transforms.control.closing import Turns, closed
from lazy.transforms.control.constructs import Batcher, Construct, given_or_zeros, through_carries
from lazy.transforms.control.reversal import reversed_turn

_REMEMBERED_GRADIENTS = 64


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
    return _prepared(start, carries, entries, outputs, is_reversed).results(length)


class _Prepared(NamedTuple):
    """A scan of any length, with its inputs."""

    loop: ScanLoop | None  # None if nothing is left for it to do.
    inputs: Sequence[Node]
    unchanged: Mapping[int, Node]  # The carries that it leaves out, by their places in the results.

    def results(self, length: int) -> list[Node]:
        results = replace(self.loop, length=length)(self.inputs) if self.loop else []
        for place in sorted(self.unchanged):
            results.insert(place, self.unchanged[place])
        return results


def _prepared(
    start: int,
    carries: Mapping[Node, Node],
    entries: Mapping[Node, Node],
    outputs: Sequence[Node],
    is_reversed: bool,
) -> _Prepared:
    """Carries that never change become constants, so that they are not stacked for a gradient."""
    firsts, places = list(carries.values()), list(range(len(carries)))
    unchanged: dict[int, Node] = {}
    while outputs:
        body, inputs, count = closed(start, Turns.AT_LEAST_ONE, carries, entries, outputs)
        pairs = zip(places, body.arguments[count:], body.outputs, strict=False)
        if not (found := {n: firsts[n] for n, given, result in pairs if result is given}):
            return _Prepared(ScanLoop(body, 1, count, len(places), is_reversed), inputs, unchanged)
        unchanged |= found
        own = {n: found.get(n) or stand_in(firsts[n]) for n in places}
        entries = {entry_of(each): each for each in inputs[count + len(places) :]}
        results = body([*inputs[:count], *own.values(), *entries])
        nexts = [x for n, x in zip(places, results, strict=False) if n not in found]
        outputs, places = nexts + results[len(places) :], [n for n in places if n not in found]
        carries = {own[n]: firsts[n] for n in places}
    return _Prepared(None, [], unchanged)


@dataclass(frozen=True)
class ScanLoop(Construct):
    body: TracedBody
    length: int
    constants: int
    carries: int
    is_reversed: bool
    # The stacks that were computed before the gradient was built, by the first result and the node.
    early: Mapping[tuple[Node, Node], Node] = field(default_factory=dict, compare=False)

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
        """What one turn sees of each input: a constant itself, or a stand-in."""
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
                values[n] = _swapped(inputs[n])
        arguments = self._arguments_for(values)
        outputs = batcher(self.body, list(arguments.values()), spread, reached)
        results = self._derived(start, ((n, arguments[n], values[n]) for n in values), outputs)
        return [
            _swapped(each) if n in reached and n >= self.carries else each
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
        gradient = self._gradient(gradients, wanted)
        stacks = self._stacks(inputs, values, self._longer(gradient))
        copies = gradient.setup.copied([*inputs, *gradients.values(), *stacks, *gradient.outer])
        loop, models, unchanged = gradient.scan
        given = [copies[each] for each in models], {n: copies[x] for n, x in unchanged.items()}
        pairs = zip(gradient.inputs, _Prepared(loop, *given).results(self.length), strict=True)
        return {n: build.cast(each, inputs[n].dtype) for n, each in pairs if n in wanted}

    def _gradient(self, results: Iterable[int], wanted: Iterable[int]) -> _Gradient:
        derive = _remembered_gradient if self.body.is_reusable else _derived_gradient
        return derive(replace(self, length=1, early={}), tuple(results), tuple(wanted))

    def _longer(self, gradient: _Gradient) -> ScanLoop:
        return replace(self, body=gradient.body, early={})

    def worth_saving(self, joint: Node, used: Collection[int]) -> list[Node]:
        if not self.body.is_reusable:
            return []  # Finding out could call the user's rules.
        count = len(self.body.arguments)
        wanted = (n for n, node in enumerate(joint.inputs[:count]) if node.tracking)
        longer, values = self._longer(self._gradient(sorted(used), wanted)), joint.inputs[count:]
        stacks = longer._added_to(values)
        pairs = zip(longer.body.outputs[len(values) :], stacks, strict=False)
        early = {(values[0], node): stack for node, stack in pairs}
        joint.params = joint.params._replace(rule=replace(self, early=early))
        # A last carry that the next step starts from would run the loop again.
        return [*stacks, *(each for each in values[: self.carries] if each.buffer is None)]

    def _stacks(
        self, inputs: Sequence[Node], values: Sequence[Node], longer: ScanLoop
    ) -> list[Node]:
        """The results that a longer loop has beyond these values."""
        if not (nodes := longer.body.outputs[len(values) :]):
            return []
        stacks = [self.early[key] for node in nodes if (key := (values[0], node)) in self.early]
        if len(stacks) < len(nodes):
            stacks = longer._added_to(values) or longer.values(inputs)[len(values) :]
        return longer.with_rules(inputs, [*values, *stacks])[len(values) :]

    def _added_to(self, values: Sequence[Node]) -> list[Node]:
        """Adds this loop's extra stacks to the pending CALL behind `values`, and gives them.

        The loop then runs only once. It gives none if that CALL has run already.
        """
        program, count = self.body.compiled().program, len(values)
        with lock:
            loop = next((x.inputs[0] for x in values if x.op is Op.RESULT and x.inputs), None)
            if loop is None or loop.params.routine.body.instructions != program.instructions:
                return []
            pairs = zip(program.outputs[count:], self.types()[count:], strict=True)
            return [_stack(loop, position, kind) for position, kind in pairs]


def _swapped(x: Node) -> Node:
    """Exchanges the first two axes, or undoes that: a budget must see which scan made a stack."""
    order = (1, 0, *range(2, len(x.shape)))
    is_swapped = x.op is Op.PERMUTE and x.params == order and x.inputs and not x.hooks
    return x.inputs[0] if is_swapped else build.permute(x, order)


class _Gradient(NamedTuple):
    """The gradient of a scan of any length, built on stand-ins."""

    body: TracedBody  # The forward one, which also gives what a turn keeps.
    scan: _Prepared
    # To the inputs of that scan, from the forward one's, its results' gradients and what it keeps.
    setup: TracedBody
    outer: list[Node]  # Its last arguments: what the user's hooks and rules read from outside.
    inputs: list[int]  # The input whose gradient each result is.


def _derived_gradient(
    loop: ScanLoop, results: tuple[int, ...], wanted: tuple[int, ...]
) -> _Gradient:
    def whole(node: Node, is_stack: bool = True) -> Node:
        return stand_in(node, (loop.length, *node.shape) if is_stack else None)

    def is_outer(node: Node) -> bool:
        return node.serial <= before or node.buffer is not None

    body, carried, before = loop.body, loop._carried, Clock.ticks
    inputs = [whole(x, n >= carried.stop) for n, x in enumerate(body.arguments)]
    gradients = {n: whole(body.outputs[n], n >= loop.carries) for n in results}
    start, arguments = Clock.ticks, loop._arguments_for(dict(enumerate(inputs))).values()
    active = loop._spread(wanted, by_gradients=True)
    turn = reversed_turn(body, carried, list(arguments), inputs, gradients, active)
    stacks = {turn.saved[node]: whole(node) for node in turn.saved}
    scan = _prepared(start, turn.carries, turn.entries | stacks, turn.outputs, not loop.is_reversed)
    ends = [*scan.inputs, *scan.unchanged.values()]
    outer = list(
        filter(is_outer, topological(ends, lambda x: () if is_outer(x) else custom.sources(x)))
    )
    setup = TracedBody([*inputs, *gradients.values(), *stacks.values(), *outer], ends)
    longer = replace(body, outputs=[*body.outputs, *turn.saved])
    return _Gradient(longer, scan, setup, outer, turn.inputs)


_remembered_gradient = functools.lru_cache(maxsize=_REMEMBERED_GRADIENTS)(_derived_gradient)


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
