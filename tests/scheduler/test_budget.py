"""A memory budget holds, changes no answer beyond rounding, or is refused before anything runs."""

import functools
import gc
import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lazy
from examples import train_gpt
from lazy.devices.host import HostMemory
from lazy.devices.system_memory import affordable_threads, available_bytes
from lazy.devices.usage import Usage
from lazy.nn import functional as F
from lazy.scheduler.memory.budget import parse_size
from tests.budgets import held_bytes, minimum_for, on_gpus, realize_within
from tests.oracles import WIDE, assert_close, assert_same, normal, this_line
from tests.random_programs import Program

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("150MB", 150e6),
        (" 150 mb", 150e6),
        ("1.5 GiB", 1.5 * 2**30),
        ("2g", 2**31),
        ("1e9", 1e9),
        ("4_096 bytes", 4096),
        (1e9, 1e9),
        (np.int64(7), 7),
    ],
)
def test_sizes_are_read_as_people_type_them(text, nbytes):
    assert parse_size(text) == nbytes


@pytest.mark.parametrize(
    "bad", ["", "MB", "1,5 GB", "-1MB", "10 Mbit", 0, float("inf"), None, True]
)
def test_anything_else_names_the_accepted_forms(bad):
    with pytest.raises(ValueError, match=r"1\.5 GiB"), lazy.memory_budget(bad):
        pass


def mlp_with_skips(x, weights):
    skips = []
    for weight in weights[:3]:
        skips.append(x := F.gelu(x @ weight))
    for weight in weights[3:]:
        x = F.dropout(lazy.tanh(x @ weight), 0.2) + skips.pop()
    return (x * x).mean()


def with_batch_norm(x, weights):
    for weight in weights:
        x = x @ weight
        x = lazy.tanh((x - x.mean(0)) / lazy.sqrt(x.var(0) + 1e-5))
    return (x[:, 0] * x[:, 1]).mean()


