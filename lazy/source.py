"""Finds the line of the user's program that is calling into the package."""

from __future__ import annotations

import functools
from sys import _getframe
from types import CodeType, FrameType

from lazy.graph.node import Origin
from lazy.graph.threads import ContextVar

scope: ContextVar[tuple[str, ...]] = ContextVar("scope", default=())
# Set while this package builds many nodes for one call of the user's, to spare finding it again.
known_line: ContextVar[Origin | None] = ContextVar("known_line", default=None)
_current_scope, _known_line = scope.get, known_line.get
_new_tuple = tuple.__new__  # A named tuple's own constructor is twice as slow.

_MOST_SITES = 50_000
# By the id of some code and an offset in it: the line, or None inside this package. Python decodes
# a line from the start of its function every time. Each entry keeps its code, and so its id.
_sites: dict[tuple[int, int], tuple[Origin | None, CodeType]] = {}


class ModuleName(str):
    """A part of a scope: what a module's owner calls it. It also knows the module's class."""

    kind: str


@functools.lru_cache(maxsize=4096)
def module_name(name: str, kind: str) -> str:
    named = ModuleName(name)
    named.kind = kind
    return named


def user_line(own_frames: int = 0) -> Origin:
    """Skipping the calls that are known to be the package's own spares making their frames."""
    if known := _known_line():
        return known
    frame = _getframe(own_frames + 1)
    while not (line := (_sites.get((id(frame.f_code), frame.f_lasti)) or _new_site(frame))[0]):
        if frame.f_back is None:
            return Origin(frame.f_code.co_filename, frame.f_lineno, _current_scope())
        frame = frame.f_back
    if inside := _current_scope():
        return _new_tuple(Origin, (line[0], line[1], inside, False))
    return line


def _new_site(frame: FrameType) -> tuple[Origin | None, CodeType]:
    if len(_sites) >= _MOST_SITES:
        _sites.clear()
    code, is_own = frame.f_code, frame.f_globals.get("__name__", "").startswith("lazy.")
    site = None if is_own else Origin(code.co_filename, frame.f_lineno), code
    _sites[id(code), frame.f_lasti] = site
    return site
