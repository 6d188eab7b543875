"""Whether gradients are being recorded, in this thread or task."""

from __future__ import annotations

from contextvars import ContextVar

from lazy.scheduler.atomic import setting

recording = ContextVar("recording", default=True)


def no_grad() -> setting:
    """Tensors built inside the block, or the decorated function, need no gradient."""
    return setting(recording, False)
