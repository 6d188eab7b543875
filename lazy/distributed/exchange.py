"""Carries out a rank's collectives, one after another, on a thread of their own.

MPI moves data only while it is being called, so without the thread nothing would travel during the
backward pass. Before each collective, the ranks check that they all mean the same one.
"""

from __future__ import annotations

import hashlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lazy.graph.node import Origin

# While the rank computes. Over shared memory, a few polls move several megabytes.
_SECONDS_BETWEEN_POLLS = 0.0005
_PATIENCE = 0.02  # Waiting for a late rank, the thread sleeps this share of the time so far.
_LONGEST_SLEEP = 0.01
_MOST_RANKS_NAMED = 8

# Takes the communicator, and gives the requests of a non-blocking collective, one by one.
Begin: TypeAlias = Callable[[Any], Iterable[Any]]


class Intent(NamedTuple):
    """What a rank means to do. Only the description has to agree."""

    description: str
    origin: Origin | None


class Exchange:
    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self._intents: deque[Intent] = deque()  # Of those that have not started.
        self._started = self._finished = 0
        self._jobs: queue.SimpleQueue[tuple[Intent, str, Begin]] = queue.SimpleQueue()
        self._progress, self._is_awaited = threading.Condition(), threading.Event()
        self._failure: Exception | None = None  # After one, the ranks are out of step for good.
        self.has_raised = False
        threading.Thread(target=self._work, name="lazy collectives", daemon=True).start()

    def announce(self, intent: Intent) -> None:
        """Says what a collective is as it is built. Its routine, which keys plans, cannot."""
        self._intents.append(intent)

    def start(self, number: int, layout: str, begin: Begin) -> None:
        """The layout says what MPI will be given, and has to agree as well."""
        self._raise_failure()
        if number != self._started:
            raise RuntimeError(
                f"collective {number} would run out of turn, since the plan that ran it failed; "
                "the ranks cannot go on"
            )
        self._started += 1
        self._jobs.put((self._intents.popleft(), layout, begin))

    def wait(self, number: int) -> None:
        with self._progress:
            self._is_awaited.set()
            try:
                self._progress.wait_for(lambda: self._finished > number or self._failure)
            finally:
                self._is_awaited.clear()
        if self._finished <= number:
            self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failure:
            self.has_raised = True
            raise self._failure

    def _work(self) -> None:
        while not self._failure:
            try:
                self._carry_out(*self._jobs.get())
                self._finished += 1
            except Exception as error:
                self._failure = error
            with self._progress:
                self._progress.notify_all()

    def _carry_out(self, intent: Intent, layout: str, begin: Begin) -> None:
        digest = hashlib.blake2b(f"{intent.description} {layout}".encode(), digest_size=8).digest()
        own, everyones = (
            np.frombuffer(digest, np.int64),
            np.empty(self._communicator.size, np.int64),
        )
        self._complete(self._communicator.Iallgather(own, everyones), _PATIENCE)
        if (everyones != own).any():
            raise ValueError(_disagreement(self._communicator.allgather(intent)))
        for request in begin(self._communicator):
            self._complete(request, 0)

    def _complete(self, request: Any, patience: float) -> None:
        """Polls, since MPI's own wait would spin on a core that kernels need."""
        since = time.monotonic()
        while not request.Test():
            if self._is_awaited.wait(_SECONDS_BETWEEN_POLLS):
                time.sleep(min(_LONGEST_SLEEP, patience * (time.monotonic() - since)))


def _disagreement(intents: list[Intent]) -> str:
    ranks: dict[Intent, int] = {}
    for rank, intent in enumerate(intents):
        ranks.setdefault(intent, rank)
    lines = ["the ranks disagree about a collective; each must build the same ones, in one order:"]
    for (description, origin), rank in list(ranks.items())[:_MOST_RANKS_NAMED]:
        lines.append(f"  rank {rank}: {description}" + (f", at {origin}" if origin else ""))
    return "\n".join(lines)
