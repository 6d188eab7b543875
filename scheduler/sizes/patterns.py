"""A program at all lengths, and the test of whether another program is it at some of them."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph.calls import turns_of, with_turns
from lazy.graph.sizes import Lengths
from lazy.graph.traversal import picker
from lazy.scheduler.capture.instructions import Instruction, Measures, Skeleton
from lazy.scheduler.sizes.inference import guess


class Pattern:
    def __init__(self, skeleton: Skeleton, seen: Sequence[Measures]) -> None:
        """`seen` ends with the latest measures. Raises `Varies` if they follow no rule."""
        latest = skeleton.filled(seen[-1])
        self._symbols, shapes, self._places = guess(latest, [each.shapes for each in seen])
        distinct = {shape: number for number, shape in enumerate(dict.fromkeys(shapes))}
        self._shapes, self._spread = list(distinct), picker([distinct[each] for each in shapes])

        # The latest program, with sizes in its shapes and for the turns of its scans.
        self.instructions: list[Instruction] = list(
            skeleton.filled(Measures(tuple(shapes), seen[-1].constants))
        )
        axes = {
            tuple(each.shapes[position][0] for each in seen): shape[0]
            for position, shape in enumerate(shapes)
            if shape
        }
        self._turns: dict[int, int] = {}  # By the number of their constant.
        for number, position in enumerate(skeleton.measured):
            if turns_of((scan := self.instructions[position]).params) is not None:
                history = tuple(each.constants[number] for each in seen)
                turns = self._turns[number] = axes.get(history, history[-1])
                self.instructions[position] = scan._replace(params=with_turns(scan.params, turns))

    def lengths_of(self, measures: Measures) -> Lengths | None:
        """None unless every shape is as guessed, and every guard so far holds."""
        shapes, constants = measures
        lengths = Lengths(
            self._symbols, [shapes[position][axis] for position, axis in self._places]
        )
        if not lengths.are_allowed():
            return None
        if any(constants[number] != lengths[turns] for number, turns in self._turns.items()):
            return None
        return lengths if self._spread(tuple(map(lengths.of, self._shapes))) == shapes else None
