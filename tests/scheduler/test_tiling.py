"""How a program is cut into the parts around a loop."""

import numpy as np
import pytest

import lazy
from lazy.graph.calls import Routine, call
from lazy.graph.ops import Op
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.memory.region import region_around
from lazy.scheduler.memory.tiling import Graph, Tiling
from tests.oracles import assert_close, normal


def test_no_two_parts_make_a_call_that_has_effects():
    class Sending(Routine):
        name, has_effects = "sending", True

        def run(self, xp, x):
            return x

    x = lazy.random.normal(500).realize()
    sent = lazy.Tensor._of(call(Sending(), [x._node], x.shape, x.dtype))
    doubled = sent * 2
    result = lazy.exp(doubled[:, None] * doubled).sum() * sent
    graph = Graph(capture([result._node], "cpu").program)
    (seed,) = (node for node in graph.nodes if node.op is Op.EXP)
    (kept,) = (
        node for node in graph.nodes if node.op is Op.MULTIPLY and node.inputs[0].op is Op.CALL
    )
    tiling = Tiling(graph, region_around(graph.readers, seed, 0), {kept})
    parts = tiling.before, tiling.body(100), tiling.after
    calls = [sum(each.op is Op.CALL for each in part.program.instructions) for part in parts]
    assert calls == [1, 0, 0]


def test_a_maximum_of_products_has_its_gradient_under_the_least_budget(cpu):
    left, right = normal(130, 700), normal(2051, 700, seed=1)
    b = lazy.asarray(right)
    gradient = lazy.grad(lambda a: (a @ b.T).max(0).sum() ** 2)(lazy.asarray(left))
    with pytest.raises(lazy.BudgetError) as refusal, lazy.memory_budget(1):
        lazy.explain(gradient)
    with lazy.memory_budget(refusal.value.minimum_bytes):
        gradient.realize()
    products, expected = np.float64(left) @ right.T, np.zeros(left.shape)
    np.add.at(expected, products.argmax(0), 2 * products.max(0).sum() * right)
    assert_close(gradient, expected, 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("repeats", [False, True])
def test_an_array_is_compared_with_the_extreme_of_the_same_sums(axis, repeats):
    x = lazy.random.normal((60, 8)).realize()
    products = x @ x.T
    wins = products == products.max(1, keepdims=True)
    result = wins * lazy.exp(products).sum()
    graph = Graph(capture([result._node], "cpu").program)
    tilings = [
        Tiling(graph, region, {node for node in graph.nodes if node.size <= 60})
        for seed in graph.nodes
        if seed.op in (Op.EXP, Op.EQUAL)
        and (region := region_around(graph.readers, seed, axis, repeats=repeats))
    ]
    assert tilings
    for tiling in (each for each in tilings if not each.repeats_compared_sums):
        parts = tiling.before, tiling.body(10), tiling.after
        ops = [[each.op for each in part.program.instructions] for part in parts]
        (comparing,) = (part for part, own in zip(parts, ops, strict=True) if Op.EQUAL in own)
        reductions = (each for each in comparing.program.instructions if each.op is Op.REDUCE)
        has_own = any(each.params[0] is Op.MAXIMUM for each in reductions)
        assert has_own or sum(Op.MATMUL in own for own in ops) == 1
