"""Turns programs and plans into bytes, and refuses whatever another process could not rebuild."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import io
import pickle
import types
from typing import Any

import numpy as np

from lazy.devices import registry
from lazy.fusion.ir.kernels import Kernel
from lazy.fusion.ir.stored import StoredKernel
from lazy.fusion.ir.terms import Term, walk
from lazy.graph import dtypes
from lazy.graph.node import Node
from lazy.graph.sizes import Size
from lazy.scheduler.capture.program import Program
from lazy.scheduler.plan.workload import workload_of_kernel

# All that a program or a plan may be made of. The keys on disk have the version of their source.
PACKAGES = tuple(
    f"lazy.{name}" for name in ("devices", "fusion", "graph", "random", "scheduler", "semantics")
)

_OWN = tuple(f"{package}." for package in PACKAGES)
_PLAIN = (range, slice, complex, types.EllipsisType)
_DTYPE_NAMES = {dtype: dtype.name for dtype in dtypes.ALL | dtypes.COMPLEX}
_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}

# How pickling fails on something that has no lasting name, or that nests too deeply.
UNSTORABLE = (pickle.PicklingError, AttributeError, TypeError, RecursionError)


class RecordPickler(pickle.Pickler):
    """Pickles this package's own records. So no array, and nothing of the user's, can get in."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Term):
            return type(value), value.fields  # Which interns it.
        if isinstance(value, np.dtype) and value in _DTYPE_NAMES:
            return _dtype_named, (_DTYPE_NAMES[value],)
        if isinstance(value, Kernel):
            return _stored_kernel, (_state_of(value),)
        named = value if hasattr(value, "__qualname__") else type(value)  # A class or a function.
        if not _is_known(named):
            raise pickle.PicklingError(f"{named.__qualname__} means nothing to another process")
        if isinstance(value, enum.Enum):
            return type(value), (value.value,)
        for name, device in registry.opened.items():
            if value is device:
                return registry.device_named, (name,)
        return NotImplemented

    @classmethod
    def dumps(cls, value: object) -> bytes:
        cls(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()


class _KeyPickler(RecordPickler):
    """Gives equal values equal bytes, which are never loaded."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.fast = True  # Else the bytes would tell which of the equal parts are one object.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Program) and value.instructions:
            # By columns, and with each of the few different params once: it is ten times as quick.
            ops, inputs, shapes, kinds, params, devices = zip(*value.instructions, strict=True)
            names = " ".join(ops), " ".join(map(_DTYPE_NAMES.__getitem__, kinds))
            numbers = {each: number for number, each in enumerate(dict.fromkeys(params))}
            columns = inputs, shapes, list(numbers), list(map(numbers.__getitem__, params)), devices
            # The fast mode takes each frozenset for one more level of nesting, and fails at fifty.
            sets = list(map(sorted, (*value.checkpointed, value.backward)))
            return Program, (names, columns, sets, *value[1:-2])
        reduced = super().reducer_override(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            compared = (each.name for each in dataclasses.fields(value) if each.compare)
            return type(value), tuple(getattr(value, name) for name in compared)
        return reduced


def digest_of(value: object) -> str:
    return hashlib.sha256(_KeyPickler.dumps(value)).hexdigest()


def _is_known(named: Any) -> bool:
    """Whether a class or a function is the same in every process, and holds no data."""
    if named.__module__ == "builtins" and isinstance(named, type) and issubclass(named, Exception):
        return True  # That of an index check.
    return named in _PLAIN or (named.__module__.startswith(_OWN) and named not in (Node, Size))


def _dtype_named(name: str) -> dtypes.DType:
    return _DTYPES[name]


def _state_of(kernel: Kernel) -> dict[str, Any]:
    state = {each.name: getattr(kernel, each.name) for each in dataclasses.fields(kernel)}
    # With each term after its parts, a long chain of them needs no recursion.
    pickled = RecordPickler.dumps((walk(kernel.stores), state.pop("stages")))
    return state | {"pickled": pickled, "workload": tuple(workload_of_kernel(kernel))}


def _stored_kernel(state: dict[str, Any]) -> Kernel:
    vars(kernel := object.__new__(StoredKernel)).update(state)
    return kernel
