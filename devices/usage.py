"""Counts the memory that buffers really hold, for `profile`."""


class Usage:
    """The bytes in live buffers, and the most that there have been since `peak` was last set."""

    live = 0
    peak = 0
    on_gpus = 0  # Of the live bytes.

    @classmethod
    def add(cls, nbytes: int) -> None:
        cls.live += nbytes
        cls.peak = max(cls.peak, cls.live)
