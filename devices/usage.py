"""Counts the memory that buffers really hold."""


class _Usage:
    __slots__ = ("live", "on_gpus", "peak")

    def __init__(self) -> None:
        self.live = 0  # The bytes in live buffers.
        self.on_gpus = 0  # Of those.
        self.peak = 0  # The most that have been live since this was last set.

    def add(self, nbytes: int) -> None:
        self.live += nbytes
        if self.live > self.peak:
            self.peak = self.live


Usage = _Usage()
