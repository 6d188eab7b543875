import numpy as np
import pytest

import lazy
from lazy import nn
from tests.pytorch import torch

OPTIMIZERS = {"SGD": {"lr": 0.1}, "Adagrad": {"lr": 0.1}, "SparseAdam": {"lr": 0.1}}


def tables(kind, rows, width, **options):
    theirs = getattr(torch.nn, kind)(rows, width, dtype=torch.float64, **options)
    ours = getattr(nn, kind)(rows, width, dtype=lazy.float64, **options)
    ours.load_state_dict({"weight": theirs.weight.detach().numpy()})
    return ours, theirs


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("habit", ["plain", "small table", "accumulating", "reading", "zeros"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_agree_with_pytorch(cpu, name, habit):
    rng, rows = np.random.default_rng(0), 12 if habit == "small table" else 900
    models = tables("Embedding", rows, 5, padding_idx=2, sparse=True)
    for module, model in zip((lazy, torch), models, strict=True):
        optimizer = getattr(module.optim, name)(model.parameters(), **OPTIMIZERS[name])
        rng = np.random.default_rng(0)
        for _ in range(4):
            optimizer.zero_grad(set_to_none=habit != "zeros")
            for _ in range(2 if habit == "accumulating" else 1):
                first, second = (module.asarray(rng.integers(0, 12, n)) for n in ((3, 4), 4))
                # Some rows are looked up and get a gradient of zero. Their moments still decay.
                weights = module.asarray(rng.integers(0, 2, (4, 1)).astype(float))
                ((model(first) * model(second) * weights) ** 2).sum().backward()
            if habit == "reading" and module is lazy:
                model.weight.grad.realize()
            optimizer.step()
    np.testing.assert_allclose(models[0].weight.numpy(), models[1].weight.detach(), atol=1e-12)


@pytest.mark.parametrize("habit", ["clears first", "clears last", "reads first", "adds up", "jit"])
@pytest.mark.parametrize("name", ["SGD", "SparseAdam"])
def test_a_step_neither_copies_the_table_nor_stores_its_gradient(cpu, name, habit):
    table = nn.Embedding(100_000, 16, sparse=name != "SGD", dtype=lazy.float32)
    head = nn.Linear(16, 3, dtype=lazy.float32)
    optimizer = getattr(lazy.optim, name)([*table.parameters(), *head.parameters()])
    batches = np.random.default_rng(1).integers(0, 100_000, (6, 2, 64))

    def step(batch):
        if habit not in ("clears last", "jit"):
            optimizer.zero_grad()
        for part in batch if habit == "adds up" else [batch]:
            loss = (head(table(part)) ** 2).sum()
            if habit == "reads first":
                loss.item()
            loss.backward()
        optimizer.step()
        if habit in ("clears last", "jit"):
            optimizer.zero_grad()
        return loss.detach()

    step = lazy.jit(step) if habit == "jit" else step
    for batch in batches[:3]:
        step(batch).item()
    lazy.realize(table.weight)
    held = table.weight.nbytes * (1 if name == "SGD" else 3)
    with lazy.profile() as profile:
        for batch in batches[3:]:
            step(batch).item()
        lazy.realize(table.weight)
    assert held <= profile.peak_bytes < held + table.weight.nbytes // 4


def test_halves_are_stepped_from_their_master_rows(device):
    table = nn.Embedding(2000, 4, dtype=lazy.float16)
    with lazy.no_grad():
        table.weight[...] = 1
    optimizer = lazy.optim.SGD(table.parameters(), lr=1e-4)
    for _ in range(4):
        table(np.array([7, 3, 7], np.int32)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    expected = np.ones((2000, 4))
    expected[7], expected[3] = 1 - 8e-4, 1 - 4e-4  # Each step alone would be rounded away.
    np.testing.assert_array_equal(table.weight.numpy(), expected.astype(np.float16))


def test_a_bad_index_undoes_the_step(host_device):
    table = nn.Embedding(5000, 4, sparse=True)
    optimizer, before = lazy.optim.SparseAdam(table.parameters()), table.weight.numpy()
    loss = table([1, 5000]).sum()
    loss.backward()
    optimizer.step()
    with pytest.raises(IndexError, match="5000"):
        loss.item()
    np.testing.assert_array_equal(table.weight.numpy(), before)
    assert table.weight.grad is None


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_agree_with_pytorch(cpu, mode):
    rng = np.random.default_rng(2)
    for turn in range(6):
        options = {"padding_idx": 3 if turn % 2 else None, "include_last_offset": turn == 2}
        ours, theirs = tables("EmbeddingBag", 7, 19, mode=mode, **options)
        given = [rng.integers(0, 7, 20), np.array([0, 0, 1, 9, 9, 20])]
        given = [rng.integers(0, 7, (4, 3)), None] if turn > 3 else given
        given.append(rng.normal(size=given[0].shape) if mode == "sum" and turn % 3 else None)
        found = ours(*given)
        expected = theirs(*(x if x is None else torch.asarray(x) for x in given))
        for bags in found, expected:
            (bags**2).sum().backward()
        np.testing.assert_allclose(found.numpy(), expected.detach())
        np.testing.assert_allclose(ours.weight.grad.numpy(), theirs.weight.grad, atol=1e-12)


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 4]])
def test_bad_offsets_raise(host_device, offsets):
    with pytest.raises(IndexError, match="offsets must start at 0"):
        nn.EmbeddingBag(5, 2)([1, 2, 3], offsets).numpy()
