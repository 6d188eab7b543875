"""The loop IR: what a fused kernel computes, for any device.

A kernel has a parallel domain of rows. For each row its stages run in order, and a stage may read
what earlier stages stored for the same row. Values are pure expressions in which reductions nest;
a back end computes each one in the outermost loop that binds all of its `loops`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from lazy.fusion.ir.index import Index, as_index
from lazy.fusion.ir.terms import Atom, Loop, Term, walk
from lazy.graph import dtypes
from lazy.graph.calls import ArrayType, Routine
from lazy.graph.dtypes import DType
from lazy.graph.library import SpecialFunction
from lazy.graph.node import Shape
from lazy.graph.ops import VIEWS, Op
from lazy.graph.primitives.basics import is_small_part
from lazy.graph.sizes import varies


class Role(StrEnum):
    INPUT = "in"
    OUTPUT = "out"
    # Addressed like a whole array, but only the current row of it ever exists.
    SCRATCH = "row"


@dataclass(frozen=True)
class Array:
    """A flat buffer, numbered among those with its role."""

    role: Role
    slot: int
    dtype: DType
    size: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Expr(Term):
    dtype: DType


@dataclass(eq=False)
class Constant(Expr):
    bits: bytes
    dtype: DType


@dataclass(eq=False)
class Argument(Expr):
    """A scalar that is passed at launch."""

    slot: int
    dtype: DType

    def __post_init__(self) -> None:
        self.position = self.slot


@dataclass(eq=False)
class Position(Expr):
    """An index as a value."""

    index: Index
    dtype: DType


@dataclass(eq=False)
class InRange(Expr):
    """Whether `0 <= index < size`."""

    index: Index
    size: int
    dtype = dtypes.bool_


@dataclass(eq=False)
class Clamped(Atom):
    """An integer value as an index, forced into its bounds so that no access can stray."""

    value: Expr
    low: int
    high: int


@dataclass(eq=False)
class Load(Expr):
    """A read of an array's element.

    Where the guard fails the offset may be outside the array, and the value is never used.
    """

    array: Array
    offset: Index
    guard: Expr | None

    def __post_init__(self) -> None:
        self.dtype, self.position = self.array.dtype, self.array.slot


@dataclass(eq=False)
class Apply(Expr):
    """An elementwise primitive, rounded or wrapped to `dtype`."""

    op: Op
    operands: tuple[Expr, ...]
    dtype: DType
    function: SpecialFunction | None = None  # That of a SPECIAL.


@dataclass(eq=False)
class Reduce(Expr):
    """Combines `body` over loops of its own, in any fixed order."""

    combine: Op
    over: tuple[Loop, ...]
    body: Expr

    def __post_init__(self) -> None:
        self.dtype = self.body.dtype

    def free_loops(self) -> frozenset[Loop]:
        return self.body.loops.difference(self.over)

    def rebuilt(self, new: Mapping[Term, Any]) -> Reduce:
        return Reduce(self.combine, refined(self.over, new), new[self.body])


@dataclass(eq=False)
class Store(Term):
    array: Array
    offset: Index
    value: Expr
    adds: bool  # Whether the value is added to what is there.


@dataclass(frozen=True)
class Stage:
    """Runs the stores for every value of the loops: `serial` ones in order, `parallel` in any."""

    serial: tuple[Loop, ...]
    parallel: tuple[Loop, ...]
    stores: tuple[Store, ...]

    @property
    def within_target(self) -> Index:
        """In a scatter's stage, the part of the offset that does not depend on the update."""
        offset = self.stores[0].offset
        return sum((as_index(loop) * offset.weight_of(loop) for loop in self.parallel), as_index(0))


