"""Tells the nodes that a module builds where in its model they are, for `explain`."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Protocol

from lazy.scheduler.atomic import setting
from lazy.source import scope

# The scope of every module in the models that are being called, by its identity.
_known: ContextVar[dict[int, tuple[str, ...]] | None] = ContextVar("module_scopes", default=None)


class Model(Protocol):
    def named_modules(self) -> Iterable[tuple[str, object]]: ...

    def forward(self, *args: Any, **kwargs: Any) -> Any: ...


def forward_in_scope(module: Model, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A module is named as its owner names it. One that has no owner is named by its class."""
    known = _known.get() or {}
    if id(module) in known:
        with setting(scope, known[id(module)]):
            return module.forward(*args, **kwargs)
    root = (*scope.get(), type(module).__name__)
    paths = module.named_modules()
    below = {id(each): (*root, *path.split(".")) if path else root for path, each in paths}
    with setting(_known, below | known), setting(scope, root):
        return module.forward(*args, **kwargs)
