"""Plans on disk spare another process the planning, and hold nothing of the user's."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

import lazy
from lazy.devices import registry
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.target import host
from lazy.graph.calls import Routine, call
from lazy.scheduler.cache import record_of
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.plan import launchers, planner
from lazy.scheduler.storage import plans
from lazy.scheduler.storage.pickling import RecordPickler, digest_of
from tests.fuzzer import cases
from tests.oracles import assert_close, normal
from tests.processes import ROOT, python


def forget():
    """As in a new process, but for the loaded code."""
    for cache in (record_of, launchers._prepared, plans._packed, plans._unpacked):
        cache.cache_clear()


@pytest.fixture
def planned(cpu, monkeypatch, tmp_path):
    """Every plan is stored. This counts those that are made."""
    monkeypatch.setenv("LAZY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(plans, "_LEAST_INSTRUCTIONS", 0)
    monkeypatch.setattr(plans._Written, "count", -10_000)
    monkeypatch.setattr(planner, "fuse", fuse := mock.Mock(wraps=planner.fuse))
    forget()
    yield fuse
    forget()
    fuse.reset_mock()


def layers(xp, x, weight, scale=0.5):
    for _ in range(3):
        x = xp.tanh(x @ weight * scale)
        x = x - x.max(1, keepdims=True)
    return x


def run_layers(rows=70):
    x, weight = normal(rows, 40), normal(40, 40)
    result = layers(lazy, lazy.asarray(x), lazy.asarray(weight))
    assert_close(result, layers(np, x.astype(np.float64), weight), 1e-4)
    return result.numpy()


def test_a_stored_plan_gives_the_same_bits_with_no_planning(planned, device):
    first = run_layers()
    forget()
    assert (run_layers() == first).all()
    assert planned.call_count == (2 if device == "numpy" else 1)  # That has little to plan.


def test_a_stored_plan_is_explained_as_it_was(planned):
    x, texts = lazy.asarray(normal(70, 40)), []
    for _ in range(2):
        forget()
        explanation = lazy.explain(layers(lazy, x, x[:40]))
        texts.append([str(explanation), *(kernel.code for kernel in explanation.kernels)])
    assert texts[0] == texts[1] and planned.call_count == 1


def test_the_fuzzers_programs_are_right_from_stored_plans(planned):
    for seed in range(2000, 2008):
        case = cases.drawn(seed)
        cases.check(case, "cpu")
        forget()
        planned.reset_mock()
        cases.check(case, "cpu")
        assert not planned.call_count or case.budget is not None


def test_a_loop_is_stored_with_its_body_and_without_its_lines(planned, tmp_path):
    x = normal(50, 3000)
    for _ in range(2):
        forget()
        planned.reset_mock()
        total, _ = lazy.scan(lambda c, row: (c * 0.5 + row, None), lazy.asarray(x[0]), x)
        assert_close(total, x[0] * 0.5**50 + 0.5 ** np.arange(50)[::-1] @ x)
    assert not planned.call_count
    assert not any(b"test_stored_plans" in path.read_bytes() for path in tmp_path.glob("*/*"))


def test_a_plan_within_a_budget_is_stored(planned):
    x, counts = lazy.asarray(normal(1500, 40)), []
    for _ in range(2):
        forget()
        with lazy.memory_budget(registry.device_named("cpu").memory.held_bytes() + 2_000_000):
            assert lazy.explain(lazy.tanh(x @ x.T) @ x).peak_bytes <= 2_000_000 + x.nbytes
        counts.append(planned.call_count)
        planned.reset_mock()  # It holds nodes.
    assert counts[0] > 1 and counts[1] == 0


def test_other_sizes_or_threads_get_plans_of_their_own(planned):
    run_layers()
    forget()
    run_layers(rows=71)
    forget()
    with mock.patch.dict(registry.opened, cpu=CpuDevice("cpu", host(), 2)):
        run_layers()
    assert planned.call_count == 3


def test_another_numpy_gets_plans_of_its_own(planned, monkeypatch):
    run_layers()
    forget()
    monkeypatch.setattr(np, "__version__", "9.0.0")
    run_layers()
    assert planned.call_count == 2


def test_a_stored_plan_does_not_overwrite_an_input_that_is_still_held(planned):
    values = normal(300, 300)
    doubled = (lazy.asarray(values) + 0).realize() * 2  # Its input is donated.
    assert_close(doubled, values * 2)
    forget()
    held = (lazy.asarray(values) + 0).realize()
    assert_close(held * 2, values * 2)
    assert_close(held, values)


def test_no_data_scalar_or_file_name_is_stored(planned, tmp_path):
    secret = np.float32(0.12345678)
    x = lazy.asarray(np.full((70, 40), secret))
    y = layers(lazy, x, x[:40], number := float(secret))
    y = lazy.pad(lazy.clip(y, -1, number), 1, constant_values=number) + lazy.full((72, 42), number)
    lazy.where(y > number, abs(y) ** number, lazy.linspace(0, number, 42)).realize()
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*/*"))
    assert b"lazy.scheduler.plan.records" in stored
    double = np.float64(secret).tobytes()
    for text in (secret.tobytes(), double, double[::-1], b"test_stored_plans"):
        assert text not in stored


@dataclass(frozen=True)
class Doubling(Routine):
    def run(self, xp, *arrays):
        return arrays[0] * 2


def test_a_program_with_a_users_routine_is_not_stored(planned):
    x = lazy.asarray(normal(70, 40))
    for _ in range(2):
        forget()
        doubled = lazy.Tensor._of(call(Doubling(), [x._node], x.shape, x.dtype))
        assert_close(doubled + 1, x.numpy() * 2 + 1)
    assert planned.call_count == 2


@pytest.mark.parametrize("value", [np.ones(3), np.float32(1), print, forget, lambda: 0, object()])
def test_nothing_but_the_packages_own_records_is_pickled(value):
    for dump in (RecordPickler.dumps, digest_of):
        with pytest.raises(pickle.PicklingError):
            dump((1, [value]))


def test_a_small_plan_is_not_stored(planned, monkeypatch):
    monkeypatch.setattr(plans, "_LEAST_INSTRUCTIONS", 100)
    run_layers()
    forget()
    run_layers()
    assert planned.call_count == 2


SCRIPT = """
import hashlib, sys, numpy as np, lazy
x = lazy.asarray(np.random.default_rng(0).standard_normal((200, 64), np.float32))
def loss(x):
    for _ in range(6):
        x = lazy.tanh(x @ x[:64]) - x.mean(1, keepdims=True)
    return x.sum()
