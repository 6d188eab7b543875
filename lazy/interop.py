"""Hands a tensor's data to Python, NumPy and other libraries, which realizes it."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from lazy.graph import dtypes
from lazy.handle import Handle
from lazy.scheduler.realize import realize
from lazy.semantics.conversion import exported, to_host
from lazy.trees import map_leaves


class Readable(Handle):
    def numpy(self, *, copy: bool = True) -> NDArray[Any]:
        """An independent, writable array; or with `copy=False`, a read-only view."""
        realize([self._node])
        view = to_host(self._node)
        return view.copy() if copy else view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        view = self.numpy(copy=False)
        if copy is False and dtype is not None and dtype != self.dtype:
            raise ValueError(f"copy=False cannot convert {self.dtype} to {dtype}")
        return view if copy is False else view.astype(dtype or self.dtype, order="C")

    def __dlpack__(self, **options: Any) -> Any:
        """Shares the memory, so a write through it changes this tensor and pending work."""
        return exported(self.realize()._node).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return exported(self.realize()._node).__dlpack_device__()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's functions get realized arrays."""

        def on_host(leaf: Any) -> Any:
            return leaf.numpy(copy=False) if isinstance(leaf, Readable) else leaf

        return function(*map_leaves(on_host, args), **map_leaves(on_host, kwargs))

    def item(self) -> Any:
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not a single value")
        return self.numpy(copy=False).item()

    def tolist(self) -> Any:
        return self.numpy(copy=False).tolist()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} has no one truth; use any() or all()")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype not in dtypes.INTEGERS:
            raise TypeError(f"{self!r} is not a single integer")
        return int(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __str__(self) -> str:
        return str(self.numpy(copy=False))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        state = f"on {self.location}" if self.is_realized else "pending"
        gradient = ", requires_grad" if self.requires_grad else ""
        return f"{type(self).__name__}({self.dtype}{list(self.shape)}, {state}{gradient})"
