"""What repeats is recognised and reused, and what only looks like a repeat is not."""

import numpy as np

import lazy
from lazy.fusion import fuse
from tests.oracles import normal
from tests.plans import Model


def test_a_graph_that_differs_a_little_from_a_repeated_one_gets_its_own_program(cpu):
    arrays = [normal(50, 50, seed=seed) for seed in range(2)]
    a, b = (lazy.asarray(each).realize() for each in arrays)
    formulas = [
        lambda x, y: (x * 2 + y * 2) - x * 2,  # Its equal products are merged.
        lambda x, y: (x * 2 + y * 2) - x * 3,
        lambda x, y: (x * 2 + y * 2) - y * 2,
        lambda x, y: (x * 2 + y * 2) + x * 2,
        lambda x, y: (x * 2 + x * 2) - x * 2,
        lambda x, y: (x[1:] * 2 + y[1:] * 2) - x[1:] * 2,
        lambda x, y: (x[1:] * 2 + y[1:] * 2) - x[:-1] * 2,
    ]
    for formula in formulas:
        for _ in range(4):
            np.testing.assert_array_equal(formula(a, b).numpy(), formula(*arrays))


def test_more_layers_take_no_more_lowering(cpu, monkeypatch):
    lowered, lower, counts = [], fuse.Lowering, []
    monkeypatch.setattr(fuse, "Lowering", lambda *given: lowered.append(0) or lower(*given))
    for layers in (5, 10):
        blocks = Model(layers).blocks
        for each in blocks.parameters():
            each.data = lazy.asarray(normal(*each.shape))
        blocks(lazy.asarray(normal(97, 32))).sum().backward()
        lowered.clear()
        lazy.explain([each.grad for each in blocks.parameters()])
        counts.append(len(lowered))
    assert 0 < counts[1] <= counts[0] + 2
