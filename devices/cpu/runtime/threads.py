"""A persistent pool of threads, which wait outside the GIL and return to Python only to sleep."""

from __future__ import annotations

import ctypes
import os
import threading
from typing import Any

from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.runtime import tasks
from lazy.devices.cpu.target import host

_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


def thread_count() -> int:
    setting = os.environ.get("LAZY_NUM_THREADS", "").strip()
    if not setting:
        usable = getattr(os, "sched_getaffinity", None)
        cores = os.cpu_count() or 1
        # Ranks that mpiexec started on this host share it, unless it bound each to fewer cores.
        ranks = next((int(os.environ[name]) for name in _LOCAL_RANKS if name in os.environ), 1)
        return max(1, min(len(usable(0)) if usable else cores, cores // ranks))
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"LAZY_NUM_THREADS must be a positive whole number, not {setting!r}")
    return int(setting)


class ThreadPool:
    """Runs one launch at a time; the calling thread is one of the `size` threads."""

    def __init__(self, size: int) -> None:
        self.size = size
        texts = [str(generate(size, host())) for generate in (tasks.walker, tasks.worker)]
        self._routines = compiler.load_all(texts, host(), size)
        word = ctypes.c_void_p
        self._walk = ctypes.CFUNCTYPE(None, *[word] * 8)(self._routines[0].address)
        self._serve = ctypes.CFUNCTYPE(None, word, word)(self._routines[1].address)
        self._state = (ctypes.c_uint64 * tasks.state_words(size))()
        self._process: int | None = None

    def walk(self, wakes: bool, *arguments: Any) -> None:
        """Runs launches of a table. The arguments are those of `tasks.walker`, after its first."""
        if wakes:
            if self._process != os.getpid():
                self._start()
            for gate in self._gates:
                if gate.locked():
                    gate.release()
        self._walk(self._state, *arguments)

    def _start(self) -> None:
        """Starts the workers: on first use, and again in a forked child, which inherits none."""
        self._process = os.getpid()
        ctypes.memset(self._state, 0, ctypes.sizeof(self._state))
        self._gates = [threading.Lock() for _ in range(1, self.size)]
        for number, gate in enumerate(self._gates, 1):
            threading.Thread(
                target=self._work, args=(number, gate), name="lazy", daemon=True
            ).start()

    def _work(self, number: int, gate: threading.Lock) -> None:
        """Passing the gate shuts it, and every launch opens it, so no launch is slept through."""
        while gate.acquire():
            self._serve(self._state, number)
