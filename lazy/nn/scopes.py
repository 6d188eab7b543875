"""Tells the nodes that a module builds where in its model they are, for `explain`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

from lazy.graph.collector import with_collector_slowed
from lazy.graph.threads import ContextVar
from lazy.scheduler.atomic import setting
from lazy.source import module_name, scope

_Path = tuple[str, ...]
# The scope of every module in the models that are being called, by its identity.
_known: ContextVar[dict[int, _Path] | None] = ContextVar("module_scopes", default=None)


class Model(Protocol):
    def _submodules(self) -> Iterable[tuple[str, Model]]: ...

    def forward(self, *args: Any, **kwargs: Any) -> Any: ...


def forward_in_scope(module: Model, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A module is named as its owner names it. One that has no owner is named by its class."""
    known = _known.get() or {}
    if path := known.get(id(module)):
        token = scope.set(path)  # If an interruption leaves it set, the outermost call resets it.
        try:
            return module.forward(*args, **kwargs)
        finally:
            scope.reset(token)
    root = (*scope.get(), type(module).__name__)
    with setting(_known, _paths_below(module, root, {}) | known), setting(scope, root):
        return with_collector_slowed(module.forward, *args, **kwargs)


def _paths_below(module: Model, path: _Path, found: dict[int, _Path]) -> dict[int, _Path]:
    found[id(module)] = path
    for name, child in module._submodules():
        if id(child) not in found:
            _paths_below(child, (*path, module_name(name, type(child).__name__)), found)
    return found