print(hashlib.sha1(lazy.grad(loss)(x).numpy().tobytes()).hexdigest())
print("lazy.fusion.fuse" in sys.modules, "lazy.devices.cpu.codegen.generator" in sys.modules)
"""


def test_processes_share_plans_until_they_are_damaged_or_the_source_changes(tmp_path):
    """Each prints its answer, and whether it planned and generated anything."""
    source, cache = tmp_path / "source", tmp_path / "cache"
    shutil.copytree(ROOT / "lazy", source / "lazy")

    def run(_=None):
        settings = {"LAZY_CACHE_DIR": str(cache), "PYTHONPATH": str(source), "LAZY_DEVICE": "cpu"}
        return python("-Pc", SCRIPT, PYTHONDONTWRITEBYTECODE="", **settings).split()

    with ThreadPoolExecutor(3) as pool:
        (answer,) = {each[0] for each in pool.map(run, range(3))}
    assert run() == [answer, "False", "False"]
    stored = [each for each in cache.glob("*/*") if b"plan.records" in each.read_bytes()]
    for path in set(cache.glob("*/*")).difference(stored):
        path.unlink()
    assert run() == [answer, "False", "True"]
    for path in stored:
        os.truncate(path, path.stat().st_size - 1)
    assert run() == [answer, "True", "False"]
    with open(source / "lazy/devices/cpu/math/saturating.py", "a") as file:
        file.write("# Changed.\n")
    assert run() == [answer, "True", "True"]


def test_nothing_is_stored_once_the_source_has_changed_under_the_process(planned, tmp_path):
    run_layers()
    before = set(tmp_path.glob("*/*"))
    with mock.patch("lazy.devices.source_version.IMPORTED_AT", 0):
        (lazy.cos(lazy.asarray(normal(333, 77))).cumsum(1) ** 3).realize()
    assert before and set(tmp_path.glob("*/*")) == before


def test_a_program_with_many_bodies_has_a_key():
    def key(turns):
        x = lazy.asarray(np.ones(3))
        for n in range(60):
            x = lazy.fori_loop(0, turns, lambda _, c, n=n: c + n, x)
        return digest_of(capture([x._node], None).program)

    assert key(2) == key(2) != key(3)
