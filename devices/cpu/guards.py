"""Gives a vector step a second copy without its guards, for the interior of a padded array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lazy.devices.cpu.scope import Scope
from lazy.devices.cpu.values import BOOL, Value
from lazy.fusion.index import loop_weights, unwrapped
from lazy.fusion.ir import Apply, InRange
from lazy.fusion.terms import Term, walk
from lazy.graph.ops import Op

_FEWEST_STEPS = 4  # A shorter loop is mostly edges.
_USUALLY = 0.75  # The share of an index's values that a guard lets through.


def with_and_without_guards(roots: Sequence[Term], step: Scope) -> Iterator[Scope]:
    """Yields the step's scope, in one branch or two. One knows that the usual guards hold."""
    terms = walk(roots)
    usual = [term for term in terms if isinstance(term, InRange) and _usually_holds(term, step)]
    assert step.vector
    if not usual or step.vector.loop.extent < _FEWEST_STEPS * step.vector.lanes:
        yield step
        return
    function = step.function
    known: dict[Term, Value] = dict.fromkeys(usual, function.constant(BOOL, 1))
    for term in terms:
        if isinstance(term, Apply) and term.op is Op.AND and known.keys() >= {*term.operands}:
            known[term] = function.constant(BOOL, 1)
    all_hold = functools.reduce(operator.and_, (_holds_in_every_lane(each, step) for each in usual))
    with function.when(all_hold):
        yield replace(step, values=step.values | known)
    with function.when(~all_hold):
        yield step


def _usually_holds(guard: InRange, step: Scope) -> bool:
    """Also whether the step can tell as it begins."""
    assert step.vector
    index, loop = guard.index, step.vector.loop
    if loop in index.loops and loop not in loop_weights(index):
        return False
    passed = min(index.high + 1, guard.size) - max(index.low, 0)
    is_known = all(atom in step.values for atom in unwrapped(index).atoms)
    return is_known and _USUALLY * (index.high + 1 - index.low) <= passed <= index.high - index.low


def _holds_in_every_lane(guard: InRange, step: Scope) -> Value:
    assert step.vector
    offsets, limit = step.offsets(guard.index), step.sizes.limit(guard.index, guard.size).unsigned()
    first, last = offsets.base, offsets.base + offsets.step * (step.vector.lanes - 1)
    return (first.unsigned() < limit) & (last.unsigned() < limit)
