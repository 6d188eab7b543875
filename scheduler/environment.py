"""Reads the settings that are looked at on every request."""

from __future__ import annotations

import os
from collections.abc import Callable


def variable(name: str) -> Callable[[], str]:
    """What gives an environment variable's value now, or "" if it has none."""
    # `os.environ.get` of a missing name raises and catches twice, which is a tenth of a small call.
    key = getattr(os.environ, "encodekey", str)(name)

    def read() -> str:
        encoded = getattr(os.environ, "_data", None)
        return (
            "" if encoded is not None and key not in encoded else os.environ.get(name, "").strip()
        )

    return read
