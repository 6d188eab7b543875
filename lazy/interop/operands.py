"""Reads what users pass for an array, an operand or an index as nodes."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.handle import Handle
from lazy.semantics import arithmetic
from lazy.semantics.arithmetic import Operand
from lazy.semantics.conversion import from_host

# A tensor, or anything that `asarray` takes.
TensorLike: TypeAlias = Any
_PRECISE = (dtypes.float64, dtypes.complex128)


def node_of(obj: TensorLike, python_floats: DType = dtypes.float32) -> Node:
    if isinstance(obj, Handle):
        return obj._node
    if holds_tensor(obj):
        pieces = [node_of(each, python_floats) for each in obj]
        dtype = arithmetic.common_dtype(pieces)
        rows = [build.reshape(build.cast(each, dtype), (1, *each.shape)) for each in pieces]
        return build.concat(rows, 0)
    return from_host(obj, python_floats=python_floats)


def holds_tensor(obj: object) -> bool:
    """Whether nested lists have a tensor in them, which NumPy would realize and detach."""
    if not isinstance(obj, list | tuple):
        return False
    kinds = set(map(type, obj))
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return any(issubclass(kind, Handle) for kind in kinds) or (
        nested and any(map(holds_tensor, obj))
    )


def operands_of(*objects: TensorLike) -> list[Operand]:
    """Nodes, except that numbers stay numbers, which take their dtype from the others."""
    operands: list[Operand] = []
    for obj in objects:
        if isinstance(obj, Handle):
            operands.append(obj._node)
        elif isinstance(obj, np.generic):
            dtypes.as_dtype(obj.dtype)
            operands.append(obj.item())
        elif isinstance(obj, int | float | complex):
            operands.append(obj)
        else:
            precise = any(isinstance(each, Handle) and each.dtype in _PRECISE for each in objects)
            operands.append(node_of(obj, dtypes.float64 if precise else dtypes.float32))
    return operands


def key_of(key: Any) -> list[Any]:
    entries = key if isinstance(key, tuple) else (key,)
    return [node_of(e) if isinstance(e, Handle) or holds_tensor(e) else e for e in entries]


def as_gradient_for(output: Node, gradient: TensorLike) -> Node:
    node = node_of(gradient, dtypes.floating(output.dtype))
    if node.shape != output.shape:
        raise ValueError(f"expected a gradient of shape {output.shape}, but got {node.shape}")
    return build.cast(node, output.dtype)
