"""Gives the pools' free blocks back to the system when memory runs short."""

from __future__ import annotations

import contextlib
import errno
import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar, TypeVarTuple

from lazy.devices.contract import DeviceError
from lazy.devices.system_memory import available_bytes

_NATIVE_BYTES = 256 << 20  # Loading LLVM maps 170 MB.

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Limitable(Protocol):
    def limit_pool(self, ceiling: int | None) -> None: ...


pools: weakref.WeakSet[Limitable] = weakref.WeakSet()  # Each adds itself.


def release_pools() -> None:
    """Frees every block that no buffer is using, in main memory and on each GPU."""
    for pool in list(pools):
        with contextlib.suppress(DeviceError):  # A forked child cannot use its parent's GPU.
            pool.limit_pool(0)


def retried(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Calls a function, and if it runs out of memory, releases the pools and calls it once more."""
    try:
        return function(*arguments)
    except MemoryError:
        pass
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
    # Outside the handler, whose traceback would hold what the first call had allocated.
    release_pools()
    return function(*arguments)


def make_room_for_native_code() -> None:
    """Releases the pools if little memory is left.

    A driver or a compiler that runs out of memory may abort, so it gets no second try.
    """
    if (room := available_bytes()) is not None and room < _NATIVE_BYTES:
        release_pools()
