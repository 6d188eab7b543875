"""Finds the line of the user's program that is calling into the package."""

from __future__ import annotations

import sys
from contextvars import ContextVar

from lazy.graph.node import Origin

scope: ContextVar[tuple[str, ...]] = ContextVar("scope", default=())
# Set while this package builds many nodes for one call of the user's, to spare finding it again.
known_line: ContextVar[Origin | None] = ContextVar("known_line", default=None)
_new_tuple = tuple.__new__  # A named tuple's own constructor is twice as slow.


def user_line(own_frames: int = 0) -> Origin:
    """Skipping the calls that are known to be the package's own spares making their frames."""
    if known := known_line.get():
        return known
    frame = sys._getframe(own_frames + 1)
    while frame.f_globals.get("__name__", "").startswith("lazy.") and frame.f_back:
        frame = frame.f_back
    return _new_tuple(Origin, (frame.f_code.co_filename, frame.f_lineno, scope.get(), False))
