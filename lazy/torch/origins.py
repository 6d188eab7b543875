"""Finds the line and the module of the user's model that an op belongs to."""

from __future__ import annotations

import sys
import weakref
from types import FrameType

import torch

from lazy.graph.node import Origin
from lazy.source import module_name

_MOST_REMEMBERED = 200_000
_MOST_VIEWS = 16
_CALL = torch.nn.Module._call_impl.__code__

_paths: weakref.WeakKeyDictionary[torch.nn.Module, tuple[str, ...]] = weakref.WeakKeyDictionary()
_forward: dict[int, Origin] = {}  # By the sequence number of the autograd node that was made there.


def of_forward_op() -> Origin:
    origin = here()
    if len(_forward) >= _MOST_REMEMBERED:
        _forward.clear()
    _forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, origin)
    return origin


def of_backward_op() -> Origin:
    """That of the forward op whose gradient autograd is working out."""
    node = torch._C._current_autograd_node()
    last = node._sequence_nr() if node else -1
    # A view notes no origin, and gets that of the op before it.
    known = map(_forward.get, range(last, last - _MOST_VIEWS, -1))
    origin = next(filter(None, known), None) or here()
    return Origin(origin.file, origin.line, origin.scope, True)


def here() -> Origin:
    """The innermost line outside PyTorch and this package, and the innermost module."""
    frame = sys._getframe(1)
    call: FrameType | None = None
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch.", "lazy.")):
        call = call or (frame if frame.f_code is _CALL else None)
        frame = frame.f_back
    call = call or _module_call(frame)
    return Origin(frame.f_code.co_filename, frame.f_lineno, _path(call) if call else ())


def _module_call(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_code is not _CALL:
        frame = frame.f_back
    return frame


def _path(call: FrameType) -> tuple[str, ...]:
    """A module is named as its caller names it. One that has no owner is named by its class."""
    module = call.f_locals["self"]
    if module not in _paths:
        outer = _module_call(call.f_back)
        root = (*(_path(outer) if outer else ()), type(module).__name__)
        if module not in _paths:
            found = {"": root}
            for name, each in module.named_modules():
                if name:
                    owner, _, own = name.rpartition(".")
                    above = found.get(owner) or (*root, *owner.split("."))
                    found[name] = (*above, module_name(own, type(each).__name__))
                _paths[each] = found[name]
    return _paths[module]
