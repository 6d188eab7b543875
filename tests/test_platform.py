"""What differs between systems. `tools/try_platforms.py` runs these on Windows and on ARM too."""

import mmap
import os
from pathlib import Path

import numpy as np
import psutil
import pytest

import lazy
from lazy.devices.cpu.target import host
from lazy.devices.pages import page_out
from lazy.devices.system_memory import available_bytes
from tests.oracles import assert_close, assert_same, normal


def test_the_system_says_how_much_memory_is_left():
    assert 0 < available_bytes() <= psutil.virtual_memory().total


def test_a_file_keeps_what_is_paged_out(tmp_path):
    data = os.urandom(1 << 20)
    (tmp_path / "pages").write_bytes(bytes(len(data)))
    with open(tmp_path / "pages", "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[:] = data
        page_out(pages)
        assert pages[:] == data


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_saving_over_a_loaded_file_keeps_its_tensors_and_leaves_no_other_file(suffix, tmp_path):
    path, versions = tmp_path / f"modèle 模型{suffix}", []
    for number in range(3):
        lazy.save(path, {"x": np.full(50_000, number)})
        versions.append(lazy.load(path)["x"])
    lazy.save(path, {"x": versions[1] + versions[2]})
    versions.append(lazy.load(path)["x"])
    assert [each.max().item() for each in versions] == [0, 1, 2, 3]
    versions.clear()
    assert os.listdir(tmp_path) == [path.name]


def test_kernels_find_their_constants_and_the_c_library(cpu):
    """Each takes a relocation of another kind: vectors, tables, and calls of `fmod`."""
    x = 50 * normal(301, 203)
    t = lazy.asarray(x)
    assert_close(lazy.exp(t / 50) + lazy.tanh(t), np.exp(x / 50) + np.tanh(x))
    assert_close(lazy.sin(t * 1e9), np.sin((x * np.float32(1e9)).astype(np.float64)))
    assert_same(t % 7, x % np.float32(7))


def test_kernels_with_masks_gathers_and_wide_integers(cpu):
    """Given SVE, LLVM uses it for these, though the vectors are NEON's."""
    numbers = np.arange(20_011) * 1_000_003
    rows = np.random.default_rng(0).integers(0, len(numbers), 5003)
    t = lazy.asarray(numbers)
    assert_same(t * t // (t % 11 + 1), numbers * numbers // (numbers % 11 + 1))
    assert_same(t[rows] * 3, numbers[rows] * 3)
    assert_same(lazy.concat([t[:7001], t[::-1]]).max(), numbers.max())


@pytest.mark.skipif(not host().triple.startswith("aarch64-unknown-linux"), reason="needs ARM")
def test_sve_is_on_or_off_as_the_system_says():
    has_sve = "sve" in Path("/proc/cpuinfo").read_text().split()
    assert "sve" in (host().features if has_sve else host().disabled)
