"""Functions that are called before or after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, Self


class _Hooked(Protocol):
    _hooks: tuple[ModuleHook, ...]


class ModuleHook:
    """A hook that lasts until `remove()`, or the end of a `with` block."""

    def __init__(
        self,
        module: _Hooked,
        before: Callable[..., Any] | None = None,
        after: Callable[..., Any] | None = None,
    ) -> None:
        if not callable(before or after):
            raise TypeError(f"a hook must be callable, not {type(before or after).__name__}")
        self._module, self._before, self._after = module, before, after
        module._hooks = (*module._hooks, self)

    def before(self, module: _Hooked, args: tuple[Any, ...]) -> tuple[Any, ...]:
        changed = self._before(module, args) if self._before else None
        if changed is None:
            return args
        return changed if isinstance(changed, tuple) else (changed,)

    def after(self, module: _Hooked, args: tuple[Any, ...], output: Any) -> Any:
        changed = self._after(module, args, output) if self._after else None
        return output if changed is None else changed

    def remove(self) -> None:
        self._module._hooks = tuple(each for each in self._module._hooks if each is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
