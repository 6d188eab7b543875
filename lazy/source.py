"""Finds the line of the user's program that is calling into the package."""

from __future__ import annotations

import sys
from contextvars import ContextVar

from lazy.graph.node import Origin

scope: ContextVar[tuple[str, ...]] = ContextVar("scope", default=())


def user_line() -> Origin:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("lazy."):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno, scope.get())
