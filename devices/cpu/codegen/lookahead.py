"""Fetches the rows that a scatter will reach soon, which no hardware can foresee."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lazy.devices.cpu.codegen.access import ArrayAccess
from lazy.devices.cpu.codegen.scope import Scope
from lazy.devices.cpu.llvm.values import I8, I64, lesser
from lazy.devices.cpu.schedule.records import Vector
from lazy.devices.cpu.target import LINE_BYTES
from lazy.fusion.ir.kernels import Clamped, Load, Reduce, Role, Store
from lazy.fusion.ir.terms import Loop, Term, walk

# Measured on Zen 5, on rows of 64 floats in a table of 128 MB. The hardware follows a longer row.
_ROWS_AHEAD, _MOST_BYTES = 8, 512


def fetch_rows_ahead(
    stores: Sequence[Store],
    loop: Loop,
    vector: Vector,
    scope: Scope,
    memory: ArrayAccess,
    define: Callable[[Sequence[Term], Scope], None],
) -> None:
    """The scope has just entered the loop, and the vector loop is the next."""
    accesses = {
        (term.array, term.offset): term
        for term in walk(stores)
        if isinstance(term, Load | Store) and _is_computed_row(term, loop, vector, scope)
    }
    if not accesses:
        return
    function = scope.function
    known = {term: value for term, value in scope.values.items() if loop not in term.loops}
    later = lesser(scope.values[loop] + _ROWS_AHEAD, scope.extent(loop) - 1)
    ahead = replace(scope, values=known).entering(loop, later)
    ahead = ahead.entering(vector.loop, zero := function.constant(I64, 0))
    for (array, offset), access in accesses.items():
        define([offset], ahead)
        first = ahead.offsets(scope.form.facts[access].offset).base * array.dtype.itemsize
        nbytes = lesser((zero + scope.extent(vector.loop)) * array.dtype.itemsize, _MOST_BYTES)
        with function.loop(first, first + nbytes, LINE_BYTES) as line:
            function.prefetch(function.address(memory.pointers[array], I8, line))


def _is_computed_row(access: Load | Store, loop: Loop, vector: Vector, scope: Scope) -> bool:
    """Whether it takes a line or more from a place that the kernel's inputs give for each turn."""
    atoms = access.offset.atoms
    places = [atom for atom in atoms if isinstance(atom, Clamped) and loop in atom.loops]
    return (
        access.array.role is not Role.SCRATCH
        and vector.loop in atoms
        and vector.lanes * access.array.dtype.itemsize >= LINE_BYTES
        and access.offset.loops <= scope.bound | {vector.loop}
        and any(vector.loop not in atom.loops for atom in places)
        and not any(
            isinstance(term, Reduce)
            or (isinstance(term, Load) and term.array.role is not Role.INPUT)
            for term in walk([access.offset])
        )
    )
