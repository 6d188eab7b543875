"""A kernel from a stored plan. Its terms, which a run does not need, are rebuilt when looked at."""

from __future__ import annotations

import pickle
from typing import Any

from lazy.fusion.ir.kernels import Kernel


class StoredKernel(Kernel):
    """Each is equal only to itself."""

    __hash__, __eq__ = object.__hash__, object.__eq__
    workload: tuple[int, int]  # The bytes that a launch moves, and its ops.
    pickled: bytes  # The terms, each after its parts, and then the stages.

    def __getattr__(self, name: str) -> Any:
        if name != "stages":
            raise AttributeError(name)
        return vars(self).setdefault(name, pickle.loads(self.pickled)[1])
