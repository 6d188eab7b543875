"""Poisons new host buffers and watches the bytes after them, so that a stray write cannot hide."""

import contextlib
from unittest import mock

from lazy.devices.host import PooledBuffer

POISON, GUARD_BYTES = 0xA5, 256


@contextlib.contextmanager
def guarded_memory():
    guards, take = [], PooledBuffer._pool.take

    def guarded_take(nbytes):
        block = take(nbytes + GUARD_BYTES)
        block.memory[:] = POISON
        guards.append(block.memory[nbytes:])
        return block

    # No block is reused meanwhile, so each guard stays as its buffer's kernels left it.
    with mock.patch.multiple(PooledBuffer._pool, take=guarded_take, give=lambda block: None):
        yield
    assert all((guard == POISON).all() for guard in guards), "a kernel wrote past its buffer"
