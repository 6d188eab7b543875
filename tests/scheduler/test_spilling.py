"""Budgets on GPUs, and the last resorts: main memory for a GPU, and the disk if it is offered."""

import errno
import gc
import os

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.devices.registry import device_named
from lazy.devices.usage import Usage
from tests.budgets import held_bytes, on_gpus
from tests.oracles import assert_close, normal


def attention_gradients():
    arrays = [normal(512, 16, seed=seed) for seed in range(3)]
    loss = lambda q, k, v: lazy.sin(nn.functional.softmax(q @ k.T / 4) @ v).sum()  # noqa: E731
    return lazy.stack(lazy.grad(loss, (0, 1, 2))(*arrays))


def test_every_device_keeps_a_budget(device):
    expected, plain = attention_gradients().numpy(), lazy.explain(attention_gradients()).peak_bytes
    budget = max(held_bytes(), device_named(device).memory.held_bytes()) + plain // 3
    with lazy.memory_budget(budget), lazy.profile() as profile:
        gradients = attention_gradients()
        plan = lazy.explain(gradients)
        gradients.realize()
    assert {kernel.device for kernel in plan.kernels} == {device}
    assert profile.peak_bytes <= plan.peak_bytes < plain // 2
    assert_close(gradients, expected, 1e-4)


def scrambled_powers(count):
    """Results that are all needed at once, and that no loop can make."""
    x = lazy.asarray(normal(128, 128) / 12)
    powers = [x]
    for _ in range(count):
        powers.append(lazy.tanh(powers[-1].T @ powers[-1] + x))
    return powers[1:]


def test_a_gpu_spills_to_main_memory(device):
    if device in ("numpy", "cpu"):
        pytest.skip("main memory has nothing behind it but the disk")
    expected = [each.numpy() for each in scrambled_powers(12)]
    memory, results = device_named(device).memory, scrambled_powers(12)
    budget = max(held_bytes(), memory.held_bytes()) + 9 * results[0].nbytes
    with lazy.memory_budget(budget):
        lazy.realize(results)
    assert max(held_bytes(), memory.held_bytes()) <= budget
    assert {each.location for each in results} == {"cpu", device}
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, 1e-4)


def test_the_disk_is_used_only_if_it_is_offered(cpu, tmp_path):
    expected, results = [each.numpy() for each in scrambled_powers(30)], scrambled_powers(30)
    budget = held_bytes() + 8 * results[0].nbytes
    # Unlike `explain`, this first frees what it can, such as what earlier tests have left pending.
    with pytest.raises(lazy.BudgetError) as refusal, lazy.memory_budget(budget):
        lazy.realize(results)
    minimum = refusal.value.minimum_bytes
    with pytest.raises(lazy.BudgetError) as refusal, lazy.memory_budget(1, spill_dir=tmp_path):
        lazy.realize(results)
    assert refusal.value.minimum_bytes == minimum
    with lazy.memory_budget(budget, spill_dir=tmp_path):
        lazy.realize(results)
    assert Usage.peak <= budget + on_gpus()
    assert os.listdir(tmp_path) == [] or os.name == "nt"  # There an open file keeps its name.
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, 1e-4)
    del result, results, refusal
    gc.collect()
    assert os.listdir(tmp_path) == []


def training():
    lazy.random.seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(160, 160), nn.GELU()) for _ in range(8)))
    optimizer = lazy.optim.AdamW(model.parameters(), lr=0.01)

    def step():
        (loss := (model(normal(32, 160)) ** 2).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step, sum(each.nbytes for each in model.parameters())


def test_optimizer_state_that_does_not_fit_lives_on_the_disk(cpu, tmp_path):
    step, weights = training()
    expected = [step().item() for _ in range(4)]
    step, _ = training()
    with lazy.memory_budget(budget := held_bytes() + 1.5 * weights, spill_dir=tmp_path):
        for wanted in expected:
            assert step().item() == pytest.approx(wanted, rel=1e-4)
            assert Usage.peak <= budget + on_gpus()


def test_a_full_disk_is_a_clear_error_that_loses_nothing(cpu, tmp_path, monkeypatch):
    step, weights = training()
    expected = [step().item() for _ in range(3)]
    step, _ = training()
    room = iter(range(5))

    def nearly_full(descriptor, offset, length):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.ftruncate(descriptor, length)

    with lazy.memory_budget(held_bytes() + 1.5 * weights, spill_dir=tmp_path):
        step().item()
        with monkeypatch.context() as patched:
            patched.setattr(os, "posix_fallocate", nearly_full, raising=False)
            with pytest.raises(OSError, match=r"cannot spill .* No space left") as error:
                (loss := step()).item()
        assert (error.value.filename, os.listdir(tmp_path)) == (str(tmp_path), [])
        del error
        np.testing.assert_allclose([loss.item(), step().item()], expected[1:], 1e-4)


def test_a_spill_folder_must_exist(tmp_path):
    with pytest.raises(NotADirectoryError, match="nowhere"):
        lazy.memory_budget("1GB", spill_dir=tmp_path / "nowhere").__enter__()


def test_a_loop_over_blocks_reads_indices_that_came_from_the_host(device, monkeypatch):
    table, rows = normal(50, 64), np.arange(4096) % 50
    monkeypatch.setenv("LAZY_DEVICE", device)
    budget = max(held_bytes(), device_named(device).memory.held_bytes()) + 600_000
    with lazy.use_device("auto"), lazy.memory_budget(budget):
        total = lazy.tanh(lazy.asarray(table)[rows] @ table.T).sum(0).realize()
    assert_close(total, np.tanh(table[rows] @ table.T).sum(0), 1e-4)
