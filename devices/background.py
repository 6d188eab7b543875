"""Makes calls on other threads than the caller's, where no signal's handler can cut into them.

Handlers run on the main thread alone. Inside llvmlite, one that raised would leave its lock held or
free an object twice, and one that compiled would wait for that lock for ever. Inside a submission
to a GPU, one would overtake or lose its commands.
"""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_background(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 1
) -> list[Result]:
    """The function's result for each item, with at most `threads` calls under way at once.

    It uses only primitives that are written in C. Those of `threading` and `concurrent.futures`
    can be interrupted while they hold a lock, and the latter refuse to work at exit.
    """
    if sys.is_finalizing():  # A new thread would never run.
        return list(map(function, items))
    outcomes: dict[int, tuple[Any, Any]] = {}  # A result or an error, by the item's number.
    wake_ups: SimpleQueue[None] = SimpleQueue()
    started = 0

    def call(number: int, item: Item) -> None:
        try:
            outcomes[number] = function(item), None
        except BaseException as error:
            outcomes[number] = None, error
        wake_ups.put(None)

    def wait_until_at_most(running: int) -> None:
        while started - len(outcomes) > running:
            wake_ups.get()

    try:
        for item in items:
            wait_until_at_most(threads - 1)
            try:
                _thread.start_new_thread(call, (started, item))
            except RuntimeError:  # Python is exiting, or the system has no thread to spare.
                call(started, item)
            started += 1
    finally:
        wait_until_at_most(0)
    if failed := [number for number in range(started) if outcomes[number][1]]:
        raise outcomes.pop(failed[0])[1]  # Popped, or it would form a cycle with this frame.
    return [outcomes[number][0] for number in range(started)]
