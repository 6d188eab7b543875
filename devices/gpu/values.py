"""Writes the statements for single terms: indices, loads, stores and elementwise primitives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from lazy.devices.gpu.dialect import Code, array_name
from lazy.devices.gpu.reach import Box
from lazy.devices.threefry import threefry
from lazy.fusion.ir.index import Index, Quotient, Remainder, Within
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Array,
    Clamped,
    Constant,
    InRange,
    Load,
    Position,
    Role,
    Store,
)
from lazy.fusion.ir.terms import Loop, Term, walk
from lazy.graph import dtypes
from lazy.graph.node import decode
from lazy.graph.ops import Op

_Access = TypeVar("_Access", Load, Store)


@dataclass(frozen=True)
class ThreadScope:
    """What is known at one point in the code."""

    names: dict[Term, str] = field(default_factory=dict)
    bound: frozenset[Loop] = frozenset()
    team: int = 1  # How many threads are here together, with the same values.


def largest_index(roots: Sequence[Term]) -> int:
    indices = (term for term in walk(roots) if isinstance(term, Index))
    return max((max(each.high, 0) - min(each.low, 0) for each in indices), default=0)


def whole(loops: Iterable[Loop]) -> Box:
    return {loop: range(loop.extent) for loop in loops}


class Values:
    def __init__(self, code: Code, width: int = 1) -> None:
        self.code, self._width = code, width
        # For each scratch array, where this thread's row starts in it.
        self.scratch_starts: dict[Array, str] = {}
        # Arrays of which only the element last stored is read, and the variable that has it.
        self.carried: dict[Array, str] = {}

    def entering(self, box: Box, flat: str, scope: ThreadScope) -> ThreadScope:
        """The scope in which the box's loops are at its element number `flat`."""
        code, names, inner = self.code, dict(scope.names), 1
        for position, (loop, steps) in reversed(list(enumerate(box.items()))):
            step = flat if inner == 1 else f"{flat} / {code.number(inner)}"
            step += f" % {code.number(len(steps))}" if position else ""
            step += f" + {code.number(steps.start)}" if steps.start else ""
            names[loop] = step if step == flat else code.let(code.index, step)
            inner *= len(steps)
        return replace(scope, names=names, bound=scope.bound.union(box))

    def index(self, index: Index, scope: ThreadScope) -> str:
        if index not in scope.names:
            code, terms = self.code, []
            for atom, weight in index.terms():
                name = (
                    self.index(atom.index, scope) if isinstance(atom, Within) else scope.names[atom]
                )
                terms.append((-abs(weight), name, weight))
            # Sorted, because the order of an index's atoms differs from run to run.
            words = [x if by == 1 else f"{x} * {code.number(by)}" for _, x, by in sorted(terms)]
            words += [code.number(index.constant)] if index.constant or not words else []
            text = " + ".join(words)
            scope.names[index] = text if text.isidentifier() else code.let(code.index, text)
        return scope.names[index]

    def define(self, terms: Sequence[Term], scope: ThreadScope) -> None:
        """Names terms that are given parts first, and of which none is a reduction."""
        loads = [term for term in terms if isinstance(term, Load) and term.guard is None]
        runs = {load: run for run in self._runs(loads) if len(run) > 1 for load in run}
        for term in terms:
            if term in scope.names:
                continue
            if isinstance(term, Load) and term in runs:
                run = runs[term]
                values = self.code.load(term.array, self.index(run[0].offset, scope), len(run))
                scope.names.update(zip(run, values, strict=True))
            else:
                scope.names[term] = self._compute(term, scope)

    def store(self, stores: Sequence[Store], scope: ThreadScope) -> None:
        code = self.code
        for run in self._runs(stores):
            array, offset = run[0].array, self.index(run[0].offset, scope)
            values = [scope.names[store.value] for store in run]
            if run[0].adds:
                pairs = zip(code.load(array, offset, len(run)), values, strict=True)
                values = [code.apply(Op.ADD, array.dtype, *pair) for pair in pairs]
            if array.role is Role.SCRATCH:
                code.assign(self._scratch(array, offset), values[0])
            else:
                code.store(array, offset, values)
            if array in self.carried:
                code.assign(self.carried[array], values[0])

    def _runs(self, accesses: Sequence[_Access]) -> Iterator[list[_Access]]:
        """Groups the accesses that together cover an aligned vector. Others stay alone."""
        width = self._width
        vectors: dict[tuple[Array, Index], list[_Access]] = defaultdict(list)
        for each in accesses:
            vectors[each.array, each.offset - each.offset.constant % width].append(each)
        for (array, start), run in vectors.items():
            aligned = not any(weight % width for weight in start.weights)
            fits = width * self.code.dialect.itemsize(array.dtype) <= self.code.dialect.vector_bytes
            if len(run) == width and aligned and fits and array.role is not Role.SCRATCH:
                yield sorted(run, key=lambda each: each.offset.constant)
            else:
                yield from ([each] for each in run)

    def _compute(self, term: Term, scope: ThreadScope) -> str:
        code, dialect = self.code, self.code.dialect
        match term:
            case Apply(Op.THREEFRY, operands, _):
                return str(threefry(*(_Word(code, scope.names[each]) for each in operands)).name)
            case Apply(op, operands, dtype):
                names = [scope.names[operand] for operand in operands]
                return code.let(dtype, dialect.apply(code, op, names, operands[-1].dtype, dtype))
            case Load():
                return self._load(term, scope)
            case Constant(bits, dtype):
                return code.let(dtype, dialect.constant(decode(bits, dtype).item(), dtype))
            case Argument(slot, _):
                return f"arg{slot}"
            case Position(index, dtype):
                return code.cast(self.index(index, scope), code.index, dtype)
            case InRange(index, size):
                name = self.index(index, scope)
                test = f"{name} >= {code.number(0)} && {name} < {code.number(size)}"
                return code.let(dtypes.bool_, test)
            case Clamped(value, low, high):
                name, dtype = scope.names[value], value.dtype
                least, greatest = dtypes.extremes(dtype)
                name = code.apply(Op.MAXIMUM, dtype, name, dialect.literal(max(low, least), dtype))
                name = code.apply(
                    Op.MINIMUM, dtype, name, dialect.literal(min(high, greatest), dtype)
                )
                return code.cast(name, dtype, code.index)
        assert isinstance(term, Quotient | Remainder)
        # Shifted by whole periods until it is never negative, a truncating division floors.
        periods = min(0, term.dividend.low // term.divisor)
        shifted = self.index(term.dividend - periods * term.divisor, scope)
        if isinstance(term, Remainder):
            return code.let(code.index, f"{shifted} % {code.number(term.divisor)}")
        quotient = f"{shifted} / {code.number(term.divisor)}"
        return code.let(code.index, f"{quotient} + {code.number(periods)}" if periods else quotient)

    def _load(self, load: Load, scope: ThreadScope) -> str:
        code, array = self.code, load.array
        if array in self.carried:
            return code.let(array.dtype, self.carried[array])
        offset = self.index(load.offset, scope)

        def element() -> str:
            if array.role is Role.SCRATCH:
                return code.let(array.dtype, self._scratch(array, offset))
            return code.load(array, offset)[0]

        if load.guard is None:
            return element()
        value = code.variable(array.dtype, code.dialect.literal(0, array.dtype))
        with code.when(scope.names[load.guard]):
            code.assign(value, element())
        return value

    def _scratch(self, array: Array, offset: str) -> str:
        return f"{array_name(array)}[{self.scratch_starts[array]} + {offset}]"


@dataclass(frozen=True)
class _Word:
    """A uint32 whose operators write code."""

    code: Code
    name: str

    def _with(self, symbol: str, other: _Word | int) -> _Word:
        code, dtype = self.code, dtypes.uint32
        right = other.name if isinstance(other, _Word) else code.dialect.literal(other, dtype)
        return _Word(code, code.let(dtype, f"{self.name} {symbol} {right}"))

    def __add__(self, other: _Word | int) -> _Word:
        return self._with("+", other)

    def __xor__(self, other: _Word | int) -> _Word:
        return self._with("^", other)

    def __or__(self, other: _Word) -> _Word:
        return self._with("|", other)

    def __lshift__(self, distance: int) -> _Word:
        return self._with("<<", distance)

    def __rshift__(self, distance: int) -> _Word:
        return self._with(">>", distance)
