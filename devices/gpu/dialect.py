"""Writes a GPU function: `Code` collects statements, which a language's `Dialect` spells.

The two call each other, since a dialect may need several statements to spell one op.
"""

from __future__ import annotations

import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from lazy.devices.contract import DeviceError
from lazy.devices.gpu.shaders import MOST_32_BIT, Binding, Dispatch, Shader
from lazy.fusion.ir.kernels import Argument, Array
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op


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


def index_dtype(largest: int, dialect: Dialect) -> DType:
    if largest <= MOST_32_BIT:
        return dtypes.int32
    if not dialect.has_int64:
        raise DeviceError(f"an offset of {largest} needs 64-bit integers, which this GPU lacks")
    return dtypes.int64


class Code:
    def __init__(self, dialect: Dialect, threads: int, index: DType) -> None:
        self.dialect, self.threads, self.index = dialect, threads, index
        self.iterations = 0  # The most that one thread runs, over all loops so far.
        self._lines: list[str] = []
        self._names = itertools.count()
        self._depth = self._repeats = 1
        self._shared: dict[str, tuple[DType, int]] = {}
        self._widths: dict[Array, set[int]] = {}
        self._written: set[Array] = set()

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def new_name(self) -> str:
        return f"v{next(self._names)}"

    def number(self, value: int) -> str:
        return self.dialect.literal(value, self.index)

    def let(self, dtype: DType, value: str) -> str:
        return self._declare(dtype, value, mutable=False)

    def variable(self, dtype: DType, value: str) -> str:
        return self._declare(dtype, value, mutable=True)

    def _declare(self, dtype: DType, value: str, mutable: bool) -> str:
        name = self.new_name()
        self.line(f"{self.dialect.declare(name, dtype, value, mutable)};")
        return name

    def assign(self, place: str, value: str) -> None:
        self.line(f"{place} = {value};")

    def apply(self, op: Op, dtype: DType, *operands: str) -> str:
        """A primitive whose result has the dtype of its last operand."""
        return self.let(dtype, self.dialect.apply(self, op, operands, dtype, dtype))

    def cast(self, value: str, given: DType, dtype: DType) -> str:
        if given == dtype:
            return value
        return self.let(dtype, self.dialect.apply(self, Op.CAST, [value], given, dtype))

    def shared(self, name: str, dtype: DType, size: int) -> str:
        """An array in the workgroup's memory, declared the first time that it is named."""
        name = name.replace(" ", "_")
        self._shared.setdefault(name, (dtype, size))
        return name

    def barrier(self) -> None:
        self.line(self.dialect.barrier)

    def load(self, array: Array, offset: str, width: int = 1) -> list[str]:
        self._widths.setdefault(array, set()).add(width)
        return [
            self.let(array.dtype, each) for each in self.dialect.load(self, array, offset, width)
        ]

    def store(self, array: Array, offset: str, values: Sequence[str]) -> None:
        self._widths.setdefault(array, set()).add(len(values))
        self._written.add(array)
        self.dialect.store(self, array, offset, values)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def when(self, condition: str) -> AbstractContextManager[None]:
        return self.block(f"if ({condition})")

    @contextmanager
    def loop(self, start: str, stop: str, step: int, most_trips: int) -> Iterator[str]:
        counter, outside = self.new_name(), self._repeats
        first = self.dialect.declare(counter, self.index, start, True)
        self.count_iterations(most_trips + 1)
        self._repeats *= most_trips
        with self.block(f"for ({first}; {counter} < {stop}; {counter} += {self.number(step)})"):
            yield counter
        self._repeats = outside

    def count_iterations(self, count: int) -> None:
        """Notes a loop at this point, which may be hidden in a function that is called."""
        self.iterations += count * self._repeats

    def dispatch(
        self, groups: int, arguments: Sequence[Argument], reaches: Mapping[Array, Sequence[range]]
    ) -> Dispatch:
        """Finishes the function."""
        if self.iterations > self.dialect.most_iterations:
            raise DeviceError(
                "a kernel would loop for longer than this GPU allows; "
                "realize a value in the middle of the formula, or use another device"
            )
        arrays = tuple(sorted(self._widths, key=lambda array: (array.role, array.slot)))
        bindings = tuple(
            Binding(each, each in self._written, frozenset(self._widths[each]), (*reaches[each],))
            for each in arrays
        )
        body = "\n".join(self._lines)
        shader = Shader(body, bindings, tuple(arguments), self._shared, self.threads, self.index)
        return Dispatch(self.dialect.source(shader), shader, arrays, groups)
