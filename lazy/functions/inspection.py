"""What the Array API lets a library ask of the namespace."""

from __future__ import annotations

from typing import Any

from lazy.devices.registry import device_named
from lazy.functions.data_types import isdtype
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import literal
from lazy.interop.readable import API_VERSIONS
from lazy.scheduler.placement.pins import as_pin, available_devices, pinned_device
from lazy.semantics.promotion import default_float

__all__ = ["__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = API_VERSIONS[-1]


class __array_namespace_info__:
    """The Array API's inspection of devices, dtypes and capabilities."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return pinned_device() or "auto"

    def devices(self) -> list[str]:
        return ["auto", *available_devices()]

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        real = dtypes.strong(default_float(device))
        inexact = {"real floating": real, "complex floating": dtypes.complex_of(real)}
        return {**inexact, "integral": dtypes.int64, "indexing": dtypes.int64}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        """Those of the standard, which has no 16-bit floats, that the device can compute in."""
        pin = as_pin(device or "auto")
        return {
            dtype.name: dtype
            for dtype in sorted((dtypes.ALL | dtypes.COMPLEX) - dtypes.HALVES, key=str)
            if (kind is None or isdtype(dtype, kind))
            and not (pin and device_named(pin).refusal(literal(0, (), dtypes.real_of(dtype))))
        }
