"""Sizes that are polynomials in a program's varying lengths, so that one plan serves them all.

A `Size` stands wherever the planner has an integer, and there are only these ways to learn of it:

- `==` holds if two are equal at all lengths. So `!=` means that they may differ, not that they do.
- `at_most` and `//` use what can be proved from the lengths' ranges.
- `<` and its like answer for the sample, and record a guard that other lengths must then pass.
- `typical` gives a plain number for a heuristic, on which no value may depend.

Whatever else needs a number raises `Varies`, so nothing can take one length for granted.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

_Monomial: TypeAlias = tuple[int, ...]  # The numbers of the factors that it multiplies, sorted.
_Terms: TypeAlias = Mapping[_Monomial, int]


class Varies(Exception):
    """Planning needs a plain number where it has a size that varies."""


class Length(NamedTuple):
    """What is known of one varying length."""

    sample: int
    typical: int
    least: int
    most: int


class _Factor(NamedTuple):
    """A length, or a function of two sizes that is not a polynomial."""

    least: int
    most: int
    function: Callable[[int, int], int] | None = None
    operands: tuple[int, ...] = ()


class Symbols:
    """The varying lengths of one plan, the sizes made of them, and its guards."""

    def __init__(self, lengths: Sequence[Length]) -> None:
        self.factors = [_Factor(each.least, each.most) for each in lengths]
        self._sizes: dict[frozenset[tuple[_Monomial, int]], Size] = {}
        self._derived: dict[object, int] = {}
        self.results: dict[object, Any] = {}  # Of arithmetic, which equal layers repeat.
        self.lengths = [self.size({(number,): 1}) for number in range(len(lengths))]
        self.divisors = dict.fromkeys(self.lengths)  # What `gcd` tries.
        self.guards: dict[int, None] = {}  # None of these may be negative.
        # The sizes that are usually wanted, and a function of the lengths that gives them all.
        self.usual: tuple[Sequence[int], Callable[..., Iterable[int]]] = (), lambda *_: ()
        self.sample = Lengths(self, [each.sample for each in lengths])
        self.typical = Lengths(self, [each.typical for each in lengths])

    def size(self, terms: _Terms) -> Any:
        """A `Size`, or an int if it is constant."""
        terms = {monomial: weight for monomial, weight in terms.items() if weight}
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        return self._sizes.get(key) or self._sizes.setdefault(key, Size(self, terms))

    def expect(self, sizes: Iterable[int]) -> None:
        """Makes these sizes quick to evaluate at all other lengths, by writing them as Python."""
        sizes, count = list(sizes), len(self.lengths)
        needed = {n for size in sizes for monomial in _terms(size) for n in monomial}
        lines = [f"return ({''.join(f'{size!r}, ' for size in sizes)})"]
        for number in reversed(range(count, len(self.factors))):
            if number in needed:
                operands = self.factors[number].operands
                lines.append(f"n{number} = factors[{number}].function{operands!r}")
                needed.update(n for size in operands for monomial in _terms(size) for n in monomial)
        lines.append(f"def evaluate({', '.join(map('n{}'.format, range(count)))}):")
        exec("\n ".join(reversed(lines)), names := dict[str, Any](factors=self.factors))
        self.usual = sizes, names["evaluate"]

    def derived(self, function: Callable[[int, int], int], first: int, second: int) -> int:
        """A new factor, for a function that is monotonic in each operand."""
        if (key := (function, first, second)) not in self._derived:
            ends = list(itertools.starmap(function, itertools.product(*map(bounds, key[1:]))))
            self.factors.append(_Factor(min(ends), max(ends), function, (first, second)))
            self._derived[key] = self.size({(len(self.factors) - 1,): 1})
        return self._derived[key]


class Lengths(dict[Any, int]):
    """Maps each size to its value at some lengths, and each plain number to itself."""

    def __init__(self, symbols: Symbols, lengths: Sequence[int]) -> None:
        self.symbols, self.given, self._factors = symbols, lengths, dict(enumerate(lengths))

    def __missing__(self, size: Any) -> int:
        if type(size) is not Size:
            self[size] = size
            return size  # type: ignore[no-any-return]
        total, factors = 0, self._factors
        for monomial, weight in size.terms.items():
            for number in monomial:
                if number not in factors:
                    *_, function, operands = self.symbols.factors[number]
                    assert function
                    factors[number] = function(*self.of(operands))
                weight *= factors[number]
            total += weight
        self[size] = total
        return total

    def of(self, sizes: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.__getitem__, sizes))

    def are_allowed(self) -> bool:
        """Whether the lengths are in their ranges, and pass every guard so far."""
        symbols = self.symbols
        for length, (least, most, *_) in zip(self.given, symbols.factors, strict=False):
            if not least <= length <= most:
                return False
        if not self:
            sizes, evaluate = symbols.usual
            self.update(zip(sizes, evaluate(*self.given), strict=True))
        return min(self.of(symbols.guards), default=0) >= 0


def _arithmetic(method: Callable[[Size, Any], Any]) -> Callable[[Size, Any], Any]:
    @functools.wraps(method)
    def remembering(self: Size, other: Any) -> Any:
        if isinstance(other, float):
            raise Varies(self)
        if not isinstance(other, int | Size):
            return NotImplemented
        results, key = self.symbols.results, (method, self, other)
        if key not in results:
            results[key] = method(self, other)
        return results[key]

    return remembering


class Size:
    """A polynomial with integer weights. Equal ones are the same object."""

    __slots__ = ("_bounds", "symbols", "terms")
    __array_ufunc__ = None

    def __init__(self, symbols: Symbols, terms: _Terms) -> None:
        self.symbols, self.terms = symbols, terms
        self._bounds: tuple[int, int] | None = None

    def __repr__(self) -> str:
        terms = sorted(self.terms.items(), reverse=True)
        spelled = (
            [str(weight)] * (weight != 1 or not monomial) + [f"n{each}" for each in monomial]
            for monomial, weight in terms
        )
        return f"({' + '.join(map('*'.join, spelled))})"

    @_arithmetic
    def __add__(self, other: Any) -> Any:
        terms = defaultdict(int, self.terms)
        for monomial, weight in _terms(other).items():
            terms[monomial] += weight
        return self.symbols.size(terms)

    @_arithmetic
    def __mul__(self, other: Any) -> Any:
        terms: defaultdict[_Monomial, int] = defaultdict(int)
        for (first, x), (second, y) in itertools.product(self.terms.items(), _terms(other).items()):
            terms[tuple(sorted(first + second))] += x * y
        return self.symbols.size(terms)

    @_arithmetic
    def __floordiv__(self, divisor: Any) -> Any:
        return _floor(self.symbols, self, divisor)

    @_arithmetic
    def __rfloordiv__(self, dividend: Any) -> Any:
        return _floor(self.symbols, dividend, self)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, int | float | Size) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mod__(self, divisor: Any) -> Any:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: Any) -> Any:
        return dividend - dividend // self * self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __ge__(self, other: Any) -> bool:
        return _is_not_negative(self - other)

    def __gt__(self, other: Any) -> bool:
        return _is_not_negative(self - other - 1)

    def __le__(self, other: Any) -> bool:
        return _is_not_negative(other - self)

    def __lt__(self, other: Any) -> bool:
        return _is_not_negative(other - self - 1)

    def _varies(self, *_: object, **__: object) -> NoReturn:
        raise Varies(self)

    __index__ = __float__ = __array__ = __truediv__ = __rtruediv__ = __pow__ = _varies
    __and__ = __rand__ = __lshift__ = __rlshift__ = __rshift__ = bit_length = _varies


def varies(*sizes: object) -> bool:
    return Size in map(type, sizes)


def typical(size: Any) -> int:
    return size.symbols.typical[size] if type(size) is Size else size


def bounds(size: Any) -> tuple[int, int]:
    """Two numbers between which a size lies at all lengths."""
    if not isinstance(size, Size):
        return size, size
    if size._bounds is None:
        # Counted from its least value, no factor is negative, so each term keeps its sign.
        factors, shifted = size.symbols.factors, defaultdict[_Monomial, int](int)
        for monomial, weight in size.terms.items():
            for taken in itertools.product((False, True), repeat=len(monomial)):
                others = (factors[n].least for n, t in zip(monomial, taken, strict=True) if not t)
                shifted[tuple(itertools.compress(monomial, taken))] += weight * math.prod(others)
        start = shifted.pop((), 0)
        reaches = [
            weight * math.prod(factors[n].most - factors[n].least for n in monomial)
            for monomial, weight in shifted.items()
        ]
        size._bounds = (
            start + sum(each for each in reaches if each < 0),
            start + sum(each for each in reaches if each > 0),
        )
    return size._bounds


def at_most(size: int, limit: int) -> bool:
    """Whether `size <= limit` can be proved for all lengths."""
    return bounds(limit - size)[0] >= 0


def larger(first: int, second: int) -> int:
    """`max`, with no guard."""
    if at_most(first, second):
        return second
    if at_most(second, first):
        return first
    return _symbols_of(first, second).derived(max, first, second)


def smaller(first: int, second: int) -> int:
    return first + second - larger(first, second)


def note_axis(length: int) -> None:
    """Tells `gcd` of an axis's length, since every array's size is a product of those."""
    if varies(length):
        _symbols_of(length).divisors[length // _content(length)] = None


def gcd(*sizes: int) -> int:
    """A common divisor at all lengths: the greatest, as far as the axes' lengths show."""
    if Size not in map(type, sizes):
        return math.gcd(*sizes)
    symbols, sizes = _symbols_of(*sizes), tuple(filter(None, sizes))
    if (key := (gcd, sizes)) not in symbols.results:
        common = math.gcd(*map(_content, sizes))
        for divisor in symbols.divisors:
            while not any(_long_division(each, divisor)[1] for each in sizes):
                common *= divisor
                sizes = tuple(_long_division(each, divisor)[0] for each in sizes)
        symbols.results[key] = common
    return symbols.results[key]  # type: ignore[no-any-return]


