"""Guesses from a few programs which lengths vary, and how each axis depends on them.

A wrong guess cannot give a wrong value: a program is served only if all its shapes are as guessed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from lazy.graph.node import Shape
from lazy.graph.ops import Op
from lazy.graph.sizes import Length, Symbols, Varies, at_most, note_axis
from lazy.scheduler.capture.instructions import Instruction

# A length that starts short, as a cache's does, is planned for as if it had grown to this.
_LEAST_TYPICAL = 64
# Past so many times the longest seen, the choices of fusion and vector axes are made again.
_GROWTH = 16
_MOST_LENGTHS = 8

_Column: TypeAlias = tuple[int, ...]  # An axis's length in each program, the latest last.


class Guess(NamedTuple):
    symbols: Symbols
    shapes: list[Shape]  # By position.
    places: list[tuple[int, int]]  # The position and axis at which each length can be read.


class _Rule(NamedTuple):
    """An axis is a weighted sum of products of other axes."""

    terms: list[tuple[int, tuple[_Column, ...]]]


def guess(instructions: Sequence[Instruction], seen: Sequence[Sequence[Shape]]) -> Guess:
    """`seen` has the shapes of each program, and ends with those of these instructions."""
    histories = list(zip(*seen, strict=True))
    places: dict[_Column, tuple[int, int]] = {}
    for position, history in enumerate(histories):
        for axis, column in enumerate(zip(*history, strict=True) if len({*history}) > 1 else ()):
            if len({*column}) > 1:
                places.setdefault(column, (position, axis))
    columns = sorted(places, key=sum)
    # Less can be proved of `n - k`, so it is a length of its own unless a concat needs the sum.
    for may_shrink in (False, True):
        rules: dict[_Column, _Rule | None] = {}
        for column in columns:
            rules[column] = next(_rules_for(column, rules, may_shrink), None)
        symbols, sizes = _sizes(rules)
        shapes = [
            tuple(sizes.get(column, column[0]) for column in zip(*history, strict=True))
            for history in histories
        ]
        if all(_is_consistent(each, shapes[n], shapes) for n, each in enumerate(instructions)):
            return Guess(symbols, shapes, [places[each] for each in rules if not rules[each]])
    raise Varies("the lengths follow no simple rule")


def _rules_for(
    column: _Column, earlier: dict[_Column, _Rule | None], may_shrink: bool
) -> Iterator[_Rule]:
    """The rules that fit, likeliest first."""

    def linear(*factors: _Column) -> tuple[int, int] | None:
        """The whole slope and the offset with which the column follows a product."""
        product = [math.prod(each) for each in zip(*factors, strict=True)]
        (low, first), *_, (high, last) = sorted(zip(product, column, strict=True))
        slope = (last - first) // (high - low) if high > low else 0
        offsets = {y - slope * x for x, y in zip(product, column, strict=True)}
        return (slope, offsets.pop()) if len(offsets) == 1 else None

    divisors = [each for each in earlier if column[0] % each[0] == column[-1] % each[-1] == 0]
    for count in (1, 2, 3):
        for factors in itertools.combinations_with_replacement(divisors, count):
            if (line := linear(*factors)) and not line[1]:
                yield _Rule([(line[0], factors)])
    # A sum comes first: the whole of a concat also differs by a constant from its own slice.
    for first, second in itertools.combinations(earlier, 2):
        if all(x + y == total for x, y, total in zip(first, second, column, strict=True)):
            yield _Rule([(1, (first,)), (1, (second,))])
    for length in (each for each, rule in earlier.items() if not rule):
        if (line := linear(length)) and (2 * line[0] + line[1] >= 2 if line[0] > 0 else may_shrink):
            yield _Rule([(line[0], (length,)), (line[1], ())])


def _sizes(rules: dict[_Column, _Rule | None]) -> tuple[Symbols, dict[_Column, int]]:
    most = {each: _GROWTH * max(_LEAST_TYPICAL, *each) for each in rules if not rules[each]}
    if len(most) > _MOST_LENGTHS:
        raise Varies("too many lengths vary")
    for rule in rules.values():
        if rule and (slope := rule.terms[0][0]) < 0:
            (_, (length,)), (offset, _) = rule.terms
            most[length] = min(most[length], (offset - 2) // -slope)
    symbols = Symbols(
        [
            Length(column[-1], max(column[-1], min(_LEAST_TYPICAL, limit // 2)), 2, limit)
            for column, limit in most.items()
        ]
    )
    sizes = dict(zip(most, symbols.lengths, strict=True))
    for column, rule in rules.items():
        if rule:
            products = (weight * math.prod(map(sizes.__getitem__, of)) for weight, of in rule.terms)
            sizes[column] = sum(products)
            note_axis(sizes[column])
    # An axis of no elements or of one is planned differently, so none that varies may become so.
    if not all(at_most(2, size) for size in sizes.values()):
        raise Varies("an axis may vanish")
    assert symbols.sample.are_allowed()
    return symbols, sizes


def _is_consistent(instruction: Instruction, shape: Shape, shapes: Sequence[Shape]) -> bool:
    """Whether the rule for an instruction's shape holds at all lengths."""
    if instruction.op is Op.RESHAPE:
        return math.prod(shape) == math.prod(shapes[instruction.inputs[0]])
    if instruction.op is Op.CONCAT:
        axis: int = instruction.params
        return shape[axis] == sum(shapes[source][axis] for source in instruction.inputs)
    return True
