"""How Python, NumPy and other libraries see a tensor."""

from lazy.interop.readable import Readable

__all__ = ["Readable"]
