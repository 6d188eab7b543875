"""A new leading dimension runs on the routines that other lengths compiled."""

import numpy as np
import pytest

import lazy
from lazy.scheduler.plan.launchers import launcher_for
from tests.fusion.works import works_of
from tests.guarded_memory import guarded_memory
from tests.oracles import assert_close, normal

pytestmark = pytest.mark.usefixtures("cpu")


def chain(xp, x):
    return xp.exp(x * 0.5) * 2 + 1


def test_a_chain_has_one_routine_for_every_length_but_one():
    values, routines = normal(1000), set()
    for length in [*range(2, 70), *range(70, 1001, 31)]:
        result = chain(lazy, lazy.asarray(values[:length]))
        routines |= {launcher_for("cpu", work).code() for work in works_of(result)}
    assert len(routines) == 1


PROGRAMS = {
    "elementwise": ((), chain),
    "then a sum": ((), lambda xp, x: chain(xp, x).sum()),
    "less its mean": ((), lambda xp, x: chain(xp, x) - chain(xp, x).mean()),
    "then sums of rows": ((24,), lambda xp, x: chain(xp, x).sum(1)),
    "then sums of columns": ((64,), lambda xp, x: chain(xp, x).sum(0)),
    "then a layer": ((24,), lambda xp, x: xp.tanh(x @ xp.ones((24, 32), dtype=x.dtype) + 1)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_lengths_of_every_magnitude_share_at_most_ten_kernels(name):
    trailing, function = PROGRAMS[name]
    values = normal(500_000 // int(np.prod(trailing)), *trailing)
    with lazy.profile() as profile:
        for length in np.geomspace(2, len(values), 50).astype(int):
            result = function(lazy, lazy.asarray(values[:length]))
            with guarded_memory():
                result.realize()
            assert_close(result, function(np, values[:length].astype(np.float64)))
    assert profile.compiles <= 10
