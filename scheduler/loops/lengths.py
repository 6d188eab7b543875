"""Arranges a family of programs once, for all their lengths."""

from __future__ import annotations

import contextlib
import weakref

from lazy.graph.ops import Op
from lazy.graph.sizes import Varies
from lazy.scheduler.capture.instructions import Instructions, Measures, measured
from lazy.scheduler.capture.program import Program
from lazy.scheduler.loops.arrange import Arrangement, arranged
from lazy.scheduler.sizes.families import ProgramFamily, family_of
from lazy.scheduler.sizes.patterns import Pattern

_TRIES = 4  # A try that fails, or whose guards let few lengths through, costs one arrangement.


class _General:
    """The arrangement of a pattern, in one level."""

    def __init__(self, program: Program, seen: list[Measures]) -> None:
        skeleton = measured(program.instructions).skeleton
        self._pattern = Pattern(skeleton, seen)
        source = program._replace(instructions=tuple(self._pattern.instructions))
        self._arrangement = arranged(source, 1)
        self._is_unchanged = self._arrangement.program is source
        # The literals that vary and the bounds are the source's constants, by their numbers there.
        numbers = {position: number for number, position in enumerate(skeleton.measured)}
        passed = dict(enumerate(self._pattern.passed, self._pattern.own_scalars))
        instructions, copied = list(self._arrangement.program.instructions), {}
        for position, each in enumerate(instructions):
            if each.op is Op.SCALAR and each.params in passed:
                instructions[position] = each._replace(op=Op.LITERAL)
                copied[position] = passed[each.params]
            elif each.op is Op.CHECKED:
                copied[position] = numbers[self._arrangement.positions[position]]
        self._instructions = Instructions(instructions)
        places = enumerate(self._instructions.skeleton.measured)
        self._copied = {number: copied[at] for number, at in places if at in copied}

    def at(self, program: Program) -> Arrangement | None:
        measures = measured(program.instructions).measures
        if (lengths := self._pattern.lengths_of(measures)) is None:
            return None
        general, positions, kept = self._arrangement
        if not self._is_unchanged:
            shapes, constants = self._instructions.measures
            constants = tuple(
                measures.constants[self._copied[n]] if n in self._copied else lengths[each]
                for n, each in enumerate(constants)
            )
            own = Measures(tuple(map(lengths.of, shapes)), constants)
            program = general._replace(instructions=self._instructions.skeleton.filled(own))
        return Arrangement(program, positions, lengths[kept])


class _Generalised:
    general: _General | None = None
    tries = _TRIES


_known: weakref.WeakKeyDictionary[ProgramFamily, _Generalised] = weakref.WeakKeyDictionary()


def in_one_level(program: Program) -> Arrangement:
    """What `arranged(program, 1)` gives. Once its lengths have varied, that only fills them in."""
    family = family_of(program)
    known = _known.setdefault(family, _Generalised())
    if known.general and (found := known.general.at(program)):
        return found
    if known.tries and (seen := family.history(program)):
        known.tries -= 1
        with contextlib.suppress(Varies):
            known.general = _General(program, seen)
            if found := known.general.at(program):
                return found
    return arranged(program, 1)
