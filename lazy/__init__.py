"""A lazy array engine: ops build a graph, and fused kernels compute it when data is asked for."""

# ruff: noqa: E402
import importlib
import os
from typing import TYPE_CHECKING

# Where git makes no symlinks, as on Windows, those to the other source folders are text files.
if os.path.isfile(os.path.join(__path__[0], "devices")):
    __path__.append(os.path.dirname(__path__[0]))

from lazy.graph.collector import with_collector_paused

# Loading leaves no garbage, and the collector's search for some would take a tenth of the time.
with_collector_paused(importlib.import_module)("lazy.tensor")

from lazy import functions
from lazy.devices.contract import DeviceError as DeviceError
from lazy.modes import no_grad as no_grad
from lazy.scheduler.memory.budget import BudgetError as BudgetError
from lazy.scheduler.memory.budget import memory_budget as memory_budget
from lazy.scheduler.placement.pins import available_devices as available_devices
from lazy.scheduler.placement.pins import use_device as use_device
from lazy.tensor import Tensor as Tensor
from lazy.tensor.hints import no_attribute as _no_attribute

_LOADED = [
    *("BudgetError", "DeviceError", "Tensor", "available_devices", "memory_budget", "no_grad"),
    "use_device",
]

# These load on first use, as the array functions do, which halves the time of `import lazy`.
_PACKAGES = [
    "fft",
    "lib",
    "linalg",
    "nn",
    "optim",
    "random",
    "sparse",
    "spatial",
    "special",
    "stats",
]
_NAMES = {
    "estimates": ["estimate"],
    "files": ["load", "load_checkpoint", "save", "save_checkpoint"],
    "polynomials": [
        *("poly", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub"),
        *("polyval", "roots", "vander"),
    ],
    "requests": ["debug_nans", "explain", "profile", "realize"],
    "transforms": [
        *("checkpoint", "custom_vjp", "grad", "hessian", "jacfwd", "jacobian", "jit", "jvp"),
        *("value_and_grad", "vjp", "vmap"),
        *("cond", "fori_loop", "scan", "switch", "while_loop"),
    ],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from lazy import distributed as distributed
    from lazy import fft as fft
    from lazy import lib as lib
    from lazy import linalg as linalg
    from lazy import nn as nn
    from lazy import optim as optim
    from lazy import random as random
    from lazy import sparse as sparse
    from lazy import spatial as spatial
    from lazy import special as special
    from lazy import stats as stats
    from lazy import torch as torch
    from lazy.estimates import *  # noqa: F403
    from lazy.files import *  # noqa: F403
    from lazy.functions import *  # noqa: F403
    from lazy.polynomials import *  # noqa: F403
    from lazy.requests import *  # noqa: F403
    from lazy.transforms import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # `import *` leaves out `distributed`, which joins the other ranks, and `torch`, an extra.
        if name in _PACKAGES or name in ("distributed", "torch"):
            return importlib.import_module(f"lazy.{name}")
        if name == "__all__":
            return [*_LOADED, *functions.__all__, *_PACKAGES, *_HOMES]
        if name == "jit":  # A trace that loads a function changes this module, and is not replayed.
            globals().update({each: getattr(functions, each) for each in functions.__all__})
        if name in _HOMES:
            home = importlib.import_module(f"lazy.{_HOMES[name]}")
        elif (home := functions.home_of(name)) is None:
            raise _no_attribute("module 'lazy'", name, is_function=True)
        return globals().setdefault(name, getattr(home, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
