"""The algebra of positions: affine sums, floor division and modulo, simplified by their bounds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lazy.fusion.ir.terms import Atom, Loop, Term, walk
from lazy.graph.sizes import at_most, gcd, separated, typical

_RANK = operator.attrgetter("rank")


@dataclass(eq=False)
class Index(Term):
    """`constant` plus a weighted sum of atoms. Build one with `as_index` and the operators."""

    atoms: tuple[Atom, ...]
    weights: tuple[int, ...]
    constant: int

    def __post_init__(self) -> None:
        self.low = self.high = self.constant
        for atom, weight in self.terms():
            low, high = (atom.low, atom.high) if weight > 0 else (atom.high, atom.low)
            self.low, self.high = self.low + low * weight, self.high + high * weight

    def is_within(self, size: int) -> bool:
        """Whether its bounds show that it lies in `range(size)`."""
        return at_most(0, self.low) and at_most(self.high, size - 1)

    def terms(self) -> Iterator[tuple[Atom, int]]:
        return zip(self.atoms, self.weights, strict=True)

    def weight_of(self, atom: Atom) -> int:
        return dict(self.terms()).get(atom, 0)

    def rebuilt(self, new: Mapping[Term, Any]) -> Index:
        return sum((new[atom] * weight for atom, weight in self.terms()), as_index(self.constant))

    def __add__(self, other: Index | int) -> Index:
        other = as_index(other)
        if not other.atoms:
            return Index(self.atoms, self.weights, self.constant + other.constant)
        if not self.atoms:
            return other + self
        return _sum([*self.terms(), *other.terms()], self.constant + other.constant)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor in (0, 1):
            return self if factor else as_index(0)
        weights = tuple(weight * factor for weight in self.weights)
        return Index(self.atoms, weights, self.constant * factor)

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return _divide(self, divisor)[1]

    def separated(self, factor: int) -> tuple[Index, Index]:
        """`(whole, rest)` such that this index is `whole * factor + rest`."""
        whole = [(atom, weight // factor) for atom, weight in self.terms() if weight % factor == 0]
        rest = [(atom, weight) for atom, weight in self.terms() if weight % factor]
        periods, left = separated(self.constant, factor)
        return _sum(whole, periods), _sum(rest, left)


@dataclass(eq=False)
class Quotient(Atom):
    dividend: Index
    divisor: int

    def __post_init__(self) -> None:
        self.low, self.high = self.dividend.low // self.divisor, self.dividend.high // self.divisor

    def rebuilt(self, new: Mapping[Term, Any]) -> Index:
        return as_index(new[self.dividend]) // self.divisor


@dataclass(eq=False)
class Remainder(Atom):
    dividend: Index
    divisor: int

    def __post_init__(self) -> None:
        self.low, self.high = 0, self.divisor - 1

    def rebuilt(self, new: Mapping[Term, Any]) -> Index:
        return as_index(new[self.dividend]) % self.divisor


@dataclass(eq=False)
class Within(Atom):
    """An index that lies in `range(size)` wherever it matters, as when a guard masks the rest."""

    index: Index
    size: int

    def __post_init__(self) -> None:
        self.low, self.high = 0, self.size - 1

    def rebuilt(self, new: Mapping[Term, Any]) -> Index:
        return within(new[self.index], self.size)


def as_index(value: Index | Atom | int) -> Index:
    if isinstance(value, Index):
        return value
    if not isinstance(value, Atom):
        return Index((), (), value)
    return Index((value,), (1,), 0) if value.low != value.high else as_index(value.low)


def within(index: Index, size: int) -> Index:
    return index if index.is_within(size) else as_index(Within(index, size))


def _sum(terms: Iterable[tuple[Atom, int]], constant: int) -> Index:
    weights: dict[Atom, int] = {}
    for atom, weight in terms:
        if atom.low == atom.high:
            constant += atom.low * weight
        else:
            weights[atom] = weights.get(atom, 0) + weight
    atoms = tuple(sorted((atom for atom, weight in weights.items() if weight), key=_RANK))
    return Index(atoms, tuple(weights[atom] for atom in atoms), constant)


@functools.lru_cache(maxsize=4096)  # Identical layers ask the same again.
def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    """`divmod`, leaving as little as possible to be divided at run time."""
    whole, rest = index.separated(divisor)
    if (period := rest.low // divisor) == rest.high // divisor:
        return whole + period, rest - period * divisor

    # In `coarse * factor + fine`, a fine part that spans less than the factor carries nothing.
    factors = [each for weight in rest.weights if (each := gcd(weight, divisor)) != 1]
    for factor in sorted(factors, key=typical, reverse=True):
        coarse, fine = rest.separated(factor)
        if (carry := fine.low // factor) == fine.high // factor:
            quotient, remainder = _divide(coarse + carry, divisor // factor)
            return whole + quotient, remainder * factor + fine - carry * factor

    quotient, remainder = as_index(Quotient(rest, divisor)), as_index(Remainder(rest, divisor))
    match rest:
        case Index((Quotient(dividend, earlier),), (1,), 0):
            quotient = as_index(Quotient(dividend, earlier * divisor))
        case Index((Remainder(dividend, earlier),), (1,), 0) if earlier % divisor == 0:
            remainder = dividend % divisor
        case Index((Within(inner, size),), (1,), 0):
            steps, leftover = _divide(inner, divisor)
            if set(steps.atoms) <= set(inner.atoms):
                quotient, remainder = within(steps, -(-size // divisor)), leftover
    return whole + quotient, remainder


@functools.lru_cache(maxsize=4096)  # A schedule asks again for each option that it weighs.
def unwrapped(index: Index) -> Index:
    """The same value, without what guards promise about the bounds of its terms."""
    if not any(isinstance(atom, Within) for atom in index.atoms):
        return index
    parts = (
        (unwrapped(atom.index) if isinstance(atom, Within) else as_index(atom)) * weight
        for atom, weight in index.terms()
    )
    return sum(parts, as_index(index.constant))


@functools.lru_cache(maxsize=4096)
def loop_weights(index: Index) -> Mapping[Loop, int]:
    """How far the index moves with each loop, for the loops that it is linear in."""
    terms = list(unwrapped(index).terms())
    nonlinear = {loop for atom, _ in terms if not isinstance(atom, Loop) for loop in atom.loops}
    return {
        atom: weight for atom, weight in terms if isinstance(atom, Loop) and atom not in nonlinear
    }


def best_split(roots: Iterable[Term]) -> tuple[Loop, int] | None:
    """A loop and the extent of its new inner half. Divisions that feed others come first."""
    for term in walk(roots):
        if isinstance(term, Quotient | Remainder):
            weights = loop_weights(term.dividend)
            for loop in sorted(weights, key=lambda each: each.depth):
                inner = term.divisor // gcd(term.divisor, weights[loop])
                if inner not in (1, loop.extent) and loop.extent % inner == 0:
                    return loop, inner
    return None
