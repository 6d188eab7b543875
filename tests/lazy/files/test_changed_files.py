"""What becomes of tensors, modules and optimizers when the file that they came from changes."""

import os
import pickle
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import lazy
from lazy import nn, optim
from lazy.scheduler.runtime.executable import Executable
from tests.budgets import held_bytes
from tests.processes import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's files and signals")
SIDE = 300


def filled(value):
    return np.full((SIDE, SIDE), value, np.float32)


@pytest.fixture
def path(tmp_path):
    lazy.save(tmp_path / "best.safetensors", {"weight": filled(1)})
    return tmp_path / "best.safetensors"


def raises_changed(name="best.safetensors"):
    return pytest.raises(ValueError, match=f"{name} has changed")


def copy_over(path, copy=shutil.copyfile):
    lazy.save(other := path.with_stem("last"), {"weight": filled(5)})
    copy(other, path)


def truncate(path):
    os.truncate(path, 100)


def overwrite_one_byte(path):
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\1")


def copy_over_and_keep_the_date(path):
    date = path.stat().st_mtime_ns
    copy_over(path)
    os.utime(path, ns=(date, date))


def rename_and_truncate(path):
    truncate(path.rename(path.with_stem("old")))


CHANGES = [
    copy_over,
    truncate,
    overwrite_one_byte,
    copy_over_and_keep_the_date,
    rename_and_truncate,
]


@pytest.mark.parametrize("change", CHANGES)
def test_every_way_to_read_a_changed_file_names_it(change, path):
    weight = lazy.load(path)["weight"]
    pending, view = weight * 2, weight[:2].T.realize()
    change(path)
    for read in [
        *(lazy.Tensor.numpy, lazy.Tensor.tolist, np.asarray, str, repr, pickle.dumps),
        *(np.from_dlpack, lazy.copy, lazy.unique_values),
        lambda _: pending.realize(),
        lambda x: x[0, 0].item(),
        lambda x: lazy.save(path.with_stem("copy"), {"x": x}),
        lambda x: nn.Linear(SIDE, SIDE, bias=False).load_state_dict({"weight": x}),
    ]:
        with raises_changed():
            read(weight)
    try:  # It is a copy on some devices.
        assert view.tolist() == [[1, 1]] * SIDE
    except ValueError as error:
        assert "best.safetensors has changed" in str(error)


def test_work_that_has_run_before_and_replays_notice_too(path, device):
    weight, x = lazy.load(path)["weight"], lazy.ones(SIDE, dtype=lazy.float32).realize()
    uses = [lambda x: (weight * x).sum(), lazy.jit(lambda x: (weight + x).sum() - SIDE**2)]
    for use in uses * 3:
        assert use(x).item() == SIDE**2
    truncate(path)
    for use in uses:
        with raises_changed():
            use(x).item()
    assert (x + 1).sum().item() == 2 * SIDE


def test_a_view_that_numpy_made_of_the_file_notices(path):
    with lazy.use_device("numpy"):
        turned = lazy.load(path)["weight"].T.realize()
    copy_over(path)
    with raises_changed():
        turned.tolist()


@pytest.mark.parametrize(
    "change",
    [
        os.remove,
        lambda path: copy_over(path, os.replace),
        lambda path: path.chmod(0o400),
        lambda path: os.link(path, path.with_stem("link")),
    ],
)
def test_what_leaves_its_contents_alone_is_no_change(change, path):
    weight = lazy.load(path)["weight"]
    change(path)
    assert weight.sum().item() == SIDE**2


def test_a_read_only_memmap_is_watched_from_when_it_becomes_a_tensor(tmp_path):
    np.save(path := tmp_path / "x.npy", filled(1))
    mapped = np.load(path, mmap_mode="r")
    before = lazy.asarray(mapped[10:])
    np.save(path, filled(2))
    assert lazy.asarray(mapped[10:]).max().item() == 2
    with raises_changed("x.npy"):
        before.max().item()
    truncate(path)
    with raises_changed("x.npy"):
        lazy.asarray(mapped, lazy.float64)


CUT_SHORT_IN_A_RUN = """
import os, sys, numpy as np, lazy
from lazy.scheduler.runtime.executable import Executable
path, run = sys.argv[1], Executable.run
def cut_short_and_run(*arguments):
    os.truncate(path, 0)
    return run(*arguments)
Executable.run = cut_short_and_run
for device in ("numpy", "cpu"):
    np.save(path, np.ones(4_000_000, np.float32))
    mapped = np.load(path, mmap_mode="r")
    for x in (lazy.asarray(mapped), None):
        x = lazy.load(path) if x is None else x
        try:
            with lazy.use_device(device):
                print((x * x).sum().item())
        except ValueError as error:
            print(error)
        np.save(path, np.full(4_000_000, 7, np.float32))
    assert mapped[-1] == 7
"""


def test_a_file_that_is_cut_short_while_kernels_read_it_raises(tmp_path):
    lines = python("-c", CUT_SHORT_IN_A_RUN, tmp_path / "x.npy").splitlines()
    assert len(lines) == 4 and all("x.npy has changed" in line for line in lines)


def test_a_bus_error_elsewhere_still_ends_the_process(path):
    script = """
import mmap, resource, sys, tempfile, lazy
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
file = tempfile.TemporaryFile()
file.truncate(9000)
pages = mmap.mmap(file.fileno(), 0)
file.truncate(0)
lazy.load(sys.argv[1])["weight"]._read(lambda _: pages[5000])
"""
    assert (
        subprocess.run([sys.executable, "-c", script, path], timeout=60).returncode
        == -signal.SIGBUS
    )


