"""Separates a scheduled kernel into its sizes, and its form: all else that its code depends on.

The generator learns of sizes only through a `Form`, so a form and the sizes that stay in the code
are a key for that code. What a leading dimension decides is read at launch, as is whatever else
costs nothing to read. The lengths of vector loops over trailing dimensions stay in the code.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Container, Hashable
from typing import Any, NamedTuple, TypeAlias

from lazy.devices.cpu.schedule.costs import carried_loads, is_transposable
from lazy.devices.cpu.schedule.records import KernelSchedule, Vector
from lazy.devices.cpu.target import LINE_BYTES
from lazy.fusion.ir.index import Index, Quotient, Remainder, as_index, loop_weights, unwrapped
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Clamped,
    Constant,
    InRange,
    Load,
    Position,
    Reduce,
    Role,
    Stage,
    Store,
)
from lazy.fusion.ir.segments import SegmentReduce
from lazy.fusion.ir.terms import Loop, Term, walk
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.graph.sizes import at_most, bounds, smaller, typical, varies

# A float sum adds at most about this many terms before passing its total to the level above.
SUM_BLOCK = 32
# In place of a sum's levels: a loop of a step or two adds to the totals of the loop around it.
BRIEF = -1
# Up to this, a number is more likely the program's structure than its size.
_MOST_STRUCTURAL = 8
# Past this many elements, a last step that has to find its own length costs nothing to speak of.
_LONGEST_FIXED_VECTOR_LOOP = 4096
# The generator has special code for strides and rows up to this, such as those of x, y and z.
_MOST_ALWAYS_FIXED = 4
_USUALLY = 0.75  # The share of an index's values that a guard lets through.
_LONG_SEGMENT = 16  # On Zen 5, unrolling shorter ones costs more branches than it saves.
_LEAST_WIDE = 1 << 30

Place: TypeAlias = int  # Of a size in `Form.sizes`.

_dtype_name = functools.cache(str)


class Affine(NamedTuple):
    """An index, with each atom by its place in `Form.terms`."""

    constant: Place
    weights: tuple[tuple[int, Place], ...]
    is_far: bool  # Whether the distance between two lanes may need 64 bits.


class Address(NamedTuple):
    offset: Affine  # In scratch, it counts from the start of the current rows.
    last: Place | None  # The array's last element, if the access has a guard.


class Guard(NamedTuple):
    position: Affine
    limit: Place
    is_wide: bool  # Whether it must be worked out in 64 bits.
    always_holds: bool
    usually_holds: bool
    is_told_by_ends: bool  # Whether the first and last lanes of a step decide it for all.


class Division(NamedTuple):
    dividend: Affine  # Less as many whole periods as keep it from being negative.
    divisor: Place
    periods: Place
    is_wide: bool


class SegmentLengths(NamedTuple):
    is_short: bool
    is_usually_long: bool


class Variant(NamedTuple):
    """A form, with a choice of the sizes that are read at launch."""

    key: str  # Equal keys mean equal code.
    slots: list[int | None]  # For each size, its place among the words, or None if it is fixed.
    words: list[int]  # They follow the inputs, outputs and arguments in the argument block.
    # For vector loops whose lengths have varied, the lanes that the length is a multiple of.
    multiples: dict[Place, int]


class Form:
    def __init__(self, schedule: KernelSchedule) -> None:
        kernel = schedule.kernel
        self.schedule = schedule
        self.sizes: list[int] = []
        self._kinds: list[Hashable] = []
        self._is_given: list[bool] = []

        loops = [loop for stage in kernel.stages for loop in stage.serial + stage.parallel]
        self.terms = walk([*kernel.domain, *loops, *kernel.stores])
        self._numbers: dict[Any, int] = {term: number for number, term in enumerate(self.terms)}
        self._lanes: dict[Loop, int] = {}
        self._vectors = list(filter(None, [schedule.across_rows, *schedule.inner.values()]))
        for vector in self._vectors:
            self._lanes[vector.loop] = max(vector.lanes, self._lanes.get(vector.loop, 0))
        self._fixed_loops = self._loops_to_fix()

        # An `Address`, a `Guard`, a `Division`, an `Affine` or the places of sizes, by the term.
        self.facts: dict[Term, Any] = {term: self._facts_of(term) for term in self.terms}
        self.scratch = {
            array: self._size(("scratch", array.slot), start, True)
            for array, start in schedule.scratch[0].items()
        }
        self.prefetched = {
            stage: {load: self._size("prefetch", ahead, True) for load, ahead in loads.items()}
            for stage, loads in schedule.streams.prefetched.items()
        }
        self.bypassing = {each for stage in kernel.stages for each in self._bypassing(stage)}
        # Kernels that are alike in this differ only in their sizes and their schedules.
        self.family = _digest([self._structure_of(term) for term in self.terms])

    def variant(self, varying: Container[Place] = ()) -> Variant:
        """Equal sizes of one kind are one word, so LLVM can share the arithmetic on them."""
        words: dict[tuple[Hashable, int], int] = {}
        slots: list[int | None] = []
        for place, size in enumerate(self.sizes):
            if self._is_given[place] or (place in varying and abs(size) > _MOST_ALWAYS_FIXED):
                slots.append(words.setdefault((self._kinds[place], size), len(words)))
            else:
                slots.append(None)
        fixed = [size for size, slot in zip(self.sizes, slots, strict=True) if slot is None]
        multiples = {
            place: lanes
            for vector in self._vectors
            if slots[place := self.facts[vector.loop]] is not None and not self._is_given[place]
            for lanes in (vector.narrowed().lanes, self._lanes[vector.loop])
            if self.sizes[place] % lanes == 0
        }
        key = _digest([self.family, self._choices(), slots, fixed, sorted(multiples.items())])
        return Variant(key, slots, [size for _, size in words], multiples)

    def _size(self, kind: Hashable, size: int, is_given: bool) -> Place:
        self.sizes.append(size)
        self._kinds.append(kind)
        self._is_given.append(is_given or varies(size))
        return len(self.sizes) - 1

    def _structure_of(self, term: Term) -> tuple[Any, ...]:
        own: tuple[Any, ...] = ()
        match term:
            case Apply(_, _, dtype, function) if function:
                own = function.name, _dtype_name(dtype)
            case Apply(op, _, dtype) | Reduce(op, dtype=dtype):
                own = op.value, _dtype_name(dtype)
            case Load(array) | Store(array):
                adds = isinstance(term, Store) and term.adds
                own = array.role.value, array.slot, _dtype_name(array.dtype), adds
            case Constant() | Argument():
                own = term.fields[0], _dtype_name(term.dtype)
            case Position():
                own = (_dtype_name(term.dtype),)
            case Loop(depth):
                own = depth
        return type(term).__name__, *own, [self._numbers[part] for part in term.parts]

    def _choices(self) -> list[Any]:
        """All that the generator reads, apart from the terms and the sizes."""
        schedule, kernel, number = self.schedule, self.schedule.kernel, self._numbers.get

        def spelled(vector: Vector | None) -> object:
            return vector and (number(vector.loop), *vector[1:])

        def listed(*groups: Any) -> list[list[int | None]]:
            return [list(map(number, terms)) for terms in groups]

        return [
            list(self.facts.values()),
            [len(each) for each in (kernel.inputs, kernel.outputs, kernel.arguments)],
            [(array.slot, place) for array, place in self.scratch.items()],
            listed(kernel.domain, [schedule.partner, schedule.narrowed]),
            [store in self.bypassing for store in kernel.stores],
            [
                spelled(schedule.across_rows),
                schedule.held and schedule.held.role.value,
                schedule.is_link,
            ],
            [spelled(schedule.inner.get(each)) for each in self.terms if isinstance(each, Reduce)],
            [spelled(schedule.inner.get(stage)) for stage in kernel.stages],
            [
                listed(each.serial, each.parallel, each.stores, carried_loads(each))
                for each in kernel.stages
            ],
            [
                [(number(load), place) for load, place in self.prefetched[stage].items()]
                for stage in kernel.stages
            ],
        ]

    def _facts_of(self, term: Term) -> object:
        match term:
            case Loop():
                return self._extent(term)
            case Load() | Store():
                return self._access(term)
            case Position(index):
                return self._affine(index)
            case InRange():
                return self._guard(term)
            case Clamped(_, low, high):
                return [self._size("bound", end, _is_large(end)) for end in (low, high)]
            case SegmentReduce():
                return SegmentLengths(term.is_short, term.over[0].extent > _LONG_SEGMENT)
            case Reduce():
                return {loop.depth: self._levels(term, loop) for loop in term.over}
            case Quotient(dividend, divisor) | Remainder(dividend, divisor):
                periods = smaller(0, dividend.low // divisor)
                dividend -= periods * divisor
                return Division(
                    self._affine(dividend),
                    self._size("divisor", divisor, False),
                    self._size("periods", periods, False),
                    _is_wide(dividend.high, divisor, periods),
                )
        return None

    def _loops_to_fix(self) -> set[Loop]:
        """The loops whose lengths are worth knowing: divisors, and the sides of transposes."""
        schedule = self.schedule
        fixed = set(schedule.outer[1:])
        if schedule.across_rows and schedule.outer:
            fixed.add(schedule.across_rows.loop)
        for term in self.terms:
            if isinstance(term, Load | Store) and len(loops := term.offset.loops) > 1:
                for vector in loops.intersection(self._lanes):
                    fixed.update(loop for loop in loops if is_transposable(term, vector, loop))
        return fixed

    def _extent(self, loop: Loop) -> Place:
        schedule = self.schedule
        most = _LONGEST_FIXED_VECTOR_LOOP if loop in self._lanes else _MOST_STRUCTURAL
        # The range of a task stands in for the length of the outermost loop.
        is_outermost = loop in schedule.kernel.domain and loop is not schedule.partner
        is_given = is_outermost or loop in schedule.leading or typical(loop.extent) > most
        return self._size(loop.depth, loop.extent, is_given and loop not in self._fixed_loops)

    def _levels(self, reduction: Reduce, loop: Loop) -> int:
        """How many levels of blocks keep a sum's rounding error to the logarithm of its length."""
        if reduction.combine is not Op.ADD or reduction.dtype not in dtypes.FLOATS:
            return 0
        vector = self.schedule.inner.get(reduction)
        width = vector.lanes if vector and vector.loop is loop else 1
        is_brief = width > 1 and len(reduction.over) > 1 and at_most(loop.extent, 2 * width)
        if is_brief and loop not in self.schedule.leading:
            return BRIEF
        # A leading loop has one even if it is short, so that it shares a long one's code.
        levels = int(loop in self.schedule.leading)
        while not at_most(loop.extent, 2 * width * SUM_BLOCK ** (levels + 1)):
            levels += 1
        return levels

    def _affine(self, index: Index) -> Affine:
        plain, outermost = unwrapped(index), self.schedule.kernel.domain[:1]
        weights, reach = [], 0
        for atom, weight in plain.terms():
            if isinstance(atom, Loop):
                reach += _furthest(weight) * self._lanes.get(atom, 0)
            elif not atom.loops.isdisjoint(self._lanes):
                reach += _furthest(weight) * _furthest(atom.low, atom.high)
            is_given = atom in outermost and atom not in self._lanes and _is_large(weight)
            weights.append((self._numbers[atom], self._size("stride", weight, is_given)))
        is_given = self._is_leading(index) and _is_large(plain.constant)
        start = self._size("start", plain.constant, is_given)
        return Affine(start, tuple(weights), _is_wide(reach))

    def _access(self, access: Load | Store) -> Address:
        kernel, array, offset = self.schedule.kernel, access.array, access.offset
        size = array.size
        if array.role is Role.SCRATCH:
            offset = kernel.row_offset(array, offset) * self.schedule.grain
            size //= kernel.rows
        has_guard = isinstance(access, Load) and access.guard is not None
        last = self._size((array.role, array.slot), size - 1, True) if has_guard else None
        return Address(self._affine(offset), last)

    def _guard(self, guard: InRange) -> Guard:
        index, size = guard.index, guard.size
        always_holds, weights = index.is_within(size), loop_weights(index)
        low, high, limit = map(typical, (index.low, index.high, size))
        usually_holds = min(high + 1, limit) - max(low, 0) >= _USUALLY * (high + 1 - low)

        def spans_a_step(loop: Loop) -> bool:
            """Else both ends of a step may fail a guard that a lane between them passes."""
            if usually_holds:
                return limit >= abs(typical(weights[loop])) * self._lanes[loop]
            return at_most(_furthest(weights[loop]) * self._lanes[loop], size)

        in_lanes = index.loops.intersection(self._lanes)
        is_told_by_ends = (
            not always_holds and in_lanes.issubset(weights) and all(map(spans_a_step, in_lanes))
        )
        return Guard(
            self._affine(index),
            self._size("limit", size, self._is_leading(index)),
            _is_wide(index.low, index.high, size),
            always_holds,
            is_told_by_ends and usually_holds,
            is_told_by_ends,
        )

    def _bypassing(self, stage: Stage) -> list[Store]:
        """The stores that can be non-temporal: they fill aligned cache lines of a large output."""
        vector = self.schedule.across_rows or self.schedule.inner.get(stage)
        found = []
        for store in stage.stores:
            if vector and store.array in self.schedule.streams.bypassing:
                per_line = LINE_BYTES // store.array.dtype.itemsize
                _, skew = (store.offset - as_index(vector.loop)).separated(per_line)
                if skew is as_index(0) and vector.lanes % per_line == 0:
                    found.append(store)
        return found

    def _is_leading(self, index: Index) -> bool:
        return not index.loops.isdisjoint(self.schedule.leading)


def _is_large(size: int) -> bool:
    return abs(typical(size)) > _MOST_STRUCTURAL


def _furthest(*sizes: int) -> int:
    """How far from zero any of them can be."""
    return max(abs(end) for size in sizes for end in bounds(size))


def _is_wide(*extremes: int) -> bool:
    """Narrow indices fill half the registers, and have vector multiplies."""
    return _furthest(*extremes) >= _LEAST_WIDE


def _digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
