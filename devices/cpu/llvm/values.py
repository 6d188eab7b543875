"""Typed LLVM values with Python's operators, so that generated code reads like arithmetic.

A Python number takes the type of the value beside it, and a scalar beside a vector is repeated in
every lane. No instruction carries a fast-math flag, so LLVM may not change a float result.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Operand: TypeAlias = "Value | int | float"


class Type(NamedTuple):
    """A float, signed, unsigned, boolean or pointer type, in one lane or several."""

    kind: Literal["f", "i", "u", "b", "p", "h"]
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        return _name_of(self)

    @property
    def element(self) -> Type:
        return self.times(1)

    @property
    def suffix(self) -> str:
        """How the type is spelled in the name of an intrinsic."""
        element = {"f": f"f{self.bits}", "p": "p0"}.get(self.kind, f"i{self.bits}")
        return f"v{self.lanes}{element}" if self.lanes > 1 else element

    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    def spell(self, number: float) -> str:
        """One lane's literal. LLVM writes every float as the bits of the double equal to it."""
        if self.kind == "f":
            if self.bits == 32:
                (number,) = struct.unpack("f", struct.pack("f", number))
            return "0x" + struct.pack(">d", number).hex()
        half = 1 << (self.bits - 1)
        return str((int(number) + half) % (2 * half) - half)

    def spell_all(self, numbers: Sequence[float]) -> str:
        return ", ".join(f"{self} {self.spell(number)}" for number in numbers)


@functools.cache
def _name_of(type_: Type) -> str:
    if type_.lanes > 1:
        return f"<{type_.lanes} x {type_.element}>"
    if type_.kind == "f":
        return {16: "half", 32: "float", 64: "double"}[type_.bits]
    return {"p": "ptr", "h": "bfloat"}.get(type_.kind, f"i{type_.bits}")


BOOL, POINTER = Type("b", 1), Type("p", 64)
BF16 = Type("h", 16)  # Only for passing to an intrinsic.
I8, I16, I32, I64 = Type("i", 8), Type("i", 16), Type("i", 32), Type("i", 64)
U8, U16, U32, U64 = Type("u", 8), Type("u", 16), Type("u", 32), Type("u", 64)
F16, F32, F64 = Type("f", 16), Type("f", 32), Type("f", 64)


