"""Writes one LLVM function as text: instructions, memory access and structured control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lazy.devices.cpu.llvm.values import BOOL, I32, I64, POINTER, Emitter, Operand, Type, Value

ENTRY = "entry_point"


class Function(Emitter):
    """A function that returns nothing, and the module around it."""

    def __init__(self, *parameters: Type) -> None:
        super().__init__()
        self.parameters = [Value(self, type_, f"%p{n}") for n, type_ in enumerate(parameters)]
        self._entry: list[str] = []

    def __str__(self) -> str:
        signature = ", ".join(map(str, self.parameters))
        # Without the width, LLVM halves 512-bit vectors on CPUs that it tunes for 256.
        header = f'define void @{ENTRY}({signature}) nounwind "min-legal-vector-width"="512" {{'
        body = [*self._entry, *self._lines, "ret void"]
        return "\n".join([*self._globals.values(), header, *body, "}"])

    def table(self, name: str, element: Type, numbers: Sequence[float]) -> Value:
        """A pointer to a constant array."""
        array = f"[{len(numbers)} x {element}] [{element.spell_all(numbers)}]"
        self._globals[name] = f"@{name} = private constant {array}"
        return Value(self, POINTER, f"@{name}")

    def address(self, pointer: Value, element: Type, offset: Value | int) -> Value:
        """`offset` elements past the pointer; a vector of offsets gives a vector of pointers."""
        step = offset if isinstance(offset, Value) else self.constant(I64, offset)
        return self.emit(
            POINTER.times(step.type.lanes), f"getelementptr {element.element}, {pointer}, {step}"
        )

    def load(self, type_: Type, pointer: Value, mask: Value | None = None) -> Value:
        """Reads adjacent lanes, or gathers from a vector of pointers. Masked lanes read zero."""
        if mask is None and pointer.type.lanes == 1:
            return self.emit(type_, f"load {type_}, {pointer}, align 1")
        name = "load" if pointer.type.lanes == 1 else "gather"
        name = f"llvm.masked.{name}.{type_.suffix}.{pointer.type.suffix}"
        return self.call(name, type_, pointer, *self._masking(type_, mask), self.constant(type_, 0))

    def load_first(self, count: int, type_: Type, pointer: Value) -> Value:
        """Reads only the first lanes, with no mask.

        The others are zero. When they repeated the last, LLVM's AVX-512 back end took a load of
        two lanes for a broadcast of one.
        """

        def padded(values: Value, lanes: Sequence[int], width: int) -> Value:
            zeros = [values.type.lanes] * (width - len(lanes))
            return values.shuffle([*lanes, *zeros], self.constant(values.type, 0))

        if count == 1 or pointer.type.lanes > 1:
            first = pointer.shuffle(range(count)) if pointer.type.lanes > 1 else pointer
            loaded = self.load(type_.times(count), first)
            if count == 1:
                return loaded.splat(type_.lanes)
            return padded(loaded, range(count), type_.lanes)
        # Two runs that overlap, each a power of two long.
        long = 1 << (count.bit_length() - 1)
        head = self.load(type_.times(long), pointer)
        if long < count:
            short = max(2, 1 << (count - long - 1).bit_length())
            rest = self.load(type_.times(short), self.address(pointer, type_, count - short))
            rest = padded(rest, range(long + short - count, short), long)
            head = head.shuffle(range(2 * long), rest)
        return padded(head, range(head.type.lanes), type_.lanes)

    def store_first(self, count: int, value: Value, pointer: Value) -> None:
        """Writes only the first lanes, with no mask: AMD's masked stores are slow."""
        first = pointer.shuffle(range(count)) if pointer.type.lanes > 1 else pointer
        self.store(value.shuffle(range(count)), first)

    def store(self, value: Value, pointer: Value, mask: Value | None = None) -> None:
        """Writes adjacent lanes, or scatters to a vector of pointers."""
        if mask is None and pointer.type.lanes == 1:
            self.do(f"store {value}, {pointer}, align 1")
            return
        name = "store" if pointer.type.lanes == 1 else "scatter"
        name = f"llvm.masked.{name}.{value.type.suffix}.{pointer.type.suffix}"
        self.call_void(name, value, pointer, *self._masking(value.type, mask))

    def store_past_cache(self, value: Value, pointer: Value) -> None:
        """Writes whole, aligned cache lines. Other threads see them only after a fence."""
        self.do(f"store {value}, {pointer}, align 64, !nontemporal !{{i32 1}}")

    def _masking(self, type_: Type, mask: Value | None) -> tuple[Value, Value]:
        """Hides the mask from the optimiser. Given one that it can partly work out, LLVM's x86
        back end has read lanes that were off, and written past a lane that was on.
        """
        alignment = self.constant(I32, type_.bits // 8)
        if mask is None:
            return alignment, self.constant(BOOL.times(type_.lanes), 1)
        with self.at_entry():
            zero = self.emit(I32, 'call i32 asm "", "=r,0"(i32 0) memory(none)')
        return alignment, mask.splat(type_.lanes) ^ zero.splat(type_.lanes).differs(0)

    def prefetch(self, pointer: Value, level: int = 1) -> None:
        """Asks for a line to be brought into cache `level`. Any address is safe."""
        read, locality, data = (self.constant(I32, flag) for flag in (0, 4 - level, 1))
        self.call_void("llvm.prefetch.p0", pointer, read, locality, data)

    def argument(self, block: Value, slot: int, type_: Type) -> Value:
        """Reads one of the eight-byte slots in which a task gets its arguments."""
        return self.load(type_, self.address(block, I64, slot))

    def variable(self, initial: Value) -> Variable:
        with self.at_entry():
            slot = self.emit(POINTER, f"alloca {initial.type}")
        variable = Variable(slot, initial.type)
        variable.set(initial)
        return variable

    def stack_array(self, element: Type, count: int) -> Value:
        with self.at_entry():
            return self.emit(POINTER, f"alloca [{count} x {element}], align 64")

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """The block's instructions run once, before all others."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Runs the block if a scalar condition holds. Its results leave through variables."""
        inside, after = self._label(), self._label()
        self.do(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self._continue_at(after)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        top = self._label()
        self._continue_at(top)
        with self.when(condition()):
            yield
            self.do(f"br label %{top}\n{self._label()}:")

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """`for counter in range(start, stop, step)`, for a positive step."""
        counter = self.variable(self.constant(I64, 0).like(start))
        with self.repeat_while(lambda: counter.get() < stop):
            current = counter.get()
            yield current
            counter.set(current + step)

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _continue_at(self, label: str) -> None:
        self.do(f"br label %{label}\n{label}:")


@dataclass(frozen=True)
class Variable:
    """A value that changes; LLVM keeps it in registers."""

    slot: Value
    type: Type

    def get(self) -> Value:
        return self.slot.function.emit(self.type, f"load {self.type}, {self.slot}")

    def set(self, value: Value) -> None:
        self.slot.function.do(f"store {value.splat(self.type.lanes)}, {self.slot}")


def function_of(value: Value) -> Function:
    """The function that a value is in, for memory access and control flow."""
    assert isinstance(value.function, Function)
    return value.function
