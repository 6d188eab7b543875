"""Puts new host buffers between pages that cannot be touched, and poisons them.

So a stray read or write crashes, and an element that no kernel wrote cannot look right by luck.
"""

import contextlib
import ctypes
import mmap
import sys
import weakref
from unittest import mock

import numpy as np

from lazy.devices import host
from lazy.devices.host_pool import Block
from lazy.devices.pages import private_pages
from lazy.devices.usage import Usage

POISON, ALIGNMENT, PAGE = 0xA5, 64, mmap.PAGESIZE
_libc = ctypes.windll.kernel32 if sys.platform == "win32" else ctypes.CDLL(None)


def forbade(address):
    """Whether the page there can no longer be touched."""
    page = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        return _libc.VirtualProtect(*page, 1, ctypes.byref(ctypes.c_ulong()))
    return not _libc.mprotect(*page, 0)


@contextlib.contextmanager
def guarded_memory():
    pool, margins, spoiled = host.main_pool, {}, []

    def guarded_take(nbytes, lease, varies=False):
        size, inner = (-(-nbytes // unit) * unit for unit in (ALIGNMENT, PAGE))
        pages = np.frombuffer(private_pages(inner + 2 * PAGE), np.uint8)
        first, end = PAGE + inner - size, PAGE + inner
        pages[PAGE:end] = POISON
        assert all(forbade(pages.ctypes.data + at) for at in (0, end))
        block = Block(pages[first:end], pages.ctypes.data + first)
        # Alignment leaves a few bytes on each side that the pages cannot watch.
        margins[block.address] = pages[PAGE:first], pages[first + nbytes : end]
        Usage.count(lease, pool, nbytes, nbytes)
        weakref.finalize(lease, check, block.address)
        return block

    def check(address):
        if any((margin != POISON).any() for margin in margins.pop(address, ())):
            spoiled.append(address)

    with mock.patch.object(pool, "take", guarded_take):
        yield
    for address in list(margins):
        check(address)
    assert not spoiled, "a kernel wrote outside its buffer"
