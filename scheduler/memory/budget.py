"""The user's limit on memory: how it is written, and where it applies."""

from __future__ import annotations

import math
import numbers
import os
import re
from collections.abc import Iterable, Sequence

from lazy.graph.node import Budget, Node
from lazy.graph.threads import ContextVar
from lazy.scheduler import environment
from lazy.scheduler.atomic import needing_graphs, setting

_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(?:([kmgt])(i?b?)|b|bytes?)?")

_active: ContextVar[Budget | None] = needing_graphs(ContextVar("budget", default=None))
active_budget = _active.get
_from_environment = environment.variable("LAZY_MEMORY_BUDGET")


class BudgetError(MemoryError):
    """No plan for the pending work fits the budget. `minimum_bytes` would fit this request."""

    def __init__(
        self, message: str, minimum_bytes: int, batches: Sequence[int] = (), lacking: int = 0
    ) -> None:
        super().__init__(message)
        self.minimum_bytes = minimum_bytes
        self._batches = batches  # Which of the request's plans do not fit.
        self._lacking = lacking  # The bytes by which the leanest of those is over its limit.

    def _raise_minimum(self, nbytes: int) -> None:
        told = describe_minimum(self.minimum_bytes)
        self.minimum_bytes += nbytes
        self.args = (str(self).replace(told, describe_minimum(self.minimum_bytes), 1),)

    def __reduce__(self) -> tuple[type[BudgetError], tuple[str, int]]:
        return BudgetError, (str(self), self.minimum_bytes)


def parse_size(size: float | str) -> int:
    """The bytes in a size such as "150MB".

    `MB` and its like are powers of 1000. `MiB`, and a bare `m`, are powers of 1024.
    """
    nbytes = 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip().lower().replace("_", ""))):
        from decimal import Decimal  # It would slow `import lazy`.

        number, prefix, suffix = match.groups()
        power = "kmgt".index(prefix) + 1 if prefix else 0
        nbytes = int(Decimal(number) * (1000 if suffix == "b" else 1024) ** power)
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and math.isfinite(size):
        nbytes = int(size)
    if nbytes <= 0:
        forms = '150_000_000, 1e9, "150MB", "150 mb", "1.5 GiB" or "2g"'
        raise ValueError(f"{size!r} is not a size; give a positive number of bytes, as in {forms}")
    return nbytes


def format_size(nbytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} bytes"


def describe_minimum(nbytes: int) -> str:
    return f"{format_size(nbytes)} ({nbytes} bytes)"


def memory_budget(
    limit: float | str, *, spill_dir: str | os.PathLike[str] | None = None
) -> setting:
    """Limits the bytes that the engine holds on each device, in this thread or task.

    With `spill_dir`, what cannot fit in main memory in any other way goes to files in that folder.
    """
    folder = "" if spill_dir is None else os.path.abspath(spill_dir)
    if folder and not os.path.isdir(folder):
        raise NotADirectoryError(f"spill_dir must be a folder that exists, and {folder} is not")
    return setting(_active, Budget(parse_size(limit), folder))


def budget_for(outputs: Iterable[Node]) -> Budget | None:
    """The active budget, else the one that the outputs were built under, else the environment's."""
    budget = _active.get()
    for node in () if budget else outputs:
        if node.budget:
            budget = min(budget or node.budget, node.budget)
    if budget or not (size := _from_environment()):
        return budget
    try:
        return Budget(parse_size(size))
    except ValueError as error:
        raise ValueError(f"LAZY_MEMORY_BUDGET: {error}") from None
