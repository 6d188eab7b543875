"""Splits a kernel's flat loops wherever that removes a division from an index.

Lowering gives each loop nest a single counter, so axes that nothing tells apart stay merged.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lazy.fusion.ir.index import as_index, best_split
from lazy.fusion.ir.kernels import Kernel, Stage, refined
from lazy.fusion.ir.terms import Atom, Loop, Term, walk


def split_loops(kernel: Kernel) -> Kernel:
    domain, stages = kernel.domain, list(kernel.stages)
    for position in range(len(stages)):
        while choice := best_split(stages[position].stores):
            loop, inner = choice
            halves = Loop((*loop.depth, 0), loop.extent // inner), Loop((*loop.depth, 1), inner)
            split: dict[Term, Any] = {loop: as_index(halves[0]) * inner + as_index(halves[1])}
            if loop in domain:
                domain = refined(domain, split)
                stages = [substituted(stage, split) for stage in stages]
            else:
                stages[position] = substituted(stages[position], split)
    return replace(kernel, domain=domain, stages=tuple(stages))


def substituted(
    stage: Stage, split: dict[Term, Any], adjust: Callable[[Term], Term] = lambda term: term
) -> Stage:
    """The stage with indices in place of some loops, or values in place of some values.

    `adjust` may replace any other term, once its parts have been replaced.
    """
    new = dict(split)
    for term in walk(stage.stores):
        if term not in new:
            rebuilt = term if isinstance(term, Loop) else adjust(term.rebuilt(new))
            new[term] = as_index(rebuilt) if isinstance(rebuilt, Atom) else rebuilt
    stores = tuple(new[store] for store in stage.stores)
    return Stage(refined(stage.serial, split), refined(stage.parallel, split), stores)
