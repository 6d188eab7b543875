"""Collects the statements of one GPU function, and what they need around them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from lazy.devices.contract import DeviceError
from lazy.devices.gpu.dialect import Dialect
from lazy.fusion.ir.kernels import Argument, Array
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op

# Half of what an int32 holds, so that a counter may step past its end.
MOST_32_BIT = 1 << 30


@dataclass(frozen=True)
class Binding:
    array: Array
    written: bool
    widths: frozenset[int]  # How many elements its loads and stores move at once.
    reach: tuple[range, ...]  # No element outside these is touched.


@dataclass(frozen=True)
class Shader:
    """A function's body, which uses these names without declaring them.

    - `group` and `thread`: the workgroup's number, and the thread's within it, of dtype `index`.
    - `phase`: the dispatch's `phase`, of dtype `index`.
    - `arg0`, `arg1`, ...: the arguments, by slot, each of its dtype's `type_name`.
    - The `shared` arrays, and whatever the dialect's loads and stores call the `bindings`.
    """

    body: str
    bindings: tuple[Binding, ...]
    arguments: tuple[Argument, ...]
    shared: Mapping[str, tuple[DType, int]]
    threads: int
    index: DType


@dataclass(frozen=True)
class Dispatch:
    """One launch of a shader. Workgroups beyond `groups` would do no harm."""

    source: str
    shader: Shader
    arrays: tuple[Array, ...]  # What to pass for each of the shader's bindings.
    groups: int
    phase: int = 0  # Tells apart the dispatches that share a source.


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
