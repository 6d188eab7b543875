"""Rewrites of a kernel that suit it to a GPU's threads. None changes an elementwise value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lazy.fusion.ir.index import as_index, loop_weights
from lazy.fusion.ir.kernels import Apply, Array, Kernel, Load, Reduce, Role, Stage, Store, trips
from lazy.fusion.ir.terms import Atom, Loop, Term, walk


def with_local_scratch(kernel: Kernel) -> Kernel:
    """Sizes scratch for one row. A row's single values need none: every thread computes them."""
    singles: dict[Array, Term] = {}
    local = {array: replace(array, size=array.size // kernel.rows) for array in kernel.scratch}

    def localized(term: Term) -> Term:
        if isinstance(term, Load) and term.array in singles:
            return singles[term.array]
        if isinstance(term, Load | Store) and term.array in local:
            offset = kernel.row_offset(term.array, term.offset)
            return type(term)(local[term.array], offset, *term.fields[2:])
        return term

    stages = []
    for stage in kernel.stages:
        stores = changed(stage.stores, localized)
        if not stage.serial + stage.parallel:
            singles.update(
                {old.array: new.value for old, new in zip(stage.stores, stores, strict=True)}
            )
            stores = tuple(store for store in stores if store.array.role is Role.OUTPUT)
        if stores:
            stages.append(replace(stage, stores=stores))
    scratch = tuple(new for old, new in local.items() if old not in singles)
    return replace(kernel, stages=tuple(stages), scratch=scratch)


def with_finest_rows(kernel: Kernel) -> Kernel:
    """Makes a row of each element of a lone stage, unless its elements share a reduction."""
    stage, *others = kernel.stages
    inner = frozenset(stage.parallel)
    if others or any(not each.loops & inner for each in reductions_in(stage.stores)):
        return kernel
    stages = (replace(stage, parallel=()),)
    return replace(kernel, domain=kernel.domain + stage.parallel, stages=stages)


def widened(kernel: Kernel, width: int) -> Kernel:
    """Unrolls the innermost loops that walk along memory, so that their accesses can merge."""

    def widened_reduction(term: Term) -> Term:
        if not isinstance(term, Reduce) or not _can_widen(term.over, [term.body], width):
            return term
        over, values = _unrolled(term.over, [term.body], width)
        while len(values) > 1:
            pairs = zip(values[::2], values[1::2], strict=True)
            values = tuple(Apply(term.combine, pair, term.dtype) for pair in pairs)
        return Reduce(term.combine, over, values[0])

    if any(stage.serial for stage in kernel.stages):
        return kernel
    if not any(stage.parallel for stage in kernel.stages) and not reductions_in(kernel.stores):
        if not _can_widen(kernel.domain, kernel.stores, width):
            return kernel
        domain, stores = _unrolled(kernel.domain, kernel.stores, width)
        return replace(kernel, domain=domain, stages=(Stage((), (), stores),))
    stages = []
    for stage in kernel.stages:
        loops, stores = stage.parallel, changed(stage.stores, widened_reduction)
        if _can_widen(loops, stores, width):
            loops, stores = _unrolled(loops, stores, width)
        stages.append(Stage((), loops, stores))
    return replace(kernel, stages=tuple(stages))


def reductions_in(roots: Sequence[Term]) -> list[Reduce]:
    return [term for term in walk(roots) if isinstance(term, Reduce)]


def inside(loops: Sequence[Loop], roots: Sequence[Term]) -> list[Term]:
    """The terms that cannot be hoisted out of the loops."""
    return walk(roots, lambda term: term.loops.isdisjoint(loops))


def steps_along(loop: Loop, access: Load | Store, width: int = 1) -> bool:
    """Whether an access moves by one element, or one vector, with each step of the loop."""
    return abs(loop_weights(access.offset).get(loop, 0)) in (1, width)


def _can_widen(loops: tuple[Loop, ...], roots: Sequence[Term], width: int) -> bool:
    if not loops or loops[-1].extent % width or trips(loops) == width:
        return False
    terms = inside(loops[-1:], roots)
    if any(isinstance(term, Reduce) for term in terms):
        return False
    return any(steps_along(loops[-1], term) for term in terms if isinstance(term, Load | Store))


def _unrolled(
    loops: tuple[Loop, ...], roots: Sequence[Term], width: int
) -> tuple[tuple[Loop, ...], tuple[Any, ...]]:
    """The loops with the last one shortened, and a copy of the roots for each of its lanes."""
    *outer, loop = loops
    shorter = Loop((*loop.depth, width), loop.extent // width)
    copies: list[Term] = []
    for lane in range(width):
        new: dict[Term, Any] = {loop: as_index(shorter) * width + lane}
        for term in inside([loop], roots):
            if term is not loop:
                new[term] = _rebuilt(term, new)
        copies += [new.get(root, root) for root in roots]
    return (*outer, shorter) if shorter.extent > 1 else tuple(outer), tuple(copies)


def changed(roots: Sequence[Term], change: Callable[[Term], Term]) -> tuple[Any, ...]:
    """Applies a change to every term, parts first."""
    new: dict[Term, Any] = {}
    for term in walk(roots):
        result = change(_rebuilt(term, new) if new.keys() & term.parts else term)
        if result is not term:
            new[term] = result
    return tuple(new.get(root, root) for root in roots)


def _rebuilt(term: Term, new: dict[Term, Any]) -> Term:
    """Like `Term.rebuilt`, where only some parts have replacements."""
    if type(term) is Reduce:
        return Reduce(term.combine, term.over, new.get(term.body, term.body))
    parts = {part: new.get(part, part) for part in term.parts}
    return term.rebuilt(
        {old: as_index(part) if isinstance(part, Atom) else part for old, part in parts.items()}
    )
