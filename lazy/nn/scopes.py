"""Tells the nodes that a module builds where in its model they are, for `explain`."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Protocol

from lazy.source import scope

# The scope of every module in the models that are being called, by its identity.
_known: ContextVar[dict[int, tuple[str, ...]] | None] = ContextVar("module_scopes", default=None)


class Model(Protocol):
    def named_modules(self) -> Iterable[tuple[str, object]]: ...

    def forward(self, *args: Any, **kwargs: Any) -> Any: ...


def forward_in_scope(module: Model, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A module is named as its owner names it. One that has no owner is named by its class."""
    known, widened = _known.get() or {}, None
    if id(module) not in known:
        root = (*scope.get(), type(module).__name__)
        paths = module.named_modules()
        known = {
            id(each): (*root, *path.split(".")) if path else root for path, each in paths
        } | known
        widened = _known.set(known)
    entered = scope.set(known[id(module)])
    try:
        return module.forward(*args, **kwargs)
    finally:
        scope.reset(entered)
        if widened:
            _known.reset(widened)
