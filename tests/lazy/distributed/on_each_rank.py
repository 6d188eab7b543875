"""Checks that every rank runs, in order. Each knows what the others hold; NumPy is the oracle."""

import gc
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest

import lazy
from lazy import distributed
from lazy.distributed.transfers import last_token
from lazy.distributed.world import world
from tests.oracles import assert_close, assert_same, normal

RANK, SIZE = distributed.rank(), distributed.size()


def everyones(*shape, dtype=np.float32, seed=0):
    return np.round(normal(SIZE, *shape, seed=seed) * 4).astype(dtype)


def check_values_of_every_dtype_and_size():
    kinds = [lazy.float32, lazy.float64, lazy.bfloat16, lazy.int8, lazy.int64]
    for dtype, length in [*((each, 5) for each in kinds), (lazy.float32, 0), (lazy.int32, 100_003)]:
        held = everyones(length, 2 * SIZE, dtype=dtype)
        x, total = lazy.asarray(held[RANK].T).T, held.astype(np.float64).sum(0).astype(dtype)
        assert_same(distributed.all_reduce(x), total)
        assert_same(distributed.all_gather(x, axis=-1), np.concatenate(held, -1))
        assert_same(distributed.reduce_scatter(x, axis=1), np.split(total, SIZE, 1)[RANK])
        assert_same(distributed.broadcast(x, root=SIZE - 1), held[-1])
    assert distributed.all_gather(RANK).tolist() == list(range(SIZE))
    assert distributed.all_reduce(True).item() == SIZE
    assert distributed.all_reduce(RANK, "mean").item() == (SIZE - 1) / 2
    assert distributed.all_reduce(np.float16(60000), "mean").item() == 60000


def check_long_arrays_travel_as_several_messages():
    with mock.patch("lazy.distributed.transfers.MOST_MESSAGE_BYTES", 100_000):
        check_values_of_every_dtype_and_size()


def check_other_reductions_keep_nans():
    held = everyones(6)
    held[-1, 0] = np.nan
    for op in ("max", "min", "prod"):
        assert_close(distributed.all_reduce(held[RANK], op), getattr(held, op)(0))


def check_gradients_are_those_of_the_sum_of_all_losses():
    held, whole = normal(SIZE, SIZE, 3), lambda x: x.reshape(-1, 3)
    for collective, on_one_process in [
        (distributed.all_reduce, lambda x, rank: x.sum(0)),
        (lambda x: distributed.all_reduce(x, "max"), lambda x, rank: x.max(0)),
        (distributed.all_gather, lambda x, rank: whole(x)),
        (lambda x: distributed.reduce_scatter(x, "mean"), lambda x, rank: x.mean(0)[rank]),
        (lambda x: distributed.broadcast(x, SIZE - 1), lambda x, rank: x[-1]),
    ]:

        def own(x, collective=collective):
            return lazy.sin(collective(x) * (RANK + 1)).sum()

        def joint(x, function=on_one_process):
            return sum(lazy.sin(function(x, rank) * (rank + 1)).sum() for rank in range(SIZE))

        for derived in (lazy.grad, lambda f: lazy.grad(lambda x: (lazy.grad(f)(x) ** 2).sum())):
            assert_close(derived(own)(held[RANK]), derived(joint)(held).numpy()[RANK], 1e-4)


def check_nothing_is_sent_until_asked_for_and_explain_shows_it():
    total = distributed.all_reduce(lazy.ones(1000, "float32") * RANK) + 1
    with lazy.profile() as profile:
        names = [kernel.name for kernel in lazy.explain(total).kernels]
    assert profile.launches == 0
    assert ("all_reduce" in names) == (SIZE > 1)
    assert total[0].item() == sum(range(SIZE)) + 1


def check_ranks_may_ask_for_different_values_in_any_order():
    generator = np.random.default_rng(RANK)
    for _ in range(5):
        sums = [distributed.all_reduce(lazy.full(n + 1, n)) * 2 for n in range(8)]
        for n in generator.permutation(8)[: generator.integers(5)]:
            assert sums[n].tolist() == [2 * n * SIZE] * (n + 1)


def check_a_result_that_was_only_on_the_way_is_not_sent_again():
    x = lazy.asarray([1.0, 2.0], "float32", requires_grad=True)
    loss = (distributed.all_reduce(x) ** 2).sum()
    if RANK == 0:
        assert loss.item() == 5 * SIZE**2
    loss.backward()
    assert x.grad.tolist() == [2 * SIZE**2, 4 * SIZE**2]


def check_a_budget_counts_a_collective_and_never_cuts_one_up():
    held = normal(SIZE, 1500, 16)
    x = lazy.asarray(held[RANK])
    gc.collect()
    if SIZE > 1:
        large = distributed.all_reduce(lazy.ones(1_000_000, "float32") * RANK).sum()
        with lazy.memory_budget("6MB"), pytest.raises(lazy.BudgetError):
            large.item()
        assert large.item() == 1_000_000 * sum(range(SIZE))
    found = lazy.tanh(x @ distributed.all_gather(x).T) @ distributed.all_gather(x)
    found = distributed.all_reduce(found)
    with lazy.use_device("cpu"), lazy.memory_budget("3MB" if RANK == 0 else "1GB"):
        found.realize()
    everything = held.reshape(-1, 16)
    assert_close(found, (np.tanh(held @ everything.T) @ everything).sum(0), 1e-4)


def check_a_transfer_goes_on_while_the_rank_does_something_else():
    if SIZE > 1:
        total = distributed.all_reduce(lazy.ones(2_000_000, "float32"))
        last_token.realize()  # Starts it, without waiting.
        deadline = time.monotonic() + 60
        while world.exchange._finished < world.exchange._started:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert total.min().item() == SIZE


def check_each_rank_draws_its_own_numbers_from_one_seed():
    lazy.random.seed(0)
    assert len(np.unique(distributed.all_gather(lazy.random.uniform(4)).numpy())) == 4 * SIZE


def check_shards_cover_a_batch():
    assert distributed.shard(list(range(7))) == np.array_split(range(7), SIZE)[RANK].tolist()


def check_misuse_is_named_and_leaves_the_ranks_in_step():
    with pytest.raises(ValueError, match="not 'median'"):
        distributed.all_reduce(1.0, "median")
    with pytest.raises(ValueError, match=f"no rank {SIZE}"):
        distributed.broadcast(1.0, SIZE)
    if SIZE > 1:
        with pytest.raises(ValueError, match="does not divide"):
            distributed.reduce_scatter(np.ones(SIZE + 1))
        with pytest.raises(TypeError, match="inside vmap"):
            lazy.vmap(distributed.all_reduce)(np.ones(2))
        weight = lazy.nn.Parameter(1.0)
        distributed.data_parallel(lazy.optim.SGD([weight]), samples=-1)
        with pytest.raises(ValueError, match="not negative"):
            (weight * 2).backward()
        optimizer = distributed.data_parallel(lazy.optim.SGD([weight]))
        optimizer.add_param_group({"params": lazy.nn.Parameter(1.0)})
        with pytest.raises(RuntimeError, match="call data_parallel on it again"):
            (weight * 2).backward()
    distributed.barrier()


def check_a_ranks_subprocess_is_alone():
    if RANK == 0:
        code = "from lazy import distributed; print(distributed.size())"
        assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1"


def check_the_last_collective_may_be_read_by_one_rank_only():
    total = distributed.all_reduce(1)
    if RANK == 0:
        print(f"{total.item()} ranks passed")


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