def recurrence(x, weights):
    state = lazy.zeros((len(x) // 10, x.shape[1]), "float32")
    for step in range(10):
        state = lazy.tanh(state @ weights[0] + x[step::10][: len(state)] @ weights[1])
    return state.var()


def self_attention(x, weights):
    q, k, v = (x @ weight for weight in weights[:3])
    return lazy.tanh(F.scaled_dot_product_attention(q, k, v, dropout_p=0.1, is_causal=True)).var()


def embedding_and_logits(x, weights):
    tokens = np.arange(len(x)) * 7 % 48
    hidden = lazy.tanh(F.embedding(tokens, weights[0]) @ weights[1] + x)
    return F.cross_entropy(hidden @ lazy.concat(weights, 1), tokens * 5)


MODELS = [mlp_with_skips, with_batch_norm, recurrence, self_attention, embedding_and_logits]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("rows", [1200, 1009])
def test_every_budget_above_the_minimum_holds(model, rows):
    x = lazy.asarray(normal(rows, 48))
    weights = [lazy.asarray(normal(48, 48, seed=seed) / 7) for seed in range(6)]

    def step():
        lazy.random.seed(0)
        loss, gradients = lazy.value_and_grad(lambda each: model(x, each))(weights)
        return loss, lazy.stack(gradients)

    plain, least = lazy.explain(step()).peak_bytes, minimum_for(step())
    expected = [each.numpy() for each in step()]
    assert least - held_bytes() < 0.8 * plain
    for share in (0, 0.15, 0.5):
        results = step()
        realize_within(int(least + share * plain), results)
        for result, wanted in zip(results, expected, strict=True):
            assert_close(result, wanted, 1e-4)
        del results, result


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_random_programs_are_exact_under_random_budgets(seed):
    with lazy.use_device("cpu"):
        program = Program(source := random.Random(seed))
        array, tensor = program.values[-1]
        total = (tensor == tensor).sum() + (tensor > 0).sum()
        budget = int(minimum_for(total) * source.choice([1, 1, 1.1, 1.5]))
        with lazy.memory_budget(budget), np.errstate(invalid="ignore"):
            assert total.item() == (array == array).sum() + (array > 0).sum()
        assert Usage.peak <= budget + on_gpus()


def test_plain_attention_runs_in_blocks_of_queries():
    arrays = [normal(2048, 32, seed=seed) for seed in range(3)]

    def gradients():
        return lazy.grad(lambda q, k, v: lazy.sin(F.softmax(q @ k.T / 6) @ v).sum(), (0, 1, 2))(
            *arrays
        )

    expected = lazy.stack(gradients()).numpy()
    plan = realize_within(held_bytes() + 4_000_000, results := gradients())
    assert "blocks" in str(plan)
    assert_close(lazy.stack(results), expected)


def test_dropout_keeps_its_bits_under_the_tightest_budget():
    x, weight = lazy.ones((4000, 64), "float32", requires_grad=True), lazy.eye(64, dtype="float32")
    y = F.dropout(x @ weight, 0.5) @ weight
    y.sum().backward()
    sums = [y.sum(1), x.grad.sum(1)]
    plan = realize_within(minimum_for(sums), sums)
    assert max(kernel.launches for kernel in plan.kernels) > 1
    assert_same(sums[0], sums[1].numpy())
    assert_same(sums[0], y.numpy().sum(1))


def test_the_gradient_of_dropout_is_its_output_under_the_tightest_budget(device):
    x = lazy.asarray(np.ones(WIDE, np.float32), requires_grad=True)
    y = F.dropout(x, 0.5)
    y.sum().backward()
    for each in (y, x.grad):  # Apart, so that the mask is drawn twice.
        with lazy.memory_budget(minimum_for(each)):
            each.realize()
    assert_same(x.grad, y.numpy())
    assert np.unique(y.numpy()).tolist() == [0, 2]


def test_a_memory_map_larger_than_the_budget_streams_through(tmp_path):
    data = normal(200_003, 40) + np.arange(40, dtype=np.float32)
    np.save(tmp_path / "large.npy", data)
    x = lazy.asarray(np.load(tmp_path / "large.npy", mmap_mode="r"))
    realize_within(held_bytes() + 100_000, results := [x.mean(0), x.var(0)])
    assert_close(results[0], data.mean(0, np.float64))
    assert_close(results[1], data.var(0, np.float64))


class Training:
    def __init__(self):
        lazy.random.seed(0)
        self.model = train_gpt.GPT(context=64, width=32, heads=2, layers=2, dropout=0.1)
        self.optimizer = lazy.optim.AdamW(self.model.parameters(), lr=0.01)
        self.windows = np.random.default_rng(0).integers(0, 20, (6, 65))

    def step(self):
        loss = train_gpt.loss_on(self.model, self.windows)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def test_training_under_the_minimum_budget_has_the_same_losses_and_flat_memory():
    plain = Training()
    expected = [plain.step() for _ in range(5)]
    del plain
    gc.collect()
    with pytest.raises(lazy.BudgetError) as refusal, lazy.memory_budget("1kB"):
        Training().step()
    budget = refusal.value.minimum_bytes
    del refusal
    gc.collect()
    training, held = Training(), set()
    with lazy.memory_budget(budget):
        for wanted in expected:
            assert training.step() == pytest.approx(wanted, abs=1e-4)
            assert Usage.peak <= budget + on_gpus()
            held.add(Usage.live)
    assert len(held) == 1


def test_a_refusal_runs_nothing_and_leaves_everything_as_it_was():
    clean, refused = Training(), Training()
    clean.step(), refused.step()
    before = [each.numpy() for each in refused.model.parameters()]
    refusal = pytest.raises(lazy.BudgetError, match="Most of it is")
    with lazy.profile() as profile, refusal, lazy.memory_budget("1kB"):
        refused.step()
    assert profile.launches == 0
    for parameter, value in zip(refused.model.parameters(), before, strict=True):
        assert_same(parameter, value)
    assert {state["step"] for state in refused.optimizer.state.values()} == {1}
    with lazy.memory_budget("1GB"):
        assert refused.step() == pytest.approx(clean.step(), abs=0.1)


def test_the_error_names_the_largest_buffers_and_their_lines():
    with lazy.memory_budget("1MB"):
        y, line = lazy.exp(lazy.arange(3e6, dtype="float32")), this_line()
    with pytest.raises(MemoryError, match=r"12\.0 MB  float32\[3000000\]") as refusal:
        y.numpy()  # Under the budget that it was built with.
    assert line in str(refusal.value) and "Most of it is the results" in str(refusal.value)
    copied = pickle.loads(pickle.dumps(refusal.value))
    realize_within(copied.minimum_bytes, y)


def test_the_environment_sets_a_budget(monkeypatch):
    monkeypatch.setenv("LAZY_MEMORY_BUDGET", "1kB")
    with pytest.raises(lazy.BudgetError):
        (lazy.ones(1000, "float32") * 2).realize()
    monkeypatch.setenv("LAZY_MEMORY_BUDGET", "plenty")
    with pytest.raises(ValueError, match="LAZY_MEMORY_BUDGET"):
        (lazy.ones(1000, "float32") * 2).realize()


def test_a_bad_index_inside_a_loop_is_still_reported():
    table = lazy.asarray(normal(50, 64))
    total = (lazy.tanh(table[np.arange(5000) // 99] @ table.T) @ table).sum()
    with pytest.raises(IndexError, match="index 50"), lazy.memory_budget(minimum_for(total)):
        total.item()


def test_work_that_cannot_be_tiled_is_recomputed():
    x, weight = lazy.asarray(normal(300, 300) / 17), lazy.asarray(normal(300, 300, seed=1) / 17)

    def loss(weight):
        y = x
        for _ in range(16):
            y = lazy.tanh(y.T @ y + y @ weight)  # Mixes rows and columns alike.
        return y.sum()

    plain = lazy.explain(lazy.grad(loss)(weight)).peak_bytes
    expected = lazy.grad(loss)(weight).numpy()
    plan = realize_within(held_bytes() + plain * 6 // 10, gradient := lazy.grad(loss)(weight))
    assert any(kernel.is_repeat for kernel in plan.kernels)
    assert_close(gradient, expected, 1e-4)


def test_with_no_budget_the_limit_is_the_memory_that_there_is(monkeypatch):
    monkeypatch.setattr(HostMemory, "obtainable_bytes", lambda _: 30_000_000)
    x = lazy.asarray(normal(5000, 8))
    with lazy.profile() as profile:
        total = (x @ x.T).max().item()
    assert total == pytest.approx((normal(5000, 8) ** 2).sum(1).max())
    assert profile.peak_bytes < 30_000_000
    with pytest.raises(lazy.BudgetError, match="available"):
        (x @ x.T).realize()


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/a/b", "a", ["memory.max", "memory.current", "inactive_file"]),
        (
            "4:memory:/a",
            "memory",
            ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
        ),
    ],
)
def test_a_containers_limit_counts(membership, folder, files, tmp_path, monkeypatch):
    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    monkeypatch.setattr("psutil.virtual_memory", (tmp_path / "proc/meminfo").read_text)
    assert available_bytes(tmp_path) is None
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=8192))
    write("proc/self/cgroup", f"3:cpu:/\n{membership}\n")
    write("sys/fs/cgroup/a/b/memory.max", "max\n")
    assert available_bytes(tmp_path) == 8192
    write(f"sys/fs/cgroup/{folder}/{files[0]}", "5000\n")
    write(f"sys/fs/cgroup/{folder}/{files[1]}", "3000\n")
    write(f"sys/fs/cgroup/{folder}/memory.stat", f"{files[2]} 500\n")
    assert available_bytes(tmp_path) == 2500
    (tmp_path / "proc/self/status").write_text("Groups:\nVmSize: 5 kB\nVmData: 1 kB\n")
    for space, data, room in [(7120, "unlimited", 2000), (7120, 2024, 1000), (10, 2024, 0)]:
        limits = f"Max data size  {data}  9999  bytes\nMax address space  {space}  9999  bytes\n"
        (tmp_path / "proc/self/limits").write_text(limits)
        assert available_bytes(tmp_path) == room
    (tmp_path / "proc/self/limits").write_text(f"Max address space {2 * 10**9} unlimited bytes")
    assert [affordable_threads(wanted, tmp_path) for wanted in (2, 16)] == [2, 3]


@pytest.mark.parametrize("place", [0, 1])
def test_a_loop_may_read_an_empty_input(place):
    """As the first step of decoding does, whose cache of keys is empty."""
    x = normal(512, 16) / 4
    pieces = [lazy.asarray(x)]
    pieces.insert(place, lazy.asarray(x[:0]))
    output = F.softmax(lazy.concat(pieces) @ x.T) @ x
    plan = realize_within(minimum_for(output), output)
    assert max(kernel.launches for kernel in plan.kernels) > 1
    weights = np.exp(x.astype(np.float64) @ x.T)
    assert_close(output, weights / weights.sum(1, keepdims=True) @ x, 1e-5)


def test_a_scatter_add_in_blocks_keeps_its_base():
    x, weight, base = normal(20_000, 16), normal(16, 64), 1000 + normal(10, 64)
    rows = np.arange(20_000) % 10
    total = lazy.scatter_add(base, rows, lazy.tanh(lazy.asarray(x) @ weight))
    assert "blocks" in str(realize_within(minimum_for(total), total))
    np.add.at(base, rows, np.tanh(x @ weight))
    assert_close(total, base)


def test_accumulated_gradients_are_all_tiled():
    model = lazy.nn.Sequential(lazy.nn.Linear(32, 256), lazy.nn.GELU(), lazy.nn.Linear(256, 10))
    lazy.realize(model.parameters())
    for seed in range(3):
        F.cross_entropy(model(normal(2000, 32, seed=seed)), np.arange(2000) % 10).backward()
    assert (
        minimum_for([each.grad for each in model.parameters()]) - held_bytes() < 2000 * 256 * 4 // 2
    )


def test_a_loop_that_fills_a_large_result_takes_blocks_as_large_as_fit():
    x, wide, narrow = normal(100_000, 8), normal(8, 128), normal(128, 8)
    y = (lazy.asarray(x) @ wide).cumsum(1) @ narrow  # No chain takes a running sum.
    plan = realize_within(held_bytes() + y.nbytes + 3_000_000, y)
    assert 1 < max(kernel.launches for kernel in plan.kernels) < 100
    assert_close(y, (x @ wide).cumsum(1) @ narrow)


def test_with_no_budget_what_the_pool_would_not_keep_runs_in_blocks(monkeypatch):
    monkeypatch.setattr("lazy.devices.pool.MOST_POOLED_BYTES", 16 << 20)
    q, v = normal(3001, 8), normal(3001, 8, seed=1)
    output = lazy.cumsum(F.softmax(lazy.asarray(q) @ q.T), axis=1) @ v  # No chain takes a cumsum.
    assert lazy.explain(output).peak_bytes < 6 << 20
    weights = np.exp((q @ q.T).astype(np.float64))
    assert_close(output, np.cumsum(weights / weights.sum(1, keepdims=True), 1) @ v, 1e-4)


def test_with_no_budget_a_large_batch_runs_in_blocks_if_that_is_free(monkeypatch):
    monkeypatch.setattr("lazy.scheduler.memory.plans._BLOCK_BYTES", 20 << 20)
    x, weights = normal(12_001, 256), [normal(256, 256, seed=seed) / 16 for seed in range(5)]

    def loss(weights):
        return functools.reduce(lambda y, each: lazy.tanh(y @ each), weights, x).mean()

    gradients = lazy.stack(lazy.grad(loss)(list(map(lazy.asarray, weights))))
    assert lazy.explain(gradients).peak_bytes < 3 * x.nbytes
    with lazy.use_device("numpy"):
        assert_close(gradients, lazy.stack(lazy.grad(loss)(weights)).numpy(), 1e-4)


def test_a_gather_and_its_gradient_are_tiled_along_the_axes_that_they_count_through():
    x, weight = normal(301, 8, 16), normal(16, 200) / 4
    places = np.random.default_rng(0).integers(0, 200, (301, 8, 3))

    def loss(weight):
        return lazy.sin(lazy.take_along_axis(x @ weight, places, axis=2)).sum()

    gradient = lazy.grad(loss)(lazy.asarray(weight))
    realize_within(held_bytes() + 301 * 8 * 200 * 4 // 3, gradient)
    picked = np.take_along_axis(x.astype(np.float64) @ weight, places, 2)
    expected = np.zeros((200, 16))
    np.add.at(expected, places, np.cos(picked)[..., None] * x[:, :, None])
    assert_close(gradient, expected.T, 1e-4)


def test_gradients_that_do_not_fit_together_are_folded_into_their_moments_in_turn():
    def losses(budget):
        lazy.random.seed(0)
        layers = [each for _ in range(9) for each in (lazy.nn.Linear(96, 96), lazy.nn.Tanh())]
        model, x = lazy.nn.Sequential(*layers), normal(4000, 96)
        optimizer, found = lazy.optim.Adam(model.parameters(), lr=0.01), []
        weights = sum(each.nbytes for each in model.parameters())
        for step in range(4):
            loss = ((model(x) - x) ** 2).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if budget and step:
                realize_within(held_bytes() + int(budget * weights), loss)
            found.append(loss.item())
        return found

    assert losses(1.02) == pytest.approx(losses(None), rel=1e-5)


def test_a_block_computes_a_wide_layer_again_where_a_batch_norm_needs_all_of_it():
    x, weights = normal(2000, 8), [normal(8, 256) / 3, normal(256, 8) / 16, normal(8, 8) / 3]

    def gradients():
        found = lazy.grad(lambda each: with_batch_norm(x, each))(list(map(lazy.asarray, weights)))
        return lazy.concat([each.flatten() for each in found])

    with lazy.use_device("numpy"):
        expected = gradients().numpy()
    realize_within(held_bytes() + 2000 * 256 * 4 // 2, found := gradients())
    assert_close(found, expected, 1e-4)
