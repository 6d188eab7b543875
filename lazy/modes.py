"""Whether gradients are being recorded, in this thread or task."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")

recording = ContextVar("recording", default=True)


class setting(Generic[T]):
    """Gives a variable a value inside a block, at a third of the cost of a generator."""

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Tensors built inside the block, or the decorated function, need no gradient."""
    with setting(recording, False):
        yield
