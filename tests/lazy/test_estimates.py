"""`estimate` says what a loop will need, and leaves no trace."""

import numpy as np
import pytest

import lazy
from lazy import nn
from tests.oracles import normal

pytestmark = pytest.mark.usefixtures("cpu")

X = normal(700, 48).astype(np.float32)


def trainer():
    lazy.random.seed(0)
    layers = nn.Linear(48, 256), nn.BatchNorm1d(256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 48)
    model = nn.Sequential(*layers)
    optimizer = lazy.optim.AdamW(model.parameters())

    def step(x):
        loss = ((model(x) - x) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return model, step


def trained(model, step):
    losses = [step(X).item() for _ in range(3)]
    return losses, {name: each.tolist() for name, each in model.state_dict().items()}


@pytest.mark.parametrize("wrapped", [lambda step: step, lazy.jit])
def test_training_goes_on_as_if_nothing_had_been_asked(wrapped):
    expected = trained(*trainer())
    model, step = trainer()
    lazy.estimate(wrapped(step), X, budgets=[])
    assert all(each.grad is None for each in model.parameters())
    assert trained(model, step) == expected


def test_the_least_budget_holds_for_the_whole_loop_and_is_nearly_all_needed():
    (_, step), x = trainer(), lazy.asarray(X)
    found = lazy.estimate(step, x, budgets=["1GB", 1])
    assert list(found.seconds) == [found.least_budget, 10**9, None]
    assert found.seconds[found.least_budget] > found.seconds[None] > 0
    assert "with no budget" in repr(found)
    with pytest.raises(lazy.BudgetError), lazy.memory_budget(0.9 * found.least_budget):
        for _ in range(4):
            step(x).item()
    with lazy.memory_budget(found.least_budget):
        assert step(x).item() > [step(x).item() for _ in range(4)][-1]


def test_a_function_that_reads_a_result_or_takes_no_step_is_refused_and_undone():
    expected = trained(*trainer())
    model, step = trainer()
    with pytest.raises(RuntimeError, match="read no value"):
        lazy.estimate(lambda: step(X).item())
    with pytest.raises(ValueError, match="optimizer's step"):
        lazy.estimate(model, X)
    assert trained(model, step) == expected