class Emitter:
    """The instruction list that operators on values append to. `Function` builds on it."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._globals: dict[str, str] = {}
        self._lines: list[str] = []

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type_: Type, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self.do(f"{name} = {instruction}")
        return Value(self, type_, name)

    def constant(self, type_: Type, number: float) -> Value:
        literal = type_.spell(number)
        if type_.lanes > 1:
            literal = f"splat ({type_.element} {literal})"
        return Value(self, type_, literal)

    def constants(self, element: Type, numbers: Sequence[float]) -> Value:
        """A vector with one of the numbers in each lane."""
        if len(numbers) == 1:
            return self.constant(element, numbers[0])
        return Value(self, element.times(len(numbers)), f"<{element.spell_all(numbers)}>")

    def call(self, name: str, result: Type, *arguments: Value) -> Value:
        return self.emit(result, self._call(name, str(result), arguments))

    def call_void(self, name: str, *arguments: Value) -> None:
        self.do(self._call(name, "void", arguments))

    def _call(self, name: str, result: str, arguments: Sequence[Value]) -> str:
        types = ", ".join(str(argument.type) for argument in arguments)
        self._globals[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(map(str, arguments))})"


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A register or constant. Integer `//` and `%` truncate, as the hardware's do."""

    function: Emitter
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet: use select() or Function.when()")

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def _binary(self, other: Operand, floating: str, signed: str, unsigned: str = "") -> Value:
        left, right = aligned(self, other)
        name = {"f": floating, "i": signed}.get(left.type.kind, unsigned or signed)
        result = BOOL.times(left.type.lanes) if "cmp" in name else left.type
        return self.function.emit(result, f"{name} {left}, {right.name}")

    def __add__(self, other: Operand) -> Value:
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "fsub", "sub")

    def __rsub__(self, other: Operand) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Value:
        return self._binary(other, "fdiv", "")

    def __rtruediv__(self, other: Operand) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Value:
        return self._binary(other, "", "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Value:
        return self._binary(other, "frem", "srem", "urem")

    def __and__(self, other: Operand) -> Value:
        return self._binary(other, "", "and")

    def __or__(self, other: Operand) -> Value:
        return self._binary(other, "", "or")

    def __xor__(self, other: Operand) -> Value:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Operand) -> Value:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(other, "", "ashr", "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Value:
        return self.function.emit(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.kind == "f":
            return intrinsic("fabs", self)
        return select(self < 0, -self, self) if self.type.kind == "i" else self

    def __lt__(self, other: Operand) -> Value:
        return self._binary(other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Operand) -> Value:
        return self._binary(other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Value:
        return self._binary(other, "fcmp oeq", "icmp eq")

    def differs(self, other: Operand) -> Value:
        return self._binary(other, "fcmp une", "icmp ne")

    def is_nan(self) -> Value:
        return self.differs(self)

    def to(self, element: Type) -> Value:
        """Converts each lane. A float outside an integer type's range gives LLVM's poison."""
        old, new = self.type, element.times(self.type.lanes)
        if old.kind == "f" and new.kind != "f":
            name = "fptosi" if new.kind == "i" else "fptoui"
        elif old.kind != "f" and new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif old.bits == new.bits:
            return Value(self.function, new, self.name)
        elif old.kind == "f":
            name = "fpext" if new.bits > old.bits else "fptrunc"
        else:
            name = "trunc" if new.bits < old.bits else "sext" if old.kind == "i" else "zext"
        return self.function.emit(new, f"{name} {self} to {new}")

    def unsigned(self) -> Value:
        return self.to(Type("u", self.type.bits))

    def view(self, element: Type) -> Value:
        """The same bits, read as lanes of another type."""
        new = element.times(self.type.bits * self.type.lanes // element.bits)
        return self.function.emit(new, f"bitcast {self} to {new}")

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        vector = self.type.times(lanes)
        first = self.function.emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle([0] * lanes)

    def lane(self, position: Value | int) -> Value:
        where = position if isinstance(position, Value) else f"i32 {position}"
        return self.function.emit(self.type.element, f"extractelement {self}, {where}")

    def shuffle(self, positions: Sequence[int], other: Value | None = None) -> Value:
        """Picks lanes by position; those of `other` are numbered after this value's."""
        if len(positions) == 1 and other is None:
            return self.lane(positions[0])
        order = self.function.constants(I32, positions)
        second = f"{self.type} poison" if other is None else other
        return self.function.emit(
            self.type.times(len(positions)), f"shufflevector {self}, {second}, {order}"
        )

    def any(self) -> Value:
        """Whether any lane of a boolean value is set."""
        return self.view(Type("u", self.type.lanes)).differs(0)


def aligned(*operands: Operand) -> list[Value]:
    """The operands as values of one type and width."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    if len(values) == len(operands) and all(each.type == values[0].type for each in values):
        return values
    widest = max(values, key=lambda value: value.type.lanes)
    if any(value.type.element != widest.type.element for value in values):
        raise TypeError(f"operands differ in type: {[value.type for value in values]}")
    return [widest.like(operand).splat(widest.type.lanes) for operand in operands]


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """Per lane, `chosen` where the condition holds. One of the two must be a value."""
    yes, no = aligned(chosen, otherwise)
    lanes = max(yes.type.lanes, condition.type.lanes)
    yes, no = yes.splat(lanes), no.splat(lanes)
    return condition.function.emit(yes.type, f"select {condition}, {yes}, {no}")


def intrinsic(name: str, *operands: Operand) -> Value:
    """Calls `llvm.<name>`, whose operands and result share a type: sqrt, floor, copysign, ..."""
    values = aligned(*operands)
    type_ = values[0].type
    return values[0].function.call(f"llvm.{name}.{type_.suffix}", type_, *values)


def fma(left: Operand, right: Operand, addend: Operand) -> Value:
    """`left * right + addend`, rounded once."""
    return intrinsic("fma", left, right, addend)


def lesser(left: Operand, right: Operand) -> Value:
    """The minimum, as one instruction on every target. It gives `right` when either is NaN."""
    first, second = aligned(left, right)
    return select(first < second, first, second)


def greater(left: Operand, right: Operand) -> Value:
    """The maximum, as one instruction on every target. It gives `right` when either is NaN."""
    first, second = aligned(left, right)
    return select(first > second, first, second)
