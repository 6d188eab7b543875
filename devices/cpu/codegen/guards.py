"""Gives a vector step a second copy for when no edge of a pad or a concat falls inside it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lazy.devices.cpu.codegen.scope import Scope
from lazy.devices.cpu.llvm.values import BOOL, Value
from lazy.fusion.ir.index import loop_weights, unwrapped
from lazy.fusion.ir.kernels import Apply, InRange
from lazy.fusion.ir.terms import Term, walk
from lazy.graph.ops import Op
from lazy.graph.sizes import at_most, typical

_FEWEST_STEPS = 2  # A shorter loop is mostly edges.
_USUALLY = 0.75  # The share of an index's values that a guard lets through.


def with_and_without_masks(roots: Sequence[Term], step: Scope) -> Iterator[Scope]:
    """Yields the step's scope, in one branch or two.

    In the first, the guards that usually hold do, and each of the others is alike in every lane.
    """
    assert step.vector
    function, loop, terms = step.function, step.vector.loop, walk(roots)
    known: dict[Term, Value] = {}
    holding: set[Term] = set()
    conditions = []
    for guard in terms if typical(loop.extent) >= _FEWEST_STEPS * step.vector.lanes else ():
        if not isinstance(guard, InRange) or not _can_tell_from_its_ends(guard, step):
            continue
        index, offsets = guard.index, step.offsets(guard.index)
        limit = step.sizes.limit(index, guard.size).unsigned()
        ends = offsets.base, offsets.base + offsets.step * (step.vector.lanes - 1)
        first, last = (end.unsigned() < limit for end in ends)
        low, high, size = map(typical, (index.low, index.high, guard.size))
        if min(high + 1, size) - max(low, 0) >= _USUALLY * (high + 1 - low):
            holding.add(guard)
            conditions.append(first & last)
        elif loop in index.loops and at_most(abs(offsets.step) * step.vector.lanes, guard.size):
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


def _can_tell_from_its_ends(guard: InRange, step: Scope) -> bool:
    """Whether the first and last lanes decide a guard for all, and are known as a step begins."""
    assert step.vector
    index, loop = guard.index, step.vector.loop
    if index.is_within(guard.size):
        return False
    if loop in index.loops:
        weight = loop_weights(index).get(loop)
        if weight is None or typical(guard.size) < abs(typical(weight)) * step.vector.lanes:
            return False
    return all(atom in step.values for atom in unwrapped(index).atoms)
