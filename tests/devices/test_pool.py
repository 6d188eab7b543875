"""The counts of live memory, and the pools, under interrupts and signal handlers."""

import gc
import sys
import weakref

import numpy as np
import pytest

import lazy
from lazy.devices import pool
from lazy.devices.host import ArrayBuffer, PooledBuffer
from lazy.devices.host_pool import HostPool, main_pool
from lazy.devices.pool import new_lease
from lazy.devices.registry import HOST, device_named, memory_of, pools_within
from lazy.devices.shortage import release_pools
from lazy.devices.usage import Usage
from tests.signals import at_each_moment, interrupt

SMALL, LARGE = 1000, 256 << 10


def buffer_of(nbytes):
    return PooledBuffer(nbytes, lazy.uint8)


def churn():
    """Takes new blocks and used ones, and makes the pool drop some."""
    for _ in range(2):
        held = [buffer_of(nbytes) for nbytes in (SMALL, SMALL, LARGE, LARGE, LARGE)]
        held.append(ArrayBuffer(np.ones(SMALL), "numpy"))
        del held
    with pools_within({HOST: main_pool.held_bytes() + LARGE}):
        buffer_of(LARGE // 2)
    release_pools()


def assert_books_balance():
    pooled = main_pool.pooled
    free = [block for blocks in main_pool.free.values() for block in blocks]
    assert pooled == sum(block.memory.size for block in free)
    assert len({block.address for block in free}) == len(free)
    assert main_pool.claimed_bytes == sum(entry.room for entry in main_pool.claims)


@pytest.fixture
def small_pool(monkeypatch):
    churn()  # Opens the device, which reads files.
    monkeypatch.setattr(pool, "MOST_POOLED_BYTES", 2 * LARGE)


def test_an_interrupt_at_any_moment_leaves_the_counts_right_and_no_ceiling(small_pool):
    before = Usage.live, main_pool.held_bytes()
    for raised in at_each_moment(interrupt, churn):
        assert raised, "the interrupt was swallowed"
        assert main_pool.ceiling is None
        raised.__traceback__ = None
        assert (Usage.live, main_pool.held_bytes()) == before
        assert_books_balance()


def test_a_handler_that_allocates_at_any_moment_shares_no_block(small_pool):
    before, kept = Usage.live, []

    def handler():
        kept.extend(buffer_of(nbytes) for nbytes in (SMALL, LARGE))
        for each in kept:
            each.view((-1,))[:] = 7
        churn()

    def work():
        for nbytes in (SMALL, LARGE, SMALL, LARGE):
            buffer_of(nbytes).view((-1,))[:] = 0
        churn()

    for _ in at_each_moment(handler, work):
        assert all((each.view((-1,)) == 7).all() for each in kept)
        assert Usage.live == before + SMALL + LARGE
        kept.clear()
        assert_books_balance()


def test_no_python_runs_when_a_buffer_dies_and_its_device_counts_it_no_more(device):
    memory = device_named(device).memory
    before = Usage.live, memory.held_bytes()
    buffers, calls = [device_named(device).receive(np.ones(1024, np.float32))], []
    assert (Usage.live, memory.held_bytes()) == (before[0] + 4096, before[1] + 4096)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_globals))
    buffers.clear()
    sys.setprofile(None)
    assert not any(each["__name__"].startswith("lazy") for each in calls)
    assert (Usage.live, memory.held_bytes()) == before


@pytest.mark.parametrize("device", ["webgpu"], indirect=True)
def test_a_gpus_pool_is_released_too(device):
    gpu = device_named(device)
    gpu.receive(np.ones(1024, np.float32))
    assert gpu.memory.pooled >= 4096
    with pools_within({memory_of(device): 1 << 40}):
        assert (gpu.memory.ceiling, main_pool.ceiling) == (1 << 40, None)
    release_pools()
    assert gpu.memory.pooled == 0


def test_what_the_pool_has_no_room_for_is_freed_as_its_buffer_dies(small_pool):
    buffers = [buffer_of(LARGE) for _ in range(5)]
    blocks = [weakref.ref(each._block.memory) for each in buffers]
    del buffers
    assert [block() is not None for block in blocks] == [False, False, False, True, True]
    assert main_pool.pooled == 2 * LARGE


def test_long_lived_buffers_do_not_keep_temporaries_out_of_the_pool(small_pool):
    weights = [buffer_of(LARGE) for _ in range(5)]
    block = buffer_of(LARGE)._block
    assert buffer_of(LARGE)._block is block
    assert block.address not in {each.address for each in weights}


def test_a_finalizer_in_a_dead_cycle_still_has_its_buffer_to_itself():
    addresses = []

    class Owner:
        def __del__(self):
            addresses.extend([self.buffer.address, buffer_of(SMALL).address])

    owner = Owner()
    owner.buffer, owner.itself = buffer_of(SMALL), owner
    del owner
    gc.collect()
    assert len(set(addresses)) == 2


def test_an_inner_ceiling_gives_way_to_the_outer_one_again():
    with pools_within({HOST: 1 << 40}):
        with pools_within({HOST: 1 << 39}):
            assert main_pool.ceiling == 1 << 39
        assert main_pool.ceiling == 1 << 40
    assert main_pool.ceiling is None


def test_a_need_that_varies_finds_the_same_block_as_it_grows_and_shrinks():
    pool, addresses = HostPool(), set()
    for megabytes in (6, 20, 3, 31, 7):
        lease = new_lease()
        addresses.add(pool.take(megabytes << 20, lease, True).address)
        del lease
    assert len(addresses) == 1
