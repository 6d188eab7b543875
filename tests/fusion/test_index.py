"""Simplified index expressions keep their value and stay within their bounds."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from lazy.fusion.ir.index import Index, Quotient, Remainder, as_index
from lazy.fusion.ir.terms import Loop

LOOPS = [Loop((0,), 6), Loop((1,), 4), Loop((2,), 3)]


def evaluate(term, counters):
    match term:
        case Index():
            return term.constant + sum(evaluate(a, counters) * w for a, w in term.terms())
        case Quotient(dividend, divisor):
            return evaluate(dividend, counters) // divisor
        case Remainder(dividend, divisor):
            return evaluate(dividend, counters) % divisor
    return counters[term]


def compute(formula, counters):
    if isinstance(formula, tuple):
        function, left, right = formula
        return function(compute(left, counters), compute(right, counters))
    return counters.get(formula, formula)


formulas = st.recursive(
    st.sampled_from(LOOPS),
    lambda inner: (
        st.tuples(st.just(operator.add), inner, inner)
        | st.tuples(st.sampled_from([operator.add, operator.mul]), inner, st.integers(-12, 12))
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, st.integers(1, 12))
    ),
    max_leaves=8,
)


@settings(max_examples=400)
@given(formulas)
def test_simplifying_keeps_the_value(formula):
    index = compute(formula, {loop: as_index(loop) for loop in LOOPS})
    for values in itertools.product(*(range(loop.extent) for loop in LOOPS)):
        counters = dict(zip(LOOPS, values, strict=True))
        assert index.low <= evaluate(index, counters) == compute(formula, counters) <= index.high


def test_a_reshape_and_its_inverse_leave_no_division():
    i, j, k = map(as_index, LOOPS)
    flat = i * 12 + j * 3 + k
    assert (flat // 12, flat // 3 % 4, flat % 3, (flat * -1 + 71) // 12) == (i, j, k, i * -1 + 5)
