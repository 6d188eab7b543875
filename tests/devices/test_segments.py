import os
import random

import numpy as np
import pytest

import lazy
from lazy.graph.ops import Op, identity_of
from lazy.graph.primitives.segments import segments
from tests import random_programs

UFUNCS = {Op.ADD: np.add, Op.MAXIMUM: np.maximum, Op.MINIMUM: np.minimum}


def combined(combine, x, starts, stops):
    return lazy.Tensor._of(segments(combine, *(lazy.asarray(a)._node for a in (x, starts, stops))))


def expected(combine, x, starts, stops):
    initial = identity_of(combine, x.dtype)
    pairs = zip(starts, stops, strict=True)
    return np.stack([UFUNCS[combine].reduce(x[a:b], initial=initial) for a, b in pairs])


def ends(rng, length, count):
    """Segments with gaps between them, of which some are empty and one is long."""
    cuts = np.sort(rng.integers(0, length // 4 + 1, 2 * count)).astype(np.int32)
    cuts[count | 1 :] += length - length // 4
    return cuts[::2], cuts[1::2]


@pytest.mark.parametrize(
    ("combine", "shape", "count"),
    [(Op.ADD, (9000,), 700), (Op.ADD, (3000, 37), 50), (Op.MAXIMUM, (700, 3), 9)],
)
def test_segments_of_a_formula_agree_with_numpy(device, combine, shape, count):
    rng = np.random.default_rng(0)
    x, places = rng.integers(-9, 9, shape).astype(np.float32), rng.permutation(shape[0])
    starts, stops = ends(rng, shape[0], count)
    found = combined(combine, lazy.asarray(x)[places.astype(np.int32)] * 2, starts, stops) + 1
    np.testing.assert_array_equal(
        found.numpy(), expected(combine, x[places] * 2, starts, stops) + 1
    )


@pytest.mark.parametrize("count", [1, 20])
def test_a_very_long_sum_does_not_drift(device, count):
    x = np.full(300_000, 0.1, np.float32)
    starts, stops = ends(np.random.default_rng(1), len(x), count)
    found = combined(Op.ADD, x, starts, stops).numpy()
    np.testing.assert_allclose(found, (stops - starts) * 0.1, rtol=2e-5)


def test_the_producer_is_never_stored(cpu):
    x, pointers = lazy.ones((4000, 64)).realize(), np.arange(0, 4001, 40)
    plan = lazy.explain(combined(Op.ADD, lazy.exp(x) * x, pointers[:-1], pointers[1:]) + 1)
    assert len(plan.kernels) == 1
    assert plan.peak_bytes < 1.1 * x.nbytes


@pytest.mark.parametrize("combine", UFUNCS)
def test_gradients_agree_with_finite_differences(host_device, combine):
    rng = np.random.default_rng(2)
    x, direction = rng.normal(size=(2, 40, 3))
    starts, stops = ends(rng, 40, 8)

    def loss(x):
        return lazy.tanh(combined(combine, x, starts, stops) / 9).sum()

    slope = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    assert (lazy.grad(loss)(x) * direction).sum().item() == pytest.approx(slope.item(), 1e-6)


@pytest.mark.parametrize("in_axes", [(0, None, None), (None, 0, 0), (0, 0, 0)])
def test_each_example_of_a_batch_has_its_own_segments(host_device, in_axes):
    rng = np.random.default_rng(3)
    pairs = [ends(rng, 30, 5) for _ in range(4)]
    stacks = rng.normal(size=(4, 30, 2)), *map(np.stack, zip(*pairs, strict=True))
    given = [each if axis == 0 else each[0] for each, axis in zip(stacks, in_axes, strict=True)]
    found = lazy.vmap(lambda *args: combined(Op.ADD, *args), in_axes)(*given).numpy()
    for n in range(4):
        own = (each[n if axis == 0 else 0] for each, axis in zip(stacks, in_axes, strict=True))
        np.testing.assert_allclose(found[n], expected(Op.ADD, *own))


@pytest.mark.parametrize(
    ("table", "count"), [((50,), 1_100_003), ((7, 30, 5), 220_001), ((60, 90, 24), 50_000)]
)
def test_a_large_sum_by_index_is_shared_among_threads(cpu, table, count):
    rng = np.random.default_rng(4)
    key = tuple(rng.integers(-length, length, count) for length in table[:2])
    base, updates = (
        rng.integers(-9, 9, n).astype(np.float32) for n in (table, (count, *table[2:]))
    )
    total = lazy.scatter_add(base, key, lazy.asarray(updates) * 2)
    kernels = [each for each in lazy.explain(total).kernels if "multiply" in each.name]
    assert max(kernels, key=lambda each: each.bytes_moved).step.work.rows >= 8
    np.add.at(base, key, updates * 2)
    np.testing.assert_array_equal(total.numpy(), base)


def segment_step(program, array, tensor):
    if not array.size or not array.ndim or array.dtype == bool or array.itemsize == 2:
        return
    array, tensor = random_programs.small_whole((array, tensor))
    combine, count = program.random.choice([*UFUNCS]), program.random.choice([1, 2, 9, 70])
    starts, stops = ends(program.generator(), len(array), count)
    found = expected(combine, array, starts, stops).astype(array.dtype)
    program.add(f"{count} segments, {combine}", found, combined(combine, tensor, starts, stops))


def test_random_programs_with_segments_agree_with_numpy(cpu, monkeypatch):
    """`SEGMENTS=500` runs more."""
    monkeypatch.setattr(random_programs, "STEPS", [*random_programs.STEPS, *[segment_step] * 9])
    for seed in range(int(os.environ.get("SEGMENTS", "15"))):
        random_programs.Program(random.Random(seed)).check()
