"""What the math functions share: float formats, polynomials, rounding and exact arithmetic."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from lazy.devices.cpu.llvm.values import I32, I64, Operand, Type, Value, fma, intrinsic

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945")

# Split like this, a polynomial is as accurate as unsplit. The 14 terms of float32 erf are not.
_LEAST_SPLIT_TERMS, _UNSPLIT_TERMS = 15, 4


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format, and the integer type of its width."""

    integer: Type
    fraction_bits: int
    bias: int

    @property
    def bits(self) -> int:
        return self.integer.bits

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    def split(self, constant: Fraction, count: int = 2) -> list[float]:
        """Numbers of this format whose sum is the constant, to `count` times the precision."""
        parts = []
        for _ in range(count):
            part = float(constant)
            if self.bits == 32:
                (part,) = struct.unpack("f", struct.pack("f", part))
            parts.append(part)
            constant -= Fraction(part)
        return parts


_FORMATS = {32: Format(I32, 23, 127), 64: Format(I64, 52, 1023)}


def format_of(x: Value) -> Format:
    if x.type.kind != "f" or x.type.bits not in _FORMATS:
        raise TypeError(f"math functions take float32 or float64, not {x.type.element}")
    return _FORMATS[x.type.bits]


def bits_of(x: Value) -> Value:
    return x.view(format_of(x).integer)


def copysign(magnitude: Operand, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def polynomial(x: Value, coefficients: Mapping[int, Sequence[float]]) -> Value:
    """Horner's rule, with the coefficients for the width of `x`.

    A long one would keep the processor waiting for each step, so its higher terms, which matter
    less to the rounding, are summed as two chains in `x * x`.
    """
    terms = coefficients[x.type.bits]
    if len(terms) < _LEAST_SPLIT_TERMS:
        return _horner(x, terms)
    lower, higher, square = terms[:_UNSPLIT_TERMS], terms[_UNSPLIT_TERMS:], padded_square(x)
    return _horner(x, [*lower, fma(_horner(square, higher[1::2]), x, _horner(square, higher[::2]))])


def _horner(x: Value, terms: Sequence[Operand]) -> Value:
    total = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        total = fma(total, x, term)
    return total


def padded_square(x: Value) -> Value:
    """`x * x` for a polynomial's argument, plus too little to matter so that it cannot underflow.

    Intel CPUs take over a hundred cycles for a multiplication that meets a subnormal number.
    """
    return fma(x, x, format_of(x).epsilon ** 2)


class Whole(NamedTuple):
    """A whole number as a float, and as an integer of which only the low bits are meaningful."""

    value: Value
    low_bits: Value

    def as_exponent(self) -> Value:
        """The float with the low bits as its exponent field, so zero if they are zero."""
        return (self.low_bits << format_of(self.value).fraction_bits).view(self.value.type.element)


def round_product(x: Value, factor: float, offset: int = 0) -> Whole:
    """The whole number nearest `x * factor`, with `offset` added to its low bits alone.

    Adding a number so large that it has no fraction does the rounding. Unlike a conversion to an
    integer, that is defined for every input.
    """
    large = 1.5 / format_of(x).epsilon + offset
    shifted = fma(x, factor, large)
    return Whole(shifted - large, bits_of(shifted))


class Pair(NamedTuple):
    """A number held to more than its format's precision, as the sum of two floats."""

    high: Value
    low: Value

    def rounded(self) -> Value:
        return self.high + self.low


def exact_sum(first: Value, second: Value) -> Pair:
    """Dekker's sum. It is exact if `first` is the larger, or a multiple of the ulp of `second`."""
    high = first + second
    return Pair(high, (first - high) + second)


def exact_product(left: Value, right: Operand) -> Pair:
    high = left * right
    return Pair(high, fma(left, right, -high))


def product(left: Pair, right: Operand) -> Pair:
    high, low = exact_product(left.high, right)
    return Pair(high, fma(left.low, right, low))


def quotient(numerator: Pair, denominator: Pair) -> Pair:
    """One division, and a correction from its remainder."""
    reciprocal = 1 / denominator.high
    high = numerator.high * reciprocal
    remainder = fma(-high, denominator.high, numerator.high) + numerator.low
    return Pair(high, fma(-high, denominator.low, remainder) * reciprocal)
