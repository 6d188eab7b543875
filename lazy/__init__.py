"""A lazy array engine: ops build a graph, and fused kernels compute it when data is asked for."""

from lazy import fft, files, functions, linalg, nn, optim, random, requests, transforms
from lazy.devices.contract import DeviceError
from lazy.files import *  # noqa: F403
from lazy.functions import *  # noqa: F403
from lazy.modes import no_grad
from lazy.requests import *  # noqa: F403
from lazy.scheduler.budget import BudgetError, memory_budget
from lazy.scheduler.placement.pins import available_devices, use_device
from lazy.tensor import Tensor
from lazy.transforms import *  # noqa: F403

__all__ = [
    "BudgetError",
    "DeviceError",
    "Tensor",
    "available_devices",
    "fft",
    "linalg",
    "memory_budget",
    "nn",
    "no_grad",
    "optim",
    "random",
    "use_device",
]
__all__ += [*files.__all__, *functions.NAMES, *requests.__all__, *transforms.__all__]
