"""The array namespace that `lazy` exports: functions, dtypes and constants."""

from typing import TYPE_CHECKING

from lazy.functions import (
    constants,
    creation,
    data_types,
    elementwise,
    floats,
    inspection,
    manipulation,
    missing,
    padding,
    picking,
    products,
    reductions,
    repetition,
    sorting,
    statistics,
    views,
)
from lazy.functions.constants import *  # noqa: F403
from lazy.functions.creation import *  # noqa: F403
from lazy.functions.data_types import *  # noqa: F403
from lazy.functions.elementwise import *  # noqa: F403
from lazy.functions.floats import *  # noqa: F403
from lazy.functions.inspection import *  # noqa: F403
from lazy.functions.manipulation import *  # noqa: F403
from lazy.functions.missing import *  # noqa: F403
from lazy.functions.padding import *  # noqa: F403
from lazy.functions.picking import *  # noqa: F403
from lazy.functions.products import *  # noqa: F403
from lazy.functions.reductions import *  # noqa: F403
from lazy.functions.repetition import *  # noqa: F403
from lazy.functions.sorting import *  # noqa: F403
from lazy.functions.statistics import *  # noqa: F403
from lazy.functions.views import *  # noqa: F403

MODULES = (
    constants,
    creation,
    data_types,
    elementwise,
    floats,
    reductions,
    missing,
    statistics,
    views,
    manipulation,
    repetition,
    padding,
    picking,
    sorting,
    products,
    inspection,
)

NAMES = [name for module in MODULES for name in module.__all__]

if not TYPE_CHECKING:  # Type checkers follow the imports above, but cannot work out the list.
    __all__ = NAMES
