"""`jit`: traces a function once, and from then on replays its plan without calling it."""

from lazy.transforms.replay.function import jit

__all__ = ["jit"]
