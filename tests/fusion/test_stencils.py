"""Sweeps that read neighbouring elements run tile by tile in one kernel, and keep their bits."""

import dataclasses
import random
from unittest import mock

import numpy as np
import pytest

import lazy
from benchmarks import workloads
from lazy.devices.cpu.device import CpuDevice
from lazy.fusion.ir.overwrite import may_overwrite
from lazy.scheduler.cache import record_of
from tests.fusion.works import works_of
from tests.guarded_memory import guarded_memory
from tests.oracles import assert_same, launches, normal

pytestmark = pytest.mark.usefixtures("cpu")


def neighbours(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


def fixed_boundary(xp, u):
    for _ in range(4):
        u = u.copy()
        u[1:-1, 1:-1] = 0.25 * neighbours(u)
    return [u]


def wave(xp, u):
    before = u * 0.5
    for _ in range(4):
        before, u = u, 2 * u - before + 0.1 * (neighbours(xp.pad(u, 1)) - 4 * u)
    return [u]


def along_a_line(xp, u):
    for _ in range(6):
        u = (u[:-2] + u[1:-1] + u[2:]) / 3
    return [u]


def in_a_volume(xp, u):
    for _ in range(3):
        middle = u[1:-1]
        u = (u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + middle[:, 2:, :-2] + middle[:, :-2, 2:]) / 4
    return [u]


STENCILS = {
    "five points": (workloads.stencil, (701, 1203), np.float32),
    "float64": (workloads.stencil, (1501, 333), np.float64),
    "fixed boundary": (fixed_boundary, (900, 1100), np.float32),
    "two steps back": (wave, (900, 1100), np.float32),
    "one axis": (along_a_line, (1_000_003,), np.float32),
    "three axes": (in_a_volume, (101, 90, 110), np.float32),
}


@pytest.mark.parametrize("name", STENCILS)
def test_sweeps_are_one_launch(name):
    function, shape, dtype = STENCILS[name]
    array = normal(*shape, dtype=dtype)
    (result,) = function(lazy, lazy.asarray(array))
    with guarded_memory():
        assert launches(result) == 1
    assert_same(result, function(np, array)[0])


def test_a_sweep_that_is_asked_for_is_stored():
    array = normal(800, 800)
    first, last = workloads.stencil(lazy, lazy.asarray(array)), workloads.stencil(np, array)
    results = [*first, *workloads.stencil(lazy, *first)]
    assert launches(*results) == 2
    for result, expected in zip(results, [*last, *workloads.stencil(np, *last)], strict=True):
        assert_same(result, expected)


def test_tiles_overlap_so_they_never_overwrite_an_input():
    u, other = lazy.asarray(normal(917, 1017)), lazy.asarray(normal(901, 1001))
    (work,) = works_of(workloads.stencil(lazy, u)[0] + other)
    assert not any(may_overwrite(work, number, 0) for number in range(2))


def random_sweep(source, xp, values):
    """Sums shifted pieces of the latest values, which it may pad, reverse or write into."""
    u, axes = values[-1], range(values[-1].ndim)
    widths = [min(source.choice([0, 1, 2, 2, 5]), length // 4) for length in u.shape]
    style = source.choice(["shrink", "pad", "assign"])
    whole = u
    if style == "pad":
        whole = xp.pad(u, [(width // 2, width - width // 2) for width in widths])

    def shifted():
        starts = [source.randint(0, width) for width in widths]
        return tuple(slice(starts[n], starts[n] + whole.shape[n] - widths[n]) for n in axes)

    total = sum(whole[shifted()] * 0.25 for _ in range(4)) / 1.5
    if style == "assign":
        inner, total = total, u.copy()
        total[shifted()] = inner
    if (earlier := source.choice(values)).shape == total.shape:
        total = total - earlier
    return xp.flip(total, source.choice(axes)) if source.random() < 0.1 else total


def random_case(seed):
    """Gives whether any sweeps were joined. Tiles are made small, so that arrays can be."""

    def run(xp):
        source = random.Random(seed)
        shape = source.choice([(30_011,), (150, 211), (1000, 33), (3, 90, 130), (41, 37, 43)])
        values = [xp.asarray(normal(*shape))]
        for _ in range(source.randint(2, 5)):
            values.append(random_sweep(source, xp, values))
        return values[-1]

    small = dataclasses.replace(CpuDevice.limits, cache_bytes=1024, tile_bytes=48 << 10)
    with mock.patch.object(CpuDevice, "limits", small), guarded_memory():
        result = run(lazy)
        is_tiled = any(len(work.stages) > 1 for work in works_of(result))
        assert_same(result, run(np))
    record_of.cache_clear()
    return is_tiled


def test_random_sweeps_agree_with_numpy():
    assert sum(map(random_case, range(16))) >= 8


def test_additions_in_place_to_all_of_an_array_are_no_sweeps():
    def added(grid, u, v):
        grid[::-1] += u * v
        grid[::-1] -= v.T * u.T
        return grid

    arrays = normal(600, 600), normal(600, 1), normal(1, 600)
    given = [lazy.array(each).realize() for each in arrays]
    assert_same(added(*given), added(*arrays))
