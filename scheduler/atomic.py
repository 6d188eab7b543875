"""Changes that no interruption can cut in two.

Python runs a signal's handler, and so raises KeyboardInterrupt, only between bytecodes. What is
done inside one call of a C function therefore happens whole or not at all.
"""

from __future__ import annotations

import functools
import io
import operator
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from itertools import starmap
from typing import Any, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A function that is written in C, such as `setattr`, and then its arguments.
Action: TypeAlias = tuple[Any, ...]


def at_once(actions: Iterable[Action]) -> None:
    """Does all of the actions, with no Python code between them."""
    deque(starmap(operator.call, list(actions)), maxlen=0)


class setting(io.IOBase):
    """Gives a context variable a value inside a block, or a decorated function.

    An `__exit__` in Python could be interrupted as it is entered, which would leave the value set.
    That of IOBase is written in C, and calls `close`.
    """

    closed = True  # Else IOBase would call `close` again when this is freed.

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable: ContextVar[Any] = variable
        self._value = value

    def __enter__(self) -> None:  # type: ignore[override]
        variable = self._variable
        before = variable.get()
        try:
            self.close = functools.partial(variable.reset, variable.set(self._value))  # type: ignore[method-assign]
        except BaseException:
            variable.set(before)
            raise

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def with_setting(*args: P.args, **kwargs: P.kwargs) -> T:
            with setting(self._variable, self._value):
                return function(*args, **kwargs)

        return with_setting
