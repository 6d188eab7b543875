"""The base of layers that only remember the settings of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from lazy.nn.module import Module


class Stateless(Module):
    """A subclass names a function, and how many of its arguments are given to `forward`.

    The rest are the arguments of the subclass, and become its attributes.
    """

    _function: ClassVar[Callable[..., Any]]
    _settings: ClassVar[inspect.Signature]
    __signature__: ClassVar[inspect.Signature]  # What `help` shows.

    def __init_subclass__(cls, of: Callable[..., Any] | None = None, inputs: int = 1) -> None:
        if of is not None:
            parameters = list(inspect.signature(of).parameters.values())
            cls._function, cls.__doc__ = staticmethod(of), of.__doc__
            cls._settings = inspect.Signature(parameters[inputs:])
            cls.__signature__ = cls._settings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            settings = self._settings.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self._settings}: {error}") from None
        settings.apply_defaults()
        for name, value in settings.arguments.items():
            if name.endswith("weight"):  # A loss's weights are buffers, as in PyTorch.
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def _member_names(self) -> list[str]:
        return [*super()._member_names(), *self._settings.parameters]

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        settings = {name: getattr(self, name) for name in self._settings.parameters}
        return type(self)._function(*inputs, **named_inputs, **settings)
