"""Chooses the sizes that a kernel reads at launch, so that one routine serves many shapes.

What a leading dimension decides is read at launch, as is whatever else costs nothing to read.
The lengths of vector loops over trailing dimensions stay in the code, unless they vary.
"""

from __future__ import annotations

import functools

from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.llvm.values import I64, Value
from lazy.fusion.ir.index import Index, loop_weights
from lazy.fusion.ir.kernels import Kernel, Load, Role, Store
from lazy.fusion.ir.terms import Loop, walk
from lazy.graph.sizes import typical, varies

# Up to this, a number is more likely the program's structure than its size.
_MOST_STRUCTURAL = 8
# Past this many elements, a last step that has to find its own length costs nothing to speak of.
_LONGEST_FIXED_VECTOR_LOOP = 4096


def leading_loops(kernel: Kernel) -> frozenset[Loop]:
    """The loops that take the longest stride wherever they address an input or an output."""
    leading: set[Loop] = set()
    trailing: set[Loop] = set()
    for term in walk(kernel.stores):
        if isinstance(term, Load | Store) and term.array.role is not Role.SCRATCH:
            weights = loop_weights(term.offset)
            longest = max(map(abs, map(typical, weights.values())), default=0)
            for loop in term.offset.loops:
                (leading if abs(typical(weights.get(loop, 0))) == longest else trailing).add(loop)
    return frozenset(leading - trailing)


class Sizes:
    """Collects `numbers`, which follow the kernel's own arguments in its argument block."""

    def __init__(self, function: Function, kernel: Kernel, leading: frozenset[Loop]) -> None:
        self._function, self._leading, self._outermost = function, leading, kernel.domain[:1]
        self._first_slot = len(kernel.inputs) + len(kernel.outputs) + len(kernel.arguments)
        self._values: dict[tuple[str, int], Value] = {}
        function.read_size = functools.partial(self.given, "varying")

    @property
    def numbers(self) -> list[int]:
        return [number for _, number in self._values]

    def given(self, kind: str, number: int) -> Value:
        """Equal numbers of one kind are one value, so LLVM can share the arithmetic on them."""
        if (kind, number) not in self._values:
            function, slot = self._function, self._first_slot + len(self._values)
            with function.at_entry():
                self._values[kind, number] = function.argument(function.parameters[0], slot, I64)
        return self._values[kind, number]

    def if_large(self, kind: str, number: int) -> Value:
        if varies(number) or abs(number) > _MOST_STRUCTURAL:
            return self.given(kind, number)
        return self._function.constant(I64, number)

    def extent(self, loop: Loop, is_vector: bool) -> Value | int:
        most = _LONGEST_FIXED_VECTOR_LOOP if is_vector else _MOST_STRUCTURAL
        is_given = varies(loop.extent) or loop in self._leading or loop.extent > most
        return self.given(f"extent {loop.depth}", loop.extent) if is_given else loop.extent

    def stride(self, atom: object, weight: int) -> Value | int:
        return self.if_large("stride", weight) if atom in self._outermost else weight

    def limit(self, index: Index, size: int) -> Value:
        """What an index is compared with."""
        if index.loops & self._leading:
            return self.given("limit", size)
        return self._function.constant(I64, size)

    def start(self, index: Index, constant: int) -> Value:
        """What is added to an index."""
        if index.loops & self._leading:
            return self.if_large("start", constant)
        return self._function.constant(I64, constant)
