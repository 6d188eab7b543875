"""The rules that build ATen's ops from the engine's. Importing each module fills the table."""

from lazy.torch.rules import (  # noqa: F401
    arrays,
    attention,
    elementwise,
    experts,
    indexing,
    networks,
    recurrent,
    reductions,
    resampling,
    windows,
)
from lazy.torch.rules.table import RULES

__all__ = ["RULES"]
