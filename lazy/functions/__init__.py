"""The array namespace that `lazy` exports: functions, dtypes and constants.

A module is imported when a name is first looked for in it, so rare ones do not slow `import lazy`.
"""

import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

# In the order in which they are searched, so the commonest come first.
_TOPICS = (
    *("constants", "creation", "elementwise", "reductions", "views", "manipulation", "products"),
    *("data_types", "floats", "picking", "repetition", "sorting", "statistics", "missing"),
    *("inspection", "quantiles", "padding", "sets", "calculus", "histograms", "signals", "editing"),
    *("writing", "choosing", "positions", "ranges", "numbers", "integers"),
)


def modules() -> Iterator[ModuleType]:
    return (importlib.import_module(f"{__name__}.{topic}") for topic in _TOPICS)


def home_of(name: str) -> ModuleType | None:
    """The module that has a public function or constant of this name."""
    return next((module for module in modules() if name in module.__all__), None)


if TYPE_CHECKING:
    from lazy.functions.calculus import *  # noqa: F403
    from lazy.functions.choosing import *  # noqa: F403
    from lazy.functions.constants import *  # noqa: F403
    from lazy.functions.creation import *  # noqa: F403
    from lazy.functions.data_types import *  # noqa: F403
    from lazy.functions.editing import *  # noqa: F403
    from lazy.functions.elementwise import *  # noqa: F403
    from lazy.functions.floats import *  # noqa: F403
    from lazy.functions.histograms import *  # noqa: F403
    from lazy.functions.inspection import *  # noqa: F403
    from lazy.functions.integers import *  # noqa: F403
    from lazy.functions.manipulation import *  # noqa: F403
    from lazy.functions.missing import *  # noqa: F403
    from lazy.functions.numbers import *  # noqa: F403
    from lazy.functions.padding import *  # noqa: F403
    from lazy.functions.picking import *  # noqa: F403
    from lazy.functions.positions import *  # noqa: F403
    from lazy.functions.products import *  # noqa: F403
    from lazy.functions.quantiles import *  # noqa: F403
    from lazy.functions.ranges import *  # noqa: F403
    from lazy.functions.reductions import *  # noqa: F403
    from lazy.functions.repetition import *  # noqa: F403
    from lazy.functions.sets import *  # noqa: F403
    from lazy.functions.signals import *  # noqa: F403
    from lazy.functions.sorting import *  # noqa: F403
    from lazy.functions.statistics import *  # noqa: F403
    from lazy.functions.views import *  # noqa: F403
    from lazy.functions.writing import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name in _TOPICS:
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__all__":
            return [each for module in modules() for each in module.__all__]
        if (home := home_of(name)) is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(home, name))
