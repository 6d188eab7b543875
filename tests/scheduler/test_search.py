"""The search for a lean plan does no work twice, and none that cannot help."""

from collections import Counter

import numpy as np
import pytest

import lazy
from examples import train_gpt
from lazy.scheduler.cache import record_of
from lazy.scheduler.memory import plans
from lazy.scheduler.plan import planner
from tests.budgets import minimum_for, realize_within
from tests.oracles import assert_close, normal

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.fixture
def planned(monkeypatch):
    """How often each program has been planned with the same limits."""
    counts, simplify = Counter(), planner.simplify

    def counting(program, limits):
        counts[program, *limits.values()] += 1
        return simplify(program, limits)

    record_of.cache_clear()
    monkeypatch.setattr(planner, "simplify", counting)
    return counts


def test_a_search_plans_each_body_once_and_keeps_nothing_once_it_succeeds(planned):
    def turn(x, _):
        return lazy.sin(x[:, None] * x).cumsum(1).sum(1) / 300, None

    def result():
        return lazy.scan(turn, lazy.asarray(normal(300)), lazy.arange(3))[0]

    expected = result().numpy()
    lazy.explain(x := result())
    planned.clear()
    minimum = minimum_for(x)
    assert len(planned) > 2 and set(planned.values()) == {1}
    realize_within(minimum * 2, x)
    assert plans._results_for.cache_info().currsize == 0
    assert_close(x, expected, 1e-4)


def test_a_refusal_plans_a_model_only_a_few_times_over(planned):
    lazy.random.seed(0)
    model = train_gpt.GPT(64, 64, 2, 3, dropout=0)
    lazy.realize(parameters := list(model.parameters()))
    train_gpt.loss_on(model, np.arange(4 * 65).reshape(4, 65) % 256).backward()
    planned.clear()
    minimum_for([each.grad for each in parameters])
    sizes = [len(program.instructions) for program, *_ in planned.elements()]
    assert sum(sizes) < 10 * max(sizes)
