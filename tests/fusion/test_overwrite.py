"""Which launches may write an output over an input."""

import pytest

import lazy
from lazy.fusion.ir.overwrite import may_overwrite
from tests.fusion.works import works_of
from tests.oracles import normal

pytestmark = pytest.mark.usefixtures("cpu")

CASES = {
    "elementwise": (lambda x: x * 2 + x, True),
    "earlier stages read the row": (lambda x: x - x.max(1, keepdims=True), True),
    "running sum": (lambda x: x.cumsum(0), True),
    "transposed": (lambda x: x + x.T, False),
    "reversed rows": (lambda x: x[:, ::-1] * 2, False),
    "another row": (lambda x: x - x[::-1].max(1, keepdims=True), False),
    "wider elements": (lambda x: x.astype(lazy.float64), False),
    "matmul": (lambda x: x @ x, False),
}


@pytest.mark.parametrize("name", CASES)
def test_an_input_is_overwritten_only_when_its_old_values_are_done_with(name):
    function, expected = CASES[name]
    (work,) = works_of(function(lazy.asarray(normal(200, 200))))
    assert may_overwrite(work, 0, 0) is expected
