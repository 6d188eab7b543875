"""Shares memory with other libraries through DLPack, in both directions."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from lazy.devices.contract import AdoptingDevice, ExportableBuffer
from lazy.devices.host import ArrayBuffer, PooledBuffer, snapshot
from lazy.devices.registry import canonical, device_named
from lazy.graph import build, dtypes
from lazy.graph.node import Buffer, Node
from lazy.graph.ops import Op
from lazy.handle import Handle
from lazy.scheduler.lock import lock
from lazy.scheduler.requests.references import other_references
from lazy.scheduler.runtime import replicas
from lazy.semantics.conversion import from_host, read

# From dlpack.h.
_CPU, _CUDA_TYPES = 1, (2, 13)  # CUDA has ordinary and managed memory.
_UNSIGNED, _BFLOAT = 1, 4
_VERSIONED = b"dltensor_versioned"

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_exported: weakref.WeakSet[Buffer] = weakref.WeakSet()


def is_exported(node: Node) -> bool:
    """Whether another library may write to its memory."""
    return node.buffer in _exported


def device_of(tensor: Handle) -> Any:
    buffer = tensor.realize()._node.buffer
    if isinstance(buffer, ExportableBuffer):
        return buffer.export(tensor.shape).__dlpack_device__()
    return _CPU, 0


def capsule_of(tensor: Handle, **options: Any) -> Any:
    """What `__dlpack__` gives. The options that are None are left to the array's library."""
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(tensor.realize()._node.buffer, ExportableBuffer):
        buffer = cast(ExportableBuffer, tensor._node.buffer)
        replicas.forget(buffer)
        return buffer.export(tensor.shape).__dlpack__(**given)
    if given.get("copy"):
        array = read(tensor._node, np.ndarray.copy)
    elif tensor._shares_base and tensor._view and tensor._view.path.is_identity:
        array = _own_memory(tensor._base().realize())  # That of `.data` is its tensor's.
    else:
        array = _own_memory(tensor)
        # A write would not reach the view's base. Only DLPack 1 can say so.
        if (tensor._shares_base or tensor._read_only) and given.get("max_version", (0,)) >= (1,):
            array = array.view()
            array.flags.writeable = False
    if array.dtype != dtypes.bfloat16:
        return array.__dlpack__(**given)
    capsule = array.view(dtypes.uint16).__dlpack__(**given)  # NumPy does not know bfloat16.
    _header_of(capsule).code = _BFLOAT
    return capsule


def from_foreign(obj: Any) -> Node:
    """A realized node that borrows the memory of another library's array."""
    kind, index = obj.__dlpack_device__()
    if kind not in _CUDA_TYPES:
        return from_host(obj if isinstance(obj, np.ndarray) else _as_array(obj), copy=False)
    gpu = cast(AdoptingDevice, device_named(canonical(f"cuda:{index}")))
    with lock:
        buffer, shape, dtype = gpu.adopt(obj)
    node = Node(Op.DATA, (), shape, dtype)
    node.store(buffer)
    return node


def _own_memory(tensor: Handle) -> NDArray[Any]:
    """The tensor's elements, moved first if a consumer could not safely take or write them."""
    with lock:
        tensor._cool()
        if tensor._node.buffer not in _exported:
            # Copies, pending work and jit's constants can share a node. One that a gradient flows
            # through must stay.
            if not tensor.requires_grad and other_references([tensor._node]) != [1]:
                tensor._hold(build.mark(Op.DETACH, tensor._node))
            if not _is_exportable(node := tensor._node):
                node.buffer = read(node, lambda array: snapshot(array, dtypes.strong(node.dtype)))
        buffer = cast(Buffer, tensor._node.buffer)
        _exported.add(buffer)
        replicas.forget(buffer)
    array = buffer.view(tensor.shape)
    # Even on an axis of one element, a negative stride aborts PyTorch.
    return array.ravel().reshape(array.shape) if array.flags.c_contiguous else array


def _is_exportable(node: Node) -> bool:
    """Whether its memory is its alone, writable, and dense, which is all that JAX takes."""
    if other_references([node.buffer]) != [1]:
        return False
    if not isinstance(buffer := node.buffer, ArrayBuffer):
        return isinstance(buffer, PooledBuffer)
    is_lent = buffer.location == "cpu" and not buffer.nbytes
    is_unviewed = other_references([buffer.elements()]) == [1]
    if not (is_lent or (is_unviewed and buffer.elements().flags.owndata)):
        return False
    array = buffer.view(node.shape)
    stored = array.transpose(np.argsort(array.strides)[::-1])
    is_dense = stored.flags.c_contiguous and min(array.strides, default=0) >= 0
    return is_dense and array.flags.writeable and array.flags.aligned


def _as_array(obj: Any) -> NDArray[Any]:
    producer = _Bfloat16AsBits(obj)
    array = np.from_dlpack(producer)
    return array.view(dtypes.bfloat16) if producer.is_bfloat16 else array


class _Bfloat16AsBits:
    """Stands between a producer and NumPy, to which it presents bfloat16 as uint16."""

    def __init__(self, producer: Any) -> None:
        self._producer, self.is_bfloat16 = producer, False

    def __dlpack__(self, /, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        if (header := _header_of(capsule)).code == _BFLOAT:
            header.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule


class _TensorHeader(ctypes.Structure):
    """A `DLTensor`, as far as the kind of its elements."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _VersionedHeader(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHeader),
    )


def _header_of(capsule: Any) -> Any:
    address = _capsule_pointer(capsule, name := _capsule_name(capsule))
    if name == _VERSIONED:
        return _VersionedHeader.from_address(address).tensor
    return _TensorHeader.from_address(address)
