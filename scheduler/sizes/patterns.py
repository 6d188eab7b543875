"""A program at all lengths, and the test of whether another program is it at some of them."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph.calls import turns_of, with_turns
from lazy.graph.dtypes import COMPLEX
from lazy.graph.ops import Op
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

        # The latest program, with sizes in its shapes and for the turns of its scans, and with a
        # scalar for each literal that varies. So nothing that is made of it can depend on those.
        self.instructions: list[Instruction] = list(
            skeleton.filled(Measures(tuple(shapes), seen[-1].constants))
        )
        axes = {
            tuple(each.shapes[position][0] for each in seen): shape[0]
            for position, shape in enumerate(shapes)
            if shape
        }
        # The program's own slots may have gaps and repeats, once its scans have been arranged.
        self.own_scalars = 1 + max((x.params for x in latest if x.op is Op.SCALAR), default=-1)
        self.passed: list[int] = []  # The numbers of the constants that take the later slots.
        self._turns: dict[int, int] = {}  # By the number of their constant.
        fixed = []
        histories = zip(*(each.constants for each in seen), strict=True)
        for number, (at, history) in enumerate(zip(skeleton.measured, histories, strict=True)):
            each = self.instructions[at]
            if turns_of(each.params) is not None:
                turns = self._turns[number] = axes.get(history, history[-1])
                self.instructions[at] = each._replace(params=with_turns(each.params, turns))
            elif each.op is Op.LITERAL and len({*history}) > 1 and each.dtype not in COMPLEX:
                slot = self.own_scalars + len(self.passed)
                self.instructions[at] = each._replace(op=Op.SCALAR, params=slot)
                self.passed.append(number)
            elif each.op is Op.LITERAL:
                fixed.append(number)
        self._fixed = picker(fixed)
        self._literals = self._fixed(seen[-1].constants)

    def lengths_of(self, measures: Measures) -> Lengths | None:
        """None unless every shape and fixed literal is as guessed, and every guard so far holds."""
        shapes, constants = measures
        lengths = Lengths(
            self._symbols, [shapes[position][axis] for position, axis in self._places]
        )
        if self._fixed(constants) != self._literals or not lengths.are_allowed():
            return None
        if any(constants[number] != lengths[turns] for number, turns in self._turns.items()):
            return None
        return lengths if self._spread(tuple(map(lengths.of, self._shapes))) == shapes else None
