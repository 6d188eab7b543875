"""The values known at one point of a kernel, and the index arithmetic that they allow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lazy.devices.cpu.llvm.function import Function, Variable
from lazy.devices.cpu.llvm.values import I32, I64, Type, Value
from lazy.devices.cpu.schedule.forms import Affine, Form, Place
from lazy.devices.cpu.schedule.records import Vector
from lazy.fusion.ir.kernels import Load, Store
from lazy.fusion.ir.terms import Loop, Term


class Offsets(NamedTuple):
    """The element offsets of a vector access: lane `n` is at `base + n * step + spread[n]`."""

    base: Value
    step: int | Value
    spread: Value | None
    is_far: bool  # Whether a lane's distance from the base may need 64 bits.


@dataclass(frozen=True)
class Scope:
    function: Function
    form: Form
    sizes: Sequence[int | Value]  # By their places in the form.
    multiples: dict[Place, int] = field(default_factory=dict)  # What is known to divide them.
    values: dict[Term, Value] = field(default_factory=dict)  # The vector loop's is its first lane.
    bound: frozenset[Loop] = frozenset()
    vector: Vector | None = None
    mask: Value | None = None  # The lanes that are inside the vector loop, in its last step.
    active: int | None = None  # How many lanes those are, if that is known.
    holding: frozenset[Term] = frozenset()  # The guards that are known to hold in every lane.
    innermost: Loop | None = None
    prefetched: dict[Load, Place] = field(default_factory=dict)
    # Where on the stack a load finds its lanes, or a store leaves them.
    buffered: dict[Load | Store, Value] = field(default_factory=dict)
    # The loads of what the loop stored one step ago, which is still in a register.
    carried: dict[Load, Variable] = field(default_factory=dict)

    narrowed: dict[Loop, tuple[Value, Value]] = field(default_factory=dict)

    def entering(self, loop: Loop, counter: Value) -> Scope:
        values = {**self.values, loop: counter}
        return replace(self, values=values, bound=self.bound | {loop}, innermost=loop)

    def lanes_of(self, term: Term) -> int:
        return self.vector.lanes if self.vector and self.vector.loop in term.loops else 1

    def extent(self, loop: Loop) -> int | Value:
        return self.range_of(loop)[1]

    def range_of(self, loop: Loop) -> tuple[int | Value, int | Value]:
        return self.narrowed.get(loop) or (0, self.sizes[self.form.facts[loop]])

    def size(self, place: Place, element: Type = I64) -> Value:
        if isinstance(size := self.sizes[place], Value):
            return size.to(element)
        return self.function.constant(element, size)

    def offsets(self, index: Affine) -> Offsets:
        base, moves = self.size(index.constant), []
        step: int | Value = 0
        for number, weight in index.weights:
            atom = self.form.terms[number]
            value = self.values[atom]
            if value.type.lanes > 1:
                element = index_type(index.is_far)
                moves.append(value.to(element) * self.size(weight, element))
                continue
            base += value.to(I64) * self.size(weight)
            if self.vector and atom is self.vector.loop:
                step = self.sizes[weight]
        return Offsets(base, step, sum(moves[1:], moves[0]) if moves else None, index.is_far)

    def displacements(self, offsets: Offsets, element: Type) -> Value:
        """Each lane's distance from the base."""
        assert self.vector
        lanes, step = range(self.vector.lanes), offsets.step
        if isinstance(step, Value):
            steps = self.function.constants(element, lanes) * step.to(element)
        else:
            steps = self.function.constants(element, [lane * step for lane in lanes])
        return steps if offsets.spread is None else steps + offsets.spread.to(element)

    def index_value(self, index: Affine, element: Type) -> Value:
        offsets = self.offsets(index)
        if offsets.step == 0 and offsets.spread is None:
            return offsets.base.to(element)
        return offsets.base.to(element) + self.displacements(offsets, element)


def index_type(is_wide: bool) -> Type:
    """The integer type of the kernel's vector indices."""
    return I64 if is_wide else I32