def step_on(path):
    """A model, its weights before, and its optimizer with a pending step that reads the file."""
    model = nn.Linear(SIDE, SIDE, bias=False)
    optimizer, before = optim.SGD(model.parameters(), lr=0.1), model.weight.numpy()
    (model(lazy.load(path)["weight"]) ** 2).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return model, before, optimizer


def test_a_pending_step_on_a_changed_file_is_undone(path, cpu):
    model, before, optimizer = step_on(path)
    truncate(path)
    with raises_changed():
        model.weight.numpy()
    np.testing.assert_array_equal(model.weight.numpy(), before)
    model.weight.sum().backward()
    optimizer.step()
    np.testing.assert_allclose(model.weight.numpy(), before - 0.1, atol=1e-6)


def test_weights_that_were_overwritten_from_a_changing_file_raise_until_they_are_loaded_again(
    path, cpu, monkeypatch
):
    model, before, _ = step_on(path)
    run = Executable.run
    with monkeypatch.context() as patch, raises_changed():
        patch.setattr(Executable, "run", lambda *a: (overwrite_one_byte(path), run(*a))[1])
        model.weight.numpy()
    with raises_changed():
        model.weight.sum().item()
    model.load_state_dict({"weight": before})
    np.testing.assert_allclose((model.weight * 2).numpy(), before * 2)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x.astype(lazy.float64),
        lambda x: lazy.concat([x[:100], x[100:]]),
    ],
    ids=["as it is", "transposed", "cast", "joined"],
)
def test_a_module_owns_what_it_loads(prepare, path):
    model = nn.Linear(SIDE, SIDE, bias=False)
    model.load_state_dict({"weight": prepare(lazy.load(path)["weight"])})
    truncate(path)
    np.testing.assert_array_equal(model.weight.numpy(), filled(1))


def test_a_module_copies_only_the_small_part_that_it_takes(path, host_device):
    model, before = nn.Linear(SIDE, 1, bias=False), held_bytes()
    model.load_state_dict({"weight": lazy.load(path)["weight"][:1]})
    assert held_bytes() < before + filled(1).nbytes / 10
    truncate(path)
    assert model.weight.sum().item() == SIDE


def test_a_module_owns_an_array_that_was_only_lent():
    model, lent = nn.Linear(SIDE, SIDE, bias=False), filled(1)
    model.load_state_dict({"weight": lazy.from_dlpack(lent)})
    lent[...] = 2
    np.testing.assert_array_equal(model.weight.numpy(), filled(1))


def test_an_optimizer_owns_what_it_loads(path):
    weight = nn.Parameter(filled(0))
    optimizer = optim.SGD([weight], lr=1, momentum=0.5)
    state = {0: {"momentum_buffer": lazy.load(path)["weight"]}}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    truncate(path)
    weight.sum().backward()
    optimizer.step()
    np.testing.assert_array_equal(weight.numpy(), filled(-1.5))


def test_a_model_that_does_not_fit_the_budget_stays_in_its_file(path, cpu):
    budget, model = held_bytes() + filled(1).nbytes // 2, nn.Linear(SIDE, SIDE, bias=False)
    with lazy.memory_budget(budget):
        model.load_state_dict(lazy.load(path))
        assert model.weight.sum().item() == SIDE**2
        assert held_bytes() <= budget
    copy_over(path)
    with raises_changed():
        model.weight.numpy()


def test_a_module_owns_what_fits_only_in_the_place_of_its_old_weights(path, cpu):
    model = nn.Linear(SIDE, SIDE, bias=False)
    model.weight.realize()
    with lazy.memory_budget(held_bytes() + filled(1).nbytes // 2):
        model.load_state_dict(lazy.load(path))
    truncate(path)
    assert model.weight.sum().item() == SIDE**2


def test_a_checkpoint_that_does_not_fit_the_budget_stays_in_its_file(path, cpu):
    lazy.save_checkpoint(path, model={"weight": lazy.asarray(filled(1))})
    budget, model = held_bytes() + filled(1).nbytes // 2, nn.Linear(SIDE, SIDE, bias=False)
    with lazy.memory_budget(budget):
        lazy.load_checkpoint(path, model=model)
        assert held_bytes() <= budget
        assert model.weight.sum().item() == SIDE**2


def test_a_later_budget_goes_back_to_the_file_only_if_that_helps_and_it_is_unchanged(path, cpu):
    budget = held_bytes() + filled(1).nbytes // 2
    first, second = (nn.Linear(SIDE, SIDE, bias=False) for _ in range(2))
    first.load_state_dict(lazy.load(path))
    with lazy.memory_budget(budget):
        assert first.weight.sum().item() == SIDE**2
        assert held_bytes() <= budget
    second.load_state_dict(lazy.load(path))
    with lazy.memory_budget(budget), pytest.raises(lazy.BudgetError) as refusal:
        (lazy.arange(10**6) * 2).realize()
    assert refusal.value.minimum_bytes < budget + 8 * 10**6
    copy_over(path)
    with lazy.memory_budget(budget), pytest.raises(lazy.BudgetError):
        second.weight.sum().item()
    assert second.weight.sum().item() == SIDE**2


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x.T, lambda x: x[3:, ::-2].ravel()])
def test_a_copy_of_any_part_outlives_the_file(part, order, tmp_path, host_device):
    array = np.arange(SIDE * 7.0).reshape((SIDE, 7), order=order)
    np.save(path := tmp_path / "x.npy", array)
    kept = lazy.copy(part(lazy.load(path)))
    truncate(path)
    np.testing.assert_array_equal(kept.numpy(), part(array))


def test_a_copy_of_part_of_a_lent_array_does_not_see_later_writes():
    array = np.arange(6.0)
    kept = lazy.copy(lazy.asarray(array, copy=False)[4:])
    array[:] = 0
    assert kept.tolist() == [4, 5]