def separated(size: int, divisor: int) -> tuple[int, int]:
    """`divmod`, but where that is no polynomial the remainder is left larger than the divisor."""
    if not varies(size, divisor):
        return divmod(size, divisor)
    return _proved_division(size, divisor) or _long_division(size, divisor)


def _symbols_of(*sizes: object) -> Symbols:
    return next(each for each in sizes if isinstance(each, Size)).symbols


def _terms(size: Any) -> _Terms:
    return size.terms if isinstance(size, Size) else {(): size}


def _content(size: int) -> int:
    return math.gcd(*_terms(size).values())


def _is_not_negative(size: Any) -> bool:
    least, most = bounds(size)
    if least >= 0 or most < 0:
        return least >= 0
    holds: bool = size.symbols.sample[size] >= 0
    size.symbols.guards[size if holds else -size - 1] = None
    return holds


def _floor(symbols: Symbols, dividend: Any, divisor: Any) -> int:
    if not at_most(1, divisor):
        raise Varies(divisor)
    if proved := _proved_division(dividend, divisor):
        return proved[0]
    whole, rest = _long_division(dividend, divisor)
    return whole + symbols.derived(operator.floordiv, rest, divisor)


def _proved_division(dividend: int, divisor: int) -> tuple[int, int] | None:
    whole, rest = _long_division(dividend, divisor)
    for more in (0, -1, 1):
        if at_most(0, left := rest - more * divisor) and at_most(left, divisor - 1):
            return whole + more, left
    return None


def _long_division(dividend: int, divisor: int) -> tuple[int, int]:
    """`(whole, rest)` such that the dividend is `whole * divisor + rest`."""
    if not varies(dividend, divisor):
        return divmod(dividend, divisor)
    symbols, whole, rest = _symbols_of(dividend, divisor), 0, 0
    lead, scale = max(_terms(divisor).items(), key=_degree)
    while dividend:
        monomial, weight = max(_terms(dividend).items(), key=_degree)
        others = list(monomial)
        for number in lead:
            if number in others:
                others.remove(number)
        if len(others) + len(lead) == len(monomial) and (weight % scale == 0 or not monomial):
            part = symbols.size({tuple(others): weight // scale})
            whole, dividend = whole + part, dividend - part * divisor
            weight %= scale
        left = symbols.size({monomial: weight})
        rest, dividend = rest + left, dividend - left
    return whole, rest


def _degree(term: tuple[_Monomial, int]) -> tuple[int, _Monomial]:
    return len(term[0]), term[0][::-1]
