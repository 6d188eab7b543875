"""Survives reading a mapped file that is cut short meanwhile, for which Linux sends SIGBUS.

No check beforehand can prevent that. So, as Wayland's servers do for shared memory, a handler puts
zeros in the place of the map and lets the reader finish. The file is then marked as lost, and
whatever was computed from it is thrown away.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import signal
from collections.abc import Collection, Iterator
from ctypes import byref, c_int, c_long, c_size_t, c_void_p
from typing import Any

from lazy.devices.watched_files import WatchedFile

_SA_SIGINFO, _MAP_FIXED = 4, 0x10


class _SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", c_void_p),
        ("mask", ctypes.c_char * 128),
        ("flags", c_int),
        ("restorer", c_void_p),
    )


class _SignalInfo(ctypes.Structure):
    _fields_ = (("number", c_int), ("errno", c_int), ("code", c_int), ("address", c_size_t))


_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
_guarded: list[WatchedFile] = []
_zeroed: set[WatchedFile] = set()
_usual = _SignalAction()  # What the process does about SIGBUS at other times.


def _map_over(file: WatchedFile, flags: int, descriptor: int, offset: int) -> None:
    start, length = file.addresses.start, len(file.addresses)
    _libc.mmap(start, length, mmap.PROT_READ, flags | _MAP_FIXED, descriptor, offset)


def _on_bus_error(number: int, info: Any, context: int) -> None:
    """Python can run here: the thread has stopped at its own read, and not at just any point."""
    is_fault = info.contents.code > 0  # Else a process has sent the signal.
    hit = [file for file in _guarded if is_fault and info.contents.address in file.addresses]
    for file in hit:
        file.is_lost = True
        _zeroed.add(file)
        _map_over(file, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if not hit:  # A fault comes again when this returns.
        _libc.sigaction(number, byref(_usual), None)
        if not is_fault:
            signal.raise_signal(number)


_handler = ctypes.CFUNCTYPE(None, c_int, ctypes.POINTER(_SignalInfo), c_void_p)(_on_bus_error)
_ours = _SignalAction(handler=ctypes.cast(_handler, c_void_p), flags=_SA_SIGINFO)


@contextlib.contextmanager
def surviving_truncation(files: Collection[WatchedFile]) -> Iterator[None]:
    """Blocks may nest, but only one thread at a time may be inside one."""
    outer, found = len(_guarded), _SignalAction()
    _libc.sigaction(signal.SIGBUS, None, byref(found))
    if found.handler != _ours.handler:
        ctypes.pointer(_usual)[0] = found
    try:
        _guarded.extend(files)
        _libc.sigaction(signal.SIGBUS, byref(_ours), None)
        yield
    finally:
        del _guarded[outer:]
        if not outer:
            _libc.sigaction(signal.SIGBUS, byref(_usual), None)
            while _zeroed:  # The user's own arrays on these maps must not go on reading zeros.
                file = _zeroed.pop()
                _map_over(file, mmap.MAP_SHARED, file.descriptor, file.offset)
