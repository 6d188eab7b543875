"""Stopping and resuming a training run."""

import gc
import json
import math

import numpy as np
import pytest

import lazy
from lazy import nn, optim
from lazy.nn import functional as F
from tests.budgets import held_bytes


@pytest.fixture(params=["run.safetensors", "run.npz"])
def path(request, tmp_path):
    return tmp_path / request.param


def new_run(seed, width=96):
    lazy.random.seed(seed)
    layers = [nn.Linear(40, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(0.2)]
    model = nn.Sequential(*layers, nn.Linear(width, 7), nn.BatchNorm1d(7))
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    return {"model": model, "optimizer": optimizer, "schedule": schedule}, np.random.default_rng(
        seed
    )


def losses_of(steps, parts, batches, rows):
    losses = []
    for _ in range(steps):
        x = batches.standard_normal((rows, 40), np.float32)
        loss = F.cross_entropy(parts["model"](x), x[:, :7].argmax(1))
        loss.backward()
        parts["optimizer"].step()
        parts["optimizer"].zero_grad()
        parts["schedule"].step()
        losses.append(loss.item())
    return losses


def assert_resumes_bit_for_bit(path, rows):
    unbroken = losses_of(7, *new_run(0), rows)
    gc.collect()
    parts, batches = new_run(0)
    first = losses_of(3, parts, batches, rows)
    lazy.save_checkpoint(path, **parts, batches=batches, step=3)
    parts, batches = new_run(1)
    gc.collect()
    assert lazy.load_checkpoint(path, **parts, batches=batches) == {"step": 3}
    assert first + losses_of(4, parts, batches, rows) == unbroken


def test_resuming_gives_the_same_losses_bit_for_bit(host_device, tmp_path):
    assert_resumes_bit_for_bit(tmp_path / "run.safetensors", rows=50)


def test_resuming_under_a_budget_gives_the_same_losses_bit_for_bit(path, cpu):
    with lazy.profile() as plain:
        losses_of(1, *new_run(0), rows=700)
    gc.collect()
    with lazy.memory_budget(held_bytes() + int(0.6 * plain.peak_bytes)):
        assert_resumes_bit_for_bit(path, rows=700)


def test_plain_data_comes_back_as_it_was(path):
    plain = {"a.b": (1, [2**100, None]), "a": {"b": -math.inf, 0: True, (1, "é"): 0.1}, "dict": "x"}
    arrays = {"0": lazy.arange(2), 0: np.float16([3]), "count": np.int64(4)}
    lazy.save_checkpoint(path, plain=plain, arrays=arrays, path="a part like any other")
    loaded = lazy.load_checkpoint(path)
    assert repr(loaded["plain"]) == repr(plain)
    assert [type(each) for each in loaded["arrays"].values()] == [lazy.Tensor, np.ndarray, int]
    assert [loaded["arrays"][key].tolist() for key in ("0", 0)] == [[0, 1], [3]]


def test_what_would_need_pickle_is_refused_by_name(path):
    with pytest.raises(TypeError, match=r"'notes\.when\.0', a set"):
        lazy.save_checkpoint(path, notes={"when": [set()]})
    assert not path.exists()


def rewritten(path, change):
    tensors = lazy.load(path)
    manifest = json.loads(tensors["lazy.checkpoint"].numpy().tobytes())
    change(tensors, manifest)
    if "lazy.checkpoint" in tensors:
        tensors["lazy.checkpoint"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    lazy.save(path, tensors)


MOMENT = "optimizer.state.1.exp_avg"


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("version 2, and this release reads 1", lambda _, manifest: manifest.update(version=2)),
        ("no part 'schedule'", lambda _, manifest: manifest["parts"].pop("schedule")),
        ("only tensors", lambda tensors, _: tensors.pop("lazy.checkpoint")),
        (f"missing '{MOMENT}'", lambda tensors, _: tensors.pop(MOMENT)),
        (r"'optimizer'.*1\.exp_avg.* shape \(2,\)", lambda t, _: t.update({MOMENT: np.ones(2)})),
        (r"'model'.*missing.*0\.weight", lambda _, m: m["parts"]["model"]["dict"].pop(0)),
        (r"'model'.*unexpected.*odd", lambda _, m: m["parts"]["model"]["dict"].append(["odd", 1])),
        ("'batches'", lambda _, manifest: manifest["parts"].update(batches=1)),
    ],
)
@lazy.use_device("numpy")
def test_a_checkpoint_that_does_not_fit_is_named_and_changes_nothing(message, change, tmp_path):
    parts, batches = new_run(0)
    losses_of(1, parts, batches, rows=8)
    lazy.save_checkpoint(path := tmp_path / "run.safetensors", **parts, batches=batches)
    rewritten(path, change)
    expected = losses_of(4, *new_run(1), rows=8)

    parts, batches = new_run(1)
    first = losses_of(2, parts, batches, rows=8)
    with pytest.raises(ValueError, match=rf"run\.safetensors: .*{message}"):
        lazy.load_checkpoint(path, **parts, batches=batches)
    assert first + losses_of(2, parts, batches, rows=8) == expected


def test_plain_data_cannot_be_restored_in_place(path):
    with pytest.raises(TypeError, match="step cannot be restored in place"):
        lazy.load_checkpoint(path, step=0)


def test_a_weak_tensor_is_still_weak_when_a_run_resumes(path):
    table = lazy.arange(5) / 7
    lazy.save_checkpoint(path, tables=[table, table.astype(float)], noise=lazy.ones(5, "f4"))
    rest = lazy.load_checkpoint(path)
    assert [(each * rest["noise"]).dtype for each in rest["tables"]] == ["f4", "f8"]
    assert rest["tables"][0].tolist() == table.tolist()
