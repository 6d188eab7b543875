"""Random nests of loops and branches, and their gradients, beside Python's loops in PyTorch.

`LOOPS=500` runs more.
"""

import os
import random

import numpy as np
import pytest

import lazy
from tests.budgets import minimum_for
from tests.lazy.transforms.loop_programs import TORCH
from tests.oracles import normal
from tests.pytorch import assert_all_close, both, torch

ROWS, WIDTH = 3, 40  # Every value has this shape.


def formula(choose, count, depth):
    """A function of a library, so many values, the weights and a sequence."""
    kind = choose(["value", *range(9)] if depth else ["value"])
    if kind == "value":
        n = choose(range(count))
        return lambda xp, values, *_: values[n]
    a, b = (formula(choose, count, depth - 1) for _ in range(2))
    n = choose(range(2))
    return [
        lambda xp, *rest: xp.tanh(a(xp, *rest)),
        lambda *all: a(*all) + b(*all),
        lambda xp, *rest: a(xp, *rest) * xp.sin(b(xp, *rest)),
        lambda *all: a(*all) @ all[2][n],
        lambda *all: a(*all) @ all[2][n].T + all[2][1 - n][0],
        lambda *all: a(*all).detach() * 0.5,
        lambda *all: a(*all) - b(*all).mean(0),
        lambda *all: (all[2][n] @ a(*all)[1]) + 0.25 * b(*all),
        lambda xp, *rest: xp.where(a(xp, *rest) > 0, b(xp, *rest), 0.5),
    ][kind]


def block(choose, count, nesting):
    """A function like a formula, which may hold a loop or a branch."""
    kind = choose(["formula", "formula", "scan", "cond", "while"] if nesting else ["formula"])
    return formula(choose, count, 2) if kind == "formula" else KINDS[kind](choose, count, nesting)


def a_scan(choose, count, nesting):
    carries, reverse = choose([1, 2, 3]), choose([False, True])
    length = choose([1, 7, 12, 17] if nesting > 1 else [1, 2, 5])
    firsts = [formula(choose, count, 1) for _ in range(carries)]
    nexts = [block(choose, count + carries + 1, nesting - 1) for _ in range(carries)]
    y, used = formula(choose, count + carries + 1, 2), choose(range(carries))
    is_stack_used, is_summed = choose([True, True, False]), choose([False, True])

    def run(xp, values, weights, xs):
        def step(carry, x):
            seen = xp, [*values, *carry, x], weights, xs
            new = [each(*seen) for each in nexts]
            return [carry[0] + 0.1 * new[0] if is_summed else new[0], *new[1:]], y(*seen)

        init = [each(xp, values, weights, xs) for each in firsts]
        last, ys = xp.scan(step, init, xs[:length], reverse=reverse)
        return xp.tanh(last[used] + (ys * xs[:length]).mean(0) if is_stack_used else last[used])

    return run


def a_cond(choose, count, nesting):
    test, yes, no = formula(choose, count, 1), *(block(choose, count, nesting - 1) for _ in "ab")
    return lambda xp, *rest: xp.cond(
        test(xp, *rest)[0, 0] > 0, lambda: yes(xp, *rest), lambda: no(xp, *rest)
    )


def a_while(choose, count, nesting):
    first, step = formula(choose, count, 1), block(choose, count + 1, nesting - 1)
    turns = choose([0, 3, 6])
    return lambda xp, values, *rest: xp.while_loop(
        lambda carry: carry[0] < turns,
        lambda carry: (carry[0] + 1, step(xp, [*values, carry[1]], *rest)),
        (0, first(xp, values, *rest)),
    )[1]


KINDS = {"scan": a_scan, "cond": a_cond, "while": a_while}


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOPS", "12"))))
def test_a_random_program(seed):
    choose = random.Random(seed).choice
    program = KINDS[choose(["scan", "scan", "scan", "cond", "while"])](choose, 2, 2)
    shapes = [(ROWS, WIDTH)] * 2 + [(WIDTH, WIDTH)] * 2 + [(17, ROWS, WIDTH)]
    arrays = [normal(*shape, dtype=np.float64, seed=n) for n, shape in enumerate(shapes)]
    arrays[2:4] = [0.1 * each for each in arrays[2:4]]

    def loss(xp, a, b, first, second, xs):
        return (program(xp, [a, b], [first, second], xs) * a).sum()

    theirs = both(arrays)[1]
    value = loss(TORCH, *theirs)
    expected = [value, torch.autograd.grad(value, theirs, materialize_grads=True)]
    with lazy.use_device("cpu" if seed % 6 == 0 else "numpy"):
        ours = lazy.value_and_grad(loss, (1, 2, 3, 4, 5))(lazy, *arrays)
        with lazy.memory_budget(minimum_for(ours) if seed % 2 else "1GB"):
            assert_all_close(ours, expected, 1e-8)
        slope = lazy.jvp(lambda *xs: loss(lazy, *xs), arrays, arrays)[1]
        assert_all_close(
            slope, sum((g * x).sum() for g, x in zip(expected[1], theirs, strict=True)), 1e-8
        )
