"""Random nests of scans, while loops and branches give what Python's own loops give in NumPy."""

import os
import random

import numpy as np
import pytest

import lazy
from tests.routines import InGraph, InNumpy

# Bodies that fit in registers, that need vectors with a tail, and that threads share.
SIDES = [2, 3, 19, 70, 260]
COUNT = int(os.environ.get("LOOPS", "0"))


def written(x, row, values):
    x = x.copy()
    x[row] = values
    return x


def single(x):
    return x[0, -1] & 3


def operations(flow, rng, side, depth):
    """Each makes square int32 matrices from three, exactly."""
    xp, number, row = flow.xp, rng.randrange(1, 9), rng.randrange(side)
    inner, other = (body(flow, rng.random(), side, depth - 1, 2) for _ in range(2))
    length, reverse = rng.choice([1, 2, 3]), rng.random() < 0.5

    def counted(k, _, count, a, b):
        return [count > 1, count - 1, *inner(k, a, b)]

    def stacking(k, a, entry):
        return inner(k, a, entry)

    def writing(a, b, c):
        return [written(a, row, inner(a, b, c)[0][0]), written(b, 0, a[row])]

    def scanned(a, b, c):
        last, stack = flow.scan(stacking, 2, [c], [a], [xp.stack([b, c])], reverse)
        return [last, stack[0] - stack[1] * 3]

    plain = [
        lambda a, b, c: [a + b * number],
        lambda a, b, c: [xp.where(a > b, a - c, b)],
        lambda a, b, c: [a.T],
        lambda a, b, c: [xp.roll(a, 1, 0) - b],
        lambda a, b, c: [a - b.max(axis=0)],
        lambda a, b, c: [xp.broadcast_to(a[row], a.shape)],
        lambda a, b, c: [xp.full_like(a, number)],
        lambda a, b, c: [written(a, row, b[0] + 1)],
        lambda a, b, c: [written(a, single(b) % side, c[row])],
        lambda a, b, c: [a[b[0] % side]],
        lambda a, b, c: [xp.cumsum(a, axis=1, dtype=a.dtype)],
        lambda a, b, c: [a[:, :2] @ b[:2]],
    ]
    nested = [
        lambda a, b, c: [xp.sort(a, axis=-1)],
        lambda a, b, c: flow.scan(inner, length, [a], [b, c]),
        scanned,
        lambda a, b, c: flow.branch(single(c), [writing, lambda *given: given[:2]], [a, b, c]),
        lambda a, b, c: flow.repeat(counted, [a], [single(a) > 0, single(a), b, c])[2:],
        lambda a, b, c: flow.branch(single(a) - 1, [inner, other], [a, b, c]),
    ]
    return plain + nested * (depth > 0)


def body(flow, seed, side, depth, results):
    def run(*values):
        rng, values = random.Random(seed), list(values)
        for _ in range(rng.randrange(5)):
            operation = rng.choice(operations(flow, rng, side, depth))
            values += operation(*rng.choices(values, k=3))
        return [rng.choice(values if rng.random() < 0.4 else values[-3:]) for _ in range(results)]

    return run


def program(flow, seed, side):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    length, carries = rng.choice([1, 2, 3, 4, 5, 9]), rng.randrange(1, 4)
    constant, *first = map(flow.xp.asarray, data.integers(-99, 99, (1 + carries, side, side), "i4"))
    sequence = flow.xp.asarray(data.integers(-99, 99, (length, side, side), "i4"))
    turn = body(flow, seed, side, 2, carries + rng.randrange(3))
    results = flow.scan(turn, length, [constant], first, [sequence], rng.random() < 0.5)
    wanted = rng.sample(results, rng.randrange(1, len(results) + 1))
    return [written(wanted[0], 0, 7), *wanted[1:], constant, *first]


def check(seed, side):
    results = program(InGraph, seed, side)
    lazy.realize(*results)
    with np.errstate(over="ignore"):
        expected = program(InNumpy, seed, side)
    for result, each in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.numpy(), each, f"seed {seed}, side {side}")


def test_every_device_runs_loops(device):
    for seed in range(COUNT or 3):
        check(seed, SIDES[2 + seed % 2])


@pytest.mark.parametrize("side", SIDES)
def test_the_host_runs_loops_of_every_size(host_device, side):
    for seed in range(COUNT or (25 if host_device == "numpy" else 6)):
        check(1000 * side + seed, side)
