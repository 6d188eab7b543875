"""Copies what a row reads over and over into scratch, where rows in lanes find it contiguous."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lazy.fusion.ir.index import as_index
from lazy.fusion.ir.kernels import Array, Kernel, Load, Reduce, Role, Stage, Store, trips
from lazy.fusion.ir.terms import Loop, Term, walk
from lazy.fusion.passes.split import substituted
from lazy.graph.sizes import at_most

# With 64 lanes of float32, this many elements of each row fill 64 KB.
_MOST_STAGED_ELEMENTS = 256


def placements(
    roots: Iterable[Term], enclosing: Sequence[Loop], seen: set[Term] | None = None
) -> Iterator[tuple[Term, tuple[Loop, ...]]]:
    """Each term with the loops around it, once it is hoisted as far as it goes."""
    seen = set() if seen is None else seen
    for term in walk(roots, seen.__contains__):
        if term not in seen and term.loops.issubset(enclosing):
            seen.add(term)
            depth = max((n for n, loop in enumerate(enclosing, 1) if loop in term.loops), default=0)
            yield term, tuple(enclosing[:depth])
            if isinstance(term, Reduce):
                yield from placements([term.body], (*enclosing[:depth], *term.over), set(seen))


def with_staged_loads(kernel: Kernel, vector: Loop) -> Kernel:
    scratch, copies = list(kernel.scratch), []
    staged: dict[Term, Any] = {}
    for stage in kernel.stages:
        for load, around in placements(stage.stores, kernel.domain + stage.serial + stage.parallel):
            if not isinstance(load, Load) or load in staged or not _scattered(load, vector):
                continue
            inner = tuple(loop for loop in around if loop not in kernel.domain)
            own = tuple(loop for loop in inner if loop in load.loops)
            if own != inner and at_most(trips(own), _MOST_STAGED_ELEMENTS):
                offset = as_index(0)
                for loop in kernel.domain + own:
                    offset = offset * loop.extent + as_index(loop)
                array = Array(Role.SCRATCH, len(scratch), load.dtype, kernel.rows * trips(own))
                scratch.append(array)
                copies.append(Stage((), own, (Store(array, offset, load, False),)))
                staged[load] = Load(array, offset, None)
    stages = [substituted(stage, staged) for stage in kernel.stages] if staged else kernel.stages
    return replace(kernel, stages=(*copies, *stages), scratch=tuple(scratch))


def _scattered(load: Load, vector: Loop) -> bool:
    """Whether it is a plain read of an input that lanes along the loop would have to gather."""
    plain = load.guard is None and all(isinstance(atom, Loop) for atom in load.offset.atoms)
    return plain and load.array.role is Role.INPUT and load.offset.weight_of(vector) not in (0, 1)
