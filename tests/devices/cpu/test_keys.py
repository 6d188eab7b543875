"""Machine code is found by a kernel's form, with nothing generated, and never wrongly."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import lazy
from lazy.devices import registry
from lazy.devices.cpu.codegen.generator import generate
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.schedule.forms import Form
from lazy.devices.cpu.schedule.sizes import SizeHistory
from lazy.devices.cpu.schedule.sums import with_wide_totals
from lazy.devices.cpu.schedule.vectorise import schedule, schedule_in_matmul
from lazy.devices.cpu.target import host
from lazy.fusion.ir.kernels import Kernel, Matmul
from lazy.scheduler.cache import record_of
from tests import random_programs
from tests.fusion.works import works_of
from tests.fuzzer import cases
from tests.guarded_memory import guarded_memory
from tests.oracles import assert_close, assert_same, normal

EVERY_PLACE = range(1 << 20)


def forms_of(seed, growth):
    """The forms of one of the fuzzer's programs, with its longer axes longer still."""
    lengths = [length + growth * (length > 4) for length in random_programs.LENGTHS]
    with mock.patch.object(random_programs, "LENGTHS", lengths):
        works = works_of(*cases._built(cases.drawn(seed))[2])
    for work in works:
        if isinstance(work, Kernel):
            yield Form(schedule(with_wide_totals(work), host()))
        elif isinstance(work, Matmul) and work.epilogue:
            yield Form(schedule_in_matmul(work.epilogue, host(), work.epilogue.inputs[-1]))


def check_keys(seeds):
    """Gives how many kernels had the key of one with other sizes."""
    known, shared = {}, 0
    for form in (each for seed in seeds for growth in (0, 1, 7) for each in forms_of(seed, growth)):
        for variant in (form.variant(), form.variant(EVERY_PLACE)):
            text = generate(form, variant, host())
            first_text, first_sizes = known.setdefault(variant.key, (text, form.sizes))
            assert text == first_text
            shared += form.sizes != first_sizes
    return shared


def test_equal_keys_mean_equal_code(cpu):
    assert check_keys(range(50)) >= 50


@contextlib.contextmanager
def new_cpu():
    record_of.cache_clear()
    with mock.patch.dict(registry.opened, cpu=CpuDevice("cpu", host(), 3)), lazy.use_device("cpu"):
        yield
    record_of.cache_clear()


def every_size_varying():
    return mock.patch.object(SizeHistory, "varying", lambda self, family: EVERY_PLACE)


def test_random_programs_are_right_with_every_size_read_at_launch():
    with every_size_varying():
        for seed in range(1000, 1012):
            cases.check(cases.drawn(seed), "cpu")


def softmax(xp, x):
    weights = xp.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


# Each makes its input from a length, which is not the first.
PROGRAMS = {
    "softmax": (lambda n: (37, n), softmax),
    "sums of rows": (lambda n: (37, n), lambda xp, x: (x * x).sum(1)),
    "sums of columns": (lambda n: (37, n), lambda xp, x: x.sum(0)),
    "transpose": (lambda n: (n + 3, n), lambda xp, x: x.T * 2),
    "corner": (lambda n: (n + 9, n + 9), lambda xp, x: x[9:, 9:] - x[9:, :1] * x[:1, 9:]),
    "concat": (lambda n: (5, n), lambda xp, x: xp.concatenate([x, x[:, :1] + 1], 1)),
    "flat stride": (lambda n: (21, n), lambda xp, x: x.T.reshape(-1)[3::2] * 2),
    "running sums": (lambda n: (37, n), lambda xp, x: x.cumsum(1)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_size_that_keeps_changing_is_read_at_launch(name):
    shape, function = PROGRAMS[name]
    with new_cpu():
        device, keys = registry.opened["cpu"], set()
        for length in range(65, 165):
            works = works_of(function(lazy, lazy.asarray(np.ones(shape(length), np.float32))))
            launchers = [device.prepare(work) for work in works]
            device.history.note(n for each in launchers for n in each.kernel_code.sizes_to_note())
            keys |= {source.key for each in launchers for source in each.sources()}
    assert len(keys) <= 8


@pytest.mark.parametrize("name", PROGRAMS)
def test_sizes_read_at_launch_give_the_bits_of_sizes_in_the_code(name):
    shape, function = PROGRAMS[name]
    x, results = normal(*shape(93)), []
    for reading in (contextlib.nullcontext(), every_size_varying()):
        with new_cpu(), reading, guarded_memory():
            results.append(function(lazy, lazy.asarray(x)).realize())
    assert_close(results[0], function(np, x.astype(np.float64)))
    assert_same(results[1], results[0].numpy())


def test_a_size_is_read_at_launch_once_it_has_had_three_values():
    history = SizeHistory()
    for _ in range(5):
        history.note([("layer", [width, 64]) for width in (56, 28)])
    assert not history.varying("layer")
    history.note([("layer", [14, 64])])
    assert history.varying("layer") == {0}