@dataclass(frozen=True)
class Kernel:
    """A fused loop nest. It is launched with its inputs, then its outputs, then its arguments."""

    domain: tuple[Loop, ...]
    stages: tuple[Stage, ...]
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    scratch: tuple[Array, ...]
    arguments: tuple[Argument, ...]
    # Whether its one output starts as its first input, and it stores only what changes.
    in_place: bool = False

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        """It keys several caches, for each step that has it."""
        return hash((self.domain, self.stages, self.inputs, self.outputs))

    @property
    def rows(self) -> int:
        return trips(self.domain)

    @property
    def stores(self) -> list[Store]:
        return [store for stage in self.stages for store in stage.stores]

    @functools.cached_property
    def accesses(self) -> dict[tuple[Role, int], list[tuple[int, Load | Store]]]:
        """The loads and stores of each array, by its role and slot, with their stages' numbers."""
        found: dict[tuple[Role, int], list[tuple[int, Load | Store]]] = {}
        for number, stage in enumerate(self.stages):
            for term in walk(stage.stores):
                if isinstance(term, Load | Store):
                    found.setdefault((term.array.role, term.array.slot), []).append((number, term))
        return found

    @functools.cached_property
    def varies(self) -> bool:
        """Whether any of its numbers is a `Size`, so that it stands for a kernel at each length."""
        loops = [loop for stage in self.stages for loop in stage.serial + stage.parallel]
        terms = walk([*self.domain, *loops, *self.stores])
        return varies(*(array.size for array in self.inputs + self.outputs + self.scratch)) or any(
            varies(*term.fields, *(term.weights if isinstance(term, Index) else ()))
            for term in terms
        )

    @property
    def has_a_row_per_element(self) -> bool:
        """Whether each row computes one element of every output, from the inputs alone."""
        if self.in_place or not self.domain:
            return False
        if len(self.stages) > 1 or self.rows != self.outputs[0].size:
            return False
        loads = (term for term in walk(self.stores) if isinstance(term, Load))
        return all(load.array.role is Role.INPUT for load in loads)

    def row_offset(self, array: Array, offset: Index) -> Index:
        """An offset into a scratch array, counted from the start of the current row."""
        return offset - self._row * (array.size // self.rows)

    @functools.cached_property
    def _row(self) -> Index:
        return flattened(self.domain)


class Jump(NamedTuple):
    """After every `period` steps along an axis, the offset moves `distance` further."""

    period: int
    distance: int


@dataclass(frozen=True)
class Strided:
    """An operand read in place, from `start` plus each launch argument times its weight.

    It is nested if its rows or its columns are several axes of the array, as those of windows are.
    """

    strides: tuple[int, ...]
    start: int
    argument_weights: tuple[int, ...]
    narrow: DType | None = None  # What it is stored as, if that is narrower than the product.
    jumps: tuple[tuple[Jump, ...], ...] = ((), ())  # Of its rows, and of its columns.
    prologue: Kernel | None = None  # Computes the array, which then is never stored.

    @property
    def is_nested(self) -> bool:
        return any(self.jumps)

    @property
    def varies(self) -> bool:
        jumps = (number for axis in self.jumps for each in axis for number in each)
        return varies(*self.strides, self.start, *self.argument_weights, *jumps)

    def at(self, number: Callable[[int], int]) -> Strided:
        strides, weights = (tuple(map(number, n)) for n in (self.strides, self.argument_weights))
        jumps = tuple(tuple(Jump(*map(number, each)) for each in axis) for axis in self.jumps)
        return Strided(strides, number(self.start), weights, self.narrow, jumps, self.prologue)


@dataclass(frozen=True)
class Matmul:
    """A product of two inputs, which is contiguous.

    With an epilogue the product is not stored, but is that elementwise kernel's last input. The
    launch then has the kernel's other inputs and its arguments after its own, and its outputs.
    A prologue's first input takes its operand's place. Its others, and its arguments, go last.
    """

    dtype: DType
    batch: Shape
    rows: int
    columns: int
    depth: int
    left: Strided
    right: Strided
    epilogue: Kernel | None = None

    @property
    def input_count(self) -> int:
        kernels = filter(None, (self.epilogue, self.left.prologue, self.right.prologue))
        return 2 + sum(len(each.inputs) - 1 for each in kernels)

    @property
    def varies(self) -> bool:
        parts = (self.left, self.right, self.epilogue)
        sizes = (*self.batch, self.rows, self.columns, self.depth)
        return varies(*sizes) or any(each.varies for each in parts if each)

    def at(self, number: Callable[[int], int], epilogue: Kernel | None) -> Matmul:
        """The product with a plain number for each size."""
        left, right = self.left.at(number), self.right.at(number)
        *batch, rows, columns, depth = map(
            number, (*self.batch, self.rows, self.columns, self.depth)
        )
        return Matmul(self.dtype, tuple(batch), rows, columns, depth, left, right, epilogue)


@dataclass(frozen=True)
class Primitive:
    """One node, for a device that does not fuse."""

    op: Op
    params: Any
    input_shapes: tuple[Shape, ...]
    shape: Shape
    dtype: DType
    in_place: bool = False  # As for a kernel.
    copies: bool = False  # Whether it is a reshape that its input's strides may not allow.

    @property
    def is_view(self) -> bool:
        """Whether the result shares its input's memory.

        A small slice is copied, so that it neither keeps a large array alive nor holds up a write.
        """
        if self.op is not Op.SLICE:
            return self.op in VIEWS and not self.copies
        return not is_small_part(math.prod(self.shape), math.prod(self.input_shapes[0]))


@dataclass(frozen=True)
class Copy:
    """Brings an array from another device's memory."""

    shape: Shape


@dataclass(frozen=True)
class Call:
    """A library's routine. It is launched with those of its inputs that are not empty."""

    routine: Routine
    inputs: tuple[ArrayType, ...]
    outputs: tuple[ArrayType, ...]
    # If the routine has several results, the position of each output among them.
    positions: tuple[int, ...] | None = None

    @functools.cached_property
    def scratch_bytes(self) -> int:
        """What it allocates in main memory if it runs whole."""
        return self.routine.scratch_bytes(self.inputs, self.outputs)

    def run(self, xp: Any, *arrays: Any) -> list[Any]:
        """An array of the library `xp` for each output, which may still need a cast."""
        found = self.routine.run(xp, *arrays)
        results = [found] if self.positions is None else [found[n] for n in self.positions]
        pairs = zip(results, self.outputs, strict=True)
        return [xp.asarray(result).reshape(output.shape) for result, output in pairs]


def trips(loops: tuple[Loop, ...] | frozenset[Loop]) -> int:
    return math.prod(loop.extent for loop in loops)


def flattened(loops: tuple[Loop, ...]) -> Index:
    """Counts the turns of nested loops."""
    turn = as_index(0)
    for loop in loops:
        turn = turn * loop.extent + as_index(loop)
    return turn


def refined(loops: tuple[Loop, ...], new: Mapping[Term, Any]) -> tuple[Loop, ...]:
    """The loops that stand for these after a substitution, outermost first."""
    replacements = (part for loop in loops for part in new.get(loop, loop).loops)
    return tuple(sorted(replacements, key=lambda loop: loop.depth))
