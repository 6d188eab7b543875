"""Sizes that vary agree with plain integers at every length that their guards allow."""

import itertools
import math
import operator
from random import Random

import pytest

from lazy.graph.sizes import Length, Lengths, Symbols, Varies, at_most, bounds, gcd, larger

EVERY = list(itertools.product(range(2, 21), range(2, 13)))


def two_lengths():
    symbols = Symbols([Length(7, 16, 2, 20), Length(5, 8, 2, 12)])
    return symbols, *symbols.lengths


@pytest.mark.parametrize("seed", range(20))
def test_arithmetic_and_proofs_hold_at_every_length(seed):
    random, (symbols, n, m) = Random(seed), two_lengths()
    known = [(n, [x for x, _ in EVERY]), (m, [y for _, y in EVERY])]
    known += [(number, [number] * len(EVERY)) for number in (1, 3, 8)]
    lengths = [Lengths(symbols, each) for each in EVERY]
    for _ in range(12):
        (first, xs), (second, ys) = random.choices(known, k=2)
        assert not at_most(first, second) or all(map(operator.le, xs, ys))
        choices = [operator.add, operator.sub, operator.mul, larger]
        if at_most(1, second):
            choices += [operator.floordiv, operator.mod]
            common = [each[gcd(first, second)] for each in lengths]
            assert not any(map(operator.mod, map(math.gcd, xs, ys), common))
        function = random.choice(choices)
        size, values = function(first, second), list(map(function, xs, ys))
        assert [each[size] for each in lengths] == values
        assert bounds(size)[0] <= min(values) and max(values) <= bounds(size)[1]
        known.append((size, values))


def test_the_last_offset_of_an_array_is_in_its_last_row():
    _, n, m = two_lengths()
    assert divmod_of(3 * n * (m + 1) - 1, m + 1) == (3 * n - 1, m)
    assert gcd(6 * n * m, 4 * n) is 2 * n


def divmod_of(size, divisor):
    return size // divisor, size % divisor


def test_the_larger_of_two_sizes_needs_no_guard():
    symbols, n, _ = two_lengths()
    assert larger(bounds(n)[0], n) is larger(n, bounds(n)[0]) is n and not symbols.guards


def test_a_comparison_that_cannot_be_proved_becomes_a_guard():
    symbols, n, m = two_lengths()
    assert n > 1 and not symbols.guards
    assert n > m
    allowed = [each for each in EVERY if Lengths(symbols, each).are_allowed()]
    assert allowed == [(x, y) for x, y in EVERY if x > y]
    assert not Lengths(symbols, (21, 2)).are_allowed()


@pytest.mark.parametrize("use", [int, float, range, lambda n: n / 2, lambda n: n * 0.5])
def test_a_size_cannot_be_taken_for_a_number(use):
    with pytest.raises(Varies):
        use(two_lengths()[1])
