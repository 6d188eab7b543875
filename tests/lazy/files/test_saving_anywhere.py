"""Saving at exit, from a signal handler, and under interrupts."""

import gc
import os

import numpy as np
import pytest

import lazy
from tests.processes import python
from tests.signals import at_each_moment, interrupt

# An interrupt can fall between opening a file and entering its `with`, or inside a finalizer.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(params=["run.safetensors", "run.npz"])
def path(request, tmp_path):
    return tmp_path / request.param


LATE_SAVE = """
import atexit, sys, threading
def save():
    import lazy
    x = lazy.ones((600, 600))
    lazy.save_checkpoint(sys.argv[1], total=(lazy.tanh(x @ x) + x).sum(0))
def save_after_main():
    threading.main_thread().join()
    save()
"""


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("run.npz", "atexit.register(save)"),
        ("run.safetensors", "threading.Thread(target=save_after_main).start()"),
    ],
    ids=["atexit", "thread"],
)
def test_a_save_after_the_script_has_ended_imports_compiles_and_runs(name, ending, tmp_path):
    python("-c", LATE_SAVE + ending, tmp_path / name, LAZY_DEVICE="cpu", LAZY_CACHE_DIR=tmp_path)
    assert lazy.load_checkpoint(tmp_path / name)["total"].tolist() == [1200] * 600


def test_saving_needs_no_new_thread(tmp_path):
    refusing = """
import _thread
def refuse(*_):
    raise RuntimeError("can't create new thread at interpreter shutdown")
_thread.start_new_thread = refuse
save()
"""
    path = tmp_path / "run.npz"
    python("-c", LATE_SAVE + refusing, path, LAZY_DEVICE="cpu", LAZY_CACHE_DIR=tmp_path)
    assert lazy.load_checkpoint(path)["total"].tolist() == [1200] * 600


@pytest.fixture
def save(path, monkeypatch, fine_clock):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # It would take most of the time.
    return lambda step: lazy.save_checkpoint(path, step=step, weights=np.full(3, step))


def saved_step(path):
    parts = lazy.load_checkpoint(path)
    assert parts["weights"].tolist() == [parts["step"]] * 3
    return parts["step"]


def test_an_interrupted_save_leaves_the_old_file_or_the_new(path, save):
    save(1)
    steps = set()
    for _ in at_each_moment(interrupt, lambda: save(2)):
        steps.add(saved_step(path))
        save(1)
    assert steps == {1, 2}
    gc.collect()  # Here, where the warnings of files left open are expected.


def test_a_handler_can_save_in_the_middle_of_a_save(path, save):
    save(1)
    steps = {saved_step(path) for _ in at_each_moment(lambda: save(3), lambda: save(2), 3)}
    assert steps == {2, 3}
    assert os.listdir(path.parent) == [path.name]
