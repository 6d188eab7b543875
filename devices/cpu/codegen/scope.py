"""The values known at one point of a kernel, and the index arithmetic that they allow."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lazy.devices.cpu.llvm.function import Function, Variable
from lazy.devices.cpu.llvm.values import I32, I64, Type, Value
from lazy.devices.cpu.schedule.records import Vector
from lazy.devices.cpu.schedule.sizes import Sizes
from lazy.fusion.ir.index import Index, unwrapped
from lazy.fusion.ir.kernels import Load, Store
from lazy.fusion.ir.terms import Loop, Term
from lazy.graph.sizes import bounds, varies


class Offsets(NamedTuple):
    """The element offsets of a vector access: lane `n` is at `base + n * step + spread[n]`."""

    base: Value
    step: int
    spread: Value | None
    reach: int  # No lane that matters is further than this from the base.


@dataclass(frozen=True)
class Scope:
    function: Function
    sizes: Sizes
    values: dict[Term, Value] = field(default_factory=dict)  # The vector loop's is its first lane.
    bound: frozenset[Loop] = frozenset()
    vector: Vector | None = None
    mask: Value | None = None  # The lanes that are inside the vector loop, in its last step.
    active: int | None = None  # How many lanes those are, if that is known.
    holding: frozenset[Term] = frozenset()  # The guards that are known to hold in every lane.
    innermost: Loop | None = None
    prefetched: dict[Load, int] = field(default_factory=dict)
    # Where on the stack a load finds its lanes, or a store leaves them.
    buffered: dict[Load | Store, Value] = field(default_factory=dict)
    # The loads of what the loop stored one step ago, which is still in a register.
    carried: dict[Load, Variable] = field(default_factory=dict)

    def entering(self, loop: Loop, counter: Value) -> Scope:
        values = {**self.values, loop: counter}
        return replace(self, values=values, bound=self.bound | {loop}, innermost=loop)

    def lanes_of(self, term: Term) -> int:
        return self.vector.lanes if self.vector and self.vector.loop in term.loops else 1

    def offsets(self, index: Index) -> Offsets:
        plain = unwrapped(index)
        base, step, varying = self.sizes.start(index, plain.constant), 0, []
        for atom, weight in plain.terms():
            value = self.values[atom]
            if value.type.lanes > 1:
                varying.append((atom, weight))
                continue
            if self.vector and atom is self.vector.loop:
                base, step = base + value * weight, step + weight
            else:
                base += value.to(I64) * self.sizes.stride(atom, weight)
        reach = _furthest(step) * (self.vector.lanes if self.vector else 0)
        reach += sum(_furthest(weight) * _furthest(atom.low, atom.high) for atom, weight in varying)
        moves = [self.values[atom].to(index_type(reach)) * weight for atom, weight in varying]
        return Offsets(base, step, sum(moves[1:], moves[0]) if moves else None, reach)

    def displacements(self, offsets: Offsets, element: Type) -> Value:
        """Each lane's distance from the base."""
        assert self.vector
        function, lanes = self.function, range(self.vector.lanes)
        if varies(offsets.step):
            steps = function.constants(element, lanes) * offsets.step
        else:
            steps = function.constants(element, [n * offsets.step for n in lanes])
        return steps if offsets.spread is None else steps + offsets.spread.to(element)

    def index_value(self, index: Index, element: Type) -> Value:
        offsets = self.offsets(index)
        if offsets.step == 0 and offsets.spread is None:
            return offsets.base.to(element)
        return offsets.base.to(element) + self.displacements(offsets, element)


def index_type(*extremes: int) -> Type:
    """The integer type of the kernel's vector indices.

    Narrow indices fill half the registers, and have vector multiplies.
    """
    return I32 if _furthest(*extremes) < 1 << 30 else I64


def _furthest(*numbers: int) -> int:
    """How far from zero any of them can be."""
    return max(abs(end) for number in numbers for end in bounds(number))
