"""A loop that runs while its first carry is true."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType
from lazy.graph.node import Clock, Node, apply, literal
from lazy.graph.ops import Op
from lazy.scheduler.control.routines import While
from lazy.semantics.conversion import realized
from lazy.semantics.spans import has_no_one_value
from lazy.transforms.control.bodies import TracedBody, stand_in
from lazy.transforms.control.closing import Turns, closed
from lazy.transforms.control.constructs import (
    Batcher,
    Construct,
    any_of,
    chosen_by_example,
    given_or_zeros,
    without_idle_examples,
)
from lazy.transforms.control.scans import ScanLoop

_CHECKPOINTS = 32  # One for each bit of the number of turns.


def repeated(start: int, carries: Mapping[Node, Node], outputs: Sequence[Node]) -> list[Node]:
    """The last carries of a body that was built after the clock read `start`.

    `carries` has the first value of each stand-in. The first says whether to take a turn.
    """
    body, inputs, constants = closed(start, Turns.ANY_NUMBER, carries, {}, outputs)
    return WhileLoop(body, constants)(inputs)


@dataclass(frozen=True, eq=False)
class WhileLoop(Construct):
    body: TracedBody
    constants: int

    def routine(self) -> tuple[While, list[Node]]:
        program, scalars, origins = self.body.compiled()
        return While(program, self.constants, origins=(origins,)), scalars

    def types(self) -> list[ArrayType]:
        return [ArrayType(each.shape, each.dtype) for each in self.body.outputs]

    def _as_scan(self, length: int) -> ScanLoop:
        return ScanLoop(self.body, length, self.constants, len(self.body.outputs), False)

    def reached(self, inputs: Iterable[int], *, by_gradients: bool) -> Collection[int]:
        found = self._as_scan(1).reached(inputs, by_gradients=by_gradients)
        return range(len(self.body.outputs)) if 0 in found else found

    def batched(
        self, inputs: Sequence[Node], varying: Collection[int], batcher: Batcher
    ) -> list[Node]:
        start, size, first = Clock.ticks, inputs[min(varying)].shape[0], self.constants
        reached = self.reached(varying, by_gradients=False)
        spread = {*varying, *(first + n for n in reached)}
        firsts = [
            build.broadcast(x, (size, *x.shape)) if n in spread and n not in varying else x
            for n, x in enumerate(inputs)
        ]
        carries = {stand_in(each): each for each in firsts[first:]}
        arguments = [*firsts[:first], *carries]
        if 0 not in reached:
            return repeated(start, carries, batcher(self.body, arguments, spread, reached))
        # It runs until the last example has finished. The others keep their values.
        is_busy = arguments[first]
        arguments = without_idle_examples(self.body, arguments, spread, is_busy)
        pairs = zip(batcher(self.body, arguments, spread, reached), carries, strict=True)
        outputs = [chosen_by_example(is_busy, new, old) for new, old in pairs]
        begins = any_of(firsts[first])
        return repeated(
            start, {stand_in(begins): begins, **carries}, [any_of(outputs[0]), *outputs]
        )[1:]

    def push_forward(self, inputs: Sequence[Node], tangents: Mapping[int, Node]) -> dict[int, Node]:
        start, first, count = Clock.ticks, self.constants, len(self.body.outputs)
        reached = sorted(self.reached(tangents, by_gradients=True))
        carries = {stand_in(each): each for each in inputs[first:]}
        arguments = [*inputs[:first], *carries]
        moves = {n: each for n, each in tangents.items() if n < first}
        for n in reached:
            moves[first + n] = stand_in(inputs[first + n])
            carries[moves[first + n]] = given_or_zeros(tangents, inputs, first + n)
        both = self.body.pushed(arguments, moves)
        results = repeated(start, carries, [*both[:count], *(both[count + n] for n in reached)])
        return dict(zip(reached, results[count:], strict=True))

    def pull_back(
        self,
        inputs: Sequence[Node],
        values: Sequence[Node],
        gradients: Mapping[int, Node],
        wanted: Collection[int],
    ) -> dict[int, Node]:
        """Runs the loop to count its turns, and takes the gradient of a scan of that length."""
        count = self._turns(list(map(build.detach, inputs)))
        if has_no_one_value(count):
            return self._unwound(inputs, gradients, wanted, count)
        if not (turns := int(realized(count))):
            passed = {self.constants + n: gradient for n, gradient in gradients.items()}
            return {n: gradient for n, gradient in passed.items() if n in wanted}
        loop = self._as_scan(turns)
        return loop.pull_back(inputs, loop.values(inputs), gradients, wanted)

    def _turns(self, inputs: Sequence[Node]) -> Node:
        start, carries = Clock.ticks, {stand_in(each): each for each in inputs[self.constants :]}
        outputs = self.body([*inputs[: self.constants], *carries])
        turn = stand_in(zero := literal(0, (), dtypes.int32))
        return repeated(start, {**carries, turn: zero}, [*outputs, turn + 1])[-1]

    def _unwound(
        self,
        inputs: Sequence[Node],
        gradients: Mapping[int, Node],
        wanted: Collection[int],
        count: Node,
    ) -> dict[int, Node]:
        """The gradient for a number of turns that has no one value, as inside `vmap` or a loop.

        It takes the turns from the last to the first, and finds each one's state from the nearest
        checkpoint. That takes about half of log2(count) forward passes.
        """
        first, constants = self.constants, inputs[: self.constants]
        summed = [n for n in wanted if n < first]
        passed = [first + n for n in sorted(self.reached(wanted, by_gradients=True))]
        firsts = [count > 0, count, build.zeros_like(count)]
        firsts += [build.broadcast(x, (_CHECKPOINTS, *x.shape)) for x in inputs[first:]]
        firsts += [gradients.get(n - first) or build.zeros_like(inputs[n]) for n in passed]
        firsts += [literal(0, inputs[n].shape, dtypes.accumulator(inputs[n].dtype)) for n in summed]

        start, carries = Clock.ticks, {stand_in(each): each for each in firsts}
        _, left, nearest, *rest = carries
        saved, cotangents = rest[: len(inputs) - first], rest[len(inputs) - first :]
        turn = left - 1
        state, saved = self._advanced(constants, saved, nearest, turn)
        _, outputs, tape = self.body.taped([*constants, *state], [*passed, *summed])
        found = tape.pull_back(zip((outputs[n - first] for n in passed), cotangents, strict=False))
        for place in range(len(passed), len(found)):
            found[place] = cotangents[place] + build.cast(found[place], cotangents[place].dtype)
        results = repeated(start, carries, [turn > 0, turn, turn & (turn - 1), *saved, *found])
        pairs = zip([*passed, *summed], results[3 + len(saved) :], strict=True)
        return {n: build.cast(each, inputs[n].dtype) for n, each in pairs if n in wanted}

    def _advanced(
        self, constants: Sequence[Node], saved: Sequence[Node], nearest: Node, target: Node
    ) -> tuple[list[Node], list[Node]]:
        """The state before a turn, from the checkpoint of an earlier one, and the new checkpoints.

        Each state is saved at the number of ones in its turn. That leaves those of the turns that
        are the target with its lowest ones cleared, which the next targets will start from.
        """
        place = [_ones_in(nearest)]
        firsts = [nearest < target, nearest, *(build.gather(x, place) for x in saved), *saved]
        start, carries = Clock.ticks, {stand_in(each): each for each in firsts}
        _, turn, *rest = carries
        state, turn = self.body([*constants, *rest[: len(saved)]]), turn + 1
        pairs, place = zip(rest[len(saved) :], state, strict=True), [_ones_in(turn)]
        written = [build.scatter(stack, x, place, None) for stack, x in pairs]
        results = repeated(start, carries, [turn < target, turn, *state, *written])[2:]
        return results[: len(saved)], results[len(saved) :]


def _ones_in(number: Node) -> Node:
    shifts = build.iota(_CHECKPOINTS, number.dtype)
    bits = apply(Op.AND, apply(Op.RIGHT_SHIFT, build.broadcast(number, shifts.shape), shifts), 1)
    return build.reshape(build.reduce(Op.ADD, bits, [0]), ())
