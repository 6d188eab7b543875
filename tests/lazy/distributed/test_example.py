"""The GPT example, stopped and resumed, alone and on two ranks."""

import subprocess
import sys
import time

import pytest

import lazy
from tests.lazy.distributed.launch import run, succeed
from tests.processes import ROOT


@pytest.fixture
def example(tmp_path):
    (text := tmp_path / "text").write_text("the cat sat on the mat, and the dog on the log. " * 30)
    small = ["--width=64", "--layers=1", "--context=16", "--sample=1"]
    return [ROOT / "examples/train_gpt.py", text, *small, "--page", tmp_path / "plan.html"]


def losses_in(path):
    return lazy.load_checkpoint(path)["losses"]


def test_a_killed_run_resumes_with_the_same_losses_bit_for_bit(example, tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_DEVICE", "cpu")
    options = [*example, "--steps=60", "--save-every=10", "--dropout=0.1", "--budget=4MB"]
    unbroken, broken = tmp_path / "unbroken.safetensors", tmp_path / "broken.safetensors"
    succeed(None, *options, "--checkpoint", unbroken)

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *options, "--checkpoint", broken], **quiet) as process:
        deadline = time.monotonic() + 120
        while not broken.exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        process.kill()
    done = len(losses_in(broken))
    assert done < 60
    assert f"Resuming after step {done}." in succeed(None, *options, "--checkpoint", broken)
    assert losses_in(broken) == losses_in(unbroken)

    status, output = run(None, *options, "--checkpoint", broken, "--layers=2")
    assert status != 0
    assert "broken.safetensors: in 'model'" in output and "Traceback" not in output


def test_two_ranks_with_uneven_shards_train_as_one_does(example, tmp_path):
    alone, together = tmp_path / "alone.safetensors", tmp_path / "together.safetensors"
    options = [*example, "--steps=20", "--batch=9", "--shard-state", "--checkpoint"]
    assert succeed(2, *options, together).count("Held-out loss") == 1
    assert "all_reduce" in example[-1].read_text("utf-8")
    succeed(None, *options, alone)
    assert losses_in(together) == pytest.approx(losses_in(alone), abs=1e-4)
    assert "Resuming after step 20." in succeed(None, *options, together, "--steps=22")
