"""Gives a vector step a second copy for when no edge of a pad or a concat falls inside it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lazy.devices.cpu.codegen.scope import Scope
from lazy.devices.cpu.llvm.values import BOOL, Value
from lazy.devices.cpu.schedule.forms import Guard
from lazy.fusion.ir.kernels import Apply, InRange
from lazy.fusion.ir.terms import Term, walk
from lazy.graph.ops import Op

_FEWEST_STEPS = 2  # A shorter loop is mostly edges.


def with_and_without_masks(roots: Sequence[Term], step: Scope) -> Iterator[Scope]:
    """Yields the step's scope, in one branch or two.

    In the first, the guards that usually hold do, and each of the others is alike in every lane.
    """
    assert step.vector
    function, loop, terms = step.function, step.vector.loop, walk(roots)
    known: dict[Term, Value] = {}
    holding: set[Term] = set()
    conditions = []
    extent = step.extent(loop)
    is_long = isinstance(extent, Value) or extent >= _FEWEST_STEPS * step.vector.lanes
    for guard in terms if is_long else ():
        if not isinstance(guard, InRange) or not _can_tell(facts := step.form.facts[guard], step):
            continue
        offsets, limit = step.offsets(facts.position), step.size(facts.limit).unsigned()
        ends = offsets.base, offsets.base + offsets.step * (step.vector.lanes - 1)
        first, last = (end.unsigned() < limit for end in ends)
        if facts.usually_holds:
            holding.add(guard)
            conditions.append(first & last)
        elif loop in guard.loops:
            known[guard] = first
            conditions.append(first.equals(last))
    if not conditions:
        yield step
        return
    for term in terms:
        if isinstance(term, Apply) and term.op is Op.AND and holding.issuperset(term.operands):
            holding.add(term)
    known |= dict.fromkeys(holding, function.constant(BOOL, 1))
    is_plain = functools.reduce(operator.and_, conditions)
    with function.when(is_plain):
        yield replace(step, values=step.values | known, holding=frozenset(holding))
    with function.when(~is_plain):
        yield step


def _can_tell(guard: Guard, step: Scope) -> bool:
    """Whether the first and last lanes decide a guard for all, and are known as a step begins."""
    atoms = (step.form.terms[number] for number, _ in guard.position.weights)
    return guard.is_told_by_ends and all(atom in step.values for atom in atoms)
