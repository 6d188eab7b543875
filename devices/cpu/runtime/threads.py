"""A persistent pool of threads, which wait outside the GIL and return to Python only to sleep."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import os
import threading
from typing import Any

import psutil

from lazy.devices.containers import cpu_quotas
from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.runtime import tasks
from lazy.devices.system_memory import affordable_threads

_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


def thread_count() -> int:
    setting = os.environ.get("LAZY_NUM_THREADS", "").strip()
    if not setting:
        # Threads that outrun a quota are all stopped together, so part of a core counts for none.
        cores = int(min([os.cpu_count() or 1, *cpu_quotas()]))
        # Ranks that mpiexec started on this host share it, unless it bound each to fewer cores.
        ranks = next((int(os.environ[name]) for name in _LOCAL_RANKS if name in os.environ), 1)
        bound = getattr(psutil.Process(), "cpu_affinity", None)  # macOS binds nothing.
        return max(1, min(len(bound()) if bound else cores, cores // ranks))
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"LAZY_NUM_THREADS must be a positive whole number, not {setting!r}")
    return int(setting)


def _callable(source: compiler.Source, parameters: int) -> Any:
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * parameters)
    return prototype(compiler.lasting_routine(source).address)


class _Crew:
    """The workers of one process, and the state that they share."""

    def __init__(self, size: int) -> None:
        self.process = os.getpid()
        self.state = (ctypes.c_uint64 * tasks.state_words(size))()
        self.unstarted = list(range(1, 1 + affordable_threads(size - 1)))
        self.gates = [threading.Lock() for _ in self.unstarted]
        for gate in self.gates:
            gate.acquire()


class ThreadPool:
    """Runs one launch at a time; the calling thread is one of the `size` threads."""

    def __init__(self, size: int) -> None:
        self.size, self._crew = size, _Crew(size)
        # Now, so that a plan for a limited address space knows what their stacks and heaps leave.
        self._start(self._crew)
        self.walker, self.worker = (
            compiler.Source.of(n, size) for n in (tasks.walker, tasks.worker)
        )
        self._serve: Any = None

    @functools.cached_property
    def _walk(self) -> Any:
        return _callable(self.walker, parameters=8)

    def walk(self, wakes: bool, *arguments: Any) -> None:
        """Runs launches of a table. The arguments are those of `tasks.walker`, after its first."""
        self._walk(self.state(wakes=wakes), *arguments)

    def state(self, *, wakes: bool) -> Any:
        """What the threads share, for native code that is about to launch."""
        crew = self._crew
        if wakes:
            if self._serve is None:
                self._serve = _callable(self.worker, parameters=2)
            if crew.process != os.getpid():  # A forked child inherits no threads.
                self._crew = crew = _Crew(self.size)
            if crew.unstarted:
                self._start(crew)
            for gate in crew.gates:
                if gate.locked():
                    try:
                        gate.release()
                    except RuntimeError:  # A signal handler's launch has just opened it.
                        continue
        return crew.state

    def _start(self, crew: _Crew) -> None:
        """Starts the workers that can be started. The calling thread does the share of the rest.

        `threading.Thread.start` would hang if it were interrupted while it holds its lock.
        """
        with contextlib.suppress(IndexError, RuntimeError):  # Python 3.12 starts none at exit.
            while True:
                number = crew.unstarted[-1]
                del crew.unstarted[-1]  # An interrupt could follow `pop`, and lose the worker.
                _thread.start_new_thread(self._work, (crew, number))

    def _work(self, crew: _Crew, number: int) -> None:
        """Passing the gate shuts it, and every launch opens it, so no launch is slept through."""
        while crew.gates[number - 1].acquire():
            self._serve(crew.state, number)
