"""How Python, NumPy and other libraries see a tensor."""

from lazy.interop import einops_backend
from lazy.interop.readable import Readable

__all__ = ["Readable"]

einops_backend.register()
