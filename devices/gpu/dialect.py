"""What a GPU language supplies to the shared mapping: how it spells things, and its limits."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from lazy.fusion.ir.kernels import Array
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op

if TYPE_CHECKING:
    from lazy.devices.gpu.code import Code, Shader


class Dialect(ABC):
    """A language with C's `if`, `for`, assignment, subscripts and integer operators.

    Values are source text. Operands are always names or literals, so they may be repeated.
    """

    barrier: str  # A statement after which a workgroup sees its own shared and global writes.
    scratch_bytes: int  # The shared memory for rows' scratch, beside what `team_total` takes.
    group_threads = 256  # The most threads in a workgroup: a power of two, at least 32.
    vector_bytes = 16  # The widest load or store.
    most_iterations = sys.maxsize  # Of one thread, summed over all its loops.
    has_int64 = True

    @abstractmethod
    def type_name(self, dtype: DType) -> str:
        """The type that holds a value in a variable or in shared memory."""

    def itemsize(self, dtype: DType) -> int:
        """The bytes that an element takes in an array."""
        return dtype.itemsize

    def shared_itemsize(self, dtype: DType) -> int:
        """The bytes that a value of `type_name(dtype)` takes in shared memory."""
        return max(4, dtype.itemsize)

    @abstractmethod
    def literal(self, value: float, dtype: DType) -> str:
        """Any value of the dtype, infinities and NaN included, usable as an operand."""

    def constant(self, value: float, dtype: DType) -> str:
        """A value from the user's program, for a language that must hide it from its compiler."""
        return self.literal(value, dtype)

    @abstractmethod
    def declare(self, name: str, dtype: DType, value: str, mutable: bool) -> str:
        """A declaration without its semicolon."""

    @abstractmethod
    def apply(self, code: Code, op: Op, operands: Sequence[str], given: DType, dtype: DType) -> str:
        """An elementwise primitive other than THREEFRY, rounded or wrapped to `dtype`.

        `given` is the dtype of the last operand.
        """

    @abstractmethod
    def load(self, code: Code, array: Array, offset: str, width: int) -> Sequence[str]:
        """Adjacent elements of `array_name(array)`. The offset is a multiple of the width."""

    @abstractmethod
    def store(self, code: Code, array: Array, offset: str, values: Sequence[str]) -> None:
        """Writes adjacent elements. The offset is a multiple of their number."""

    @abstractmethod
    def source(self, shader: Shader) -> str:
        """The whole program around a body. `Shader` lists the names that it must define."""

    def can_bind(self, reaches: Mapping[Array, Sequence[range]]) -> bool:
        """Whether one dispatch can address these elements. If not, it is cut into several."""
        return True

    def team_total(self, code: Code, combine: Op, value: str, dtype: DType, team: int) -> str:
        """Combines a value over each run of `team` threads, and gives all of them the same bits.

        The team is a power of two, and the whole workgroup gets here together.
        """
        partials = code.shared(f"partials_{self.type_name(dtype)}", dtype, code.threads)
        member = code.let(code.index, f"thread % {code.number(team)}")
        code.assign(f"{partials}[thread]", value)
        code.barrier()
        distance = team
        while distance := distance // 2:
            with code.when(f"{member} < {code.number(distance)}"):
                own = code.let(dtype, f"{partials}[thread]")
                other = code.let(dtype, f"{partials}[thread + {code.number(distance)}]")
                code.assign(f"{partials}[thread]", code.apply(combine, dtype, own, other))
            code.barrier()
        total = code.let(dtype, f"{partials}[thread - {member}]")
        code.barrier()  # The next reduction writes the same partials.
        return total


def array_name(array: Array) -> str:
    return f"{array.role}{array.slot}"
