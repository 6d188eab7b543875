"""Whether gradients are being recorded, in this thread or task."""

from __future__ import annotations

from enum import Enum, auto

from lazy.graph.threads import ContextVar
from lazy.scheduler.atomic import setting

recording = ContextVar("recording", default=True)


class Rule(Enum):
    """The kinds of rule that `custom_vjp` runs."""

    FORWARD = auto()
    BACKWARD = auto()


running_rule: ContextVar[Rule | None] = ContextVar("running_rule", default=None)


def no_grad() -> setting:
    """Tensors built inside the block, or the decorated function, need no gradient."""
    return setting(recording, False)
