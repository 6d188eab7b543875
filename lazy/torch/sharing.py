"""Real memory that a lazy storage shares with the user, as after `numpy()` or `x.data = plain`."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from lazy.graph.node import Node
from lazy.scheduler.requests.references import other_references


@dataclass
class PlainMemory:
    storage: torch.UntypedStorage
    is_foreign: bool = False  # Whether it may have an owner that PyTorch does not count.
    equal: Node | None = None  # A node that had the same elements when they were last compared.

    @property
    def is_used_elsewhere(self) -> bool:
        """Whether a tensor, an array, a variable or another process has it."""
        if self.is_foreign or self.storage.is_shared():
            return True
        has_tensors = torch._C._storage_Use_Count(self.storage._cdata) > 1
        return has_tensors or other_references([self.storage]) != [1]
